use serde_json::json;

use super::*;

const OWN: &str = "https://127.0.0.1:6444";

fn own() -> kube::Config {
    let mut own = kube::Config::new(Uri::from_static(OWN));
    own.root_cert = Some(vec![b"the cluster's authority".to_vec()]);
    own
}

fn balancer(url: &str, addresses: &[&str]) -> String {
    json!({"ServerURL": url, "ServerAddresses": addresses, "Listener": null}).to_string()
}

fn admin_conf(server: &str) -> String {
    let user = json!({"name": "admin", "user": {"token": "the administrator's"}});
    let cluster = json!({"server": server, "insecure-skip-tls-verify": true});
    json!({"clusters": [{"name": "a", "cluster": cluster}], "users": [user]}).to_string()
}

/// The other servers on a host with these files beside its kubeconfig.
fn found(own: &kube::Config, files: &[(&str, String)]) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("etc")).unwrap();
    for (name, content) in files {
        fs::write(folder.path().join(name), content).unwrap();
    }
    let mut urls = Vec::new();
    for other in others(&folder.path().join("kubeconfig"), own) {
        assert_eq!(other.root_cert, own.root_cert);
        assert!(!other.accept_invalid_certs && other.auth_info.token.is_none());
        urls.push(other.cluster_url.to_string());
    }
    urls.sort();
    urls
}

#[test]
fn k3s_gives_its_servers_and_the_address_that_the_node_joined() {
    let saved = balancer(
        "https://k3s.example:6443",
        &["10.0.0.1:6443", "[fd00::2]:6443"],
    );
    assert_eq!(
        found(&own(), &[("etc/k3s-agent-load-balancer.json", saved)]),
        [
            "https://10.0.0.1:6443/",
            "https://[fd00::2]:6443/",
            "https://k3s.example:6443/"
        ]
    );
}

#[test]
fn neither_a_supervisor_nor_etcd_is_taken_for_an_api_server() {
    let at = |port| balancer(&format!("https://a:{port}"), &[&format!("a:{port}")]);
    for program in ["k3s", "rke2"] {
        let name = |service| format!("etc/{program}-{service}-load-balancer.json");
        let files = [
            (&*name("agent"), at(9345)),
            (&*name("api-server-agent"), at(6443)),
            (&*name("etcd-server"), at(2379)),
        ];
        assert_eq!(found(&own(), &files), ["https://a:6443/"]);
    }
}

#[test]
fn kubeadm_gives_its_endpoint_and_nothing_else_of_the_administrator_s() {
    let with = |server| found(&own(), &[("admin.conf", admin_conf(server))]);
    assert_eq!(
        with("https://api.example:8443"),
        ["https://api.example:8443/"]
    );
    assert_eq!(with(OWN), [""; 0]);
}

#[test]
fn no_server_is_tried_that_cannot_be_verified() {
    let plain = [("admin.conf", admin_conf("http://api.example"))];
    assert_eq!(found(&own(), &plain), [""; 0]);

    let (mut careless, mut without_authority) = (own(), own());
    careless.accept_invalid_certs = true;
    without_authority.root_cert = None;
    for own in [careless, without_authority] {
        let files = [("admin.conf", admin_conf("https://api.example"))];
        assert_eq!(found(&own, &files), [""; 0]);
    }
}

#[test]
fn a_damaged_file_gives_what_can_be_read_and_a_long_one_a_few() {
    let with = |content: String| found(&own(), &[("etc/k3s-agent-load-balancer.json", content)]);
    assert_eq!(with("{\"ServerAddr".into()), [""; 0]);
    assert_eq!(with(balancer("", &["a b", "c:1"])), ["https://c:1/"]);
    let without_addresses = json!({"ServerURL": "https://a:1", "ServerAddresses": null});
    assert_eq!(with(without_addresses.to_string()), ["https://a:1/"]);
    let many: Vec<String> = (1..100).map(|port| format!("a:{port}")).collect();
    assert_eq!(
        with(json!({"ServerAddresses": many}).to_string()).len(),
        MOST_OTHERS
    );
}

#[test]
fn of_several_clusters_in_the_administrator_s_file_the_current_one_counts() {
    let cluster = |name| json!({"name": name, "cluster": {"server": format!("https://{name}")}});
    let file = json!({
        "clusters": [cluster("other"), cluster("ours")],
        "contexts": [{"name": "admin", "context": {"cluster": "ours", "user": "admin"}}],
        "current-context": "admin",
    });
    assert_eq!(
        found(&own(), &[("admin.conf", file.to_string())]),
        ["https://ours/"]
    );
}
