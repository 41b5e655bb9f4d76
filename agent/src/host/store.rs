//! The agent's files in `/var/lib/bootc-rollout`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use jiff::Timestamp;
use rollout_cycle::record::Record;

const RECORD: &str = "state.json";
/// The drop-in for bootc's update service names this file.
const MEMBER: &str = "member";

pub struct Store {
    directory: PathBuf,
    /// The record on disk could not be read, and has not been put aside yet.
    unreadable: bool,
}

impl Default for Store {
    fn default() -> Self {
        Self::at("/var/lib/bootc-rollout".into())
    }
}

impl Store {
    pub fn at(directory: PathBuf) -> Self {
        Self { directory, unreadable: false }
    }

    pub fn load(&mut self) -> Result<Record, String> {
        let record = match fs::read(self.directory.join(RECORD)) {
            Ok(bytes) => Record::from_json(&bytes),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Record::default()),
            Err(error) => Err(error.to_string()),
        };
        self.unreadable = record.is_err();
        record
    }

    pub fn save(&mut self, record: &Record) -> Result<()> {
        let path = self.directory.join(RECORD);
        if self.unreadable && path.exists() {
            // A link, so that no crash leaves the host without a record, which would look like a clean start.
            let kept = self.directory.join(format!("{RECORD}.unreadable-{}", Timestamp::now().as_millisecond()));
            fs::hard_link(&path, &kept).with_context(|| format!("keeping {} for inspection", path.display()))?;
        }
        self.unreadable = false;
        self.replace(RECORD, &record.to_json()?).with_context(|| format!("writing {}", path.display()))
    }

    pub fn is_member(&self) -> bool {
        self.directory.join(MEMBER).exists()
    }

    pub fn set_member(&self, member: bool) -> Result<()> {
        let path = self.directory.join(MEMBER);
        let result = if member { self.replace(MEMBER, b"") } else { fs::remove_file(&path) };
        result.with_context(|| format!("changing {}", path.display()))
    }

    fn replace(&self, name: &str, content: &[u8]) -> io::Result<()> {
        let draft = self.directory.join(format!(".{name}.new"));
        let mut file = File::create(&draft)?;
        file.write_all(content)?;
        file.sync_all()?;
        fs::rename(draft, self.directory.join(name))?;
        File::open(&self.directory)?.sync_all()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_comes_back_as_it_was_saved() {
        let directory = tempfile::tempdir().unwrap();
        let mut store = Store::at(directory.path().into());
        assert_eq!(store.load(), Ok(Record::default()));
        let record = Record { boot: "b/0".into(), armed: true, ..Record::default() };
        store.save(&record).unwrap();
        assert_eq!(store.load(), Ok(record));
    }

    #[test]
    fn an_unreadable_record_is_kept_once_beside_its_successor() {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join(RECORD), "{\"format\": 1, \"bo").unwrap();
        let mut store = Store::at(directory.path().into());
        assert!(store.load().unwrap_err().contains("EOF"));
        let record = Record { boot: "b/0".into(), ..Record::default() };
        store.save(&record).unwrap();
        store.save(&record).unwrap();

        let paths = fs::read_dir(directory.path()).unwrap().map(|entry| entry.unwrap().path());
        let others: Vec<_> = paths.filter(|path| !path.ends_with(RECORD)).flat_map(fs::read_to_string).collect();
        assert_eq!(others, ["{\"format\": 1, \"bo"]);
        assert_eq!(store.load(), Ok(record));
    }
}
