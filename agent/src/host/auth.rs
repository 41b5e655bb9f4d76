//! Lending bootc a pool's credentials for one download.
//!
//! bootc reads only the first `auth.json` that it finds, so the host's own entries are merged in.
//! The download's unit puts the file in place and takes it away again, as the agent cannot write
//! there and may not be alive by then.

use std::{fs, io};

use anyhow::{Context, Result, anyhow};
use rollout_api::credentials::Credentials;
use serde_json::{Value, json};

/// In the order in which bootc looks.
const HOST_FILES: [&str; 3] = [
    "/run/ostree/auth.json",
    "/etc/ostree/auth.json",
    "/usr/lib/ostree/auth.json",
];
const MERGED: &str = "/run/bootc-rollout/auth.json";
const DISPLACED: &str = "/run/bootc-rollout/auth.displaced.json";
const INSTALL: &str = "/usr/bin/install";

pub struct Commands {
    pub lend: Vec<&'static str>,
    pub take_back: Vec<&'static str>,
}

pub fn prepare(credentials: &Credentials, repository: &str) -> Result<Commands> {
    let mut found = None;
    for path in HOST_FILES {
        match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            content => found = Some((path, content.with_context(|| format!("reading {path}"))?)),
        }
        break;
    }
    let own = found.as_ref().map(|(path, content)| {
        let file = serde_json::from_slice::<Value>(content).ok();
        file.filter(|file| {
            file.is_object() && (file["auths"].is_object() || file["auths"].is_null())
        })
        .ok_or_else(|| anyhow!("{path} is not a JSON object with `auths`"))
    });
    let merged = merge(
        own.transpose()?.unwrap_or(json!({})),
        credentials,
        repository,
    );
    fs::write(MERGED, merged.to_string()).with_context(|| format!("writing {MERGED}"))?;
    let take_back = match found.filter(|(path, _)| *path == HOST_FILES[0]) {
        Some((_, content)) => {
            fs::write(DISPLACED, content).with_context(|| format!("writing {DISPLACED}"))?;
            vec![INSTALL, "-m600", DISPLACED, HOST_FILES[0]]
        }
        None => vec!["/usr/bin/rm", "-f", HOST_FILES[0]],
    };
    Ok(Commands {
        lend: vec![INSTALL, "-D", "-m600", MERGED, HOST_FILES[0]],
        take_back,
    })
}

/// Removes the agent's copies of the credentials, once the download's unit has stopped.
pub fn forget() {
    for path in [MERGED, DISPLACED] {
        let _ = fs::remove_file(path);
    }
}

fn merge(mut file: Value, credentials: &Credentials, repository: &str) -> Value {
    for (scope, auth) in credentials.encoded(repository) {
        file["auths"][&scope] = match credentials.identity_token(&scope) {
            Some(token) => json!({"auth": auth, "identitytoken": token}),
            None => json!({"auth": auth}),
        };
    }
    file
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;
    use k8s_openapi::api::core::v1::Secret;

    use super::*;

    fn merged(own: Value) -> Value {
        with(
            own,
            json!({"auths": {"https://r.example/v1/": {"username": "pool", "password": "pw"}}}),
        )
    }

    fn with(own: Value, pool: Value) -> Value {
        let data = [(
            ".dockerconfigjson".into(),
            ByteString(pool.to_string().into()),
        )];
        let credentials = Credentials::of(&Secret {
            data: Some(data.into()),
            ..Secret::default()
        });
        merge(own, &credentials.unwrap().unwrap(), "r.example/os")
    }

    #[test]
    fn a_wildcard_and_an_identity_token_reach_bootc_under_the_name_of_the_repository() {
        let file = with(
            json!({}),
            json!({"auths": {"*.example": {"auth": "MDo=", "identitytoken": "refresh"}}}),
        );
        assert_eq!(
            file["auths"]["r.example/os"],
            json!({"auth": "MDo=", "identitytoken": "refresh"})
        );
    }

    #[test]
    fn the_pool_wins_for_its_repository_and_the_host_keeps_the_rest() {
        let (host, pool) = (
            json!({"auth": "aG9zdDpwdw=="}),
            json!({"auth": "cG9vbDpwdw=="}),
        );
        let own = json!({"credHelpers": {"a.example": "x"}, "auths": {"r.example/os": host, "b.example": host}});
        let auths = json!({"r.example": pool, "r.example/os": pool, "b.example": host});
        assert_eq!(
            merged(own),
            json!({"credHelpers": {"a.example": "x"}, "auths": auths})
        );
        assert_eq!(
            merged(json!({})),
            json!({"auths": {"r.example": pool, "r.example/os": pool}})
        );
    }
}
