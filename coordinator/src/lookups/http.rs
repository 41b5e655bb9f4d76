//! Asking servers outside the cluster, whose answers are not to be trusted in size.

use std::sync::LazyLock;

use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, ClientBuilder, Response};
use rollout_view::cause;

/// Which certificate authorities a client trusts.
pub enum Trust {
    System,
    SystemAnd(Vec<Certificate>),
    Only(Vec<Certificate>),
}

#[derive(Clone, Copy)]
pub enum Redirects {
    Follow,
    Refuse,
}

/// Making a client reads the system's authorities, which takes long enough to hold up every pool.
/// So the clients that trust only those are made once.
pub fn client(trust: Trust, redirects: Redirects) -> Result<Client, String> {
    type Shared = LazyLock<Result<Client, String>>;
    static FOLLOWING: Shared = LazyLock::new(|| builder(Redirects::Follow).build().map_err(cause));
    static REFUSING: Shared = LazyLock::new(|| builder(Redirects::Refuse).build().map_err(cause));
    match (trust, redirects) {
        (Trust::System, Redirects::Follow) => FOLLOWING.clone(),
        (Trust::System, Redirects::Refuse) => REFUSING.clone(),
        (Trust::SystemAnd(own), _) => builder(redirects)
            .tls_certs_merge(own)
            .build()
            .map_err(cause),
        (Trust::Only(own), _) => builder(redirects)
            .tls_certs_only(own)
            .build()
            .map_err(cause),
    }
}

fn builder(redirects: Redirects) -> ClientBuilder {
    let policy = match redirects {
        Redirects::Follow => Policy::default(),
        Redirects::Refuse => Policy::none(),
    };
    Client::builder()
        .redirect(policy)
        .user_agent(concat!("bootc-rollout/", env!("CARGO_PKG_VERSION")))
}

/// Reads the body of `response`, and fails as soon as it is larger than `most_mib` MiB.
pub async fn body(mut response: Response, most_mib: usize) -> Result<Vec<u8>, String> {
    let mut body = Vec::new();
    while let Some(chunk) = response
        .chunk()
        .await
        .map_err(|error| cause(error.without_url()))?
    {
        if body.len() + chunk.len() > most_mib * 1024 * 1024 {
            return Err(format!("the answer is larger than {most_mib} MiB"));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}
