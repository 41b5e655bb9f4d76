//! Asking Prometheus. Only a clear, complete and empty answer opens a gate.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{StreamExt, stream};
use rollout_api::crd::{Gate, PrometheusGate};
use rollout_api::{names, text};
use rollout_plan::lookups::ClosedGate;
use serde::Deserialize;

use tokio::time::timeout;

use super::{explain, http, redact, secrets};

const DEADLINE: Duration = Duration::from_secs(10);
/// One series closes the gate, so a larger answer need not be read.
const LARGEST_ANSWER_MIB: usize = 1;
const AT_ONCE: usize = 128;
const TOKEN: &str = "token";

#[derive(Deserialize)]
struct Answer {
    status: String,
    data: Option<Data>,
    error: Option<String>,
    /// Thanos and remote reads answer like this when a part of the data is out of reach.
    #[serde(default)]
    warnings: Vec<String>,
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
    let (mut token, mut authorities) = (None, None);
    if let Some(name) = gate.secret_ref.as_ref().map(|it| &it.name) {
        let secret =
            secrets::read(cluster, names::SYSTEM_NAMESPACE, name).await.map_err(|it| format!("secretRef: {it}"))?;
        token = secrets::value(&secret, TOKEN).map(|bytes| String::from_utf8_lossy(bytes).trim().to_owned());
        authorities = secrets::authorities(&secret).map_err(|it| format!("secretRef: {it}"))?;
        if token.is_none() && authorities.is_none() {
            return Err(format!("secretRef: the Secret {name} has neither {TOKEN} nor {}", secrets::AUTHORITY));
        }
    }
    let url = format!("{}/api/v1/query", gate.url.trim_end_matches('/'));
    let mut request = http::client(authorities, true)?.get(url).query(&[("query", &gate.query)]);
    if let Some(token) = &token {
        request = request.bearer_auth(token);
    }
    let hide = |text: String| redact(&text, &[token.as_deref().unwrap_or_default()]);
    let response = request.send().await.map_err(|error| hide(explain(error.without_url(), "secretRef")))?;
    let code = response.status().as_u16();
    judge(code, &http::body(response, LARGEST_ANSWER_MIB).await.map_err(hide)?)
        .map(|series| series.map(hide))
        .map_err(hide)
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
        for (code, body, cause) in [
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
