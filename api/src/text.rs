//! Wording that the agent and the coordinator share.

use std::time::Duration;

/// One line of at most `limit` characters, with no password in a URL. The middle goes first, as
/// errors end with their cause.
pub fn clip(text: &str, limit: usize) -> String {
    // Nearly every text needs no change, and every plan clips many.
    let is_plain = text.bytes().fold(true, |is_plain, byte| {
        is_plain & matches!(byte, b' '..=b'~')
    });
    if is_plain
        && text.len() <= limit
        && text.trim().len() == text.len()
        && !text.contains("  ")
        && !text.contains("://")
    {
        return text.into();
    }
    let words = text
        .split(|c: char| c.is_whitespace() || c.is_control())
        .filter(|word| !word.is_empty());
    let line: Vec<char> = words
        .map(without_password)
        .collect::<Vec<_>>()
        .join(" ")
        .chars()
        .collect();
    if line.len() <= limit {
        return line.into_iter().collect();
    }
    let head = limit.saturating_sub(1) / 2;
    let tail = limit.saturating_sub(head + 1);
    line[..head]
        .iter()
        .chain(&['…'])
        .chain(&line[line.len() - tail..])
        .collect()
}

/// An error of bootc can quote the URL of a proxy.
fn without_password(word: &str) -> String {
    let Some((scheme, rest)) = word.split_once("://") else {
        return word.into();
    };
    let authority = rest.split('/').next().unwrap_or(rest);
    match authority.rfind('@') {
        Some(at) => format!("{scheme}://***{}", &rest[at..]),
        None => word.into(),
    }
}

/// One line that shows as it reads: no control characters, and none that turn the text around.
pub fn plain(text: &str, limit: usize) -> String {
    clip(text, limit).replace(
        |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}'),
        "",
    )
}

/// "a, b, c and 7 more".
pub fn some_of<T: AsRef<str>>(items: &[T], shown: usize) -> String {
    let head = items
        .iter()
        .take(shown)
        .map(AsRef::as_ref)
        .collect::<Vec<_>>()
        .join(", ");
    match items.len().saturating_sub(shown) {
        0 => head,
        more => format!("{head} and {more} more"),
    }
}

/// A duration as a pool would spell it, such as `1h30m`.
pub fn span(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let parts = [
        (seconds / 3600, 'h'),
        (seconds / 60 % 60, 'm'),
        (seconds % 60, 's'),
    ];
    let text: String = parts
        .iter()
        .filter(|(n, _)| *n > 0)
        .map(|(n, unit)| format!("{n}{unit}"))
        .collect();
    if text.is_empty() { "0s".into() } else { text }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clipping_keeps_both_ends_on_one_line() {
        assert_eq!(clip("error:\n\tdisk \u{1b}full", 40), "error: disk full");
        assert_eq!(clip("äbcdefghijklmnö", 7), "äbc…mnö");
    }

    #[test]
    fn a_url_loses_its_password_and_an_image_keeps_its_digest() {
        assert_eq!(
            clip(r#"proxy "http://me:p@ss@proxy:3128/": no"#, 80),
            r#"proxy "http://***@proxy:3128/": no"#
        );
        assert_eq!(
            clip("docker://r.example/os@sha256:ab", 80),
            "docker://r.example/os@sha256:ab"
        );
    }

    #[test]
    fn long_lists_are_counted() {
        assert_eq!(some_of(&["a", "b"], 2), "a, b");
        assert_eq!(some_of(&["a", "b", "c", "d"], 2), "a, b and 2 more");
    }

    #[test]
    fn spans_leave_out_empty_units() {
        assert_eq!(span(Duration::from_secs(5400)), "1h30m");
        assert_eq!(span(Duration::ZERO), "0s");
    }
}
