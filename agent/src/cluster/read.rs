//! Reading the cluster past every cache.

use kube::api::{ListParams, ObjectList};
use rollout_api::{Slot, Version};
use rollout_cycle::Read;
use rollout_cycle::host::Minor;
use rollout_cycle::view::View;
use tokio::time::Instant;

use super::call::{self, CallError};
use super::devices;
use super::identity::Session;
use super::pods::{self, Volumes};

pub async fn view(session: &Session, read: Read, volumes: &mut Volumes) -> Result<View, CallError> {
    // One deadline for all, so that the first answer is still fresh when the last one arrives.
    let deadline = call::deadline();
    if read == Read::ServerVersion {
        return server_version(session, deadline).await;
    }
    // The two identities have a connection each.
    let (own, shared) = tokio::join!(
        own(session, read, volumes, deadline),
        shared(session, read, deadline)
    );
    let mut view = own?;
    match shared {
        Ok(shared) => {
            view.pools = shared.pools;
            view.versions.pools = shared.versions.pools;
            view.slots = shared.slots;
            view.versions.slots = shared.versions.slots;
        }
        Err(error) => {
            let cause = match error.code() {
                Some(403) if read.has_node() => error.to_string(),
                Some(404) if read.has_node() => "the RolloutPool CRD is not installed".into(),
                _ => return Err(error),
            };
            view.refused = Some(format!("{cause}; apply the manifests of bootc-rollout"));
        }
    }
    Ok(view)
}

async fn server_version(session: &Session, deadline: Instant) -> Result<View, CallError> {
    let version = call::by(deadline, session.as_node.apiserver_version())
        .await?
        .git_version;
    let minor = Minor::of(&version).ok_or_else(|| {
        CallError::Other(format!(
            "the API server's version {version:?} is unreadable"
        ))
    })?;
    Ok(View {
        server_version: Some(minor),
        ..View::default()
    })
}

/// The Node and its pods, which the agent reads as the node.
async fn own(
    session: &Session,
    read: Read,
    volumes: &mut Volumes,
    deadline: Instant,
) -> Result<View, CallError> {
    let mut view = View {
        node_name: session.node_name.clone(),
        ..View::default()
    };
    // The Node comes first: only pods that are listed after its cordon was seen show that it is
    // drained.
    if read.has_node() {
        let nodes = call::by(
            deadline,
            session
                .nodes()
                .list(&ListParams::default().fields(&session.own_node())),
        )
        .await?;
        view.versions.node = version(&nodes);
        view.node = nodes.items.into_iter().next().map(Into::into);
    }
    if matches!(
        read,
        Read::All { pods: true } | Read::NodeAndPods | Read::Pods
    ) {
        let (pods, version) = call::by(deadline, pods::list(session)).await?;
        view.pods = pods;
        view.versions.pods = Some(version);
        if view
            .node
            .as_ref()
            .is_some_and(|node| !node.attached_volumes.is_empty())
        {
            view.volumes = volumes.behind(session, &view.pods).await;
        }
        if read.has_node() && view.pods.iter().any(|pod| pod.is_kubelet_plugin) {
            view.devices = devices::count(session, deadline).await?;
        }
    }
    Ok(view)
}

/// The pools and the slots, which the agent reads as its ServiceAccount.
async fn shared(session: &Session, read: Read, deadline: Instant) -> Result<View, CallError> {
    let (everything, mut view) = (ListParams::default(), View::default());
    if let Read::All { .. } = read {
        let pools = call::by(deadline, session.pools().list(&everything)).await?;
        view.versions.pools = version(&pools);
        view.pools = pools.items.into_iter().map(Into::into).collect();
    }
    if read == Read::SlotsVersion {
        let first = everything.limit(1);
        view.versions.slots = version(&call::by(deadline, session.leases().list(&first)).await?);
    } else if matches!(read, Read::All { .. } | Read::Slots) {
        let leases = call::by(deadline, session.leases().list(&everything)).await?;
        view.versions.slots = version(&leases);
        view.slots = leases.items.into_iter().map(Slot::from_lease).collect();
    }
    Ok(view)
}

fn version<T: Clone>(list: &ObjectList<T>) -> Option<Version> {
    Some(rollout_api::version(
        list.metadata.resource_version.as_deref(),
    ))
}
