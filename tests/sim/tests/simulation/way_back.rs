//! Hosts with GRUB. The checks try a reset after each of their writes.

use rollout_api::crd::FailurePolicy;
use rollout_api::report::Layer;
use rollout_api::status::STALLED;
use rollout_api::{Phase, Reason};
use sim::model::bootc::Bootc;
use sim::model::machine::Trouble;
use sim::{Edit, Fault, Image, POOL, Setup, World, mins, secs};

use crate::scenes::Scene;
use crate::script::{Script, condition, each_state};

fn guarded(hosts: usize, image: Image) -> Setup {
    Setup {
        hosts: vec![
            Bootc {
                rollback: Some(Image::NeverBoots),
                ..Bootc::guarded()
            };
            hosts
        ],
        ..Setup::new(hosts, 1, image)
    }
}

fn uninspected(image: Image) -> Setup {
    let mut setup = guarded(1, image);
    setup.spec.image.as_mut().expect("an image").inspect = Some(false);
    setup
}

#[track_caller]
fn ends_back(world: &mut World, reason: Reason) {
    world.until(|world| world.phase(0) == Some(Phase::RolledBack) && world.cordoned() == 0);
    assert!(world.machines[0].runs(Image::Old) && world.machines[0].bootc.armed().is_none());
    world.until(|world| world.degraded().contains(&format!("{reason} on n0")));
    world.stand_still(mins(60));
}

#[test]
fn an_unfit_image_costs_no_slot_and_stalls_the_pool() {
    let mut world = guarded(2, Image::NoAgent).start();
    world.stand_still(mins(30));
    assert!(
        world.degraded().contains("masks bootc-rollout.service"),
        "{}",
        world.degraded()
    );
    assert!(
        world.api.pools[POOL]
            .status
            .condition(STALLED)
            .is_some_and(|it| it.status == "True")
    );
    world.edit(Edit::SetImage(POOL, Image::Good));
    world.judge();
    assert!(condition(&world, POOL, STALLED).starts_with("AllUpdated"));
}

#[test]
fn an_image_that_does_not_come_up_has_two_tries_with_or_without_a_soft_reboot() {
    for image in [Image::NeverBoots, Image::NoAgent] {
        for policy in [
            Default::default(),
            rollout_api::crd::RebootPolicy::AllowSoftReboot,
        ] {
            let mut setup = uninspected(image);
            setup.spec.disruption.reboot_policy = policy;
            let mut world = setup.start();
            ends_back(&mut world, Reason::BootFailed);
            assert_eq!(world.reboots(), [2]);
        }
    }
}

#[test]
fn the_timer_leads_back_from_an_image_whose_bootc_fails() {
    ends_back(
        &mut guarded(1, Image::NoStatus).start(),
        Reason::BootcUnavailable,
    );
}

#[test]
fn the_agent_s_own_rollback_is_only_a_reboot() {
    let mut world = guarded(1, Image::NoKubelet).start();
    world.first_in(Phase::Verifying);
    world.inject(Fault::Trouble(0, Trouble::BootUnwritable, mins(3)));
    ends_back(&mut world, Reason::HealthCheckFailed);
    assert_eq!(world.reboots(), [2]);
}

#[test]
fn a_good_image_outlasts_a_power_cut_or_a_reboot_at_any_moment() {
    let is_arming = |world: &World| world.machines[0].bootc.guard != Default::default();
    let states = Vec::from_iter(
        each_state(guarded(1, Image::Good), 5)
            .into_iter()
            .filter(is_arming),
    );
    assert!(states.len() > 20);
    for state in states {
        for fault in [
            Fault::PowerCut(0, secs(20)),
            Fault::PowerCut(0, mins(20)),
            Fault::Reboot(0),
        ] {
            let mut world = state.clone();
            world.inject(fault);
            world.finish();
        }
    }
}

#[test]
fn a_slow_verify_outlasts_the_timer_and_a_later_reboot_keeps_the_image() {
    let mut setup = guarded(1, Image::Good);
    (setup.spec.health.reboot_timeout, setup.spec.health.units) =
        ("1m".into(), vec!["storage.service".into()]);
    let mut world = setup.start();
    world.first_in(Phase::Verifying);
    world.inject(Fault::Trouble(0, Trouble::UnitDown, secs(110)));
    world.finish();
    world.pass(mins(7 * 24 * 60));
    world.inject(Fault::Reboot(0));
    world.pass(mins(60));
    assert_eq!((world.machines[0].boots, world.unfinished()), (3, None));
}

#[test]
fn a_guard_that_cannot_be_armed_costs_no_reboot() {
    let mut world = guarded(1, Image::Good).start();
    world.inject(Fault::Trouble(0, Trouble::BootUnwritable, mins(4)));
    world.until(|world| world.fault(0) == Some(Reason::GuardFailed) && world.cordoned() == 0);
    assert_eq!(world.reboots(), [0]);
    world.finish();
}

#[test]
fn the_report_says_what_protects_the_node_and_why_the_rest_does_not() {
    let mut holding = guarded(1, Image::Good);
    holding.spec.health.failure_policy = FailurePolicy::Hold;
    for (setup, layers, why) in [
        (
            guarded(1, Image::Good),
            vec![Layer::Inspection, Layer::Timer, Layer::OneTry],
            "",
        ),
        (
            uninspected(Image::Good),
            vec![Layer::Timer, Layer::OneTry],
            "image.inspect",
        ),
        (
            guarded(1, Image::Fixed),
            vec![Layer::Inspection],
            "no agent that can disarm",
        ),
        (holding, vec![Layer::Inspection], "Hold"),
        (Setup::new(1, 1, Image::Good), vec![], "ostree"),
    ] {
        let mut world = setup.start();
        world.first_in(Phase::Draining);
        let report = world.node(0).report.get().unwrap().clone();
        assert_eq!(
            (report.layers, report.unprotected.is_some()),
            (layers, !why.is_empty())
        );
        assert!(report.unprotected.unwrap_or_default().contains(why));
        world.finish();
    }
}

#[test]
fn a_node_that_dies_after_an_inspection_is_to_be_repaired_and_not_given_another_image() {
    let mut world = guarded(1, Image::NoAgent).start();
    world.until(|world| world.degraded().contains("another image"));
    world.inject(Fault::Die(0));
    world.until(|world| {
        let said = world.degraded().to_lowercase();
        said.contains("repair the node") && !said.contains("set another")
    });
}

#[test]
fn a_healthy_node_stays_cordoned_and_calm_until_it_can_disarm() {
    let mut world = guarded(1, Image::Good).start();
    world.first_in(Phase::Verifying);
    world.inject(Fault::Trouble(0, Trouble::BootUnwritable, secs(90)));
    world.keep(secs(89), |world| world.cordoned() == 1);
    world.finish();
    assert_eq!(world.machines[0].boots, 2);
}
