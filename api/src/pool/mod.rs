//! A pool as the decisions see it.

mod read;
mod steps;

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::core::{Selector, SelectorExt};

use crate::action::Request;
use crate::crd::{Gate, Operation};
use crate::expedite::Expedite;
use crate::settings::Image;
use crate::status::{NextImage, Undone, VerdictStatus};
use crate::undo::UndoRequest;
use crate::window::State;
use crate::{
    Digest, NodeView, PoolStatus, Revision, Settings, Slot, Target, Version, freeze, level,
};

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
    /// The annotations above, as they are written and signed.
    pub requests: Vec<Request>,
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
    /// The status completes the spec: it says what a tag stands for, when an operation began, and
    /// what was undone.
    pub fn with_status(mut self, status: PoolStatus) -> Self {
        let back = status
            .undone
            .as_ref()
            .and_then(|undone| self.way_back(undone));
        self.is_undone = back.is_some();
        self.revision = None;
        if let Ok(settings) = &mut self.settings {
            settings.drain.is_way_back = self.is_undone;
            if let Some(image) = &settings.image {
                let digest = back
                    .or(image.reference.digest.clone())
                    .or_else(|| resolved_tag(image, &status));
                settings.target = digest.map(|digest| image.at(digest));
            }
            self.revision = revision_of(settings, &status);
        }
        Self { status, ..self }
    }

    /// Where `undone` leads, if it still stands. The coordinator's word alone takes no pool off the
    /// spec's image.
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
        self.undo
            .as_ref()?
            .as_ref()
            .ok()
            .filter(|request| request.reference == image.text)
    }

    /// The undo annotation, if the status has yet to take it up.
    pub fn new_undo_request(&self) -> Option<&UndoRequest> {
        self.undo
            .as_ref()?
            .as_ref()
            .ok()
            .filter(|request| Some(&request.text) != self.status.observed_undo.as_ref())
    }

    /// The [level] that the pool needs of an agent, by what a person has set in it. It goes into
    /// `status.requiredLevel`.
    pub fn required_level(&self) -> u32 {
        if self.is_undone {
            self.level_to_follow_undo()
        } else {
            self.level_of_spec
        }
    }

    /// The level that the pool would need if it were undone.
    pub fn level_to_follow_undo(&self) -> u32 {
        match &self.settings {
            Ok(settings) if settings.may_undo() => self.level_of_spec,
            _ => self.level_of_spec.max(level::OF_UNDO_REQUEST),
        }
    }

    /// Whether a coordinator of a later version says that the pool needs more than this version's
    /// agent.
    pub fn needs_later_agent(&self) -> bool {
        self.status
            .required_level
            .is_some_and(|required| required > level::OF_THIS_AGENT)
    }

    pub fn selects(&self, labels: &BTreeMap<String, String>) -> bool {
        !self.deleting
            && self
                .selector
                .as_ref()
                .is_some_and(|selector| selector.matches(labels))
    }

    /// What the pool wants of each member now. `None` while that is not known; see
    /// [`Pool::why_no_revision`].
    pub fn revision(&self) -> Option<&Revision> {
        self.revision.as_ref()
    }

    /// Why the pool has no revision. Completes "waiting for".
    pub fn why_no_revision(&self) -> Option<String> {
        match &self.settings {
            _ if self.revision.is_some() => None,
            Err(error) => Some(format!("a valid pool: {error}")),
            Ok(Settings {
                image: Some(image),
                target: None,
                ..
            }) => Some(match &self.status.next_image {
                Some(next) => format!("an image that is old enough, at {:.0}", next.at.0),
                None => format!("the coordinator to resolve {}", image.text),
            }),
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

    /// The verdict on the target, as the status has it. The way back has none.
    pub fn verdict(&self) -> Option<&VerdictStatus> {
        let digest = self.digest().filter(|_| !self.is_undone)?.to_string();
        self.status
            .verdict
            .as_ref()
            .filter(|verdict| verdict.digest == digest)
    }

    /// The gates that are in force.
    pub fn gates(&self) -> &[Gate] {
        self.settings
            .as_ref()
            .ok()
            .filter(|_| !self.is_undone)
            .map_or(&[], |settings| &settings.rules.gates)
    }

    /// The pool's operation, if `node` is old enough to owe it.
    pub fn operation_for(&self, node: &NodeView) -> Option<&Operation> {
        let (operation, status) = (
            self.settings.as_ref().ok()?.operation.as_ref()?,
            self.status.operation.as_ref()?,
        );
        if status.id == operation.id && node.created <= status.since.0 {
            Some(operation)
        } else {
            None
        }
    }

    /// How many members may want a slot. Counts from before an edit say nothing of that.
    pub fn waiting(&self) -> usize {
        if self.status.observed_generation == self.generation {
            self.status.waiting()
        } else {
            self.status.members()
        }
    }

    /// The digest that the expedite annotation has to name. For a pool without an image, that is
    /// all zeros.
    pub fn expedite_subject(&self) -> Option<Digest> {
        self.revision()?
            .digest
            .clone()
            .or_else(|| format!("sha256:{:064}", 0).parse().ok())
    }

    /// When the target's permission to skip the waits by time ends, if it holds now.
    pub fn expedited_until(&self, now: Timestamp) -> Option<Timestamp> {
        let expedite = self.expedite_in_force(now)?;
        Some(expedite.until).filter(|_| Some(&expedite.digest) == self.expedite_subject().as_ref())
    }

    /// The expedite annotation unless it has ended, whichever digest it names.
    pub fn expedite_in_force(&self, now: Timestamp) -> Option<&Expedite> {
        let expedite = self.expedite.as_ref()?.as_ref().ok()?;
        let has_ended =
            now >= expedite.until || self.status.ended_expedite == Some(expedite.to_string());
        Some(expedite).filter(|_| !has_ended)
    }

    /// Whether a reboot may start, by the windows and the freezes.
    pub fn window(&self, now: Timestamp) -> State {
        match (&self.settings, self.expedited_until(now)) {
            (Ok(Settings { rules, .. }), None) if !self.is_undone => {
                freeze::state(&rules.freezes, &rules.windows, now)
            }
            (_, until) => State::Open(until),
        }
    }

    /// Set if the target has yet to reach `minAge`, as when its expedite has ended or that was raised.
    pub fn young_target(&self) -> Option<&NextImage> {
        let (next, target) = (self.status.next_image.as_ref()?, self.digest()?);
        Some(next).filter(|next| next.digest == target.to_string())
    }

    /// Whether every member has had the revision, so that a further turn brings nothing new.
    pub fn is_deployed(&self) -> bool {
        let mut operation = self.status.operation.iter();
        self.digest()
            .is_some_and(|digest| self.status.deployed_digest == Some(digest.to_string()))
            && operation.all(|operation| operation.finished)
    }

    pub fn is_frozen(&self, now: Timestamp) -> bool {
        let mut freezes = self
            .settings
            .iter()
            .flat_map(|settings| &settings.rules.freezes);
        freezes.any(|freeze| freeze.covers(now))
    }

    /// Whether `slot` was made for this pool, and not for an earlier one of the same name.
    pub fn owns(&self, slot: &Slot) -> bool {
        slot.pool == self.name && slot.pool_uid.as_ref() == Some(&self.uid)
    }
}

/// The digest that the status has for the image's tag. During an undo, that is the digest which the
/// pool has left.
fn resolved_tag(image: &Image, status: &PoolStatus) -> Option<Digest> {
    if status.resolved_ref.as_ref() != Some(&image.text) {
        return None;
    }
    match &status.undone {
        Some(undone) if undone.reference == image.text => undone.from.parse().ok(),
        _ => status.target_digest.as_ref()?.parse().ok(),
    }
}

/// `None` until the image's tag is resolved, and the status says when the operation began.
fn revision_of(settings: &Settings, status: &PoolStatus) -> Option<Revision> {
    if settings.image.is_some() && settings.target.is_none() {
        return None;
    }
    let operation = settings
        .operation
        .as_ref()
        .map(|operation| operation.id.clone());
    if operation.is_some() && operation.as_ref() != status.operation.as_ref().map(|known| &known.id)
    {
        return None;
    }
    Some(Revision {
        digest: settings.target.as_ref().map(|target| target.digest.clone()),
        operation,
    })
}
