//! A pool as the decisions see it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::core::{DynamicObject, ObjectMeta, Selector, SelectorExt};

use crate::crd::{Gate, Operation, RolloutPoolSpec};
use crate::expedite::Expedite;
use crate::status::{StepsStatus, Undone};
use crate::undo::UndoRequest;
use crate::window::{self, State};
use crate::{Digest, NodeView, PoolStatus, Revision, Settings, Slot, Target, Version, level, names, settings};

/// The sections that tell an agent how to treat its node. It must not guess at a field of these.
const AGENT_SECTIONS: [&str; 3] = ["drain", "health", "disruption"];
const GIT_MARKS: [&str; 4] = [
    "argocd.argoproj.io/tracking-id",
    "argocd.argoproj.io/instance",
    "kustomize.toolkit.fluxcd.io/name",
    "helm.toolkit.fluxcd.io/name",
];
const GIT_MANAGERS: [&str; 4] =
    ["argocd-controller", "argocd-application-controller", "kustomize-controller", "helm-controller"];

#[derive(Clone, Debug, PartialEq)]
pub struct Pool {
    pub name: String,
    pub uid: String,
    pub version: Version,
    pub generation: i64,
    pub created: Timestamp,
    /// A pool that is being deleted counts as gone.
    pub deleting: bool,
    pub retry: Option<String>,
    pub reboot: Option<String>,
    pub approved: Option<String>,
    pub paused_by_annotation: bool,
    /// Argo CD or Flux applies it, and Flux removes the annotations that kubectl sets.
    pub is_from_git: bool,
    pub expedite: Option<Result<Expedite, String>>,
    pub undo: Option<Result<UndoRequest, String>>,
    /// `None` if the selector is invalid.
    pub selector: Option<Selector>,
    /// The error names the field that is wrong.
    pub settings: Result<Settings, String>,
    /// Fields and values of a newer version that bear on an agent's cycle.
    pub too_new: Vec<String>,
    pub status: PoolStatus,
    pub(crate) level_of_spec: u32,
    revision: Option<Revision>,
    is_undone: bool,
}

impl Pool {
    pub fn new(meta: &ObjectMeta, spec: Result<&RolloutPoolSpec, String>, status: PoolStatus) -> Self {
        let annotation = |key: &str| meta.annotations.as_ref()?.get(key).filter(|value| !names::is_off(value));
        let paused = annotation(names::PAUSED).is_some();
        let mut marks = meta.labels.iter().chain(&meta.annotations).flatten();
        let mut managers = meta.managed_fields.iter().flatten().filter_map(|entry| entry.manager.as_deref());
        let pool = Self {
            name: meta.name.clone().unwrap_or_default(),
            uid: meta.uid.clone().unwrap_or_default(),
            version: crate::version(meta.resource_version.as_deref()),
            generation: meta.generation.unwrap_or_default(),
            created: meta.creation_timestamp.as_ref().map_or(Timestamp::UNIX_EPOCH, |time| time.0),
            deleting: meta.deletion_timestamp.is_some(),
            retry: annotation(names::RETRY).cloned(),
            reboot: annotation(names::REBOOT).cloned(),
            approved: annotation(names::APPROVE).map(|text| text.trim().to_owned()),
            paused_by_annotation: paused,
            is_from_git: marks.any(|(key, _)| GIT_MARKS.contains(&key.as_str()))
                || managers.any(|manager| GIT_MANAGERS.contains(&manager)),
            expedite: annotation(names::EXPEDITE).map(|text| text.parse()),
            undo: annotation(names::UNDO).map(|text| text.parse()),
            selector: spec.as_ref().ok().and_then(|spec| settings::selector("", &spec.node_selector).ok()),
            level_of_spec: spec.as_ref().map_or(level::LOWEST, |spec| level::of_spec(spec)),
            settings: spec.and_then(Settings::new).map(|it| Settings { paused: it.paused || paused, ..it }),
            too_new: Vec::new(),
            status: PoolStatus::default(),
            revision: None,
            is_undone: false,
        };
        pool.with_status(status)
    }

    /// The status completes the spec: it says what a tag stands for, when an operation began, and what was undone.
    pub fn with_status(mut self, status: PoolStatus) -> Self {
        let back = status.undone.as_ref().and_then(|undone| self.way_back(undone));
        self.is_undone = back.is_some();
        self.revision = self.settings.as_mut().ok().and_then(|settings| {
            settings.drain.is_way_back = back.is_some();
            if let Some(image) = &settings.image {
                let undone = status.undone.as_ref().filter(|it| it.reference == image.text);
                let resolved = undone.map(|it| &it.from).or(status.target_digest.as_ref());
                let resolved = resolved.filter(|_| status.resolved_ref.as_ref() == Some(&image.text));
                let digest = back.or(image.reference.digest.clone()).or_else(|| resolved?.parse().ok());
                settings.target = digest.map(|digest| image.at(digest));
                settings.target.as_ref()?;
            }
            let operation = settings.operation.as_ref().map(|operation| operation.id.clone());
            let is_dated = operation.is_none() || operation.as_ref() == status.operation.as_ref().map(|it| &it.id);
            is_dated.then(|| Revision { digest: settings.target.as_ref().map(|it| it.digest.clone()), operation })
        });
        Self { status, ..self }
    }

    /// Where `undone` leads, if it still stands. The coordinator's word alone takes no pool off the spec's image.
    fn way_back(&self, undone: &Undone) -> Option<Digest> {
        let settings = self.settings.as_ref().ok()?;
        let is_retried = self.retry.is_some() && self.retry != undone.retry;
        if settings.image.as_ref()?.text != undone.reference || is_retried {
            return None;
        }
        match undone.request {
            Some(_) => self.undo_request().map(|request| request.to.clone()),
            None => undone.to.parse().ok().filter(|_| settings.may_undo()),
        }
    }

    /// The undo annotation, if it is about the spec's image.
    pub fn undo_request(&self) -> Option<&UndoRequest> {
        let image = self.settings.as_ref().ok()?.image.as_ref()?;
        self.undo.as_ref()?.as_ref().ok().filter(|request| request.reference == image.text)
    }

    /// The undo annotation, if the status has yet to take it up.
    pub fn new_undo_request(&self) -> Option<&UndoRequest> {
        self.undo.as_ref()?.as_ref().ok().filter(|request| Some(&request.text) != self.status.observed_undo.as_ref())
    }

    /// Whether a coordinator of a later version says that the pool needs more than this version's agent.
    pub fn needs_later_agent(&self) -> bool {
        self.status.required_level.is_some_and(|required| required > level::OF_THIS_AGENT)
    }

    pub fn selects(&self, labels: &BTreeMap<String, String>) -> bool {
        !self.deleting && self.selector.as_ref().is_some_and(|selector| selector.matches(labels))
    }

    /// What the pool wants of each member now. `None` while that is not known; see [`Pool::doubt`].
    pub fn revision(&self) -> Option<&Revision> {
        self.revision.as_ref()
    }

    /// Why the pool has no revision. Completes "waiting for".
    pub fn doubt(&self) -> Option<String> {
        match &self.settings {
            _ if self.revision.is_some() => None,
            Err(error) => Some(format!("a valid pool: {error}")),
            Ok(Settings { image: Some(image), target: None, .. }) => {
                Some(format!("the coordinator to resolve {}", image.text))
            }
            Ok(_) => Some("the coordinator to take up the pool's operation".into()),
        }
    }

    pub fn target(&self) -> Option<&Target> {
        self.settings.as_ref().ok()?.target.as_ref()
    }

    /// The digest of the revision.
    pub fn digest(&self) -> Option<&Digest> {
        self.revision.as_ref()?.digest.as_ref()
    }

    /// Why the target is not the spec's, if it is not. The way back has no steps, gates or windows.
    pub fn undone(&self) -> Option<&Undone> {
        self.status.undone.as_ref().filter(|_| self.is_undone)
    }

    /// The gates that are in force.
    pub fn gates(&self) -> &[Gate] {
        self.settings.as_ref().ok().filter(|_| !self.is_undone).map_or(&[], |settings| &settings.rules.gates)
    }

    /// The pool's operation, if `node` is old enough to owe it.
    pub fn operation_for(&self, node: &NodeView) -> Option<&Operation> {
        let (operation, status) = (self.settings.as_ref().ok()?.operation.as_ref()?, self.status.operation.as_ref()?);
        (status.id == operation.id && node.created <= status.since.0).then_some(operation)
    }

    /// How far the current revision has come through the steps, if the pool has any.
    pub fn steps(&self) -> Option<StepsStatus> {
        let steps = &self.settings.as_ref().ok()?.rules.steps;
        if steps.is_empty() || self.is_undone {
            return None;
        }
        let revision = self.revision.as_ref()?.to_string();
        let stored = self.status.steps.clone().filter(|steps| steps.revision == revision);
        Some(stored.unwrap_or(StepsStatus { revision, ..StepsStatus::default() }).against(steps))
    }

    /// The index of the step that the rollout is in. `None` once the rest may go.
    pub fn step(&self) -> Option<usize> {
        let passed = usize::try_from(self.steps().filter(|steps| !steps.finished)?.passed).unwrap_or(0);
        (passed < self.settings.as_ref().ok()?.rules.steps.len()).then_some(passed)
    }

    /// The value of the annotation that approves the current step, if that needs one.
    pub fn approval(&self) -> Option<String> {
        let step = self.settings.as_ref().ok()?.rules.steps[self.step()?];
        let progress = self.steps().filter(|_| step.needs_approval)?;
        Some(format!("{} step {}", progress.revision, progress.next_number()))
    }

    /// How many of `members` may have had a turn by the end of the current step.
    pub fn step_limit(&self, members: usize) -> Option<usize> {
        let steps = &self.settings.as_ref().ok()?.rules.steps[..=self.step()?];
        steps.iter().map(|step| step.updated_nodes.of(members)).max()
    }

    /// How many members may want a slot. Counts from before an edit say nothing of that.
    pub fn waiting(&self) -> usize {
        if self.status.observed_generation == self.generation { self.status.waiting() } else { self.status.members() }
    }

    /// The digest that a leave has to name. For a pool without an image, that is all zeros.
    pub fn expedite_subject(&self) -> Option<Digest> {
        self.revision()?.digest.clone().or_else(|| format!("sha256:{:064}", 0).parse().ok())
    }

    /// When the leave to skip windows and step pauses ends, if it holds now.
    pub fn expedited_until(&self, now: Timestamp) -> Option<Timestamp> {
        let expedite = self.expedite.as_ref()?.as_ref().ok()?;
        let has_ended = now >= expedite.until || self.status.ended_expedite == Some(expedite.to_string());
        (Some(&expedite.digest) == self.expedite_subject().as_ref() && !has_ended).then_some(expedite.until)
    }

    pub fn window(&self, now: Timestamp) -> State {
        match (&self.settings, self.expedited_until(now)) {
            (Ok(settings), None) if !self.is_undone => window::state(&settings.rules.windows, now),
            (_, until) => State::Open(until),
        }
    }

    /// Whether `slot` was made for this pool, and not for an earlier one of the same name.
    pub fn owns(&self, slot: &Slot) -> bool {
        slot.pool == self.name && slot.pool_uid.as_ref() == Some(&self.uid)
    }
}

/// Pools are fetched untyped, so that one this version cannot read is invalid and does not hide the others.
impl From<DynamicObject> for Pool {
    fn from(object: DynamicObject) -> Self {
        let json = &object.data["spec"];
        let mut too_new = Vec::new();
        let mut note = |path: serde_ignored::Path| too_new.push(path.to_string().replace(".?", ""));
        let spec: Result<RolloutPoolSpec, _> =
            serde_path_to_error::deserialize(serde_ignored::Deserializer::new(json, &mut note));
        too_new.extend(spec.as_ref().err().map(|error| error.path().to_string()));
        too_new.retain(|path| path.split_once('.').is_some_and(|(section, _)| AGENT_SECTIONS.contains(&section)));

        let status = PoolStatus::from_json(&object.data["status"]);
        let pool = Self::new(&object.metadata, spec.as_ref().map_err(|error| format!("spec.{error}")), status);
        // The members of a pool that cannot be read are still its members.
        let selector = || settings::selector("", &serde_json::from_value(json["nodeSelector"].clone()).ok()?).ok();
        Self { too_new, selector: pool.selector.clone().or_else(selector), ..pool }
    }
}
