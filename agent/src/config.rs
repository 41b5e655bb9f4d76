//! `agent.toml` and its fragments.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Result, anyhow, bail};
use rollout_api::image::Reference;
use rollout_api::settings::is_unit_name;
use rollout_cycle::policy::Policy;
use serde::{Deserialize, Deserializer, de};

/// A key in a later directory wins.
pub const DIRECTORIES: [&str; 3] = [
    "/usr/lib/bootc-rollout",
    "/etc/bootc-rollout",
    "/run/bootc-rollout",
];

#[derive(Clone, Debug, PartialEq, Eq, smart_default::SmartDefault)]
pub struct Config {
    pub kubeconfig: Option<PathBuf>,
    pub node_name: Option<String>,
    #[default(Some("system:serviceaccount:bootc-rollout:agent".into()))]
    pub impersonate: Option<String>,
    pub policy: Policy,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Fragment {
    #[serde(deserialize_with = "absolute_path")]
    kubeconfig: Option<PathBuf>,
    #[serde(deserialize_with = "node_name")]
    node_name: Option<String>,
    #[serde(deserialize_with = "user_name")]
    impersonate: Option<String>,
    allowed_repositories: Option<Vec<Repository>>,
    allowed_operations: Option<Vec<Unit>>,
    boot_guard: Option<bool>,
    report_logs: Option<bool>,
    hooks: HookFragment,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct HookFragment {
    before_drain: Option<Vec<Unit>>,
    before_reboot: Option<Vec<Unit>>,
    health: Option<Vec<Unit>>,
    after_uncordon: Option<Vec<Unit>>,
}

#[derive(Deserialize)]
struct Unit(#[serde(deserialize_with = "unit_name")] String);

#[derive(Deserialize)]
struct Repository(#[serde(deserialize_with = "repository")] String);

impl Config {
    pub fn load(directories: &[impl AsRef<Path>]) -> Result<Self> {
        // As with systemd, a fragment hides those of the same name in earlier directories.
        let fragments = liboverdrop::scan(directories, "agent.d", &["toml"], true);
        let mut config = Self::default();
        for directory in directories.iter().map(AsRef::as_ref) {
            let own = fragments
                .values()
                .filter(|path| path.starts_with(directory))
                .cloned();
            for file in [directory.join("agent.toml")].into_iter().chain(own) {
                config.merge(read(&file)?);
            }
        }
        Ok(config)
    }

    fn merge(&mut self, fragment: Fragment) {
        let Fragment {
            kubeconfig,
            node_name,
            impersonate,
            allowed_repositories,
            allowed_operations,
            boot_guard,
            report_logs,
            hooks,
        } = fragment;
        let policy = &mut self.policy;
        policy.boot_guard = boot_guard.unwrap_or(policy.boot_guard);
        policy.report_logs = report_logs.unwrap_or(policy.report_logs);
        if let Some(allowed) = allowed_repositories {
            policy.allowed_repositories =
                Some(allowed.into_iter().map(|repository| repository.0).collect());
        }
        for (list, units) in [
            (&mut policy.allowed_operations, allowed_operations),
            (&mut policy.hooks.before_drain, hooks.before_drain),
            (&mut policy.hooks.before_reboot, hooks.before_reboot),
            (&mut policy.hooks.health, hooks.health),
            (&mut policy.hooks.after_uncordon, hooks.after_uncordon),
        ] {
            if let Some(units) = units {
                *list = units.into_iter().map(|unit| unit.0).collect();
            }
        }
        self.kubeconfig = kubeconfig.or(self.kubeconfig.take());
        self.node_name = node_name.or(self.node_name.take());
        self.impersonate = impersonate
            .or(self.impersonate.take())
            .filter(|user| !user.is_empty());
    }
}

fn read(file: &Path) -> Result<Fragment> {
    let name = file.display();
    let text = match fs::read_to_string(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Fragment::default()),
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            bail!("{name}: is not UTF-8; save it as UTF-8")
        }
        text => text.map_err(|error| anyhow!("{name}: {error}"))?,
    };
    let wrong = |error: &toml::de::Error, key: Option<String>| {
        let index = text
            .bytes()
            .take(error.span().unwrap_or_default().start)
            .filter(|byte| *byte == b'\n')
            .count();
        let line = text.lines().nth(index).unwrap_or_default().chars().take(80);
        let line = line.map(|c| {
            if c.is_ascii() {
                c.to_string()
            } else {
                c.escape_unicode().to_string()
            }
        });
        anyhow!(
            "{name}:{}: {}: {}",
            index + 1,
            key.unwrap_or_else(|| line.collect()),
            error.message()
        )
    };
    // The line is escaped, so that a character shows that only looks like a space or a quote.
    let parsed = toml::Deserializer::parse(&text).map_err(|error| wrong(&error, None))?;
    serde_path_to_error::deserialize(parsed)
        .map_err(|error| wrong(error.inner(), Some(error.path().to_string())))
}

fn checked<'de, D: Deserializer<'de>>(
    input: D,
    is_good: fn(&str) -> bool,
    form: &str,
) -> Result<String, D::Error> {
    let text = String::deserialize(input)?;
    if is_good(&text) {
        Ok(text)
    } else {
        Err(de::Error::custom(format!("{text:?} is not {form}")))
    }
}

fn absolute_path<'de, D: Deserializer<'de>>(input: D) -> Result<Option<PathBuf>, D::Error> {
    checked(input, |text| text.starts_with('/'), "an absolute path").map(|text| Some(text.into()))
}

fn node_name<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    let is_good = |text: &str| {
        !text.is_empty()
            && text
                .bytes()
                .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
    };
    checked(
        input,
        is_good,
        "a Node's name, which has only lower-case letters, digits, - and .",
    )
    .map(Some)
}

fn user_name<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    checked(
        input,
        |text| text.bytes().all(|byte| byte.is_ascii_graphic()),
        "a user's name",
    )
    .map(Some)
}

fn unit_name<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    checked(
        input,
        |text| is_unit_name(text) && !text.contains("@."),
        "a full unit name such as rotate-certs.service",
    )
}

fn repository<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    let is_good = |text: &str| {
        format!("{}/os:tag", text.trim_end_matches('/'))
            .parse::<Reference>()
            .is_ok()
    };
    checked(
        input,
        is_good,
        "a registry or a repository without a tag, such as registry.example.com/os",
    )
}

#[cfg(test)]
mod tests;
