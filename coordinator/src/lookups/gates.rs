//! Asking Prometheus. Only a clear, complete and empty answer opens a gate.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Secret;
use reqwest::RequestBuilder;
use reqwest::header::{HeaderName, HeaderValue};
use rollout_api::crd::{Gate, PrometheusGate, SecretRef};
use rollout_api::{names, text};
use rollout_plan::lookups::ClosedGate;
use serde::Deserialize;

use tokio::time::timeout;

use super::{explain, http, redact, secrets};

const DEADLINE: Duration = Duration::from_secs(10);
/// One series closes the gate, so a larger answer need not be read.
const LARGEST_ANSWER_MIB: usize = 1;
const AT_ONCE: usize = 128;
const HEADER: &str = "header.";
/// A tenant's name can be as short as `1`, and hiding that would garble a message.
const SHORTEST_SECRET_HEADER: usize = 8;

#[derive(Deserialize)]
struct Answer {
    status: String,
    data: Option<Data>,
    error: Option<String>,
    /// Thanos and remote reads answer like this when a part of the data is out of reach.
    #[serde(default)]
    warnings: Vec<String>,
    /// And VictoriaMetrics like this.
    #[serde(default, rename = "isPartial")]
    is_partial: bool,
}

#[derive(Deserialize)]
#[serde(tag = "resultType", content = "result", rename_all = "lowercase")]
enum Data {
    Vector(Vec<Series>),
    Matrix(Vec<Series>),
    Scalar(serde::de::IgnoredAny),
    String(serde::de::IgnoredAny),
}

#[derive(Deserialize)]
struct Series {
    metric: BTreeMap<String, String>,
}

pub async fn closed(cluster: &kube::Client, gates: &[Gate]) -> Vec<ClosedGate> {
    let verdicts = stream::iter(0..gates.len()).map(|index| async move {
        let gate = &gates[index];
        let name = text::clip(&gate.name, 63);
        let answer = timeout(DEADLINE, query(cluster, &gate.prometheus)).await;
        let answer = answer.unwrap_or_else(|_| Err("the query timed out".into())).transpose()?;
        let why = match &answer {
            Ok(series) => format!("Gate {name} is closed, as its query returns {series}"),
            Err(error) => format!("Gate {name} is closed, as spec.rollout.gates[{index}] cannot be answered: {error}"),
        };
        Some(ClosedGate { name: gate.name.clone(), has_series: answer.is_ok(), why })
    });
    verdicts.buffered(AT_ONCE).collect::<Vec<_>>().await.into_iter().flatten().collect()
}

async fn query(cluster: &kube::Client, gate: &PrometheusGate) -> Result<Option<String>, String> {
    let url = format!("{}/api/v1/query", gate.url.trim_end_matches('/'));
    let (request, hidden) = match &gate.secret_ref {
        Some(SecretRef { name }) => {
            let secret = secrets::read(cluster, names::SYSTEM_NAMESPACE, name).await.map_err(|it| it.to_string());
            secret.and_then(|secret| signed(&url, name, &secret)).map_err(|it| format!("secretRef: {it}"))?
        }
        None => (http::client(None, true, true)?.get(url), Vec::new()),
    };
    let request = request.query(&[("query", &gate.query)]);
    let hide = |text: String| redact(&text, &Vec::from_iter(hidden.iter().map(String::as_str)));
    let response = request.send().await.map_err(|error| hide(explain(error.without_url(), "secretRef")))?;
    let code = response.status().as_u16();
    judge(code, &http::body(response, LARGEST_ANSWER_MIB).await.map_err(hide)?)
        .map(|series| series.map(hide))
        .map_err(hide)
}

/// A request with all that `secret` has for it, and the values that no message may show.
fn signed(url: &str, name: &str, secret: &Secret) -> Result<(RequestBuilder, Vec<String>), String> {
    let text = |key: &str| secrets::value(secret, key).map(|bytes| String::from_utf8_lossy(bytes).trim().to_owned());
    let keys = secret.data.iter().flat_map(BTreeMap::keys);
    let headers = Vec::from_iter(keys.filter_map(|key| Some((key.strip_prefix(HEADER)?, text(key)?))));
    let authorities = secrets::authorities(secret)?;
    let has_other_use = authorities.is_some() || !headers.is_empty();
    // A redirect to another host drops the login, and would keep the other headers.
    let request = http::client(authorities, true, headers.is_empty())?.get(url);
    let (mut request, mut hidden) = match (text("token"), text("username"), text("password")) {
        (Some(token), ..) => (request.bearer_auth(&token), vec![token]),
        (_, Some(user), Some(password)) => (request.basic_auth(user, Some(&password)), vec![password]),
        (_, None, None) if has_other_use => (request, Vec::new()),
        (_, None, None) => {
            return Err(format!("the Secret {name} has neither token nor ca.crt, username or {HEADER}NAME"));
        }
        _ => return Err(format!("the Secret {name} needs both a username and a password")),
    };
    for (header, value) in headers {
        let checked = HeaderName::try_from(header).ok().zip(HeaderValue::try_from(&value).ok());
        let (header, checked) =
            checked.ok_or_else(|| format!("{HEADER}{header} of the Secret {name} is no header of one line"))?;
        request = request.header(header, checked);
        hidden.extend(Some(value).filter(|value| value.len() >= SHORTEST_SECRET_HEADER));
    }
    Ok((request, hidden))
}

/// Describes the series in an answer, if there are any.
fn judge(code: u16, body: &[u8]) -> Result<Option<String>, String> {
    let answer: Answer =
        serde_json::from_slice(body).map_err(|_| format!("HTTP {code}, and no answer of Prometheus"))?;
    let series = match answer.data.filter(|_| code == 200 && answer.status == "success") {
        Some(Data::Vector(series) | Data::Matrix(series)) => series,
        Some(Data::Scalar(_) | Data::String(_)) => {
            return Err("the query returns a single value, and not series".into());
        }
        None => return Err(answer.error.unwrap_or_else(|| format!("HTTP {code}"))),
    };
    match (series.first(), answer.warnings.first()) {
        (Some(first), _) => {
            let labels: Vec<String> = first.metric.iter().map(|(name, value)| format!("{name}={value:?}")).collect();
            Ok(Some(format!("{} series, such as {{{}}}", series.len(), labels.join(", "))))
        }
        (None, Some(warning)) => Err(format!("the answer may be incomplete: {warning}")),
        (None, None) if answer.is_partial => Err("the answer is incomplete: it is marked isPartial".into()),
        (None, None) => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::judge;

    fn success(kind: &str, result: Value) -> Value {
        json!({"status": "success", "data": {"resultType": kind, "result": result}})
    }

    #[test]
    fn a_secret_gives_basic_auth_and_headers_or_says_what_it_lacks() {
        #[allow(deprecated, reason = "as in main")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let with = |pairs: &[(&str, &str)]| {
            let data = pairs.iter().map(|(key, value)| ((*key).into(), k8s_openapi::ByteString((*value).into())));
            super::signed("http://p.example", "s", &super::Secret { data: Some(data.collect()), ..<_>::default() })
        };
        let (request, hidden) =
            with(&[("username", "u"), ("password", "pw\n"), ("header.X-Scope-OrgID", "1\r\n")]).unwrap();
        let request = request.build().unwrap();
        assert_eq!(["authorization", "x-scope-orgid"].map(|name| &request.headers()[name]), ["Basic dTpwdw==", "1"]);
        assert_eq!(hidden, ["pw"]);
        for (pair, cause) in
            [(("username", "u"), "a password"), (("header.A", "a\nb"), "header.A"), (("x", ""), "neither")]
        {
            assert!(with(&[pair]).unwrap_err().contains(cause), "{pair:?}");
        }
    }

    #[test]
    fn series_are_counted_and_the_first_is_shown() {
        let series = json!([{"metric": {"alertname": "Down", "zone": "a"}, "value": [1, "1"]}, {"metric": {}}]);
        for kind in ["vector", "matrix"] {
            let verdict = |result| judge(200, success(kind, result).to_string().as_bytes());
            assert_eq!(verdict(json!([])), Ok(None));
            assert_eq!(verdict(series.clone()), Ok(Some(r#"2 series, such as {alertname="Down", zone="a"}"#.into())));
        }
    }

    #[test]
    fn an_answer_that_is_not_plainly_empty_is_an_error() {
        let mut partial = success("vector", json!([]));
        partial["warnings"] = json!(["a store is down"]);
        let mut marked = success("vector", json!([]));
        marked["isPartial"] = true.into();
        for (code, body, cause) in [
            (200, marked, "isPartial"),
            (200, partial, "incomplete: a store is down"),
            (200, success("scalar", json!([1, "0"])), "a single value"),
            (200, success("vector", Value::Null), "no answer of Prometheus"),
            (200, json!({"status": "success"}), "HTTP 200"),
            (200, json!("<html>Sign in</html>"), "no answer of Prometheus"),
            (503, success("vector", json!([])), "HTTP 503"),
            (400, json!({"status": "error", "error": "parse error"}), "parse error"),
        ] {
            let error = judge(code, body.to_string().as_bytes()).unwrap_err();
            assert!(error.contains(cause), "{body}: {error}");
        }
    }
}
