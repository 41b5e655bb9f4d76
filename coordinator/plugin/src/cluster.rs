//! The plugin's requests. Each has a deadline, and fails with one sentence.

use std::fmt::Debug;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::ListParams;
use kube::{Api, Client};
use rollout_api::settings::is_object_name;
use rollout_api::{NodeView, Pool, names};
use rollout_view::cache::{Apis, Caches, WatchError};
use rollout_view::cause;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

const PAGE: u32 = 500;
/// No coordinator leads if the election Lease is not renewed for this long. It is twice what the
/// Lease lasts, as this machine's clock may be a little ahead.
const SILENT_AFTER: SignedDuration = SignedDuration::from_secs(30);

pub struct Cluster {
    pub client: Client,
    pub apis: Apis,
    deadline: Duration,
}

impl Cluster {
    pub fn new(client: Client, deadline: Duration) -> Self {
        Self {
            apis: Apis::new(client.clone()),
            client,
            deadline,
        }
    }

    pub async fn call<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
        self.in_time(request).await?.map_err(|error| match error {
            kube::Error::Api(status) => anyhow!("{}", status.message.trim()),
            other => anyhow!("the API server cannot be reached: {}", cause(other)),
        })
    }

    async fn in_time<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        timeout(self.deadline, work)
            .await
            .ok()
            .context("the API server did not answer within --request-timeout")
    }

    /// The name by which the API server knows whoever runs this.
    pub async fn user(&self) -> Option<String> {
        let reviews = Api::<SelfSubjectReview>::all(self.client.clone());
        let (parameters, review) = Default::default();
        let answer = self.call(reviews.create(&parameters, &review)).await.ok()?;
        answer.status?.user_info?.username
    }

    pub async fn find_pool(&self, name: &str) -> Result<Option<Pool>> {
        if !is_object_name(name) {
            return Ok(None);
        }
        Ok(self
            .call(self.apis.pools.get_opt(name))
            .await?
            .map(Pool::from))
    }

    pub async fn pool(&self, name: &str) -> Result<Pool> {
        self.find_pool(name).await?.with_context(|| no_pool(name))
    }

    pub async fn find_node(&self, name: &str) -> Result<Option<NodeView>> {
        if !is_object_name(name) {
            return Ok(None);
        }
        Ok(self
            .call(self.apis.nodes.get_opt(name))
            .await?
            .map(NodeView::from))
    }

    pub async fn node(&self, name: &str) -> Result<NodeView> {
        self.find_node(name)
            .await?
            .with_context(|| format!("there is no Node {name:?}"))
    }

    /// Lists page by page, and keeps only what `keep` makes of each object.
    pub async fn list<K: Clone + Debug + DeserializeOwned, T>(
        &self,
        api: &Api<K>,
        keep: impl Fn(K) -> Option<T>,
    ) -> Result<Vec<T>> {
        let mut parameters = ListParams::default().limit(PAGE);
        let mut kept = Vec::new();
        loop {
            let page = self.call(api.list(&parameters)).await?;
            kept.extend(page.items.into_iter().filter_map(&keep));
            parameters.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if parameters.continue_token.is_none() {
                return Ok(kept);
            }
        }
    }

    /// The pools, Nodes and slots, as the coordinator would see them.
    pub async fn load(&self) -> Result<Caches> {
        let mut caches = Caches::watch(&self.apis);
        while caches.why_incomplete().is_some() {
            self.in_time(caches.changed()).await?;
            if let Some(WatchError { kind, code, why }) = caches.watch_error() {
                ensure!(
                    *code != Some(404),
                    "bootc-rollout is not installed in this cluster"
                );
                bail!("listing {kind}: {why}");
            }
        }
        Ok(caches)
    }

    /// A warning if no coordinator leads. Someone who may not read the election Lease is told
    /// nothing.
    pub async fn coordinator_warning(&self) -> Option<String> {
        let leases: Api<Lease> = Api::namespaced(self.client.clone(), names::SYSTEM_NAMESPACE);
        let lease = self
            .call(leases.get_opt(rollout_view::ELECTION))
            .await
            .ok()?;
        let spec = lease.and_then(|lease| lease.spec).unwrap_or_default();
        let is_renewed = spec
            .renew_time
            .is_some_and(|at| Timestamp::now().duration_since(at.0) < SILENT_AFTER);
        let has_holder = spec
            .holder_identity
            .is_some_and(|holder| !holder.is_empty());
        if is_renewed && has_holder {
            return None;
        }
        Some(format!(
            "No coordinator is running, so the state of a pool may be out of date; see `kubectl get pods -n {}`",
            names::SYSTEM_NAMESPACE
        ))
    }
}

pub fn no_pool(name: &str) -> String {
    format!("there is no pool {name:?}; see `kubectl get rolloutpools`")
}
