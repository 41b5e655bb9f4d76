//! The watch of all pods, which exists only while a plan wants it.
//!
//! It is a task of its own and no part of the caches, so that no plan, halt or probe waits for a
//! long list, a broken watch or a missing right.

mod known;

use std::pin::pin;
use std::time::{Duration, Instant};

use futures::TryStreamExt;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview};
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher::{self, watcher};
use kube::{Api, Client};
use rollout_plan::Pods;
use rollout_view::cache::{WatchError, watch_config};
use tokio::sync::watch::{Receiver, Sender, channel};
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tracing::{info, warn};

use self::known::{Break, Known};

const REFUSED: &str = "the coordinator may not list and watch pods";
const PAUSE_AFTER_BREAK: Duration = Duration::from_secs(2);
/// As a rule the right was withheld on purpose, and that stays so.
const PAUSE_WHILE_REFUSED: Duration = Duration::from_secs(10);
/// Finished pods say nothing about an image, and can outnumber the others.
const UNFINISHED: &str = "status.phase!=Succeeded";

pub struct PodWatch {
    client: Client,
    running: Option<Running>,
}

struct Running {
    task: JoinHandle<()>,
    known: Receiver<Known>,
}

impl PodWatch {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            running: None,
        }
    }

    /// Starts the watch, or ends it and drops what it knew.
    pub fn set_wanted(&mut self, is_wanted: bool) {
        if is_wanted && self.running.is_none() {
            info!("Watching the pods, to judge an image");
            let (sender, known) = channel(Known::default());
            let task = tokio::spawn(keep_watching(self.client.clone(), sender));
            self.running = Some(Running { task, known });
        } else if !is_wanted && let Some(running) = self.running.take() {
            info!("No longer watching the pods");
            running.task.abort();
        }
    }

    /// Calls `read` with the pods as they are known now.
    pub fn with_pods<T>(&mut self, read: impl FnOnce(Pods) -> T) -> T {
        let Some(running) = &mut self.running else {
            return read(Pods::Unknown);
        };
        let known = running.known.borrow_and_update();
        match known.pods() {
            Some(pods) => read(Pods::Listed(&pods)),
            None if known.is_refused() => read(Pods::Refused(REFUSED)),
            None => read(Pods::Unknown),
        }
    }

    /// Waits until [`Self::with_pods`] would give something else. Loses nothing if it is cancelled.
    pub async fn changed(&mut self) {
        if let Some(running) = &mut self.running
            && running.known.changed().await.is_ok()
        {
            return;
        }
        std::future::pending().await
    }
}

/// Each break leads to a new list, for the same reason as in the caches.
async fn keep_watching(client: Client, known: Sender<Known>) {
    let mut last_told = None;
    loop {
        let cause = if is_watch_denied(&client).await {
            Break::Forbidden
        } else {
            let error = watch_until_break(&client, &known, &mut last_told).await;
            match error.map(|error| WatchError::new("pods", error)) {
                Some(error) if error.code == Some(403) => Break::Forbidden,
                Some(error) => Break::Other(error.why),
                None => Break::Other("the watch has ended".into()),
            }
        };
        known.send_if_modified(|known| known.break_off(&cause, Instant::now()));
        if last_told.as_ref() != Some(&cause) {
            match &cause {
                Break::Forbidden => warn!("Cannot watch pods: {REFUSED}"),
                Break::Other(why) => warn!("Cannot watch pods: {why}"),
            }
            last_told = Some(cause);
        }
        let is_refused = known.borrow().is_refused();
        sleep(if is_refused {
            PAUSE_WHILE_REFUSED
        } else {
            PAUSE_AFTER_BREAK
        })
        .await;
    }
}

/// With a role that allows only the list, every try would read all pods before it is refused.
async fn is_watch_denied(client: &Client) -> bool {
    let mut review = SelfSubjectAccessReview::default();
    review.spec.resource_attributes = Some(ResourceAttributes {
        verb: Some("watch".into()),
        resource: Some("pods".into()),
        ..ResourceAttributes::default()
    });
    let reviews = Api::<SelfSubjectAccessReview>::all(client.clone());
    match reviews.create(&Default::default(), &review).await {
        Ok(answer) => answer.status.is_some_and(|status| !status.allowed),
        Err(_) => false,
    }
}

async fn watch_until_break(
    client: &Client,
    known: &Sender<Known>,
    last_told: &mut Option<Break>,
) -> Option<watcher::Error> {
    let api = Api::<Pod>::all(client.clone());
    let mut events = pin!(watcher(api, watch_config().fields(UNFINISHED)));
    loop {
        let event = match events.try_next().await {
            Ok(event) => event?,
            Err(error) => return Some(error),
        };
        if matches!(event, watcher::Event::InitDone) && last_told.take().is_some() {
            info!("Watching pods again");
        }
        known.send_if_modified(|known| known.apply(event));
    }
}
