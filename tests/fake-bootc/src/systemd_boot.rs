//! The ESP of the composefs backend, at `/boot`: the entries that bootc writes, and systemd-boot's
//! boot counting.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::Sysroot;
use crate::loader::Choice;
use crate::state::Deployment;
use crate::unpack::remove;

const ENTRIES: &str = "boot/loader/entries";
const STAGED_ENTRIES: &str = "boot/loader/entries.staged";

struct Entry {
    path: PathBuf,
    options: String,
}

impl Sysroot {
    pub(crate) fn install_systemd_boot(&self, first: &Deployment) -> Result<()> {
        self.write_entries(ENTRIES, &[format!("rw composefs={}", first.verity())])?;
        Ok(fs::write(
            self.join("boot/loader/loader.conf"),
            "timeout 5\n",
        )?)
    }

    /// The new entry has the options of the booted one.
    pub(crate) fn stage_entries(&self, booted: &Deployment, staged: &Deployment) -> Result<()> {
        let old = self.entry_of(&booted.verity())?.options;
        let new = old.replace(&booted.verity(), &staged.verity());
        self.write_entries(STAGED_ENTRIES, &[new, old])
    }

    pub(crate) fn swap_entries(&self) -> Result<()> {
        remove(&self.join(ENTRIES))?;
        Ok(fs::rename(self.join(STAGED_ENTRIES), self.join(ENTRIES))?)
    }

    /// `bootc rollback` writes both entries anew, with their options and without counters.
    pub(crate) fn reverse_entries(&self) -> Result<()> {
        let entries = self.entries()?.into_iter().rev();
        let options = Vec::from_iter(entries.map(|entry| entry.options));
        self.write_entries(STAGED_ENTRIES, &options)?;
        self.swap_entries()
    }

    pub(crate) fn drop_staged_entries(&self) -> Result<()> {
        Ok(remove(&self.join(STAGED_ENTRIES))?)
    }

    pub(crate) fn drop_entry(&self, verity: &str) -> Result<()> {
        Ok(fs::remove_file(self.entry_of(verity)?.path)?)
    }

    /// An entry with no try left sorts last. One that has a try loses it.
    pub(crate) fn run_systemd_boot(&self) -> Result<Choice> {
        let entries = self.entries()?;
        let first = entries.first().context("the ESP has no entry")?;
        let name = first.path.file_name().unwrap_or_default().to_string_lossy();
        let second = entries.get(1).filter(|_| name.contains("+0"));
        fs::rename(
            &first.path,
            first
                .path
                .with_file_name(name.replace("+1.conf", "+0-1.conf")),
        )?;
        Ok(Choice {
            takes_second: second.is_some(),
            arguments: second.unwrap_or(first).options.clone(),
        })
    }

    fn write_entries(&self, directory: &str, options: &[String]) -> Result<()> {
        let directory = self.join(directory);
        remove(&directory)?;
        fs::create_dir_all(&directory)?;
        for (place, options) in options.iter().enumerate() {
            fs::write(
                directory.join(format!("bootc_lab-1-{}.conf", 1 - place)),
                format!("version 1\noptions {options}\nsort-key bootc-lab-{place}\n"),
            )?;
        }
        Ok(())
    }

    fn entry_of(&self, verity: &str) -> Result<Entry> {
        let mut entries = self.entries()?.into_iter();
        entries
            .find(|entry| entry.options.contains(verity))
            .with_context(|| format!("no entry has {verity}"))
    }

    /// In bootc's order, in which the first has the higher name.
    fn entries(&self) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for file in fs::read_dir(self.join(ENTRIES))? {
            let path = file?.path();
            if path.extension().is_some_and(|end| end == "conf") {
                let text = fs::read_to_string(&path)?;
                let options = text.lines().find_map(|line| line.strip_prefix("options "));
                let options = options.unwrap_or_default().into();
                entries.push(Entry { path, options });
            }
        }
        entries.sort_by(|left, right| right.path.cmp(&left.path));
        Ok(entries)
    }
}
