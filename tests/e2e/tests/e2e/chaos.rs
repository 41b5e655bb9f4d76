//! A rollout during which things break at random. `BOOTC_ROLLOUT_E2E_SEED` chooses other moments.

use std::time::Duration;
use std::{env, thread};

use anyhow::Result;
use e2e::{Rules, Scene, same, until};
use lab::Options;
use serde_json::json;

const HOSTS: usize = 3;
const AGENT_KILLS: usize = 12;

#[derive(Clone, Copy, Debug)]
enum Mishap {
    AgentKilled,
    /// Once for each host. Two cuts in one slot would rightly need a person's retry.
    PowerCut(usize),
    ApiServerRestarted,
}

#[test]
fn a_rollout_survives_killed_agents_power_cuts_and_api_server_restarts() -> Result<()> {
    let seed = env::var("BOOTC_ROLLOUT_E2E_SEED").map_or(Ok(1), |seed| seed.parse())?;
    let mut random = fastrand::Rng::with_seed(seed);
    let mut mishaps = [
        vec![Mishap::AgentKilled; AGENT_KILLS],
        vec![Mishap::ApiServerRestarted; 2],
    ]
    .concat();
    mishaps.extend((0..HOSTS).map(Mishap::PowerCut));
    random.shuffle(&mut mishaps);
    println!("seed {seed}: {mishaps:?}");

    let scene = Scene::alone_with(HOSTS, &Options::nodes(0).resumable_watches())?;
    scene.workloads.budget("web", 2)?;
    // Longer than an outage, as the agent does not wait beyond it for a pod whose Node is NotReady.
    scene.workloads.controller(
        "Deployment",
        "web",
        4,
        json!({"terminationGracePeriodSeconds": 90}),
    )?;
    // The soak keeps the rollout going for about as long as the mishaps do.
    let spec = json!({"rollout": {"maxUnavailable": 2}, "health": {"soak": "4s"}});
    scene.pool.roll_with(&scene.image("v2")?, spec)?;
    until("the first take", || {
        same(scene.pool.holders()?.is_empty(), false)
    })?;

    let mut rules = Rules::reboots(1).max_unavailable(2).budget("web", 2);
    for mishap in mishaps {
        thread::sleep(Duration::from_millis(random.u64(..2000)));
        let phases = Vec::from_iter(
            scene
                .nodes
                .iter()
                .map(|node| node.report().map(|it| it.phase).ok()),
        );
        println!("{mishap:?} at {phases:?}");
        match mishap {
            Mishap::AgentKilled => {
                // This fails if the agent or its host is down already, which is as good.
                let kill = [
                    "systemctl",
                    "kill",
                    "--signal=KILL",
                    "bootc-rollout.service",
                ];
                let _ = scene.nodes[random.usize(..HOSTS)].host.exec(&kill);
            }
            Mishap::PowerCut(index) => {
                let node = &scene.nodes[index];
                node.host.power_off()?;
                node.host.power_on()?;
                rules = rules.outage(&node.name);
            }
            Mishap::ApiServerRestarted => scene.lab.restart_api_server()?,
        }
    }

    // An eviction that the API server's death cut short stays charged to the budget for two minutes.
    for node in &scene.nodes {
        until(&format!("{} to boot v2", node.name), || {
            same(node.host.booted_tag()?, "v2")
        })?;
        node.wait_ready()?;
    }
    scene.pool.wait_updated(HOSTS)?;
    scene.pool.wait_health("Healthy")?;
    scene.workloads.wait_ready("web", 4)?;
    for node in &scene.nodes {
        assert!(node.bootc_status()?["staged"].is_null());
        match node.host.booted_tags()?.join(" ").as_str() {
            "v1 v2" | "v1 v1 v2" | "v1 v2 v2" => {}
            // The cut has spent the one try of the new image, which then gets a second.
            "v1 v2 v1 v2" => rules = rules.reboots_of(&node.name, 2),
            other => panic!("{} has booted {other}", node.name),
        }
    }
    scene.finish(rules)
}
