//! The agents' requests, as the API server's audit log has them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

/// How long after the end of a watch the next one still counts as its renewal.
const RENEWAL_WITHIN: SignedDuration = SignedDuration::from_secs(10);

#[derive(Debug)]
pub struct Request {
    pub at: Timestamp,
    pub verb: String,
    /// With its subresource, as `nodes/status`.
    pub resource: String,
    /// A watch has none.
    pub code: Option<u64>,
    /// A watch that follows one of the same node and resource that has lasted for all of its timeout.
    pub is_renewal: bool,
}

impl Request {
    pub fn is_lease_conflict(&self) -> bool {
        self.resource == "leases" && self.code == Some(409)
    }
}

pub struct Log(Vec<Request>);

impl Log {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(BufReader::new(File::open(path)?)).with_context(|| format!("reading {}", path.display()))
    }

    fn parse(mut input: impl BufRead) -> Result<Self> {
        let (mut requests, mut watch_ends, mut line) = (Vec::new(), BTreeMap::new(), String::new());
        // The server may be in the middle of the last line.
        while input.read_line(&mut line)? > 0 && line.ends_with('\n') {
            let entry: Value = serde_json::from_str(&line)?;
            line.clear();
            let text = |pointer| entry.pointer(pointer).and_then(Value::as_str);
            let uri = text("/requestURI").context("an entry has no URI")?;
            let at: Timestamp = text("/requestReceivedTimestamp").context("an entry has no time")?.parse()?;
            let verb = text("/verb").context("an entry has no verb")?.to_owned();
            let resource = [text("/objectRef/resource").or(Some(uri)), text("/objectRef/subresource")];
            let resource = Vec::from_iter(resource.into_iter().flatten()).join("/");
            let mut is_renewal = false;
            if verb == "watch" {
                let key = (text("/user/username").context("an entry has no user")?.to_owned(), resource.clone());
                let previous = watch_ends.insert(key, timeout(uri).map(|timeout| at + timeout)).flatten();
                is_renewal = previous.is_some_and(|end| (end..end + RENEWAL_WITHIN).contains(&at));
            }
            requests.push(Request { at, verb, resource, code: entry["responseStatus"]["code"].as_u64(), is_renewal });
        }
        Ok(Self(requests))
    }

    pub fn during(&self, span: &Range<Timestamp>) -> impl Iterator<Item = &Request> {
        self.0.iter().filter(|request| span.contains(&request.at))
    }
}

fn timeout(uri: &str) -> Option<SignedDuration> {
    let seconds = uri.split(['?', '&']).find_map(|parameter| parameter.strip_prefix("timeoutSeconds="))?;
    seconds.parse().ok().map(SignedDuration::from_secs)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn line(second: i64, node: &str, verb: &str, resource: &str, code: Option<u16>) -> String {
        let entry = json!({
            "requestURI": "/apis/any?&watch=true&timeoutSeconds=250",
            "verb": verb,
            "user": {"username": node},
            "objectRef": {"resource": resource},
            "responseStatus": code.map(|code| json!({"code": code})),
            "requestReceivedTimestamp": at(second),
        });
        format!("{entry}\n")
    }

    #[test]
    fn only_a_watch_that_follows_a_timeout_of_its_own_kind_is_a_renewal() {
        let watches = [
            (0, "a", "nodes", false),
            (250, "b", "nodes", false),
            (250, "a", "leases", false),
            (251, "a", "nodes", true),
            (260, "a", "nodes", false),
            (900, "a", "nodes", false),
        ];
        let text: String = watches.map(|(second, node, kind, _)| line(second, node, "watch", kind, None)).concat();
        let log = Log::parse(text.as_bytes()).unwrap();
        assert_eq!(Vec::from_iter(log.0.iter().map(|it| it.is_renewal)), watches.map(|watch| watch.3));
    }

    #[test]
    fn conflicts_count_on_leases_alone_within_the_span_and_up_to_a_torn_line() {
        let writes = [(1, "leases", 409), (5, "leases", 409), (6, "leases", 200), (7, "nodes", 409)];
        let text = writes.map(|(second, kind, code)| line(second, "a", "patch", kind, Some(code))).concat() + "{\"ki";
        let (log, span) = (Log::parse(text.as_bytes()).unwrap(), at(5)..at(10));
        assert_eq!((log.during(&span).count(), log.during(&span).filter(|it| it.is_lease_conflict()).count()), (3, 1));
    }
}
