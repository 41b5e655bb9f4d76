//! How far a download is. bootc tells only a pipe, which systemd can open for it since 253. Nothing depends on this.

use std::io;

use nix::errno::Errno;
use nix::sys::stat::Mode;
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::unix::pipe;

use super::display::Display;

pub const PIPE: &str = "/run/bootc-rollout/progress";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Event {
    task: String,
    bytes: Option<u64>,
    bytes_total: Option<u64>,
}

/// Reads the pipe for as long as the agent runs. A download of the agent before this one may still be writing to it.
pub fn follow(display: Display) -> io::Result<()> {
    match nix::unistd::mkfifo(PIPE, Mode::S_IRUSR | Mode::S_IWUSR) {
        Ok(()) | Err(Errno::EEXIST) => {}
        Err(error) => return Err(error.into()),
    }
    // Open for writing too, so that it does not end with each download.
    let mut lines = BufReader::new(pipe::OpenOptions::new().read_write(true).open_receiver(PIPE)?).split(b'\n');
    tokio::spawn(async move {
        while let Ok(Some(line)) = lines.next_segment().await {
            if let Some(text) = describe(&line) {
                display.show_download(Some(text));
            }
        }
    });
    Ok(())
}

fn describe(line: &[u8]) -> Option<String> {
    let Event { task, bytes, bytes_total } = serde_json::from_slice(line).ok()?;
    Some(match (bytes, bytes_total) {
        // `bytes` can pass the total for a moment.
        (Some(bytes), Some(total @ 1..)) => {
            format!("{}% of {} MiB", u128::from(bytes.min(total)) * 100 / u128::from(total), total.div_ceil(1 << 20))
        }
        _ => rollout_api::text::clip(&task, 40),
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn events_become_a_share_or_the_name_of_their_task() {
        for (line, expected) in [
            (r#"{"type":"Start","version":"0.1.0"}"#, None),
            (r#"{"task":"pulling","bytes":1048576,"bytesTotal":4194304}"#, Some("25% of 4 MiB")),
            (r#"{"task":"pulling","bytes":210,"bytesTotal":209}"#, Some("100% of 1 MiB")),
            (r#"{"task":"pulling","bytes":5,"bytesTotal":0}"#, Some("pulling")),
            (r#"{"task":"staging","steps":1}"#, Some("staging")),
            ("{\"task\":", None),
        ] {
            assert_eq!(super::describe(line.as_bytes()).as_deref(), expected, "{line}");
        }
    }
}
