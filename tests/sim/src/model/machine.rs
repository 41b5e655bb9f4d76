//! A host: its power, its disk, systemd and logind.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use jiff::SignedDuration;
use rollout_cycle::Op;
use rollout_cycle::host::{Boot, Download, Hook, Host, UnitState};
use rollout_cycle::policy::Policy;
use rollout_cycle::record::Record;

use super::bootc::Bootc;
pub use super::trouble::Trouble;
use crate::check::Witness;
use crate::drivers::agent::Driver;
use crate::milestone::Milestone;
use crate::world::{Task, World, clock};
use crate::{Image, Time, secs};

#[derive(Clone, Debug)]
pub struct Machine {
    pub name: String,
    pub power: Power,
    /// Soft ones too.
    pub boots: u32,
    /// Since the kernel started.
    pub soft_reboots: u32,
    pub booted_at: Time,
    /// Where the uptime begins.
    pub kernel_at: Time,
    /// The reboot under way keeps the kernel.
    pub is_soft: bool,
    /// The boot in which the kubelet last posted its status.
    pub posted_in: u32,
    /// The image that it ran then.
    pub posted_image: Image,
    /// The image has lost what it loses some time after each boot.
    pub has_faded: bool,
    /// `Image::Corrupting` has run here, and `Image::Rescue` has not since.
    pub is_corrupt: bool,
    pub policy: Arc<Policy>,
    pub hook: Option<Hook>,
    /// The points of the cycle at which the agent has started a unit.
    pub started: Vec<String>,
    /// `bootc-rollout reboot` was run in this boot.
    pub request: bool,
    /// How wrong the clock is in this boot, and will be in the next.
    pub skew: (SignedDuration, SignedDuration),
    pub bootc: Bootc,
    pub switch: Option<Switch>,
    pub disk: Disk,
    /// While the record is only in `/run`: the one that the next boot finds.
    pub durable: Option<Disk>,
    pub member: bool,
    pub troubles: BTreeSet<Trouble>,
    /// Someone else writes its Node just before four of five edits by its agent.
    pub is_outrun: bool,
    /// With which the kubelet registers.
    pub labels: BTreeMap<String, String>,
    /// The kubelet registers with the taint of a new node.
    pub registers_as_new: bool,
    /// What the coordinator said when it lifted that.
    pub admitted: Option<String>,
    /// When the kubelet's silence began, while its Node still says Ready.
    pub silent_since: Option<Time>,
    /// The reboots that the agent has caused.
    pub reboots: u32,
    pub(crate) driver: Option<Driver>,
    pub(crate) witness: Witness,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Power {
    On,
    ShuttingDown,
    Off,
    /// Beyond repair.
    Dead,
}

/// The unit that runs `bootc switch`.
#[derive(Clone, Debug)]
pub struct Switch {
    pub image: Image,
    pub lock: bool,
    pub signed: bool,
    pub state: Download,
}

/// `state.json`.
#[derive(Clone, Debug)]
pub enum Disk {
    Missing,
    Whole(Rc<Record>),
    Truncated(Rc<Record>),
}

impl Disk {
    /// Goes through the real encoding, as a restart does.
    pub fn read(&self) -> Result<Record, String> {
        let (record, share) = match self {
            Self::Missing => return Ok(Record::default()),
            Self::Whole(record) => (record, 1),
            Self::Truncated(record) => (record, 2),
        };
        let bytes = record.to_json().map_err(|error| error.to_string())?;
        Record::from_json(&bytes[..bytes.len() / share])
    }
}

impl Machine {
    pub fn new(
        name: String,
        labels: BTreeMap<String, String>,
        bootc: Bootc,
        policy: Arc<Policy>,
    ) -> Self {
        Self {
            name,
            power: Power::Off,
            boots: 0,
            soft_reboots: 0,
            booted_at: Time::ZERO,
            kernel_at: Time::ZERO,
            is_soft: false,
            posted_in: 0,
            posted_image: Image::Old,
            has_faded: false,
            is_corrupt: false,
            policy,
            hook: None,
            started: Vec::new(),
            request: false,
            skew: Default::default(),
            bootc,
            switch: None,
            disk: Disk::Missing,
            durable: None,
            member: false,
            troubles: BTreeSet::new(),
            is_outrun: false,
            labels,
            registers_as_new: false,
            admitted: None,
            silent_since: None,
            reboots: 0,
            driver: None,
            witness: Witness::default(),
        }
    }

    pub fn has(&self, trouble: Trouble) -> bool {
        self.troubles.contains(&trouble)
    }

    pub fn runs(&self, image: Image) -> bool {
        self.bootc.booted.content() == image.content()
    }

    pub fn is_up(&self) -> bool {
        matches!(self.power, Power::On | Power::ShuttingDown)
    }

    /// Whether it runs `image`, and that has faded.
    fn has_lost(&self, image: Image) -> bool {
        self.has_faded && self.runs(image)
    }

    pub fn has_network(&self) -> bool {
        let lacks_it = self.runs(Image::NoNetwork) || self.has_lost(Image::FadingNetwork);
        self.is_up() && !lacks_it && !self.has(Trouble::Partition)
    }

    pub fn has_kubelet(&self) -> bool {
        let is_down = self.has(Trouble::KubeletDown) || self.has(Trouble::KubeletStarts);
        let has_faded = self.has_lost(Image::Silent);
        self.power == Power::On && !self.runs(Image::NoKubelet) && !is_down && !has_faded
    }

    pub fn are_units_active(&self) -> bool {
        !self.runs(Image::BadUnit)
            && !self.has_lost(Image::FadingUnit)
            && !self.has(Trouble::UnitDown)
    }

    pub fn has_status(&self) -> bool {
        !self.runs(Image::NoStatus) && !self.has(Trouble::StatusFails)
    }

    pub fn is_downloading(&self) -> bool {
        self.switch
            .as_ref()
            .is_some_and(|switch| switch.state == Download::Running)
    }

    pub fn boot(&self) -> Boot {
        let id = format!("boot{}", self.boots - self.soft_reboots);
        Boot {
            id,
            soft_reboots: self.soft_reboots,
            started: clock(self.booted_at, self.skew.0),
        }
    }

    pub fn facts(&self, units: &[String], now: Time) -> Host {
        let state = |unit: &str| match unit {
            "kubelet.service" if self.has(Trouble::KubeletRestarts) => UnitState::Looping,
            "kubelet.service" if self.has_kubelet() => UnitState::Active,
            "storage.service" if self.are_units_active() => UnitState::Active,
            "kubelet.service"
                if self.has(Trouble::KubeletStarts) && !self.runs(Image::NoKubelet) =>
            {
                UnitState::Other("activating".into())
            }
            "kubelet.service" | "storage.service" => UnitState::Down("failed".into()),
            "new.service" if self.has_lost(Image::FadingUnit) => UnitState::Down("failed".into()),
            "new.service" if self.runs(Image::FadingUnit) => UnitState::Active,
            _ => UnitState::Missing,
        };
        Host {
            boot: self.boot(),
            shutting_down: self.power == Power::ShuttingDown,
            inhibitor: self.has(Trouble::Inhibitor).then(|| "backup".into()),
            units: units
                .iter()
                .map(|unit| (unit.clone(), state(unit)))
                .collect(),
            download: self.switch.as_ref().map(|switch| switch.state.clone()),
            member: self.member,
            time_of_day: clock(now, self.skew.0),
            policy: self.policy.clone(),
            hook: self.hook.clone(),
            reboot_requested: self.request,
            can_soft_reboot: true,
            has_greenboot: false,
            rebooter: None,
            unsaved: self
                .durable
                .as_ref()
                .map(|_| "no space left on device".into()),
            has_next_root: self.bootc.next_root.is_some(),
            guard: self.bootc.guard.clone(),
            changes: None,
        }
    }

    pub fn run(&mut self, op: Op) -> Result<(), &'static str> {
        if op == Op::Lock && self.has(Trouble::LockFails) {
            Err("connection refused")
        } else {
            self.bootc.run(op)
        }
    }
}

impl World {
    /// `finished` is false for a switch that is stopped, which may yet have staged its image.
    pub(crate) fn end_switch(&mut self, host: usize, finished: bool) {
        let got_far = finished || self.dice.chance(0.3);
        let machine = &mut self.machines[host];
        let Some(mut switch) = machine
            .switch
            .take_if(|switch| switch.state == Download::Running)
        else {
            return;
        };
        let before = machine.bootc.armed();
        switch.state = if got_far && machine.has_network() && !machine.has(Trouble::RegistryDown) {
            machine.bootc.switch(switch.image, switch.signed)
        } else {
            Download::Failed("connection refused".into())
        };
        if switch.state == Download::Succeeded && machine.has(Trouble::HalfStaging) {
            switch.state = Download::Failed("a bound image is missing".into());
        }
        let lock_failed = switch.lock && machine.run(Op::Lock).is_err();
        machine.switch = Some(switch);
        self.cancel(&Task::EndSwitch(host));
        self.check_arming(host, before, lock_failed);
        self.rouse_agent(host);
    }

    /// With `may_be_soft`, as `systemctl reboot` does it: into `/run/nextroot` if that is mounted.
    pub(crate) fn begin_shutdown(&mut self, host: usize, may_be_soft: bool) {
        let machine = &mut self.machines[host];
        if machine.power == Power::On {
            (machine.power, machine.is_soft) = (
                Power::ShuttingDown,
                may_be_soft && machine.bootc.next_root.is_some(),
            );
            let delay = self.dice.around(secs(3));
            self.schedule(Task::PowerOff(host), delay);
        }
    }

    pub(crate) fn power_off(&mut self, host: usize, is_orderly: bool, down_for: Time) {
        if !self.machines[host].is_up() {
            return;
        }
        if is_orderly {
            self.end_switch(host, false);
        }
        if is_orderly && self.setup.ends_pods_at_shutdown {
            self.remove_pods(|placed| placed.host == host && placed.app.is_replaced_at_once());
        }
        self.stop_agent(host);
        let machine = &mut self.machines[host];
        let left = machine.bootc.booted;
        machine.bootc.rollback_queued &=
            !machine.has(Trouble::RollbackIgnored) || machine.bootc.guard.flag.is_some();
        machine.is_soft &= is_orderly;
        machine.bootc.shut_down(
            is_orderly && !machine.has(Trouble::FinalizationFails),
            machine.is_soft,
        );
        (machine.hook, machine.request) = (None, false);
        if let Some(durable) = machine.durable.take_if(|_| !machine.is_soft) {
            machine.disk = durable;
        }
        (machine.power, machine.switch, machine.member) = (Power::Off, None, false);
        self.witness_shutdown(host, left);
        self.cancel(&Task::PowerOff(host));
        self.cancel(&Task::GuardTimer(host));
        self.cancel(&Task::Fade(host));
        self.cancel(&Task::EndHook(host));
        self.cancel(&Task::EndSwitch(host));
        self.schedule(Task::Boot(host), down_for);
        self.rouse_kubelet(host);
    }

    pub(crate) fn fade(&mut self, host: usize) {
        self.machines[host].has_faded = true;
        if self.machines[host].runs(Image::FadingNetwork) {
            self.break_watches(host, secs(30));
        }
        self.schedule(Task::Recover(host, None), Time::ZERO);
    }

    pub(crate) fn boot(&mut self, host: usize) {
        let machine = &mut self.machines[host];
        if machine.runs(Image::FallsBack) {
            machine.bootc.fall_back();
        }
        // With the arguments of the one try, a panic ends in a reset.
        if machine.power == Power::Off && machine.runs(Image::NeverBoots) && machine.bootc.is_tried
        {
            machine.bootc.shut_down(false, false);
            self.reached.add(Milestone::PanicEnded);
            return self.schedule(Task::Boot(host), secs(30));
        }
        if machine.power != Power::Off || machine.runs(Image::NeverBoots) {
            return;
        }
        (machine.power, machine.booted_at) = (Power::On, self.now);

        if std::mem::take(&mut machine.is_soft) {
            machine.soft_reboots += 1;
        } else {
            (machine.soft_reboots, machine.kernel_at, machine.skew.0) =
                (0, self.now, machine.skew.1);
        }
        machine.boots += 1;
        machine.troubles.insert(Trouble::KubeletStarts);
        machine.has_faded = false;
        machine.is_corrupt |= machine.runs(Image::Corrupting);
        machine.is_corrupt &= !machine.runs(Image::Rescue);
        if let Some(delay) = machine.bootc.booted.fades_after() {
            self.schedule(Task::Fade(host), delay);
        }
        self.start_timer(host);
        let (agent, kubelet) = (self.dice.around(secs(2)), self.dice.around(secs(10)));
        self.schedule(Task::StartAgent(host), agent);
        self.schedule(Task::Recover(host, Some(Trouble::KubeletStarts)), kubelet);
    }
}
