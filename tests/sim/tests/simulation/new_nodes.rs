//! Nodes that register with the taint of a new node.

use rollout_api::crd::{Dependency, FreezeSpec, RolloutPoolSpec, SharedLimit};
use rollout_api::{Phase, Reason};
use sim::model::workload::App;
use sim::{Edit, Fault, Image, OTHER_POOL, POOL, Setup, World, mins, secs};

use crate::script::{Script, expect, is_stalled, on, with_spec};

const SERVING: usize = 2;

/// Two members with one slot, and `spare` machines that are off. The pool is done with a good image.
fn pool_with_spares(spare: usize, change: impl FnOnce(&mut RolloutPoolSpec)) -> World {
    done_and_short_of(with_spec(SERVING + spare, 1, change))
}

fn done_and_short_of(mut setup: Setup) -> World {
    let spare = SERVING..setup.hosts.len();
    setup.spec.rollout.windows = vec![Setup::window("08:00", "10:00")];
    let mut world = setup.start();
    for host in spare {
        world.edit(Edit::ReplaceMachine(host, mins(100_000)));
    }
    world.until(|world| world.unjudged().is_none());
    world.pass(mins(125) - world.now);
    world
}

fn join(world: &mut World, host: usize) {
    world.edit(Edit::JoinAsNew(host, secs(5)));
}

/// What the coordinator said when it lifted the taint.
#[track_caller]
fn admitted(world: &mut World, host: usize) -> String {
    world.until(|world| world.machines[host].admitted.is_some());
    assert!(!world.node(host).is_new());
    world.machines[host].admitted.clone().unwrap_or_default()
}

fn serves_while_stale(world: &World, host: usize) -> bool {
    let mut pods = world.api.workload.on(host);
    !world.machines[host].runs(Image::Good) && pods.any(|placed| placed.app == App::Web)
}

#[test]
fn ten_join_while_the_window_is_shut_and_none_serves_before_it_is_updated() {
    let mut world = pool_with_spares(10, |spec| {
        spec.rollout.gates = vec![Setup::gate()];
        spec.rollout.topology_key = Some("zone".into());
        spec.rollout.shared_limit = Some(SharedLimit {
            name: "all".into(),
            max_unavailable: 1,
        });
    });
    world.edit(Edit::SetGateFiring(true));
    let joining = Vec::from_iter(SERVING..SERVING + 10);
    for few in joining.chunks(4) {
        few.iter().for_each(|host| join(&mut world, *host));
        world.until(|world| world.cordoned() == few.len());
        assert!(world.up_to_date().contains("New nodes take no pod"));
        for &host in few {
            assert!(admitted(&mut world, host).contains("is up to date"));
            assert!(world.machines[host].runs(Image::Good));
        }
    }
    world.finish();
    assert_eq!(world.reboots(), [1; SERVING + 10]);
    world.until(|world| world.api.slots.is_empty());
}

#[test]
fn serving_nodes_that_get_the_taint_keep_to_the_window() {
    for crowd in [rollout_api::pace::LARGE_POOL, 0] {
        let shut = vec![Setup::window("20:00", "22:00")];
        let setup = with_spec(SERVING, 1, |spec| spec.rollout.windows = shut);
        let mut world = Setup { crowd, ..setup }.start();
        world.until(|world| (0..SERVING).all(|host| world.phase(host) == Some(Phase::Staged)));
        let serves = |host: &usize| world.api.workload.on(*host).any(|it| it.app == App::Web);
        let serving = Vec::from_iter((0..SERVING).filter(serves));
        assert!(!serving.is_empty());
        for &host in &serving {
            world.edit(Edit::TaintAsNew(host));
        }
        for &host in &serving {
            let said = admitted(&mut world, host);
            assert!(said.contains("runs a workload's pod already"), "{said}");
        }
        world.stand_still(mins(30));
        assert_eq!(world.reboots(), [0; SERVING]);
    }
}

#[test]
fn a_new_node_neither_waits_for_a_rollout_nor_holds_it_up() {
    let mut world = with_spec(4, 1, |_| ()).start();
    world.edit(Edit::ReplaceMachine(3, mins(100_000)));
    world.first_in(Phase::Staging);
    join(&mut world, 3);
    world.until(|world| world.cordoned() == 2);
    world.finish();
    assert!(admitted(&mut world, 3).contains("is up to date"));
}

#[test]
fn each_thing_that_keeps_the_target_from_a_new_node_lifts_its_taint_and_is_named() {
    type Case = (fn(&mut World), &'static str);
    let cases: [Case; 9] = [
        (|world| world.edit(Edit::SetPaused(POOL, true)), "paused"),
        (
            |world| world.edit(Edit::SetValid(POOL, false)),
            "The spec is invalid",
        ),
        (
            |world| world.edit(Edit::DeletePool(POOL)),
            "no pool selects it",
        ),
        (
            |world| world.edit(Edit::SetImage(POOL, Image::NotInRegistry)),
            "StagingFailed",
        ),
        (
            |world| world.edit(Edit::SetControlPlane(SERVING, true)),
            "control-plane node",
        ),
        (
            |world| {
                world.change_spec(POOL, |spec| spec.rollout.steps = vec![Setup::step(1, "1h")]);
                world.edit(Edit::SetImage(POOL, Image::Fixed));
            },
            "has not passed its steps",
        ),
        (
            |world| {
                world.edit(Edit::CreatePool {
                    name: OTHER_POOL,
                    selects: OTHER_POOL,
                    image: Some(Image::Fixed),
                });
                let dependency = Dependency {
                    name: OTHER_POOL.into(),
                    same_image: true,
                    soak: None,
                };
                world.change_spec(POOL, |spec| spec.rollout.depends_on = vec![dependency]);
                world.edit(Edit::SetImage(POOL, Image::Rescue));
            },
            "pool others",
        ),
        (
            |world| {
                world.change_spec(POOL, |spec| spec.rollout.freezes = vec![all_of_2027()]);
                world.edit(Edit::SetImage(POOL, Image::Fixed));
            },
            "A freeze lasts",
        ),
        (
            |world| {
                world.edit(Edit::Expedite(POOL, Image::NoKubelet, mins(60)));
                world.change_spec(POOL, |spec| spec.rollout.failure_threshold = 1);
                world.edit(Edit::SetImage(POOL, Image::NoKubelet));
                world.until(is_stalled);
            },
            "halted",
        ),
    ];
    for (prepare, words) in cases {
        let mut world = pool_with_spares(1, |_| ());
        prepare(&mut world);
        let joined_at = world.now;
        join(&mut world, SERVING);
        let said = admitted(&mut world, SERVING);
        assert!(
            said.contains("on the image that it has") && said.contains(words),
            "{said}"
        );
        assert!(world.now < joined_at + mins(2), "{said}");
        assert_eq!(world.machines[SERVING].reboots, 0);
    }
}

fn all_of_2027() -> FreezeSpec {
    FreezeSpec {
        from: "2027-01-01".into(),
        until: "2027-12-31".into(),
        time_zone: "UTC".into(),
    }
}

#[test]
fn in_a_freeze_and_behind_another_pool_a_new_node_takes_the_image_that_the_others_run() {
    let mut world = pool_with_spares(1, |_| ());
    world.edit(Edit::CreatePool {
        name: OTHER_POOL,
        selects: OTHER_POOL,
        image: Some(Image::Fixed),
    });
    crate::aging::set_soak(&mut world, "1h");
    world.change_spec(POOL, |spec| spec.rollout.freezes = vec![all_of_2027()]);
    join(&mut world, SERVING);
    assert!(admitted(&mut world, SERVING).contains("is up to date"));
}

#[test]
fn a_new_node_whose_agent_never_reports_or_stops_is_not_left_tainted() {
    let mut world = pool_with_spares(2, |_| ());
    for host in [SERVING, SERVING + 1] {
        join(&mut world, host);
    }
    world.until(|world| world.api.node(SERVING).is_some());
    world.inject(Fault::StopAgent(SERVING));
    world.until(|world| world.phase(SERVING + 1) == Some(Phase::Staging));
    world.inject(Fault::StopAgent(SERVING + 1));
    assert!(admitted(&mut world, SERVING).contains("no agent has reported from it within 2m"));
    assert!(admitted(&mut world, SERVING + 1).contains("not been updated within 15m"));
    world.until(|world| world.api.slots.is_empty());
}

#[test]
fn new_nodes_that_fail_go_back_and_serve_and_then_take_the_fix_within_the_budget() {
    let mut world = pool_with_spares(3, |_| ());
    world.edit(Edit::SetImage(POOL, Image::NoKubelet));
    let joining = SERVING..SERVING + 3;
    joining.clone().for_each(|host| join(&mut world, host));
    for host in joining.clone() {
        assert!(admitted(&mut world, host).contains("on the image that it has"));
        world.until(|world| world.phase(host) == Some(Phase::RolledBack));
        assert_eq!(world.fault(host), Some(Reason::HealthCheckFailed));
    }
    world.until(|world| is_stalled(world) && world.cordoned() == 0);
    assert_eq!(on(&world, Image::NoKubelet), 0);
    world.edit(Edit::SetImage(POOL, Image::Fixed));
    world.edit(Edit::Expedite(POOL, Image::Fixed, mins(200)));
    let result = world.run_until(mins(120), |world| {
        world.unfinished().is_none() || world.cordoned() > 1
    });
    expect(&world, result, true, "the fix never arrived");
    assert_eq!(on(&world, Image::Fixed), SERVING + 3, "{}", world.trace());
}

#[test]
fn whenever_the_coordinator_or_a_new_node_falters_it_ends_updated_and_untainted() {
    for seed in 0..40 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut setup = with_spec(SERVING + 3, 1, |_| ());
        setup.seed = Some(seed);
        let mut world = done_and_short_of(setup);
        let joining = SERVING..SERVING + 3;
        joining.clone().for_each(|host| join(&mut world, host));
        for _ in 0..3 {
            world.keep(secs(rng.u64(5..60)), |world| {
                !joining.clone().any(|host| serves_while_stale(world, host))
            });
            let host = rng.usize(joining.clone());
            world.inject(match rng.u8(..3) {
                0 => Fault::StopCoordinator(0, secs(rng.u64(1..60))),
                1 => Fault::KillAgent(host, secs(rng.u64(1..15))),
                _ => Fault::StopApi(secs(rng.u64(1..10))),
            });
        }
        for host in joining.clone() {
            let said = admitted(&mut world, host);
            assert!(
                said.contains("is up to date"),
                "{}seed {seed}: {said}",
                world.trace()
            );
        }
        world.finish();
    }
}

#[test]
fn a_new_node_that_is_the_first_on_an_image_is_judged_against_how_things_stood_before() {
    let mut world = pool_with_spares(1, |_| ());
    world.edit(Edit::SetImage(POOL, Image::BadDaemonSet));
    world.pass(mins(1));
    join(&mut world, SERVING);
    world.until(is_stalled);
    assert!(!world.api.pools[POOL].verdict().unwrap().judged);
    world.until(|world| on(world, Image::BadDaemonSet) == 0);
}
