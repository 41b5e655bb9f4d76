//! How a person's edit of a pool is stored.

use crate::model::api::set;
use crate::setup::LABEL;
use crate::world::{World, clock};
use crate::{Image, Setup};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{self as meta, ObjectMeta};
use rollout_api::crd::RolloutPoolSpec;
use rollout_api::undo::UndoRequest;
use rollout_api::{Pool, names};
use std::rc::Rc;

impl World {
    pub fn change_spec(&mut self, name: &str, change: impl FnOnce(&mut RolloutPoolSpec)) {
        let (Some(old), Some(spec)) = (self.api.pools.get(name), self.api.specs.get(name)) else {
            return;
        };
        let mut new = RolloutPoolSpec::clone(spec);
        change(&mut new);
        if new != **spec {
            let meta = ObjectMeta {
                generation: Some(old.generation + 1),
                ..ObjectMeta::clone(&self.api.metadata[name])
            };
            self.apply_pool(name, meta, new.into());
        }
    }

    /// As another coordinator would.
    pub fn change_status(&mut self, name: &str, change: impl FnOnce(&mut rollout_api::PoolStatus)) {
        let Some(pool) = self.api.pools.get(name).map(|pool| Pool::clone(pool)) else {
            return;
        };
        let mut status = pool.status.clone();
        change(&mut status);
        self.store_pool(pool.with_status(status));
    }

    pub(crate) fn undo(&mut self, name: &str) {
        let Some(pool) = self
            .api
            .pools
            .get(name)
            .filter(|pool| pool.undone().is_none())
        else {
            return;
        };
        let last_good = pool
            .status
            .last_good_digest
            .as_ref()
            .and_then(|digest| digest.parse().ok());
        let last_good = last_good.filter(|digest| Some(digest) != pool.digest());
        if let Some((to, image)) = last_good.zip(self.api.specs[name].image.as_ref()) {
            let request =
                UndoRequest::new(to, &image.reference, clock(self.now, Default::default()));
            self.annotate_pool(name, names::UNDO, Some(&request.text));
        }
    }

    /// Sets or removes several annotations in one write.
    pub fn set_annotations(&mut self, name: &str, changes: &[(&str, Option<&str>)]) {
        self.change_metadata(name, |meta| {
            for (key, value) in changes {
                set(meta.annotations.get_or_insert_default(), key, *value);
            }
        });
    }

    pub(crate) fn annotate_pool(&mut self, name: &str, key: &str, value: Option<&str>) {
        self.change_metadata(name, |meta| {
            set(meta.annotations.get_or_insert_default(), key, value)
        });
    }

    pub(crate) fn change_metadata(&mut self, name: &str, change: impl FnOnce(&mut ObjectMeta)) {
        if self.api.pools.contains_key(name) {
            let mut meta = ObjectMeta::clone(&self.api.metadata[name]);
            change(&mut meta);
            self.apply_pool(name, meta, self.api.specs[name].clone());
        }
    }

    pub(crate) fn apply_pool(&mut self, name: &str, meta: ObjectMeta, spec: Rc<RolloutPoolSpec>) {
        let status = self
            .api
            .pools
            .get(name)
            .map(|pool| pool.status.clone())
            .unwrap_or_default();
        let mut pool = Pool::new(&meta, Ok(&spec), status);
        pool.too_new.extend(
            self.api
                .too_new
                .contains(name)
                .then(|| "drain.novelty".into()),
        );
        self.api.metadata.insert(name.into(), meta.into());
        self.api.specs.insert(name.into(), spec);
        self.store_pool(pool);
    }

    pub(crate) fn create_pool(&mut self, name: &str, selects: &str, image: Option<Image>) {
        if self.api.pools.contains_key(name) {
            return;
        }
        let mut spec = RolloutPoolSpec {
            node_selector: Setup::selector(LABEL, selects),
            ..self.setup.spec.clone()
        };
        image
            .into_iter()
            .for_each(|image| set_image(&mut spec, image));
        spec.rollout
            .depends_on
            .retain(|dependency| dependency.name != name);
        let meta = ObjectMeta {
            name: Some(name.into()),
            uid: Some(self.api.next_uid()),
            generation: Some(1),
            creation_timestamp: Some(meta::Time(clock(self.now, Default::default()))),
            ..ObjectMeta::default()
        };
        self.apply_pool(name, meta, spec.into());
    }
}

pub(crate) fn set_image(spec: &mut RolloutPoolSpec, image: Image) {
    spec.image
        .get_or_insert_with(|| Setup::image(image))
        .reference = image.reference();
}
