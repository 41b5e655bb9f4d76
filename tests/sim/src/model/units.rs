//! systemd's runs of hooks and operations.

use rollout_cycle::host::{Hook, HookState};

use super::machine::Trouble;
use crate::secs;
use crate::world::{Task, World};

impl World {
    pub(crate) fn start_hook(&mut self, host: usize, key: &str) {
        let machine = &mut self.machines[host];
        machine.hook = Some(Hook { key: key.into(), state: HookState::Running });
        machine.started.push(key.into());
        let delay = self.dice.around(secs(if is_operation(key) { 20 } else { 5 }));
        self.schedule(Task::EndHook(host), delay);
    }

    pub(crate) fn end_hook(&mut self, host: usize) {
        let machine = &mut self.machines[host];
        let Some(Hook { key, .. }) = machine.hook.clone() else { return };
        if machine.has(Trouble::HookRestarts) {
            return self.schedule(Task::EndHook(host), secs(15));
        }
        let fails = machine.has(if is_operation(&key) { Trouble::OperationFails } else { Trouble::HookFails });
        let state = if fails { HookState::Failed("exited with status 1".into()) } else { HookState::Succeeded };
        self.trace.add(self.now, || format!("n{host} runs {key}: {state:?}"));
        machine.hook = Some(Hook { key, state });
        self.rouse_agent(host);
    }
}

fn is_operation(key: &str) -> bool {
    key.contains("/operation/")
}
