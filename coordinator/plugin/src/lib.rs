//! `kubectl bootc-rollout`. `Cli::command()` is the source of its man pages and completions.

mod blockers;
mod change;
mod cluster;
mod connect;
mod diff;
mod doctor;
mod durations;
mod explain;
mod failure_log;
pub mod forecast;
mod history;
mod manifest;
mod name;
mod nodes;
mod plan;
mod render;
mod requests;
mod rivals;
mod status;
mod steer;
mod tags;
mod terminal;
mod undo;
mod watch;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{Parser, Subcommand, ValueEnum};
use jiff::Timestamp;
use rollout_api::text::plain;

use self::change::Change;
pub use self::tags::{AskRegistry, TagAnswer};

const LONGEST_ERROR: usize = 1000;

/// Shows and steers the rollouts of bootc-rollout.
#[derive(Parser)]
#[command(
    name = "kubectl-bootc_rollout",
    bin_name = "kubectl bootc-rollout",
    version
)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    /// The format of the output
    #[arg(
        short,
        long,
        global = true,
        value_name = "FORMAT",
        default_value = "text"
    )]
    output: Output,
    #[command(flatten, next_help_heading = "Connection, as for kubectl")]
    connection: connect::Flags,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Output {
    /// For people; a large pool shows only its most telling nodes
    Text,
    /// The same, with every node and its agent's version
    Wide,
    /// For programs; one line for each change under --watch
    Json,
}

#[derive(Subcommand)]
enum Command {
    /// Shows progress, problems, slots, and what each node waits for
    Status {
        /// All pools if left out
        pool: Option<String>,
        /// Follow the rollout; exit 0 once it is done and its image judged, and 3 once it needs a person
        #[arg(short, long)]
        watch: bool,
        /// Stop watching after this long, and exit 4; a bare number is seconds, and 0 is no limit
        #[arg(long, requires = "watch", value_name = "DURATION", value_parser = durations::timeout)]
        timeout: Option<Duration>,
    },
    /// Shows how a node is and why it last failed, or the evidence for and against a pool's image
    Explain {
        /// Write pool/NAME where a Node and a pool share a name
        #[arg(value_name = "NODE|POOL")]
        name: String,
    },
    /// Shows which nodes would reboot, in what groups, and what would block them; changes nothing
    Plan {
        /// A pool in the cluster
        #[arg(required_unless_present = "filename", conflicts_with = "filename")]
        pool: Option<String>,
        /// A manifest with pools that are yet to be applied; - for stdin
        #[arg(short, long, value_name = "FILE")]
        filename: Option<PathBuf>,
    },
    /// Checks the cluster's version, the rights, rival updaters, and which nodes have an agent
    ///
    /// It works before the installation and after it, changes nothing, and exits with 1 on a problem.
    Doctor,
    /// Shows what the pool's image changes: the kernel, the kubelet, the runtime, systemd and the
    /// packages; works while the pool is paused
    Diff {
        /// The pool
        pool: String,
    },
    /// Stops new reboots, without touching the pool's spec
    Pause {
        /// The pool
        pool: String,
    },
    /// Ends a pause
    Resume {
        /// The pool
        pool: String,
    },
    /// Lets one image, or a reboot, skip windows, freezes, pauses, soaks and the minimum age for a
    /// time; never a drain or a halt
    Expedite {
        /// The pool
        pool: String,
        /// Which image, if a newer one than the target waits for its minimum age; its start will do
        #[arg(long, value_name = "DIGEST", conflicts_with = "cancel")]
        digest: Option<String>,
        /// For how long, such as 30m, 8h or 2d
        #[arg(long = "for", value_name = "DURATION", default_value = "4h", value_parser = durations::span)]
        span: Duration,
        /// Until when, such as 2027-01-31T06:00:00Z
        #[arg(long, value_name = "TIME", conflicts_with = "span")]
        until: Option<Timestamp>,
        /// Keep to the windows and pauses again
        #[arg(long, conflicts_with_all = ["span", "until"])]
        cancel: bool,
    },
    /// Lets the rollout go on after a step that needs approval
    Approve {
        /// The pool
        pool: String,
    },
    /// Shows a pool's last revisions and who did what, or the last images of a node
    History {
        /// A pool, or node/NAME
        #[arg(value_name = "POOL|node/NAME")]
        name: String,
    },
    /// Goes back to the last good image, and says how many nodes will reboot
    Undo(undo::Options),
    /// Lets a node, or every node of a pool, try again what has failed
    Retry {
        /// Write node/NAME or pool/NAME where a Node and a pool share a name
        #[arg(value_name = "NODE|POOL")]
        name: String,
    },
    /// Drains and reboots a node, or every node of a pool, under the pool's rules and with no new
    /// image
    Reboot {
        /// Write node/NAME or pool/NAME where a Node and a pool share a name
        #[arg(value_name = "NODE|POOL")]
        name: String,
        /// Take the request back from the nodes that have not rebooted yet
        #[arg(long)]
        cancel: bool,
    },
    /// Keeps a node from taking a slot; it stays a member, and stages each image
    Hold {
        /// The node
        node: String,
        /// Why, for whoever reads the status
        #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
        reason: String,
        /// End the hold after this long, such as 30m, 8h or 2d
        #[arg(long = "for", value_name = "DURATION", value_parser = durations::span)]
        span: Option<Duration>,
    },
    /// Lifts a hold
    Unhold {
        /// The node
        node: String,
    },
    /// Gives a node up: excludes it from its pool and frees its slot, also if its Node is gone
    Exclude {
        /// The node
        node: String,
    },
    /// Takes an excluded node back into its pool
    Include {
        /// The node
        node: String,
    },
}

impl Cli {
    /// Runs the command. A failure is one line on stderr.
    pub async fn run(self, ask_registry: AskRegistry) -> ExitCode {
        self.try_run(ask_registry).await.unwrap_or_else(|error| {
            eprintln!("error: {}", plain(&format!("{error:#}"), LONGEST_ERROR));
            ExitCode::FAILURE
        })
    }

    async fn try_run(self, ask_registry: AskRegistry) -> Result<ExitCode> {
        let cluster = &self.connection.connect().await?;
        let output = self.output;
        let change: Change = match self.command {
            Command::Status {
                pool, watch: false, ..
            } => return status::show(cluster, pool.as_deref(), output).await,
            Command::Status { pool, timeout, .. } => {
                return watch::run(cluster, pool.as_deref(), timeout, output).await;
            }
            Command::Plan { pool, filename } => {
                return plan::run(cluster, ask_registry, pool, filename, output).await;
            }
            Command::Doctor => return doctor::run(cluster, output).await,
            Command::Diff { pool } => return diff::run(cluster, &pool, output).await,
            Command::Pause { pool } => steer::pause(cluster, &pool).await?,
            Command::Resume { pool } => steer::resume(cluster, &pool).await?,
            Command::Expedite {
                pool, cancel: true, ..
            } => steer::cancel_expedite(cluster, &pool).await?,
            Command::Expedite {
                pool,
                digest,
                span,
                until,
                ..
            } => {
                let until = until.map_or(Timestamp::now().checked_add(span), Ok)?;
                steer::expedite(cluster, &pool, digest.as_deref(), until).await?
            }
            Command::Approve { pool } => steer::approve(cluster, &pool).await?,
            Command::History { name } => return history::run(cluster, &name, output).await,
            Command::Undo(options) => undo::run(cluster, options).await?,
            Command::Retry { name } => requests::retry(cluster, &name).await?,
            Command::Reboot { name, cancel: true } => {
                requests::cancel_reboot(cluster, &name).await?
            }
            Command::Reboot {
                name,
                cancel: false,
            } => requests::reboot(cluster, &name).await?,
            Command::Explain { name } => return explain::run(cluster, &name, output).await,
            Command::Hold { node, reason, span } => {
                nodes::hold(cluster, &node, &reason, span).await?
            }
            Command::Unhold { node } => nodes::unhold(cluster, &node).await?,
            Command::Exclude { node } => nodes::exclude(cluster, &node).await?,
            Command::Include { node } => nodes::include(cluster, &node).await?,
        };
        terminal::print(&match output {
            Output::Json => serde_json::to_string_pretty(&change)?,
            Output::Text | Output::Wide => change.message,
        })?;
        Ok(ExitCode::SUCCESS)
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_flags_do_not_clash() {
        super::Cli::command().debug_assert();
    }
}
