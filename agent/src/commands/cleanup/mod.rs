//! `bootc-rollout cleanup`. Each step looks at what is there, so it can be run again, and goes on
//! past one that fails.

mod cluster;
mod host;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use rollout_cycle::record::Record;

use crate::config::{self, Config};
use crate::host::store::{self, Store};

/// Prints each result as it comes, since a step can take until its deadline.
#[derive(Default)]
struct Steps {
    /// How many steps have failed.
    left: usize,
}

impl Steps {
    /// Returns whether the step is done.
    fn note(&mut self, topic: &str, result: Result<String>) -> bool {
        match &result {
            Ok(what) => say(&format!("done  {topic}: {what}")),
            Err(error) => {
                self.left += 1;
                say(&format!("LEFT  {topic}: {error:#}"));
            }
        }
        result.is_ok()
    }
}

/// The work goes on if nobody reads.
fn say(line: &str) {
    let _ = writeln!(io::stdout(), "{line}");
}

pub async fn run() -> Result<ExitCode> {
    let mut steps = Steps::default();
    // A running agent would undo each of the other steps.
    host::stop_agent().context("the agent could not be stopped, so nothing was cleaned up")?;
    steps.note("agent", host::keep_agent_stopped());
    // Without a record, the guard's flag and the Node still say most of what is ours.
    let record = Store::at(store::DIRECTORY, store::RUNTIME.as_ref()).load();
    let record = record.unwrap_or_else(Record::after_loss);

    let is_timer_off = steps.note("timer", host::remove_timer());
    // While the next boot is in doubt, the flag may be all that keeps it from an image that has
    // failed.
    let is_boot_safe = steps.note("next boot", host::settle_next_boot(&record).await);
    let is_host_clean = is_boot_safe && steps.note("/boot", host::remove_guard()) && is_timer_off;
    if !is_boot_safe {
        say("LEFT  /boot: the guard's flag and lines stay until the next boot is known to be safe");
    }

    // A node goes back into service, and another may go out, only if this one will not reboot or
    // change its image.
    if is_host_clean {
        match Config::load(&config::DIRECTORIES) {
            Ok(config) => cluster::clean(&config, &record, &mut steps).await,
            Err(error) => {
                steps.note("Node and slot", Err(error));
            }
        }
        // The next run needs the record, to know of the slot and of the hooks that are owed.
        if steps.left > 0 && (record.claim.is_some() || record.hooks.owes_after_uncordon) {
            say("LEFT  state: it stays until the rest is clean");
        } else {
            steps.note("state", host::remove_state());
        }
    } else {
        say("LEFT  Node, slot and state: they stay until the host is clean");
    }

    if steps.left == 0 {
        say("Nothing is left. To have the agent back, run `systemctl enable --now bootc-rollout`.");
        Ok(ExitCode::SUCCESS)
    } else {
        say("Mend what is named above, then run `bootc-rollout cleanup` again.");
        Ok(ExitCode::FAILURE)
    }
}
