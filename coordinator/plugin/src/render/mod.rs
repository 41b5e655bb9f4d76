//! An overview as text.

mod table;
pub mod verdict;

use std::time::Duration;

use jiff::Timestamp;
use rollout_api::text;
use rollout_view::overview::{Node, NodeState, Outcome, Overview, Problem, SlotState, Suspension};

use crate::terminal::{Line, Tone};

const BAR_WIDTH: usize = 30;
/// The most holders that are named, and without `-o wide` the most nodes that are set aside.
const NAMES_SHOWN: usize = 6;

pub fn pool(pool: &Overview, now: Timestamp, wide: bool) -> Vec<Line> {
    let mut lines = head(pool);
    if let Some(stop) = &pool.stop {
        let told = pool.problems.iter().filter(|problem| problem.in_stop);
        lines.extend(
            told.filter_map(|problem| details_line(pool, problem))
                .take(1),
        );
        let explain = format!("kubectl bootc-rollout explain pool/{}", pool.name);
        if !stop.other_ways.is_empty() {
            lines.push(label("").and(Tone::Faint, format!("`{explain}` has other ways out")));
        }
        lines.push(Line::default());
    }
    lines.push(bar(label("Progress"), pool).and(Tone::Plain, format!(" {}", progress(pool))));
    lines.extend(facts(pool, now));
    lines.extend(left_out(pool, wide));
    lines.extend(pool.verdict.iter().flat_map(verdict::in_short));
    lines.extend(why_and_next(pool));
    lines.extend(problems(pool));
    if !pool.nodes.is_empty() {
        lines.push(Line::default());
        lines.extend(table::of(pool, now, wide));
    }
    lines
}

/// The title, and the whole of a stop.
pub fn head(pool: &Overview) -> Vec<Line> {
    let Some(stop) = &pool.stop else {
        return vec![title(pool)];
    };
    let mut lines = vec![
        Line::of(Tone::Strong, format!("Pool {} has stopped: ", pool.name))
            .and(Tone::Bad, &stop.what),
        label("Now").and(Tone::Plain, &stop.now),
    ];
    lines.extend(next(pool));
    lines.push(label("Reason").and(Tone::Plain, stop.reason));
    if let Some(cause) = &stop.cause {
        lines.push(label("Cause").and(Tone::Plain, cause));
    }
    lines
}

fn title(pool: &Overview) -> Line {
    let (tone, state) = match (pool.suspension, pool.outcome) {
        (Some(Suspension::Paused), _) if pool.state == "Paused" => (Tone::Warning, "Paused".into()),
        (Some(Suspension::Paused), _) => (Tone::Warning, format!("Paused ({})", pool.state)),
        (Some(Suspension::OnHold), _) => (Tone::Warning, format!("On hold ({})", pool.state)),
        (None, Outcome::Done) => (Tone::Good, pool.state.clone()),
        (None, Outcome::UnderWay) => (Tone::Busy, pool.state.clone()),
        (None, Outcome::Stuck) => (Tone::Bad, pool.state.clone()),
    };
    Line::of(Tone::Strong, format!("Pool {}: ", pool.name)).and(tone, state)
}

fn next(pool: &Overview) -> impl Iterator<Item = Line> {
    let next = pool.next.iter();
    next.map(|next| label("Next").and(Tone::Strong, next))
}

/// Without what the head has said.
pub fn why_and_next(pool: &Overview) -> Vec<Line> {
    let why = pool.why.iter();
    let why = why.map(|why| label("Why").and(Tone::Plain, why));
    match pool.stop {
        Some(_) => why.skip(1).collect(),
        None => why.chain(next(pool)).collect(),
    }
}

/// Each after an empty line. Beside a stop, which names the one thing to do, they have no way out.
pub fn problems(pool: &Overview) -> Vec<Line> {
    let mut lines = Vec::new();
    for problem in pool.problems.iter().filter(|problem| !problem.in_stop) {
        lines.push(Line::default());
        lines.extend(problem_lines(pool, problem));
    }
    lines
}

/// Where to learn more about the problem's first failed node.
pub fn details_line(pool: &Overview, problem: &Problem) -> Option<Line> {
    let has_last_failure = |name: &&String| {
        pool.nodes
            .iter()
            .any(|node| node.name == **name && node.last_failure.is_some())
    };
    let node = problem.nodes.iter().find(has_last_failure)?;
    let command = format!("see `kubectl bootc-rollout explain {node}`");
    Some(label("Details").and(Tone::Plain, command))
}

fn facts(pool: &Overview, now: Timestamp) -> Vec<Line> {
    let mut lines = Vec::new();
    let mut add = |name: &str, value: Option<String>| {
        if let Some(value) = value {
            lines.push(label(name).and(Tone::Plain, value));
        }
    };
    let image = pool.image.as_deref().map(shorten);
    match (&pool.undone_version, &image) {
        (Some(undone), Some(image)) => {
            add(
                "Undone",
                Some(format!("{undone}, which the spec still names as {image}")),
            );
            add("Target", pool.image_version.clone());
        }
        _ => {
            add("Image", image);
            add("Version", pool.image_version.clone());
        }
    }
    if let (Some(image), Some(digest)) = (&pool.image, &pool.target_digest)
        && !image.ends_with(digest)
    {
        add("Digest", Some(shorten(digest)));
    }
    add("Available", pool.available_digest.as_deref().map(shorten));
    add("Operation", pool.operation.clone());
    add(
        "Started",
        pool.started_at
            .map(|at| format!("{at:.0}, {} ago", time_between(at, now))),
    );
    add(
        "Waits",
        pool.waits_until
            .map(|at| format!("until {at:.0}, for {}", time_between(now, at))),
    );
    add(
        "Ends",
        pool.estimated_end
            .map(|at| format!("about {at:.0}, in {}", time_between(now, at))),
    );
    add("Slots", Some(slots(pool)));
    if pool.paused && pool.suspension.is_none() {
        add("Paused", Some("yes".into()));
    }
    add(
        "Expedited",
        pool.expedited_until
            .map(|until| format!("until {until:.0}")),
    );
    lines
}

fn left_out(pool: &Overview, wide: bool) -> Vec<Line> {
    let shown = if wide { usize::MAX } else { NAMES_SHOWN };
    let mut lines = Vec::new();
    for node in pool.left_out.iter().take(shown) {
        let runs = node
            .image_version
            .as_ref()
            .map(|version| format!(", which runs {version}"))
            .unwrap_or_default();
        let why = node
            .why
            .as_ref()
            .map(|why| format!(": {why}"))
            .unwrap_or_default();
        lines.push(label(node.kind).and(Tone::Plain, format!("{}{runs}{why}", node.name)));
    }
    let more = pool.left_out.len().saturating_sub(shown);
    if more > 0 {
        lines.push(label("").and(Tone::Faint, format!("and {more} more; -o wide shows all")));
    }
    lines
}

fn problem_lines(pool: &Overview, problem: &Problem) -> Vec<Line> {
    let message = match problem.nodes.first() {
        Some(node) if problem.node_count > 1 => format!("{node}: {}", problem.message),
        _ => problem.message.clone(),
    };
    let mut lines = vec![
        label("Problem").and(Tone::Bad, headline(problem)),
        label("").and(Tone::Plain, message),
    ];
    lines.extend(details_line(pool, problem));
    if pool.stop.is_none() {
        lines.push(label("Way out").and(Tone::Strong, &problem.way_out));
    }
    lines
}

/// The last line of a list that is cut.
pub fn more_in_wide(more: usize) -> Line {
    Line::of(Tone::Faint, format!("  and {more} more; -o wide shows all"))
}

pub fn label(name: &str) -> Line {
    Line::of(Tone::Faint, format!("  {name:10}"))
}

/// "7/10 updated; 2 Staged, 1 Rebooting".
fn progress(pool: &Overview) -> String {
    let rest = pool
        .counts
        .iter()
        .filter(|count| count.state != NodeState::UpToDate);
    let rest: Vec<String> = rest
        .map(|count| format!("{} {:?}", count.nodes, count.state))
        .collect();
    let updated = format!("{}/{} updated", pool.updated, pool.nodes.len());
    if rest.is_empty() {
        updated
    } else {
        format!("{updated}; {}", rest.join(", "))
    }
}

pub fn headline(problem: &Problem) -> String {
    if problem.nodes.is_empty() {
        return problem.reason.clone();
    }
    let nodes = problem.nodes.join(", ");
    match problem.node_count - problem.nodes.len() {
        0 => format!("{} on {nodes}", problem.reason),
        more => format!("{} on {nodes} and {more} more", problem.reason),
    }
}

/// Cuts a digest at the end of `reference` to what a person compares.
pub fn shorten(reference: &str) -> String {
    let end = reference
        .rfind("sha256:")
        .map(|start| start + "sha256:".len() + 12);
    end.and_then(|end| reference.get(..end))
        .unwrap_or(reference)
        .into()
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
    let shared_width = BAR_WIDTH - pool.counts.len();
    let mut nodes_so_far = 0;
    let mut width_so_far = 0;
    for count in &pool.counts {
        nodes_so_far += count.nodes;
        let end = shared_width * nodes_so_far / pool.nodes.len();
        let (tone, character) = look(count.state);
        line = line.and(tone, character.repeat(1 + end - width_so_far));
        width_so_far = end;
    }
    line
}

fn slots(pool: &Overview) -> String {
    let holders = pool
        .slots
        .iter()
        .filter_map(|slot| match (slot.holder.as_ref()?, slot.state) {
            (holder, SlotState::Held) => Some(holder.clone()),
            (holder, state) => Some(format!(
                "{holder} ({})",
                format!("{state:?}").to_lowercase()
            )),
        });
    let holders: Vec<String> = holders.collect();
    let counts = format!(
        "{} of {} held, {} on offer",
        holders.len(),
        pool.max_unavailable,
        pool.slots.len() - holders.len()
    );
    if holders.is_empty() {
        counts
    } else {
        format!("{counts}: {}", text::some_of(&holders, NAMES_SHOWN))
    }
}

pub fn phase(node: &Node) -> String {
    let mut text = match node.phase {
        Some(phase) if node.state == NodeState::Degraded => format!("{phase},Degraded"),
        _ if node.on_trial => "OnTrial".into(),
        _ if node.in_doubt => format!("{:?},InDoubt", node.state),
        _ => format!("{:?}", node.state),
    };
    if !node.ready && node.state != NodeState::NotReady {
        text += ",NotReady";
    }
    text
}

/// The time from `from` to `to`, in its two largest units. From two days on, days and hours.
fn time_between(from: Timestamp, to: Timestamp) -> String {
    match Duration::try_from(to.duration_since(from))
        .unwrap_or_default()
        .as_secs()
    {
        seconds @ ..3600 => text::span(Duration::from_secs(seconds)),
        seconds @ ..172_800 => text::span(Duration::from_secs(seconds / 60 * 60)),
        seconds => match (seconds / 86_400, seconds / 3600 % 24) {
            (days, 0) => format!("{days}d"),
            (days, hours) => format!("{days}d{hours}h"),
        },
    }
}
