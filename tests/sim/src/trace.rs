//! The story of a run, for a person to read.

use rollout_api::status::{DEGRADED, HALTED};
use rollout_api::{Pool, Slot};
use rollout_cycle::record::Record;
use rollout_cycle::state::{Cycle, TryNumber};
use rollout_cycle::{Action, Outcome, Wait};
use rollout_plan::Write;
use rollout_plan::verdict::Verdict;

use crate::milestone::Milestone;
use crate::world::Actor;
use crate::{Image, Time, World};

#[derive(Clone)]
pub struct Trace(Option<Vec<(Time, String)>>);

impl Trace {
    pub fn new(is_kept: bool) -> Self {
        Self(is_kept.then(Vec::new))
    }

    pub fn add(&mut self, now: Time, line: impl FnOnce() -> String) {
        if let Some(lines) = &mut self.0 {
            lines.push((now, line()));
        }
    }
}

impl World {
    /// Empty unless the setup asked for it.
    pub fn trace(&self) -> String {
        let lines = self.trace.0.iter().flatten();
        let mut text: String = lines
            .map(|(at, line)| format!("{:9.3} {line}\n", at.as_secs_f64()))
            .collect();
        for image in Image::ALL {
            let (digest, name) = (image.digest(), format!("{image:?}"));
            text = text
                .replace(&image.reference(), &name)
                .replace(&digest.to_string(), &name)
                .replace(digest.short(), &name);
        }
        text
    }

    /// A wait is told only when it differs from the last thing that this agent did.
    pub(crate) fn note_wait(&mut self, host: usize, why: Option<&Wait>) {
        let Some(lines) = &mut self.trace.0 else {
            return;
        };
        let (name, line) = (
            format!("n{host} "),
            format!(
                "n{host} waits for {}",
                why.map_or("nothing".into(), Wait::to_string)
            ),
        );
        if lines
            .iter()
            .rev()
            .find(|(_, line)| line.starts_with(&name))
            .is_none_or(|(_, last)| *last != line)
        {
            lines.push((self.now, line));
        }
    }

    pub(crate) fn note_action(&mut self, by: Actor, action: &Action, outcome: &Outcome) {
        self.reached
            .add_if(matches!(outcome, Outcome::Conflict), Milestone::Conflict);
        self.trace.add(self.now, || {
            format!("{} {}{}", name(by), describe(action), result(outcome))
        });
    }

    pub(crate) fn note_unseen(&mut self, by: Actor, action: &Action, outcome: &Outcome) {
        self.reached.add_if(
            !matches!(outcome, Outcome::Conflict),
            Milestone::UnseenWrite,
        );
        self.trace.add(self.now, || {
            format!(
                "UNSEEN by its sender: {} {}{}",
                name(by),
                describe(action),
                result(outcome)
            )
        });
    }

    pub(crate) fn note_write(&mut self, by: Actor, write: &Write, has_landed: bool) {
        self.trace.add(self.now, || {
            let what = match write {
                Write::Offer { slot: offer, .. } => format!("offers {}", slot(offer)),
                Write::Delete { name, .. } => format!("deletes {name}"),
                Write::Update {
                    slot: new, change, ..
                } => format!("writes {} ({change})", slot(new)),
                Write::Taint { node, pool } => format!("taints {node} for {pool:?}"),
                Write::Admit { news, .. } => format!("admits: {}", news.message),
                Write::Ledger { pool, ledger, .. } => {
                    let failed = ledger.failed_images.iter().map(|it| {
                        (
                            &it.digest,
                            it.halted,
                            Vec::from_iter(it.failures.iter().map(|it| (&it.node, it.stage))),
                        )
                    });
                    format!(
                        "notes of {pool}: good {:?}, failed {:?}{}",
                        ledger.good,
                        Vec::from_iter(failed),
                        ledger.last_verdict().map(verdict).unwrap_or_default()
                    )
                }
                Write::Status { pool, status, .. } => {
                    let conditions = status
                        .conditions
                        .iter()
                        .take(2)
                        .map(|it| format!("{}: {}", it.reason, it.message));
                    format!(
                        "says of {pool}: {}",
                        conditions.collect::<Vec<_>>().join(" | ")
                    )
                }
            };
            format!(
                "{} {what}{}",
                name(by),
                if has_landed { "" } else { " -> conflict" }
            )
        });
    }

    pub(crate) fn note_status(&mut self, pool: &Pool) {
        for doubt in pool
            .verdict()
            .into_iter()
            .flat_map(|verdict| &verdict.doubts)
        {
            self.reached.add_stage(doubt.stage);
        }
        for condition in pool.status.conditions.iter().take(2) {
            self.reached.add_if(
                condition.type_ == DEGRADED && condition.reason == HALTED,
                Milestone::Halt,
            );
            self.reached.add_if(
                condition.reason == "SlotsDegraded",
                Milestone::SlotsDegraded,
            );
            self.reached
                .add_if(condition.reason == "NodeConflict", Milestone::NodeConflict);
            self.reached.add_wait(&condition.reason);
            self.reached.add_reasons(&condition.message);
        }
    }
}

fn verdict(verdict: &Verdict) -> String {
    let mut text = format!(", {:?}", verdict.progress);
    for doubt in verdict.doubts() {
        text += &format!(
            ", {} {:?} on {:?}",
            doubt.subject.name, doubt.stage, doubt.nodes
        );
    }
    if let Some(trial) = &verdict.trial {
        text += &format!(", trial {} on {}", trial.number, trial.node);
    }
    if !verdict.lenders.is_empty() {
        text += &format!(", lent by {:?}", verdict.lenders);
    }
    text
}

fn name(actor: Actor) -> String {
    match actor {
        Actor::Agent(host) => format!("n{host}"),
        Actor::Coordinator(index) => format!("coordinator{index}"),
        other => format!("{other:?}"),
    }
}

fn describe(action: &Action) -> String {
    match action {
        Action::Save(new) => format!("saves{}", record(new)),
        Action::WriteSlot(new) => format!("writes {}", slot(new)),
        Action::EditNode(edit) => {
            let marks = edit
                .annotations
                .get(rollout_api::names::CORDON)
                .and_then(Option::as_deref);
            let cordon = marks
                .and_then(|marks| marks.split('"').skip_while(|word| *word != "cordon").nth(2));
            format!(
                "edits its Node: unschedulable={:?} marks={}",
                edit.unschedulable,
                cordon.unwrap_or("none")
            )
        }
        Action::Report {
            report: Some(report),
            ..
        } => {
            let fault = report.fault.as_ref().map(|fault| &fault.reason);
            let doubt = report.probation.as_ref().map(|doubts| &doubts.subject);
            let trial = report.trial.as_ref().map(|result| {
                let answers = result.findings.iter().map(|finding| finding.answer);
                (result.number, Vec::from_iter(answers))
            });
            format!(
                "reports {} of {:?} to {}, fault={fault:?} doubt={doubt:?} trial={trial:?}",
                report.phase, report.revision, report.pool
            )
        }
        Action::Report { report: None, .. } => "removes its report".into(),
        Action::StartDownload { target, lock } => format!("downloads {target}, lock={lock}"),
        Action::StartHook { key, .. } => format!("starts {key}"),
        Action::Evict(pods) => format!(
            "evicts {:?}",
            Vec::from_iter(pods.iter().map(ToString::to_string))
        ),
        other => format!("{other:?}"),
    }
}

fn result(outcome: &Outcome) -> String {
    match outcome {
        Outcome::Conflict => " -> conflict".into(),
        Outcome::Failed(error) => format!(" -> {error}"),
        Outcome::Images(it) => {
            let [staged, rollback] =
                [&it.staged, &it.rollback].map(|it| it.as_ref().map(|it| &it.digest));
            let (booted, locked, queued) =
                (&it.booted.digest, it.staged_locked, it.rollback_queued);
            format!(
                " -> booted={booted:?} staged={staged:?} locked={locked} rollback={rollback:?} queued={queued}"
            )
        }
        _ => String::new(),
    }
}

fn flags<const N: usize>(flags: [(bool, &str); N]) -> String {
    flags
        .into_iter()
        .filter(|(is_set, _)| *is_set)
        .map(|(_, name)| format!(" {name}"))
        .collect()
}

fn slot(slot: &Slot) -> String {
    let holder = slot.holder.as_ref().map_or("free", |holder| &holder.name);
    let degraded = slot
        .degraded
        .as_ref()
        .map(|mark| format!(" {}", mark.reason))
        .unwrap_or_default();
    let marks = flags([
        (slot.committed.is_some(), "committed"),
        (slot.withdrawn.is_some(), "withdrawn"),
        (slot.reoffered, "reoffered"),
        (slot.terms.trial.is_some(), "trial"),
        (slot.terminating, "terminating"),
    ]);
    let zone = slot
        .terms
        .zone
        .as_ref()
        .map(|(_, zone)| format!(" in {zone:?}"))
        .unwrap_or_default();
    let spent = slot
        .spent_by
        .as_ref()
        .map(|node| format!(" spent by {node}"))
        .unwrap_or_default();
    format!(
        "{} [{holder} for {:?}{zone}{marks}{degraded}{spent}]",
        slot.name, slot.revision
    )
}

fn record(record: &Record) -> String {
    let claim = record.claim.as_ref().map(|it| {
        format!(
            " claim({}{})",
            it.slot,
            flags([(it.tried_at.is_some(), "in doubt")])
        )
    });
    let staging = record
        .staging
        .as_ref()
        .map(|it| format!(" staging({:?} {:?})", it.digest, it.state));
    let state = match record.cycle() {
        Cycle::Idle => "Idle".into(),
        Cycle::Draining(it) => {
            format!(
                "Draining({:?}{})",
                it.job.revision,
                flags([(it.job.try_number == TryNumber::Second, "second")])
            )
        }
        Cycle::Committed(it, _) => format!("Committed({:?})", it.job.revision),
        Cycle::Disarming(..) => "Disarming".into(),
        Cycle::Verifying(_) => "Verifying".into(),
        Cycle::OnTrial(_) => "OnTrial".into(),
        Cycle::Failed(_, fault) => format!("Failed({})", fault.reason),
        Cycle::RollingBack(.., rollback) => format!("RollingBack({rollback:?})"),
    };
    let check = record.cycle().check().map(|it| {
        let way_back = flags([(it.may_roll_back, "may roll back")]);
        format!(
            " check({:?} {:?} {:?}{way_back})",
            it.job.revision, it.running, it.service
        )
    });
    let failed = (!record.history.failed.is_empty())
        .then(|| format!(" failed{:?}", Vec::from_iter(record.history.failed.keys())));
    let operations = (!record.history.operations.is_empty())
        .then(|| format!(" {:?}", record.history.operations));
    let has_setback = record.setbacks.attempt.is_some() || record.setbacks.staging.is_some();
    let marks = flags([
        (record.armed, "armed"),
        (record.lost.is_some(), "lost"),
        (has_setback, "setback"),
    ]);
    [
        Some(format!(" {state}")),
        check,
        claim,
        staging,
        failed,
        operations,
        Some(marks),
    ]
    .into_iter()
    .flatten()
    .collect()
}
