//! Telling people: Events on the pool or a Node, and the webhook. Each has a queue and a task, so that
//! neither delays a write.

mod backlog;
mod events;
mod webhook;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use backlog::Backlog;
use events::Notice;
use jiff::Timestamp;
use kube::Client;
use rollout_api::status::{HALTED, UNDONE};
use rollout_api::{Pool, PoolStatus, Slot};
use rollout_plan::news::{self, COMPLETED, News, ROLLED_BACK, STARTED};
use rollout_plan::words;
use tokio::sync::mpsc::{self, Sender};
use tokio::time::Instant;
use tracing::warn;
pub use webhook::Format;

pub const WEBHOOK_VARIABLE: &str = "BOOTC_ROLLOUT_WEBHOOK_URL";
const QUEUE_LENGTH: usize = 256;
/// Routine news with the same reason is announced at most this often, as a gate can close after
/// each of a thousand nodes.
const ROUTINE_SPACING: Duration = Duration::from_secs(600);
/// Beside every stop, these reasons go to the webhook. Every reason becomes an Event.
const WEBHOOK_REASONS: [&str; 5] = [STARTED, HALTED, UNDONE, ROLLED_BACK, COMPLETED];

#[derive(Clone)]
struct Announcement {
    pool: String,
    digest: Option<String>,
    node: Option<String>,
    /// How many members are updated, and how many there are.
    progress: (i32, i32),
    at: Timestamp,
    news: News,
}

impl Announcement {
    /// A halt or an undo is a stop too while the pool still goes back by itself.
    fn is_stop(&self) -> bool {
        self.news.is_stop || [HALTED, UNDONE].contains(&self.news.reason.as_str())
    }

    fn log_as_dropped(&self) {
        warn!(
            "Dropping the news {} of pool {}, as too much other news is waiting",
            self.news.reason, self.pool
        );
    }

    #[cfg(test)]
    fn of(pool: &str, reason: &str) -> Self {
        let news = News::normal(reason, "");
        Self {
            pool: pool.into(),
            digest: None,
            node: None,
            progress: (1, 4),
            at: Timestamp::default(),
            news,
        }
    }
}

pub struct Announcer {
    events: Sender<Notice>,
    webhook: Option<Arc<Backlog>>,
    /// The UIDs of the pools whose rollout has begun and not ended.
    started: HashSet<String>,
    /// By the UID of the pool or Node, and the reason: when routine news was last announced.
    last_routine: HashMap<(String, String), Instant>,
}

impl Announcer {
    pub fn start(client: Client, webhook: Option<String>, format: Format) -> Self {
        let (events, queue) = mpsc::channel(QUEUE_LENGTH);
        tokio::spawn(events::publish(client, queue));
        let webhook = webhook.as_deref().and_then(webhook::url).map(|url| {
            let backlog = Arc::<Backlog>::default();
            tokio::spawn(webhook::deliver(url, format, backlog.clone()));
            backlog
        });
        Self {
            events,
            webhook,
            started: HashSet::new(),
            last_routine: HashMap::new(),
        }
    }

    /// Announces what has changed from `pool.status` to `status`, which has just replaced it.
    pub fn status_written(&mut self, pool: &Pool, status: &PoolStatus) {
        let changes = news::between(&pool.status, status, self.started.contains(&pool.uid));
        for news in news::selection(pool, status).into_iter().chain(changes) {
            if news.reason == STARTED {
                self.started.insert(pool.uid.clone());
                self.last_routine.retain(|(uid, _), _| *uid != pool.uid);
            } else if news.reason == COMPLETED {
                self.started.remove(&pool.uid);
            } else if news.is_routine && !self.is_due(&pool.uid, &news) {
                continue;
            }
            self.send(pool, status, None, news);
        }
    }

    pub fn slot_lent(&self, pool: &Pool, slot: &Slot) {
        let Some(holder) = &slot.holder else { return };
        let message = format!(
            "{} has failed and is in service again, so it lends its slot to a node that goes back",
            holder.name
        );
        let news = News::normal("SlotLent", &message);
        self.send(pool, &pool.status, Some(holder.name.clone()), news);
    }

    pub fn send(&self, pool: &Pool, status: &PoolStatus, node: Option<String>, news: News) {
        let announcement = Announcement {
            pool: pool.name.clone(),
            digest: status.target_digest.clone(),
            node,
            progress: (status.updated_count, status.node_count),
            at: Timestamp::now(),
            news,
        };
        if let Some(webhook) = &self.webhook
            && (announcement.is_stop()
                || WEBHOOK_REASONS.contains(&announcement.news.reason.as_str()))
        {
            webhook.push(announcement.clone());
        }
        self.publish(Notice {
            about: events::pool(&pool.name, &pool.uid),
            at: announcement.at,
            news: announcement.news,
        });
    }

    pub fn of_node(&self, name: &str, uid: &str, news: News) {
        self.publish(Notice {
            about: events::node(name, uid),
            at: Timestamp::now(),
            news,
        });
    }

    /// The taint of a new node could not be lifted. That is tried again and again, and told now and then.
    pub fn still_tainted(&mut self, name: &str, uid: &str, error: &str) {
        let news = News::warning("NewNodeStillTainted", &words::still_tainted(name, error));
        if self.is_due(uid, &news) {
            self.of_node(name, uid, news);
        }
    }

    /// Whether routine news about the object with this UID is to be announced now.
    fn is_due(&mut self, uid: &str, news: &News) -> bool {
        self.last_routine
            .retain(|_, at| at.elapsed() < ROUTINE_SPACING);
        let key = (uid.to_owned(), news.reason.clone());
        let is_due = !self.last_routine.contains_key(&key);
        self.last_routine.entry(key).or_insert_with(Instant::now);
        is_due
    }

    fn publish(&self, notice: Notice) {
        if let Err(refused) = self.events.try_send(notice) {
            let message = refused.into_inner().news.message;
            warn!("Dropping an Event, as too many others are waiting: {message}");
        }
    }
}
