//! The host's registry credentials and signature policy.

use std::fs;
use std::io::ErrorKind;
use std::iter::successors;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::host::Host;
use crate::reference::Reference;

const AUTH_FILES: [&str; 3] = [
    "run/ostree/auth.json",
    "etc/ostree/auth.json",
    "usr/lib/ostree/auth.json",
];

/// Only the first file that exists counts. In it, the longest prefix of the image's name wins.
pub fn credentials(host: &Host, reference: &Reference) -> Result<Option<String>> {
    for file in AUTH_FILES {
        if let Some(document) = read(&host.path(file))? {
            let name = reference.name();
            let mut scopes =
                successors(Some(name.as_str()), |scope| Some(scope.rsplit_once('/')?.0));
            return Ok(scopes
                .find_map(|scope| document["auths"][scope]["auth"].as_str())
                .map(Into::into));
        }
    }
    Ok(None)
}

/// A host without a policy counts as having the distributions' default, which accepts anything.
pub fn require_strict_policy(host: &Host) -> Result<()> {
    let policy = read(&host.path("etc/containers/policy.json"))?;
    ensure!(
        policy.is_some_and(|policy| policy["default"][0]["type"] != "insecureAcceptAnything"),
        "containers-policy.json specifies a default of `insecureAcceptAnything`; refusing usage"
    );
    Ok(())
}

fn read(path: &Path) -> Result<Option<Value>> {
    match fs::read(path) {
        Ok(bytes) => serde_json::from_slice(&bytes)
            .map(Some)
            .with_context(|| format!("parsing {}", path.display())),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(|| format!("reading {}", path.display())),
    }
}
