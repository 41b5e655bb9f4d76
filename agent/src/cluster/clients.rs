//! The clients for one API server, and what its answers have said apart from their content.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{Response, StatusCode, Uri};
use kube::Client;
use kube::client::DynBody;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tower::util::MapResponseLayer;

use super::call::CallError;
use super::plugin;

const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60);

pub struct Clients {
    pub server: Uri,
    pub as_node: Client,
    pub as_agent: Client,
    pub signs: Arc<Signs>,
}

/// The library's errors drop the headers, and some callers drop the errors.
#[derive(Default)]
pub struct Signs {
    /// The seconds of the last `Retry-After`.
    retry_after: AtomicU64,
    /// New credentials, a new connection or another server may do better.
    is_doubted: AtomicBool,
}

impl Clients {
    /// `agent` is the user to impersonate.
    pub async fn new(node: kube::Config, agent: Option<&str>) -> Result<Self, CallError> {
        let server = node.cluster_url.clone();
        let mut impersonating = node.clone();
        impersonating.auth_info.impersonate = agent.map(Into::into);
        let signs = Arc::<Signs>::default();
        let (as_node, as_agent) = tokio::try_join!(
            client(node, signs.clone()),
            client(impersonating, signs.clone())
        )?;
        Ok(Self {
            server,
            as_node,
            as_agent,
            signs,
        })
    }
}

impl Signs {
    fn note<B>(&self, response: &Response<B>) {
        let seconds = response
            .headers()
            .get(RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.parse().ok());
        self.retry_after
            .fetch_max(seconds.unwrap_or(0), Ordering::Relaxed);
        if response.status() == StatusCode::UNAUTHORIZED || response.status().is_server_error() {
            self.doubt();
        }
    }

    /// For how long the API server has asked not to be called, since this was last asked.
    pub fn take_retry_after(&self) -> Duration {
        Duration::from_secs(self.retry_after.swap(0, Ordering::Relaxed)).min(LONGEST_RETRY_AFTER)
    }

    pub fn doubt(&self) {
        self.is_doubted.store(true, Ordering::Relaxed);
    }

    pub fn trust(&self) {
        self.is_doubted.store(false, Ordering::Relaxed);
    }

    pub fn is_doubted(&self) -> bool {
        self.is_doubted.load(Ordering::Relaxed)
    }
}

async fn client(mut config: kube::Config, signs: Arc<Signs>) -> Result<Client, CallError> {
    let Some(exec) = &mut config.auth_info.exec else {
        return Ok(build(config, signs)?);
    };
    plugin::limit(exec, plugin::DEADLINE);
    // The library runs the plugin twice, for a token and for a certificate, and blocks meanwhile.
    let building = spawn_blocking(|| build(config, signs));
    match timeout(plugin::DEADLINE * 2, building).await {
        Ok(Ok(client)) => Ok(client?),
        Ok(Err(_)) | Err(_) => Err(CallError::Other(
            "the kubelet's credential plugin did not finish in time".into(),
        )),
    }
}

fn build(config: kube::Config, signs: Arc<Signs>) -> kube::Result<Client> {
    let note = MapResponseLayer::new(move |response: Response<Box<DynBody>>| {
        signs.note(&response);
        response
    });
    Ok(rollout_client::builder(config)?.with_layer(&note).build())
}
