//! The pages of `docs/reference` that the code can give.

mod commands;
mod fields;
mod metrics;
#[cfg(test)]
mod tests;

use anyhow::Result;

use crate::Files;

pub fn files() -> Result<Files> {
    let pages = [
        (
            "commands.md",
            "the programs' command lines",
            commands::page(),
        ),
        ("fields.md", "api/src", fields::page()?),
        (
            "metrics.md",
            "coordinator/src/web/metrics.rs",
            metrics::page()?,
        ),
    ];
    let mut files = Files::new();
    for (name, source, blocks) in pages {
        let note = format!("<!-- Generated from {source} by `make generate`. -->");
        let text = format!("{note}\n\n{}\n", blocks.join("\n\n"));
        files.insert(name.into(), text.into_bytes());
    }
    Ok(files)
}

fn table<const COLUMNS: usize>(head: [&str; COLUMNS], rows: &[[String; COLUMNS]]) -> String {
    let mut lines = vec![
        format!("| {} |", head.join(" | ")),
        format!("|{}", "---|".repeat(COLUMNS)),
    ];
    for row in rows {
        let cells = row
            .each_ref()
            .map(|cell| cell.replace('|', "\\|").replace('\n', " "));
        lines.push(format!("| {} |", cells.join(" | ")));
    }
    lines.join("\n")
}

fn code_list<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    Vec::from_iter(words.into_iter().map(|word| format!("`{word}`"))).join(", ")
}
