//! Where a tag points. For a multi-arch image that is the index, and each host picks its own part.

use std::time::Duration;

use reqwest::header::{ACCEPT, CONTENT_TYPE, WWW_AUTHENTICATE};
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode};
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

struct Registry<'a> {
    client: Client,
    path: String,
    login: Option<(&'a str, &'a str)>,
    /// What to say if it wants other credentials. The body of such an answer may quote them.
    refused: String,
}

pub async fn resolve(cluster: &kube::Client, image: &Image, insecure: &[String]) -> Result<Digest, String> {
    let (credentials, authorities) = match &image.secret {
        Some(name) => secrets::pull_secret(cluster, name).await.map_err(|error| error.to_string())?,
        None => (None, None),
    };
    let repository = &image.reference.repository;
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
    let scheme = if insecure.iter().any(|it| it == host) { "http" } else { "https" };
    let url = format!("{scheme}://{host}/v2/{path}/manifests/{}", image.reference.tag.as_deref().unwrap_or_default());
    let registry = Registry { client: http::client(authorities, false)?, path, login, refused };
    let digest =
        timeout(DEADLINE, registry.digest(&url)).await.unwrap_or(Err("the registry did not answer in time".into()));
    digest.map_err(|error| redact(&error, &[login.map_or("", |(_, password)| password)]))
}

impl Registry<'_> {
    async fn digest(&self, url: &str) -> Result<Digest, String> {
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
            None => manifest_digest(&self.read(signed(Method::GET)).await?),
        }
    }

    /// If `answer` asks for one.
    async fn token(&self, answer: &Response) -> Result<Option<String>, String> {
        let headers = answer.headers().get_all(WWW_AUTHENTICATE).iter().filter_map(|it| it.to_str().ok());
        let mut challenges = headers.flat_map(|it| http_auth::parse_challenges(it).unwrap_or_default());
        let Some(bearer) = challenges.find(|it| it.scheme.eq_ignore_ascii_case("bearer")) else { return Ok(None) };
        let get = |name: &str| Some(bearer.params.iter().find(|it| it.0.eq_ignore_ascii_case(name))?.1.to_unescaped());
        let query = [("service", get("service")), ("scope", Some(format!("repository:{}:pull", self.path)))];
        let request = self.client.get(get("realm").ok_or("the registry names no server for its tokens")?).query(&query);
        let answer: Value = serde_json::from_slice(&self.read(self.with_login(request)).await?).unwrap_or_default();
        let token = answer["token"].as_str().or(answer["access_token"].as_str());
        Ok(Some(token.ok_or("the registry's token is unreadable")?.into()))
    }

    fn with_login(&self, request: RequestBuilder) -> RequestBuilder {
        self.login.into_iter().fold(request, |request, (user, password)| request.basic_auth(user, Some(password)))
    }

    async fn read(&self, request: RequestBuilder) -> Result<Vec<u8>, String> {
        let response = send(request).await?;
        let (status, body) = (response.status().as_u16(), http::body(response, LARGEST_ANSWER_MIB).await?);
        if status == 200 {
            return Ok(body);
        }
        let errors: Value = serde_json::from_slice(&body).unwrap_or_default();
        Err(match (status, errors["errors"][0]["code"].as_str()) {
            (_, Some("MANIFEST_UNKNOWN")) => "the registry has no such tag".into(),
            (_, Some("NAME_UNKNOWN")) => "the registry has no such repository".into(),
            (401, _) | (_, Some("DENIED" | "UNAUTHORIZED")) => self.refused.clone(),
            _ => format!("the registry answered {status}"),
        })
    }
}

async fn send(request: RequestBuilder) -> Result<Response, String> {
    request.send().await.map_err(|error| explain(error.without_url(), "spec.pullSecretRef"))
}

fn manifest_digest(body: &[u8]) -> Result<Digest, String> {
    let it: Value = serde_json::from_slice(body).unwrap_or_default();
    if it["schemaVersion"] != 2 || !(it["manifests"].is_array() || it["config"].is_object()) {
        return Err("the answer is not a manifest; a proxy may stand in the registry's place".into());
    }
    format!("sha256:{}", Sha256::digest(body).iter().map(|byte| format!("{byte:02x}")).collect::<String>()).parse()
}
