//! The evidence for and against an image, as text.

use jiff::Timestamp;
use rollout_api::status::Stage;
use rollout_view::overview::{Doubt, Verdict};

use super::{label, time_between};
use crate::terminal::{Line, Tone};

/// For `status`: one line for each thing that is known.
pub fn in_short(verdict: &Verdict) -> Vec<Line> {
    // After an undo, a reader would take "the new image" for the target.
    let seen = verdict.seen.iter().filter(|_| !verdict.undone);
    let mut lines = Vec::from_iter(seen.map(|seen| label("Evidence").and(Tone::Plain, seen)));
    lines.extend(verdict.doubts.iter().map(doubt_line));
    lines
}

pub fn doubt_line(doubt: &Doubt) -> Line {
    let name = if doubt.open && !doubt.proven {
        "Doubt"
    } else {
        "Evidence"
    };
    label(name).and(tone(doubt), &doubt.message)
}

/// For `explain`: how far the image is judged, and on how many workloads.
pub fn standing(verdict: &Verdict, now: Timestamp) -> Vec<Line> {
    let image = &verdict.image_version;
    let standing = match verdict.probation_ends {
        _ if verdict.undone => format!("The pool has gone back from {image}"),
        _ if verdict.judged => format!("{image} has passed its last probation"),
        _ if verdict.doubts.iter().any(|doubt| doubt.proven) => {
            format!("{image} has failed in a trial")
        }
        Some(ends) if now < ends => format!(
            "{image} is in its last probation for {} more",
            time_between(now, ends)
        ),
        _ => format!("{image} has not been judged good"),
    };
    let mut lines = vec![label("Verdict").and(Tone::Plain, standing)];
    if let Some(seen) = &verdict.seen {
        lines.push(label("Evidence").and(Tone::Plain, seen));
    }
    if let Some(node) = &verdict.trial_node {
        lines.push(label("Trial").and(Tone::Plain, format!("on {node}")));
    }
    lines
}

/// For `explain`: one doubt, under a heading of its own.
pub fn in_full(doubt: &Doubt, now: Timestamp) -> Vec<Line> {
    let since = format!("{:.0}, {} ago", doubt.since, time_between(doubt.since, now));
    let stage = if doubt.proven {
        Stage::Proven
    } else {
        doubt.stage
    };
    vec![
        Line::of(Tone::Strong, format!("{}: ", doubt.subject))
            .and(tone(doubt), format!("{stage:?}")),
        label("Since").and(Tone::Plain, since),
        label("Evidence").and(Tone::Plain, &doubt.message),
    ]
}

fn tone(doubt: &Doubt) -> Tone {
    if doubt.proven {
        Tone::Bad
    } else if doubt.open {
        Tone::Warning
    } else {
        Tone::Plain
    }
}
