//! `bootc-rollout agent`.

use std::process::ExitCode;

use sd_notify::NotifyState;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::cluster::Cluster;
use crate::config::{self, Config};
use crate::host::System;

/// `EX_CONFIG`. The unit does not restart after this status, as only a person can mend the file.
const BAD_CONFIG: u8 = 78;
/// journald reads this at the start of a line.
const ERROR_PRIORITY: &str = "<3>";

pub async fn run() -> ExitCode {
    let has_journal = std::env::var_os("JOURNAL_STREAM").is_some();
    start_logging(has_journal);
    let config = match Config::load(&config::DIRECTORIES) {
        Ok(config) => config,
        Err(error) => {
            // journald finds the unit of a datagram from its sender, which is about to exit. The
            // unit behind stderr is known.
            eprintln!("{}{error}", if has_journal { ERROR_PRIORITY } else { "" });
            let _ = sd_notify::notify(&[NotifyState::Status(&error.to_string())]);
            return BAD_CONFIG.into();
        }
    };
    let system = System::new(config.policy.clone());
    let _ = sd_notify::notify(&[NotifyState::Ready]);
    match crate::run::run(system, Cluster::new(config), fastrand::u64(..)).await {}
}

fn start_logging(has_journal: bool) {
    let filter = Targets::new()
        .with_target("bootc_rollout", LevelFilter::INFO)
        .with_default(LevelFilter::OFF);
    let journal = if has_journal {
        tracing_journald::layer().ok()
    } else {
        None
    };
    let (journal, terminal) = match journal {
        Some(journal) => (Some(journal.with_field_prefix(None)), None),
        None => (
            None,
            Some(tracing_subscriber::fmt::layer().with_writer(std::io::stderr)),
        ),
    };
    tracing_subscriber::registry()
        .with(journal)
        .with(terminal)
        .with(filter)
        .init();
}
