//! The man pages and the completions.

use std::path::Path;

use anyhow::Result;
use bootc_rollout_coordinator::run;
use clap::{Command, CommandFactory};
use clap_complete::{Generator, Shell};
use clap_mangen::Man;

use crate::Files;

pub fn files() -> Result<Files> {
    let agent = bootc_rollout::commands::Cli::command;
    let programs = [
        (agent(), "8"),
        (run::Options::command(), "1"),
        (rollout_plugin::Cli::command(), "1"),
    ];
    let mut files = Files::new();
    for (program, section) in programs {
        let mut program = program.disable_help_subcommand(true);
        program.build();
        add_pages(&mut files, &program, section)?;
    }
    for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
        let script = files
            .entry(Path::new("completions").join(shell.file_name("bootc-rollout")))
            .or_default();
        clap_complete::generate(shell, &mut agent(), "bootc-rollout", script);
    }
    Ok(files)
}

/// A page for the command, and one for each subcommand that it refers to.
fn add_pages(files: &mut Files, command: &Command, section: &str) -> Result<()> {
    let source = concat!("bootc-rollout ", env!("CARGO_PKG_VERSION"));
    let page = Man::new(command.clone())
        .section(section)
        .source(source)
        .manual("bootc-rollout");
    page.render(
        files
            .entry(Path::new(&format!("man{section}")).join(page.get_filename()))
            .or_default(),
    )?;
    command
        .get_subcommands()
        .filter(|subcommand| !subcommand.is_hide_set())
        .try_for_each(|subcommand| add_pages(files, subcommand, section))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_committed_pages_and_completions_are_those_of_the_command_lines() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../generated");
        let entries = |directory: &Path| {
            fs::read_dir(directory)
                .unwrap()
                .map(|entry| entry.unwrap().path())
        };
        let committed: Files = entries(&root)
            .flat_map(|directory| entries(&directory))
            .map(|path| {
                (
                    path.strip_prefix(&root).unwrap().into(),
                    fs::read(&path).unwrap(),
                )
            })
            .collect();
        let made = files().unwrap();
        let stale: Vec<_> = made
            .keys()
            .chain(committed.keys())
            .filter(|name| made.get(*name) != committed.get(*name))
            .collect();
        assert!(stale.is_empty(), "run `make generate`, to mend {stale:?}");
    }
}
