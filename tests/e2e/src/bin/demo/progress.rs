//! Shows a rollout as a table that grows by one row whenever a node changes its phase.

use std::time::Instant;

use anyhow::Result;
use e2e::{Node, Pool, until};

const COLUMN: usize = 14;

/// Prints rows until `is_over` succeeds, and then the pool's own words.
pub fn follow(pool: &Pool, nodes: &[Node], mut is_over: impl FnMut() -> Result<()>) -> Result<()> {
    let start = Instant::now();
    row("", nodes.iter().map(|node| node.name.clone()));
    let mut shown = Vec::new();
    until("the rollout", || {
        let over = is_over();
        let phases: Vec<String> = nodes.iter().map(phase).collect::<Result<_>>()?;
        if phases != shown {
            let changes = phases.iter().enumerate().map(|(at, it)| if shown.get(at) == Some(it) { "·" } else { it });
            row(&format!("{}s", start.elapsed().as_secs()), changes.map(Into::into));
            shown = phases;
        }
        over
    })?;
    if let Some(state) = pool.status()?.condition("UpToDate") {
        println!("   pool: {}, {}", state.reason, state.message.split(". ").next().unwrap_or_default());
    }
    Ok(())
}

fn phase(node: &Node) -> Result<String> {
    let report = node.report()?;
    Ok(format!("{}{}", report.phase, if report.fault.is_some() { " !" } else { "" }))
}

fn row(time: &str, cells: impl Iterator<Item = String>) {
    let cells: String = cells.map(|cell| format!("{cell:COLUMN$}")).collect();
    println!("{time:>7}  {}", cells.trim_end());
}
