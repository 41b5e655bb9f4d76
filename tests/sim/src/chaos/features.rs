//! The optional parts of a pool and of a host, and what people do with them.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use rollout_api::crd::{
    Dependency, NotReadyNodes, OnHalt, RebootPolicy, SecretRef, SharedLimit, SignaturePolicy,
    StepSpec, TagPolicy,
};

use super::menu::Menu;
use crate::model::units::{operation, with_hooks};
use crate::{
    CONTROL_PLANE, Edit, Fault, GROUP, Image, LABEL, OTHER_POOL, POOL, Setup, World, ZONE,
};

const OPERATIONS: [&str; 5] = ["run-1", "run-2", "boot-1", "run-boot-1", "run-boot-2"];
const ZONES: [&str; 3] = ["a", "b", "b"];

impl Menu {
    /// Some runs have none of them, most a few, and some many.
    pub(super) fn add_features(&mut self, setup: &mut Setup) {
        let share = self.pick([0.0, 0.15, 0.15, 0.3, 0.5]);
        let [
            control_plane,
            zones,
            dependency,
            steps,
            windows,
            gate,
            blocking,
            ignores_not_ready,
            rest @ ..,
        ] = [(); 15].map(|()| self.rng.f64() < share);
        let [tag, secret, signed, soft, hooks, operates, imageless] = rest;
        for host in 0..setup.hosts.len() {
            setup
                .labels
                .extend((control_plane && !self.one_in(3)).then_some((host, CONTROL_PLANE, "")));
            setup
                .labels
                .extend((zones && !self.one_in(6)).then(|| (host, ZONE, self.pick(ZONES))));
            let is_elsewhere = if dependency {
                host == 0
            } else {
                control_plane && self.one_in(4)
            };
            setup
                .labels
                .extend(is_elsewhere.then_some((host, LABEL, OTHER_POOL)));
        }

        let rules = &mut setup.spec.rollout;
        rules.topology_key = zones.then(|| ZONE.into());
        rules.depends_on.extend(dependency.then(|| Dependency {
            name: OTHER_POOL.into(),
            same_image: self.rng.bool(),
            soak: None,
        }));
        if steps {
            rules.steps.push(Setup::step(
                self.pick([1, 1, 2]),
                self.pick(["0s", "1m", "5m"]),
            ));
            let most = StepSpec {
                updated_nodes: IntOrString::String("75%".into()),
                ..Setup::step(0, "1m")
            };
            rules.steps.extend(self.one_in(3).then_some(most));
        }
        rules
            .steps
            .iter_mut()
            .for_each(|step| step.approval = self.one_in(4).then_some(true));
        let [order, shared, steers] = [(); 3].map(|()| self.rng.f64() < share);
        for host in 0..setup.hosts.len() {
            setup
                .labels
                .extend((order && self.rng.bool()).then(|| (host, GROUP, self.pick(["1", "2"]))));
            setup.labels.extend(
                (shared && !dependency && self.rng.bool()).then_some((host, LABEL, OTHER_POOL)),
            );
        }
        rules.order.extend(
            ["1", "2"]
                .into_iter()
                .filter(|_| order)
                .map(|group| Setup::selector(GROUP, group)),
        );
        rules.shared_limit = shared.then(|| SharedLimit {
            name: "storage".into(),
            max_unavailable: self.pick([1, 1, 2]),
        });
        rules.steer_pods = steers.then_some(true);
        if windows {
            // A run begins at 08:00. The long ones are for the clocks that are hours wrong.
            let first = Setup::window("05:00", self.pick(["08:00", "08:02", "08:03"]));
            rules.windows = vec![
                first,
                Setup::window("08:06", "08:08"),
                Setup::window("08:15", "20:00"),
            ];
        }
        rules.gates.extend(gate.then(Setup::gate));
        rules
            .gates
            .iter_mut()
            .for_each(|gate| gate.fail_after = self.rng.bool().then(|| "1m".into()));
        rules.on_halt = self.one_in(4).then_some(OnHalt::Undo);
        rules.failure_rate = self.one_in(6).then(|| self.pick(["30%", "60%"]).into());
        rules.probation = self
            .pick([None, None, Some("0s"), Some("2m")])
            .map(Into::into);
        let blockers = ["Job", "Finished", "Bare"].into_iter().filter(|_| blocking);
        rules
            .blocking_pod_selectors
            .extend(blockers.map(|app| Setup::selector("app", app)));
        rules.not_ready_nodes = if ignores_not_ready {
            NotReadyNodes::Ignore
        } else {
            NotReadyNodes::default()
        };

        (setup.has_gpus, setup.may_list_pods) = (self.one_in(3), !self.one_in(10));
        let spec = &mut setup.spec;
        spec.health
            .conditions
            .extend(self.one_in(4).then(Setup::condition));
        if let Some(image) = &mut spec.image {
            image.tag_policy = self.pick([TagPolicy::Pin, TagPolicy::Follow, TagPolicy::Follow]);
            image.poll_interval = self.pick(["1m", "5m"]).into();
            image.signature_policy = if signed {
                SignaturePolicy::Required
            } else {
                SignaturePolicy::HostDefault
            };
            if tag {
                image.reference = Image::tag();
            }
        }
        spec.pull_secret_ref = secret.then(|| SecretRef {
            name: "os-pull".into(),
        });
        spec.disruption.reboot_policy = if soft {
            RebootPolicy::AllowSoftReboot
        } else {
            RebootPolicy::RebootOnly
        };
        spec.operation = operates.then(|| operation(self.pick(OPERATIONS)));
        spec.image.take_if(|_| imageless && self.one_in(3));
        if hooks {
            setup.policy = with_hooks(setup.policy.clone());
        }
        if self.one_in(30) {
            setup.policy.allowed_operations.clear();
        }
        setup.policy.allowed_repositories = self
            .one_in(100)
            .then(|| vec!["elsewhere.example/os".into()]);
    }

    pub(super) fn strike_features(&mut self, choice: u64, host: usize, world: &mut World) {
        let (pool, lasts) = (self.pick([POOL, POOL, POOL, OTHER_POOL]), self.lasting());
        let stored = world.api.pools.get(pool);
        let target = stored
            .and_then(|pool| Image::of(pool.digest()?))
            .unwrap_or(Image::Good);
        let edit = match choice % 30 {
            0..=2 => Edit::MoveTag(self.image()),
            3 => Edit::UseTag(pool),
            4 => Edit::RemoveImage(pool),
            5..=8 => Edit::SetOperation(
                pool,
                Some(self.pick(OPERATIONS)).filter(|_| !self.one_in(5)),
            ),
            9..=11 => Edit::RequestReboot(host),
            12 => Edit::SetSignatureRequired(pool, self.rng.bool()),
            13 => Edit::SetNewerField(pool, !world.api.too_new.contains(pool)),
            14 => Edit::SetPausedAnnotation(
                pool,
                !stored.is_some_and(|pool| pool.paused_by_annotation),
            ),
            15..=16 => Edit::Expedite(pool, self.pick([target, target, Image::Fixed]), lasts),
            17 => Edit::SetPullSecret(!world.outside.has_secret),
            18..=19 => Edit::SetGateFiring(!world.outside.is_gate_firing),
            20 => Edit::SetZone(host, self.pick(ZONES)),
            21 => Edit::SetControlPlane(
                host,
                !world.machines[host].labels.contains_key(CONTROL_PLANE),
            ),
            22..=24 => Edit::SetHold(
                host,
                world
                    .api
                    .node(host)
                    .is_some_and(|node| node.hold().is_none()),
            ),
            25..=27 => Edit::Undo(pool),
            _ => return world.inject(Fault::SilenceLookups(lasts)),
        };
        world.edit(edit);
    }
}
