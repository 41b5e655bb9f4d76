//! Reads a pool from its object in the cluster.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::core::{DynamicObject, ObjectMeta};

use super::Pool;
use crate::action::Request;
use crate::crd::RolloutPoolSpec;
use crate::{PoolStatus, Settings, level, names, settings};

/// The sections that tell an agent how to treat its node. It must not guess at a field of these.
const AGENT_SECTIONS: [&str; 3] = ["drain", "health", "disruption"];
const GIT_MARKS: [&str; 4] = [
    "argocd.argoproj.io/tracking-id",
    "argocd.argoproj.io/instance",
    "kustomize.toolkit.fluxcd.io/name",
    "helm.toolkit.fluxcd.io/name",
];
const GIT_MANAGERS: [&str; 4] = [
    "argocd-controller",
    "argocd-application-controller",
    "kustomize-controller",
    "helm-controller",
];

impl Pool {
    pub fn new(
        meta: &ObjectMeta,
        spec: Result<&RolloutPoolSpec, String>,
        status: PoolStatus,
    ) -> Self {
        let annotation = |key: &str| {
            meta.annotations
                .as_ref()?
                .get(key)
                .filter(|value| !names::is_off(value))
        };
        let paused = annotation(names::PAUSED).is_some();
        let mut marks = meta.labels.iter().chain(&meta.annotations).flatten();
        let mut managers = meta
            .managed_fields
            .iter()
            .flatten()
            .filter_map(|entry| entry.manager.as_deref());
        let pool = Self {
            name: meta.name.clone().unwrap_or_default(),
            uid: meta.uid.clone().unwrap_or_default(),
            version: crate::version(meta.resource_version.as_deref()),
            generation: meta.generation.unwrap_or_default(),
            created: meta
                .creation_timestamp
                .as_ref()
                .map_or(Timestamp::UNIX_EPOCH, |time| time.0),
            deleting: meta.deletion_timestamp.is_some(),
            retry: annotation(names::RETRY).cloned(),
            reboot: annotation(names::REBOOT).cloned(),
            approved: annotation(names::APPROVE).map(|text| text.trim().to_owned()),
            paused_by_annotation: paused,
            is_from_git: marks.any(|(key, _)| GIT_MARKS.contains(&key.as_str()))
                || managers.any(|manager| GIT_MANAGERS.contains(&manager)),
            expedite: annotation(names::EXPEDITE).map(|text| text.parse()),
            undo: annotation(names::UNDO).map(|text| text.parse()),
            requests: Request::all(meta.annotations.as_ref().unwrap_or(&BTreeMap::new())).collect(),
            selector: spec
                .as_ref()
                .ok()
                .and_then(|spec| settings::selector("", &spec.node_selector).ok()),
            level_of_spec: spec
                .as_ref()
                .map_or(level::LOWEST, |spec| level::of_spec(spec)),
            settings: spec.and_then(Settings::new).map(|settings| Settings {
                paused: settings.paused || paused,
                ..settings
            }),
            too_new: Vec::new(),
            status: PoolStatus::default(),
            revision: None,
            is_undone: false,
        };
        pool.with_status(status)
    }
}

/// Pools are fetched untyped, so that one this version cannot read is invalid and does not hide the
/// others.
impl From<DynamicObject> for Pool {
    fn from(object: DynamicObject) -> Self {
        let json = &object.data["spec"];
        let mut too_new = Vec::new();
        let mut note = |path: serde_ignored::Path| too_new.push(path.to_string().replace(".?", ""));
        let spec: Result<RolloutPoolSpec, _> =
            serde_path_to_error::deserialize(serde_ignored::Deserializer::new(json, &mut note));
        too_new.extend(spec.as_ref().err().map(|error| error.path().to_string()));
        too_new.retain(|path| {
            path.split_once('.')
                .is_some_and(|(section, _)| AGENT_SECTIONS.contains(&section))
        });

        let status = PoolStatus::from_json(&object.data["status"]);
        let pool = Self::new(
            &object.metadata,
            spec.as_ref().map_err(|error| format!("spec.{error}")),
            status,
        );
        // The members of a pool that cannot be read are still its members.
        let selector = || {
            settings::selector(
                "",
                &serde_json::from_value(json["nodeSelector"].clone()).ok()?,
            )
            .ok()
        };
        Self {
            too_new,
            selector: pool.selector.clone().or_else(selector),
            ..pool
        }
    }
}
