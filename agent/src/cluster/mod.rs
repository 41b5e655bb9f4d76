//! The agent's side of the API server.

mod budgets;
pub(crate) mod call;
mod clients;
mod devices;
mod events;
pub mod identity;
mod plugin;
mod pods;
pub(crate) mod read;
mod servers;
mod watch;
pub(crate) mod write;

use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::{self as core, Secret};
use kube::Api;
use rollout_api::credentials::Credentials;
use rollout_api::{Target, names};
use rollout_cycle::view::Event;
use rollout_cycle::{Action, Outcome, Watches};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::config::Config;
use crate::news::News;
use call::CallError;
use identity::Session;

const LAST_EVENTS: Duration = Duration::from_secs(1);

pub struct Cluster {
    config: Config,
    session: Option<Session>,
    watches: watch::Running,
    /// Ends when the kubeconfig's own server, for which another stands in, is back.
    recovery: Option<BoxFuture<'static, ()>>,
    volumes: pods::Volumes,
    unsent: Vec<core::Event>,
    sending: Option<JoinHandle<()>>,
}

impl Cluster {
    /// Touches nothing yet: the kubeconfig may appear long after the agent starts.
    pub fn new(config: Config) -> Self {
        Self {
            config,
            session: None,
            watches: watch::Running::default(),
            recovery: None,
            volumes: pods::Volumes::default(),
            unsent: Vec::new(),
            sending: None,
        }
    }

    /// `None` for an action that is not the cluster's.
    pub async fn perform(&mut self, action: &Action) -> Option<Outcome> {
        let result = self.try_to_perform(action).await.transpose()?;
        Some(result.unwrap_or_else(|error| {
            self.note_failure(&error);
            Outcome::Failed(error.to_string())
        }))
    }

    /// After a call with no answer, the client's other connections are probably just as dead.
    fn note_failure(&self, error: &CallError) {
        if let Some(session) = &self.session
            && error.code().is_none()
        {
            session.signs.doubt();
        }
    }

    async fn try_to_perform(&mut self, action: &Action) -> Result<Option<Outcome>, CallError> {
        let Self {
            config,
            session,
            volumes,
            ..
        } = self;
        let session = Session::current(session, config);
        Ok(Some(match action {
            Action::Refresh(what) => {
                Outcome::View(Box::new(read::view(session.await?, *what, volumes).await?))
            }
            Action::WriteSlot(slot) => write::slot(session.await?, slot).await?,
            Action::EditNode(edit) => write::node(session.await?, edit).await?,
            Action::Report {
                uid,
                report,
                transition,
            } => write::report(session.await?, uid, report.as_deref(), *transition).await?,
            Action::Evict(pods) => Outcome::Evictions(pods::evict(session.await?, pods).await),
            _ => return Ok(None),
        }))
    }

    /// For how long the API server has asked not to be called, since this was last asked.
    pub fn take_retry_after(&self) -> Duration {
        self.session
            .as_ref()
            .map(|session| session.signs.take_retry_after())
            .unwrap_or_default()
    }

    /// Reads the target's pull secret anew, so that a rotation needs nothing more.
    pub async fn credentials(&mut self, target: &Target) -> Result<Option<Credentials>, Outcome> {
        let Some(name) = &target.secret else {
            return Ok(None);
        };
        let secret = async {
            let session = Session::current(&mut self.session, &self.config).await?;
            call::by(
                call::deadline(),
                Api::<Secret>::namespaced(session.as_agent.clone(), names::NAMESPACE).get(name),
            )
            .await
        };
        let unusable = |error: String| Outcome::Failed(format!("spec.pullSecretRef: {error}"));
        match secret.await {
            Ok(secret) => Credentials::of(&secret).map_err(unusable),
            Err(error) if matches!(error.code(), Some(403 | 404)) => {
                Err(unusable(error.to_string()))
            }
            Err(error) => {
                self.note_failure(&error);
                Err(Outcome::NotStarted(error.to_string()))
            }
        }
    }

    /// Keeps the news for `publish`. Sent at once, an Event would take the connection from the
    /// cycle's next request.
    pub(crate) fn announce(&mut self, news: &News) {
        if let Some(session) = &self.session {
            self.unsent.push(events::event(session, news));
        }
    }

    pub(crate) fn publish(&mut self) {
        if let Some(session) = &self.session
            && !self.unsent.is_empty()
        {
            self.sending = Some(events::publish(session, std::mem::take(&mut self.unsent)));
        }
    }

    /// Gives the last Events time to arrive, which a shutdown would not.
    pub(crate) async fn flush(&mut self) {
        if let Some(sending) = self.sending.take() {
            let _ = timeout(LAST_EVENTS, sending).await;
        }
    }

    /// Ends the watches that are no longer wanted.
    pub fn unfollow(&mut self, wanted: Watches) {
        self.watches.follow(None, wanted);
    }

    /// Ends the watches that are no longer wanted, and starts the new ones. Each starts from its
    /// list, so a late start loses no event.
    pub fn follow(&mut self, wanted: Watches) {
        self.watches.follow(self.session.as_ref(), wanted);
    }

    /// Loses nothing if it is cancelled.
    pub async fn next_event(&mut self) -> Event {
        let Some(session) = &self.session else {
            return Self::next_of(&mut self.watches).await;
        };
        // A server that was given up may go on with its watches, and never send another change.
        if self.watches.are_on_another_server_than(session) {
            self.watches = watch::Running::default();
            return Event::Lost(format!("the agent has moved to {}", session.server));
        }
        let Some(own) = &session.passed_over else {
            self.recovery = None;
            return Self::next_of(&mut self.watches).await;
        };
        let recovery = self
            .recovery
            .get_or_insert_with(|| servers::until_steady(own.as_node.clone()).boxed());
        tokio::select! {
            event = Self::next_of(&mut self.watches) => return event,
            () = recovery => {}
        }
        self.recovery = None;
        self.watches = watch::Running::default();
        session.signs.doubt();
        Event::Lost(format!("the agent returns to {}", own.server))
    }

    async fn next_of(watches: &mut watch::Running) -> Event {
        let Some(event) = futures::stream::select_all(watches.streams()).next().await else {
            return std::future::pending().await;
        };
        let kind = match event {
            Event::Node(_) => "node",
            Event::Pool(_) => "pool",
            Event::Slot(_) => "slot",
            Event::Pod(_) => "pod",
            Event::BudgetOpen(_) => "budget",
            Event::Lost(_) => return event,
        };
        // The benchmarks count these.
        tracing::trace!(name: "watch event", "{kind}");
        event
    }
}
