//! Secrets, and the places where their content must never show.

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::Scene;
use crate::api::{LEASES, NODES, POOLS};

/// As in an `auth.json`, or after `Basic`.
pub fn encoded_login(user: &str, password: &str) -> String {
    BASE64_STANDARD.encode(format!("{user}:{password}"))
}

/// The keys that `kubectl create secret docker-registry` writes.
pub fn docker_config(repository: &str, user: &str, password: &str) -> Value {
    let registry = repository.split('/').next().unwrap_or_default();
    let entry =
        json!({"username": user, "password": password, "auth": encoded_login(user, password)});
    json!({".dockerconfigjson": json!({"auths": {registry: entry}}).to_string()})
}

impl Scene {
    /// Makes the Secret that has the pool's name, or sets more keys in it.
    pub fn put_secret(&self, namespace: &str, keys: Value) -> Result<()> {
        let (secrets, name) = (
            format!("/api/v1/namespaces/{namespace}/secrets"),
            &self.pool.name,
        );
        let secret = json!({"metadata": {"name": name}, "stringData": keys});
        self.api
            .patch(&secrets, name, &secret)
            .or_else(|_| self.api.create(&secrets, &secret))
            .map(drop)
    }

    /// Fails if one of `secrets` is in a host's journal, or anywhere that `kept_from_the_cluster` looks.
    pub fn kept_secret(&self, secrets: &[&str]) -> Result<()> {
        for node in &self.nodes {
            is_free_of(
                "a host's journal",
                &node.host.sh("journalctl --output=cat")?,
                secrets,
            )?;
        }
        self.kept_from_the_cluster(secrets)
    }

    /// Fails if one of `secrets` is in the coordinator's log, an Event, a pool, a Node, a slot or a ledger.
    pub fn kept_from_the_cluster(&self, secrets: &[&str]) -> Result<()> {
        for collection in ["/api/v1/events", "/api/v1/configmaps", POOLS, NODES, LEASES] {
            is_free_of(
                collection,
                &self.api.list(collection, "")?.to_string(),
                secrets,
            )?;
        }
        is_free_of(
            "the coordinator's log",
            &self.lab.coordinator().log(),
            secrets,
        )
    }
}

fn is_free_of(place: &str, text: &str, secrets: &[&str]) -> Result<()> {
    ensure!(
        !secrets.iter().any(|secret| text.contains(secret)),
        "one of {secrets:?} is in {place}"
    );
    Ok(())
}
