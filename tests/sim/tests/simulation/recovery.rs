use rollout_api::{Phase, Reason};
use sim::model::bootc::Bootc;
use sim::model::machine::{Power, Trouble};
use sim::model::workload::{App, Budget};
use sim::{Edit, Fault, Image, POOL, Setup, World, mins, secs};

use crate::script::{Script, each_state};

#[test]
fn an_agent_killed_before_or_after_any_write_finishes_clean_with_one_reboot() {
    for bootc in [Bootc::ostree(), Bootc::composefs()] {
        let states = each_state(
            Setup {
                hosts: vec![bootc],
                ..Setup::new(1, 1, Image::Good)
            },
            5,
        );
        assert!(states.len() > 100);
        for mut world in states {
            world.inject(Fault::KillAgent(0, secs(1)));
            world.pass(mins(4));
            assert_eq!(
                (world.unfinished(), world.reboots(), world.free_slots()),
                (None, vec![1], 1),
                "{}",
                world.trace()
            );
        }
    }
}

#[test]
fn an_agent_killed_at_any_step_of_a_rollback_rolls_back_once() {
    for image in [Image::NoKubelet, Image::NoNetwork] {
        for mut world in each_state(Setup::new(1, 1, image), 6) {
            world.inject(Fault::KillAgent(0, secs(1)));
            world.pass(mins(10));
            let end = (world.phase(0), world.reboots(), world.cordoned());
            assert_eq!(
                end,
                (Some(Phase::RolledBack), vec![2], 0),
                "{}",
                world.trace()
            );
        }
    }
}

#[test]
fn a_power_cut_at_any_step_ends_updated_and_clean() {
    for mut world in each_state(Setup::new(1, 1, Image::Good), 5) {
        world.inject(Fault::PowerCut(0, secs(30)));
        world.finish();
    }
}

#[test]
fn a_record_truncated_at_any_step_causes_no_reboot_until_a_retry() {
    for mut world in each_state(Setup::new(1, 1, Image::Good), 5) {
        let reboots = world.reboots();
        world.inject(Fault::TruncateRecord(0));
        world.keep(mins(20), |world| world.reboots() == reboots);
        assert_eq!(
            world.fault(0),
            Some(Reason::RecordUnreadable),
            "{}",
            world.trace()
        );
        world.edit(Edit::RetryPool(POOL));
        world.finish();
    }
}

#[test]
fn an_unreadable_report_is_degraded_until_the_agent_writes_it_again() {
    let mut world = Setup::new(1, 1, Image::Old).start();
    world.finish();
    world.inject(Fault::KillAgent(0, mins(1)));
    world.inject(Fault::CorruptReport(0));
    world.until(|world| world.degraded().contains("ReportUnreadable on n0"));
    assert!(!world.up_to_date().starts_with("AllUpdated"));
    world.finish();
}

#[test]
fn a_damaged_lease_causes_no_reboot() {
    for damage in [Edit::DamageLeaseHolder, Edit::DamageLeaseRevision] {
        let mut world = Setup {
            budget: Budget::NeverMet,
            ..Setup::new(1, 1, Image::Good)
        }
        .start();
        world.until(|world| world.cordoned() == 1);
        world.inject(Fault::KillAgent(0, secs(5)));
        world.edit(damage(world.slot_of(0).unwrap().name.clone()));
        world.edit(Edit::SetBudget(Budget::Absent));
        world.until(|world| world.degraded().contains("SlotUnreadable on n0"));
        world.until(|world| world.slot_of(0).is_none());
        assert_eq!(world.reboots(), [0]);
        world.finish();
    }
}

#[test]
fn a_node_that_returns_to_find_its_lease_gone_lifts_its_own_cordon() {
    let mut world = Setup::new(1, 1, Image::Good).start();
    world.until(|world| world.machines[0].power == Power::Off);
    world.edit(Edit::ForceDeleteLease(
        world.slot_of(0).unwrap().name.clone(),
    ));
    world.finish();
    assert_eq!(world.reboots(), [1]);
}

#[test]
fn a_rollout_under_way_completes_without_the_coordinator() {
    let mut world = Setup::new(3, 1, Image::Good).start();
    world.first_in(Phase::Draining);
    world.inject(Fault::StopCoordinator(0, mins(60)));
    world.pass(mins(20));
    assert!((0..3).all(|host| world.phase(host) == Some(Phase::UpToDate)));
    assert_eq!(
        (world.reboots(), world.cordoned(), world.free_slots()),
        (vec![1; 3], 0, 1)
    );
}

#[test]
fn a_record_from_an_earlier_boot_node_or_pool_causes_no_reboot() {
    let changes: [fn(&mut World); 3] = [
        |world| world.inject(Fault::PowerCut(0, secs(30))),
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
        let mut world = Setup::new(1, 1, Image::Good).start();
        world.until(|world| {
            world
                .slot_of(0)
                .is_some_and(|slot| slot.committed.is_some())
        });
        world.inject(Fault::StopCoordinator(0, mins(60)));
        world.inject(Fault::KillAgent(0, secs(20)));
        change(&mut world);
        world.edit(Edit::SetMaxUnavailable(
            POOL,
            k8s_openapi::apimachinery::pkg::util::intstr::IntOrString::Int(0),
        ));
        world.pass(mins(30));
        assert_eq!(
            (world.reboots(), world.cordoned()),
            (vec![0], 0),
            "{}",
            world.trace()
        );
    }
}

#[test]
fn a_restart_of_the_agent_does_not_cut_a_download_short() {
    let mut world = Setup::new(1, 1, Image::Good).start();
    world.until(|world| world.machines[0].is_downloading());
    world.inject(Fault::KillAgent(0, secs(1)));
    world.keep(secs(19), |world| world.machines[0].is_downloading());
    world.finish();
    assert_eq!(world.trace().matches("n0 downloads").count(), 1);
}

#[test]
fn a_connection_that_drops_silently_starts_no_reboot_on_cached_data() {
    let mut world = Setup {
        pods: vec![App::Database],
        ..Setup::new(1, 1, Image::Good)
    }
    .start();
    world.inject(Fault::Trouble(0, Trouble::VolumesStick, mins(60)));
    world.until(|world| world.cordoned() == 1 && world.api.workload.pods.is_empty());
    world.pass(secs(110));
    world.inject(Fault::Trouble(0, Trouble::Partition, mins(20)));
    world.keep(mins(20), |world| world.reboots() == [0]);
    world.finish();
}

#[test]
fn an_agent_whose_credentials_lapse_for_a_while_goes_on_with_its_slot() {
    let mut world = Setup {
        pods: vec![App::Database],
        ..Setup::new(1, 1, Image::Good)
    }
    .start();
    world.until(|world| world.cordoned() == 1);
    world.inject(Fault::Trouble(0, Trouble::Partition, mins(1)));
    world.until(|world| world.reboots() == [1] || world.slot_of(0).is_none());
    assert_eq!(world.reboots(), [1]);
}

#[test]
fn a_node_write_that_races_the_kubelet_is_read_past_and_loses_nothing() {
    let mut world = Setup::new(1, 1, Image::Good).start();
    world.first_in(Phase::Draining);
    for (round, value) in ["a", "b"].into_iter().cycle().take(60).enumerate() {
        world.edit(Edit::SetLabel(0, "other", value));
        assert_eq!(world.step(world.now + mins(1)), Ok(true), "round {round}");
    }
    assert!(world.trace().contains("marks=Ours -> conflict"));
    world.finish();
    assert_eq!(world.node(0).labels["other"], "b");
}
