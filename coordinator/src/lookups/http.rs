//! Asking servers outside the cluster, whose answers are not to be trusted in size.

use std::sync::LazyLock;

use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, ClientBuilder, Response};
use rollout_view::cause;

/// Making a client reads the system's authorities, which takes long enough to hold up every pool.
pub fn client(authorities: Option<Vec<Certificate>>, only_those: bool, redirects: bool) -> Result<Client, String> {
    static SHARED: LazyLock<[Result<Client, String>; 2]> =
        LazyLock::new(|| [false, true].map(|redirects| builder(redirects).build().map_err(cause)));
    match authorities {
        None => SHARED[usize::from(redirects)].clone(),
        Some(own) if only_those => builder(redirects).tls_certs_only(own).build().map_err(cause),
        Some(own) => builder(redirects).tls_certs_merge(own).build().map_err(cause),
    }
}

fn builder(redirects: bool) -> ClientBuilder {
    let policy = if redirects { Policy::default() } else { Policy::none() };
    Client::builder().redirect(policy).user_agent(concat!("bootc-rollout/", env!("CARGO_PKG_VERSION")))
}

pub async fn body(mut response: Response, most_mib: usize) -> Result<Vec<u8>, String> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| cause(error.without_url()))? {
        if body.len() + chunk.len() > most_mib << 20 {
            return Err(format!("the answer is larger than {most_mib} MiB"));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}
