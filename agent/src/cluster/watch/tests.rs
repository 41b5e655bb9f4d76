use std::convert::Infallible;

use http_body_util::StreamBody;
use k8s_openapi::api::core::v1::Node;
use kube::Client;
use serde_json::json;

use super::*;

/// Not an event: the server sends nothing more, and keeps the connection.
const HANGS: &str = "";

/// The server answers each watch with the events of these types, and then ends it.
async fn first_change(watches: &'static [&'static [&'static str]]) -> Result<(), String> {
    let mut watches = watches.iter();
    let server = tower::service_fn(move |request: http::Request<_>| {
        let query = request.uri().query().unwrap();
        let lifetimes: Vec<u32> = query
            .split('&')
            .filter_map(|pair| pair.strip_prefix("timeoutSeconds=")?.parse().ok())
            .collect();
        assert!(
            matches!(lifetimes[..], [lifetime] if LIFETIME.contains(&lifetime)),
            "{query}"
        );
        let lines = stream::iter(watches.next().expect("one watch too many").to_vec()).then(|kind| async move {
            if kind == HANGS {
                std::future::pending::<()>().await;
            }
            let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n", "resourceVersion": "7"}});
            let line = format!("{}\n", json!({"type": kind, "object": node}));
            Ok::<_, Infallible>(http_body::Frame::data(bytes::Bytes::from(line)))
        });
        async { Ok::<_, Infallible>(http::Response::new(StreamBody::new(lines))) }
    });
    let (api, silence) = (
        Api::<Node>::all(Client::new(server, "default")),
        Duration::from_millis(50),
    );
    let mut watch = Watch {
        api,
        selection: WatchParams::default(),
        silence,
        version: 1,
        open: None,
        was_short: false,
    };
    watch
        .next()
        .await
        .map(drop)
        .map_err(|error| error.to_string())
}

#[tokio::test]
async fn silence_loses_a_watch_that_has_had_bookmarks_and_renews_one_that_has_not() {
    assert!(
        first_change(&[&["BOOKMARK", HANGS]])
            .await
            .unwrap_err()
            .contains("did not answer")
    );
    assert_eq!(
        first_change(&[&[HANGS], &["BOOKMARK", "MODIFIED"]]).await,
        Ok(())
    );
}

#[tokio::test]
async fn a_watch_that_ends_at_once_is_renewed_but_not_twice_in_a_row() {
    assert_eq!(first_change(&[&[], &["MODIFIED"]]).await, Ok(()));
    assert!(
        first_change(&[&[], &[]])
            .await
            .unwrap_err()
            .contains("at once")
    );
}
