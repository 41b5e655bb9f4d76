//! Lines with colours, and a screen that is drawn over and over.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result};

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

    /// At most `width` characters of it.
    pub fn text(&self, coloured: bool, mut width: usize) -> String {
        let mut line = String::new();
        for (tone, text) in &self.0 {
            let shown: String = text.chars().take(width).collect();
            width -= shown.chars().count();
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
    print(&lines.iter().map(|line| line.text(coloured, usize::MAX)).collect::<Vec<_>>().join("\n"))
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
    /// Replaces the last frame. What does not fit is cut, as a frame that scrolls or wraps cannot be drawn over.
    pub fn draw(&mut self, lines: &[Line]) -> Result<()> {
        let ((rows, columns), coloured) = (console::Term::stdout().size(), is_coloured());
        let lines = &lines[..lines.len().min(usize::from(rows).saturating_sub(1))];
        let up = if self.rows > 0 { format!("\x1b[{}A", self.rows) } else { String::new() };
        let frame: String = lines.iter().map(|it| format!("\x1b[2K{}\n", it.text(coloured, columns.into()))).collect();
        self.rows = lines.len();
        // With wrapping off, characters of double width cannot add a row either.
        write(&format!("\r{up}\x1b[?7l{frame}\x1b[?7h\x1b[J"))
    }
}
