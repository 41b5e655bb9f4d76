//! How often a rollout evicts each pod.

use std::time::Duration;

use anyhow::{Result, ensure};
use lab::Options;
use serde_json::{Value, json};

use crate::apps::{self, Apps, CPUS};
use crate::fleet::{Fleet, image};
use crate::hosts::evictions;
use crate::measure::rounded;

const COUNT: usize = 100;
const REPLICAS: usize = 30;
const PODS: usize = apps::COUNT * REPLICAS;
const REBOOT: Duration = Duration::from_secs(3);

pub fn run() -> Result<Value> {
    let fleet = Fleet::start("bench-evictions", Options::nodes(0), COUNT, REBOOT)?;
    fleet
        .lab
        .apply(include_str!("../../../config/cluster/steer-pods.yaml"))?;
    let apps = Apps::create(&fleet, Duration::ZERO)?;
    let pool = fleet.create_pool(&image('1')?.0, &json!({}))?;
    pool.wait_updated(COUNT)?;

    let per_pod = |digit, steers: bool| {
        apps.spread(REPLICAS)?;
        let (before, (reference, target)) = (evictions(&fleet.lab, 201)?, image(digit)?);
        pool.roll_with(&reference, json!({"rollout": {"steerPods": steers}}))?;
        fleet.wait_for_rollout(&target)?;
        apps.scale(REPLICAS)?;
        let evicted = evictions(&fleet.lab, 201)? - before;
        ensure!(
            evicted >= PODS,
            "every node was drained, but only {evicted} of {PODS} pods were evicted"
        );
        println!("With steerPods {steers}, {PODS} pods were evicted {evicted} times");
        Ok(rounded(evicted as f64 / PODS as f64))
    };
    Ok(json!({
        "nodes": COUNT,
        "pods": PODS,
        "full": PODS as f64 / (COUNT * CPUS) as f64,
        "evictions_per_pod": per_pod('2', true)?,
        "evictions_per_pod_without_steering": per_pod('3', false)?,
    }))
}
