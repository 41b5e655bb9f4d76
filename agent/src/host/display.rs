//! Where the agent shows what it is doing: systemd's status line, and the file that
//! `bootc-rollout status` reads.

use std::{fs, io};

use anyhow::{Context, Result};
use rollout_cycle::Summary;
use sd_notify::NotifyState;

const FILE: &str = "/run/bootc-rollout/status.json";

#[derive(Default)]
pub struct Display(Summary);

impl Display {
    pub fn show(&mut self, summary: &Summary) {
        self.change(|shown| {
            *shown = Summary {
                download: shown.download.take(),
                ..summary.clone()
            }
        });
        let _ = sd_notify::notify(&[NotifyState::Watchdog]);
    }

    /// How far the download is. It changes too often for the Node's report.
    pub fn show_download(&mut self, download: Option<String>) {
        self.change(|shown| shown.download = download);
    }

    /// Neither place matters to a cycle, so a failure to write there stops nothing.
    fn change(&mut self, change: impl FnOnce(&mut Summary)) {
        let shown = &mut self.0;
        let before = shown.clone();
        change(shown);
        if *shown != before {
            // The file comes first, for a script that waits on the line and then asks for the
            // details.
            let _ = super::store::replace(
                FILE.as_ref(),
                &serde_json::to_vec(shown).unwrap_or_default(),
            );
            let download = shown
                .download
                .as_ref()
                .map(|progress| format!(" ({progress})"))
                .unwrap_or_default();
            let _ = sd_notify::notify(&[NotifyState::Status(&format!(
                "{}{download}",
                shown.status.replace('\n', " ")
            ))]);
        }
    }
}

/// What the agent last showed in this boot, if anything.
pub fn read() -> Result<Option<Summary>> {
    match fs::read(FILE) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        bytes => {
            serde_json::from_slice(&bytes.with_context(|| format!("reading {FILE}"))?).context(FILE)
        }
    }
}
