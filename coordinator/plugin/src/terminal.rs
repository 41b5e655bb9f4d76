//! Lines with colours, and a screen that is drawn over and over.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result};

/// Where the text after a label starts.
const INDENT: &str = "            ";

const CLEAR_LINE: &str = "\x1b[2K";
const CLEAR_BELOW: &str = "\x1b[J";
const RESET_TONE: &str = "\x1b[0m";
const WRAPPING_OFF: &str = "\x1b[?7l";
const WRAPPING_ON: &str = "\x1b[?7h";

/// How a text looks. The number is its ANSI code.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tone {
    Plain = 0,
    Strong = 1,
    Faint = 2,
    Bad = 31,
    Good = 32,
    Warning = 33,
    Busy = 36,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Line(String);

impl Line {
    pub fn of(tone: Tone, text: impl AsRef<str>) -> Self {
        Self::default().and(tone, text)
    }

    pub fn and(self, tone: Tone, text: impl AsRef<str>) -> Self {
        let Self(line) = self;
        let text = text.as_ref();
        if tone == Tone::Plain || !is_coloured() {
            return Self(line + text);
        }
        Self(format!("{line}\x1b[{}m{text}{RESET_TONE}", tone as u8))
    }
}

fn layout(columns: u16) -> textwrap::Options<'static> {
    textwrap::Options::new(usize::from(columns).max(2 * INDENT.len())).subsequent_indent(INDENT)
}

pub fn is_interactive() -> bool {
    io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

fn is_coloured() -> bool {
    is_interactive() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

pub fn print_lines(lines: &[Line]) -> Result<()> {
    print(
        &lines
            .iter()
            .map(|line| line.0.trim_end())
            .collect::<Vec<_>>()
            .join("\n"),
    )
}

pub fn print(text: &str) -> Result<()> {
    write(&format!("{text}\n"))
}

fn write(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush())
    {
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
    /// Replaces the last frame. What does not fit is cut, as a frame that scrolls cannot be drawn
    /// over.
    pub fn draw(&mut self, lines: &[Line]) -> Result<()> {
        let (rows, columns) = console::Term::stdout().size();
        let lines = lines
            .iter()
            .flat_map(|line| textwrap::wrap(&line.0, layout(columns)));
        let lines: Vec<_> = lines.take(usize::from(rows).saturating_sub(1)).collect();
        let cursor_up = if self.rows > 0 {
            format!("\x1b[{}A", self.rows)
        } else {
            String::new()
        };
        let frame: String = lines
            .iter()
            .map(|line| format!("{CLEAR_LINE}{line}\n"))
            .collect();
        self.rows = lines.len();
        // With wrapping off, characters of double width cannot add a row either.
        write(&format!(
            "\r{cursor_up}{WRAPPING_OFF}{frame}{RESET_TONE}{WRAPPING_ON}{CLEAR_BELOW}"
        ))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_long_line_is_broken_and_loses_nothing() {
        let rows = textwrap::wrap(
            "  Way out   \x1b[31mmend the node-with-a-long-name\x1b[0m",
            super::layout(24),
        );
        let rows = Vec::from_iter(
            rows.iter()
                .map(|row| row.replace("\x1b[31m", "").replace("\x1b[0m", "")),
        );
        assert_eq!(
            rows,
            [
                "  Way out   mend the",
                "            node-with-a-",
                "            long-name"
            ]
        );
    }
}
