//! The command line of bootc. Every option here exists in the real one.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use clap::{Arg, ArgAction, Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};

use super::progress::Progress;

/// Manage a host that boots from a container image (a stand-in for tests)
#[derive(Parser)]
#[command(name = "bootc", bin_name = "bootc", version = "1.16.9")]
pub enum Bootc {
    /// Stage the newest image of the reference that the host follows
    #[command(alias = "update")]
    Upgrade(Upgrade),
    /// Follow another reference, and stage its image
    Switch(Switch),
    /// Swap the two boot entries, and discard what is staged
    Rollback(Finish),
    /// Print the host's deployments
    Status(Status),
    /// Delete a deployment of the composefs backend
    #[command(hide = true)]
    DeleteDeployment { verity: String },
    #[command(hide = true, subcommand)]
    Internals(Internals),
}

#[derive(Subcommand)]
pub enum Internals {
    /// Work on the composefs repository
    Cfs {
        #[arg(long = "system")]
        _system: bool,
        #[command(subcommand)]
        command: Cfs,
    },
}

#[derive(Subcommand)]
pub enum Cfs {
    /// Mount an image for reading
    Mount { verity: String, mountpoint: PathBuf },
}

#[derive(Args)]
pub struct Upgrade {
    #[command(flatten)]
    pub output: Output,
    /// Look for an update without fetching its layers
    #[arg(long, conflicts_with_all = ["apply", "soft_reboot"])]
    pub check: bool,
    #[command(flatten)]
    pub finish: Finish,
    /// Lock the staged image, so that a reboot does not apply it
    #[arg(long, conflicts_with_all = ["check", "apply"])]
    pub download_only: bool,
    /// Unlock the staged image, without asking the registry
    #[arg(long, conflicts_with_all = ["check", "download_only"])]
    pub from_downloaded: bool,
    /// Follow this tag of the same repository
    #[arg(long)]
    pub tag: Option<String>,
}

#[derive(Args)]
pub struct Switch {
    #[command(flatten)]
    pub output: Output,
    #[command(flatten)]
    pub finish: Finish,
    /// Where the image comes from
    #[arg(long = "transport", value_name = "TRANSPORT", value_parser = ["registry"])]
    _transport: Option<String>,
    /// Refuse a signature policy that accepts anything by default
    #[arg(long)]
    pub enforce_container_sigpolicy: bool,
    /// Keep the reference to the booted image
    #[arg(long = "retain")]
    _retain: bool,
    #[arg(skip)]
    pub download_only: bool,
    /// The image to boot next
    pub target: String,
}

#[derive(Args)]
pub struct Status {
    /// Print JSON
    #[arg(long = "json", hide = true)]
    _json: bool,
    /// The output format
    #[arg(long = "format", value_name = "FORMAT", value_parser = ["json"])]
    _format: Option<String>,
    /// The version of the output format
    #[arg(long)]
    pub format_version: Option<u32>,
    /// Leave out the staged and rollback deployments
    #[arg(long)]
    pub booted: bool,
}

#[derive(Args)]
pub struct Finish {
    /// Reboot afterwards
    #[arg(long)]
    pub apply: bool,
    /// Prepare a soft reboot
    #[arg(long)]
    pub soft_reboot: Option<SoftReboot>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum SoftReboot {
    Required,
    Auto,
}

#[derive(Args)]
pub struct Output {
    /// Show no progress bars
    #[arg(long = "quiet")]
    _quiet: bool,
    #[arg(long, hide = true, value_parser = parse_descriptor)]
    progress_fd: Option<u32>,
}

impl Output {
    /// Refuses the progress descriptors that bootc refuses.
    pub fn progress(&self) -> Result<Progress> {
        let Some(descriptor) = self.progress_fd else {
            return Ok(Progress::default());
        };
        let path = format!("/proc/self/fd/{descriptor}");
        let metadata =
            fs::metadata(&path).map_err(|_| anyhow!("Bad file descriptor (os error 9)"))?;
        ensure!(metadata.file_type().is_fifo(), "not a pipe");
        Ok(Progress::to(fs::File::options().write(true).open(path)?))
    }
}

pub fn parse(
    arguments: Vec<OsString>,
    switch_has_download_only: bool,
) -> Result<Bootc, clap::Error> {
    const FLAG: &str = "download-only";
    let mut command = Bootc::command();
    if switch_has_download_only {
        let flag = Arg::new(FLAG)
            .long(FLAG)
            .action(ArgAction::SetTrue)
            .conflicts_with("apply");
        command = command.mut_subcommand("switch", |switch| {
            switch.arg(flag.help("Stage the image locked"))
        });
    }
    let matches = command.try_get_matches_from(arguments)?;
    let mut parsed = Bootc::from_arg_matches(&matches)?;
    if let (Bootc::Switch(switch), Some((_, matches))) = (&mut parsed, matches.subcommand()) {
        switch.download_only = switch_has_download_only && matches.get_flag(FLAG);
    }
    Ok(parsed)
}

fn parse_descriptor(text: &str) -> Result<u32> {
    let descriptor = text.parse()?;
    ensure!(
        descriptor > 2,
        "Cannot use fd {descriptor} for progress JSON"
    );
    Ok(descriptor)
}
