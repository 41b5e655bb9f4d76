//! The agent's side of the API server.

mod call;
pub mod identity;
mod pods;
mod read;
mod watch;
mod write;

use futures::StreamExt;
use rollout_cycle::view::Event;
use rollout_cycle::{Action, Outcome, Watches};

use crate::config::Config;
use call::Failure;
use identity::Session;

pub struct Cluster {
    config: Config,
    session: Option<Session>,
    watches: watch::Running,
    volumes: pods::Volumes,
}

impl Cluster {
    /// Touches nothing yet: the kubeconfig may appear long after the agent starts.
    pub fn new(config: Config) -> Self {
        Self { config, session: None, watches: watch::Running::default(), volumes: pods::Volumes::default() }
    }

    /// `None` for an action that is not the cluster's.
    pub async fn perform(&mut self, action: &Action) -> Option<Outcome> {
        let result = self.try_to_perform(action).await.transpose()?;
        Some(result.unwrap_or_else(|failure| {
            // The other connections of its pool are probably just as dead.
            if failure.code().is_none() {
                self.session = None;
            }
            Outcome::Failed(failure.to_string())
        }))
    }

    async fn try_to_perform(&mut self, action: &Action) -> Result<Option<Outcome>, Failure> {
        let Self { config, session, volumes, .. } = self;
        let session = Session::current(session, config);
        Ok(Some(match action {
            Action::Refresh { pods } => Outcome::View(Box::new(read::view(session.await?, *pods, volumes).await?)),
            Action::WriteSlot(slot) => write::slot(session.await?, slot).await?,
            Action::EditNode(edit) => write::node(session.await?, edit).await?,
            Action::Report { uid, report, transition } => {
                write::report(session.await?, uid, report.as_deref(), *transition).await?
            }
            Action::Evict(pods) => Outcome::Evictions(pods::evict(session.await?, pods).await),
            _ => return Ok(None),
        }))
    }

    /// Starts the watches that are newly wanted, and ends those that no longer are.
    pub fn follow(&mut self, wanted: Watches) {
        self.watches.follow(self.session.as_ref(), wanted);
    }

    /// Loses nothing if it is cancelled.
    pub async fn next_event(&mut self) -> Event {
        match futures::stream::select_all(self.watches.streams()).next().await {
            Some(event) => event,
            None => std::future::pending().await,
        }
    }
}
