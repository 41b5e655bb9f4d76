//! What keeps a node from its trial. The pool is then stalled, and says why.

use rollout_api::crd::FailurePolicy;
use rollout_api::status::Stage;
use sim::model::machine::{Disk, Trouble};
use sim::model::workload::{App, Budget};
use sim::{CONTROL_PLANE, Edit, Fault, Image, POOL, Setup, World, mins, secs};

use crate::scenes::{FOR_GOOD, Scene, one_in_doubt, one_updated, pinned, sorted_reboots, verdict};
use crate::script::{Script, is_stalled};

/// The pool stalls with `words` for as long as the obstacle stands, and then has its trial.
#[track_caller]
fn stalls_until(mut world: World, words: &str, removal: Edit) {
    world.resume();
    world.stall_in_doubt(words);
    world.edit(removal);
    world.judge();
    assert_eq!(world.reboots().iter().max(), Some(&3), "{}", world.trace());
}

#[test]
fn under_hold_no_node_goes_back_and_a_retry_accepts_how_things_stand() {
    let mut setup = pinned(3, Image::BadApp);
    setup.spec.health.failure_policy = FailurePolicy::Hold;
    let mut world = setup.start();
    world.stall_in_doubt("health.failurePolicy is Hold");
    assert_eq!(sorted_reboots(&world), [0, 0, 1]);
    assert!(
        world
            .explained(POOL)
            .concat()
            .contains("if the image is not the cause")
    );
    world.edit(Edit::RetryPool(POOL));
    // That accepts one node's trouble, and not the next one's.
    world.until(|world| sorted_reboots(world) == [0, 1, 1]);
    world.stall_in_doubt("health.failurePolicy is Hold");
}

#[test]
fn a_node_that_cannot_be_reached_stalls_the_pool_until_it_is_back() {
    let (mut world, host) = one_updated(pinned(3, Image::Good));
    world.inject(Fault::Trouble(host, Trouble::Partition, mins(45)));
    world.until_doubt(Stage::Failing);
    world.resume();
    world.stall_in_doubt("cannot be reached");
    world.judge();
    world.assert_cost_nothing(Image::Good);
}

#[test]
fn a_hold_keeps_its_node_from_a_trial() {
    let (mut world, host) = one_in_doubt(pinned(3, Image::Good));
    world.edit(Edit::SetHold(host, true));
    stalls_until(world, "it is on hold", Edit::SetHold(host, false));
}

#[test]
fn a_bare_or_blocking_pod_keeps_its_node_from_a_trial() {
    for app in [App::Bare, App::LastToGo] {
        let mut setup = pinned(3, Image::Good);
        setup.spec.rollout.blocking_pod_selectors = vec![Setup::selector("app", "LastToGo")];
        let (mut world, host) = one_in_doubt(setup);
        world.edit(Edit::StartPod(app, host));
        let name = world.api.workload.pods.last().unwrap().pod.id.to_string();
        world.resume();
        world.stall_in_doubt(&name);
        world.edit(Edit::DeletePod(name));
        world.until_doubt(Stage::OnTrial);
    }
}

#[test]
fn a_budget_of_pods_that_are_well_keeps_their_node_from_a_trial() {
    let (mut world, host) = one_updated(pinned(3, Image::Good));
    world.edit(Edit::StartPod(App::Web, host));
    world.edit(Edit::SetBudget(Budget::NeverMet));
    world.inject(Fault::Trouble(host, Trouble::DaemonDown, FOR_GOOD));
    world.pass(secs(5));
    world.resume();
    world.until(|world| world.up_to_date().contains("cannot go back for a trial"));
    assert!(is_stalled(&world) && world.up_to_date().contains("disruption budget"));
    world.keep(mins(30), |world| sorted_reboots(world) == [0, 0, 1]);
}

#[test]
fn the_quorum_of_the_control_plane_keeps_a_server_from_a_trial() {
    let mut setup = pinned(3, Image::Good);
    setup.labels = (0..3).map(|host| (host, CONTROL_PLANE, "")).collect();
    let (mut world, host) = one_in_doubt(setup);
    world.outside.dead_etcd = Some((host + 1) % 3);
    world.resume();
    world.stall_in_doubt("the control plane cannot do without it");
    world.outside.dead_etcd = None;
    world.judge();
    assert_eq!(sorted_reboots(&world), [1, 1, 3]);
}

#[test]
fn a_node_whose_old_image_has_no_agent_that_knows_trials_stays() {
    let (mut world, host) = one_in_doubt(pinned(3, Image::Good));
    world.inject(Fault::KillAgent(host, secs(1)));
    let mut record = world.machines[host].disk.read().unwrap();
    record.probation.as_mut().unwrap().before.knew_trials = false;
    world.machines[host].disk = Disk::Whole(record.into());
    world.resume();
    world.stall_in_doubt("no agent that knows trials");
    assert_eq!(sorted_reboots(&world), [0, 0, 1]);
    world.edit(Edit::RetryPool(POOL));
    world.pass(secs(1));
    world.acquit();
    world.assert_cost_nothing(Image::Good);
}

#[test]
fn an_agent_that_has_stopped_is_named() {
    let (mut world, host) = one_in_doubt(pinned(3, Image::Good));
    world.inject(Fault::StopAgent(host));
    stalls_until(world, "its agent does not answer", Edit::StartAgent(host));
}

#[test]
fn the_trial_goes_to_another_node_with_the_trouble_if_the_first_cannot_have_it() {
    let mut world = pinned(2, Image::Good).start();
    world.finish();
    world.edit(Edit::StartPod(App::Bare, 0));
    world.inject(Fault::BreakApp(App::Pinned, FOR_GOOD));
    world.until_doubt(Stage::OnTrial);
    assert_eq!(verdict(&world).trial.unwrap().node, "n1");
    world.judge();
    assert_eq!(world.reboots(), [1, 3]);
}
