//! The files of a lent agent. All are below `/run`, so no image and no later boot inherits them.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use rollout_api::bootstrap::LOAN_DIRECTORY;

use super::HOST_PATH;
use crate::host::AGENT_UNIT;

pub const THIS_PROGRAM: &str = "/proc/self/exe";
const OWN_PROGRAM: &str = "/usr/bin/bootc-rollout";
const UNITS: &str = "/run/systemd/system";
/// With this link, `cleanup` masks the unit, and the pod then lends no more.
const LINK: &str = "multi-user.target.wants/bootc-rollout.service";

/// The package's units, and what a lent agent needs besides, by their paths in [`UNITS`].
fn unit_files() -> [(&'static str, String); 3] {
    // After a soft reboot this unit is still in force, and has to start the image's own program.
    let drop_in = format!(
        "[Unit]\nDescription=bootc-rollout agent, lent by a pod\nRequiresMountsFor={LOAN_DIRECTORY}\n\n\
        [Service]\nExecSearchPath={HOST_PATH}:{LOAN_DIRECTORY}\nExecStart=\nExecStart=bootc-rollout agent\n"
    );
    [
        ("bootc-rollout.service.d/lent.conf", drop_in),
        (
            "bootc-fetch-apply-updates.service.d/50-bootc-rollout.conf",
            include_str!(
                "../../../../systemd/bootc-fetch-apply-updates.service.d/50-bootc-rollout.conf"
            )
            .into(),
        ),
        (
            AGENT_UNIT,
            include_str!("../../../../systemd/bootc-rollout.service").into(),
        ),
    ]
}

fn unit(name: &str) -> PathBuf {
    Path::new(UNITS).join(name)
}

/// Whether the host has the agent, or a unit of its name that is not the lent one. A mask is such a unit.
pub fn is_needless() -> Result<bool> {
    let show = ["show", "--value", "--property=FragmentPath", AGENT_UNIT];
    let unit_file = run("systemctl", &show)?;
    let has_other_unit = !unit_file.is_empty() && Path::new(&unit_file) != unit(AGENT_UNIT);
    Ok(has_other_unit || Path::new(OWN_PROGRAM).exists())
}

/// Starts this program as the agent. One that runs already is restarted only if it is another version.
pub fn lend() -> Result<()> {
    mount_directory()?;
    let is_new = install_program()?;
    for (name, text) in unit_files() {
        make_parent(&unit(name))?;
        fs::write(unit(name), text).with_context(|| format!("writing {name} in {UNITS}"))?;
    }
    make_parent(&unit(LINK))?;
    ignoring(
        ErrorKind::AlreadyExists,
        symlink(unit(AGENT_UNIT), unit(LINK)),
    )?;
    run("systemctl", &["daemon-reload"])?;
    let verb = if is_new { "restart" } else { "start" };
    run("systemctl", &[verb, AGENT_UNIT])
        .map(drop)
        .with_context(last_words)
}

/// A soft reboot keeps `/run`, where the lent unit would hide the image's own. The agent that runs is the image's
/// already. A host that has only masked the unit keeps the program, for another run of `cleanup`.
pub fn make_way() -> Result<()> {
    if !Path::new(LOAN_DIRECTORY).exists() || !Path::new(OWN_PROGRAM).exists() {
        return Ok(());
    }
    let names = unit_files().map(|(name, _)| name);
    for name in [LINK].into_iter().chain(names) {
        ignoring(ErrorKind::NotFound, fs::remove_file(unit(name)))?;
    }
    run("systemctl", &["daemon-reload"])?;
    if is_mounted()? {
        umount2(LOAN_DIRECTORY, MntFlags::MNT_DETACH)?;
    }
    Ok(fs::remove_dir(LOAN_DIRECTORY)?)
}

/// `/run` itself may be small, and mounted `noexec`.
fn mount_directory() -> Result<()> {
    fs::create_dir_all(LOAN_DIRECTORY).with_context(|| format!("creating {LOAN_DIRECTORY}"))?;
    if is_mounted()? {
        return Ok(());
    }
    let (kind, options) = (Some("tmpfs"), Some("mode=755"));
    mount(kind, LOAN_DIRECTORY, kind, MsFlags::MS_NODEV, options)
        .with_context(|| format!("mounting a tmpfs on {LOAN_DIRECTORY}"))
}

fn is_mounted() -> io::Result<bool> {
    Ok(fs::metadata(LOAN_DIRECTORY)?.dev() != fs::metadata("/run")?.dev())
}

/// Returns whether the program has changed.
fn install_program() -> Result<bool> {
    let path = Path::new(LOAN_DIRECTORY).join("bootc-rollout");
    let program = fs::read(THIS_PROGRAM).context("reading this program")?;
    if fs::read(&path).is_ok_and(|installed| installed == program) {
        return Ok(false);
    }
    let draft = path.with_extension("new");
    fs::write(&draft, program).with_context(|| format!("writing {}", draft.display()))?;
    fs::set_permissions(&draft, Permissions::from_mode(0o755))?;
    // With the label of /usr/bin, it runs in the same SELinux domain as the package's.
    if Path::new("/sys/fs/selinux/enforce").exists() {
        let label = ["--recursive", "--reference=/usr/bin", LOAN_DIRECTORY];
        run("chcon", &label)?;
    }
    fs::rename(&draft, &path)?;
    Ok(true)
}

/// The pod's log is all that someone without a login sees.
fn last_words() -> String {
    let query = ["--boot", "--output=cat", "--lines=5", "--unit", AGENT_UNIT];
    let journal = run("journalctl", &query).unwrap_or_default();
    format!("the agent does not start, and its journal ends with {journal:?}")
}

fn run(program: &str, arguments: &[&str]) -> Result<String> {
    let output = Command::new(program)
        .args(arguments)
        .output()
        .with_context(|| format!("running {program}"))?;
    ensure!(
        output.status.success(),
        "`{program} {}` failed: {}",
        arguments.join(" "),
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}

fn make_parent(path: &Path) -> Result<()> {
    let parent = path.parent().unwrap_or(path);
    fs::create_dir_all(parent).with_context(|| format!("creating {}", parent.display()))
}

fn ignoring(harmless: ErrorKind, result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == harmless => Ok(()),
        other => other,
    }
}
