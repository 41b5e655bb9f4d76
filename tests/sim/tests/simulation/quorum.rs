//! The control plane's turn needs a healthy majority.

use rollout_api::{Phase, Reason};
use sim::{CONTROL_PLANE, Edit, Fault, Image, POOL, Setup, World, mins, secs};

use crate::script::{Script, is_stalled, waves};

/// All hosts are servers, and the pool is paused.
fn servers(hosts: usize) -> World {
    let labels = (0..hosts).map(|host| (host, CONTROL_PLANE, "")).collect();
    let mut world = Setup {
        labels,
        ..Setup::new(hosts, 3, Image::Good)
    }
    .start();
    world.edit(Edit::SetPaused(POOL, true));
    world
}

fn kill(world: &mut World, host: usize) {
    world.inject(Fault::Die(host));
    world.until(|world| !world.node(host).ready);
}

#[test]
fn a_dead_server_of_three_stops_the_others_also_when_it_is_excluded_and_nobody_advises_that() {
    let mut world = servers(3);
    kill(&mut world, 2);
    world.edit(Edit::SetPaused(POOL, false));
    world.until_it_says("WaitingForControlPlane", "n2 (NotReady)");
    world.stand_still(mins(70));
    let advice = world.up_to_date();
    assert!(
        is_stalled(&world) && advice.contains("remove its member from etcd"),
        "{advice}"
    );
    assert!(!advice.contains("exclude"), "{advice}");

    world.edit(Edit::SetExcluded(2, true));
    world.stand_still(mins(70));
    assert!(
        world.up_to_date().contains("n2 (NotReady)"),
        "{}",
        world.up_to_date()
    );

    world.edit(Edit::DeleteNode(2, mins(6000)));
    world.until(|world| world.reboots() == [1, 1, 0]);
}

#[test]
fn a_ready_server_whose_etcd_is_dead_stops_the_others_and_may_go_itself() {
    let mut world = servers(3);
    world.outside.dead_etcd = Some(1);
    world.edit(Edit::SetPaused(POOL, false));
    world.until(|world| world.reboots() == [0, 1, 0] && world.cordoned() == 0);
    world.until_it_says("WaitingForControlPlane", "n1 (its etcd pod is not Ready)");
    world.stand_still(mins(30));
    world.outside.dead_etcd = None;
    world.finish();
}

#[test]
fn five_servers_can_spare_one_beside_a_dead_one_but_not_beside_two() {
    let mut world = servers(5);
    kill(&mut world, 3);
    kill(&mut world, 4);
    world.edit(Edit::SetPaused(POOL, false));
    world.stand_still(mins(20));

    let mut world = servers(5);
    kill(&mut world, 4);
    world.edit(Edit::SetPaused(POOL, false));
    world.until(|world| world.reboots() == [1, 1, 1, 1, 0]);
}

#[test]
fn one_or_two_servers_go_on_one_at_a_time() {
    for hosts in [1, 2] {
        let mut world = servers(hosts);
        world.edit(Edit::SetPaused(POOL, false));
        assert_eq!(
            Vec::from_iter(waves(&mut world).iter().map(Vec::len)),
            vec![1; hosts]
        );
    }
}

#[test]
fn an_image_that_takes_the_api_server_away_with_its_node_gets_one_try() {
    for hosts in [1, 2] {
        let mut world = servers(hosts);
        world.edit(Edit::SetPaused(POOL, false));
        let host = world.first_in(Phase::Rebooting);
        world.until(|world| !world.machines[host].is_up());
        world.inject(Fault::StopApi(mins(3) + secs(25)));
        world.until(|world| world.phase(host) == Some(Phase::RolledBack));
        world.keep(mins(60), |world| world.reboots().iter().sum::<u32>() == 2);
        assert_eq!(world.fault(host), Some(Reason::HealthCheckFailed));
    }
}
