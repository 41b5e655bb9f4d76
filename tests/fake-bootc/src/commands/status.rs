//! `bootc status`.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::cli::Status;
use crate::blobs::sha256;
use crate::host::{Fault, Host};
use crate::state::{Backend, Deployment, Image, Origin, State};

pub fn run(host: &Host, options: &Status, in_container: bool) -> Result<()> {
    let version = options.format_version.unwrap_or(1);
    ensure!(version <= 1, "Unsupported format version: {version}");
    let state = if in_container {
        None
    } else {
        Some(read(host)?)
    };
    let mut document = document(state.as_ref());
    if options.booted {
        document["status"]["staged"] = Value::Null;
        document["status"]["rollback"] = Value::Null;
    }
    document.sort_all_objects();
    print!("{document}");
    Ok(())
}

fn read(host: &Host) -> Result<State> {
    host.require_privileges()?;
    host.wait_out(Fault::StatusHangs);
    host.fail_on(Fault::StatusFails)?;
    let state = host.sysroot.load()?;
    if state.backend == Backend::Composefs {
        return Ok(state);
    }
    // On ostree, status queues behind a running switch.
    let _lock = host.sysroot.lock()?;
    host.sysroot.load()
}

fn document(state: Option<&State>) -> Value {
    let rollback_queued = state.is_some_and(|state| state.rollback_queued);
    let staged = |state: &State| {
        state
            .staged
            .as_ref()
            .map(|staged| entry(state, &staged.deployment, staged.locked))
    };
    json!({
        "apiVersion": "org.containers.bootc/v1",
        "kind": "BootcHost",
        "metadata": { "name": "host" },
        "spec": {
            "bootOrder": if rollback_queued { "rollback" } else { "default" },
            "image": state.map(|state| reference(state, state.origin())),
        },
        "status": {
            "booted": state.map(|state| entry(state, &state.booted, false)),
            "readOnly": false,
            "rollback": state.and_then(|state| Some(entry(state, state.rollback.as_ref()?, false))),
            "rollbackQueued": rollback_queued,
            "staged": state.and_then(staged),
            "type": state.filter(|state| state.backend == Backend::Ostree).map(|_| "bootcHost"),
            "usrOverlay": null,
        },
    })
}

fn entry(state: &State, deployment: &Deployment, locked: bool) -> Value {
    let Deployment {
        origin,
        checksum,
        serial,
        ..
    } = deployment;
    let ostree = state.backend == Backend::Ostree;
    let image = |image: &Image| {
        json!({
            "architecture": image.architecture,
            "image": reference(state, origin),
            "imageDigest": image.digest,
            "timestamp": image.created,
            "version": image.version.as_ref().filter(|_| ostree),
        })
    };
    let is_booted = deployment.id() == state.booted.id();
    json!({
        "cachedUpdate": state.updates.get(&origin.reference).map(image),
        "composefs": (!ostree).then(|| json!({
            "bootDigest": sha256("the base system's kernel"),
            "bootType": "Bls",
            "bootloader": "systemd",
            "missingVerityAllowed": false,
            "verity": deployment.verity(),
        })),
        "downloadOnly": locked,
        "image": image(&deployment.image),
        "incompatible": false,
        "ostree": ostree.then(|| json!({ "checksum": checksum, "deploySerial": serial, "stateroot": "default" })),
        "pinned": false,
        "softRebootCapable": state.can_soft_reboot_into(deployment) && (ostree || !is_booted),
        "store": ostree.then_some("ostreeContainer"),
    })
}

fn reference(state: &State, origin: &Origin) -> Value {
    let mut reference = json!({ "image": origin.reference, "transport": "registry" });
    // On composefs, bootc accepts the option and records an unverified image.
    if origin.enforce_policy && state.backend == Backend::Ostree {
        reference["signature"] = "containerPolicy".into();
    }
    reference
}
