//! Small images with the names and traits of those in `recordings/digests.json`.

use std::collections::BTreeMap;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use crate::registry::Registry;

pub const NATIVE: &str = if cfg!(target_arch = "aarch64") {
    "arm64"
} else {
    "amd64"
};
pub const FOREIGN: &str = "s390x";

/// Pushes every image under its name, and returns the digests by name.
pub fn push_all(registry: &Registry) -> BTreeMap<&'static str, String> {
    let mut digests = BTreeMap::new();
    for (name, number, file) in [
        ("v1", 1, None),
        ("v2", 2, Some("usr/share/demo/v2")),
        ("v3", 3, Some("usr/share/demo/v3")),
        ("kargs", 4, Some("usr/lib/bootc/kargs.d/demo.toml")),
        ("big", 5, Some("usr/share/big")),
        ("big2", 6, Some("usr/share/big2")),
        ("big3", 7, Some("usr/share/big3")),
        (
            "bound",
            9,
            Some("usr/lib/fake-bootc/faults/bound-image-missing"),
        ),
        ("nokernel", 9, Some("usr/lib/.wh.modules")),
        ("nolabel", 1, None),
        ("nohistory", 2, None),
        ("app", 2, None),
        ("arm64", 1, None),
    ] {
        let mut labels = json!({ "org.opencontainers.image.version": format!("{number}.0") });
        if !matches!(name, "nolabel" | "app") {
            labels["containers.bootc"] = "1".into();
        }
        let config = json!({
            "history": if name == "nohistory" { json!([]) } else { json!([{}, {}]) },
            "architecture": if name == "arm64" { FOREIGN } else { NATIVE },
            "created": format!("2026-12-{number:02}T00:00:00Z"),
            "config": { "Labels": labels },
        });
        let files = ["usr/share/demo/v1"].into_iter().chain(file);
        let manifest = json!({
            "config": descriptor(registry, config.to_string().as_bytes()),
            "layers": files.map(|file| descriptor(registry, &layer(file))).collect::<Vec<_>>(),
        });
        digests.insert(name, registry.put(manifest.to_string().as_bytes()));
    }
    for (name, wrapped) in [("index", "v2"), ("index3", "v3")] {
        let manifests = [(FOREIGN, "arm64"), (NATIVE, wrapped)].map(|(architecture, image)| {
            json!({ "digest": digests[image], "platform": { "os": "linux", "architecture": architecture } })
        });
        digests.insert(
            name,
            registry.put(json!({ "manifests": manifests }).to_string().as_bytes()),
        );
    }
    for (name, digest) in &digests {
        registry.tag(name, digest);
    }
    digests
}

fn descriptor(registry: &Registry, bytes: &[u8]) -> Value {
    json!({ "digest": registry.put(bytes), "size": bytes.len() })
}

/// One file, which holds its own path.
fn layer(path: &str) -> Vec<u8> {
    let mut header = tar::Header::new_gnu();
    header.set_size(path.len() as u64);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    archive
        .append_data(&mut header, path, path.as_bytes())
        .unwrap();
    archive.into_inner().unwrap().finish().unwrap()
}
