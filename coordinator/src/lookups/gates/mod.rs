//! Asking Prometheus. Only a clear, complete and empty answer opens a gate.

mod answer;

use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Secret;
use reqwest::RequestBuilder;
use reqwest::header::{HeaderName, HeaderValue};
use rollout_api::crd::{Gate, PrometheusGate, SecretRef};
use rollout_api::{names, text};
use rollout_plan::lookups::ClosedGate;
use tokio::time::timeout;

use super::http::{Redirects, Trust};
use super::{explain, http, redact, secrets};

const DEADLINE: Duration = Duration::from_secs(10);
/// One series closes the gate, so a larger answer need not be read.
const LARGEST_ANSWER_MIB: usize = 1;
const AT_ONCE: usize = 128;
/// A key of the Secret that starts with this is a header to send.
const HEADER: &str = "header.";
/// The value of a shorter header is not hidden in messages. A tenant's name can be as short as `1`,
/// and hiding that would garble a message.
const SHORTEST_SECRET_HEADER: usize = 8;

/// Those of `gates` that are closed, in their order.
pub async fn closed(cluster: &kube::Client, gates: &[Gate]) -> Vec<ClosedGate> {
    let checks = stream::iter(0..gates.len()).map(|index| check(cluster, &gates[index], index));
    let results: Vec<Option<ClosedGate>> = checks.buffered(AT_ONCE).collect().await;
    results.into_iter().flatten().collect()
}

/// `None` if the gate is open. `index` is its place in the pool's spec.
async fn check(cluster: &kube::Client, gate: &Gate, index: usize) -> Option<ClosedGate> {
    let name = text::clip(&gate.name, 63);
    let answer = timeout(DEADLINE, query(cluster, &gate.prometheus)).await;
    let answer = answer.unwrap_or_else(|_| Err("the query timed out".into()));
    let why = match &answer {
        Ok(None) => return None,
        Ok(Some(series)) => format!("Gate {name} is closed, as its query returns {series}"),
        Err(error) => format!(
            "Gate {name} is closed, as spec.rollout.gates[{index}] cannot be answered: {error}"
        ),
    };
    Some(ClosedGate {
        name: gate.name.clone(),
        has_series: answer.is_ok(),
        why,
    })
}

/// Describes the series that the gate's query returns, if there are any.
async fn query(cluster: &kube::Client, gate: &PrometheusGate) -> Result<Option<String>, String> {
    let url = format!("{}/api/v1/query", gate.url.trim_end_matches('/'));
    let (request, hidden) = match &gate.secret_ref {
        Some(SecretRef { name }) => {
            let secret = secrets::read(cluster, names::SYSTEM_NAMESPACE, name).await;
            let secret = secret.map_err(|error| format!("secretRef: {error}"))?;
            request_with_secret(&url, name, &secret)
                .map_err(|error| format!("secretRef: {error}"))?
        }
        None => (
            http::client(Trust::System, Redirects::Follow)?.get(url),
            Vec::new(),
        ),
    };
    let hidden: Vec<&str> = hidden.iter().map(String::as_str).collect();
    match send(request.query(&[("query", &gate.query)])).await {
        Ok(series) => Ok(series.map(|series| redact(&series, &hidden))),
        Err(error) => Err(redact(&error, &hidden)),
    }
}

async fn send(request: RequestBuilder) -> Result<Option<String>, String> {
    let response = request.send().await.map_err(|error| {
        explain(
            error.without_url(),
            "secretRef",
            "begin the url with http://",
        )
    })?;
    let code = response.status().as_u16();
    let body = http::body(response, LARGEST_ANSWER_MIB).await?;
    answer::describe_series(code, &body)
}

/// A request with all that `secret` has for it, and the values that no message may show.
fn request_with_secret(
    url: &str,
    name: &str,
    secret: &Secret,
) -> Result<(RequestBuilder, Vec<String>), String> {
    let headers = headers_in(secret);
    let authorities = secrets::authorities(secret)?;
    let is_useful_without_login = authorities.is_some() || !headers.is_empty();
    // A redirect to another host drops the login, but would pass the other headers on.
    let redirects = if headers.is_empty() {
        Redirects::Follow
    } else {
        Redirects::Refuse
    };
    let mut request =
        http::client(authorities.map_or(Trust::System, Trust::Only), redirects)?.get(url);

    let mut hidden = Vec::new();
    match (
        text_in(secret, "token"),
        text_in(secret, "username"),
        text_in(secret, "password"),
    ) {
        (Some(token), _, _) => {
            request = request.bearer_auth(&token);
            hidden.push(token);
        }
        (None, Some(user), Some(password)) => {
            request = request.basic_auth(user, Some(&password));
            hidden.push(password);
        }
        (None, None, None) if is_useful_without_login => {}
        (None, None, None) => {
            return Err(format!(
                "the Secret {name} has neither token nor ca.crt, username or {HEADER}NAME"
            ));
        }
        _ => {
            return Err(format!(
                "the Secret {name} needs both a username and a password"
            ));
        }
    }
    for (header, value) in headers {
        let (Ok(valid_name), Ok(valid_value)) =
            (HeaderName::try_from(header), HeaderValue::try_from(&value))
        else {
            return Err(format!(
                "{HEADER}{header} of the Secret {name} is no header of one line"
            ));
        };
        request = request.header(valid_name, valid_value);
        if value.len() >= SHORTEST_SECRET_HEADER {
            hidden.push(value);
        }
    }
    Ok((request, hidden))
}

/// The name and value of each header in `secret`.
fn headers_in(secret: &Secret) -> Vec<(&str, String)> {
    let mut headers = Vec::new();
    for (key, _) in secret.data.iter().flatten() {
        if let (Some(header), Some(value)) = (key.strip_prefix(HEADER), text_in(secret, key)) {
            headers.push((header, value));
        }
    }
    headers
}

fn text_in(secret: &Secret, key: &str) -> Option<String> {
    let bytes = secrets::value(secret, key)?;
    Some(String::from_utf8_lossy(bytes).trim().to_owned())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_secret_gives_basic_auth_and_headers_or_says_what_it_lacks() {
        #[allow(deprecated, reason = "as in main")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let with = |pairs: &[(&str, &str)]| {
            let data = pairs
                .iter()
                .map(|(key, value)| ((*key).into(), k8s_openapi::ByteString((*value).into())));
            super::request_with_secret(
                "http://p.example",
                "s",
                &super::Secret {
                    data: Some(data.collect()),
                    ..Default::default()
                },
            )
        };
        let (request, hidden) = with(&[
            ("username", "u"),
            ("password", "pw\n"),
            ("header.X-Scope-OrgID", "1\r\n"),
        ])
        .unwrap();
        let request = request.build().unwrap();
        assert_eq!(
            ["authorization", "x-scope-orgid"].map(|name| &request.headers()[name]),
            ["Basic dTpwdw==", "1"]
        );
        assert_eq!(hidden, ["pw"]);
        for (pair, cause) in [
            (("username", "u"), "a password"),
            (("header.A", "a\nb"), "header.A"),
            (("x", ""), "neither"),
        ] {
            assert!(with(&[pair]).unwrap_err().contains(cause), "{pair:?}");
        }
    }
}
