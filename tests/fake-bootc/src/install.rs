//! Puts the stand-in into an image tree.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use anyhow::{Context, Result};

use crate::unpack::remove;

const FINALIZE_UNIT: &str = "ostree-finalize-staged.service";
const BOOT_COMPLETE_UNIT: &str = "ostree-boot-complete.service";

const UNITS: [(&str, &str); 4] = [
    (
        BOOT_COMPLETE_UNIT,
        include_str!("../units/ostree-boot-complete.service"),
    ),
    (
        FINALIZE_UNIT,
        include_str!("../units/ostree-finalize-staged.service"),
    ),
    (
        "bootc-fetch-apply-updates.service",
        include_str!("../units/bootc-fetch-apply-updates.service"),
    ),
    (
        "bootc-fetch-apply-updates.timer",
        include_str!("../units/bootc-fetch-apply-updates.timer"),
    ),
];

/// Installs `binary` as bootc and ostree under `root`, with their units. Replaces an earlier installation.
pub fn install_into_image(root: impl AsRef<Path>, binary: impl AsRef<Path>) -> Result<()> {
    let (root, binary) = (root.as_ref(), binary.as_ref());
    install(root, binary)
        .with_context(|| format!("installing {} into {}", binary.display(), root.display()))
}

fn install(root: &Path, binary: &Path) -> Result<()> {
    let units = root.join("usr/lib/systemd/system");
    let wants = units.join("basic.target.wants");
    for directory in [&root.join("usr/bin"), &root.join("sysroot"), &wants] {
        fs::create_dir_all(directory)?;
    }

    let bootc = root.join("usr/bin/bootc");
    remove(&bootc)?;
    fs::copy(binary, &bootc)?;
    fs::set_permissions(&bootc, Permissions::from_mode(0o755))?;
    link("bootc", &root.join("usr/bin/ostree"))?;
    link("sysroot/ostree", &root.join("ostree"))?;
    link("sysroot/boot", &root.join("boot"))?;

    for (name, text) in UNITS {
        fs::write(units.join(name), text)?;
    }
    [FINALIZE_UNIT, BOOT_COMPLETE_UNIT]
        .into_iter()
        .try_for_each(|unit| link(&format!("../{unit}"), &wants.join(unit)))
}

fn link(target: &str, path: &Path) -> Result<()> {
    remove(path)?;
    Ok(symlink(target, path)?)
}
