//! Where a tag points. For a multi-arch image that is the index, and each host picks its own part.

mod repository;

use std::pin::Pin;
use std::time::Duration;

use repository::Repository;
use rollout_api::Digest;
use rollout_api::settings::Image;
use rollout_plugin::TagAnswer;
use tokio::time::timeout;

use super::http::{self, Redirects, Trust};
use super::secrets::{self, PullSecret};
use super::{Registries, redact};

const DEADLINE: Duration = Duration::from_secs(20);
/// The first pause after a registry has said that it is busy.
const SHORTEST_PAUSE: Duration = Duration::from_secs(30);
/// While the registry stays busy, the pause doubles up to this.
const LONGEST_BACKOFF: Duration = Duration::from_secs(900);
/// The registry can ask for a pause of up to this.
const LONGEST_PAUSE: Duration = Duration::from_secs(6 * 3600);

/// Why a tag could not be resolved.
pub struct TagError {
    pub why: String,
    /// If the registry is busy: for how long it asks to be left alone.
    retry_after: Option<Duration>,
    /// The registry has answered that it has no such tag or repository.
    is_missing: bool,
}

impl<T: Into<String>> From<T> for TagError {
    fn from(why: T) -> Self {
        Self {
            why: why.into(),
            retry_after: None,
            is_missing: false,
        }
    }
}

/// For how long to leave the registry alone after `answer`, which followed a pause of `last`.
pub fn next_pause(last: Duration, answer: &Result<Digest, TagError>) -> Duration {
    let Err(TagError {
        retry_after: Some(asked),
        ..
    }) = answer
    else {
        return Duration::ZERO;
    };
    let backoff = (last * 2).clamp(SHORTEST_PAUSE, LONGEST_BACKOFF);
    backoff.max(LONGEST_PAUSE.min(*asked))
}

pub async fn resolve(
    cluster: &kube::Client,
    image: &Image,
    registries: &Registries,
) -> Result<Digest, TagError> {
    let PullSecret {
        credentials,
        authorities,
    } = match &image.secret {
        Some(name) => secrets::pull_secret(cluster, name)
            .await
            .map_err(|error| error.to_string())?,
        None => PullSecret::default(),
    };
    let location = &registries.locate(&image.reference.repository);
    let identity_token = credentials
        .as_ref()
        .and_then(|credentials| credentials.identity_token(location));
    let login = credentials
        .as_ref()
        .and_then(|credentials| credentials.login(location));
    let refusal_message = match (&image.secret, login) {
        (None, _) => "the registry wants credentials; set spec.pullSecretRef".into(),
        (Some(name), None) => {
            format!("the registry wants credentials, and the Secret {name} has none for {location}")
        }
        (Some(name), Some(_)) => {
            format!(
                "the registry refused the credentials of the Secret {name}, which may have expired"
            )
        }
    };

    let (host, path) = host_and_path(location);
    let tag = image.reference.tag.as_deref().unwrap_or_default();
    let url = format!(
        "{}://{host}/v2/{path}/manifests/{tag}",
        registries.scheme_of(host)
    );
    let client = http::client(
        authorities.map_or(Trust::System, Trust::SystemAnd),
        Redirects::Follow,
    )?;
    let repository = Repository {
        client,
        path,
        login,
        identity_token,
        refusal_message,
    };
    let digest = timeout(DEADLINE, repository.digest(&url)).await;
    let digest = digest.unwrap_or(Err("the registry did not answer in time".into()));

    let secrets = [
        login.map_or("", |(_, password)| password),
        identity_token.unwrap_or_default(),
    ];
    digest.map_err(|error| TagError {
        why: redact(&error.why, &secrets),
        ..error
    })
}

/// For the plugin. It asks the registry that the image names, over TLS, and knows of no mirror.
pub fn ask_registry(
    cluster: kube::Client,
    image: Image,
) -> Pin<Box<dyn Future<Output = TagAnswer>>> {
    #[allow(deprecated, reason = "ring is the one provider that kube links")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Box::pin(async move {
        match resolve(&cluster, &image, &Registries::default()).await {
            Ok(digest) => TagAnswer::Found(digest),
            Err(error) if error.is_missing => TagAnswer::Missing(error.why),
            Err(error) => TagAnswer::Unknown(error.why),
        }
    })
}

/// Docker Hub serves its API from another host, and keeps its official images under `library/`.
fn host_and_path(repository: &str) -> (&str, String) {
    match repository.split_once('/').unwrap_or_default() {
        ("docker.io", name) if !name.contains('/') => {
            ("registry-1.docker.io", format!("library/{name}"))
        }
        ("docker.io", path) => ("registry-1.docker.io", path.into()),
        (host, path) => (host, path.into()),
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::repository::parse_retry_after;
    use super::*;

    #[test]
    fn a_busy_registry_is_left_alone_for_longer_each_time_and_for_as_long_as_it_asks() {
        let after = |last, value| {
            let retry_after =
                parse_retry_after(value, Timestamp::UNIX_EPOCH).or(Some(Duration::ZERO));
            next_pause(
                Duration::from_secs(last),
                &Err(TagError {
                    why: String::new(),
                    retry_after,
                    is_missing: false,
                }),
            )
            .as_secs()
        };
        assert_eq!(
            [after(0, ""), after(30, "1"), after(800, "soon")],
            [30, 60, 900]
        );
        assert_eq!(
            [after(0, "3600"), after(0, "Thu, 01 Jan 1970 00:20:00 GMT")],
            [3600, 1200]
        );
        assert_eq!(after(0, &u64::MAX.to_string()), LONGEST_PAUSE.as_secs());
        assert_eq!(
            next_pause(LONGEST_PAUSE, &Err("no such tag".into())),
            Duration::ZERO
        );
    }
}
