//! Who gets the page and `/api`, which have no login.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

const NOT_LOOPBACK: &str = "The cluster view answers only on loopback. Run `kubectl port-forward -n \
    bootc-rollout-system deployment/bootc-rollout-coordinator 8080`, or start the coordinator with --open-page.\n";
const FOREIGN_NAME: &str = "The cluster view answers only under the name localhost or an IP address. \
    Use one of those, or start the coordinator with --open-page.\n";

#[derive(Clone, Copy)]
pub enum Audience {
    /// The pod's own network namespace, which is where `kubectl port-forward` arrives.
    Loopback,
    Anyone,
}

/// Both ends of the connection count, as Istio's sidecar passes other pods' requests from 127.0.0.6
/// to the pod's address. A listener on `[::]` sees IPv4 addresses in IPv6 form.
pub fn is_over_loopback(local: IpAddr, peer: IpAddr) -> bool {
    local.to_canonical().is_loopback() && peer.to_canonical().is_loopback()
}

pub async fn refuse_all(_: Request, _: Next) -> Response {
    (StatusCode::FORBIDDEN, NOT_LOOPBACK).into_response()
}

/// A web site can point its own name at 127.0.0.1, and its script could then read a forwarded port.
/// The browser still sends the site's name as `Host`, which is how such a request is recognised.
pub async fn refuse_foreign_sites(request: Request, next: Next) -> Response {
    let host = request
        .headers()
        .get(header::HOST)
        .and_then(|host| host.to_str().ok());
    if host.is_some_and(is_localhost_or_address) {
        next.run(request).await
    } else {
        (StatusCode::FORBIDDEN, FOREIGN_NAME).into_response()
    }
}

fn is_localhost_or_address(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else {
        return false;
    };
    let name = authority.host();
    name.eq_ignore_ascii_case("localhost")
        || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_is_over_loopback_only_if_both_its_ends_are() {
        let check = |local: &str, peer: &str| {
            is_over_loopback(local.parse().unwrap(), peer.parse().unwrap())
        };
        for address in ["127.0.0.1", "::1", "::ffff:127.0.0.1"] {
            assert!(check(address, address), "{address}");
        }
        for (local, peer) in [
            ("10.0.0.5", "127.0.0.6"),
            ("127.0.0.1", "10.0.0.9"),
            ("fd00::5", "fd00::9"),
        ] {
            assert!(!check(local, peer), "{peer} to {local}");
        }
    }

    #[test]
    fn only_a_name_that_no_site_can_have_is_served() {
        for host in [
            "localhost",
            "LocalHost:9000",
            "127.0.0.1:8080",
            "[::1]:8080",
            "192.0.2.7:8080",
        ] {
            assert!(is_localhost_or_address(host), "{host}");
        }
        for host in [
            "",
            "site.example:8080",
            "localhost.site.example",
            "127.0.0.1.site.example",
            "local host",
        ] {
            assert!(!is_localhost_or_address(host), "{host}");
        }
    }
}
