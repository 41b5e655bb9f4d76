//! Answering the plan's questions in the background, so that no slow registry or gate delays a halt.

mod control_plane;
mod gates;
mod http;
mod pods;
mod registry;
mod secrets;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::mem::{Discriminant, discriminant};
use std::sync::Arc;

use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use kube::Client;
pub use registry::Registries;
use rollout_plan::lookups::{Answers, Ask, Question};
use rollout_view::cause;

const RETRY: std::time::Duration = std::time::Duration::from_secs(2);

/// Enters an answer.
type Entry = Box<dyn FnOnce(&mut Answers) + Send>;
type Key = (String, Discriminant<Question>);

pub struct Lookups {
    client: Client,
    registries: Arc<Registries>,
    answers: HashMap<String, Answers>,
    under_way: HashSet<Key>,
    running: FuturesUnordered<BoxFuture<'static, (Key, Entry)>>,
}

impl Lookups {
    pub fn new(client: Client, registries: Registries) -> Self {
        let (answers, under_way, running) = Default::default();
        Self { client, registries: registries.into(), answers, under_way, running }
    }

    /// By the UID of the pool.
    pub fn answers(&self) -> BTreeMap<&str, &Answers> {
        self.answers.iter().map(|(uid, answers)| (uid.as_str(), answers)).collect()
    }

    pub fn note_failed_writes(&mut self, pool_uid: &str, ledger: Option<&String>, taints: Option<&String>) {
        let answers = self.answers.entry(pool_uid.into()).or_default();
        (answers.ledger, answers.taints) = (ledger.cloned(), taints.cloned());
    }

    /// Drops the answers for pools that are gone.
    pub fn retain(&mut self, exists: impl Fn(&str) -> bool) {
        self.answers.retain(|uid, _| exists(uid));
    }

    /// By the time this replica leads again, another may have acted on newer answers.
    pub fn forget(&mut self) {
        (self.answers, self.under_way, self.running) = Default::default();
    }

    pub fn ask(&mut self, ask: Ask) {
        let key = (ask.pool_uid.clone(), discriminant(&ask.question));
        if self.under_way.insert(key.clone()) {
            // A task, so that it goes on while the loop is busy with writes.
            let task = tokio::spawn(answer(self.client.clone(), self.registries.clone(), ask));
            self.running.push(Box::pin(async { (key, task.await.unwrap_or_else(|_| Box::new(|_| {}))) }));
        }
    }

    /// Takes in one answer. Loses nothing if it is cancelled.
    pub async fn changed(&mut self) {
        let Some((key, enter)) = self.running.next().await else { return std::future::pending().await };
        self.under_way.remove(&key);
        enter(self.answers.entry(key.0).or_default());
    }
}

async fn answer(client: Client, registries: Arc<Registries>, Ask { stamp, question, .. }: Ask) -> Entry {
    match question {
        Question::Tag(image) => {
            let digest = registry::resolve(&client, &image, &registries).await;
            Box::new(move |answers| {
                answers.tag_pause = registry::pause(answers.tag_pause, &digest);
                answers.tag = Some((stamp, digest.map_err(|failure| failure.why)));
            })
        }
        Question::Gates(gates) => {
            let closed = gates::closed(&client, &gates).await;
            Box::new(move |answers| answers.gates = Some((stamp, closed)))
        }
        Question::Pods(workloads) => {
            let found = pods::placements(&client, workloads).await;
            if found.is_none() {
                tokio::time::sleep(RETRY).await;
            }
            Box::new(move |answers| answers.pods = found.map(|found| (stamp, found)).or(answers.pods.take()))
        }
        Question::ControlPlane(servers) => {
            let Some(unwell) = control_plane::unwell(&client, &servers).await else {
                tokio::time::sleep(RETRY).await;
                return Box::new(|_| {});
            };
            Box::new(move |answers| answers.control_plane = Some((stamp, unwell)))
        }
        Question::Secret(name) => {
            let result = secrets::pull_secret(&client, &name).await.map(drop);
            if matches!(result, Err(secrets::Error::Unreachable(_))) {
                // With no answer, the plan asks again at once.
                tokio::time::sleep(RETRY).await;
            }
            Box::new(move |answers| {
                let earlier = answers.secret.take().filter(|(it, _)| it.is_about_same(&stamp));
                answers.secret = secrets::verdict(earlier.map(|it| it.1), result).map(|answer| (stamp, answer));
            })
        }
    }
}

/// The cause of a failed request, with the remedy if that is the Secret which `field` names.
fn explain(error: impl std::error::Error + Send + Sync + 'static, field: &str) -> String {
    match cause(error) {
        cause if cause.contains("UnknownIssuer") => format!(
            "the authority of the server's certificate is unknown; add it as {} to the Secret of {field}",
            secrets::AUTHORITY
        ),
        cause => cause,
    }
}

/// A server may quote what it was sent.
fn redact(text: &str, secrets: &[&str]) -> String {
    let secrets = secrets.iter().filter(|secret| !secret.is_empty());
    let text = secrets.fold(text.to_owned(), |text, secret| text.replace(secret, "[redacted]"));
    rollout_api::text::clip(&text, rollout_api::report::MESSAGE_LIMIT)
}

#[cfg(test)]
mod tests {
    use rollout_api::report::MESSAGE_LIMIT;

    use super::redact;

    #[test]
    fn every_mention_of_every_secret_goes() {
        assert_eq!(redact("a pw, tok and pw", &["pw", "", "tok"]), "a [redacted], [redacted] and [redacted]");
    }

    #[test]
    fn the_size_limit_leaves_no_start_of_a_secret() {
        let text = redact(&format!("{}hunter-hunter-hunter", "x".repeat(MESSAGE_LIMIT - 8)), &["hunter-hunter-hunter"]);
        assert!(!text.contains("hun") && text.chars().count() <= MESSAGE_LIMIT, "{text}");
    }
}
