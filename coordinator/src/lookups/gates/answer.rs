//! Reading the answer of Prometheus to a query.

use std::collections::BTreeMap;

use serde::Deserialize;

/// Prometheus 2.48 to 2.53 has its remarks on a query's style among the warnings. Later versions
/// have a list of their own for them.
const REMARK: &str = "PromQL info:";

#[derive(Deserialize)]
struct Answer {
    status: String,
    data: Option<Data>,
    error: Option<String>,
    /// Thanos and remote reads give warnings when a part of the data is out of reach.
    #[serde(default)]
    warnings: Vec<String>,
    /// VictoriaMetrics sets this in the same case.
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

/// Describes the series in an answer. `Ok(None)` only if it is complete and has none.
pub fn describe_series(code: u16, body: &[u8]) -> Result<Option<String>, String> {
    let answer: Answer = serde_json::from_slice(body)
        .map_err(|_| format!("HTTP {code}, and no answer of Prometheus"))?;
    let is_success = code == 200 && answer.status == "success";
    let series = match answer.data {
        Some(Data::Vector(series) | Data::Matrix(series)) if is_success => series,
        Some(Data::Scalar(_) | Data::String(_)) if is_success => {
            return Err("the query returns a single value, and not series".into());
        }
        _ => return Err(answer.error.unwrap_or_else(|| format!("HTTP {code}"))),
    };
    if let Some(first) = series.first() {
        let labels: Vec<String> = first
            .metric
            .iter()
            .map(|(name, value)| format!("{name}={value:?}"))
            .collect();
        return Ok(Some(format!(
            "{} series, such as {{{}}}",
            series.len(),
            labels.join(", ")
        )));
    }
    let mut warnings = answer.warnings.iter();
    if let Some(warning) = warnings.find(|warning| !warning.starts_with(REMARK)) {
        return Err(format!("the answer may be incomplete: {warning}"));
    }
    if answer.is_partial {
        return Err("the answer is incomplete: it is marked isPartial".into());
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::describe_series;

    fn success(kind: &str, result: Value) -> Value {
        json!({"status": "success", "data": {"resultType": kind, "result": result}})
    }

    #[test]
    fn series_are_counted_and_the_first_is_shown() {
        let series = json!([{"metric": {"alertname": "Down", "zone": "a"}, "value": [1, "1"]}, {"metric": {}}]);
        for kind in ["vector", "matrix"] {
            let verdict =
                |result| describe_series(200, success(kind, result).to_string().as_bytes());
            assert_eq!(verdict(json!([])), Ok(None));
            assert_eq!(
                verdict(series.clone()),
                Ok(Some(
                    r#"2 series, such as {alertname="Down", zone="a"}"#.into()
                ))
            );
        }
    }

    #[test]
    fn a_remark_closes_no_gate_and_hides_no_warning() {
        let remark = "PromQL info: metric might not be a counter, name does not end in _total";
        let with = |warnings: &[&str]| {
            let mut answer = success("vector", json!([]));
            answer["warnings"] = json!(warnings);
            describe_series(200, answer.to_string().as_bytes())
        };
        assert_eq!(with(&[remark]), Ok(None));
        for warning in ["a store is down", "PromQL warning: bucket label is missing"] {
            assert!(with(&[remark, warning]).unwrap_err().contains(warning));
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
            (
                200,
                success("vector", Value::Null),
                "no answer of Prometheus",
            ),
            (200, json!({"status": "success"}), "HTTP 200"),
            (
                200,
                json!("<html>Sign in</html>"),
                "no answer of Prometheus",
            ),
            (503, success("vector", json!([])), "HTTP 503"),
            (
                400,
                json!({"status": "error", "error": "parse error"}),
                "parse error",
            ),
        ] {
            let error = describe_series(code, body.to_string().as_bytes()).unwrap_err();
            assert!(error.contains(cause), "{body}: {error}");
        }
    }
}
