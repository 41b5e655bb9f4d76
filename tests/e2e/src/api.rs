//! A blocking client of a lab's API server, as its administrator. kubectl costs too much CPU to poll with.

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use kube::api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::core::Request;
use kube::{Client, Config};
use lab::Lab;
use serde_json::Value;
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::timeout;

pub const NODES: &str = "/api/v1/nodes";
pub const POOLS: &str = "/apis/bootc-rollout.dev/v1alpha1/rolloutpools";
pub const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/bootc-rollout/leases";

const DEADLINE: Duration = Duration::from_secs(60);

/// A `collection` is the path of a list, such as [`NODES`].
#[derive(Clone)]
pub struct Api {
    client: Client,
    runtime: Handle,
    deadline: Duration,
    /// The runtime's thread ends when the last of these is dropped.
    _alive: Arc<oneshot::Sender<()>>,
}

impl Api {
    /// Every connection is made by one thread, which lives in the lab's network namespace.
    pub fn connect(lab: &Lab) -> Result<Self> {
        lab.with_network(|| {
            let runtime = Builder::new_current_thread().enable_all().build()?;
            let client = runtime.block_on(async {
                let kubeconfig = Kubeconfig::read_from(lab.admin_kubeconfig())?;
                let mut config =
                    Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default())
                        .await?;
                (config.proxy_url, config.default_retry) = (None, false);
                anyhow::Ok(Client::try_from(config)?)
            })?;
            let (alive, dropped) = oneshot::channel();
            let api = Self {
                client,
                runtime: runtime.handle().clone(),
                deadline: DEADLINE,
                _alive: Arc::new(alive),
            };
            thread::spawn(move || runtime.block_on(dropped));
            Ok(api)
        })
    }

    /// Gives each request up after `deadline`, and closes its connection.
    pub fn with_deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    pub fn get(&self, collection: &str, name: &str) -> Result<Value> {
        let request = Request::new(collection).get(name, &GetParams::default())?;
        self.call(async |client| client.request(request).await)
            .with_context(|| format!("reading {collection}/{name}"))
    }

    /// The list itself, with its `items` and its version. An empty selector selects all.
    pub fn list(&self, collection: &str, labels: &str) -> Result<Value> {
        let request = Request::new(collection).list(&ListParams::default().labels(labels))?;
        self.call(async |client| client.request(request).await)
            .with_context(|| format!("listing {collection}"))
    }

    pub fn create(&self, collection: &str, object: &Value) -> Result<Value> {
        let request =
            Request::new(collection).create(&PostParams::default(), object.to_string().into())?;
        self.call(async |client| client.request(request).await)
            .with_context(|| format!("creating in {collection}"))
    }

    /// A merge patch.
    pub fn patch(&self, collection: &str, name: &str, patch: &Value) -> Result<Value> {
        let request =
            Request::new(collection).patch(name, &PatchParams::default(), &Patch::Merge(patch))?;
        self.call(async |client| client.request(request).await)
            .with_context(|| format!("patching {collection}/{name}"))
    }

    /// A strategic merge patch, which leaves the conditions that it does not name.
    pub fn patch_status(&self, collection: &str, name: &str, patch: &Value) -> Result<Value> {
        let patch = Patch::Strategic(patch);
        let request = Request::new(collection).patch_subresource(
            "status",
            name,
            &PatchParams::default(),
            &patch,
        )?;
        self.call(async |client| client.request(request).await)
            .with_context(|| format!("patching {collection}/{name}"))
    }

    pub fn delete(&self, collection: &str, name: &str) -> Result<()> {
        let request = Request::new(collection).delete(name, &DeleteParams::background())?;
        let deleted = self.call(async |client| client.request(request).await);
        deleted
            .map(drop)
            .with_context(|| format!("deleting {collection}/{name}"))
    }

    pub(crate) fn spawn<F: Future<Output = ()> + Send + 'static>(
        &self,
        task: impl FnOnce(Client) -> F,
    ) -> JoinHandle<()> {
        self.runtime.spawn(task(self.client.clone()))
    }

    fn call<F>(&self, request: impl FnOnce(Client) -> F) -> Result<Value>
    where
        F: Future<Output = kube::Result<Value>> + Send + 'static,
    {
        let (sender, answer) = mpsc::channel();
        let request = request(self.client.clone());
        let deadline = self.deadline;
        self.runtime
            .spawn(async move { drop(sender.send(timeout(deadline, request).await)) });
        answer
            .recv()?
            .context("the API server did not answer")?
            .map_err(|error| match error {
                kube::Error::Api(status) => anyhow::anyhow!("{}: {}", status.code, status.message),
                other => other.into(),
            })
    }
}

/// The members of a JSON array, or none.
pub fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

/// A JSON string, or the empty one.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// `base` with the fields of `changes`, object by object.
pub fn merged(mut base: Value, changes: &Value) -> Value {
    let (Some(fields), true) = (changes.as_object(), base.is_object()) else {
        return changes.clone();
    };
    for (key, value) in fields {
        base[key] = merged(base[key].take(), value);
    }
    base
}

/// Whether a Node's or a pod's condition is True.
pub fn holds(object: &Value, condition: &str) -> bool {
    items(&object["status"]["conditions"])
        .any(|it| it["type"] == condition && it["status"] == "True")
}
