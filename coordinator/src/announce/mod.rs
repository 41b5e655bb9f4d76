//! Telling people: Events on the pool, and the webhook. Each has a queue and a task, so that neither delays a write.

mod events;
mod webhook;

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;
use kube::Client;
use rollout_api::status::{HALTED, NO_PROGRESS, UNDONE};
use rollout_api::{Pool, PoolStatus};
use rollout_plan::news::{self, COMPLETED, News, ROLLED_BACK, STARTED};
use tokio::sync::mpsc::{self, Sender};
use tokio::time::Instant;
use tracing::warn;
pub use webhook::Format;

pub const WEBHOOK_VARIABLE: &str = "BOOTC_ROLLOUT_WEBHOOK_URL";
const QUEUE: usize = 256;
/// A gate can close after each of a thousand nodes.
const ROUTINE_SPACING: Duration = Duration::from_secs(600);

#[derive(Clone)]
struct Item {
    pool: String,
    pool_uid: String,
    digest: Option<String>,
    node: Option<String>,
    at: Timestamp,
    news: News,
}

pub struct Announcer {
    events: Sender<Item>,
    webhook: Option<Sender<Item>>,
    /// The UIDs of the pools whose rollout has begun and not ended.
    started: HashSet<String>,
    /// By the pool's UID and the reason: when routine news was last told.
    told: HashMap<(String, String), Instant>,
}

impl Announcer {
    pub fn start(client: Client, webhook: Option<String>, format: Format) -> Self {
        let (events, queue) = mpsc::channel(QUEUE);
        tokio::spawn(events::publish(client, queue));
        let webhook = webhook.as_deref().and_then(webhook::url).map(|url| {
            let (sender, queue) = mpsc::channel(QUEUE);
            tokio::spawn(webhook::deliver(url, format, queue));
            sender
        });
        Self { events, webhook, started: HashSet::new(), told: HashMap::new() }
    }

    /// `pool` still has the status that `status` has replaced.
    pub fn status_written(&mut self, pool: &Pool, status: &PoolStatus) {
        self.told.retain(|_, at| at.elapsed() < ROUTINE_SPACING);
        let news = news::between(&pool.status, status, self.started.contains(&pool.uid));
        for news in news::selection(pool, status).into_iter().chain(news) {
            if news.reason == STARTED {
                self.started.insert(pool.uid.clone());
                self.told.retain(|(uid, _), _| *uid != pool.uid);
            } else if news.reason == COMPLETED {
                self.started.remove(&pool.uid);
            } else if news.is_routine {
                let key = (pool.uid.clone(), news.reason.clone());
                if self.told.contains_key(&key) {
                    continue;
                }
                self.told.insert(key, Instant::now());
            }
            self.send(pool, status, None, news);
        }
    }

    pub fn send(&self, pool: &Pool, status: &PoolStatus, node: Option<String>, news: News) {
        let is_major = [STARTED, HALTED, UNDONE, NO_PROGRESS, ROLLED_BACK, COMPLETED].contains(&news.reason.as_str());
        let (digest, at) = (status.target_digest.clone(), Timestamp::now());
        let item = Item { pool: pool.name.clone(), pool_uid: pool.uid.clone(), digest, node, at, news };
        for queue in self.webhook.iter().filter(|_| is_major).chain([&self.events]) {
            if queue.try_send(item.clone()).is_err() {
                warn!("Dropping the news {} of pool {}, as earlier news is still waiting", item.news.reason, item.pool);
            }
        }
    }
}
