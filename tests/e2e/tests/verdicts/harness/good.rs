//! The one right outcome of a good image.

use anyhow::{Context, Result, bail, ensure};
use e2e::{holds, items, same, text};
use rollout_api::status::{HALTED, STEP_FAILED, UNDONE};
use rollout_api::{Reason, Reported, names};
use serde_json::Value;

use super::{Case, NEW, OLD};

/// How often a node may go back, in the whole pool. Each time costs it two reboots.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trials {
    None,
    One,
    /// The trouble may or may not outlast its allowance.
    AtMostOne,
    /// The one after a failed Verify. Until the old image has failed alike, the node holds that failure against the
    /// new one and the pool waits. It must not stall or undo meanwhile.
    OneAfterVerify,
}

impl Case {
    /// The pool becomes `Ready` with every node on the image, which was at no time failed, halted or undone.
    pub fn ends_unblamed(mut self, trials: Trials) -> Result<()> {
        self.wait_ready(trials)?;
        self.confirm_cost(trials).with_context(|| self.story())?;
        self.finish()
    }

    pub fn wait_ready(&mut self, trials: Trials) -> Result<()> {
        let ended = self.wait("the pool to be Ready", |case| {
            if let Err(blame) = case.is_unblamed(trials) {
                return Ok(Err(blame));
            }
            case.scene.pool.is_ready().map(Ok)
        });
        ended.flatten().with_context(|| self.story())
    }

    /// For a case that takes the first node's power away once.
    pub fn cut_power(&mut self) -> Result<()> {
        self.outages += 1;
        self.rules = self.rules.clone().outage(&self.node(0).name);
        self.node(0).host.power_off()
    }

    fn confirm_cost(&self, trials: Trials) -> Result<()> {
        let mut taken = 0;
        for (index, node) in self.scene.nodes.iter().enumerate() {
            let mut boots = node.host.booted_tags()?;
            let count = boots.len();
            boots.dedup();
            same(
                count - boots.len(),
                if index == 0 { self.outages } else { 0 },
            )
            .with_context(|| format!("{} has booted the same image again", node.name))?;
            if boots == [OLD, NEW, OLD, NEW] {
                taken += 1;
            } else {
                same(boots, [OLD, NEW]).with_context(|| format!("the boots of {}", node.name))?;
            }
        }
        let allowed = match trials {
            Trials::None => 0..=0,
            Trials::AtMostOne => 0..=1,
            Trials::One | Trials::OneAfterVerify => 1..=1,
        };
        ensure!(
            allowed.contains(&taken),
            "{taken} nodes went back, and not {trials:?}"
        );
        Ok(())
    }

    fn is_unblamed(&self, trials: Trials) -> Result<()> {
        let may_fail_verify = trials == Trials::OneAfterVerify;
        for change in self.changes_of("RolloutPool") {
            pool_holds_nothing_against(&change.object, may_fail_verify)?;
        }
        for change in self.changes_of("Node") {
            let metadata = &change.object["metadata"];
            let reported = Reported::parse(metadata["annotations"][names::REPORT].as_str());
            let Some(report) = reported.get() else {
                continue;
            };
            let reason = report.fault.as_ref().map(|fault| &fault.reason);
            if reason == Some(&Reason::FailedInProbation)
                || (!report.failed.is_empty() && !may_fail_verify)
            {
                bail!(
                    "{} has failed the image: {:?}",
                    metadata["name"],
                    report.fault
                );
            }
        }
        Ok(())
    }
}

fn pool_holds_nothing_against(pool: &Value, may_fail_verify: bool) -> Result<()> {
    let status = &pool["status"];
    let is_stopped = items(&status["conditions"])
        .any(|condition| [HALTED, STEP_FAILED, UNDONE].contains(&text(&condition["reason"])));
    let is_only_waiting = may_fail_verify && !holds(pool, "Stalled");
    let is_proven = items(&status["verdict"]["doubts"]).any(|doubt| doubt["stage"] == "Proven");
    ensure!(
        status["undone"].is_null() && !is_proven && (!is_stopped || is_only_waiting),
        "the pool has blamed the image: {status}"
    );
    Ok(())
}
