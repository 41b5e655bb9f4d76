//! Pods, their controllers and their budgets.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::api::{Api, holds, items, merged, text};
use crate::wait::{same, until};

/// The name of the pod and of the budget that [`Workloads::block_drain`] makes.
pub const GATE: &str = "gate";

/// One namespace, whose pods run on the Nodes labelled `site=SITE`. Each pod has the label `app=NAME`.
#[derive(Clone)]
pub struct Workloads {
    api: Api,
    site: String,
    pub namespace: String,
}

impl Workloads {
    /// Makes a namespace that has the site's name.
    pub fn create(api: &Api, site: &str) -> Result<Self> {
        api.create("/api/v1/namespaces", &json!({"metadata": {"name": site}}))?;
        Ok(Self {
            api: api.clone(),
            site: site.into(),
            namespace: site.into(),
        })
    }

    pub fn in_namespace(&self, namespace: &str) -> Self {
        Self {
            namespace: namespace.into(),
            ..self.clone()
        }
    }

    /// Makes a Deployment, StatefulSet or DaemonSet, with `spec` merged into its pods', and waits for `replicas` pods.
    pub fn controller(
        &self,
        kind: &str,
        name: &str,
        replicas: usize,
        spec: Value,
    ) -> Result<Vec<Value>> {
        self.create_controller(kind, name, replicas, spec)?;
        self.wait_ready(name, replicas)
    }

    /// The same, without the wait.
    pub fn create_controller(
        &self,
        kind: &str,
        name: &str,
        replicas: usize,
        spec: Value,
    ) -> Result<()> {
        let mut spec = json!({"selector": {"matchLabels": {"app": name}}, "template": self.template(name, &spec)});
        if kind != "DaemonSet" {
            spec["replicas"] = replicas.into();
        }
        let controller = json!({"metadata": {"name": name}, "spec": spec});
        self.api
            .create(&self.controllers(kind), &controller)
            .map(drop)
    }

    /// Sets the replicas of a Deployment.
    pub fn scale(&self, name: &str, replicas: usize) -> Result<()> {
        let patch = json!({"spec": {"replicas": replicas}});
        self.api
            .patch(&self.controllers("Deployment"), name, &patch)
            .map(drop)
    }

    /// Deletes every controller, which would otherwise keep pods waiting for hosts that are gone.
    pub fn clear(&self) -> Result<()> {
        for kind in ["Deployment", "StatefulSet", "DaemonSet"] {
            let collection = self.controllers(kind);
            for controller in items(&self.api.list(&collection, "")?["items"]) {
                self.api
                    .delete(&collection, text(&controller["metadata"]["name"]))?;
            }
        }
        Ok(())
    }

    /// Makes a pod that a drain may evict and that nothing replaces, and does not wait for it.
    pub fn pod(&self, name: &str, spec: Value) -> Result<()> {
        let uid = self.api.get("/api/v1/namespaces", &self.namespace)?["metadata"]["uid"].take();
        let owner = json!({"apiVersion": "v1", "kind": "Namespace", "name": self.namespace, "uid": uid, "controller": true});
        self.create_pod(name, &spec, json!([owner]))
    }

    /// The same, for a pod that has no controller.
    pub fn bare_pod(&self, name: &str, spec: Value) -> Result<()> {
        self.create_pod(name, &spec, json!([]))
    }

    fn create_pod(&self, name: &str, spec: &Value, owners: Value) -> Result<()> {
        let pod = merged(
            self.template(name, spec),
            &json!({"metadata": {"name": name, "ownerReferences": owners}}),
        );
        until("the namespace to get its ServiceAccount", || {
            self.api.create(&self.collection(), &pod)
        })
        .map(drop)
    }

    pub fn budget(&self, name: &str, min_available: usize) -> Result<()> {
        let spec =
            json!({"minAvailable": min_available, "selector": {"matchLabels": {"app": name}}});
        self.api
            .create(
                &self.budgets(),
                &json!({"metadata": {"name": name}, "spec": spec}),
            )
            .map(drop)
    }

    /// Waits until Kubernetes has counted the pods of the budget `name`, and lets `count` of them go.
    pub fn wait_allowed(&self, name: &str, count: usize) -> Result<()> {
        until(&format!("budget {name} to allow {count} evictions"), || {
            let budget = self.api.get(&self.budgets(), name)?;
            same(
                &budget["status"]["observedGeneration"],
                &budget["metadata"]["generation"],
            )?;
            same(&budget["status"]["disruptionsAllowed"], &json!(count))
        })
    }

    /// Holds any drain of `node` until [`Workloads::allow_drain`], with a pod whose budget can never be met.
    pub fn block_drain(&self, node: &str) -> Result<()> {
        self.budget(GATE, 2)?;
        self.pod(GATE, json!({"nodeName": node}))?;
        self.wait_ready(GATE, 1).map(drop)
    }

    pub fn allow_drain(&self) -> Result<()> {
        self.api.delete(&self.budgets(), GATE)
    }

    pub fn pods(&self, name: &str) -> Result<Vec<Value>> {
        Ok(
            items(&self.api.list(&self.collection(), &format!("app={name}"))?["items"])
                .cloned()
                .collect(),
        )
    }

    /// Waits until `name` has exactly `count` pods, all Ready.
    pub fn wait_ready(&self, name: &str, count: usize) -> Result<Vec<Value>> {
        until(&format!("{count} Ready pods of {name}"), || {
            let pods = self.pods(name)?;
            same(pods.len(), count)?;
            for pod in &pods {
                ensure!(
                    holds(pod, "Ready"),
                    "{} is {}",
                    pod["metadata"]["name"],
                    pod["status"]
                );
            }
            Ok(pods)
        })
    }

    /// The path of this namespace's pods.
    pub fn collection(&self) -> String {
        format!("/api/v1/namespaces/{}/pods", self.namespace)
    }

    fn controllers(&self, kind: &str) -> String {
        format!(
            "/apis/apps/v1/namespaces/{}/{}s",
            self.namespace,
            kind.to_lowercase()
        )
    }

    fn budgets(&self) -> String {
        format!(
            "/apis/policy/v1/namespaces/{}/poddisruptionbudgets",
            self.namespace
        )
    }

    fn template(&self, name: &str, spec: &Value) -> Value {
        let base = merged(
            pod_spec(json!({})),
            &json!({"nodeSelector": {"site": self.site}}),
        );
        json!({"metadata": {"labels": {"app": name}}, "spec": merged(base, spec)})
    }
}

/// A pod's spec, with `container` merged into its one container.
pub fn pod_spec(container: Value) -> Value {
    let container = merged(json!({"name": "main", "image": lab::POD_IMAGE}), &container);
    json!({"containers": [container], "automountServiceAccountToken": false})
}

/// The same, for a container that sees the host's `directory` as `/host`.
pub fn pod_spec_seeing(directory: &str, container: Value) -> Value {
    let mut spec = pod_spec(merged(
        container,
        &json!({"volumeMounts": [{"name": "host", "mountPath": "/host"}]}),
    ));
    spec["volumes"] = json!([{"name": "host", "hostPath": {"path": directory}}]);
    spec
}
