use std::io::{BufRead, BufReader, Read as _, Write};
use std::net::TcpListener;
use std::thread;

use rollout_cycle::{Action, Outcome, Read};
use serde_json::json;
use tempfile::TempDir;

use super::*;
use crate::cluster::Cluster;

/// An API server that knows one token, as that of `user`, and has no pods.
fn serve(token: &'static str, user: &'static str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut reader = BufReader::new(&stream);
            let lines = (&mut reader).lines().map_while(Result::ok);
            let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
            let length = head
                .iter()
                .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            std::io::read_to_string(reader.take(length.unwrap_or(0))).unwrap();
            let (code, body) = if !head.contains(&format!("authorization: Bearer {token}")) {
                (401, json!({"status": "Failure", "code": 401}))
            } else if head[0].contains("/selfsubjectreviews") {
                (201, json!({"status": {"userInfo": {"username": user}}}))
            } else {
                (200, json!({"metadata": {}, "items": []}))
            };
            let _ = write!(
                stream,
                "HTTP/1.1 {code} X\r\nConnection: close\r\n\r\n{body}"
            );
        }
    });
    url
}

/// A host whose kubeconfig has a plugin, which hands out whatever token was last issued.
struct Host(TempDir);

impl Host {
    fn new(server: &str, token: &str) -> Self {
        let host = Self(tempfile::tempdir().unwrap());
        let exec = json!({"command": "cat", "args": [host.0.path().join("credential")]});
        let kubeconfig = json!({
            "clusters": [{"name": "a", "cluster": {"server": server}}],
            "users": [{"name": "a", "user": {"exec": exec}}],
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "current-context": "a",
        });
        fs::write(host.0.path().join("kubeconfig"), kubeconfig.to_string()).unwrap();
        host.issue(token);
        host
    }

    fn issue(&self, token: &str) {
        let credential = json!({"status": {"token": token}});
        fs::write(self.0.path().join("credential"), credential.to_string()).unwrap();
    }

    fn config(&self) -> Config {
        Config {
            kubeconfig: Some(self.0.path().join("kubeconfig")),
            ..Config::default()
        }
    }
}

#[tokio::test]
async fn without_a_certificate_the_api_server_names_the_node() {
    let host = Host::new(&serve("a", "system:node:ip-10-0-0-7"), "a");
    let session = Session::open(&host.config()).await.unwrap();
    assert_eq!(session.node_name, "ip-10-0-0-7");
}

#[tokio::test]
async fn a_user_who_is_no_node_is_refused() {
    let host = Host::new(&serve("a", "admin"), "a");
    let error = Session::open(&host.config()).await.err().unwrap();
    assert!(format!("{error:#}").contains("\"admin\", which is not a node"));
}

#[tokio::test]
async fn after_a_401_the_plugin_is_asked_again() {
    let host = Host::new(&serve("new", "system:node:a"), "revoked");
    let mut cluster = Cluster::new(Config {
        node_name: Some("a".into()),
        ..host.config()
    });
    let read = Action::Refresh(Read::Pods);
    let Some(Outcome::Failed(why)) = cluster.perform(&read).await else {
        panic!("a revoked token was accepted");
    };
    assert!(why.contains("may have expired"), "{why}");
    host.issue("new");
    let outcome = cluster.perform(&read).await;
    assert!(matches!(outcome, Some(Outcome::View(_))), "{outcome:?}");
}

#[test]
fn the_kubelet_s_settings_are_not_taken_for_its_kubeconfig() {
    let folder = tempfile::tempdir().unwrap();
    let [missing, settings, kubeconfig] = ["a", "b", "c"].map(|name| folder.path().join(name));
    fs::write(&settings, "kind: KubeletConfiguration\n").unwrap();
    fs::write(&kubeconfig, "kind: Config\n").unwrap();
    assert_eq!(
        first_kubeconfig(&[&missing, &settings, &kubeconfig]),
        Some(kubeconfig)
    );
}
