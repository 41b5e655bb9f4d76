//! The table of a pool's members.

use jiff::Timestamp;
use rollout_view::overview::{Node, NodeState, Overview};

use super::{look, more_in_wide, phase, time_between};
use crate::terminal::{Line, Tone};

/// The most rows without `-o wide`.
const NODES_SHOWN: usize = 30;

#[derive(Clone, Copy, PartialEq)]
enum Column {
    Node,
    Phase,
    For,
    Version,
    Zone,
    Agent,
    WaitingFor,
}

impl Column {
    fn heading(self) -> &'static str {
        match self {
            Self::Node => "NODE",
            Self::Phase => "PHASE",
            Self::For => "FOR",
            Self::Version => "VERSION",
            Self::Zone => "ZONE",
            Self::Agent => "AGENT",
            Self::WaitingFor => "WAITING FOR",
        }
    }

    fn cell(self, node: &Node, now: Timestamp) -> String {
        let value = match self {
            Self::Node => Some(node.name.clone()),
            Self::Phase => Some(phase(node)),
            Self::For => node.since.map(|since| time_between(since, now)),
            Self::Version => node.image_version.clone(),
            Self::Zone => node.zone.clone(),
            Self::Agent => node.agent_version.clone(),
            Self::WaitingFor => {
                let fault = node
                    .fault
                    .as_ref()
                    .map(|fault| format!("({})", fault.reason));
                node.waiting_for.clone().or(fault)
            }
        };
        value.unwrap_or("-".into())
    }

    /// Only the phase has a colour, and only if the node is not just waiting.
    fn tone(self, node: &Node) -> Tone {
        let (tone, _) = look(node.state);
        let tone = if node.on_trial || node.in_doubt {
            Tone::Warning
        } else {
            tone
        };
        if self == Self::Phase && tone != Tone::Faint {
            tone
        } else {
            Tone::Plain
        }
    }

    /// The last column is not padded.
    fn width(self, nodes: &[&Node], now: Timestamp) -> usize {
        if self == Self::WaitingFor {
            return 0;
        }
        let widest_cell = nodes
            .iter()
            .map(|node| self.cell(node, now).chars().count())
            .max();
        widest_cell.unwrap_or(0).max(self.heading().len())
    }
}

/// Which nodes keep their rows when the table is cut. The first variant goes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Priority {
    Holder(Interest),
    Other(Interest),
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Interest {
    BusyOrInTrouble,
    Waiting,
    UpToDate,
}

fn priority(node: &Node) -> Priority {
    let interest = match node.state {
        _ if node.in_doubt => Interest::BusyOrInTrouble,
        NodeState::UpToDate => Interest::UpToDate,
        NodeState::Staged | NodeState::Staging | NodeState::Pending => Interest::Waiting,
        _ => Interest::BusyOrInTrouble,
    };
    if node.slot.is_some() {
        Priority::Holder(interest)
    } else {
        Priority::Other(interest)
    }
}

fn columns(nodes: &[&Node], wide: bool) -> Vec<Column> {
    let mut columns = vec![Column::Node, Column::Phase, Column::For, Column::Version];
    if nodes.iter().any(|node| node.zone.is_some()) {
        columns.push(Column::Zone);
    }
    if wide {
        columns.push(Column::Agent);
    }
    columns.push(Column::WaitingFor);
    columns
}

pub fn of(pool: &Overview, now: Timestamp, wide: bool) -> Vec<Line> {
    let mut nodes: Vec<&Node> = pool.nodes.iter().collect();
    if !wide && nodes.len() > NODES_SHOWN {
        nodes.sort_by_key(|node| priority(node));
        nodes.truncate(NODES_SHOWN);
    }
    let columns = columns(&nodes, wide).into_iter();
    let columns: Vec<(Column, usize)> = columns
        .map(|column| (column, column.width(&nodes, now)))
        .collect();

    let mut headings = Line::default();
    for &(column, width) in &columns {
        headings = headings.and(Tone::Faint, format!("  {:width$}", column.heading()));
    }
    let mut lines = vec![headings];
    for node in &nodes {
        let mut row = Line::default();
        for &(column, width) in &columns {
            row = row.and(
                column.tone(node),
                format!("  {:width$}", column.cell(node, now)),
            );
        }
        lines.push(row);
    }
    if nodes.len() < pool.nodes.len() {
        lines.push(more_in_wide(pool.nodes.len() - nodes.len()));
    }
    lines
}
