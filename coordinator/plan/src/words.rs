//! The sentences for a pool's waits and remedies. Nothing reads them back.

use std::collections::BTreeMap;

use rollout_api::report::MESSAGE_LIMIT;
use rollout_api::settings::is_object_name;
use rollout_api::text::plain;
use rollout_api::{Digest, NodeView, Pool, Reason, Slot, names, text};

use crate::Assessment;
use crate::health::{Findings, NodeState, Problem};
use crate::remedy::{Image, Remedy};
use crate::roster::Held;
use crate::versions::{self, revision};
use crate::wait::{Away, ControlPlane, Limit, NoUndo, Step, Wait};

/// How many nodes a message names for one problem, before it counts the rest.
pub const NAMES_SHOWN: usize = 10;
/// A reason that this version does not know is text from a node.
pub const LONGEST_REASON: usize = 64;
pub const TAKING_UP: &str = "its agent to take up this revision";

#[derive(Clone, Copy)]
pub struct Words<'a> {
    pub assessment: &'a Assessment<'a>,
    pub pool: &'a Pool,
    /// A pool's status names commands that need only kubectl. The plugin and the page name the plugin's shorter ones.
    pub has_plugin: bool,
}

impl<'a> Words<'a> {
    /// The wait, and its remedy.
    pub fn sentence(self, wait: &Wait<'a>) -> String {
        self.wait(wait) + &self.way_out(wait).map(|it| format!("; {it}")).unwrap_or_default()
    }

    pub fn way_out(self, wait: &Wait<'a>) -> Option<String> {
        let remedies = self.assessment.remedies(self.pool, wait);
        let rest = remedies.iter().skip(1).map(|remedy| {
            let joint = if matches!(remedy, Remedy::IfSilent(_)) { ";" } else { "; or" };
            format!("{joint} {}", self.remedy(remedy))
        });
        Some(self.remedy(remedies.first()?) + &rest.collect::<String>())
    }

    pub fn wait(self, wait: &Wait) -> String {
        match wait {
            Wait::Invalid(error) => format!("The spec is invalid: {error}"),
            Wait::Resolving(image) => format!("Asking the registry for {image}"),
            Wait::TagError(image, error) => format!("spec.image.ref: {}", self.tag_error(image, error)),
            Wait::Halt(failed) => {
                let target = self.pool.revision().map(|it| revision(&self.pool.status, it)).unwrap_or_default();
                if self.assessment.ledger.was_undone(self.pool.digest()) {
                    format!("The rollout is halted, as a person has undone {target}")
                } else {
                    format!("The rollout is halted, as {target} failed on {}", some(failed))
                }
            }
            Wait::Undone(it) => {
                let name = |digest: &str| match digest.parse() {
                    Ok(digest) => revision(&self.pool.status, &digest),
                    Err(_) => it.reference.clone(),
                };
                let which = if it.request.is_some() { "" } else { "its last good image, " };
                format!("The pool has left {} for {which}{}: {}", name(&it.from), name(&it.to), it.cause)
            }
            Wait::NoUndo(why) => format!("The pool does not go back by itself, as {}", no_undo(*why)),
            Wait::TooOld(nodes) if self.pool.undone().is_some() => {
                format!("Agents that are too old to go back leave {} behind", some(nodes))
            }
            Wait::TooOld(nodes) => format!("The agents of {} are too old for this pool, and get no slot", some(nodes)),
            Wait::NoShow(nodes) => format!("The agents of {} have not come for their slots", some(nodes)),
            Wait::Finishing(nodes) => format!("Waiting for {} to show that the last turn is over", some(nodes)),
            Wait::FailedFirst(nodes) => format!("The nodes that failed go back first: {}", some(nodes)),
            Wait::Suspect(node, what) => {
                format!(
                    "Waiting to see whether the image breaks a workload on {node} ({})",
                    text::clip(what, MESSAGE_LIMIT)
                )
            }
            Wait::NoVerdict(nodes) => format!("No other node starts while these fail on both images: {}", some(nodes)),
            Wait::Unjudged(why) => format!("Workloads are not judged: {why}"),
            Wait::Ledger(error) => format!("No slot is offered while the pool's ledger cannot be written: {error}"),
            Wait::Paused if self.pool.paused_by_annotation => {
                format!("The pool is paused by the annotation {}", names::PAUSED)
            }
            Wait::Paused => "The pool is paused by spec.rollout.paused".into(),
            Wait::NoSlots => "spec.rollout.maxUnavailable is 0, so no slot is on offer".into(),
            Wait::NoMembers => "The pool has no members".into(),
            Wait::NoImage => "The pool names no image".into(),
            Wait::SlotsDegraded(holders) => format!("Degraded nodes hold every slot ({})", some(&nodes(holders))),
            Wait::Overlap(other, nodes) => {
                format!("NodeConflict: pool {other} also selects {}; change a selector", some(nodes))
            }
            Wait::Standstill(Limit::Time(span)) => format!("No node has been updated for {}", text::span(*span)),
            Wait::Standstill(Limit::DrainTimeouts) => "No node has been updated through two drain timeouts".into(),
            Wait::Annotation(text) | Wait::Gate(text) => (*text).into(),
            Wait::Window(when) => format!("The next window opens on {when}"),
            Wait::Dependency(pool) => format!("Waiting for pool {pool} to be up to date (dependsOn)"),
            Wait::SameImage(pool) => format!("Waiting for pool {pool} to run the same digest (dependsOn.sameImage)"),
            Wait::NotReadyNodes(away) => {
                format!(
                    "Nodes that are out of service use up the slots (notReadyNodes is Count): {}",
                    some(&named(away))
                )
            }
            Wait::Slotless(nodes) => {
                format!("Nodes that lost their slots in mid-cycle still use them up: {}", some(nodes))
            }
            Wait::Step(index, wait) => {
                let steps = self.assessment.roster.settings().map_or(0, |settings| settings.rules.steps.len());
                format!("Step {} of {steps} {}", index + 1, step(wait))
            }
            Wait::GateAnswer => "Waiting for the gates to answer".into(),
            Wait::ControlPlane(wait) => control_plane(wait),
            Wait::Zone(key, value) => format!("It is the turn of {key}={value:?}"),
            Wait::Group(index, nodes) => format!("Later nodes wait for group {} of order: {}", index + 1, some(nodes)),
            Wait::SharedLimit { name, most, out, away, .. } if out.is_empty() && away.is_empty() => {
                format!("The shared limit {name} of {most} has no room for this pool")
            }
            Wait::SharedLimit { name, most, out, away, .. } => {
                let users: Vec<String> = out.iter().map(ToString::to_string).chain(named(away)).collect();
                format!("The shared limit {name} of {most} is used by {}", some(&users))
            }
            Wait::Unsteered(error) => format!("Pods are not steered, as Nodes cannot be tainted: {error}"),
            Wait::KeptBack(nodes) => format!("On hold, or being removed by an autoscaler: {}", running(nodes)),
            Wait::Excluded(nodes) => format!("Excluded: {}", running(nodes)),
            Wait::Refused(node, refusal) => format!("{node} cannot report, as {}", plain(refusal, MESSAGE_LIMIT)),
            Wait::EarlierPool(nodes) => format!("Slots of an earlier pool of this name are held by {}", some(nodes)),
            Wait::DeletedPool(nodes) => format!("Slots of a deleted pool are held by {}", some(nodes)),
            Wait::Arriving(nodes) => format!("Still in a cycle of another pool: {}", some(nodes)),
            Wait::OnlyDegraded => "Only degraded nodes are left; see the condition Degraded".into(),
            Wait::Faults(alike) => faults(alike),
            Wait::Silent(nodes) => format!("AgentNotReporting on {}", some(nodes)),
            Wait::Down(nodes) => format!("NotReady and not yet counted as updated: {}", some(nodes)),
            Wait::Unheard(node) => format!("{node} waits for its agent to take up its slot again"),
            Wait::Node(node, why) => {
                format!("{node} waits for {}", text::clip(why.unwrap_or(TAKING_UP), MESSAGE_LIMIT))
            }
        }
    }

    /// A standstill, with what the pool waits for and its faults.
    pub(crate) fn standstill(self, limit: Limit, waits: &[Wait], troubles: &[Wait]) -> String {
        let is_cause = |wait: &&Wait| !matches!(wait, Wait::Standstill(_) | Wait::OnlyDegraded | Wait::Zone(..));
        let faults = troubles.iter().filter(|wait| matches!(wait, Wait::Faults(_)));
        let causes = waits.iter().filter(is_cause).take(2).chain(faults.take(1)).map(|wait| self.wait(wait));
        [self.wait(&Wait::Standstill(limit))].into_iter().chain(causes).collect::<Vec<_>>().join(". ")
    }

    fn remedy(self, remedy: &Remedy) -> String {
        let value = format!("{}=$(date +%s)", names::RETRY);
        let of_node = |node: &str| match self.has_plugin {
            true => format!("`kubectl bootc-rollout retry {node}`"),
            false => format!("`kubectl annotate --overwrite node {node} {value}`"),
        };
        // A retry of the pool would end its undo, and so ask for the image that has failed.
        let retry = if self.pool.undone().is_some() { of_node("NODE") } else { self.annotate("retry", &value) };
        match remedy {
            Remedy::Replace(image) => self.replace(image),
            Remedy::RetryImage => format!("try this one again with {retry}"),
            Remedy::RetryUndone => format!("try the one that failed again with {}", self.annotate("retry", &value)),
            Remedy::RetryNode(node) => format!("let the node have this one again with {}", of_node(node)),
            Remedy::Approve(value) => {
                format!("go on with {}", self.annotate("approve", &format!("{}='{value}'", names::APPROVE)))
            }
            Remedy::UpgradeAgent(node) => {
                format!("install a newer agent there by hand, or leave it out with {}", self.exclude(node))
            }
            Remedy::Repair => "repair the node".into(),
            Remedy::RepairOrGiveUp(node) => format!("repair the node, or give it up with {}", self.exclude(node)),
            Remedy::RepairOrRemove(node) => {
                format!("repair the node, or remove its member from etcd and then run `kubectl delete node {node}`")
            }
            Remedy::Uncordon(node) => {
                format!("put it back with `kubectl uncordon {node}`, or leave it out with {}", self.exclude(node))
            }
            Remedy::SetRef(digest) => format!("set spec.image.ref to {}", self.reference(digest)),
            Remedy::NoOlderImage => {
                "set an image with the version of Kubernetes that the node runs, or restore its datastore by hand"
                    .into()
            }
            Remedy::IfSilent(remedy) => format!("if it stays NotReady or silent, {}", self.remedy(remedy)),
            Remedy::Free(slot) => format!("free its slot with {}", self.release(slot)),
            Remedy::CheckAndFree(slot) => format!("check the node, then free its slot with {}", self.release(slot)),
            Remedy::CheckAndRetry => format!("check the host, then go on with {retry}"),
            Remedy::MakeRoom => "make room on that disk, or mount it for writing".into(),
            Remedy::MendUnit => format!("mend the unit and run it again with {retry}, or set another operation"),
            Remedy::Allow => "change the pool, or the node's agent.toml".into(),
            Remedy::UndoRollback => "take it back with `bootc rollback` on the host, or reboot into it".into(),
            Remedy::RemoveField => "remove the field until the nodes run an image with a newer agent".into(),
            Remedy::RemoveCause => {
                format!("remove the cause, and the node tries again later, or at once after {retry}")
            }
            Remedy::SkipInspection => "if the image is meant to be so, set spec.image.inspect to false".into(),
            Remedy::RebootByHand => "drain and reboot the host to apply its staged image".into(),
            Remedy::GiveTurnsAgain => {
                format!("give their turns to other nodes with {}", self.annotate("retry", &value))
            }
        }
    }

    fn replace(self, image: &Image) -> String {
        let spec = self.assessment.roster.settings().and_then(|settings| settings.image.as_ref());
        let which = match (image, spec) {
            (Image::LastGood(digest), Some(_)) => format!(" (the last good one is {})", self.reference(digest)),
            (Image::Moved(digest), Some(it)) => {
                format!(" (the tag has moved, and {}@{digest} takes its new digest)", it.text)
            }
            _ => String::new(),
        };
        format!("set another image{which}")
    }

    fn reference(self, digest: &Digest) -> String {
        let image = self.assessment.roster.settings().and_then(|settings| settings.image.as_ref());
        image.map_or(digest.to_string(), |image| image.at(digest.clone()).to_string())
    }

    /// The plugin's `command`, or the annotation of the pool that it stands for.
    fn annotate(self, command: &str, annotation: &str) -> String {
        let (pool, manager) = (&self.pool.name, format!(" --field-manager={}", names::PERSON));
        match (self.has_plugin, if self.pool.is_from_git { &manager } else { "" }) {
            (true, _) => format!("`kubectl bootc-rollout {command} {pool}`"),
            (false, manager) => format!("`kubectl annotate --overwrite rolloutpool {pool} {annotation}{manager}`"),
        }
    }

    pub fn tag_error(self, image: &str, error: &str) -> String {
        let meanwhile = if self.pool.revision().is_some() { "the last target stays" } else { "nothing reboots" };
        format!("{image} cannot be resolved, so {meanwhile}: {error}")
    }

    pub fn exclude(self, node: &str) -> String {
        match self.has_plugin {
            true => format!("`kubectl bootc-rollout exclude {node}`"),
            false => format!("`kubectl annotate node {node} {}=true`", names::EXCLUDED),
        }
    }

    fn release(self, slot: &Slot) -> String {
        // Where the holder's Node is still there, the plugin's `exclude` would leave it out, which is more than is meant.
        let is_gone = |it: &&Held| it.slot.name == slot.name && it.node().is_none() && is_object_name(it.holder);
        match self.assessment.roster.held.iter().find(is_gone).filter(|_| self.has_plugin) {
            Some(held) => self.exclude(held.holder),
            None => format!("`kubectl annotate lease -n {} {} {}=true`", names::NAMESPACE, slot.name, names::RELEASE),
        }
    }
}

fn no_undo(why: NoUndo) -> &'static str {
    match why {
        NoUndo::Once => "it is on its way back already",
        NoUndo::Hold => "health.failurePolicy is Hold",
        NoUndo::Operation => "an operation cannot be undone",
        NoUndo::NotTheImage => "too few of the faults are about the image",
        NoUndo::NothingGood => "no good image is known",
    }
}

fn step(wait: &Step) -> String {
    match wait {
        Step::Working(nodes) | Step::Unwell(nodes) => format!("waits for {} to be updated and healthy", some(nodes)),
        Step::Failed(nodes) => format!("has failed on {}", some(nodes)),
        Step::Gone(nodes) => format!("waits for a person, as {} left the pool after a turn", some(nodes)),
        Step::Approval(_) => "is healthy, and waits for approval".into(),
        Step::Pause(until) => format!("pauses until {until:.0}"),
    }
}

fn control_plane(wait: &ControlPlane) -> String {
    let rule = "Control-plane nodes go first and one at a time";
    match wait {
        ControlPlane::NoMajority(unwell) => {
            let unwell = Vec::from_iter(unwell.iter().map(|member| format!("{} ({})", member.node, member.why)));
            format!("No control-plane node reboots, as too few of the others are healthy: {}", some(&unwell))
        }
        ControlPlane::Unexamined(None) => "Waiting to see the pods of etcd and the API server".into(),
        ControlPlane::Unexamined(Some(why)) => format!("No control-plane node reboots, as {why}"),
        ControlPlane::Held { holder, pool, .. } => format!("{rule}, and {holder} of pool {pool} has the turn"),
        ControlPlane::Finishing(node) => format!("{rule}, and {node} has yet to show that its turn is over"),
        ControlPlane::Next(nodes) => format!("{rule}: {}", some(nodes)),
        ControlPlane::OfferedIn(pool) => format!("The turn is on offer in pool {pool}"),
    }
}

fn faults(alike: &[&Problem]) -> String {
    let Some(first) = alike.first() else { return String::new() };
    let whose = if alike.len() > 1 && first.detail.is_some() { format!("{}: ", first.node) } else { String::new() };
    let reason = text::clip(&first.reason.to_string(), LONGEST_REASON);
    format!("{reason} on {} ({whose}{})", some(&nodes(alike)), text::clip(detail(first), MESSAGE_LIMIT))
}

pub fn detail<'a>(problem: &Problem<'a>) -> &'a str {
    problem.detail.unwrap_or(match problem.reason {
        Reason::HolderSilent => "holds a slot, and has gone silent",
        Reason::RebootTimeout => "no report from a new boot within health.rebootTimeout",
        Reason::HealthTimeout => "not seen healthy within health.timeout",
        Reason::NodeDeleted => "the Node was deleted after it had committed to a reboot",
        Reason::NotReadyAfterUpdate => "updated in this rollout, then NotReady for health.timeout",
        Reason::SlotUnreadable => "its Lease no longer says which Node holds it, or for what",
        _ => "marked on its Lease",
    })
}

/// "7/10 updated; 2 staged, 1 rebooting".
pub fn progress(findings: &Findings) -> String {
    let mut counts: BTreeMap<NodeState, usize> = BTreeMap::new();
    findings.states.iter().for_each(|state| *counts.entry(*state).or_default() += 1);
    let updated = format!("{}/{} updated", counts.remove(&NodeState::UpToDate).unwrap_or(0), findings.states.len());
    let word = |state| match state {
        NodeState::RollingBack => "rolling back".into(),
        NodeState::RolledBack => "rolled back".into(),
        NodeState::Unknown => "in an unknown phase".into(),
        NodeState::NotReady => "NotReady".into(),
        NodeState::NotReporting => "not reporting".into(),
        _ => format!("{state:?}").to_lowercase(),
    };
    let troubled = counts.split_off(&NodeState::Unknown);
    let rest =
        Vec::from_iter(counts.into_iter().rev().chain(troubled).map(|(state, n)| format!("{n} {}", word(state))));
    if rest.is_empty() { updated } else { format!("{updated}; {}", rest.join(", ")) }
}

pub fn nodes<'a>(problems: &[&Problem<'a>]) -> Vec<&'a str> {
    problems.iter().map(|problem| problem.node).collect()
}

fn running(nodes: &[&NodeView]) -> String {
    let with_version = |node: &&NodeView| match versions::of_node(node) {
        Some(version) => format!("{} (runs {version})", node.name),
        None => node.name.clone(),
    };
    text::some_of(&Vec::from_iter(nodes.iter().map(with_version)), NAMES_SHOWN)
}

/// Each with the reason why it is away.
pub fn named(away: &[Away]) -> Vec<String> {
    let name =
        |Away { node, .. }: &Away| format!("{} ({})", node.name, if node.ready { "cordoned" } else { "NotReady" });
    away.iter().map(name).collect()
}

fn some(names: &[impl AsRef<str>]) -> String {
    text::some_of(names, NAMES_SHOWN)
}
