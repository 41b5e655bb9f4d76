//! What the host's own configuration adds to a pool's wishes, and what it forbids.

use rollout_api::image;

#[derive(Clone, Debug, PartialEq, Eq, smart_default::SmartDefault)]
pub struct Policy {
    /// Repositories, or paths above them. `None` allows all.
    pub allowed_repositories: Option<Vec<String>>,
    /// The units that an operation may run.
    pub allowed_operations: Vec<String>,
    pub hooks: Hooks,
    #[default(true)]
    pub boot_guard: bool,
    /// Whether the journal's lines on a failure are kept in a file that the kubelet serves.
    #[default(true)]
    pub report_logs: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hooks {
    pub before_drain: Vec<String>,
    pub before_reboot: Vec<String>,
    pub health: Vec<String>,
    pub after_uncordon: Vec<String>,
}

impl Policy {
    /// Every unit that the agent may have to run.
    pub fn units(&self) -> impl Iterator<Item = &String> {
        let Hooks {
            before_drain,
            before_reboot,
            health,
            after_uncordon,
        } = &self.hooks;
        [
            before_drain,
            before_reboot,
            health,
            after_uncordon,
            &self.allowed_operations,
        ]
        .into_iter()
        .flatten()
    }

    pub fn allows_repository(&self, repository: &str) -> bool {
        let covers = |allowed: &String| image::covers(allowed.trim_end_matches('/'), repository);
        self.allowed_repositories
            .as_ref()
            .is_none_or(|allowed| allowed.iter().any(covers))
    }
}
