//! `bootc-rollout doctor`. It changes nothing.

mod cluster;
mod host;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use rollout_api::text;

use crate::config::{self, Config};

const LONGEST_LINE: usize = 1000;

/// Prints each finding as it is made, since a check can take until its deadline.
#[derive(Default)]
struct Findings {
    problems: usize,
    warnings: usize,
}

impl Findings {
    fn good(&mut self, topic: &str, what: impl AsRef<str>) {
        say(format!(
            "ok    {topic}: {}",
            text::clip(what.as_ref(), LONGEST_LINE)
        ));
    }

    fn warning(&mut self, topic: &str, what: impl AsRef<str>, fix: impl AsRef<str>) {
        self.warnings += 1;
        say(format!(
            "warn  {topic}: {}\n      Fix: {}",
            text::clip(what.as_ref(), LONGEST_LINE),
            fix.as_ref()
        ));
    }

    fn problem(&mut self, topic: &str, what: impl AsRef<str>, fix: impl AsRef<str>) {
        self.problems += 1;
        say(format!(
            "FAIL  {topic}: {}\n      Fix: {}",
            text::clip(what.as_ref(), LONGEST_LINE),
            fix.as_ref()
        ));
    }
}

/// A reader such as `head` may have seen enough.
fn say(line: String) {
    let _ = writeln!(io::stdout(), "{line}");
}

pub async fn run() -> Result<ExitCode> {
    let mut findings = Findings::default();
    let config = match Config::load(&config::DIRECTORIES) {
        Ok(config) => {
            findings.good("config", "agent.toml is valid");
            config
        }
        Err(error) => {
            let fix = "correct the file, then run `systemctl restart bootc-rollout`; the other checks use the defaults";
            findings.problem("config", error.to_string(), fix);
            Config::default()
        }
    };
    host::check(&config, &mut findings).await;
    cluster::check(&config, &mut findings).await;
    say(format!(
        "Problems: {}. Warnings: {}.",
        findings.problems, findings.warnings
    ));
    Ok(if findings.problems == 0 {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
