//! What the agent knows only until it restarts: the results of its actions, and when things began.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use rollout_api::Revision;
use rollout_api::pace::CROWD;

use crate::backoff::{Backoff, Streak};
use crate::host::{Clues, Images};
use crate::record::{Record, StagingState};
use crate::stopwatch::Timers;
use crate::view::{Change, Event, View};
use crate::{Action, Eviction, GuardOp, Op, Outcome, Read, Uptime, Watches};

/// Short at first, as the network is often a moment late after a boot.
const RECONNECT: Backoff = Backoff { first: Duration::from_millis(250), most: Duration::from_secs(10) };
const REINSPECT: Backoff = Backoff { first: Duration::from_secs(2), most: Duration::from_secs(60) };
/// For refusals that no budget's change answers.
const REEVICT: Backoff = Backoff { first: Duration::from_secs(3), most: Duration::from_secs(30) };
pub const LOCAL_RETRY: Duration = Duration::from_secs(5);
/// A conflict is read past at once, unless it keeps happening.
const FREE_CONFLICTS: u32 = 5;
/// Parts two nodes that have both given a slot back, and calms one whose slot is withdrawn whenever it takes it.
const RETAKE: Backoff = Backoff { first: Duration::from_secs(1), most: Duration::from_secs(60) };
/// Keeps those who lost one slot from all rushing to the next.
const AFTER_LOST_RACE: Duration = Duration::from_millis(100);
const ROUND_PER_MEMBER: Duration = Duration::from_millis(40);
const SHORTEST_ROUND: Duration = Duration::from_secs(3);
const LONGEST_ROUND: Duration = Duration::from_secs(200);

#[derive(Clone, Debug, Default)]
pub struct Memory {
    seed: u64,
    pub view: View,
    pub link: Link,
    link_failures: Streak,
    /// When the last outage of the link ended.
    pub reconnected_at: Uptime,
    /// Of all those outages together.
    pub downtime: Duration,
    down_since: Option<Uptime>,
    conflicts: u32,
    pub images: Option<Result<Images, String>>,
    /// When `images` was read, or if it is an error, when to read again.
    pub images_at: Uptime,
    inspect_failures: Streak,
    /// Operations that have changed nothing, with the time and bootc's error.
    pub tried: BTreeMap<Op, (Uptime, String)>,
    before_op: Option<Images>,
    /// What someone else has staged in the place of the last image.
    pub displaced_by: Option<String>,
    /// Why the last write of the Node was turned down, if it was.
    pub node_refusal: Option<String>,
    /// The last change of the guard, its time, and what to say if it turns out not to have worked.
    pub guard_op: Option<(GuardOp, Uptime, String)>,
    pub timer_put_off: Option<Uptime>,
    pub fresh: Fresh,
    pub evictions: BTreeMap<String, Asked>,
    /// When the reboot was asked for, and logind's refusal if any.
    pub reboot: Option<(Uptime, Option<String>)>,
    /// A failed write on the host, and when to try again.
    pub local_error: Option<(String, Uptime)>,
    /// Why the download that the record announces could not be started.
    pub start_error: Option<String>,
    /// The key of a hook that systemd would not start, and why.
    pub hook_error: Option<(String, String)>,
    pub saved_at: Uptime,
    pub reported_at: Option<Uptime>,
    pub retake_at: Uptime,
    unused_slots: Streak,
    /// As in the record.
    verified: Option<Revision>,
    has_claim: bool,
    /// The slot whose take has met a conflict, until the agent has seen what became of it.
    pub lost_race: Option<String>,
    pub crowd: usize,
    pub attention: Attention,
    pub timers: Timers,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Link {
    /// The view has to be read before it is used.
    #[default]
    Stale,
    Up,
    /// The view holds only the Node and its pods.
    Partial {
        retry_at: Uptime,
    },
    Down {
        error: String,
        retry_at: Uptime,
    },
}

/// Which slots are watched.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Scope {
    #[default]
    All,
    One(String),
    /// Those that name the Node of this UID as the next.
    Next(String),
    Nothing,
}

/// What a sleeping agent attends to.
#[derive(Clone, Debug, Default)]
pub struct Attention {
    pub scope: Scope,
    pub awaits_slot: bool,
    /// While it waits for a hint: when to look at the other slots.
    pub look: Option<Look>,
    pub wake: Option<Uptime>,
    /// The moment for which it has put something off. Once come, that lasts until the agent sleeps again.
    pub moment: Option<Uptime>,
}

#[derive(Clone, Copy, Debug)]
pub struct Look {
    pub at: Uptime,
    /// It is to show whether a slot that the last one found free has stayed so.
    pub is_second: bool,
}

/// What has been read since the agent last slept. Only that counts as a check.
#[derive(Clone, Debug, Default)]
pub struct Fresh {
    pub images: bool,
    pub clues: Option<Clues>,
    /// When the cluster was last asked, with or without an answer.
    pub asked_at: Option<Uptime>,
    /// The same for the Node and its pods, which the agent's own writes do not outdate.
    pub node_asked_at: Option<Uptime>,
    pub slots: bool,
    /// Whether the Node was cordoned before its pods were listed.
    pub cordoned: bool,
}

#[derive(Clone, Debug)]
pub struct Asked {
    namespace: String,
    pub refusal: Option<String>,
    refusals: u32,
    pub first_asked: Uptime,
    pub again_at: Uptime,
}

impl Memory {
    pub fn new(seed: u64, record: &Record) -> Self {
        Self { seed, crowd: CROWD, has_claim: record.claim.is_some(), ..Self::default() }
    }

    /// The time over which so many nodes spread what they all have to ask. `None` if they are few.
    pub fn round(&self, members: usize) -> Option<Duration> {
        let round = ROUND_PER_MEMBER * u32::try_from(members).unwrap_or(u32::MAX);
        (members > self.crowd).then(|| round.clamp(SHORTEST_ROUND, LONGEST_ROUND))
    }

    /// A number from 0 to 1 that differs between agents, and stays the same for the same `occasion`.
    pub fn chance(&self, occasion: impl Hash) -> f64 {
        let mut hasher = DefaultHasher::new();
        (self.seed, occasion).hash(&mut hasher);
        (hasher.finish() >> 11) as f64 / (1u64 << 53) as f64
    }

    pub fn rest(&mut self, wants_pods: bool, attention: Attention) {
        self.fresh = Fresh::default();
        if self.link == Link::Up {
            self.conflicts = 0;
        }
        // What is not watched would go stale.
        match &attention.scope {
            Scope::All => {}
            Scope::One(name) => self.view.slots.retain(|slot| slot.name == *name),
            Scope::Next(uid) => self.view.slots.retain(|slot| slot.next.as_ref() == Some(uid)),
            Scope::Nothing => (self.view.slots, self.view.versions.slots) = (Vec::new(), None),
        }
        // The wait for an abandoned slot begins for this node only once nothing else is in its way.
        self.timers.free_slots.retain(|_, _| attention.awaits_slot);
        self.attention = attention;
        if !wants_pods {
            (self.view.pods, self.view.versions.pods) = (Vec::new(), None);
        }
        let pods = &self.view.pods;
        self.evictions.retain(|uid, _| pods.iter().any(|pod| pod.id.uid == *uid && pod.terminating.is_none()));
    }

    pub fn saved(&mut self, record: &Record, now: Uptime) {
        (self.saved_at, self.has_claim) = (now, record.claim.is_some());
        self.verified.clone_from(&record.verified);
        self.start_error.take_if(|_| record.staging.as_ref().is_none_or(|it| it.state != StagingState::Started));
        self.displaced_by.take_if(|_| record.staging.as_ref().is_none_or(|it| it.state != StagingState::Complete));
        if record.cycle.attempt().is_none() && !record.cycle.is_rolling_back() {
            self.reboot = None;
            self.evictions.clear();
        }
    }

    pub fn watches(&self) -> Watches {
        match self.link {
            Link::Down { .. } => Watches::default(),
            _ => Watches {
                from: self.view.versions,
                slots: self.attention.scope.clone(),
                budgets: self.view.refused.is_none() && self.evictions.values().any(|asked| asked.refusal.is_some()),
            },
        }
    }

    pub fn notice(&mut self, event: Event, now: Uptime) {
        match event {
            Event::Lost(error) => self.disconnect(error, now),
            Event::BudgetOpen(namespace) => {
                let refused = self.evictions.values_mut().filter(|asked| asked.refusal.is_some());
                refused.filter(|asked| asked.namespace == namespace).for_each(|asked| asked.again_at = now);
            }
            // Such a watch says the same of a slot whose hint has moved on, and that one still counts.
            Event::Slot(Change { object, deleted: true }) if matches!(self.attention.scope, Scope::Next(_)) => {
                let known =
                    self.view.slots.iter_mut().filter(|it| it.name == object.name && it.version <= object.version);
                known.for_each(|slot| slot.next = None);
            }
            event => self.view.apply(event),
        }
    }

    pub fn hold_off(&mut self, time: Duration, now: Uptime) {
        let until = now + time.mul_f64(1.0 + self.chance(now));
        if let Link::Down { retry_at, .. } | Link::Partial { retry_at } = &mut self.link {
            *retry_at = until.max(*retry_at);
        }
    }

    pub fn done(&mut self, action: Action, outcome: Outcome, now: Uptime) {
        let error = if let Outcome::Failed(error) = &outcome { Some(error.clone()) } else { None };
        match (action, outcome) {
            (Action::Inspect, Outcome::Images(images)) => self.inspected(Ok(images), now),
            (Action::Inspect, _) => self.inspected(Err(error.unwrap_or_default()), now),
            (Action::Diagnose(_), Outcome::Clues(clues)) => self.fresh.clues = Some(clues),
            (Action::Diagnose(_), _) => self.fresh.clues = Some(Clues::default()),
            (_, Outcome::Untried(error)) => self.disconnect(error, now),
            (_, Outcome::Refused(error)) => {
                self.node_refusal = Some(error.clone());
                self.disconnect(error, now);
            }
            (Action::Bootc(op), _) => {
                self.before_op = self.images.take().and_then(Result::ok);
                self.tried.insert(op, (now, error.unwrap_or_else(|| "bootc reported success".into())));
            }
            (Action::Guard(GuardOp::PutOff), _) => self.timer_put_off = Some(now),
            (Action::Guard(op), _) => {
                self.guard_op = Some((op, now, error.unwrap_or_else(|| "nothing changed".into())))
            }
            (Action::EndDownload, Outcome::Done) => self.images = None,
            (Action::Reboot | Action::SoftReboot, _) => self.reboot = Some((now, error)),
            (Action::StartDownload { .. }, _) => self.start_error = error,
            (Action::StartHook { key, .. }, _) => self.hook_error = error.map(|error| (key, error)),
            (Action::EndHook, Outcome::Done) => self.hook_error = None,
            (action, _) if action.is_local() => {
                self.local_error = error.map(|error| (error, now + LOCAL_RETRY));
            }
            (Action::Refresh(read), Outcome::View(view)) => self.refreshed(read, *view, now),
            (Action::Refresh(read), _) => {
                self.asked(read, now);
                self.disconnect(error.unwrap_or_default(), now);
            }
            (_, Outcome::Slot(slot)) => {
                if !slot.is_held() {
                    let has_committed = self.view.slot(&slot.name).is_none_or(|old| old.committed.is_some());
                    let was_unused = !has_committed || slot.revision != self.verified;
                    let count = if was_unused { self.unused_slots.add(now, &RETAKE) } else { 1 };
                    self.retake_at = now + RETAKE.after(count, 0.0).mul_f64(self.chance(now));
                } else if slot.committed.is_none() {
                    // The budget has to be checked after the take.
                    self.fresh.asked_at = None;
                }
                self.written(Event::Slot(Change::to(slot)));
            }
            (action, Outcome::Node(node)) => {
                self.node_refusal = None;
                match action {
                    Action::Report { .. } => self.reported_at = Some(now),
                    _ => (self.fresh.asked_at, self.fresh.cordoned) = (None, false),
                }
                self.written(Event::Node(Change::to(node)));
            }
            (_, Outcome::Evictions(results)) => {
                self.fresh.asked_at = None;
                results.into_iter().for_each(|(pod, result)| self.evicted(pod.uid, pod.namespace, result, now));
            }
            (action, Outcome::Conflict) if self.conflicts < FREE_CONFLICTS => {
                self.conflicts += 1;
                if let Action::WriteSlot(slot) = action
                    && self.view.slot(&slot.name).is_some_and(|it| !it.is_held())
                {
                    // The winner may be this node's own earlier take, and the budget has to be checked after that.
                    (self.lost_race, self.fresh.asked_at) = (Some(slot.name), None);
                    self.retake_at = now + AFTER_LOST_RACE.mul_f64(self.chance(now));
                } else {
                    self.link = Link::Stale;
                }
            }
            _ => self.disconnect(error.unwrap_or_else(|| "writes keep meeting conflicts".into()), now),
        }
    }

    fn written(&mut self, event: Event) {
        self.conflicts = 0;
        self.view.apply(event);
    }

    fn inspected(&mut self, images: Result<Images, String>, now: Uptime) {
        if self.before_op.take().is_some_and(|before| images.as_ref().is_ok_and(|images| *images != before)) {
            self.tried.clear();
        }
        // The agent's own changes leave no status to compare with.
        if let (Some(Ok(Images { staged: Some(old), .. })), Ok(new)) = (&self.images, &images)
            && new.staged.as_ref() != Some(old)
        {
            self.displaced_by = Some(new.staged.as_ref().map_or("nothing", |it| &it.reference).into());
        }
        self.images_at = match images {
            Ok(_) => now,
            Err(_) => now + REINSPECT.after(self.inspect_failures.add(now, &REINSPECT), self.chance(now)),
        };
        (self.images, self.fresh.images) = (Some(images), true);
    }

    fn asked(&mut self, read: Read, now: Uptime) {
        match read {
            Read::All { .. } => (self.fresh.asked_at, self.fresh.node_asked_at) = (Some(now), Some(now)),
            Read::NodeAndPods => self.fresh.node_asked_at = Some(now),
            Read::Slots | Read::SlotsVersion => {}
        }
    }

    fn refreshed(&mut self, read: Read, view: View, now: Uptime) {
        self.asked(read, now);
        if view.versions.node.is_some() {
            self.fresh.cordoned = view.node.as_ref().is_some_and(|node| node.unschedulable);
        }
        if view.versions.slots.is_some() {
            (self.fresh.slots, self.lost_race) = (true, None);
        }
        if let Read::All { .. } = read {
            if let Some(since) = self.down_since.take() {
                (self.reconnected_at, self.downtime) = (now, self.downtime + now.saturating_sub(since));
            }
            self.link =
                if view.refused.is_some() { Link::Partial { retry_at: self.reconnect_at(now) } } else { Link::Up };
        }
        self.view.replace(read, view);
    }

    fn disconnect(&mut self, error: String, now: Uptime) {
        self.down_since.get_or_insert(now);
        (self.link, self.conflicts) = (Link::Down { error, retry_at: self.reconnect_at(now) }, 0);
    }

    /// In a large cluster the holders come back first, and the others over a whole round.
    fn reconnect_at(&mut self, now: Uptime) -> Uptime {
        let round = self.round(self.view.members()).filter(|_| !self.has_claim).unwrap_or_default();
        let backoff = Backoff { first: RECONNECT.first, most: RECONNECT.most.max(round) };
        now + backoff.after(self.link_failures.add(now, &backoff), self.chance(now)) + round.mul_f64(self.chance(now))
    }

    fn evicted(&mut self, uid: String, namespace: String, result: Eviction, now: Uptime) {
        let refusals = self.evictions.get(&uid).map_or(0, |asked| asked.refusals) + 1;
        let (refusal, delay) = match result {
            Eviction::Accepted => (None, REEVICT.most),
            Eviction::Refused(why) => (Some(why), REEVICT.after(refusals, self.chance(now))),
        };
        let first_asked = self.evictions.get(&uid).map_or(now, |asked| asked.first_asked);
        self.evictions.insert(uid, Asked { namespace, refusal, refusals, first_asked, again_at: now + delay });
    }
}

#[cfg(test)]
mod tests;
