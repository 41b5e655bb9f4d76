//! The EFI system partition, which bootc mounts only for itself, and the loader's EFI variables.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, unshare};

/// systemd-boot's variables all have this vendor.
const VENDOR: &str = "4a67b082-0a4c-41cf-b6c7-440b29bb8c4f";
const OWN_MOUNT: &str = "/run/bootc-rollout/esp";
const USUAL_MOUNTS: [&str; 3] = ["/efi", "/boot", "/boot/efi"];

pub struct Esp {
    pub path: PathBuf,
}

impl Esp {
    /// The partition that the loader came from or, if it has not said which, the one that the host
    /// has mounted.
    pub fn open() -> Result<Self> {
        if let Some(uuid) = variable("LoaderDevicePartUUID") {
            let device = Path::new("/dev/disk/by-partuuid").join(uuid.to_lowercase());
            mount_privately(&device)
                .with_context(|| format!("mounting the ESP, {}", device.display()))?;
            return Ok(Self {
                path: OWN_MOUNT.into(),
            });
        }
        let path = USUAL_MOUNTS
            .into_iter()
            .map(PathBuf::from)
            .find(|path| path.join("loader/loader.conf").exists())
            .context("the ESP is not mounted, and LoaderDevicePartUUID does not name it")?;
        Ok(Self { path })
    }
}

impl Drop for Esp {
    fn drop(&mut self) {
        if self.path == Path::new(OWN_MOUNT) {
            // If this fails, the mount ends with the process.
            let _ = umount2(OWN_MOUNT, MntFlags::MNT_DETACH);
        }
    }
}

/// All mounts of a partition must agree on whether it is writable. bootc's are, so ours is too,
/// unless the host has mounted it for reading.
fn mount_privately(device: &Path) -> Result<()> {
    fs::create_dir_all(OWN_MOUNT)?;
    unshare(CloneFlags::CLONE_NEWNS)?;
    let propagation = MsFlags::MS_REC | MsFlags::MS_SLAVE;
    mount(None::<&str>, "/", None::<&str>, propagation, None::<&str>)?;
    let mount_with = |flags: MsFlags| {
        let flags = flags | MsFlags::MS_NOEXEC | MsFlags::MS_NOSUID;
        let options = Some("fmask=0177,dmask=0077");
        mount(Some(device), OWN_MOUNT, Some("vfat"), flags, options)
    };
    match mount_with(MsFlags::empty()) {
        Err(Errno::EBUSY) => Ok(mount_with(MsFlags::MS_RDONLY)?),
        other => Ok(other?),
    }
}

pub fn variable(name: &str) -> Option<String> {
    text_of(&fs::read(format!("/sys/firmware/efi/efivars/{name}-{VENDOR}")).ok()?)
}

/// Four bytes of attributes, and then UTF-16 up to a zero.
fn text_of(variable: &[u8]) -> Option<String> {
    let (pairs, _) = variable.get(4..)?.as_chunks();
    let units = pairs.iter().map(|pair| u16::from_le_bytes(*pair));
    String::from_utf16(&Vec::from_iter(units.take_while(|unit| *unit != 0))).ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_variable_is_read_without_its_attributes_and_its_end() {
        assert_eq!(super::text_of(b"\x06\0\0\0A\0b\0\0\0").unwrap(), "Ab");
        assert_eq!(super::text_of(b"\x06"), None);
    }
}
