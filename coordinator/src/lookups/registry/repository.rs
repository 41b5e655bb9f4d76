//! The requests that get a manifest's digest from a registry, with a token or a login if it wants
//! one.

use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode, Url};
use rollout_api::Digest;
use serde_json::Value;
use sha2::{Digest as _, Sha256};

use super::TagError;
use crate::lookups::{explain, http};

/// The OCI distribution specification asks registries to take manifests of this size.
const LARGEST_ANSWER_MIB: usize = 4;
const MANIFEST_TYPES: [&str; 4] = [
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
];

pub struct Repository<'a> {
    pub client: Client,
    /// The repository's name without the host.
    pub path: String,
    /// A user and a password.
    pub login: Option<(&'a str, &'a str)>,
    pub identity_token: Option<&'a str>,
    /// What to say if the registry wants other credentials. Its own answer may quote them.
    pub refusal_message: String,
}

/// Where a registry says that its tokens are to be had.
struct TokenServer {
    realm: Option<String>,
    service: Option<String>,
}

impl Repository<'_> {
    /// The digest of the manifest at `url`.
    pub async fn digest(&self, url: &str) -> Result<Digest, TagError> {
        let anonymous = |method| {
            self.client
                .request(method, url)
                .header(ACCEPT, MANIFEST_TYPES.join(", "))
        };
        // HEAD comes first, as Docker Hub counts a GET as a pull.
        let mut response = send(anonymous(Method::HEAD)).await?;
        if !matches!(response.status(), StatusCode::OK | StatusCode::UNAUTHORIZED) {
            response = send(anonymous(Method::GET)).await?;
        }
        let wants_credentials = response.status() == StatusCode::UNAUTHORIZED;
        // The answer may come after a redirect, and the credentials are for the address that was asked.
        let registry = Url::parse(url).map_err(|_| "the registry's name is not an address")?;
        let token = match token_server(&response) {
            Some(server) => Some(self.fetch_token(server, &registry).await?),
            None => None,
        };
        let authorized = |method| match &token {
            Some(token) => anonymous(method).bearer_auth(token),
            None if wants_credentials => self.with_login(anonymous(method)),
            None => anonymous(method),
        };
        if wants_credentials {
            response = send(authorized(Method::HEAD)).await?;
        }
        if let Some(digest) = digest_header(&response) {
            return digest
                .parse()
                .map_err(|_| "the registry's digest is not a SHA-256".into());
        }
        let manifest = self.read(authorized(Method::GET)).await?;
        Ok(manifest_digest(&manifest)?)
    }

    async fn fetch_token(&self, server: TokenServer, registry: &Url) -> Result<String, TagError> {
        let realm = server
            .realm
            .ok_or("the registry names no server for its tokens")?;
        if self.login.is_some() || self.identity_token.is_some() {
            ensure_tls_is_kept(registry, &realm)?;
        }
        let scope = format!("repository:{}:pull", self.path);
        let mut fields = Vec::new();
        if let Some(service) = &server.service {
            fields.push(("service", service.as_str()));
        }
        fields.push(("scope", scope.as_str()));
        let request = match self.identity_token {
            Some(token) => {
                fields.extend([
                    ("grant_type", "refresh_token"),
                    ("refresh_token", token),
                    ("client_id", "bootc-rollout"),
                ]);
                self.client.post(realm).form(&fields)
            }
            None => self.with_login(self.client.get(realm).query(&fields)),
        };
        let answer: Value = serde_json::from_slice(&self.read(request).await?).unwrap_or_default();
        let token = answer["token"].as_str().or(answer["access_token"].as_str());
        Ok(token.ok_or("the registry's token is unreadable")?.into())
    }

    fn with_login(&self, request: RequestBuilder) -> RequestBuilder {
        match self.login {
            Some((user, password)) => request.basic_auth(user, Some(password)),
            None => request,
        }
    }

    /// The body of the answer to `request`, if that succeeds.
    async fn read(&self, request: RequestBuilder) -> Result<Vec<u8>, TagError> {
        let response = send(request).await?;
        let status = response.status().as_u16();
        let body = http::body(response, LARGEST_ANSWER_MIB).await?;
        if status == 200 {
            return Ok(body);
        }
        let errors: Value = serde_json::from_slice(&body).unwrap_or_default();
        let missing = |why: &str| TagError {
            is_missing: true,
            ..why.into()
        };
        Err(match (status, errors["errors"][0]["code"].as_str()) {
            (_, Some("MANIFEST_UNKNOWN")) => missing("the registry has no such tag"),
            (_, Some("NAME_UNKNOWN")) => missing("the registry has no such repository"),
            (401, _) | (_, Some("DENIED" | "UNAUTHORIZED")) => self.refusal_message.as_str().into(),
            _ => format!("the registry answered {status}").into(),
        })
    }
}

/// `None` unless `response` asks for a bearer token.
fn token_server(response: &Response) -> Option<TokenServer> {
    let headers = response
        .headers()
        .get_all(WWW_AUTHENTICATE)
        .iter()
        .filter_map(|header| header.to_str().ok());
    let mut challenges =
        headers.flat_map(|header| http_auth::parse_challenges(header).unwrap_or_default());
    let bearer = challenges.find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"))?;
    let parameter = |wanted: &str| {
        let (_, value) = bearer
            .params
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(wanted))?;
        Some(value.to_unescaped())
    };
    Some(TokenServer {
        realm: parameter("realm"),
        service: parameter("service"),
    })
}

/// The digest that `response` names, if it is about a manifest.
fn digest_header(response: &Response) -> Option<&str> {
    let header = |name: &str| {
        response
            .headers()
            .get(name)?
            .to_str()
            .ok()?
            .split(';')
            .next()
    };
    if response.status() != StatusCode::OK
        || !MANIFEST_TYPES.contains(&header(CONTENT_TYPE.as_str())?)
    {
        return None;
    }
    header("docker-content-digest")
}

/// Credentials that are for a registry with TLS must not go to a token server without TLS.
fn ensure_tls_is_kept(registry: &Url, realm: &str) -> Result<(), &'static str> {
    if registry.scheme() == "https"
        && Url::parse(realm).is_ok_and(|realm| realm.scheme() != "https")
    {
        return Err(
            "the registry's token server has no TLS, so the credentials were not sent; give it an https URL",
        );
    }
    Ok(())
}

/// Fails if the registry cannot be reached, or is busy.
async fn send(request: RequestBuilder) -> Result<Response, TagError> {
    let to_allow_http =
        "list it in the chart's insecureRegistries, or give the coordinator --insecure-registry";
    let response = request
        .send()
        .await
        .map_err(|error| explain(error.without_url(), "spec.pullSecretRef", to_allow_http))?;
    let header = response
        .headers()
        .get(RETRY_AFTER)
        .and_then(|header| header.to_str().ok());
    let retry_after = header.and_then(|value| parse_retry_after(value, Timestamp::now()));
    let status = response.status().as_u16();
    if status == 429 || (status == 503 && retry_after.is_some()) {
        return Err(TagError {
            why: format!(
                "the registry is busy or limits its requests ({status}), so it is asked less often"
            ),
            retry_after: Some(retry_after.unwrap_or_default()),
            is_missing: false,
        });
    }
    Ok(response)
}

/// The header `Retry-After` holds seconds, or a date.
pub fn parse_retry_after(value: &str, now: Timestamp) -> Option<Duration> {
    if let Ok(seconds) = value.parse() {
        return Some(Duration::from_secs(seconds));
    }
    let until = DateTimeParser::new().parse_timestamp(value).ok()?;
    until.duration_since(now).try_into().ok()
}

fn manifest_digest(body: &[u8]) -> Result<Digest, String> {
    let manifest: Value = serde_json::from_slice(body).unwrap_or_default();
    let is_index_or_image = manifest["manifests"].is_array() || manifest["config"].is_object();
    if manifest["schemaVersion"] != 2 || !is_index_or_image {
        return Err(
            "the answer is not a manifest; a proxy may stand in the registry's place".into(),
        );
    }
    let hex: String = Sha256::digest(body)
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    format!("sha256:{hex}").parse()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_for_a_registry_with_tls_go_to_no_token_server_without() {
        let check = |registry: &str, realm| ensure_tls_is_kept(&registry.parse().unwrap(), realm);
        assert!(
            check("https://r.example/v2/", "HTTP://auth.example/token")
                .unwrap_err()
                .contains("no TLS")
        );
        assert_eq!(
            check("https://r.example/v2/", "https://auth.example/token"),
            Ok(())
        );
        assert_eq!(
            check("http://r.example/v2/", "http://auth.example/token"),
            Ok(())
        );
    }
}
