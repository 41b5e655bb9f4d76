//! A real host, with systemd, logind and bootc.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use nix::time::ClockId;
use rollout_cycle::host::Host;
use rollout_cycle::record::Record;
use rollout_cycle::{Action, Outcome, Uptime};
use sd_notify::NotifyState;

use super::bus::Bus;
use super::store::Store;
use super::{Machine, bootc, logind, systemd};

#[derive(Default)]
pub struct System {
    store: Store,
    bus: Option<Bus>,
    /// Keeps a shutdown from applying an image that is staged and not yet locked.
    inhibitor: Option<logind::Inhibitor>,
}

impl System {
    async fn facts(&mut self, units: &[String]) -> Result<Host> {
        let bus = match &mut self.bus {
            Some(bus) => bus,
            none => none.insert(Bus::connect().await.context("connecting to the system bus")?),
        };
        let names: Vec<String> = units.iter().cloned().chain(bootc::UNITS.map(String::from)).collect();
        bus.listen_to(&names).await?;
        let bus = &*bus;
        let (boot, stopping, units, download, (shutting_down, inhibitor)) = tokio::try_join!(
            systemd::boot(bus, uptime()),
            systemd::is_stopping(bus),
            systemd::states(bus, units),
            bootc::download(bus),
            async { Ok(logind::facts(bus).await) },
        )?;
        let shutting_down = shutting_down || stopping;
        Ok(Host { boot, shutting_down, inhibitor, units, download, member: self.store.is_member() })
    }

    async fn try_to_perform(&mut self, action: &Action) -> Result<Outcome> {
        let bus = self.bus.as_ref().context("the system bus is not connected")?;
        match action {
            Action::Save(record) => self.store.save(record)?,
            Action::SetMember(member) => self.store.set_member(*member)?,
            Action::Inspect => return bootc::status(bus).await.map(Outcome::Images),
            Action::Bootc(op) => bootc::run(bus, *op).await?,
            Action::StartDownload { target, lock } => {
                let in_one_step = *lock && bootc::can_switch_locked(bus).await;
                if *lock && !in_one_step && self.inhibitor.is_none() {
                    self.inhibitor = Some(logind::inhibit(bus).await?);
                }
                bootc::start_download(bus, target, *lock, in_one_step).await?;
            }
            Action::EndDownload => bootc::end_download(bus).await?,
            Action::Reboot => logind::reboot(bus, self.inhibitor.take()).await?,
            other => bail!("{other:?} is not an action on the host"),
        }
        Ok(Outcome::Done)
    }
}

fn uptime() -> Uptime {
    ClockId::CLOCK_MONOTONIC.now().map_or(Duration::ZERO, Duration::from)
}

impl Machine for System {
    fn load(&mut self) -> Result<Record, String> {
        self.store.load()
    }

    fn uptime(&self) -> Uptime {
        uptime()
    }

    async fn observe(&mut self, units: &[String]) -> Result<Host> {
        let facts = self.facts(units).await;
        if facts.is_err() {
            self.bus = None;
        }
        facts
    }

    async fn perform(&mut self, action: &Action) -> Outcome {
        self.try_to_perform(action).await.unwrap_or_else(|error| Outcome::Failed(format!("{error:#}")))
    }

    /// The agent rests only once it has done what it can to lock a finished download.
    async fn rest(&mut self, host: &Host) {
        if host.download.is_none() {
            self.inhibitor = None;
        }
    }

    async fn changed(&mut self) {
        if let Some(bus) = &self.bus {
            bus.signalled().await;
        }
    }

    fn show(&mut self, line: &str) {
        let _ = sd_notify::notify(&[NotifyState::Status(&line.replace('\n', " ")), NotifyState::Watchdog]);
    }
}
