//! A Node of the size that a cloud's worker has.

use e2e::merged;
use rollout_api::{Report, names};
use serde_json::{Value, json};

use crate::nodes::{self, condition};

/// The most that a kubelet lists by default.
const IMAGES: usize = 50;

pub fn node(name: &str, report: &Report) -> Value {
    let mut random = fastrand::Rng::new();
    let (zone, instance) = (
        format!("eu-west-1{}", random.char('a'..='c')),
        format!("i-{}", hex(&mut random, 17)),
    );
    let labels = json!({
        "beta.kubernetes.io/arch": "amd64",
        "beta.kubernetes.io/instance-type": "m7i.4xlarge",
        "beta.kubernetes.io/os": "linux",
        "failure-domain.beta.kubernetes.io/region": "eu-west-1",
        "failure-domain.beta.kubernetes.io/zone": zone,
        "kubernetes.io/arch": "amd64",
        "kubernetes.io/os": "linux",
        "node-role.kubernetes.io/worker": "",
        "node.kubernetes.io/instance-type": "m7i.4xlarge",
        "topology.ebs.csi.aws.com/zone": zone,
        "topology.kubernetes.io/region": "eu-west-1",
        "topology.kubernetes.io/zone": zone,
        names::PHASE: report.phase,
    });
    let address = format!(
        "10.{}.{}.{}",
        random.u8(..),
        random.u8(..),
        random.u8(1..255)
    );
    let annotations = json!({
        "alpha.kubernetes.io/provided-node-ip": address,
        "csi.volume.kubernetes.io/nodeid": json!({"ebs.csi.aws.com": instance}).to_string(),
        "kubeadm.alpha.kubernetes.io/cri-socket": "unix:///run/containerd/containerd.sock",
        "projectcalico.org/IPv4Address": format!("{address}/16"),
        "volumes.kubernetes.io/controller-managed-attach-detach": "true",
        names::REPORT: json!(report).to_string(),
    });
    let resources = json!({
        "cpu": "16", "ephemeral-storage": "209702892Ki", "hugepages-1Gi": "0", "hugepages-2Mi": "0",
        "memory": "64776708Ki", "pods": "110",
    });
    let status = json!({
        "addresses": [{"type": "InternalIP", "address": address}, {"type": "Hostname", "address": name}],
        "allocatable": resources,
        "capacity": resources,
        "conditions": [
            condition("NetworkUnavailable", "False", "CalicoIsUp", "Calico is running on this node"),
            condition("MemoryPressure", "False", "KubeletHasSufficientMemory", "kubelet has sufficient memory available"),
            condition("DiskPressure", "False", "KubeletHasNoDiskPressure", "kubelet has no disk pressure"),
            condition("PIDPressure", "False", "KubeletHasSufficientPID", "kubelet has sufficient PID available"),
            condition("Ready", "True", "KubeletReady", "kubelet is posting ready status"),
            condition(names::DEGRADED_CONDITION, "False", &report.condition().reason, &report.condition().message),
        ],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}},
        "images": Vec::from_iter((0..IMAGES).map(|number| image(number, &mut random))),
        "nodeInfo": {
            "architecture": "amd64", "containerRuntimeVersion": "containerd://2.1.4", "kubeletVersion": "v1.34.1",
            "kernelVersion": "6.12.0-55.el10.x86_64", "machineID": hex(&mut random, 32), "operatingSystem": "linux",
            "osImage": "CentOS Stream 10 (Coughlan)", "systemUUID": hex(&mut random, 32),
        },
    });
    let spec = json!({"providerID": format!("aws:///{zone}/{instance}")});
    let metadata = json!({"labels": labels, "annotations": annotations});
    merged(
        nodes::bare(name),
        &json!({"metadata": metadata, "spec": spec, "status": status}),
    )
}

fn image(number: usize, random: &mut fastrand::Rng) -> Value {
    let repository = format!("registry.example.com/team-{}/service-{number}", number % 7);
    let names = [
        format!("{repository}@sha256:{}", hex(random, 64)),
        format!("{repository}:v1.{number}.0"),
    ];
    json!({"names": names, "sizeBytes": random.u32(5_000_000..900_000_000)})
}

fn hex(random: &mut fastrand::Rng, digits: usize) -> String {
    (0..digits).map(|_| random.digit(16)).collect()
}
