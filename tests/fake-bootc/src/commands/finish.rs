//! `--soft-reboot` and `--apply`, which come after a command's own work and do not undo it when they fail.

use anyhow::{Result, ensure};

use super::Transaction;
use super::cli::{Finish, SoftReboot};

impl Transaction<'_> {
    /// Acts on the staged deployment, or without one on the rollback deployment.
    pub(super) fn finish(&self, options: &Finish) -> Result<()> {
        let (next, role, title) = match self.state.staged_deployment() {
            Some(staged) => (Some(staged), "staged", "Staged"),
            None => (self.state.rollback.as_ref(), "rollback", "Rollback"),
        };
        if let Some(mode) = options.soft_reboot {
            let capable = next.is_some_and(|next| self.state.can_soft_reboot_into(next));
            ensure!(
                capable || mode == SoftReboot::Auto,
                "Handling {role} soft reboot: Handling soft reboot: \
                 Soft reboot was required but {role} deployment is not soft-reboot capable"
            );
            match (self.is_ostree(), capable) {
                (true, true) => {
                    println!(
                        "{title} deployment is soft-reboot capable, preparing for soft-reboot..."
                    );
                    next.map(|next| self.prepare_next_root(next)).transpose()?;
                }
                // composefs does not fall back to a full reboot.
                (false, false) => return Ok(()),
                _ => {}
            }
        }
        if options.apply {
            self.host.reboot()
        } else {
            Ok(())
        }
    }
}
