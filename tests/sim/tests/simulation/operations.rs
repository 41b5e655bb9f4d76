use rollout_api::crd::RebootPolicy;
use rollout_api::{Phase, Reason};
use sim::model::bootc::Bootc;
use sim::model::machine::Trouble;
use sim::model::units::operation;
use sim::{Edit, Fault, Image, POOL, Setup, World, mins, secs};

use crate::script::{Script, waves, with_spec};

fn imageless(hosts: usize, id: Option<&str>) -> Setup {
    with_spec(hosts, 1, |spec| {
        (spec.image, spec.operation) = (None, id.map(operation))
    })
}

fn runs(world: &World) -> Vec<usize> {
    world
        .machines
        .iter()
        .map(|machine| machine.started.len())
        .collect()
}

fn soft(image: Image) -> World {
    let mut setup = Setup::new(1, 1, image);
    setup.spec.disruption.reboot_policy = RebootPolicy::AllowSoftReboot;
    setup.start()
}

#[test]
fn an_operation_runs_its_unit_and_reboots_as_asked_once_for_each_id() {
    for (id, units, reboots) in [("run-1", 1, 0), ("boot-1", 0, 1), ("run-boot-1", 1, 1)] {
        let mut world = imageless(2, Some(id)).start();
        assert_eq!(waves(&mut world).len(), 2);
        world.edit(Edit::RetryPool(POOL));
        world.inject(Fault::Reboot(0));
        world.stand_still(mins(10));
        assert_eq!(
            (runs(&world), world.reboots()),
            (vec![units; 2], vec![reboots; 2]),
            "{id}"
        );
        world.edit(Edit::SetOperation(POOL, Some("run-2")));
        world.finish();
        assert_eq!(runs(&world), [units + 1; 2]);
    }
}

#[test]
fn a_node_that_is_younger_than_the_operation_leaves_it_out() {
    let mut world = imageless(2, Some("run-1")).start();
    world.edit(Edit::ReplaceMachine(1, secs(30)));
    world.pass(mins(10));
    assert_eq!((runs(&world), world.unfinished()), (vec![1, 0], None));
}

#[test]
fn an_image_and_an_operation_share_one_reboot() {
    for (image, bootc) in [
        (Image::Good, Bootc::ostree()),
        (Image::IndexOfOld, Bootc::composefs()),
    ] {
        let mut setup = Setup {
            hosts: vec![bootc],
            ..Setup::new(1, 1, image)
        };
        setup.spec.operation = Some(operation("run-boot-1"));
        let mut world = setup.start();
        world.finish();
        assert_eq!((runs(&world), world.reboots()), (vec![1], vec![1]));
    }
}

#[test]
fn a_failed_unit_keeps_its_slot_and_runs_again_only_after_a_retry() {
    let mut world = imageless(1, Some("run-boot-1")).start();
    world.inject(Fault::Trouble(0, Trouble::OperationFails, mins(2)));
    world.until_it_says("SlotsDegraded", "mend the unit");
    world.pass(mins(20));
    assert_eq!(
        (world.fault(0), runs(&world), world.reboots()),
        (Some(Reason::OperationFailed), vec![1], vec![0])
    );
    world.edit(Edit::RetryPool(POOL));
    world.finish();
    assert_eq!(runs(&world), [2]);
}

#[test]
fn a_unit_that_the_host_does_not_allow_takes_no_slot() {
    let mut world = Setup {
        policy: Default::default(),
        ..imageless(1, Some("run-1"))
    }
    .start();
    world.keep(mins(10), |world| world.slot_of(0).is_none());
    assert_eq!(world.fault(0), Some(Reason::NotAllowed));
}

#[test]
fn a_new_operation_does_not_excuse_a_failed_digest() {
    let mut world = Setup::new(3, 2, Image::NoKubelet).start();
    world.until(|world| {
        (0..3)
            .filter(|host| world.phase(*host) == Some(Phase::RolledBack))
            .count()
            == 2
    });
    world.pass(mins(1));
    world.edit(Edit::SetOperation(POOL, Some("run-1")));
    world.stand_still(mins(30));
    assert!(
        world.up_to_date().starts_with("RolloutHalted"),
        "{}",
        world.up_to_date()
    );
}

#[test]
fn requests_in_a_pool_without_an_image_reboot_each_node_once_and_in_turn() {
    let mut world = imageless(3, None).start();
    world.stand_still(mins(5));
    world.until_it_says("AllUpdated", "names no image");
    [0, 2]
        .into_iter()
        .for_each(|host| world.edit(Edit::RequestReboot(host)));
    assert_eq!(waves(&mut world).len(), 2);
    world.stand_still(mins(20));
    assert_eq!(world.reboots(), [1, 0, 1]);
}

#[test]
fn a_request_from_an_earlier_boot_node_or_pool_causes_no_reboot() {
    let changes: [fn(&mut World); 3] = [
        |world| world.inject(Fault::Reboot(0)),
        |world| world.edit(Edit::DeleteNode(0, secs(1))),
        |world| {
            world.edit(Edit::DeletePool(POOL));
            world.edit(Edit::CreatePool {
                name: POOL,
                selects: POOL,
                image: None,
            });
        },
    ];
    for change in changes {
        let mut world = imageless(1, None).start();
        world.edit(Edit::SetPaused(POOL, true));
        world.pass(mins(1));
        world.edit(Edit::RequestReboot(0));
        world.first_in(Phase::Staged);
        world.inject(Fault::KillAgent(0, secs(20)));
        change(&mut world);
        world.edit(Edit::SetPaused(POOL, false));
        world.stand_still(mins(20));
        assert_eq!(world.unfinished(), None);
    }
}

#[test]
fn a_reboot_is_soft_only_if_the_pool_allows_it_and_the_kernel_stays() {
    let full = Setup::new(1, 1, Image::Good).start();
    for (mut world, boot) in [
        (soft(Image::Good), "boot1/1"),
        (soft(Image::Rescue), "boot2/0"),
        (full, "boot2/0"),
    ] {
        world.finish();
        assert_eq!(world.machines[0].boot().name(), boot);
    }
}

#[test]
fn a_ready_condition_from_before_a_soft_reboot_is_not_health_and_the_rollback_is_a_full_one() {
    let mut world = soft(Image::NoKubelet);
    world.first_in(Phase::RolledBack);
    assert_eq!(
        (world.machines[0].boot().name(), world.reboots()),
        ("boot3/0".into(), vec![2])
    );
}

#[test]
fn a_soft_reboot_that_is_refused_leaves_no_next_root() {
    let mut world = soft(Image::Good);
    world.inject(Fault::Trouble(0, Trouble::RebootRefused, mins(2)));
    world.until(|world| world.machines[0].bootc.next_root.is_some());
    world.until(|world| world.slot_of(0).is_none());
    assert_eq!(world.machines[0].bootc.armed(), None);
}

#[test]
fn a_holder_whose_agent_did_not_come_back_from_a_soft_reboot_is_still_named_after_a_fix() {
    let mut world = soft(Image::NoAgent);
    world.until_it_says("SlotsDegraded", "n0");
    world.edit(Edit::SetImage(POOL, Image::Fixed));
    world.pass(mins(10));
    assert!(
        world.degraded().contains("HolderSilent on n0"),
        "{}",
        world.degraded()
    );
}

#[test]
fn a_canary_keeps_its_turn_if_a_retry_leaves_it_nothing_to_do() {
    let mut setup = Setup::new(2, 1, Image::IndexOfOld);
    setup
        .hosts
        .iter_mut()
        .for_each(|host| host.can_lock = false);
    setup.spec.operation = Some(operation("boot-1"));
    setup.spec.rollout.steps = vec![Setup::step(1, "20m")];
    let mut world = setup.start();
    let host = world.first_in(Phase::Rebooting);
    world.until(|world| world.machines[host].bootc.staged.is_some());
    world.inject(Fault::Reboot(host));
    world.inject(Fault::Trouble(host, Trouble::DaemonDown, mins(6)));
    world.first_in(Phase::RollingBack);
    world.edit(Edit::RetryNode(host));
    world.keep(mins(20), |world| world.reboots()[1 - host] == 0);
    world.finish();
}

#[test]
fn explain_sees_a_halt_that_a_later_node_of_that_name_has_not_answered() {
    let mut setup = Setup::new(1, 1, Image::Old);
    setup.spec.operation = Some(operation("boot-1"));
    setup.spec.rollout.failure_threshold = 1;
    let mut world = setup.start();
    world.first_in(Phase::Rebooting);
    world.inject(Fault::KillAgent(0, secs(10)));
    world.edit(Edit::DeleteNode(0, mins(1)));
    world.pass(mins(20));
    assert!(
        world.degraded().starts_with("RolloutHalted"),
        "{}",
        world.trace()
    );
    let explained = world.explained(POOL).join("\n");
    assert!(explained.contains("try this one again"), "{explained}");
    world.edit(Edit::RetryPool(POOL));
    world.finish();
}
