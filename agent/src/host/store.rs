//! The agent's files. A record that `/var` cannot take is kept in `/run`, where it outlasts the
//! agent but not the boot.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;
use rollout_cycle::record::Record;

pub const DIRECTORY: &str = "/var/lib/bootc-rollout";
pub const RUNTIME: &str = "/run/bootc-rollout";
pub const RECORD: &str = "state.json";
/// The drop-in for bootc's update service names this file.
const MEMBER: &str = "member";

pub struct Store {
    directory: PathBuf,
    /// Where the record goes while `directory` cannot take it.
    spare: PathBuf,
    /// The record on disk could not be read, and has not been put aside yet.
    unreadable: bool,
    /// Why the record is at `spare`.
    pub unsaved: Option<String>,
}

impl Store {
    pub fn at(directory: impl Into<PathBuf>, runtime: &Path) -> Self {
        Self {
            directory: directory.into(),
            spare: runtime.join(RECORD),
            unreadable: false,
            unsaved: None,
        }
    }

    pub fn load(&mut self) -> Result<Record, String> {
        let path = self.directory.join(RECORD);
        self.unsaved = if self.spare.exists() {
            Some(format!("{} could not be written", path.display()))
        } else {
            None
        };
        let record = read(&path);
        self.unreadable = record.is_err();
        if self.unsaved.is_some() {
            read(&self.spare)
        } else {
            record
        }
    }

    pub fn save(&mut self, record: &Record) -> Result<()> {
        let (path, json) = (self.directory.join(RECORD), record.to_json()?);
        let result = self
            .keep_unreadable(&path)
            .and_then(|()| replace(&path, &json));
        self.unsaved = result
            .err()
            .map(|error| format!("{} could not be written: {error}", path.display()));
        match self.unsaved {
            Some(_) => replace(&self.spare, &json),
            None if self.spare.exists() => fs::remove_file(&self.spare),
            None => Ok(()),
        }
        .with_context(|| format!("changing {}", self.spare.display()))
    }

    /// Keeps an unreadable record under a second name. That is a link, so that no crash leaves the
    /// host without a record, which would look like a clean start.
    fn keep_unreadable(&mut self, path: &Path) -> io::Result<()> {
        if self.unreadable && path.exists() {
            let kept = path
                .with_added_extension(format!("unreadable-{}", Timestamp::now().as_millisecond()));
            fs::hard_link(path, kept)?;
        }
        self.unreadable = false;
        Ok(())
    }

    pub fn is_member(&self) -> bool {
        self.directory.join(MEMBER).exists()
    }

    pub fn set_member(&self, member: bool) -> Result<()> {
        let path = self.directory.join(MEMBER);
        let result = if member {
            replace(&path, b"")
        } else {
            fs::remove_file(&path)
        };
        result.with_context(|| format!("changing {}", path.display()))
    }
}

fn read(path: &Path) -> Result<Record, String> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Record::default()),
        bytes => Record::from_json(&bytes.map_err(|error| error.to_string())?),
    }
}

/// An agent that has not run in this boot has not made it.
pub fn create_runtime() -> Result<()> {
    let created = DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(RUNTIME);
    created.with_context(|| format!("creating {RUNTIME}"))
}

/// Keeps `doctor` from writing what it has seen of the ESP over a change of the agent's. Closing
/// the file unlocks.
pub(super) fn lock_runtime() -> Result<File> {
    create_runtime()?;
    let directory = File::open(RUNTIME).with_context(|| format!("opening {RUNTIME}"))?;
    directory
        .lock()
        .with_context(|| format!("locking {RUNTIME}"))?;
    Ok(directory)
}

/// Replaces the file atomically, and syncs it.
pub(super) fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let draft = path.with_added_extension("new");
    let mut file = File::create(&draft)?;
    file.write_all(content)?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    File::open(path.parent().unwrap_or(path))?.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_comes_back_as_it_was_saved() {
        let directory = tempfile::tempdir().unwrap();
        let mut store = Store::at(directory.path(), &directory.path().join("run"));
        assert_eq!(store.load(), Ok(Record::default()));
        let mut record = Record::default();
        record.boot = "b/0".into();
        record.armed = true;
        store.save(&record).unwrap();
        assert_eq!(store.load(), Ok(record));
    }

    #[test]
    fn an_unreadable_record_is_kept_once_beside_its_successor() {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join(RECORD), "{\"format\": 1, \"bo").unwrap();
        let mut store = Store::at(directory.path(), &directory.path().join("run"));
        assert!(store.load().unwrap_err().contains("EOF"));
        let mut record = Record::default();
        record.boot = "b/0".into();
        store.save(&record).unwrap();
        store.save(&record).unwrap();

        let paths = fs::read_dir(directory.path())
            .unwrap()
            .map(|entry| entry.unwrap().path());
        let others: Vec<_> = paths
            .filter(|path| !path.ends_with(RECORD))
            .flat_map(fs::read_to_string)
            .collect();
        assert_eq!(others, ["{\"format\": 1, \"bo"]);
        assert_eq!(store.load(), Ok(record));
    }
}
