//! An overview as text.

use std::time::Duration;

use jiff::Timestamp;
use rollout_api::text;
use rollout_view::overview::{Node, NodeState, Outcome, Overview, Problem, SlotState};

use crate::terminal::{Line, Tone};

const BAR: usize = 30;
/// Without `-o wide`.
const NODES_SHOWN: usize = 30;
const HOLDERS_SHOWN: usize = 6;

pub fn pool(pool: &Overview, now: Timestamp, wide: bool) -> Vec<Line> {
    let tone = match pool.outcome {
        Outcome::Done => Tone::Good,
        Outcome::UnderWay => Tone::Busy,
        Outcome::Stuck => Tone::Bad,
    };
    let mut lines = vec![Line::of(Tone::Strong, format!("Pool {}: ", pool.name)).and(tone, &pool.state)];
    lines.push(bar(label("Progress"), pool).and(Tone::Plain, format!(" {}", progress(pool))));
    let resolved =
        pool.target_digest.as_ref().filter(|it| pool.image.as_ref().is_some_and(|image| !image.ends_with(*it)));
    let facts = [
        ("Image", pool.image.as_deref().map(shorten)),
        ("Version", pool.image_version.clone()),
        ("Digest", resolved.map(|it| shorten(it))),
        ("Available", pool.available_digest.as_deref().map(shorten)),
        ("Operation", pool.operation.clone()),
        ("Started", pool.started_at.map(|at| format!("{at:.0}, {} ago", between(at, now)))),
        ("Ends", pool.estimated_end.map(|at| format!("about {at:.0}, in {}", between(now, at)))),
        ("Slots", Some(slots(pool))),
        ("Paused", (pool.paused && pool.state != "Paused").then(|| "yes".into())),
        ("Expedited", pool.expedited_until.map(|until| format!("until {until:.0}"))),
    ];
    lines.extend(facts.into_iter().filter_map(|(name, value)| Some(label(name).and(Tone::Plain, value?))));
    let shown = if wide { usize::MAX } else { HOLDERS_SHOWN };
    lines.extend(pool.left_out.iter().take(shown).map(|it| {
        let runs = it.image_version.as_ref().map(|version| format!(", which runs {version}")).unwrap_or_default();
        let why = it.why.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
        label(it.kind).and(Tone::Plain, format!("{}{runs}{why}", it.name))
    }));
    let more = pool.left_out.len().saturating_sub(shown);
    lines.extend((more > 0).then(|| label("").and(Tone::Faint, format!("and {more} more; -o wide shows all"))));
    lines.extend(pool.why.iter().map(|why| label("Why").and(Tone::Plain, why)));
    lines.extend(pool.next.iter().map(|next| label("Next").and(Tone::Strong, next)));
    for it in &pool.problems {
        lines.extend([Line::default(), label("Problem").and(Tone::Bad, headline(it))]);
        let whose = it.nodes.first().filter(|_| it.node_count > 1).map(|node| format!("{node}: "));
        lines.push(label("").and(Tone::Plain, whose.unwrap_or_default() + &it.message));
        let is_explained = |name: &&String| pool.nodes.iter().any(|it| it.name == **name && it.last_failure.is_some());
        let explain = it.nodes.iter().find(is_explained).map(|node| format!("`kubectl bootc-rollout explain {node}`"));
        lines.extend(explain.map(|command| label("Cause").and(Tone::Plain, format!("see {command}"))));
        lines.push(label("Way out").and(Tone::Strong, &it.way_out));
    }
    if !pool.nodes.is_empty() {
        lines.push(Line::default());
        lines.extend(table(pool, now, wide));
    }
    lines
}

pub fn label(name: &str) -> Line {
    Line::of(Tone::Faint, format!("  {name:10}"))
}

/// "7/10 updated; 2 Staged, 1 Rebooting".
pub fn progress(pool: &Overview) -> String {
    let rest = pool.counts.iter().filter(|count| count.state != NodeState::UpToDate);
    let rest: Vec<String> = rest.map(|count| format!("{} {:?}", count.nodes, count.state)).collect();
    let updated = format!("{}/{} updated", pool.updated, pool.nodes.len());
    if rest.is_empty() { updated } else { format!("{updated}; {}", rest.join(", ")) }
}

pub fn headline(problem: &Problem) -> String {
    match (problem.nodes.join(", "), problem.node_count - problem.nodes.len()) {
        (nodes, _) if nodes.is_empty() => problem.reason.clone(),
        (nodes, 0) => format!("{} on {nodes}", problem.reason),
        (nodes, more) => format!("{} on {nodes} and {more} more", problem.reason),
    }
}

/// Cuts a digest at the end of `reference` to what a person compares.
pub fn shorten(reference: &str) -> String {
    let end = reference.rfind("sha256:").map(|start| start + "sha256:".len() + 12);
    end.and_then(|end| reference.get(..end)).unwrap_or(reference).into()
}

/// Each kind of node has its own character, so that the bar reads without colour.
fn look(state: NodeState) -> (Tone, &'static str) {
    use NodeState::*;
    match state {
        UpToDate => (Tone::Good, "█"),
        Draining | Rebooting | Verifying => (Tone::Busy, "▒"),
        Staged | Staging | Pending => (Tone::Faint, "░"),
        Unknown | NotReporting | NotReady => (Tone::Warning, "?"),
        RollingBack | RolledBack | Degraded => (Tone::Bad, "!"),
    }
}

fn bar(mut line: Line, pool: &Overview) -> Line {
    // Every state gets one character first, so that one bad node in a thousand shows.
    let (spare, mut nodes, mut used) = (BAR - pool.counts.len(), 0, 0);
    for count in &pool.counts {
        nodes += count.nodes;
        let (end, (tone, cell)) = (spare * nodes / pool.nodes.len(), look(count.state));
        line = line.and(tone, cell.repeat(1 + end - used));
        used = end;
    }
    line
}

fn slots(pool: &Overview) -> String {
    let holders = pool.slots.iter().filter_map(|slot| match (slot.holder.as_ref()?, slot.state) {
        (holder, SlotState::Held) => Some(holder.clone()),
        (holder, state) => Some(format!("{holder} ({})", format!("{state:?}").to_lowercase())),
    });
    let holders: Vec<String> = holders.collect();
    let counts =
        format!("{} of {} held, {} on offer", holders.len(), pool.max_unavailable, pool.slots.len() - holders.len());
    if holders.is_empty() { counts } else { format!("{counts}: {}", text::some_of(&holders, HOLDERS_SHOWN)) }
}

pub fn phase(node: &Node) -> String {
    let phase = node.phase.filter(|_| node.state == NodeState::Degraded);
    let phase = phase.map_or_else(|| format!("{:?}", node.state), |phase| format!("{phase},Degraded"));
    if node.ready || node.state == NodeState::NotReady { phase } else { format!("{phase},NotReady") }
}

fn table(pool: &Overview, now: Timestamp, wide: bool) -> Vec<Line> {
    let mut nodes: Vec<&Node> = pool.nodes.iter().collect();
    if !wide && nodes.len() > NODES_SHOWN {
        let is_routine = |it: &Node| matches!(look(it.state).0, Tone::Good | Tone::Faint);
        nodes.sort_by_key(|it| (it.slot.is_none(), is_routine(it), it.state == NodeState::UpToDate));
        nodes.truncate(NODES_SHOWN);
    }
    let or_dash = |text: &Option<String>| text.clone().unwrap_or("-".into());
    let row = |node: &&Node| {
        let time = node.since.map(|since| between(since, now));
        let waits = node.waiting_for.clone().or_else(|| node.fault.as_ref().map(|it| format!("({})", it.reason)));
        let [zone, version, agent] = [&node.zone, &node.image_version, &node.agent_version].map(or_dash);
        (look(node.state).0, [node.name.clone(), phase(node), or_dash(&time), version, zone, agent, or_dash(&waits)])
    };
    let head = (Tone::Faint, ["NODE", "PHASE", "FOR", "VERSION", "ZONE", "AGENT", "WAITING FOR"].map(String::from));
    let rows: Vec<_> = [head].into_iter().chain(nodes.iter().map(row)).collect();
    let shown = [true, true, true, true, nodes.iter().any(|node| node.zone.is_some()), wide, true];
    let width = |column: usize| rows.iter().map(|(_, row)| row[column].chars().count()).max().unwrap_or(0);
    let columns: Vec<(usize, usize)> = (0..shown.len()).filter(|it| shown[*it]).map(|it| (it, width(it))).collect();
    let line = |(number, (tone, row)): (usize, &(Tone, [String; 7]))| {
        columns.iter().fold(Line::default(), |line, &(column, width)| {
            let tone = if number == 0 || (column == 1 && *tone != Tone::Faint) { *tone } else { Tone::Plain };
            let width = if column + 1 == row.len() { 0 } else { width };
            line.and(tone, format!("  {:width$}", row[column]))
        })
    };
    let more = pool.nodes.len() - nodes.len();
    let rest = (more > 0).then(|| Line::of(Tone::Faint, format!("  and {more} more; -o wide shows all")));
    rows.iter().enumerate().map(line).chain(rest).collect()
}

/// The two largest units.
fn between(from: Timestamp, to: Timestamp) -> String {
    match Duration::try_from(to.duration_since(from)).unwrap_or_default().as_secs() {
        seconds @ ..3600 => text::span(Duration::from_secs(seconds)),
        seconds @ ..172_800 => text::span(Duration::from_secs(seconds / 60 * 60)),
        seconds => format!("{}d", seconds / 86_400),
    }
}
