//! `/boot`, and what GRUB makes of the agent's lines in `custom.cfg`. The virtual hosts run the lines themselves.

use std::fs;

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

    /// One entry stands for all, as the real command changes each.
    pub(crate) fn add_argument(&self, argument: &str) -> Result<()> {
        let entry = fs::read_to_string(self.join(ENTRY))?;
        let is_there = entry.split(' ').any(|word| word == argument);
        Ok(fs::write(
            self.join(ENTRY),
            if is_there {
                entry
            } else {
                format!("{entry} {argument}")
            },
        )?)
    }

    /// Spends the one try, if there is one.
    pub(crate) fn run_loader(&self) -> Result<Choice> {
        let read = |path| fs::read_to_string(self.join(path)).unwrap_or_default();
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
        Ok(fs::write(self.join(ENVIRONMENT), format!("{text:#<1024}"))?)
    }
}
