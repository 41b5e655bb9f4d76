use anyhow::Result;
use rollout_api::Reason;
use serde_json::json;

use crate::harness::app::{APP, App, DATA, WORKS};
use crate::harness::{Case, Trials};

/// redhat-cop/keepalived-operator#24. The DaemonSet's owner mends its script once both images have failed.
#[test]
fn a_daemon_finds_a_stale_pid_file_after_any_reboot() -> Result<()> {
    let mut case = Case::eager_pool(1)?;
    let script = "test -e /state/pid -a ! -e /data/mended && exit 1; touch /state/pid /www/ready";
    let app = App::new(1, script).volume("state", json!({"emptyDir": {}}));
    case.deploy(app.kind("DaemonSet"))?;
    case.roll_out(&[])?;
    case.node(0).wait_fault(Reason::NoVerdict)?;
    case.node(0).host.write(&format!("{DATA}/mended"), "")?;
    case.ends_unblamed(Trials::OneAfterVerify)
}

/// kubernetes/kubernetes#14339. A person unsealed it once, and nobody does again.
#[test]
fn a_pod_waits_to_be_unsealed() -> Result<()> {
    let mut case = Case::eager_pool(2)?;
    case.node(0).host.write(&format!("{DATA}/key"), "")?;
    let app = App::new(1, "rm /data/key && touch /www/ready");
    case.deploy(app.kind("StatefulSet").pinned())?;
    case.roll_out(&[])?;
    case.ends_unblamed(Trials::One)
}

/// enix/kube-image-keeper#540
#[test]
fn an_application_s_image_is_gone_from_the_registry() -> Result<()> {
    let mut case = Case::eager_pool(1)?;
    case.node(0).host.connect_pods()?;
    let image = case.scene.lab.push_pod_image("expiring")?;
    let pulled = json!({"image": image, "imagePullPolicy": "Always"});
    case.deploy(App::new(1, WORKS).container(pulled))?;
    case.scene.lab.remove_tag("expiring")?;
    case.roll_out(&[])?;
    case.ends_unblamed(Trials::One)
}

/// squat/generic-device-plugin#33. What the pod needs of its node comes only after the kubelet has turned it away.
#[test]
fn a_pod_is_rejected_at_the_boot_and_replaced() -> Result<()> {
    const LABEL: &str = "example.com/device";
    let mut case = Case::eager_pool(1)?;
    let node = case.node(0);
    node.label(LABEL, Some("present"))?;
    case.deploy(App::new(1, WORKS).spec(json!({"nodeSelector": {LABEL: "present"}})))?;
    node.label(LABEL, None)?;
    case.rules = case.rules.staying(APP);
    case.roll_out_with(&[], json!({"drain": {"policy": "None"}}))?;
    case.wait_pod("the rejection", |pod| pod["status"]["phase"] == "Failed")?;
    node.label(LABEL, Some("present"))?;
    case.ends_unblamed(Trials::None)
}

/// helm/charts#14926. Once they have met, the first pod waits for the second, which is made only after the first is Ready.
#[test]
fn a_stateful_set_deadlocks_on_any_restart() -> Result<()> {
    let mut case = Case::eager_pool(1)?;
    let script = "if test $(hostname) = app-1; then touch /data/formed /run/peer /www/ready
        elif test -e /data/formed; then ln -s /run/peer /www/ready
        else touch /www/ready; fi";
    case.deploy(App::new(2, script).kind("StatefulSet"))?;
    case.roll_out(&[])?;
    case.ends_unblamed(Trials::One)
}
