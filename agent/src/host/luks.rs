//! How the volumes that a boot needs are unlocked. That can outlast the guard's timer, or depend on
//! what the guard changes.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::loader::arguments;
use super::text;

const LUKS2_MAGIC: &[u8] = b"LUKS\xba\xbe\x00\x02";
/// The header's JSON follows its binary part, and ends at a zero.
const JSON_START: usize = 4096;
const LONGEST_HEADER: u64 = 4 << 20;
/// GRUB measures its commands into the first, and the files that it reads into the second.
const PCRS_OF_GRUB: [u64; 2] = [8, 9];
/// `systemd-gpt-auto-generator` unlocks these without being told.
const FOUND_BY_THEMSELVES: [&str; 3] = ["root", "usr", "var"];
/// Clevis nests its pins.
const DEEPEST_PIN: usize = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Unlocking {
    pub needs_person: bool,
    pub needs_tang: bool,
    pub is_bound_to_grub: bool,
}

#[derive(Debug, PartialEq)]
pub struct Volume {
    device: PathBuf,
    has_key_file: bool,
}

/// The open volumes that a boot waits for. Those of pods, which a storage driver opens, are not
/// among them.
pub fn volumes() -> Vec<Volume> {
    let crypttab = text::read("/etc/crypttab").unwrap_or_default();
    volumes_in("/sys/block".as_ref(), &crypttab, &arguments::of_this_boot())
}

/// This has to run outside the agent's sandbox.
pub fn unlocking() -> Result<Unlocking> {
    let mut unlocking = Unlocking::default();
    for volume in volumes() {
        let mut header = Vec::new();
        File::open(&volume.device)
            .and_then(|device| device.take(LONGEST_HEADER).read_to_end(&mut header))
            .with_context(|| format!("reading the LUKS header of {}", volume.device.display()))?;
        unlocking.add(&header, volume.has_key_file);
    }
    Ok(unlocking)
}

fn volumes_in(block_devices: &Path, crypttab: &str, boot: &[String]) -> Vec<Volume> {
    let volume = |device: &Path| {
        let id = fs::read_to_string(device.join("dm/uuid")).ok()?;
        // As in `CRYPT-LUKS2-0123…ef-NAME`.
        let (_version, rest) = id.trim().strip_prefix("CRYPT-LUKS")?.split_once('-')?;
        let (uuid, name) = rest.split_once('-')?;
        let line = crypttab
            .lines()
            .map(|line| Vec::from_iter(line.split_whitespace()))
            .find(|fields| fields.first() == Some(&name));
        let field = |index: usize| line.as_ref().and_then(|fields| fields.get(index).copied());
        let is_optional = field(3).is_some_and(|options| {
            options
                .split(',')
                .any(|option| matches!(option, "noauto" | "nofail"))
        });
        let is_needed = (line.is_some() && !is_optional)
            || FOUND_BY_THEMSELVES.contains(&name)
            || boot
                .iter()
                .any(|argument| argument.replace('-', "").contains(uuid));
        if !is_needed {
            return None;
        }
        let below = fs::read_dir(device.join("slaves")).ok()?.next()?.ok()?;
        let has_key_argument = ["luks.key", "rd.luks.key"]
            .iter()
            .any(|key| !arguments::values(boot, key).is_empty());
        Some(Volume {
            device: Path::new("/dev").join(below.file_name()),
            has_key_file: has_key_argument
                || field(2).is_some_and(|key| !matches!(key, "none" | "-")),
        })
    };
    let devices = fs::read_dir(block_devices).into_iter().flatten().flatten();
    devices
        .filter_map(|device| volume(&device.path()))
        .collect()
}

impl Unlocking {
    /// A header of LUKS1 shows no tokens, so it counts as one with only a passphrase.
    fn add(&mut self, header: &[u8], has_key_file: bool) {
        let metadata = metadata(header).unwrap_or_default();
        let mut opens_by_itself = has_key_file;
        for token in metadata["tokens"]
            .as_object()
            .into_iter()
            .flat_map(|tokens| tokens.values())
        {
            match token["type"].as_str() {
                Some("systemd-tpm2") => {
                    self.add_pcrs(&token["tpm2-pcrs"]);
                    opens_by_itself |= token["tpm2-pin"] != true;
                }
                Some("clevis") => {
                    self.add_pin(token["jwe"]["protected"].as_str().unwrap_or_default(), 0);
                    opens_by_itself = true;
                }
                _ => {}
            }
        }
        self.needs_person |= !opens_by_itself;
    }

    /// `jwe` begins with the header in which Clevis describes its pin.
    fn add_pin(&mut self, jwe: &str, depth: usize) {
        let encoded = jwe.split('.').next().unwrap_or_default();
        let json = BASE64_URL_SAFE_NO_PAD.decode(encoded).unwrap_or_default();
        let header: Value = serde_json::from_slice(&json).unwrap_or_default();
        let clevis = &header["clevis"];
        self.needs_tang |= clevis["pin"] == "tang";
        self.add_pcrs(&clevis["tpm2"]["pcr_ids"]);
        if depth < DEEPEST_PIN {
            let shares = clevis["sss"]["jwe"].as_array().into_iter().flatten();
            for share in shares.filter_map(Value::as_str) {
                self.add_pin(share, depth + 1);
            }
        }
    }

    /// systemd has a list of numbers, and Clevis a text with commas.
    fn add_pcrs(&mut self, pcrs: &Value) {
        let text = pcrs.to_string();
        self.is_bound_to_grub |= text
            .split(|character: char| !character.is_ascii_digit())
            .filter_map(|number| number.parse().ok())
            .any(|pcr| PCRS_OF_GRUB.contains(&pcr));
    }
}

fn metadata(header: &[u8]) -> Option<Value> {
    let area = header
        .get(JSON_START..)
        .filter(|_| header.starts_with(LUKS2_MAGIC))?;
    serde_json::from_slice(area.split(|byte| *byte == 0).next()?).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn header(token: &Value) -> Vec<u8> {
        let mut header = LUKS2_MAGIC.to_vec();
        header.resize(JSON_START, 0);
        header.extend(json!({"tokens": {"0": token}}).to_string().bytes());
        header.resize(16384, 0);
        header
    }

    #[test]
    fn a_volume_s_tokens_say_what_its_unlocking_needs() {
        let encode = |pin: Value| BASE64_URL_SAFE_NO_PAD.encode(json!({"clevis": pin}).to_string());
        let clevis = |pin: Value| json!({"type": "clevis", "jwe": {"protected": encode(pin)}});
        let tpm = |pcrs: Value| json!({"type": "systemd-tpm2", "tpm2-pcrs": pcrs});
        let shares = [
            json!({"pin": "tang"}),
            json!({"pin": "tpm2", "tpm2": {"pcr_ids": "7,9"}}),
        ];
        let shares = shares.map(|pin| encode(pin) + "..iv.text.tag");
        for (token, has_key_file, expected) in [
            (json!(null), false, [true, false, false]),
            (json!(null), true, [false; 3]),
            (tpm(json!([7, 18])), false, [false; 3]),
            (tpm(json!([7, 8])), false, [false, false, true]),
            (
                json!({"type": "systemd-tpm2", "tpm2-pin": true}),
                false,
                [true, false, false],
            ),
            (
                json!({"type": "systemd-fido2"}),
                false,
                [true, false, false],
            ),
            (clevis(json!({"pin": "tang"})), false, [false, true, false]),
            (
                clevis(json!({"pin": "sss", "sss": {"jwe": shares}})),
                false,
                [false, true, true],
            ),
        ] {
            let mut found = Unlocking::default();
            found.add(&header(&token), has_key_file);
            let found = [found.needs_person, found.needs_tang, found.is_bound_to_grub];
            assert_eq!(found, expected, "{token}");
        }
    }

    #[test]
    fn only_a_volume_that_the_boot_waits_for_counts() {
        let block = tempfile::tempdir().unwrap();
        let device = block.path().join("dm-0");
        for directory in ["dm", "slaves/sda3"] {
            fs::create_dir_all(device.join(directory)).unwrap();
        }
        fs::write(device.join("dm/uuid"), "CRYPT-LUKS2-0123abcd-my-data\n").unwrap();
        for (crypttab, boot, has_key_file) in [
            ("", "quiet", None),
            ("my-data /dev/sda3 none nofail", "", None),
            ("", "rd.luks.uuid=0123-abcd", Some(false)),
            ("my-data /dev/sda3 - discard", "", Some(false)),
            ("my-data /dev/sda3 /etc/key", "", Some(true)),
        ] {
            let expected = has_key_file.map(|has_key_file| Volume {
                device: "/dev/sda3".into(),
                has_key_file,
            });
            let found = volumes_in(block.path(), crypttab, &arguments::split(boot));
            assert_eq!(found, Vec::from_iter(expected), "{crypttab} {boot}");
        }
    }
}
