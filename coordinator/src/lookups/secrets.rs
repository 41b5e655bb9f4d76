//! Secrets are read anew for each look-up, which is all that their rotation needs.

use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use reqwest::Certificate;
pub use rollout_api::credentials::AUTHORITY;
use rollout_api::credentials::Credentials;
use rollout_api::names;
use tokio::time::timeout;

const DEADLINE: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The Secret is missing, or what it holds is of no use.
    #[error("{0}")]
    Unusable(String),
    /// The coordinator may not read the Secret.
    #[error("{0}")]
    Refused(String),
    #[error("the Secret cannot be read now: {0}")]
    Unreachable(String),
}

pub async fn read(client: &Client, namespace: &str, name: &str) -> Result<Secret, Error> {
    match timeout(
        DEADLINE,
        Api::<Secret>::namespaced(client.clone(), namespace).get_opt(name),
    )
    .await
    {
        Ok(Ok(Some(secret))) => Ok(secret),
        Ok(Ok(None)) => Err(Error::Unusable(format!(
            "there is no Secret {name} in the namespace {namespace}"
        ))),
        Ok(Err(kube::Error::Api(status))) if status.code == 403 => {
            Err(Error::Refused(status.message))
        }
        Ok(Err(kube::Error::SerdeError(_))) => {
            Err(Error::Unreachable("the answer is unreadable".into()))
        }
        Ok(Err(error)) => Err(Error::Unreachable(super::cause(error))),
        Err(_) => Err(Error::Unreachable(
            "the API server did not answer in time".into(),
        )),
    }
}

pub fn value<'a>(secret: &'a Secret, key: &str) -> Option<&'a [u8]> {
    secret
        .data
        .as_ref()?
        .get(key)
        .map(|bytes| bytes.0.as_slice())
}

/// The private certificate authorities in `secret`, if it has the key for them.
pub fn authorities(secret: &Secret) -> Result<Option<Vec<Certificate>>, String> {
    match value(secret, AUTHORITY).map(Certificate::from_pem_bundle) {
        None => Ok(None),
        Some(Ok(authorities)) if !authorities.is_empty() => Ok(Some(authorities)),
        Some(_) => Err(format!(
            "{AUTHORITY} of the Secret {} is not PEM",
            secret.metadata.name.as_deref().unwrap_or_default()
        )),
    }
}

/// A pull secret may hold either part alone.
#[derive(Default)]
pub struct PullSecret {
    pub credentials: Option<Credentials>,
    pub authorities: Option<Vec<Certificate>>,
}

pub async fn pull_secret(client: &Client, name: &str) -> Result<PullSecret, Error> {
    let secret = read(client, names::NAMESPACE, name).await?;
    Ok(PullSecret {
        credentials: Credentials::of(&secret).map_err(Error::Unusable)?,
        authorities: authorities(&secret).map_err(Error::Unusable)?,
    })
}

/// Whether a pull secret is usable, given the `earlier` verdict and another `read`. `None` if that
/// is not known. An API server that is away for a moment has not made the spec invalid, and neither
/// has one that has just started and honours no role yet.
pub fn verdict(
    earlier: Option<Result<(), String>>,
    read: Result<(), Error>,
) -> Option<Result<(), String>> {
    match read {
        Err(Error::Unreachable(_)) => earlier,
        Err(Error::Refused(why)) => earlier.or(Some(Err(why))),
        read => Some(read.map_err(|error| error.to_string())),
    }
}

#[cfg(test)]
mod tests {
    use super::{Error, verdict};

    #[test]
    fn only_an_answer_about_the_secret_overturns_an_earlier_verdict() {
        let after_success =
            |error: fn(String) -> Error| verdict(Some(Ok(())), Err(error("why".into())));
        assert_eq!(after_success(Error::Unreachable), Some(Ok(())));
        assert_eq!(after_success(Error::Refused), Some(Ok(())));
        assert_eq!(after_success(Error::Unusable), Some(Err("why".into())));
    }

    #[test]
    fn a_refused_first_read_is_shown_until_one_succeeds() {
        let first = verdict(None, Err(Error::Refused("forbidden".into())));
        assert_eq!(first, Some(Err("forbidden".into())));
        assert_eq!(verdict(first, Ok(())), Some(Ok(())));
    }
}
