//! What an older image could destroy: changes to `/etc`, and a datastore that a newer Kubernetes
//! has upgraded.

use std::ops::ControlFlow::Continue;
use std::time::Duration;

use rollout_api::{Digest, Fault, Reason, text};

use crate::context::Cx;
use crate::flow::{Flow, wait};
use crate::host::{Backend, ControlPlane, Images, Release};
use crate::state::{Before, Cycle};
use crate::wait::Wait;

/// Nothing announces a change to `/etc`, so a node that stays looks again this often.
const RECHECK: Duration = Duration::from_secs(300);
const FILES_SHOWN: usize = 3;
const LONGEST_NAME: usize = 80;

/// What booting bootc's rollback entry would lose, if anything.
pub fn etc_loss(images: &Images) -> Option<String> {
    if images.etc_lost.is_empty() {
        return None;
    }
    let names = Vec::from_iter(
        images
            .etc_lost
            .iter()
            .map(|name| text::plain(name, LONGEST_NAME)),
    );
    Some(format!(
        "bootc's rollback entry lacks the changes to {}",
        text::some_of(&names, FILES_SHOWN)
    ))
}

/// Why the image `digest` must not run on this node's datastore.
///
/// An image whose version is unknown passes only if nothing suggests that it is older. Otherwise a
/// host that cannot see its staged files would never be updated.
pub fn downgrade(cx: &Cx, digest: &Digest, may_have_run_before: bool) -> Option<String> {
    let images = cx.images?;
    let ControlPlane { program, releases } = images.control_plane.as_ref()?;
    let running = releases
        .iter()
        .find(|release| release.image.digest == images.booted.digest);
    let wanted = releases
        .iter()
        .find(|release| cx.record.is_image(&release.image, digest));
    if cx.is_booted(digest)
        || wanted.is_some_and(|release| release.image.digest == images.booted.digest)
    {
        return None;
    }
    let name = digest.short();
    let minor = |release: Option<&Release>| release?.minor;
    if let (Some(running), Some(wanted)) = (minor(running), minor(wanted)) {
        if wanted >= running {
            return None;
        }
        return Some(format!(
            "{program} {running} may have upgraded the datastore, and {name} has {program} {wanted}"
        ));
    }
    let built = |release: Option<&Release>| release?.built;
    let may_be_older = match (built(running), built(wanted)) {
        (Some(running), Some(wanted)) if wanted != running => wanted < running,
        _ => may_have_run_before,
    };
    if !may_be_older {
        return None;
    }
    let unknown = if minor(wanted).is_none() {
        name
    } else {
        "the running image"
    };
    Some(format!(
        "{name} may be too old for the datastore, as the version of {program} in {unknown} cannot be read"
    ))
}

/// Why the host must not leave the image `digest` for bootc's rollback entry.
pub fn rollback_obstacle(
    cx: &Cx,
    images: &Images,
    digest: Option<&Digest>,
    before: &Before,
) -> Option<String> {
    if !digest.is_some_and(|digest| cx.is_booted(digest)) {
        return Some("the host no longer runs that image".into());
    }
    let Some(previous) = &before.booted else {
        return Some("nothing shows which image ran before".into());
    };
    let Some(entry) = images
        .rollback
        .as_ref()
        .filter(|entry| entry.digest == previous.digest)
    else {
        return Some("bootc's rollback entry is not the image that ran before".into());
    };
    if cx
        .record
        .history
        .failed
        .keys()
        .any(|digest| cx.record.is_image(entry, digest))
    {
        return Some("the previous image failed here too".into());
    }
    downgrade(cx, &entry.digest, true)
}

/// Why this node cannot go to its pool's image at all.
fn reason_to_stay(cx: &Cx) -> Option<(Fault, Wait)> {
    let (goal, images) = (cx.work()?, cx.images?);
    let digest = &goal.image?.digest;
    if let Some(why) = downgrade(
        cx,
        digest,
        cx.is_rollback_entry(digest) || goal.pool.undone().is_some(),
    ) {
        let fault = Fault::new(
            Reason::DatastoreUpgraded,
            format!("stays on its image: {why}"),
        );
        return Some((fault, Wait::ImageForDatastore));
    }
    if images.backend != Backend::Composefs || !cx.is_rollback_entry(digest) {
        return None;
    }
    let (loss, name) = (etc_loss(images)?, digest.short());
    let message =
        format!("stays on its image: {loss}, and composefs cannot stage {name} a second time");
    Some((
        Fault::new(Reason::EtcWouldBeLost, message),
        Wait::ImageKeepingEtc,
    ))
}

pub fn obstacle(cx: &Cx) -> Option<Wait> {
    reason_to_stay(cx).map(|(_, why)| why)
}

/// Goes on unless the node has to stay on its image. A node that stays downloads nothing, and takes
/// no slot.
pub fn wait_while_unsafe(cx: &Cx) -> Flow {
    let Some(why) = obstacle(cx) else {
        return Continue(());
    };
    let due = cx.memory.bootc.status_at + RECHECK;
    if cx.now >= due && cx.host.download.is_none() {
        cx.ask_bootc()?;
    }
    wait(why, Some(due))
}

/// The fault of a node that stays, though its pool wants another image.
pub fn fault(cx: &Cx) -> Option<Fault> {
    // Until such a cycle has ended, nothing says where the node will be.
    if matches!(
        cx.cycle(),
        Cycle::Verifying(_) | Cycle::RollingBack(..) | Cycle::OnTrial(_)
    ) {
        return None;
    }
    reason_to_stay(cx)
        .map(|(fault, _)| fault)
        .or_else(|| failed_staging(cx))
}

/// In an undo, the rollback entry would have served a host that cannot stage the image.
fn failed_staging(cx: &Cx) -> Option<Fault> {
    let digest = &cx
        .work()
        .filter(|goal| goal.pool.undone().is_some())?
        .image?
        .digest;
    if !cx.is_rollback_entry(digest) {
        return None;
    }
    let loss = etc_loss(cx.images?)?;
    let setback = cx.record.setbacks.iter().find(|setback| {
        setback.fault.reason == Reason::StagingFailed
            && setback.revision.digest.as_ref() == Some(digest)
    })?;
    Some(Fault::new(
        Reason::EtcWouldBeLost,
        format!("stays on its image: {loss}, and {}", setback.fault.message),
    ))
}
