//! A real host, with systemd, logind and bootc.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use rollout_api::Target;
use rollout_api::credentials::Credentials;
use rollout_cycle::clues::take_lines;
use rollout_cycle::host::{Download, Host};
use rollout_cycle::policy::Policy;
use rollout_cycle::record::Record;
use rollout_cycle::{Action, Outcome, Summary, Uptime};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::sleep;

use super::bus::Bus;
use super::display::Display;
use super::inspect::changes::Comparer;
use super::inspect::selinux;
use super::logs::Logs;
use super::status::Trees;
use super::store::{self, Store};
use super::{
    Machine, auth, bootc, clues, guard, hooks, logind, progress, ran, request, rivals, systemd,
};

pub struct System {
    policy: Arc<Policy>,
    store: Store,
    logs: Logs,
    display: Display,
    bus: Option<Bus>,
    boot_start: Option<systemd::BootStart>,
    /// Keeps a shutdown from applying an image that is staged and not yet locked.
    inhibitor: Option<logind::Inhibitor>,
    /// `bootc-rollout reboot` wakes the agent with this signal.
    wake_signal: Option<Signal>,
    /// Whether downloads are asked for their progress. That ends once asking has made one fail or
    /// block.
    asks_for_progress: bool,
    is_downloading: bool,
    /// Those of bootc's last status.
    trees: Trees,
    comparer: Comparer,
}

impl System {
    pub fn new(policy: Policy) -> Self {
        Self {
            logs: Logs::new(policy.report_logs),
            policy: Arc::new(policy),
            store: Store::at(store::DIRECTORY, store::RUNTIME.as_ref()),
            // Fedora's policy denies systemd the pipe, and each try would raise an alert.
            asks_for_progress: !selinux::is_enabled(),
            is_downloading: false,
            trees: Trees::default(),
            comparer: Comparer::default(),
            display: Display::default(),
            bus: None,
            boot_start: None,
            inhibitor: None,
            wake_signal: signal(SignalKind::user_defined1()).ok(),
        }
    }

    async fn facts(&mut self, units: &[String]) -> Result<Host> {
        let bus = match &mut self.bus {
            Some(bus) => bus,
            none => none.insert(Bus::connect().await?),
        };
        let own = bootc::UNITS
            .into_iter()
            .chain([hooks::UNIT, systemd::GREENBOOT])
            .chain(rivals::UNITS)
            .map(String::from);
        bus.listen_to(&Vec::from_iter(
            units.iter().chain(self.policy.units()).cloned().chain(own),
        ))
        .await?;
        let bus = &*bus;
        let boot_start = match &mut self.boot_start {
            Some(boot_start) => boot_start,
            none => none.insert(systemd::BootStart::read(bus).await?),
        };
        let (boot, can_soft_reboot) = (boot_start.boot()?, boot_start.soft_reboots.is_some());
        let (
            stopping,
            units,
            mut download,
            hook,
            has_greenboot,
            rebooter,
            (shutting_down, inhibitor),
        ) = tokio::try_join!(
            systemd::is_stopping(bus),
            systemd::states(bus, units),
            bootc::download(bus),
            hooks::observe(bus),
            systemd::has_greenboot(bus),
            rivals::find(bus),
            async { Ok(logind::facts(bus).await) },
        )?;
        let suffers_from_progress = match &download {
            Some(Download::Running) => progress::has_lost_reader(bus).await?,
            Some(Download::Failed(error)) => progress::is_cause_of(error),
            _ => false,
        };
        // The decisions see a download that has yet to start, and ask for it again.
        if self.asks_for_progress && suffers_from_progress {
            bootc::end_download(bus).await?;
            self.asks_for_progress = false;
            download = None;
        }
        self.is_downloading = download == Some(Download::Running);
        if !self.is_downloading {
            self.display.show_download(None);
        }
        Ok(Host {
            shutting_down: shutting_down || stopping,
            inhibitor,
            units,
            download,
            member: self.store.is_member(),
            time_of_day: Timestamp::now(),
            policy: self.policy.clone(),
            hook,
            reboot_requested: request::is_made(&boot),
            can_soft_reboot,
            has_greenboot,
            rebooter,
            unsaved: self.store.unsaved.clone(),
            has_next_root: systemd::has_next_root(),
            guard: guard::observe(),
            changes: self.comparer.changes(self.logs.is_on()),
            boot,
        })
    }

    async fn try_to_perform(&mut self, action: &Action) -> Result<Outcome> {
        let bus = self
            .bus
            .as_ref()
            .context("the system bus is not connected")?;
        match action {
            Action::Save(record) => {
                self.logs.follow(record.history.last_failure.as_deref());
                self.store.save(record)?;
            }
            Action::SetMember(member) => self.store.set_member(*member)?,
            Action::DropRequest => request::withdraw()?,
            Action::Inspect => {
                let bootc::Status {
                    mut images,
                    trees,
                    logs,
                } = bootc::status(bus).await?;
                for (source, lines) in logs {
                    self.logs.draft(source, &lines);
                }
                if let Some(boot_start) = &self.boot_start {
                    let started = boot_start.boot()?.started;
                    images.ran = ran::note(store::DIRECTORY.as_ref(), &images, started);
                }
                self.comparer.follow(&images, &trees);
                self.trees = trees;
                return Ok(Outcome::Images(images));
            }
            Action::Diagnose(units) => {
                return clues::gather(bus, units, &self.logs)
                    .await
                    .map(Outcome::Clues);
            }
            Action::Bootc(op) => bootc::run(bus, *op, &self.trees).await?,
            Action::Guard(op) => bootc::change_guard(bus, op).await?,
            Action::EndDownload => bootc::end_download(bus).await?,
            Action::StartHook {
                key,
                unit,
                environment,
            } => hooks::start(bus, key, unit, environment, systemd::uptime()).await?,
            Action::EndHook => hooks::end(bus).await?,
            Action::Reboot => logind::reboot(bus, self.inhibitor.take(), false).await?,
            Action::SoftReboot => logind::reboot(bus, self.inhibitor.take(), true).await?,
            other => bail!("{other:?} is not an action on the host"),
        }
        Ok(Outcome::Done)
    }

    async fn download(
        &mut self,
        target: &Target,
        lock: bool,
        credentials: Option<Credentials>,
    ) -> Result<Outcome> {
        let bus = self
            .bus
            .as_ref()
            .context("the system bus is not connected")?;
        let lock_in_one_step = lock && bootc::can_switch_locked(bus).await;
        if lock && !lock_in_one_step && self.inhibitor.is_none() {
            self.inhibitor = Some(logind::inhibit(bus).await?);
        }
        let switch = bootc::Switch {
            target,
            credentials,
            lock,
            lock_in_one_step,
            with_progress: self.asks_for_progress,
        };
        bootc::start_download(bus, switch)
            .await
            .map(|()| Outcome::Done)
    }
}

fn outcome(result: Result<Outcome>) -> Outcome {
    result.unwrap_or_else(|error| Outcome::Failed(format!("{error:#}")))
}

impl Machine for System {
    fn load(&mut self) -> Result<Record, String> {
        let mut record = self.store.load()?;
        let lines = take_lines(&mut record)?;
        self.logs
            .resume(record.history.last_failure.as_deref(), &lines);
        Ok(record)
    }

    fn uptime(&self) -> Uptime {
        systemd::uptime()
    }

    async fn observe(&mut self, units: &[String]) -> Result<Host> {
        let facts = self.facts(units).await;
        if facts.is_err() {
            self.bus = None;
        }
        facts
    }

    async fn perform(&mut self, action: &Action) -> Outcome {
        outcome(self.try_to_perform(action).await)
    }

    async fn start_download(
        &mut self,
        target: &Target,
        lock: bool,
        credentials: Option<Credentials>,
    ) -> Outcome {
        outcome(self.download(target, lock, credentials).await)
    }

    /// The agent rests only once it has done what it can to lock a finished download.
    async fn rest(&mut self, host: &Host) {
        if host.download.is_none() {
            self.inhibitor = None;
            // A download that could not be started has no end at which to do this.
            auth::forget();
        }
    }

    async fn changed(&mut self) {
        let Some(bus) = &self.bus else { return };
        loop {
            if self.is_downloading
                && let Some(text) = progress::latest()
            {
                self.display.show_download(Some(text));
            }
            tokio::select! {
                () = bus.signalled() => return,
                () = self.comparer.finished() => return,
                Some(()) = async { self.wake_signal.as_mut()?.recv().await } => return,
                () = sleep(progress::INTERVAL), if self.is_downloading => {}
            }
        }
    }

    fn show(&mut self, summary: &Summary) {
        self.display.show(summary);
    }
}
