//! `/boot`, and what GRUB makes of the agent's lines in `custom.cfg`. The virtual hosts run the lines themselves.

use std::fs;
use std::path::Path;

use anyhow::Result;

use crate::Sysroot;

const ENTRY: &str = "boot/loader/entries/ostree-1.conf";
const ENVIRONMENT: &str = "boot/grub2/grubenv";
const ARGUMENTS: &str = "bootc_rollout_arguments";

#[derive(Default)]
pub(crate) struct Choice {
    pub takes_second: bool,
    pub arguments: String,
}

/// One entry stands for all. Like the real command, this goes through `/boot` and replaces the file.
pub(crate) fn add_argument(argument: &str) -> Result<()> {
    let path = Path::new("/").join(ENTRY);
    let mut entry = fs::read_to_string(&path)?;
    if !entry.split(' ').any(|word| word == argument) {
        entry = format!("{entry} {argument}");
    }
    let draft = path.with_extension("tmp");
    fs::write(&draft, entry)?;
    Ok(fs::rename(draft, path)?)
}

impl Sysroot {
    pub(crate) fn install_loader(&self) -> Result<()> {
        ["boot/grub2", "boot/loader/entries"]
            .iter()
            .try_for_each(|it| fs::create_dir_all(self.join(it)))?;
        fs::write(
            self.join("boot/grub2/grub.cfg"),
            "load_env\nblscfg\nsource $prefix/custom.cfg\n",
        )?;
        fs::write(self.join(ENTRY), "options")?;
        self.save_environment("# GRUB Environment Block\n")
    }

    /// Spends the one try, if there is one.
    pub(crate) fn run_loader(&self) -> Result<Choice> {
        // GRUB reads bytes, so each is one character here, and `save_environment` gives it back.
        let read = |path| {
            let bytes = fs::read(self.join(path)).unwrap_or_default();
            String::from_iter(bytes.into_iter().map(char::from))
        };
        let block = read(ENVIRONMENT);
        let value = |name: &str| {
            block
                .lines()
                .find_map(|line| line.strip_prefix(name)?.strip_prefix('='))
        };
        let arguments = value(ARGUMENTS).unwrap_or_default();
        let state = value("bootc_rollout_try")
            .filter(|_| read("boot/grub2/custom.cfg").contains("bootc_rollout_try"));
        if state == Some("armed") {
            let spent = block
                .replace("_try=armed", "_try=spent")
                .replace(&format!("{ARGUMENTS}={arguments}\n"), "");
            self.save_environment(spent.trim_end_matches('#'))?;
        }
        let arguments = if read(ENTRY).contains(&format!("${ARGUMENTS}")) {
            arguments
        } else {
            ""
        };
        Ok(Choice {
            takes_second: state.is_some_and(|state| state != "armed"),
            arguments: arguments.into(),
        })
    }

    fn save_environment(&self, text: &str) -> Result<()> {
        let block = format!("{text:#<1024}");
        let bytes: Result<Vec<u8>, _> = block.chars().map(u8::try_from).collect();
        Ok(fs::write(self.join(ENVIRONMENT), bytes?)?)
    }
}
