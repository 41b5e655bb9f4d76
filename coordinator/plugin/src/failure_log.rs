//! The journal's lines on a node's last failure, read through its kubelet with the user's own
//! rights.

use std::time::Duration;

use kube::core::Request;
use rollout_api::Reason;
use rollout_api::report::{LOG_FILE, LOG_FILE_LIMIT, LastFailure, MESSAGE_LIMIT};
use rollout_api::text::plain;
use rollout_view::cause;
use tokio::time::timeout;

use crate::cluster::Cluster;

/// A node that has failed is often down, and the rest of what `explain` has should not wait long
/// for it.
const DEADLINE: Duration = Duration::from_secs(10);
const NONE_SAVED: &str = "none was saved; see `journalctl --boot=-1` on the host";
const NO_UNIT_FAILED: &str =
    "none was saved, as no unit failed; a pod's own log is wherever your cluster collects those";

/// The lines, or else why there are none and where to look.
pub async fn read(
    cluster: &Cluster,
    node: &str,
    failure: &LastFailure,
) -> Result<Vec<String>, String> {
    // The last release's agent writes the lines into its report.
    if !failure.log.is_empty() {
        return Ok(fit_to_show(failure.log.iter().map(String::as_str)));
    }
    // The node was on the image before by the time that its trial convicted this one.
    if failure.fault.reason == Reason::FailedInProbation && failure.units.is_empty() {
        return Err(NO_UNIT_FAILED.into());
    }
    let why = match timeout(DEADLINE, fetch(cluster, node)).await {
        Ok(Ok(file)) => return lines_of(failure, &file),
        Ok(Err(kube::Error::Api(status))) => match status.code {
            403 => "reading it from here takes the right to get nodes/proxy".into(),
            404 => {
                return Err(format!(
                    "the kubelet serves no {LOG_FILE}, as with report_logs = false; \
                    see `journalctl --boot=-1` on the host"
                ));
            }
            _ => format!("the kubelet does not serve it: {}", status.message),
        },
        Ok(Err(error)) => format!("it could not be read from here: {}", cause(error)),
        Err(_) => "the kubelet does not answer".into(),
    };
    Err(format!(
        "in {LOG_FILE} on {node}, for root; {}",
        plain(&why, MESSAGE_LIMIT)
    ))
}

async fn fetch(cluster: &Cluster, node: &str) -> kube::Result<String> {
    let path = LOG_FILE.replacen("/var/log", "proxy/logs", 1);
    let mut request = Request::new("/api/v1/nodes")
        .get_subresource(&path, node)
        .map_err(kube::Error::BuildRequest)?;
    if let Ok(range) = format!("bytes=0-{LOG_FILE_LIMIT}").parse() {
        request.headers_mut().insert("range", range);
    }
    cluster.client.request_text(request).await
}

/// The lines of `file` below its heading. A file with another heading is about another failure.
fn lines_of(failure: &LastFailure, file: &str) -> Result<Vec<String>, String> {
    let mut lines = file.lines();
    let is_about_failure = lines.next() == Some(&failure.log_heading());
    let lines = fit_to_show(lines);
    if is_about_failure && !lines.is_empty() {
        Ok(lines)
    } else {
        Err(NONE_SAVED.into())
    }
}

/// Makes the lines plain text and bounds their size, as a node can send anything.
fn fit_to_show<'a>(lines: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut shown = Vec::new();
    let mut size = 0;
    for line in lines {
        size += line.len() + 1;
        if size > LOG_FILE_LIMIT {
            break;
        }
        shown.push(plain(line, MESSAGE_LIMIT));
    }
    shown
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_file_of_this_failure_is_shown_and_as_plain_text() {
        let fault = json!({"reason": "BootFailed", "message": "why"});
        let failure = json!({"revision": "none", "at": "2026-01-01T00:00:00.5Z", "fault": fault});
        let failure: LastFailure = serde_json::from_value(failure).unwrap();
        let heading = failure.log_heading();
        assert_eq!(
            lines_of(&failure, &format!("{heading}\na\u{1b}[2J\n")).unwrap(),
            ["a [2J"]
        );
        assert_eq!(lines_of(&failure, &heading).unwrap_err(), NONE_SAVED);
        assert_eq!(
            lines_of(
                &failure,
                &format!("{}\na\n", heading.replace("2026", "2025"))
            )
            .unwrap_err(),
            NONE_SAVED
        );
        let endless = format!("{heading}\n{}", "a\n".repeat(LOG_FILE_LIMIT));
        assert_eq!(
            lines_of(&failure, &endless).unwrap().len(),
            LOG_FILE_LIMIT / 2
        );
    }
}
