//! A reader of the pages on installing and uninstalling, who types what they say.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use lab::{Host, Lab, REPOSITORY, Run, checkout};

pub struct Guide {
    lab: Lab,
    page: String,
    /// The reader's home, and a checkout with the coordinator's image in `dist`.
    directory: PathBuf,
    variables: BTreeMap<&'static str, String>,
}

impl Guide {
    pub fn open(lab: &Lab) -> Result<Self> {
        let (checkout, directory) = (checkout()?, lab.path("reader"));
        let registry = REPOSITORY.split('/').next().unwrap_or_default();
        lab.coordinator_archive(&directory.join("dist"))?;
        for name in ["config", "packaging"] {
            symlink(checkout.join(name), directory.join(name))?;
        }
        let containers = directory.join(".config/containers");
        fs::create_dir_all(&containers)?;
        fs::write(
            containers.join("registries.conf"),
            format!("[[registry]]\nlocation = '{registry}'\ninsecure = true\n"),
        )?;
        let helm = Command::new(checkout.join("packaging/tool.sh"))
            .arg("helm")
            .run()?;
        symlink(helm.trim(), lab.binary("helm"))?;

        let read = |name| fs::read_to_string(checkout.join("docs").join(name));
        let page = read("install.md")? + &read("upgrading.md")?;
        Ok(Self {
            lab: lab.clone(),
            page,
            directory,
            variables: [("REGISTRY", registry.into())].into(),
        })
    }

    pub fn set(&mut self, variable: &'static str, value: &str) {
        self.variables.insert(variable, value.into());
    }

    /// Runs a block of commands as the cluster's administrator. Blocks are numbered from 0 below each heading.
    pub fn run(&self, heading: &str, number: usize) -> Result<String> {
        let kubectl = self.lab.kubectl_command()?;
        let mut shell = self.lab.command("timeout")?;
        shell.envs(
            kubectl
                .get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        );
        shell
            .env("HOME", &self.directory)
            .current_dir(&self.directory);
        // The page waits for as long as a real rollout may take.
        shell
            .args(["8m", "bash", "-euc", &self.script(heading, number)?])
            .run()
    }

    pub fn run_on(&self, host: &Host, heading: &str, number: usize) -> Result<String> {
        host.sh(&self.script(heading, number)?)
    }

    fn script(&self, heading: &str, number: usize) -> Result<String> {
        let (_, rest) = self
            .page
            .split_once(&format!("# {heading}\n"))
            .with_context(|| format!("no {heading:?}"))?;
        let section = rest.split("\n##").next().unwrap_or_default();
        let block = section
            .split("```sh\n")
            .nth(number + 1)
            .and_then(|block| block.split("```").next());
        let variables: String = self
            .variables
            .iter()
            .map(|(name, value)| format!("{name}='{value}'\n"))
            .collect();
        Ok(variables + block.with_context(|| format!("{heading:?} has no block {number}"))?)
    }
}
