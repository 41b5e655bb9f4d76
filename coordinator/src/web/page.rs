//! The cluster view: static files, and the JSON that they show.

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderValue, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use serde_json::json;

use super::snapshot::{Snapshots, Unavailable};

/// Trusted Types make the browser refuse any string as markup, should the script ever try one.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

pub fn routes() -> Router<Snapshots> {
    let file = |kind: &'static str, body: &'static str| {
        get(async move || ([(header::CONTENT_TYPE, kind)], body))
    };
    Router::new()
        .route(
            "/",
            file("text/html; charset=utf-8", include_str!("page/index.html")),
        )
        .route(
            "/page.css",
            file("text/css; charset=utf-8", include_str!("page/page.css")),
        )
        .route(
            "/page.js",
            file(
                "text/javascript; charset=utf-8",
                include_str!("page/page.js"),
            ),
        )
        .route(
            "/pool.js",
            file(
                "text/javascript; charset=utf-8",
                include_str!("page/pool.js"),
            ),
        )
        .route(
            "/nodes.js",
            file(
                "text/javascript; charset=utf-8",
                include_str!("page/nodes.js"),
            ),
        )
        .route(
            "/verdict.js",
            file(
                "text/javascript; charset=utf-8",
                include_str!("page/verdict.js"),
            ),
        )
        .route(
            "/search.js",
            file(
                "text/javascript; charset=utf-8",
                include_str!("page/search.js"),
            ),
        )
        .route(
            "/diff.js",
            file(
                "text/javascript; charset=utf-8",
                include_str!("page/diff.js"),
            ),
        )
        .route(
            "/timeline.js",
            file(
                "text/javascript; charset=utf-8",
                include_str!("page/timeline.js"),
            ),
        )
        .route(
            "/parts.js",
            file(
                "text/javascript; charset=utf-8",
                include_str!("page/parts.js"),
            ),
        )
        .route("/api/pools", get(pools))
        .route("/api/timeline", get(timeline))
}

async fn pools(State(snapshots): State<Snapshots>) -> Result<impl IntoResponse, Unavailable> {
    Ok((
        [(header::CONTENT_TYPE, "application/json")],
        snapshots.get().await?.json().await,
    ))
}

async fn timeline(State(snapshots): State<Snapshots>) -> Result<impl IntoResponse, Unavailable> {
    let snapshot = snapshots.get().await?;
    let turns: Vec<_> = snapshot.timings.turns().collect();
    Ok((
        [(header::CONTENT_TYPE, "application/json")],
        json!({"turns": turns}).to_string(),
    ))
}

/// Every answer of the server gets these.
pub async fn add_security_headers(mut response: Response) -> Response {
    response.headers_mut().extend([
        (
            header::CONTENT_SECURITY_POLICY,
            HeaderValue::from_static(POLICY),
        ),
        (
            header::X_CONTENT_TYPE_OPTIONS,
            HeaderValue::from_static("nosniff"),
        ),
        (header::CACHE_CONTROL, HeaderValue::from_static("no-store")),
    ]);
    response
}
