//! Registry credentials from a pull secret. No type here can be printed, and no error quotes the
//! secret.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::Secret;
use serde::Deserialize;

use crate::image::covers;

/// The key of a private certificate authority, for the coordinator.
pub const AUTHORITY: &str = "ca.crt";
const KEY: &str = ".dockerconfigjson";

/// For each registry, or each path in one.
pub struct Credentials(BTreeMap<String, Login>);

struct Login {
    /// `USER:PASSWORD`
    pair: String,
    identity_token: Option<String>,
}

#[derive(Deserialize)]
struct File {
    auths: BTreeMap<String, Entry>,
}

#[derive(Deserialize)]
struct Entry {
    auth: Option<String>,
    username: Option<String>,
    password: Option<String>,
    identitytoken: Option<String>,
}

impl Credentials {
    /// `None` for a secret that holds only a certificate authority.
    pub fn of(secret: &Secret) -> Result<Option<Self>, String> {
        let name = secret.metadata.name.as_deref().unwrap_or_default();
        let advice = "make it with `kubectl create secret docker-registry`";
        let get = |key: &str| secret.data.as_ref().and_then(|data| data.get(key));
        let Some(json) = get(KEY) else {
            return get(AUTHORITY)
                .map(|_| None)
                .ok_or_else(|| format!("the Secret {name} has no key {KEY}; {advice}"));
        };
        let file: File = serde_json::from_slice(&json.0).map_err(|_| {
            format!("{KEY} in the Secret {name} is not JSON with `auths`; {advice}")
        })?;
        let entries = file.auths.into_iter().filter_map(|(key, entry)| {
            let encoded = entry
                .auth
                .and_then(|auth| String::from_utf8(BASE64_STANDARD.decode(auth.trim()).ok()?).ok());
            let spelt_out = entry
                .username
                .zip(entry.password)
                .map(|(user, password)| format!("{user}:{password}"));
            let identity_token = entry.identitytoken.filter(|token| !token.is_empty());
            let token_user = identity_token.as_ref().map(|_| "<token>:".into());
            let pair = encoded
                .filter(|pair| pair.contains(':'))
                .or(spelt_out)
                .or(token_user)?;
            Some((
                scope(&key),
                Login {
                    pair,
                    identity_token,
                },
            ))
        });
        Ok(Some(Self(entries.collect())))
    }

    /// The user and the password of the entry that names `repository` most closely.
    pub fn login(&self, repository: &str) -> Option<(&str, &str)> {
        self.closest(repository)?.pair.split_once(':')
    }

    /// That entry's refresh token, which stands in for its password.
    pub fn identity_token(&self, repository: &str) -> Option<&str> {
        self.closest(repository)?.identity_token.as_deref()
    }

    fn closest(&self, repository: &str) -> Option<&Login> {
        let fitting = self.0.iter().filter(|(scope, _)| fits(scope, repository));
        Some(
            fitting
                .max_by_key(|(scope, _)| {
                    (
                        scope.matches('/').count(),
                        scope.len(),
                        !scope.contains('*'),
                    )
                })?
                .1,
        )
    }

    /// The `auth` value of each entry, as an `auth.json` has it. `repository` gets one of its own,
    /// which no entry of the host can be closer than.
    pub fn encoded(&self, repository: &str) -> impl Iterator<Item = (String, String)> {
        let own = self
            .login(repository)
            .map(|(user, password)| (repository.to_owned(), format!("{user}:{password}")));
        let all = Vec::from_iter(
            self.0
                .iter()
                .map(|(scope, login)| (scope.clone(), login.pair.clone())),
        );
        all.into_iter()
            .chain(own)
            .map(|(scope, pair)| (scope, BASE64_STANDARD.encode(pair)))
    }
}

/// As with the kubelet, a `*` stands for a part of one label of the host's name.
fn fits(scope: &str, repository: &str) -> bool {
    let [(pattern, scope_path), (host, path)] =
        [scope, repository].map(|name| name.split_once('/').unwrap_or((name, "")));
    let is_like = |(pattern, label): (&str, &str)| match pattern.split_once('*') {
        Some((start, end)) => label
            .strip_prefix(start)
            .is_some_and(|rest| rest.ends_with(end)),
        None => pattern == label,
    };
    let [patterns, labels] = [pattern, host].map(|name| name.split('.'));
    patterns.clone().count() == labels.clone().count()
        && patterns.zip(labels).all(is_like)
        && (scope_path.is_empty() || covers(scope_path, path))
}

/// Docker writes a key as a URL, whose path is the API's and names no repository.
fn scope(key: &str) -> String {
    let scope = key
        .split_once("://")
        .map_or(key, |(_, rest)| rest.split('/').next().unwrap_or(rest));
    match scope.trim_end_matches('/') {
        "index.docker.io" | "registry-1.docker.io" => "docker.io".into(),
        scope => scope.into(),
    }
}
