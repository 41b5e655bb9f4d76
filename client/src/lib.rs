//! A client for the API server that notices a connection which has gone silent.
//!
//! When an address moves, as with kube-vip or keepalived, or a host loses power, nothing closes the
//! connections to it. kube has no setting for TCP's keepalive, so this puts kube's own layers on a
//! socket that has one. The probes are the kernel's, and cost the API server no request.

use std::time::Duration;

use http::{Request, Response};
use http_body_util::BodyExt;
use hyper_timeout::TimeoutConnector;
use hyper_util::client::legacy::Client as HttpClient;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::Config;
use kube::client::retry::RetryPolicy;
use kube::client::{Body, ClientBuilder, ConfigExt, DynBody};
use tower::retry::RetryLayer;
use tower::util::BoxService;
use tower::{BoxError, ServiceBuilder, ServiceExt};

/// A connection is probed once it has been quiet for this long. The new holder of a moved address
/// answers the first probe with a reset.
const FIRST_PROBE: Duration = Duration::from_secs(4);
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// A connection ends when the other side has acknowledged nothing for this long, be it a probe or a
/// request. A request starts the count anew, so a pooled connection can last twice as long.
const LONGEST_SILENCE: Duration = Duration::from_secs(8);

pub type Service = BoxService<Request<Body>, Response<Box<DynBody>>, BoxError>;

/// Like `ClientBuilder::try_from`, it runs the credential plugin of `config` and waits for it.
pub fn builder(config: Config) -> kube::Result<ClientBuilder<Service>> {
    // A proxy would answer the probes itself, whatever has become of the API server.
    if config.proxy_url.is_some() {
        return ClientBuilder::try_from(config);
    }
    let credentials = config.auth_layer()?;
    let mut connector =
        TimeoutConnector::new(config.rustls_https_connector_with_connector(probed_tcp())?);
    connector.set_connect_timeout(config.connect_timeout);
    connector.set_read_timeout(config.read_timeout);
    connector.set_write_timeout(config.write_timeout);
    connector.set_reset_reader_on_write(config.reset_reader_on_write);
    let http: HttpClient<_, Body> = HttpClient::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build(connector);

    let retries = if config.default_retry {
        Some(RetryLayer::new(RetryPolicy::server_retry()))
    } else {
        None
    };
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(retries)
        .option_layer(credentials)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http)
        .map_response(|response| {
            response.map(|body| Box::new(body.map_err(BoxError::from)) as Box<DynBody>)
        });
    Ok(ClientBuilder::new(
        service.boxed(),
        config.default_namespace,
    ))
}

fn probed_tcp() -> HttpConnector {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_keepalive(Some(FIRST_PROBE));
    connector.set_keepalive_interval(Some(PROBE_INTERVAL));
    // Only Linux can limit the wait for a request's acknowledgement. The plugin also runs elsewhere.
    #[cfg(target_os = "linux")]
    connector.set_tcp_user_timeout(Some(LONGEST_SILENCE));
    let probes = (LONGEST_SILENCE - FIRST_PROBE).div_duration_f32(PROBE_INTERVAL);
    connector.set_keepalive_retries(Some(probes as u32));
    connector
}
