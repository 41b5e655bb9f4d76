//! The demo's stand-in for `kubectl port-forward`, as no browser is in the lab's network namespace.

use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::thread;

use anyhow::{Context, Result};
use lab::Lab;

const COORDINATOR: &str = "127.0.0.1:8080";

/// Forwards a free port of this machine's loopback until the demo ends, and returns its address.
pub fn to_coordinator(lab: &Lab) -> Result<SocketAddr> {
    let listener =
        TcpListener::bind("127.0.0.1:0").context("opening a port for the cluster view")?;
    let (address, lab) = (listener.local_addr()?, lab.clone());
    thread::spawn(move || {
        for browser in listener.incoming().flatten() {
            // The page says so when it gets no answer.
            if let Ok(coordinator) = lab.with_network(|| Ok(TcpStream::connect(COORDINATOR)?)) {
                thread::spawn(move || join(&browser, &coordinator));
            }
        }
    });
    Ok(address)
}

fn join(one: &TcpStream, other: &TcpStream) {
    // Either side may hang up at any time.
    let pass = |mut from: &TcpStream, mut to: &TcpStream| {
        let _ = io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Write);
    };
    thread::scope(|scope| {
        scope.spawn(|| pass(one, other));
        pass(other, one);
    });
}
