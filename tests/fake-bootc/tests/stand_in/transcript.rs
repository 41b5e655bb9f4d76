//! Parses a `transcripts.md`.

pub struct Case<'a> {
    pub name: &'a str,
    /// What the recording says about the circumstances.
    pub note: &'a str,
    pub script: &'a str,
    pub exit: i32,
    pub stdout: &'a str,
    pub stderr: &'a str,
    pub after: Option<After<'a>>,
}

/// What was recorded after a case, besides the status in `CASE.json`.
pub struct After<'a> {
    pub mtime: &'a str,
    pub reboot_required: &'a str,
}

pub fn parse(text: &str) -> Vec<Case<'_>> {
    text.split("\n## ")
        .skip(1)
        .map(|section| case(section).unwrap_or_else(|| panic!("malformed: {section}")))
        .collect()
}

fn case(section: &str) -> Option<Case<'_>> {
    let (name, rest) = section.split_once('\n')?;
    let (note, rest) = rest.split_once("```\n$ ")?;
    let (script, rest) = rest.split_once("\nexit: ")?;
    let (exit, rest) = rest.split_once(' ')?;
    let (stdout, rest) = rest
        .split_once("--- stdout\n")?
        .1
        .split_once("--- stderr\n")?;
    let (stderr, rest) = rest.split_once("```")?;
    Some(Case {
        name,
        note,
        script,
        exit: exit.parse().ok()?,
        stdout,
        stderr,
        after: after(rest),
    })
}

fn after(text: &str) -> Option<After<'_>> {
    let (mtime, rest) = text
        .split_once("/ostree/bootc mtime: ")?
        .1
        .split_once("; /run/reboot-required: ")?;
    Some(After {
        mtime,
        reboot_required: rest.lines().next()?,
    })
}
