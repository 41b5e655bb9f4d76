//! The server's connections, bounded in number and in time. Any pod can open them, and they take
//! their file descriptors from the same supply as the watches and the probes. `axum::serve` has no
//! such bounds.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::pin;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::access;

pub const LIMITS: Limits = Limits {
    // A quarter of the 1,024 files that a process can count on.
    connections: 256,
    idle: Duration::from_secs(10),
    lifetime: Duration::from_secs(60),
};
/// For a request's header. A browser sends the cookies of every other program on localhost.
const LARGEST_BUFFER: usize = 64 * 1024;

#[derive(Clone, Copy)]
pub struct Limits {
    connections: usize,
    /// The time until a request's header is whole, from the connection's start or from the last
    /// answer.
    idle: Duration,
    /// After this long a connection takes no more requests, and has as long again to finish its
    /// answer.
    lifetime: Duration,
}

/// What is served to connections over loopback, and what to all others.
pub struct Routers {
    pub loopback: Router,
    pub network: Router,
}

struct Connection {
    peer: IpAddr,
    task: JoinHandle<()>,
}

pub async fn serve(mut listener: TcpListener, routers: Routers, limits: Limits) -> Infallible {
    // The oldest is first.
    let mut open: Vec<Connection> = Vec::new();
    loop {
        // This waits out an error, such as a lack of file descriptors.
        let (stream, peer) = Listener::accept(&mut listener).await;
        let is_local = stream
            .local_addr()
            .is_ok_and(|local| access::is_over_loopback(local.ip(), peer.ip()));
        let router = if is_local {
            &routers.loopback
        } else {
            &routers.network
        };

        open.retain(|connection| !connection.task.is_finished());
        // If the newcomer had to wait for room, idle connections would keep the kubelet's probe
        // out.
        if open.len() >= limits.connections {
            let closing = open.remove(oldest_of_busiest_peer(&open));
            closing.task.abort();
            // The connection's file descriptor is free only once its task has ended.
            let _ = closing.task.await;
        }
        open.push(Connection {
            peer: peer.ip(),
            task: tokio::spawn(answer(stream, router.clone(), limits)),
        });
    }
}

/// The index of the connection to close, chosen so that one client's many connections do not push
/// out another's few.
fn oldest_of_busiest_peer(open: &[Connection]) -> usize {
    let mut counts: HashMap<IpAddr, usize> = HashMap::new();
    for connection in open {
        *counts.entry(connection.peer).or_default() += 1;
    }
    let most = counts.values().max();
    open.iter()
        .position(|connection| counts.get(&connection.peer) == most)
        .unwrap_or(0)
}

/// An error here is the client's, and ends only its own connection.
async fn answer(stream: TcpStream, router: Router, limits: Limits) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(limits.idle)
        .max_buf_size(LARGEST_BUFFER);
    let mut connection =
        pin!(http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)));
    if timeout(limits.lifetime, &mut connection).await.is_err() {
        connection.as_mut().graceful_shutdown();
        let _ = timeout(limits.lifetime, connection).await;
    }
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use axum::body::{Body, Bytes};
    use axum::routing::get;
    use futures::{StreamExt, stream};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpSocket;
    use tokio::sync::mpsc;

    use super::*;

    const SOON: Duration = Duration::from_millis(300);
    const NEVER: Duration = Duration::from_secs(3600);
    const PATIENCE: Duration = Duration::from_secs(60);
    const REQUEST: &[u8] = b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n";

    async fn start(router: Router, limits: Limits) -> SocketAddr {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(serve(
            listener,
            Routers {
                loopback: router,
                network: Router::new(),
            },
            limits,
        ));
        address
    }

    fn says_ok() -> Router {
        Router::new().route("/", get(async || "ok"))
    }

    async fn send(server: SocketAddr, bytes: &[u8]) -> TcpStream {
        let mut stream = TcpStream::connect(server).await.unwrap();
        stream.write_all(bytes).await.unwrap();
        stream
    }

    async fn read_until_closed(mut stream: TcpStream) -> String {
        let mut text = String::new();
        timeout(PATIENCE, stream.read_to_string(&mut text))
            .await
            .expect("the server closes it")
            .unwrap();
        text
    }

    #[tokio::test]
    async fn a_connection_that_is_silent_before_in_or_after_a_request_is_closed() {
        let server = start(
            says_ok(),
            Limits {
                idle: SOON,
                lifetime: NEVER,
                ..LIMITS
            },
        )
        .await;
        assert_eq!(read_until_closed(send(server, b"").await).await, "");
        assert_eq!(
            read_until_closed(send(server, &REQUEST[..20]).await).await,
            ""
        );
        assert!(
            read_until_closed(send(server, REQUEST).await)
                .await
                .ends_with("ok")
        );
    }

    #[tokio::test]
    async fn an_answer_that_is_not_read_is_given_up() {
        let (sender, mut bodies) = mpsc::channel(1);
        let endless = async move || {
            let (held_by_body, dropped) = mpsc::channel::<()>(1);
            sender.send(dropped).await.unwrap();
            Body::from_stream(
                stream::repeat(held_by_body)
                    .map(|_| Ok::<_, Infallible>(Bytes::from_static(&[0; 4096]))),
            )
        };
        let server = start(
            Router::new().route("/", get(endless)),
            Limits {
                idle: NEVER,
                lifetime: SOON,
                ..LIMITS
            },
        )
        .await;
        let _unread = send(server, REQUEST).await;
        let mut dropped = bodies.recv().await.unwrap();
        assert_eq!(timeout(PATIENCE, dropped.recv()).await, Ok(None));
    }

    #[tokio::test]
    async fn at_the_limit_the_client_with_the_most_connections_loses_its_oldest() {
        let server = start(
            says_ok(),
            Limits {
                connections: 3,
                idle: NEVER,
                lifetime: NEVER,
            },
        )
        .await;
        let other_client = TcpSocket::new_v4().unwrap();
        other_client.bind("127.0.0.2:0".parse().unwrap()).unwrap();
        let other_client = other_client.connect(server).await.unwrap();
        let (oldest, newer, newest) = (
            send(server, b"").await,
            send(server, b"").await,
            send(server, b"").await,
        );

        assert_eq!(read_until_closed(oldest).await, "");
        for mut kept in [other_client, newer, newest] {
            kept.write_all(b"GET / HTTP/1.0\r\n\r\n").await.unwrap();
            assert!(read_until_closed(kept).await.ends_with("ok"));
        }
    }
}
