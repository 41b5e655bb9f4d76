//! systemd's runs of hooks and operations.

use rollout_api::crd::Operation;
use rollout_cycle::host::{Hook, HookState};
use rollout_cycle::policy::{Hooks, Policy};

use super::machine::Trouble;
use crate::secs;
use crate::world::{Task, World};

pub const OPERATION_UNIT: &str = "rotate.service";

/// An id says what its operation does: `run-1` runs a unit, `boot-1` reboots, and `run-boot-1` does both.
pub fn operation(id: &str) -> Operation {
    Operation {
        id: id.into(),
        unit: id.contains("run").then(|| OPERATION_UNIT.into()),
        reboot: id.contains("boot"),
    }
}

/// A host with a unit at each point of the cycle.
pub fn with_hooks(policy: Policy) -> Policy {
    let [before_drain, before_reboot, health, after_uncordon] =
        ["noout", "flush", "probe", "rejoin"].map(|name| vec![format!("{name}.service")]);
    Policy {
        hooks: Hooks {
            before_drain,
            before_reboot,
            health,
            after_uncordon,
        },
        ..policy
    }
}

/// The point of the cycle in a run's key.
pub fn point(key: &str) -> &str {
    key.split('/').nth(1).unwrap_or_default()
}

impl World {
    pub(crate) fn start_hook(&mut self, host: usize, key: &str) {
        self.check_unit_start(host, point(key));
        let machine = &mut self.machines[host];
        machine.hook = Some(Hook {
            key: key.into(),
            state: HookState::Running,
        });
        machine.started.push(point(key).into());
        let delay = self
            .dice
            .around(secs(if point(key) == "operation" { 20 } else { 5 }));
        self.schedule(Task::EndHook(host), delay);
    }

    pub(crate) fn end_hook(&mut self, host: usize) {
        let machine = &mut self.machines[host];
        let Some(Hook { key, .. }) = machine.hook.clone() else {
            return;
        };
        if machine.has(Trouble::HookRestarts) {
            return self.schedule(Task::EndHook(host), secs(15));
        }
        let fails = machine.has(if point(&key) == "operation" {
            Trouble::OperationFails
        } else {
            Trouble::HookFails
        });
        let state = if fails {
            HookState::Failed("exited with status 1".into())
        } else {
            HookState::Succeeded
        };
        self.trace
            .add(self.now, || format!("n{host} runs {key}: {state:?}"));
        machine.hook = Some(Hook {
            key: key.clone(),
            state,
        });
        if !fails {
            self.witness_unit_success(host, point(&key));
        }
        self.rouse_agent(host);
    }
}
