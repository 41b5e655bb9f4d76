//! The words for what a person can do, with the commands to type.

use rollout_api::settings::is_object_name;
use rollout_api::{Digest, NodeView, Pool, Slot, names};

use super::Words;
use crate::remedy::{Hold, Image, Remedy};
use crate::roster::Held;
use crate::wait::Wait;
use crate::{evidence, versions};

/// The command that expedites the pool's target. While a newer image waits for its minimum age it
/// names the digest, as the plugin could take that image to be meant.
pub fn expedite_command(pool: &Pool) -> String {
    let flag = match pool.digest().filter(|_| pool.status.next_image.is_some()) {
        Some(target) => format!(" --digest {}", target.short()),
        None => String::new(),
    };
    format!("`kubectl bootc-rollout expedite {}{flag}`", pool.name)
}

impl<'a> Words<'a> {
    /// The remedies for `wait`, as one phrase.
    pub fn way_out(self, wait: &Wait<'a>) -> Option<String> {
        let remedies = self.assessment.remedies(self.pool, wait);
        let rest = remedies.iter().skip(1).map(|remedy| {
            let joint = if matches!(remedy, Remedy::IfSilent(_)) {
                ";"
            } else {
                "; or"
            };
            format!("{joint} {}", self.remedy(remedy))
        });
        Some(self.remedy(remedies.first()?) + &rest.collect::<String>())
    }

    /// As a stop says it. The reference of the last good image is left to `explain`.
    pub(super) fn in_short(self, remedy: &Remedy) -> String {
        match remedy {
            Remedy::Replace(Image::LastGood(_) | Image::Unknown) => {
                "set another image in spec.image.ref".into()
            }
            _ => self.remedy(remedy),
        }
    }

    pub fn remedy(self, remedy: &Remedy) -> String {
        let value = format!("{}=$(date +%s)", names::RETRY);
        let of_node = |node: &str| {
            if self.has_plugin {
                format!("`kubectl bootc-rollout retry {node}`")
            } else {
                format!("`kubectl annotate --overwrite node {node} {value}`")
            }
        };
        let name = &self.pool.name;
        let retry = self.annotate("retry", &value);
        let harmless_retry = |node: &str| match self.would_retry_forget() {
            true => of_node(node),
            false => retry.clone(),
        };
        match remedy {
            Remedy::Undo { to, is_named } => {
                let version = self.earlier_image(to);
                let flag = if *is_named {
                    format!(" --to {}", to.short())
                } else {
                    String::new()
                };
                format!("go back to {version} with `kubectl bootc-rollout undo {name}{flag}`")
            }
            Remedy::AwaitUndo => "wait, as the pool goes back by itself".into(),
            Remedy::AwaitWayBack => "wait for the nodes to go back, or set another image in spec.image.ref".into(),
            Remedy::LiftHold(hold) => self.lift_hold(hold),
            Remedy::Replace(image) => self.replace(image),
            Remedy::ReplaceOrUpgrade => {
                "set another image, or upgrade the control plane if the image's kubelet is too new for it".into()
            }
            Remedy::CorrectSpec if self.pool.is_from_git => "correct it in Git, or create what it names".into(),
            Remedy::CorrectSpec => {
                format!("correct it with `kubectl edit rolloutpool {name}`, or create what it names")
            }
            Remedy::ClearGate => "clear what the gate's query finds, or change spec.rollout.gates".into(),
            Remedy::SeePool(other) => format!("see that pool with `kubectl bootc-rollout status {other}`"),
            Remedy::Explain => format!("see all that it waits for with `kubectl bootc-rollout explain pool/{name}`"),
            Remedy::Expedite(digest) => format!(
                "take the tag's newest image now with `kubectl bootc-rollout expedite {} --digest {}`",
                self.pool.name,
                versions::of_reference(&format!("@{digest}"))
            ),
            Remedy::RetryImage => format!("try this one again with {retry}"),
            Remedy::RetryUndone => format!("try the one that failed again with {retry}"),
            Remedy::AcceptDoubts => format!("if the image is not the cause, go on with {retry}"),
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
            Remedy::CheckAndRetry(node) => format!("check the host, then go on with {}", harmless_retry(node)),
            Remedy::MakeRoom => "make room on that disk, or mount it for writing".into(),
            Remedy::MendUnit(node) => {
                format!("mend the unit and run it again with {}, or set another operation", harmless_retry(node))
            }
            Remedy::Allow => "change the pool, or the node's agent.toml".into(),
            Remedy::UndoRollback => "take it back with `bootc rollback` on the host, or reboot into it".into(),
            Remedy::RemoveField => "remove the field until the nodes run an image with a newer agent".into(),
            Remedy::RemoveCause(node) => {
                format!("remove the cause, and the node tries again later, or at once after {}", harmless_retry(node))
            }
            Remedy::SkipInspection => "if the image lacks the agent or bootc on purpose, set spec.image.inspect to false".into(),
            Remedy::RebootByHand => "drain and reboot the host to apply its staged image".into(),
            Remedy::GiveTurnsAgain => {
                format!("give their turns to other nodes with {retry}")
            }
        }
    }

    /// Whether a retry of the pool would end its undo, or forget what is on record against its target.
    fn would_retry_forget(self) -> bool {
        let failures = self.assessment.ledger.failures_on(self.pool.digest());
        let verdict = self.pool.verdict();
        self.pool.undone().is_some()
            || !failures.is_empty()
            || verdict.is_some_and(|verdict| !verdict.doubts.is_empty())
    }

    fn lift_hold(self, &Hold { node, key, ends }: &Hold) -> String {
        let is_manual = key == names::MANUAL_HOLD;
        let command = if is_manual && self.has_plugin {
            format!("`kubectl bootc-rollout unhold {node}`")
        } else {
            format!("`kubectl annotate node {node} {key}-`")
        };
        if !is_manual {
            format!("wait for whatever has set the hold, or lift it with {command}")
        } else if let Some(ends) = ends {
            format!("wait until the hold ends at {ends:.0}, or lift it with {command}")
        } else {
            format!("lift the hold with {command}")
        }
    }

    fn replace(self, image: &Image) -> String {
        let spec = self
            .assessment
            .roster
            .settings()
            .and_then(|settings| settings.image.as_ref());
        let which = match (image, spec) {
            (Image::LastGood(digest), Some(spec)) => {
                let here = spec.at((*digest).clone());
                let reference = self.assessment.only_elsewhere(&here).unwrap_or(here);
                format!(" (the last good one is {reference})")
            }
            (Image::Moved(digest), Some(spec)) => {
                format!(
                    " (the tag has moved, and {}@{digest} takes its new digest)",
                    spec.text
                )
            }
            _ => String::new(),
        };
        format!("set another image{which}")
    }

    /// The image that the nodes ran before a pool's first rollout is not in its history, so only
    /// they know its version.
    fn earlier_image(self, digest: &Digest) -> String {
        let runs_it = |node: &&NodeView| {
            node.report.get().is_some_and(|report| {
                report.image_version.is_some() && evidence::image(report).as_ref() == Some(digest)
            })
        };
        let mut nodes = self
            .assessment
            .roster
            .members
            .iter()
            .map(|member| member.node);
        match nodes.find(runs_it).and_then(versions::of_node) {
            Some(version) => versions::without_backticks(&version),
            None => versions::in_sentence(&self.pool.status, digest),
        }
    }

    fn reference(self, digest: &Digest) -> String {
        let image = self
            .assessment
            .roster
            .settings()
            .and_then(|settings| settings.image.as_ref());
        image.map_or(digest.to_string(), |image| {
            image.at(digest.clone()).to_string()
        })
    }

    /// The plugin's `command`, or the annotation of the pool that it stands for.
    fn annotate(self, command: &str, annotation: &str) -> String {
        let pool = &self.pool.name;
        if self.has_plugin {
            return format!("`kubectl bootc-rollout {command} {pool}`");
        }
        let manager = if self.pool.is_from_git {
            format!(" --field-manager={}", names::PERSON)
        } else {
            String::new()
        };
        format!("`kubectl annotate --overwrite rolloutpool {pool} {annotation}{manager}`")
    }

    pub fn exclude(self, node: &str) -> String {
        if self.has_plugin {
            format!("`kubectl bootc-rollout exclude {node}`")
        } else {
            format!("`kubectl annotate node {node} {}=true`", names::EXCLUDED)
        }
    }

    fn release(self, slot: &Slot) -> String {
        // Where the holder's Node is still there, the plugin's `exclude` would leave it out, which
        // is more than is meant.
        let is_gone = |held: &&Held| {
            held.slot.name == slot.name && held.node().is_none() && is_object_name(held.holder)
        };
        match self
            .assessment
            .roster
            .held
            .iter()
            .find(is_gone)
            .filter(|_| self.has_plugin)
        {
            Some(held) => self.exclude(held.holder),
            None => format!(
                "`kubectl annotate lease -n {} {} {}=true`",
                names::NAMESPACE,
                slot.name,
                names::RELEASE
            ),
        }
    }
}
