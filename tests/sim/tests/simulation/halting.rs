use rollout_api::crd::FailurePolicy;
use rollout_api::{Phase, Reason};
use sim::model::bootc::Bootc;
use sim::model::machine::Trouble;
use sim::model::watch::Kind;
use sim::model::workload::{App, Budget};
use sim::{Edit, Fault, Image, POOL, Setup, World, mins, secs};

use crate::script::Script;

fn is_halted(world: &World) -> bool {
    world.degraded().starts_with("RolloutHalted")
}

/// Two of four nodes have rolled back.
fn halted(image: Image) -> World {
    let mut world = Setup::new(4, 2, image).start();
    world.until(|world| {
        (0..4)
            .filter(|host| world.phase(*host) == Some(Phase::RolledBack))
            .count()
            == 2
    });
    world.pass(mins(20));
    assert!(
        is_halted(&world) && world.cordoned() == 0 && world.free_slots() == 0,
        "{}",
        world.trace()
    );
    assert!(
        world
            .machines
            .iter()
            .all(|machine| machine.runs(Image::Old))
    );
    assert_eq!(world.reboots().iter().sum::<u32>(), 4);
    world
}

#[test]
fn a_bad_image_is_rolled_back_and_a_fixed_one_rolls_out_with_no_other_step() {
    for image in [Image::NoKubelet, Image::NoNetwork, Image::BadDaemonSet] {
        let mut world = halted(image);
        world.edit(Edit::SetImage(POOL, Image::Fixed));
        world.finish();
        assert_eq!(world.reboots().iter().sum::<u32>(), 8);
    }
}

#[test]
fn going_back_to_the_old_digest_after_a_rollback_needs_no_reboot() {
    let mut world = halted(Image::NoKubelet);
    let reboots = world.reboots();
    world.edit(Edit::SetImage(POOL, Image::Old));
    world.keep(mins(10), |world| world.cordoned() == 0);
    assert_eq!((world.unfinished(), world.reboots()), (None, reboots));
}

#[test]
fn a_failed_digest_is_tried_once_more_for_each_retry_and_not_for_a_change_of_target() {
    let mut setup = Setup::new(1, 1, Image::NoKubelet);
    setup.spec.rollout.failure_threshold = 5;
    let mut world = setup.start();
    world.first_in(Phase::RolledBack);
    world.edit(Edit::SetImage(POOL, Image::Old));
    world.finish();
    world.edit(Edit::SetImage(POOL, Image::NoKubelet));
    world.keep(mins(60), |world| world.reboots() == [2]);
    for (retry, reboots) in [(Edit::RetryNode(0), 4), (Edit::RetryPool(POOL), 6)] {
        world.edit(retry);
        world.pass(mins(60));
        assert_eq!(world.reboots(), [reboots]);
    }
}

#[test]
fn a_retry_works_whichever_cache_hears_of_it_last() {
    let stalls = |kind| {
        [
            Fault::StallWatch(0, kind, mins(3)),
            Fault::StallCoordinatorWatch(0, kind, mins(3)),
        ]
    };
    for stall in [Kind::Nodes, Kind::Pools, Kind::Slots]
        .into_iter()
        .flat_map(stalls)
    {
        for retry in [Edit::RetryPool(POOL), Edit::RetryNode(0)] {
            let mut setup = Setup::new(1, 1, Image::Good);
            (
                setup.spec.health.units,
                setup.spec.rollout.failure_threshold,
            ) = (vec!["storage.service".into()], 1);
            let mut world = setup.start();
            world.inject(Fault::Trouble(0, Trouble::UnitDown, mins(5)));
            world.first_in(Phase::RolledBack);
            world.inject(stall.clone());
            world.edit(retry);
            world.finish();
            assert_eq!(world.reboots(), [3]);
        }
    }
}

#[test]
fn a_halt_during_a_conflict_names_both() {
    let mut world = halted(Image::NoKubelet);
    world.edit(Edit::CreatePool {
        name: "others",
        selects: POOL,
        image: None,
    });
    world.until(|world| world.degraded().contains("NodeConflict: pool others"));
    assert!(is_halted(&world) && world.degraded().contains("HealthCheckFailed on"));
}

#[test]
fn one_degraded_holder_goes_on_two_halt_and_a_recovery_resumes() {
    let mut setup = Setup::new(20, 3, Image::Good);
    setup.spec.health.failure_policy = FailurePolicy::Hold;
    let mut world = setup.start();
    let first = world.first_in(Phase::Verifying);
    world.inject(Fault::Trouble(first, Trouble::Partition, mins(60)));
    world.until(|world| world.degraded().starts_with("NodeDegraded"));
    let updated = world.api.pools[POOL].status.updated_count;
    world.until(|world| world.api.pools[POOL].status.updated_count > updated);

    let other = |world: &World| {
        (0..20).find(|host| *host != first && world.phase(*host) == Some(Phase::Rebooting))
    };
    world.until(|world| other(world).is_some());
    let second = other(&world).unwrap();
    world.until(|world| world.machines[second].boots == 2);
    world.inject(Fault::PowerCut(second, mins(20)));
    world.until(is_halted);
    world.pass(mins(3));
    let reboots = world.reboots();
    world.keep(mins(5), |world| {
        world.free_slots() == 0 && world.reboots() == reboots
    });
    world.until(|world| !is_halted(world));

    world.finish();
}

#[test]
fn an_image_that_never_reports_is_degraded_at_the_reboot_timeout_and_keeps_its_slot() {
    for (image, timeout) in [(Image::NeverBoots, 5), (Image::NoAgent, 17)] {
        let mut setup = Setup::new(2, 1, image);
        setup.spec.health.reboot_timeout = format!("{timeout}m").as_str().into();
        let mut world = setup.start();
        let host = world.first_in(Phase::Rebooting);
        world.keep(mins(timeout) - secs(1), |world| {
            world.degraded().starts_with("Healthy")
        });
        world.pass(secs(2));
        assert!(
            world
                .degraded()
                .contains(&format!("RebootTimeout on n{host}")),
            "{}",
            world.degraded()
        );
        world.keep(mins(120), |world| {
            world.slot_of(host).is_some() && world.cordoned() == 1
        });
    }
}

#[test]
fn an_image_that_fails_after_verify_halts_the_rollout() {
    let mut world = Setup::new(12, 1, Image::Silent).start();
    world.until(is_halted);
    assert!(world.degraded().contains("FailedInProbation"));
    world.pass(mins(60));
    let reboots = world.reboots();
    assert!(
        reboots.iter().sum::<u32>() <= 6
            && world
                .machines
                .iter()
                .all(|machine| machine.runs(Image::Old)),
        "{reboots:?}"
    );
}

#[test]
fn a_pause_stops_a_drained_holder_without_the_coordinator_and_with_a_dead_watch() {
    let mut world = Setup {
        pods: vec![App::Database],
        ..Setup::new(1, 1, Image::Good)
    }
    .start();
    world.until(|world| !world.api.workload.evicted.is_empty());
    world.pass(secs(1));
    world.inject(Fault::StopCoordinator(0, mins(60)));
    world.inject(Fault::StallWatch(0, Kind::Pools, mins(60)));
    world.edit(Edit::SetPaused(POOL, true));
    world.pass(mins(10));
    assert_eq!((world.reboots(), world.cordoned()), (vec![0], 0));
}

#[test]
fn a_withdrawn_slot_starts_no_reboot() {
    let mut world = Setup {
        budget: Budget::NeverMet,
        ..Setup::new(1, 1, Image::Good)
    }
    .start();
    world.until(|world| world.cordoned() == 1);
    world.pass(secs(1));
    world.inject(Fault::StopCoordinator(0, mins(60)));
    world.inject(Fault::StallWatch(0, Kind::Slots, mins(60)));
    world.edit(Edit::DeleteLease(world.slot_of(0).unwrap().name.clone()));
    world.edit(Edit::SetBudget(Budget::Absent));
    world.pass(mins(10));
    assert_eq!(
        (world.reboots(), world.cordoned(), world.api.slots.len()),
        (vec![0], 0, 0)
    );
}

#[test]
fn a_halt_holds_without_the_coordinator() {
    let mut world = Setup::new(3, 2, Image::NoKubelet).start();
    world.change_spec(POOL, |spec| spec.rollout.failure_threshold = 1);
    world.inject(Fault::Trouble(1, Trouble::Inhibitor, mins(10)));
    world.inject(Fault::Trouble(2, Trouble::Inhibitor, mins(10)));
    world.first_in(Phase::Draining);
    world.inject(Fault::StopCoordinator(0, mins(120)));
    world.pass(mins(60));
    assert_eq!((world.reboots(), world.free_slots()), (vec![2, 0, 0], 1));
    assert_eq!(world.fault(0), Some(Reason::HealthCheckFailed));
}

/// Chance comes here only once in some 2,000 seeds.
#[test]
fn a_halt_outlasts_the_exclusion_of_a_node_that_has_gone_back() {
    let mut world = halted(Image::NoKubelet);
    let host = world.first_in(Phase::RolledBack);
    world.until(|world| world.cordoned() == 0);
    world.edit(Edit::SetExcluded(host, true));
    world.stand_still(mins(20));
    assert!(is_halted(&world));
    assert!(
        world
            .reached
            .has(sim::milestone::Milestone::HaltOutlastedRelease)
    );
}

#[test]
fn a_holder_that_is_given_up_before_its_reboot_leaves_no_failure() {
    let mut setup = Setup::new(1, 1, Image::Good);
    setup.hosts = vec![Bootc::composefs()];
    let mut world = setup.start();
    world.inject(Fault::Trouble(0, Trouble::RebootRefused, mins(60)));
    let failures = |world: &World| {
        let history = world.api.pools[POOL].status.history.iter();
        history.map(|rollout| rollout.failed.len()).sum::<usize>()
    };
    world.until(|world| failures(world) == 1);
    world.edit(Edit::SetExcluded(0, true));
    world.inject(Fault::StallCoordinatorWatch(0, Kind::Nodes, secs(10)));
    world.pass(mins(1));
    assert_eq!((failures(&world), world.reboots()), (0, vec![0]));
}

#[test]
fn a_lost_ledger_still_knows_the_failed_node_when_that_is_back() {
    let mut setup = Setup::new(3, 1, Image::NoKubelet);
    setup.spec.rollout.failure_threshold = 1;
    let mut world = setup.start();
    let failed = |world: &World| {
        let history = &world.api.pools[POOL].status.history;
        Vec::from_iter(history.iter().flat_map(|rollout| rollout.failed.clone()))
    };
    world.until(|world| !failed(world).is_empty());
    assert!(!failed(&world)[0].recovered);
    world.inject(Fault::StopCoordinator(0, secs(5)));
    world.api.ledgers.clear();
    let host = world.first_in(Phase::RollingBack);
    world.edit(Edit::SetImage(POOL, Image::Old));
    world.finish();
    world.edit(Edit::SetExcluded(host, true));
    world.pass(mins(1));
    world.edit(Edit::SetImage(POOL, Image::NoKubelet));
    world.stand_still(mins(30));
}

#[test]
fn a_lost_ledger_does_not_take_a_node_that_never_ran_the_image_for_proof() {
    let mut setup = Setup::new(2, 1, Image::Good);
    setup.spec.rollout.failure_threshold = 1;
    let mut world = setup.start();
    let host = world.first_in(Phase::Draining);
    world.until(|world| world.api.slots.values().any(|it| it.committed.is_some()));
    world.inject(Fault::KillAgent(host, mins(20)));
    world.until(is_halted);
    world.edit(Edit::SetPaused(POOL, true));
    world.pass(mins(1));
    world.inject(Fault::StopCoordinator(0, secs(5)));
    world.api.ledgers.clear();
    world.keep(mins(30), |world| {
        let history = &world.api.pools[POOL].status.history;
        history[0].failed.iter().all(|failed| !failed.recovered)
    });
    assert_eq!(world.reboots(), [0, 0]);
}
