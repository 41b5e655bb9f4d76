//! Lines with colours, and a screen that is drawn over and over.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result};

/// Where the text after a label starts.
const INDENT: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tone {
    Plain,
    Strong,
    Faint,
    Good,
    Busy,
    Warning,
    Bad,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Line(Vec<(Tone, String)>);

impl Line {
    pub fn of(tone: Tone, text: impl Into<String>) -> Self {
        Self::default().and(tone, text)
    }

    pub fn and(mut self, tone: Tone, text: impl Into<String>) -> Self {
        self.0.push((tone, text.into()));
        self
    }

    /// Breaks the line between words where it can, and indents the rest.
    fn wrapped(&self, width: usize) -> Vec<Self> {
        let width = width.max(2 * INDENT);
        let (mut lines, mut line, mut used) = (Vec::new(), Self::default(), 0);
        for (tone, text) in &self.0 {
            let words: Vec<Vec<char>> = text.split_inclusive(' ').map(|word| word.chars().collect()).collect();
            for piece in words.iter().flat_map(|word| word.chunks(width - INDENT)) {
                if used + piece.len() > width {
                    lines.push(std::mem::replace(&mut line, Self::of(Tone::Plain, " ".repeat(INDENT))));
                    used = INDENT;
                }
                used += piece.len();
                match line.0.last_mut().filter(|(last, _)| last == tone) {
                    Some((_, text)) => text.extend(piece),
                    None => line.0.push((*tone, piece.iter().collect())),
                }
            }
        }
        lines.push(line);
        lines
    }

    fn text(&self, coloured: bool) -> String {
        let mut line = String::new();
        for (tone, shown) in &self.0 {
            let code = match tone {
                Tone::Plain => None,
                Tone::Strong => Some(1),
                Tone::Faint => Some(2),
                Tone::Bad => Some(31),
                Tone::Good => Some(32),
                Tone::Warning => Some(33),
                Tone::Busy => Some(36),
            };
            line += &code.filter(|_| coloured).map_or_else(|| shown.clone(), |it| format!("\x1b[{it}m{shown}\x1b[0m"));
        }
        line.trim_end().into()
    }
}

pub fn is_interactive() -> bool {
    io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

fn is_coloured() -> bool {
    is_interactive() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

pub fn print_lines(lines: &[Line]) -> Result<()> {
    let coloured = is_coloured();
    print(&lines.iter().map(|line| line.text(coloured)).collect::<Vec<_>>().join("\n"))
}

pub fn print(text: &str) -> Result<()> {
    write(&format!("{text}\n"))
}

fn write(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        // A reader such as `head` has seen enough.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("writing the output"),
    }
}

/// The part of the terminal that the last frame covers.
#[derive(Default)]
pub struct Screen {
    rows: usize,
}

impl Screen {
    /// Replaces the last frame. What does not fit is cut, as a frame that scrolls cannot be drawn over.
    pub fn draw(&mut self, lines: &[Line]) -> Result<()> {
        let ((rows, columns), coloured) = (console::Term::stdout().size(), is_coloured());
        let lines = lines.iter().flat_map(|line| line.wrapped(columns.into()));
        let lines: Vec<Line> = lines.take(usize::from(rows).saturating_sub(1)).collect();
        let up = if self.rows > 0 { format!("\x1b[{}A", self.rows) } else { String::new() };
        let frame: String = lines.iter().map(|it| format!("\x1b[2K{}\n", it.text(coloured))).collect();
        self.rows = lines.len();
        // With wrapping off, characters of double width cannot add a row either.
        write(&format!("\r{up}\x1b[?7l{frame}\x1b[?7h\x1b[J"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_line_is_broken_and_loses_nothing() {
        let line = Line::of(Tone::Faint, "  Way out   ").and(Tone::Bad, "mend the node-with-a-long-name");
        let rows: Vec<String> = line.wrapped(24).iter().map(|row| row.text(false)).collect();
        assert_eq!(rows, ["  Way out   mend the", "            node-with-a-", "            long-name"]);
    }
}
