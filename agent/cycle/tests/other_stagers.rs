//! The guard, and deployments that others make or that bootc leaves half removed.

use std::sync::Arc;
use std::time::Duration;

use bootc_rollout_cycle::host::{Backend, Deployment, Flag, Guard, Host, Images, Try};
use bootc_rollout_cycle::record::Record;
use bootc_rollout_cycle::{Action, Agent, GuardOp, Op, Outcome, Uptime};
use serde_json::Value;

/// An agent in Verify on its target, with the guard's try spent and the API server out of reach.
struct Trial {
    agent: Agent,
    host: Host,
    images: Images,
    has_status: bool,
}

impl Trial {
    fn new(backend: Backend, edit: impl FnOnce(&mut Value)) -> Self {
        let mut json: Value =
            serde_json::from_str(include_str!("35b0606/verifying.json")).expect("JSON");
        json["staging"] = Value::Null;
        edit(&mut json);
        let record = Record::from_json(json.to_string().as_bytes()).expect("a record");
        let check = record.cycle().check().expect("a check");
        let booted = Deployment {
            reference: "r.example/os".into(),
            digest: check.job.digest().expect("a target").clone(),
        };
        let mut host = Host::default();
        host.boot.id = record.boot.trim_end_matches("/0").into();
        host.guard = Guard {
            timer: Some(Duration::from_secs(900)),
            flag: Some(Flag {
                digest: booted.digest.clone(),
                state: Try::Spent,
            }),
        };
        let images = Images {
            rollback: check.before.booted.clone(),
            gap: None,
            ..Images::only(booted, backend, backend == Backend::Ostree)
        };
        let agent = Agent::new(Ok(record), 0);
        Self {
            agent,
            host,
            images,
            has_status: true,
        }
    }

    /// The commands that the agent gives bootc before it rests.
    fn commands(&mut self) -> Vec<Op> {
        let mut commands = Vec::new();
        for _ in 0..50 {
            let action = self.agent.next(&self.host, Uptime::ZERO);
            let mut outcome = Outcome::Done;
            match &action {
                Action::Wait { .. } => return commands,
                Action::Inspect if !self.has_status => outcome = Outcome::Failed("no ESP".into()),
                Action::Inspect => outcome = Outcome::Images(self.images.clone()),
                Action::Refresh(_) => outcome = Outcome::Failed("no route".into()),
                Action::Guard(GuardOp::Clear) => self.host.guard.flag = None,
                Action::Guard(GuardOp::Remove) => self.host.guard.timer = None,
                Action::Bootc(op) => {
                    commands.push(*op);
                    self.images.staged_locked = *op == Op::Lock;
                    if *op == Op::DropRollback {
                        (self.images.rollback, self.host.guard.flag) = (None, None);
                    }
                }
                _ => {}
            }
            self.agent.done(action, outcome, Uptime::ZERO);
        }
        panic!("the agent does not rest");
    }

    fn fall_back(&mut self) {
        let entry = self.images.rollback.as_mut().expect("an entry");
        std::mem::swap(&mut self.images.booted, entry);
    }

    fn turn_guard_off(&mut self) {
        Arc::make_mut(&mut self.host.policy).boot_guard = false;
    }
}

#[test]
fn a_copy_of_the_booted_image_is_held_back_only_while_the_guard_needs_its_entry() {
    let mut trial = Trial::new(Backend::Ostree, |_| ());
    trial.images.staged = Some(trial.images.booted.clone());
    assert_eq!(trial.commands(), [Op::Lock]);
    assert!(trial.host.guard.flag.is_some());
    trial.turn_guard_off();
    assert_eq!(trial.commands(), [Op::Unlock]);
    assert_eq!(trial.host.guard, Guard::default());
}

#[test]
fn a_copy_is_left_alone_by_a_guard_that_is_about_to_go_and_so_is_someone_else_s_lock() {
    for is_locked in [false, true] {
        let mut trial = Trial::new(Backend::Ostree, |_| ());
        trial.images.staged = Some(trial.images.booted.clone());
        trial.images.staged_locked = is_locked;
        trial.turn_guard_off();
        assert_eq!(trial.commands(), []);
        assert_eq!(trial.host.guard, Guard::default());
    }
}

#[test]
fn a_failed_image_that_composefs_has_only_taken_off_the_queue_is_removed() {
    for (key, value) in [
        ("failedBoot", Value::from("it has panicked")),
        ("ranTarget", true.into()),
    ] {
        let mut trial = Trial::new(Backend::Composefs, |record| {
            record["trial"][key] = value;
            record["trial"]["onTarget"] = Value::Null;
        });
        trial.fall_back();
        assert_eq!(trial.commands(), [Op::DropRollback], "{key}");
    }
}

#[test]
fn after_a_fallback_the_timer_stays_until_a_status_has_shown_the_flag() {
    let mut trial = Trial::new(Backend::Composefs, |record| {
        record["trial"]["onTarget"] = Value::Null
    });
    trial.fall_back();
    (trial.host.guard.flag, trial.has_status) = (None, false);
    assert_eq!(trial.commands(), []);
    assert!(trial.host.guard.timer.is_some());
}
