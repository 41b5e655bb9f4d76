//! An ostree host that exists only in memory.

use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bootc_rollout::host::Machine;
use jiff::Timestamp;
use rollout_api::credentials::Credentials;
use rollout_api::{Digest, Target};
use rollout_cycle::host::{Backend, Boot, Deployment, Download, Host, Images};
use rollout_cycle::record::Record;
use rollout_cycle::{Action, Op, Outcome, Summary, Uptime};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::locked;

const DOWNLOAD: Duration = Duration::from_secs(5);

/// What outlasts a reboot, and what the benchmark may look at.
pub struct State {
    pub images: Images,
    pub reboots: usize,
    /// The agent's last word.
    pub summary: Summary,
    /// Whether the agent has got as far as a wait.
    pub has_rested: bool,
    record: Record,
    member: bool,
}

impl State {
    pub fn on(reference: &str, digest: Digest) -> Self {
        let images = Images::only(
            Deployment {
                reference: reference.into(),
                digest,
            },
            Backend::Ostree,
            true,
        );
        let (summary, record) = Default::default();
        Self {
            images,
            reboots: 0,
            summary,
            has_rested: false,
            record,
            member: false,
        }
    }

    /// As with ostree, a locked image is discarded and not applied.
    pub fn reboot(&mut self) {
        let images = &mut self.images;
        if let Some(next) = images.staged.take().filter(|_| !images.staged_locked) {
            images.rollback = Some(std::mem::replace(&mut images.booted, next));
        }
        images.staged_locked = false;
        self.reboots += 1;
    }
}

/// One boot of a host.
pub struct Booted<'a> {
    state: Arc<Mutex<State>>,
    boot: Boot,
    started: Instant,
    download: Option<Switch>,
    shutdown: &'a Notify,
}

enum Switch {
    Running {
        image: Deployment,
        lock: bool,
        ends: Instant,
    },
    Ended,
}

impl<'a> Booted<'a> {
    /// `shutdown` is notified when the agent asks for a reboot.
    pub fn new(state: Arc<Mutex<State>>, id: String, shutdown: &'a Notify) -> Self {
        let started = Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default();
        Self {
            state,
            boot: Boot {
                id,
                soft_reboots: 0,
                started,
            },
            started: Instant::now(),
            download: None,
            shutdown,
        }
    }

    fn advance_download(&mut self) {
        if let Some(Switch::Running { image, lock, ends }) = &self.download
            && *ends <= Instant::now()
        {
            let images = &mut locked(&self.state).images;
            (images.staged, images.staged_locked) = (Some(image.clone()), *lock);
            self.download = Some(Switch::Ended);
        }
    }
}

impl Machine for Booted<'_> {
    fn load(&mut self) -> Result<Record, String> {
        Ok(locked(&self.state).record.clone())
    }

    fn uptime(&self) -> Uptime {
        self.started.elapsed()
    }

    async fn observe(&mut self, _units: &[String]) -> anyhow::Result<Host> {
        self.advance_download();
        let download = self.download.as_ref().map(|switch| match switch {
            Switch::Running { .. } => Download::Running,
            Switch::Ended => Download::Succeeded,
        });
        let member = locked(&self.state).member;
        Ok(Host {
            boot: self.boot.clone(),
            download,
            member,
            time_of_day: Timestamp::now(),
            ..Host::default()
        })
    }

    async fn perform(&mut self, action: &Action) -> Outcome {
        if matches!(action, Action::Reboot) {
            self.shutdown.notify_one();
            return pending().await;
        }
        let mut state = locked(&self.state);
        match action {
            Action::Save(record) => state.record = Record::clone(record),
            Action::SetMember(member) => state.member = *member,
            Action::Inspect => return Outcome::Images(state.images.clone()),
            Action::Bootc(Op::Lock) => state.images.staged_locked = state.images.staged.is_some(),
            Action::Bootc(Op::Unlock) => state.images.staged_locked = false,
            Action::Bootc(Op::Undeploy) => {
                (state.images.staged, state.images.staged_locked) = (None, false)
            }
            Action::EndDownload => self.download = None,
            Action::EndHook | Action::DropRequest => {}
            other => return Outcome::Failed(format!("a host in memory cannot do {other:?}")),
        }
        Outcome::Done
    }

    async fn start_download(
        &mut self,
        target: &Target,
        lock: bool,
        _: Option<Credentials>,
    ) -> Outcome {
        let reference = format!("{}@{}", target.repository, target.digest);
        let image = Deployment {
            reference,
            digest: target.digest.clone(),
        };
        self.download = Some(Switch::Running {
            image,
            lock,
            ends: Instant::now() + DOWNLOAD,
        });
        Outcome::Done
    }

    async fn rest(&mut self, _: &Host) {
        locked(&self.state).has_rested = true;
    }

    async fn changed(&mut self) {
        match self.download {
            Some(Switch::Running { ends, .. }) => sleep_until(ends).await,
            _ => pending().await,
        }
    }

    fn show(&mut self, summary: &Summary) {
        locked(&self.state).summary.clone_from(summary);
    }
}
