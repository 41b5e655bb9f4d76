//! Where a tag points. For a multi-arch image that is the index, and each host picks its own part.

use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode, Url};
use rollout_api::Digest;
use rollout_api::settings::Image;
use serde_json::Value;
use sha2::{Digest as _, Sha256};
use tokio::time::timeout;

use super::{explain, http, redact, secrets};

const DEADLINE: Duration = Duration::from_secs(20);
/// The OCI distribution specification asks registries to take manifests of this size.
const LARGEST_ANSWER_MIB: usize = 4;
const MANIFESTS: [&str; 4] = [
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
];

/// For a registry that says that it is busy.
const SHORTEST_PAUSE: Duration = Duration::from_secs(30);
const LONGEST_BACKOFF: Duration = Duration::from_secs(900);
const LONGEST_PAUSE: Duration = Duration::from_secs(6 * 3600);

#[derive(clap::Args)]
pub struct Registries {
    /// A registry to ask for tags over plain HTTP; can be repeated
    #[arg(long, value_name = "HOST[:PORT]")]
    insecure_registry: Vec<String>,
    /// Ask a mirror for the tags of a registry or path, as in quay.io=mirror.example/quay; can be repeated
    #[arg(long, value_name = "SOURCE=MIRROR", value_parser = mirror)]
    registry_mirror: Vec<(String, String)>,
}

fn mirror(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once('=').map(|it| <[&str; 2]>::from(it).map(|part| part.trim().trim_end_matches('/')));
    let parts = parts.filter(|parts| parts.iter().all(|part| !part.is_empty() && !part.contains("://")));
    parts.map(|it| it.map(String::from).into()).ok_or("write SOURCE=MIRROR, each as HOST[:PORT][/PATH] with no scheme")
}

impl Registries {
    /// Where to ask about `repository`. The longest source wins.
    fn locate(&self, repository: &str) -> String {
        let fitting = self.registry_mirror.iter().filter_map(|(source, mirror)| {
            Some((repository.strip_prefix(source).filter(|rest| rest.is_empty() || rest.starts_with('/'))?, mirror))
        });
        fitting.min_by_key(|(rest, _)| rest.len()).map_or(repository.into(), |(rest, mirror)| format!("{mirror}{rest}"))
    }
}

pub struct Failure {
    pub why: String,
    /// If the registry is busy: for how long it asks to be left alone.
    retry_after: Option<Duration>,
}

impl<T: Into<String>> From<T> for Failure {
    fn from(why: T) -> Self {
        Self { why: why.into(), retry_after: None }
    }
}

/// How long to ask no more, after a pause of `last` and then `answer`.
pub fn pause(last: Duration, answer: &Result<Digest, Failure>) -> Duration {
    let asked = answer.as_ref().err().and_then(|failure| failure.retry_after);
    asked.map_or(Duration::ZERO, |it| it.min(LONGEST_PAUSE).max((last * 2).clamp(SHORTEST_PAUSE, LONGEST_BACKOFF)))
}

struct Registry<'a> {
    client: Client,
    path: String,
    login: Option<(&'a str, &'a str)>,
    identity_token: Option<&'a str>,
    /// What to say if it wants other credentials. The body of such an answer may quote them.
    refused: String,
}

pub async fn resolve(cluster: &kube::Client, image: &Image, registries: &Registries) -> Result<Digest, Failure> {
    let (credentials, authorities) = match &image.secret {
        Some(name) => secrets::pull_secret(cluster, name).await.map_err(|error| error.to_string())?,
        None => (None, None),
    };
    let repository = &registries.locate(&image.reference.repository);
    let identity_token = credentials.as_ref().and_then(|credentials| credentials.identity_token(repository));
    let login = credentials.as_ref().and_then(|credentials| credentials.login(repository));
    let refused = match (&image.secret, login) {
        (None, _) => "the registry wants credentials; set spec.pullSecretRef".into(),
        (Some(name), None) => {
            format!("the registry wants credentials, and the Secret {name} has none for {repository}")
        }
        (Some(name), Some(_)) => format!("the registry refused the credentials of the Secret {name}"),
    };
    let (host, path) = match repository.split_once('/').unwrap_or_default() {
        ("docker.io", name) if !name.contains('/') => ("registry-1.docker.io", format!("library/{name}")),
        ("docker.io", path) => ("registry-1.docker.io", path.into()),
        (host, path) => (host, path.into()),
    };
    let scheme = if registries.insecure_registry.iter().any(|it| it == host) { "http" } else { "https" };
    let url = format!("{scheme}://{host}/v2/{path}/manifests/{}", image.reference.tag.as_deref().unwrap_or_default());
    let registry = Registry { client: http::client(authorities, false, true)?, path, login, identity_token, refused };
    let digest =
        timeout(DEADLINE, registry.digest(&url)).await.unwrap_or(Err("the registry did not answer in time".into()));
    let secrets = [login.map_or("", |(_, password)| password), identity_token.unwrap_or_default()];
    digest.map_err(|failure| Failure { why: redact(&failure.why, &secrets), ..failure })
}

impl Registry<'_> {
    async fn digest(&self, url: &str) -> Result<Digest, Failure> {
        let request = |method| self.client.request(method, url).header(ACCEPT, MANIFESTS.join(", "));
        // Docker Hub counts a GET as a pull.
        let mut head = send(request(Method::HEAD)).await?;
        if !matches!(head.status(), StatusCode::OK | StatusCode::UNAUTHORIZED) {
            head = send(request(Method::GET)).await?;
        }
        let (is_challenged, token) = (head.status() == StatusCode::UNAUTHORIZED, self.token(&head).await?);
        let signed = |method| match &token {
            Some(token) => request(method).bearer_auth(token),
            None if is_challenged => self.with_login(request(method)),
            None => request(method),
        };
        if is_challenged {
            head = send(signed(Method::HEAD)).await?;
        }
        let header = |name: &str| head.headers().get(name)?.to_str().ok()?.split(';').next();
        let is_manifest =
            head.status() == StatusCode::OK && header(CONTENT_TYPE.as_str()).is_some_and(|it| MANIFESTS.contains(&it));
        match header("docker-content-digest").filter(|_| is_manifest) {
            Some(digest) => digest.parse().map_err(|_| "the registry's digest is not a SHA-256".into()),
            None => Ok(manifest_digest(&self.read(signed(Method::GET)).await?)?),
        }
    }

    /// If `answer` asks for one.
    async fn token(&self, answer: &Response) -> Result<Option<String>, Failure> {
        let headers = answer.headers().get_all(WWW_AUTHENTICATE).iter().filter_map(|it| it.to_str().ok());
        let mut challenges = headers.flat_map(|it| http_auth::parse_challenges(it).unwrap_or_default());
        let Some(bearer) = challenges.find(|it| it.scheme.eq_ignore_ascii_case("bearer")) else { return Ok(None) };
        let get = |name: &str| Some(bearer.params.iter().find(|it| it.0.eq_ignore_ascii_case(name))?.1.to_unescaped());
        let query = [("service", get("service")), ("scope", Some(format!("repository:{}:pull", self.path)))];
        let realm = get("realm").ok_or("the registry names no server for its tokens")?;
        if self.login.is_some() || self.identity_token.is_some() {
            keeps_tls(answer.url(), &realm)?;
        }
        let request = match self.identity_token {
            Some(token) => {
                let grant = [("grant_type", "refresh_token"), ("refresh_token", token), ("client_id", "bootc-rollout")];
                let grant = grant.map(|(name, value)| (name, Some(value.to_owned())));
                self.client.post(realm).form(&[&query[..], &grant].concat())
            }
            None => self.with_login(self.client.get(realm).query(&query)),
        };
        let answer: Value = serde_json::from_slice(&self.read(request).await?).unwrap_or_default();
        let token = answer["token"].as_str().or(answer["access_token"].as_str());
        Ok(Some(token.ok_or("the registry's token is unreadable")?.into()))
    }

    fn with_login(&self, request: RequestBuilder) -> RequestBuilder {
        self.login.into_iter().fold(request, |request, (user, password)| request.basic_auth(user, Some(password)))
    }

    async fn read(&self, request: RequestBuilder) -> Result<Vec<u8>, Failure> {
        let response = send(request).await?;
        let (status, body) = (response.status().as_u16(), http::body(response, LARGEST_ANSWER_MIB).await?);
        if status == 200 {
            return Ok(body);
        }
        let errors: Value = serde_json::from_slice(&body).unwrap_or_default();
        Err(match (status, errors["errors"][0]["code"].as_str()) {
            (_, Some("MANIFEST_UNKNOWN")) => "the registry has no such tag".into(),
            (_, Some("NAME_UNKNOWN")) => "the registry has no such repository".into(),
            (401, _) | (_, Some("DENIED" | "UNAUTHORIZED")) => self.refused.as_str().into(),
            _ => format!("the registry answered {status}").into(),
        })
    }
}

/// Credentials that are for a registry with TLS must not go to its token server without.
fn keeps_tls(registry: &Url, realm: &str) -> Result<(), &'static str> {
    if registry.scheme() == "https" && Url::parse(realm).is_ok_and(|realm| realm.scheme() != "https") {
        return Err("the registry's token server has no TLS, so the credentials were not sent; give it an https URL");
    }
    Ok(())
}

async fn send(request: RequestBuilder) -> Result<Response, Failure> {
    let response = request.send().await.map_err(|error| explain(error.without_url(), "spec.pullSecretRef"))?;
    let asked = response.headers().get(RETRY_AFTER).and_then(|it| retry_after(it.to_str().ok()?, Timestamp::now()));
    match (response.status().as_u16(), asked) {
        (status @ 429, _) | (status @ 503, Some(_)) => Err(Failure {
            why: format!("the registry is busy or limits its requests ({status}), so it is asked less often"),
            retry_after: Some(asked.unwrap_or_default()),
        }),
        _ => Ok(response),
    }
}

/// Seconds, or a date.
fn retry_after(value: &str, now: Timestamp) -> Option<Duration> {
    let until = || DateTimeParser::new().parse_timestamp(value).ok()?.duration_since(now).try_into().ok();
    value.parse().ok().map(Duration::from_secs).or_else(until)
}

fn manifest_digest(body: &[u8]) -> Result<Digest, String> {
    let it: Value = serde_json::from_slice(body).unwrap_or_default();
    if it["schemaVersion"] != 2 || !(it["manifests"].is_array() || it["config"].is_object()) {
        return Err("the answer is not a manifest; a proxy may stand in the registry's place".into());
    }
    format!("sha256:{}", Sha256::digest(body).iter().map(|byte| format!("{byte:02x}")).collect::<String>()).parse()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_registry_is_left_alone_for_longer_each_time_and_for_as_long_as_it_asks() {
        let after = |last, value| {
            let retry_after = retry_after(value, Timestamp::UNIX_EPOCH).or(Some(Duration::ZERO));
            pause(Duration::from_secs(last), &Err(Failure { why: String::new(), retry_after })).as_secs()
        };
        assert_eq!([after(0, ""), after(30, "1"), after(800, "soon")], [30, 60, 900]);
        assert_eq!([after(0, "3600"), after(0, "Thu, 01 Jan 1970 00:20:00 GMT")], [3600, 1200]);
        assert_eq!(after(0, &u64::MAX.to_string()), LONGEST_PAUSE.as_secs());
        assert_eq!(pause(LONGEST_PAUSE, &Err("no such tag".into())), Duration::ZERO);
    }

    #[test]
    fn credentials_for_a_registry_with_tls_go_to_no_token_server_without() {
        let check = |registry: &str, realm| keeps_tls(&registry.parse().unwrap(), realm);
        assert!(check("https://r.example/v2/", "HTTP://auth.example/token").unwrap_err().contains("no TLS"));
        assert_eq!(check("https://r.example/v2/", "https://auth.example/token"), Ok(()));
        assert_eq!(check("http://r.example/v2/", "http://auth.example/token"), Ok(()));
    }

    #[test]
    fn the_closest_mirror_is_asked() {
        let mirrors = ["q.example=m.example/q/", "q.example/org=n.example:5000"].map(|it| mirror(it).unwrap());
        let registries = Registries { insecure_registry: Vec::new(), registry_mirror: mirrors.into() };
        let found = ["q.example/org/os", "q.example/organ/os", "q.example.com/os"].map(|it| registries.locate(it));
        assert_eq!(found, ["n.example:5000/os", "m.example/q/organ/os", "q.example.com/os"]);
        assert!(["q.example", "=m", "q.example=https://m.example"].iter().all(|it| mirror(it).is_err()));
    }
}
