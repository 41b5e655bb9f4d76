use std::io::Write;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use sim::model::workload::App;
use sim::search::{Move, Search};
use sim::{Edit, Fault, Image, Mishap, POOL, Setup, mins, secs};

fn search(name: &str, mut setup: Setup, search: &Search) {
    (setup.traced, setup.coarse_timers) = (false, true);
    setup.spec.health.soak = "0s".into();
    let extent = search.run(setup.clone().start()).unwrap_or_else(|_| {
        let (world, violation) = *search
            .run(
                Setup {
                    traced: true,
                    ..setup
                }
                .start(),
            )
            .expect_err("it fails again");
        panic!("{}{violation}", world.trace())
    });
    // Past the test harness, which would hide the figures of a test that passes.
    let _ = writeln!(
        std::io::stderr(),
        "{name}: {} states, {} ends",
        extent.states,
        extent.ends
    );
    // Without a fault, only the agents' races branch.
    assert!(
        extent.states > if search.most_moves > 0 { 1000 } else { 100 },
        "the search has stopped branching"
    );
}

/// The hosts are alike, so it is enough to strike the first.
fn faults(host: usize) -> Vec<Move> {
    let moves = [
        Move::Fault(Fault::KillAgent(host, secs(1))),
        Move::Fault(Fault::Mishap(host, Mishap::LandsAfter(secs(12)))),
        Move::Edit(Edit::SetMaxUnavailable(POOL, IntOrString::Int(1))),
    ];
    if host == 0 { moves.into() } else { Vec::new() }
}

#[test]
fn two_nodes_keep_the_promises_in_every_order_with_one_fault_anywhere_before_the_reboot() {
    let setup = Setup {
        pods: Vec::new(),
        ..Setup::new(2, 2, Image::Good)
    };
    search(
        "2 nodes, 2 slots, 1 fault",
        setup,
        &Search {
            moves: faults,
            most_moves: 1,
            horizon: secs(90),
        },
    );
}

#[test]
fn three_nodes_keep_the_promises_in_every_order_as_a_bad_image_halts() {
    let setup = Setup {
        pods: vec![App::Web],
        ..Setup::new(3, 2, Image::NoKubelet)
    };
    search(
        "3 nodes, 2 slots, bad image",
        setup,
        &Search {
            moves: faults,
            most_moves: 0,
            horizon: mins(8),
        },
    );
}
