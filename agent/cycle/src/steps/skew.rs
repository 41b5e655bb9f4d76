//! Which versions of Kubernetes may run together. An image that would break those rules gets no slot.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use super::stage;
use crate::context::Cx;
use crate::flow::{Flow, wait};
use crate::host::{Flaw, Images, Kubelet, Minor};
use crate::wait::Wait;
use crate::{Action, Read};

/// So many minors may a kubelet be behind the API server.
const MOST_BEHIND: u32 = 3;
/// Behind a balancer, an upgrade of the API servers need not break any watch.
const RECHECK: Duration = Duration::from_secs(60);

/// What is wrong with the versions in the staged image.
pub fn flaw(cx: &Cx, images: &Images) -> Option<Flaw> {
    skipped_minor(images).or_else(|| {
        let kubelet = images.inspection.as_ref()?.kubelet?;
        let (server, _) = cx.memory.link.server_version?;
        // A host without a lock has the image only in its slot, where it must not wait.
        let waits_instead = images.can_lock && awaits_servers(kubelet, server);
        kubelet_flaw(kubelet, server).filter(|_| !waits_instead)
    })
}

/// Goes on once the staged kubelet is known to fit the API server.
pub fn wait_until_kubelet_fits(cx: &Cx) -> Flow {
    let Some(kubelet) = staged_kubelet(cx) else {
        return Continue(());
    };
    let link = &cx.memory.link;
    let ask = Break(Action::Refresh(Read::ServerVersion));
    let Some((server, read_at)) = link
        .server_version
        .filter(|(_, read_at)| *read_at >= link.reconnected_at)
    else {
        return ask;
    };
    if kubelet_flaw(kubelet, server).is_none() {
        return Continue(());
    }
    let due = read_at + RECHECK;
    if cx.now >= due {
        ask
    } else if awaits_servers(kubelet, server) {
        wait(Wait::ServerUpgrade(server, kubelet.to), Some(due))
    } else {
        wait(Wait::FitImage, Some(due))
    }
}

/// Goes on once the API server's version is recent enough to judge the staged kubelet by.
pub fn ask_for_server_version(cx: &Cx) -> Flow {
    let version = cx.memory.link.server_version;
    let is_recent = version.is_some_and(|(_, read_at)| cx.now < read_at + RECHECK);
    if is_recent || staged_kubelet(cx).is_none() {
        Continue(())
    } else {
        Break(Action::Refresh(Read::ServerVersion))
    }
}

fn staged_kubelet(cx: &Cx) -> Option<Kubelet> {
    let goal = cx.goal().filter(|goal| goal.settings.inspect)?;
    let kubelet = cx.images?.inspection.as_ref()?.kubelet?;
    stage::is_trusted(cx, goal.image?).then_some(kubelet)
}

/// A node that breaks the rules already may take an image that brings it nearer to them.
fn kubelet_flaw(Kubelet { from, to, .. }: Kubelet, server: Minor) -> Option<Flaw> {
    let is_too_old = server.minors_after(to).is_some_and(|gap| gap > MOST_BEHIND);
    if to > server && from.is_none_or(|from| to > from) {
        Some(Flaw::KubeletTooNew {
            kubelet: to,
            server,
        })
    } else if is_too_old && from.is_none_or(|from| to < from) {
        Some(Flaw::KubeletTooOld {
            kubelet: to,
            server,
        })
    } else {
        None
    }
}

/// Where the servers get their next minor from an image too, a worker that is ahead is only early.
fn awaits_servers(kubelet: Kubelet, server: Minor) -> bool {
    kubelet.comes_with_server && kubelet.to.minors_after(server) == Some(1)
}

fn skipped_minor(images: &Images) -> Option<Flaw> {
    let server = images.control_plane.as_ref()?;
    let from = server.minor_in(&images.booted)?;
    let to = server.minor_in(images.staged.as_ref()?)?;
    // MicroShift goes from one release with extended support to the next, and those are the even ones.
    let longest = if server.program == "microshift" && from.1 % 2 == 0 {
        2
    } else {
        1
    };
    let program = server.program;
    (to.minors_after(from)? > longest).then_some(Flaw::SkipsMinor { program, from, to })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::{Backend, ControlPlane, Deployment, Release};

    #[test]
    fn a_kubelet_may_be_up_to_three_minors_behind_and_never_ahead_unless_it_was_further_off() {
        let server = Minor(1, 33);
        for (from, to, fits) in [
            (Some(32), 33, true),
            (Some(33), 30, true),
            (Some(33), 34, false),
            (None, 34, false),
            (Some(30), 29, false),
            (None, 29, false),
            (Some(28), 29, true),
            (Some(35), 34, true),
        ] {
            let kubelet = Kubelet {
                from: from.map(|from| Minor(1, from)),
                to: Minor(1, to),
                comes_with_server: false,
            };
            assert_eq!(
                kubelet_flaw(kubelet, server).is_none(),
                fits,
                "{from:?} to {to}"
            );
        }
    }

    #[test]
    fn a_server_goes_one_minor_at_a_time_and_microshift_also_from_even_to_even() {
        let release = |digit: &str, minor| Release {
            image: Deployment {
                reference: format!("r.example/os:{digit}"),
                digest: format!("sha256:{}", digit.repeat(64)).parse().unwrap(),
            },
            minor: Some(minor),
            built: None,
        };
        for (program, from, to, skips) in [
            ("k3s", Minor(1, 32), Minor(1, 32), false),
            ("k3s", Minor(1, 32), Minor(1, 33), false),
            ("k3s", Minor(1, 32), Minor(1, 34), true),
            ("microshift", Minor(4, 18), Minor(4, 20), false),
            ("microshift", Minor(4, 19), Minor(4, 21), true),
            ("microshift", Minor(4, 22), Minor(5, 0), false),
        ] {
            let (booted, staged) = (release("1", from), release("2", to));
            let mut images = Images::only(booted.image.clone(), Backend::Ostree, true);
            images.staged = Some(staged.image.clone());
            let releases = vec![booted, staged];
            images.control_plane = Some(ControlPlane { program, releases });
            assert_eq!(
                skipped_minor(&images).is_some(),
                skips,
                "{program} {from} to {to}"
            );
        }
    }
}
