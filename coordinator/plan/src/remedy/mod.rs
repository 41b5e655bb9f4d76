//! What a person can do about a wait. A remedy is offered only if it would work on this pool now,
//! and, apart from a retry, would hand no failed digest to another node. `words` has the sentences.

mod problems;

use jiff::Timestamp;
use rollout_api::{Digest, Pool, Reason, Slot, Target};

use crate::Assessment;
use crate::health::NodeState;
use crate::ledger::Stage;
use crate::verdict::trials::Obstacle;
use crate::wait::{Away, ControlPlane, Step, Unresolved, Wait};

pub enum Remedy<'a> {
    /// `is_named` if the plugin would not choose that digest by itself.
    Undo {
        to: &'a Digest,
        is_named: bool,
    },
    /// The pool is about to go back by itself.
    AwaitUndo,
    /// It is on its way.
    AwaitWayBack,
    LiftHold(Hold<'a>),
    Replace(Image<'a>),
    /// For an unfit image. No report says, but in words, whether version skew is its flaw.
    ReplaceOrUpgrade,
    CorrectSpec,
    ClearGate,
    SeePool(&'a str),
    /// For a stop that has no other remedy.
    Explain,
    /// For the digest that the tag points to, which is not old enough yet.
    Expedite(&'a str),
    RetryImage,
    RetryUndone,
    /// A retry takes how things stand for how they should.
    AcceptDoubts,
    RetryNode(&'a str),
    UpgradeAgent(&'a str),
    /// With the value of the annotation.
    Approve(String),
    Repair,
    /// Repair the node of this name, or exclude it.
    RepairOrGiveUp(&'a str),
    /// For a control-plane node, which etcd counts whether it is excluded or not.
    RepairOrRemove(String),
    Uncordon(&'a str),
    /// For agents that cannot follow an undo.
    SetRef(&'a Digest),
    NoOlderImage,
    Free(&'a Slot),
    CheckAndFree(&'a Slot),
    CheckAndRetry(&'a str),
    MakeRoom,
    MendUnit(&'a str),
    Allow,
    UndoRollback,
    RemoveField,
    RemoveCause(&'a str),
    SkipInspection,
    RebootByHand,
    /// A retry forgets the turns of nodes that have left the pool.
    GiveTurnsAgain,
    /// For a node whose agent may not hear the other remedies.
    IfSilent(Box<Remedy<'a>>),
}

pub struct Hold<'a> {
    pub node: &'a str,
    /// The annotation that holds the node.
    pub key: &'a str,
    /// When the agent removes the plugin's hold by itself.
    pub ends: Option<Timestamp>,
}

/// The image to set in place of one that has failed.
pub enum Image<'a> {
    Unknown,
    LastGood(&'a Digest),
    /// Where the pinned tag points now.
    Moved(&'a str),
}

impl<'a> Assessment<'a> {
    /// The remedies for `wait`, the safest first. Any one of them will do.
    pub fn remedies(&'a self, pool: &'a Pool, wait: &Wait<'a>) -> Vec<Remedy<'a>> {
        let mut remedies = self.without_undo(pool, wait);
        if let Some(Remedy::Replace(Image::LastGood(digest))) = remedies.first()
            && let Some(undo) = self.undo(pool, digest, wait)
        {
            remedies.insert(0, undo);
        }
        remedies
    }

    /// How to release the first held node, if all the nodes that could go next are on hold.
    pub fn lift_hold(&self) -> Option<Remedy<'a>> {
        let node = *self.holds_in_the_way().first()?;
        let (key, _) = node.hold()?;
        Some(Remedy::LiftHold(Hold {
            node: &node.name,
            key,
            ends: node.hold_ends(),
        }))
    }

    /// `None` if the plugin would refuse it.
    fn undo(&self, pool: &Pool, to: &'a Digest, wait: &Wait) -> Option<Remedy<'a>> {
        let image = self.roster.settings()?.image.as_ref()?;
        if pool.undone().is_some() || self.only_elsewhere(&image.at(to.clone())).is_some() {
            return None;
        }
        // Every node has run the target. Only a doubt, or a person who has taken a node off it, is
        // then a reason to leave it.
        let speaks_against_image = match wait {
            Wait::Faults(alike) => alike
                .iter()
                .any(|problem| problem.reason == Reason::RolledBackByHand),
            _ => matches!(wait, Wait::Unresolved(..)),
        };
        let is_named = self.ledger.is_going_back(pool, true);
        if is_named && !speaks_against_image {
            return None;
        }
        Some(Remedy::Undo { to, is_named })
    }

    /// The image's reference on the members, if they have its digest only from other repositories.
    /// An undo stays within the spec's repository, and so cannot go there.
    pub fn only_elsewhere(&self, image: &Target) -> Option<Target> {
        let members = self.roster.members.iter();
        let reports = members.filter_map(|member| member.node.report.get());
        let references = reports.flat_map(|report| [&report.booted, &report.rollback]);
        let mut elsewhere = None;
        for reference in references.flatten() {
            match reference.parse::<Target>() {
                Ok(found) if found.digest != image.digest => {}
                Ok(found) if found.repository == image.repository => return None,
                Ok(found) => elsewhere = elsewhere.or(Some(found)),
                Err(_) => {}
            }
        }
        elsewhere
    }

    fn without_undo(&'a self, pool: &'a Pool, wait: &Wait<'a>) -> Vec<Remedy<'a>> {
        let mut remedies = self.for_wait(pool, wait);
        // A node that may not be given up and cannot be repaired would leave no way out, so another
        // image is offered before the repair.
        if remedies.iter().any(|remedy| {
            matches!(
                remedy,
                Remedy::Replace(_) | Remedy::ReplaceOrUpgrade | Remedy::Expedite(_)
            )
        }) {
            return remedies;
        }
        for (index, remedy) in remedies.iter().enumerate() {
            let replacement = match remedy {
                Remedy::Repair => self.replace_image(pool),
                Remedy::IfSilent(inner) if matches!(**inner, Remedy::Repair) => {
                    Remedy::IfSilent(self.replace_image(pool).into())
                }
                _ => continue,
            };
            remedies.insert(index, replacement);
            break;
        }
        remedies
    }

    fn for_wait(&'a self, pool: &'a Pool, wait: &Wait<'a>) -> Vec<Remedy<'a>> {
        let repair =
            |nodes: &[&'a str]| Vec::from_iter(nodes.first().map(|node| self.repair(pool, node)));
        let if_silent = |nodes: &[&'a str]| {
            Vec::from_iter(
                repair(nodes)
                    .into_iter()
                    .map(|remedy| Remedy::IfSilent(remedy.into())),
            )
        };
        match wait {
            Wait::Invalid(_) => vec![Remedy::CorrectSpec],
            Wait::Halt(_) | Wait::Deserted(_) => self.replace_or_retry(pool),
            Wait::Unresolved(_, why) => {
                let mut remedies = vec![self.replace_image(pool)];
                if let Unresolved::NoTrial(node, Obstacle::Unreachable | Obstacle::Silent) = why {
                    remedies.extend(
                        self.roster
                            .node(node)
                            .map(|node| self.repair(pool, &node.name)),
                    );
                } else if self.ledger.failures_on(pool.digest()).is_empty() {
                    remedies.push(Remedy::AcceptDoubts);
                }
                remedies
            }
            Wait::Undone(_) => {
                let mut remedies = self.replace_or_retry(pool);
                if pool.status.available_digest.is_none() {
                    remedies.push(Remedy::RetryUndone);
                }
                remedies
            }
            Wait::Step(_, Step::Approval(value)) => vec![Remedy::Approve(value.clone())],
            Wait::SharedLimit { orphans, .. } if !orphans.is_empty() => repair(orphans),
            Wait::NotReadyNodes(away) | Wait::SharedLimit { away, .. } => away
                .iter()
                .take(1)
                .map(|away| self.bring_back(pool, away))
                .collect(),
            Wait::TooOld(nodes) if pool.undone().is_none() => {
                Vec::from_iter(nodes.first().map(|node| Remedy::UpgradeAgent(node)))
            }
            Wait::TooOld(_) => pool.digest().map(Remedy::SetRef).into_iter().collect(),
            Wait::SlotsDegraded(holders) => {
                self.for_problems(pool, &holders[..holders.len().min(1)])
            }
            Wait::Faults(alike) => self.for_problems(pool, alike),
            Wait::Step(_, Step::Failed(nodes)) => self.for_problems(
                pool,
                self.findings
                    .problems
                    .iter()
                    .find(|problem| nodes.contains(&problem.node))
                    .as_slice(),
            ),
            Wait::Silent(nodes) | Wait::Down(nodes) | Wait::NoShow(nodes) => repair(nodes),
            Wait::EarlierPool(nodes)
            | Wait::DeletedPool(nodes)
            | Wait::Step(_, Step::Unwell(nodes)) => repair(nodes),
            Wait::Step(_, Step::Gone(_)) => vec![Remedy::GiveTurnsAgain],
            Wait::ControlPlane(ControlPlane::NoMajority(unwell)) => unwell
                .iter()
                .take(1)
                .map(|member| self.repair_member(pool, &member.node))
                .collect(),
            Wait::ControlPlane(ControlPlane::Held {
                holder,
                is_orphan: true,
                ..
            }) => repair(&[holder]),
            // A node that is excluded would not roll back, so these get time to finish first.
            Wait::Slotless(nodes) | Wait::Finishing(nodes) => if_silent(nodes),
            // A slot that is offered again has no deadline, so only a standstill shows its holder's silence.
            Wait::Unmoved(nodes) => {
                let stands_by = |name: &&str| {
                    self.roster
                        .held_by(name)
                        .is_some_and(|held| held.slot.is_standing_by() && !held.slot.is_withdrawn())
                };
                if_silent(&Vec::from_iter(nodes.iter().copied().filter(stands_by)))
            }
            Wait::ControlPlane(ControlPlane::Finishing(node)) => if_silent(&[node]),
            Wait::Unheard(node) if !self.findings.is_fresh => {
                vec![Remedy::IfSilent(self.repair(pool, node).into())]
            }
            _ => Vec::new(),
        }
    }

    /// Setting another image, and then a retry if that makes sense. After a pinned tag has moved it
    /// does not: a retry would boot the pinned digest again, and not the fix.
    fn replace_or_retry(&'a self, pool: &'a Pool) -> Vec<Remedy<'a>> {
        let mut remedies = vec![self.replace_image(pool)];
        if self.moved_tag(pool).is_none() && pool.undone().is_none() {
            remedies.push(Remedy::RetryImage);
        }
        remedies
    }

    fn replace_image(&'a self, pool: &'a Pool) -> Remedy<'a> {
        if let (Some(digest), Some(_)) = (self.moved_tag(pool), &pool.status.next_image) {
            return Remedy::Expedite(digest);
        }
        let image = self
            .moved_tag(pool)
            .map(Image::Moved)
            .or(self.ledger.last_good(pool).map(Image::LastGood));
        Remedy::Replace(image.unwrap_or(Image::Unknown))
    }

    /// Where the pinned tag points now, unless that digest has failed too.
    fn moved_tag(&self, pool: &'a Pool) -> Option<&'a str> {
        let has_failed = |digest: &str| {
            self.ledger
                .failed_image(digest.parse().ok().as_ref())
                .is_some()
        };
        pool.status
            .available_digest
            .as_deref()
            .filter(|digest| !has_failed(digest))
    }

    fn repair(&self, pool: &Pool, node: &'a str) -> Remedy<'a> {
        if self.offer.control_plane.health.is_unwell(node) {
            return self.repair_member(pool, node);
        }
        // A failed server keeps the control plane's one slot, which must not go on to the next
        // server.
        let has_turn = self
            .roster
            .held
            .iter()
            .any(|held| held.holder == node && held.slot.is_control_plane());
        let has_failed = self
            .findings
            .problems
            .iter()
            .any(|problem| problem.node == node && problem.has_failed);
        if self.may_give_up(pool, node) && !(has_turn && has_failed) {
            Remedy::RepairOrGiveUp(node)
        } else {
            Remedy::Repair
        }
    }

    fn repair_member(&self, pool: &Pool, node: &str) -> Remedy<'a> {
        if self.may_give_up(pool, node) {
            Remedy::RepairOrRemove(node.into())
        } else {
            Remedy::Repair
        }
    }

    fn bring_back(&self, pool: &Pool, Away { node, has_failed }: &Away<'a>) -> Remedy<'a> {
        let is_member = self.roster.position(&node.name).is_some();
        if node.ready {
            Remedy::Uncordon(&node.name)
        } else if *has_failed && !is_member {
            // Only the node's own pool knows whether it may be given up.
            Remedy::Repair
        } else {
            self.repair(pool, &node.name)
        }
    }

    /// Giving up a node that failed passes its turn on. That is advised only where the machine may
    /// be what is broken: it never came back, it is the only one, and the image runs well on
    /// another.
    fn may_give_up(&self, pool: &Pool, node: &str) -> bool {
        let failures = self.ledger.failures_on(pool.digest());
        match failures {
            _ if failures.iter().all(|failure| failure.node != node) => true,
            [only] => only.stage != Stage::Back && self.findings.count(NodeState::UpToDate) > 0,
            _ => false,
        }
    }
}
