//! A reader of the README and of the pages on installing and uninstalling, who types what they say.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use lab::{Host, Lab, REPOSITORY, Run, checkout};

/// The installed coordinator's pod, for [`crate::Rules::staying`]: its replacement tolerates the cordon. The observer
/// knows pods by the label `app`, which it lacks.
pub const COORDINATOR: &str = "";

pub struct Guide {
    lab: Lab,
    page: String,
    /// The reader's home, and a checkout without its sources.
    directory: PathBuf,
    variables: BTreeMap<&'static str, String>,
}

impl Guide {
    pub fn open(lab: &Lab) -> Result<Self> {
        let (checkout, directory) = (checkout()?, lab.path("reader"));
        let registry = REPOSITORY.split('/').next().unwrap_or_default();
        fs::create_dir_all(&directory)?;
        for name in ["config", "packaging"] {
            symlink(checkout.join(name), directory.join(name))?;
        }
        let containers = directory.join(".config/containers");
        fs::create_dir_all(&containers)?;
        fs::write(
            containers.join("registries.conf"),
            format!("[[registry]]\nlocation = '{registry}'\ninsecure = true\n"),
        )?;
        for tool in ["helm", "cosign"] {
            let path = Command::new(checkout.join("packaging/tool.sh"))
                .arg(tool)
                .run()?;
            symlink(path.trim(), lab.binary(tool))?;
        }
        // As root, buildah would keep its images with the machine's own.
        let storage = directory.join("storage");
        fs::write(
            containers.join("storage.conf"),
            format!(
                "[storage]\ndriver = 'vfs'\ngraphroot = '{0}/images'\nrunroot = '{0}/run'\n",
                storage.display()
            ),
        )?;

        let read = |name| fs::read_to_string(checkout.join(name));
        let page = read("README.md")?
            + &read("docs/install.md")?
            + &read("docs/upgrading.md")?
            + &read("docs/reference/checkout.md")?
            + &read("docs/reference/release.md")?;
        Ok(Self {
            lab: lab.clone(),
            page,
            directory,
            variables: [("REGISTRY", registry.into())].into(),
        })
    }

    /// Puts the coordinator's image in `dist`, as `make dist` does.
    pub fn with_dist(self) -> Result<Self> {
        self.lab.coordinator_archive(&self.directory.join("dist"))?;
        Ok(self)
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub fn set(&mut self, variable: &'static str, value: &str) {
        self.variables.insert(variable, value.into());
    }

    /// Runs a block of commands as the cluster's administrator. Blocks are numbered from 0 below each heading.
    pub fn run(&self, heading: &str, number: usize) -> Result<String> {
        self.type_in(self.block(heading, number)?)
    }

    /// Runs one of the README's three commands, which are numbered from 1.
    pub fn run_step(&self, number: usize) -> Result<String> {
        let steps = Vec::from_iter(self.block("Install", 0)?.split("\n\n"));
        ensure!(steps.len() == 3, "the README has {} steps", steps.len());
        self.type_in(steps[number - 1])
    }

    pub fn type_in(&self, commands: &str) -> Result<String> {
        let containers = self.directory.join(".config/containers");
        let kubectl = self.lab.kubectl_command()?;
        let mut shell = self.lab.command("timeout")?;
        shell.envs(
            kubectl
                .get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        );
        shell
            .env("HOME", &self.directory)
            .env(
                "CONTAINERS_REGISTRIES_CONF",
                containers.join("registries.conf"),
            )
            .env("CONTAINERS_STORAGE_CONF", containers.join("storage.conf"))
            .env("SSL_CERT_FILE", self.lab.path("pki/ca.crt"))
            .current_dir(&self.directory);
        // The page waits for as long as a real rollout may take.
        shell
            .args(["8m", "bash", "-euc", &self.script(commands)])
            .run()
    }

    pub fn run_on(&self, host: &Host, heading: &str, number: usize) -> Result<String> {
        host.sh(&self.script(self.block(heading, number)?))
    }

    fn block(&self, heading: &str, number: usize) -> Result<&str> {
        let (_, rest) = self
            .page
            .split_once(&format!("# {heading}\n"))
            .with_context(|| format!("no {heading:?}"))?;
        let section = rest.split("\n##").next().unwrap_or_default();
        let block = section
            .split("```sh\n")
            .nth(number + 1)
            .and_then(|block| block.split("```").next());
        block.with_context(|| format!("{heading:?} has no block {number}"))
    }

    fn script(&self, commands: &str) -> String {
        let variables: String = self
            .variables
            .iter()
            .map(|(name, value)| format!("{name}='{value}'\n"))
            .collect();
        variables + commands
    }
}
