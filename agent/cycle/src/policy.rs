//! What the host's own configuration adds to a pool's wishes, and what it forbids.

use rollout_api::{Fault, Reason, image, text};

use crate::context::Cx;
use crate::host::Backend;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    /// Repositories, or paths above them. `None` allows all.
    pub allowed_repositories: Option<Vec<String>>,
    /// The units that an operation may run.
    pub allowed_operations: Vec<String>,
    pub hooks: Hooks,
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
        let Hooks { before_drain, before_reboot, health, after_uncordon } = &self.hooks;
        [before_drain, before_reboot, health, after_uncordon, &self.allowed_operations].into_iter().flatten()
    }

    pub fn allows_repository(&self, repository: &str) -> bool {
        let covers = |allowed: &String| image::covers(allowed.trim_end_matches('/'), repository);
        self.allowed_repositories.as_ref().is_none_or(|allowed| allowed.iter().any(covers))
    }
}

/// Why this agent will not do what its pool asks.
pub(crate) fn refusal(cx: &Cx) -> Option<Fault> {
    let pool = cx.pool.filter(|_| cx.is_selected)?;
    if !pool.too_new.is_empty() {
        let fields: Vec<String> = pool.too_new.iter().map(|field| format!("spec.{field}")).collect();
        let (version, fields) = (env!("CARGO_PKG_VERSION"), text::some_of(&fields, 5));
        return Some(Fault::new(Reason::AgentTooOld, format!("agent {version} does not know {fields}")));
    }
    let (goal, policy) = (cx.goal()?, &cx.host.policy);
    let is_composefs = cx.images.is_some_and(|images| images.backend == Backend::Composefs);
    if is_composefs && goal.image.is_some_and(|target| target.signed) {
        return Some(Fault::new(Reason::NotAllowed, "bootc cannot enforce spec.image.signaturePolicy on composefs"));
    }
    let forbid =
        |what: &str, key: &str| Fault::new(Reason::NotAllowed, format!("{what} is not in {key} of agent.toml"));
    let repository = goal.image.map(|target| &target.repository).filter(|it| !policy.allows_repository(it));
    let unit = goal.operation.and_then(|it| it.unit.as_ref()).filter(|unit| !policy.allowed_operations.contains(unit));
    repository.map(|it| forbid(it, "allowed_repositories")).or(unit.map(|it| forbid(it, "allowed_operations")))
}
