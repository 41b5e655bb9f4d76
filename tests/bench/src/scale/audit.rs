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
    /// The same as `at` for a watch.
    pub answered: Timestamp,
    pub user: String,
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
        Self::parse(BufReader::new(File::open(path)?))
            .with_context(|| format!("reading {}", path.display()))
    }

    fn parse(mut input: impl BufRead) -> Result<Self> {
        let (mut requests, mut watch_ends, mut line) = (Vec::new(), BTreeMap::new(), String::new());
        // The server may be in the middle of the last line.
        while input.read_line(&mut line)? > 0 && line.ends_with('\n') {
            let entry: Value = serde_json::from_str(&line)?;
            line.clear();
            let text = |pointer| entry.pointer(pointer).and_then(Value::as_str);
            let uri = text("/requestURI").context("an entry has no URI")?;
            let at: Timestamp = text("/requestReceivedTimestamp")
                .context("an entry has no time")?
                .parse()?;
            let answered = text("/stageTimestamp")
                .context("an entry has no end")?
                .parse()?;
            let user = text("/user/username")
                .context("an entry has no user")?
                .to_owned();
            let verb = text("/verb").context("an entry has no verb")?.to_owned();
            let resource = [
                text("/objectRef/resource").or(Some(uri)),
                text("/objectRef/subresource"),
            ];
            let resource = Vec::from_iter(resource.into_iter().flatten()).join("/");
            let mut is_renewal = false;
            if verb == "watch" {
                let key = (user.clone(), resource.clone());
                let previous = watch_ends
                    .insert(key, timeout(uri).map(|timeout| at + timeout))
                    .flatten();
                is_renewal = previous.is_some_and(|end| (end..end + RENEWAL_WITHIN).contains(&at));
            }
            let code = entry["responseStatus"]["code"].as_u64();
            requests.push(Request {
                at,
                answered,
                user,
                verb,
                resource,
                code,
                is_renewal,
            });
        }
        Ok(Self(requests))
    }

    pub fn during(&self, span: &Range<Timestamp>) -> impl Iterator<Item = &Request> {
        self.0.iter().filter(|request| span.contains(&request.at))
    }

    /// For how long the API server had a request of a node in hand, from the node's first write of a slot to its last.
    /// It is the sum over the nodes.
    pub fn holders_waited(&self, span: &Range<Timestamp>) -> SignedDuration {
        let mut by_node = BTreeMap::<&str, Vec<&Request>>::new();
        self.during(span)
            .for_each(|request| by_node.entry(&request.user).or_default().push(request));
        let mut sum = SignedDuration::ZERO;
        for mut requests in by_node.into_values() {
            requests.sort_by_key(|request| request.at);
            let writes = || {
                requests
                    .iter()
                    .filter(|it| it.verb == "patch" && it.resource == "leases")
            };
            let Some((take, release)) = writes().next().zip(writes().next_back()) else {
                continue;
            };
            let mut counted = take.at;
            for request in requests
                .iter()
                .filter(|it| (take.at..=release.at).contains(&it.at))
            {
                sum += request
                    .answered
                    .max(counted)
                    .duration_since(request.at.max(counted));
                counted = counted.max(request.answered);
            }
        }
        sum
    }
}

fn timeout(uri: &str) -> Option<SignedDuration> {
    let seconds = uri
        .split(['?', '&'])
        .find_map(|parameter| parameter.strip_prefix("timeoutSeconds="))?;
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
            "stageTimestamp": at(second + 2),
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
        let text: String = watches
            .map(|(second, node, kind, _)| line(second, node, "watch", kind, None))
            .concat();
        let log = Log::parse(text.as_bytes()).unwrap();
        assert_eq!(
            Vec::from_iter(log.0.iter().map(|it| it.is_renewal)),
            watches.map(|watch| watch.3)
        );
    }

    #[test]
    fn a_holder_waits_once_for_requests_that_overlap_and_only_in_its_turn() {
        let requests = [
            (0, "list"),
            (10, "patch"),
            (20, "list"),
            (21, "list"),
            (30, "patch"),
            (40, "list"),
        ];
        let text = requests
            .map(|(second, verb)| line(second, "a", verb, "leases", Some(200)))
            .concat();
        let log =
            Log::parse((text + &line(15, "b", "list", "leases", Some(200))).as_bytes()).unwrap();
        assert_eq!(log.holders_waited(&(at(0)..at(99))).as_secs(), 2 + 3 + 2);
    }

    #[test]
    fn conflicts_count_on_leases_alone_within_the_span_and_up_to_a_torn_line() {
        let writes = [
            (1, "leases", 409),
            (5, "leases", 409),
            (6, "leases", 200),
            (7, "nodes", 409),
        ];
        let text = writes
            .map(|(second, kind, code)| line(second, "a", "patch", kind, Some(code)))
            .concat()
            + "{\"ki";
        let (log, span) = (Log::parse(text.as_bytes()).unwrap(), at(5)..at(10));
        assert_eq!(
            (
                log.during(&span).count(),
                log.during(&span)
                    .filter(|it| it.is_lease_conflict())
                    .count()
            ),
            (3, 1)
        );
    }
}
