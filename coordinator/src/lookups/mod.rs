//! Answering the plan's questions in the background, so that no slow registry or gate delays a
//! halt.

mod control_plane;
mod gates;
mod http;
mod mirrors;
mod registry;
mod secrets;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::mem::{Discriminant, discriminant};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use kube::Client;
pub use mirrors::Registries;
pub use registry::ask_registry;
use rollout_api::settings::Image;
use rollout_plan::lookups::{Answers, Ask, Question, Stamp};
use rollout_plan::quorum::Server;
use rollout_view::cause;

/// A look-up that the API server did not answer waits this long before it ends, as the plan then
/// asks again at once.
const PAUSE_BEFORE_RETRY: Duration = Duration::from_secs(2);

/// Writes the result of a look-up into its pool's answers.
type Update = Box<dyn FnOnce(&mut Answers) + Send>;

/// A pool has at most one look-up of each kind under way.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    pool_uid: String,
    kind: Discriminant<Question>,
}

pub struct Lookups {
    client: Client,
    registries: Arc<Registries>,
    answers: HashMap<String, Answers>,
    under_way: HashSet<Key>,
    running: FuturesUnordered<BoxFuture<'static, (Key, Update)>>,
}

impl Lookups {
    pub fn new(client: Client, registries: Registries) -> Self {
        Self {
            client,
            registries: Arc::new(registries),
            answers: HashMap::new(),
            under_way: HashSet::new(),
            running: FuturesUnordered::new(),
        }
    }

    /// By the UID of the pool.
    pub fn answers(&self) -> BTreeMap<&str, &Answers> {
        self.answers
            .iter()
            .map(|(uid, answers)| (uid.as_str(), answers))
            .collect()
    }

    pub fn note_failed_writes(
        &mut self,
        pool_uid: &str,
        ledger: Option<&String>,
        taints: Option<&String>,
    ) {
        let answers = self.answers.entry(pool_uid.into()).or_default();
        answers.ledger = ledger.cloned();
        answers.taints = taints.cloned();
    }

    /// Drops the answers for pools that are gone.
    pub fn retain(&mut self, exists: impl Fn(&str) -> bool) {
        self.answers.retain(|uid, _| exists(uid));
    }

    /// Drops all answers and look-ups. By the time this replica leads again, another may have acted
    /// on newer answers.
    pub fn forget(&mut self) {
        self.answers.clear();
        self.under_way.clear();
        self.running.clear();
    }

    /// Starts a look-up, unless one of its kind is under way for the pool.
    pub fn ask(&mut self, ask: Ask) {
        let key = Key {
            pool_uid: ask.pool_uid.clone(),
            kind: discriminant(&ask.question),
        };
        if !self.under_way.insert(key.clone()) {
            return;
        }
        // As a task, the look-up goes on while the loop is busy with writes.
        let task = tokio::spawn(look_up(self.client.clone(), self.registries.clone(), ask));
        self.running.push(Box::pin(async {
            (key, task.await.unwrap_or_else(|_| no_update()))
        }));
    }

    /// Waits for one answer, and stores it. Loses nothing if it is cancelled.
    pub async fn changed(&mut self) {
        let Some((key, update)) = self.running.next().await else {
            return std::future::pending().await;
        };
        self.under_way.remove(&key);
        update(self.answers.entry(key.pool_uid).or_default());
    }
}

fn no_update() -> Update {
    Box::new(|_| {})
}

async fn look_up(
    client: Client,
    registries: Arc<Registries>,
    Ask {
        stamp, question, ..
    }: Ask,
) -> Update {
    match question {
        Question::Tag(image) => look_up_tag(&client, &registries, &image, stamp).await,
        Question::Gates(gates) => {
            let closed = gates::closed(&client, &gates).await;
            Box::new(move |answers| answers.gates = Some((stamp, closed)))
        }
        Question::ControlPlane(servers) => look_up_control_plane(&client, &servers, stamp).await,
        Question::Secret(name) => look_up_secret(&client, &name, stamp).await,
    }
}

async fn look_up_tag(
    client: &Client,
    registries: &Registries,
    image: &Image,
    stamp: Stamp,
) -> Update {
    let digest = registry::resolve(client, image, registries).await;
    Box::new(move |answers| {
        answers.tag_pause = registry::next_pause(answers.tag_pause, &digest);
        answers.tag = Some((stamp, digest.map_err(|error| error.why)));
    })
}

async fn look_up_control_plane(client: &Client, servers: &[Server], stamp: Stamp) -> Update {
    let Some(unwell) = control_plane::unwell(client, servers).await else {
        tokio::time::sleep(PAUSE_BEFORE_RETRY).await;
        return no_update();
    };
    Box::new(move |answers| answers.control_plane = Some((stamp, unwell)))
}

async fn look_up_secret(client: &Client, name: &str, stamp: Stamp) -> Update {
    let result = secrets::pull_secret(client, name).await.map(drop);
    if matches!(result, Err(secrets::Error::Unreachable(_))) {
        tokio::time::sleep(PAUSE_BEFORE_RETRY).await;
    }
    Box::new(move |answers| {
        let earlier = match answers.secret.take() {
            Some((earlier_stamp, verdict)) if earlier_stamp.is_about_same(&stamp) => Some(verdict),
            _ => None,
        };
        answers.secret = secrets::verdict(earlier, result).map(|verdict| (stamp, verdict));
    })
}

/// The cause of a failed request. If that is an unknown certificate authority, this says to add it
/// to the Secret that `field` of the pool's spec names. If it is a server without TLS, this says
/// `to_allow_http`.
fn explain(
    error: impl std::error::Error + Send + Sync + 'static,
    field: &str,
    to_allow_http: &str,
) -> String {
    match cause(error) {
        cause if cause.contains("UnknownIssuer") => format!(
            "the authority of the server's certificate is unknown; add it as {} to the Secret of {field}",
            secrets::AUTHORITY
        ),
        cause if cause.contains("InvalidContentType") => {
            format!("the server does not speak TLS; to use plain HTTP, {to_allow_http}")
        }
        cause => cause,
    }
}

/// Takes `secrets` out of a message, as a server may quote what it was sent. Also bounds its
/// length.
fn redact(text: &str, secrets: &[&str]) -> String {
    let mut text = text.to_owned();
    for secret in secrets.iter().filter(|secret| !secret.is_empty()) {
        text = text.replace(secret, "[redacted]");
    }
    rollout_api::text::clip(&text, rollout_api::report::MESSAGE_LIMIT)
}

#[cfg(test)]
mod tests {
    use rollout_api::report::MESSAGE_LIMIT;

    use super::redact;

    #[test]
    fn every_mention_of_every_secret_goes() {
        assert_eq!(
            redact("a pw, tok and pw", &["pw", "", "tok"]),
            "a [redacted], [redacted] and [redacted]"
        );
    }

    #[test]
    fn the_size_limit_leaves_no_start_of_a_secret() {
        let text = redact(
            &format!("{}hunter-hunter-hunter", "x".repeat(MESSAGE_LIMIT - 8)),
            &["hunter-hunter-hunter"],
        );
        assert!(
            !text.contains("hun") && text.chars().count() <= MESSAGE_LIMIT,
            "{text}"
        );
    }
}
