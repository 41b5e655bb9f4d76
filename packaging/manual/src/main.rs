//! Writes the documentation that is made from the code.

mod man;
mod reference;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Parser;

/// The contents of files, by their relative paths.
type Files = BTreeMap<PathBuf, Vec<u8>>;

/// Writes the man pages and the completions.
#[derive(Parser)]
struct Options {
    /// Write the generated pages of the manual's reference instead
    #[arg(long)]
    reference: bool,
    /// Where to write
    directory: PathBuf,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let files = if options.reference {
        reference::files()?
    } else {
        man::files()?
    };
    for (name, content) in files {
        let path = options.directory.join(name);
        path.parent().map(fs::create_dir_all).transpose()?;
        fs::write(&path, content).with_context(|| format!("writing {}", path.display()))?;
    }
    Ok(())
}
