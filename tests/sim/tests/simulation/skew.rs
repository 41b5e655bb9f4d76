//! A kubelet that does not fit the API server is refused before any cordon.

use rollout_api::Reason;
use rollout_cycle::host::{Kubelet, Minor};
use sim::model::bootc::Bootc;
use sim::{Image, Setup, World, mins};

use crate::script::{Script, is_stalled};

/// The API server and the kubelets are 1.33, and the image has `minor`.
fn with_kubelet(minor: u32, comes_with_server: bool) -> World {
    let kubelet = Kubelet {
        from: Some(Minor(1, 33)),
        to: Minor(1, minor),
        comes_with_server,
    };
    let host = Bootc {
        kubelet: Some((Image::Good, kubelet)),
        ..Bootc::guarded()
    };
    Setup {
        hosts: vec![host; 2],
        ..Setup::new(2, 1, Image::Good)
    }
    .start()
}

#[test]
fn a_kubelet_that_is_too_new_stalls_the_pool_until_the_api_server_is_upgraded() {
    let mut world = with_kubelet(34, false);
    world.stand_still(mins(10));
    assert!(is_stalled(&world));
    assert!(
        world
            .degraded()
            .contains("kubelet 1.34, which is newer than the API server's 1.33")
    );
    world.api.minor = Minor(1, 34);
    world.finish();
}

#[test]
fn a_kubelet_that_is_too_old_is_refused_and_so_is_a_worker_two_minors_ahead_of_its_servers() {
    for (minor, comes_with_server) in [(29, false), (35, true)] {
        let mut world = with_kubelet(minor, comes_with_server);
        world.stand_still(mins(10));
        assert_eq!(world.fault(0), Some(Reason::ImageUnfit));
    }
}

#[test]
fn a_worker_of_k3s_waits_for_its_servers_with_no_fault_and_not_for_ever_in_silence() {
    let mut world = with_kubelet(34, true);
    world.stand_still(mins(30));
    assert_eq!((world.fault(0), is_stalled(&world)), (None, false));
    world.stand_still(mins(40));
    assert!(is_stalled(&world));
    assert!(
        world
            .up_to_date()
            .contains("the servers to go from 1.33 to 1.34"),
        "{}",
        world.up_to_date()
    );
    world.api.minor = Minor(1, 34);
    world.finish();
}
