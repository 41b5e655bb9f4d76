//! The application of a case: a script, and a web server for the kubelet's probe.
//!
//! A pod is Ready while it has `/www/ready`. It sees three directories of its host:
//!
//! | In the pod | On the host | Is |
//! |---|---|---|
//! | `/image` | `/usr/lib/lab` | A part of the OS image |
//! | `/data` | [`DATA`] | Kept through reboots |
//! | `/run` | `/run/app` | Lost in a reboot |

use anyhow::Result;
use e2e::workload::pod_spec;
use e2e::{Scene, merged};
use lab::Entry;
use serde_json::{Value, json};

pub const APP: &str = "app";
pub const DATA: &str = "/var/lib/app";

pub const WORKS: &str = "touch /www/ready";
/// On an image that has [`broken`].
pub const CRASHES: &str = "test -e /image/broken && exit 1; touch /www/ready";

/// Stands for a driver or a library that the application needs.
pub fn broken() -> Entry {
    Entry::file("/usr/lib/lab/broken", "")
}

pub struct App {
    kind: &'static str,
    pub replicas: usize,
    is_pinned: bool,
    container: Value,
    spec: Value,
    volumes: Vec<Value>,
    mounts: Vec<Value>,
}

impl App {
    /// A Deployment whose pods run `script`, and then sleep.
    pub fn new(replicas: usize, script: &str) -> Self {
        let script = format!(
            "trap exit TERM; mkdir /www; httpd -p 8080 -h /www\n{script}\nsleep 2147483647 & wait"
        );
        let app = Self {
            kind: "Deployment",
            replicas,
            is_pinned: false,
            container: json!({"command": ["sh", "-c", script], "readinessProbe": probe(1, 3)}),
            spec: json!({"terminationGracePeriodSeconds": 1}),
            volumes: Vec::new(),
            mounts: Vec::new(),
        };
        let directory =
            |path: &str| json!({"hostPath": {"path": path, "type": "DirectoryOrCreate"}});
        app.volume("image", directory("/usr/lib/lab"))
            .volume("data", directory(DATA))
            .volume("run", directory("/run/app"))
    }

    pub fn kind(self, kind: &'static str) -> Self {
        Self { kind, ..self }
    }

    /// Its pods run only on the first node, as those with a local disk would.
    pub fn pinned(self) -> Self {
        Self {
            is_pinned: true,
            ..self
        }
    }

    /// Each node has as many of its pods as the others.
    pub fn spread(self) -> Self {
        let constraint = json!({
            "maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": {"matchLabels": {"app": APP}},
        });
        self.spec(json!({"topologySpreadConstraints": [constraint]}))
    }

    pub fn container(mut self, changes: Value) -> Self {
        self.container = merged(self.container, &changes);
        self
    }

    pub fn spec(mut self, changes: Value) -> Self {
        self.spec = merged(self.spec, &changes);
        self
    }

    /// Mounts `source` as `/NAME`.
    pub fn volume(mut self, name: &str, source: Value) -> Self {
        self.volumes.push(merged(source, &json!({"name": name})));
        self.mounts
            .push(json!({"name": name, "mountPath": format!("/{name}")}));
        self
    }

    /// Does not wait for its pods.
    pub fn create(self, scene: &Scene, name: &str) -> Result<()> {
        let container = merged(self.container, &json!({"volumeMounts": self.mounts}));
        let mut spec = merged(pod_spec(container), &self.spec);
        spec["volumes"] = self.volumes.into();
        if self.is_pinned {
            spec["nodeSelector"]["kubernetes.io/hostname"] = scene.node().name.into();
        }
        scene
            .workloads
            .create_controller(self.kind, name, self.replicas, spec)
    }
}

pub fn probe(period_seconds: u32, failure_threshold: u32) -> Value {
    json!({
        "httpGet": {"path": "/ready", "port": 8080}, "timeoutSeconds": 5,
        "periodSeconds": period_seconds, "failureThreshold": failure_threshold,
    })
}

pub fn restarts(pod: &Value) -> u64 {
    let count = &pod["status"]["containerStatuses"][0]["restartCount"];
    count.as_u64().unwrap_or(0)
}

pub fn is_leaving(pod: &Value) -> bool {
    !pod["metadata"]["deletionTimestamp"].is_null()
}
