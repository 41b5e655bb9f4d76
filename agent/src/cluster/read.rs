//! Reading the cluster past every cache.

use kube::api::{ListParams, ObjectList};
use rollout_api::{Slot, Version};
use rollout_cycle::Read;
use rollout_cycle::view::View;

use super::call::{self, Failure};
use super::identity::Session;
use super::pods::{self, Volumes};

pub async fn view(session: &Session, read: Read, volumes: &mut Volumes) -> Result<View, Failure> {
    // One deadline for all, so that the first answer is still fresh when the last one arrives.
    let deadline = call::deadline();
    let everything = ListParams::default();
    let mut view = View { node_name: session.node_name.clone(), ..View::default() };
    let slots = async |view: &mut View| {
        let leases = call::by(deadline, session.leases().list(&everything)).await?;
        view.versions.slots = version(&leases);
        view.slots = leases.items.into_iter().map(Slot::from_lease).collect();
        Ok::<_, Failure>(())
    };
    if read == Read::Slots {
        return slots(&mut view).await.map(|()| view);
    }

    // The Node comes first: only pods that are listed after its cordon was seen show that it is drained.
    let nodes = call::by(deadline, session.nodes().list(&everything.clone().fields(&session.own_node()))).await?;
    view.versions.node = version(&nodes);
    view.node = nodes.items.into_iter().next().map(Into::into);

    if read != (Read::All { pods: false }) {
        let (pods, version) = call::by(deadline, pods::list(session)).await?;
        (view.pods, view.versions.pods) = (pods, Some(version));
        if view.node.as_ref().is_some_and(|node| !node.attached_volumes.is_empty()) {
            view.volumes = volumes.behind(session, &view.pods).await;
        }
    }
    if read == Read::NodeAndPods {
        return Ok(view);
    }

    let rules = async {
        let pools = call::by(deadline, session.pools().list(&everything)).await?;
        slots(&mut view).await.map(|()| pools)
    };
    match rules.await {
        Ok(pools) => {
            view.versions.pools = version(&pools);
            view.pools = pools.items.into_iter().map(Into::into).collect();
        }
        Err(failure) => {
            let cause = match failure.code() {
                Some(403) => failure.to_string(),
                Some(404) => "the RolloutPool CRD is not installed".into(),
                _ => return Err(failure),
            };
            view.refused = Some(format!("{cause}; apply the manifests of bootc-rollout"));
        }
    }
    Ok(view)
}

fn version<T: Clone>(list: &ObjectList<T>) -> Option<Version> {
    Some(rollout_api::version(list.metadata.resource_version.as_deref()))
}
