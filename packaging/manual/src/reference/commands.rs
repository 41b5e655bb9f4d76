//! The commands of the three programs, from their command lines.

use bootc_rollout_coordinator::run;
use clap::{Arg, Command, CommandFactory};

use super::{code_list, table};

const INTRODUCTION: &str = "\
# Commands

This page has the `--help` of all three programs. You run [the plugin](#kubectl-bootc-rollout) on your own machine, and
[the agent's commands](#bootc-rollout) as root on a node. [The coordinator](#bootc-rollout-coordinator) gets its options from the chart or the manifests.
[The plugin in detail](plugin.md) explains the output, the exit codes and the rights that each command needs.";

pub fn page() -> Vec<String> {
    let programs = [
        rollout_plugin::Cli::command(),
        bootc_rollout::commands::Cli::command(),
        run::Options::command(),
    ];
    let mut blocks = vec![INTRODUCTION.into()];
    for program in programs {
        let mut program = program.disable_help_subcommand(true);
        program.build();
        let name = program.get_bin_name().unwrap_or(program.get_name());
        blocks.push(format!("## {name}"));
        blocks.extend(section(&program, |_| true));
        for command in program.get_subcommands() {
            if !command.is_hide_set() {
                blocks.push(format!("### {name} {}", command.get_name()));
                blocks.extend(section(command, |argument| !argument.is_global_set()));
            }
        }
    }
    blocks
}

fn section(command: &Command, is_listed: impl Fn(&Arg) -> bool) -> Vec<String> {
    let mut blocks = Vec::new();
    if let Some(about) = command.get_long_about().or(command.get_about()) {
        let about = about.to_string();
        let paragraphs = about.split("\n\n");
        blocks.extend(paragraphs.map(sentence));
    }
    let usage = command.clone().render_usage().to_string();
    blocks.push(format!("```text\n{usage}\n```"));

    let mut rows = Vec::new();
    for argument in command.get_arguments() {
        let is_standard = ["help", "version"].contains(&argument.get_id().as_str());
        if is_listed(argument) && !is_standard && !argument.is_hide_set() {
            rows.push([spelling(argument), meaning(argument)]);
        }
    }
    if !rows.is_empty() {
        blocks.push(table(["Argument", "Meaning"], &rows));
    }
    blocks
}

fn spelling(argument: &Arg) -> String {
    match argument.get_short() {
        Some(letter) => format!("`-{letter}`, `{argument}`"),
        None => format!("`{argument}`"),
    }
}

fn meaning(argument: &Arg) -> String {
    let help = argument.get_long_help().or(argument.get_help());
    let mut sentences = Vec::from_iter(help.map(|help| sentence(&help.to_string())));
    if argument.get_action().takes_values() {
        let values = argument.get_possible_values();
        if !values.is_empty() {
            let names = code_list(values.iter().map(|value| value.get_name()));
            sentences.push(format!("It is one of {names}."));
        }
        for value in &values {
            if let Some(help) = value.get_help() {
                let help = sentence(&help.to_string());
                sentences.push(format!("`{}`: {help}", value.get_name()));
            }
        }
        for default in argument.get_default_values() {
            sentences.push(format!("The default is `{}`.", default.to_string_lossy()));
        }
    }
    sentences.join(" ")
}

/// clap takes the full stop off a help text of one line.
fn sentence(help: &str) -> String {
    format!("{}.", help.trim_end().trim_end_matches('.'))
}
