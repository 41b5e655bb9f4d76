//! Builds the project's programs and copies them into the lab, where a later build cannot disturb them.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::files::copy;
use crate::{Kind, Lab};

/// Each has a binary of its own name.
const PACKAGES: [&str; 4] = [
    "bootc-rollout",
    "bootc-rollout-coordinator",
    "fake-bootc",
    "lab",
];
const PLUGIN: &str = "kubectl-bootc_rollout";
const NO_BUILD: &str = "BOOTC_ROLLOUT_LAB_NO_BUILD";

/// The root of the source tree.
pub fn checkout() -> Result<PathBuf> {
    // The value at run time comes first, because clones that share a target directory also share this program.
    let starts = env::var_os("CARGO_MANIFEST_DIR")
        .into_iter()
        .chain([env!("CARGO_MANIFEST_DIR").into()]);
    starts
        .filter_map(|start| {
            Path::new(&start)
                .ancestors()
                .find(|path| path.join("tests/lab/Cargo.toml").exists())
                .map(Path::to_owned)
        })
        .next()
        .context("cannot find the source tree; run the lab from it, with `cargo lab`")
}

/// Builds the programs with the profile and target directory of the running one, and returns where they are.
pub(crate) fn build() -> Result<PathBuf> {
    let output = output()?;
    build_into(&output, &[])?;
    Ok(output)
}

/// The benchmarks' program, built for release. A lab that it starts takes the release programs beside it.
pub fn bench_command() -> Result<Command> {
    let output = release_output()?;
    build_into(&output, &["bench"])?;
    let mut command = Command::new(output.join("bench"));
    command.env(NO_BUILD, "1");
    Ok(command)
}

/// Where the release build of the programs is.
pub(crate) fn release_output() -> Result<PathBuf> {
    Ok(output()?.with_file_name("release"))
}

/// Builds the agent for release.
pub(crate) fn build_release() -> Result<()> {
    run_build(cargo_build(&release_output()?).arg("--bin=bootc-rollout"))
}

fn build_into(output: &Path, more_programs: &[&str]) -> Result<()> {
    let programs = PACKAGES.iter().chain(&[PLUGIN]).chain(more_programs);
    run_build(cargo_build(output).args(programs.map(|program| format!("--bin={program}"))))
}

fn cargo_build(output: &Path) -> Command {
    let profile = output
        .file_name()
        .filter(|name| *name != "debug")
        .unwrap_or("dev".as_ref());
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    // With `--workspace`, the libraries get the features that they have in `cargo test`, and are built only once.
    cargo
        .args(["build", "--workspace", "--profile"])
        .arg(profile)
        .arg("--target-dir")
        .arg(output.parent().unwrap_or(output));
    cargo
}

fn run_build(build: &mut Command) -> Result<()> {
    if crate::variable(NO_BUILD).is_some_and(|value| value != "0") {
        return Ok(());
    }
    // Some build scripts watch the variables that `cargo run` sets, and would run again at every other build.
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"]
            .iter()
            .any(|prefix| name.to_string_lossy().starts_with(prefix))
        {
            build.env_remove(name);
        }
    }
    let program = build.get_program().display().to_string();
    let status = build.current_dir(checkout()?).stdin(Stdio::null()).status();
    let status = status.with_context(|| format!("running {program}"))?;
    ensure!(status.success(), "{program} ended with {status}");
    Ok(())
}

/// Where the programs are, or will be once they are built.
pub(crate) fn output() -> Result<PathBuf> {
    let program = env::current_exe().context("finding the running program")?;
    output_directory(&program)
        .map(Into::into)
        .context("the running program is not in a target directory")
}

impl Lab {
    /// The lab's copy of one of the project's programs.
    pub fn binary(&self, name: &str) -> PathBuf {
        self.path("bin").join(name)
    }

    pub(crate) fn copy_binaries(&self, output: &Path) -> Result<()> {
        for name in PACKAGES
            .into_iter()
            .chain(output.join(PLUGIN).exists().then_some(PLUGIN))
        {
            let path = output.join(name);
            ensure!(
                path.exists(),
                "{} is missing; build it with `cargo build --package {name}`",
                path.display()
            );
            copy(&path, &self.binary(name))?;
        }
        if matches!(self.kind(), Kind::Virtual { .. }) {
            // The same agent as in the hosts' image, which is also quicker on an emulated CPU.
            let agent = "bootc-rollout";
            copy(&release_output()?.join(agent), &self.binary(agent))?;
        }
        Ok(())
    }
}

/// Where Cargo puts the binaries of the build that `program` belongs to.
fn output_directory(program: &Path) -> Option<&Path> {
    let directory = program.parent()?;
    if directory.ends_with("deps") || directory.ends_with("examples") {
        directory.parent()
    } else {
        Some(directory)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tests_and_binaries_find_the_same_output_directory() {
        for program in [
            "/t/debug/lab",
            "/t/debug/deps/e2e-0123",
            "/t/debug/examples/demo",
        ] {
            assert_eq!(
                output_directory(Path::new(program)),
                Some(Path::new("/t/debug"))
            );
        }
    }
}
