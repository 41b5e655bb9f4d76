//! A registry with one repository, `os`.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use sha2::{Digest, Sha256};

/// `user:secret` in base64.
pub const CREDENTIALS: &str = "dXNlcjpzZWNyZXQ=";

/// Each registry has a loopback address of its own, so that no other test takes its port while it is stopped.
static NEXT_ADDRESS: AtomicU8 = AtomicU8::new(2);

#[derive(Default)]
struct Content {
    /// By digest or tag.
    objects: BTreeMap<String, Vec<u8>>,
    private: bool,
}

pub struct Registry {
    pub address: SocketAddr,
    content: Arc<Mutex<Content>>,
    server: Option<(TcpListener, JoinHandle<()>)>,
}

impl Registry {
    pub fn new() -> Self {
        let address = (
            Ipv4Addr::new(127, 0, 0, NEXT_ADDRESS.fetch_add(1, Ordering::Relaxed)),
            0,
        )
            .into();
        let mut registry = Self {
            address,
            content: Arc::default(),
            server: None,
        };
        registry.start();
        registry
    }

    pub fn start(&mut self) {
        if self.server.is_none() {
            let listener = TcpListener::bind(self.address).unwrap();
            self.address = listener.local_addr().unwrap();
            let (incoming, content) = (listener.try_clone().unwrap(), self.content.clone());
            let thread = thread::spawn(move || {
                while let Ok((stream, _)) = incoming.accept() {
                    // A client that hangs up is the client's problem.
                    let _ = answer(&stream, &content);
                }
            });
            self.server = Some((listener, thread));
        }
    }

    pub fn stop(&mut self) {
        if let Some((listener, thread)) = self.server.take() {
            // Unlike closing, this also ends the `accept` that the thread is in.
            TcpStream::from(OwnedFd::from(listener))
                .shutdown(Shutdown::Both)
                .unwrap();
            thread.join().unwrap();
        }
    }

    pub fn set_private(&self, private: bool) {
        self.content.lock().unwrap().private = private;
    }

    /// Stores a blob or a manifest, and returns its digest.
    pub fn put(&self, bytes: &[u8]) -> String {
        let hex: String = Sha256::digest(bytes)
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect();
        let digest = format!("sha256:{hex}");
        self.content
            .lock()
            .unwrap()
            .objects
            .insert(digest.clone(), bytes.into());
        digest
    }

    /// Serves the object `digest` under `name` too.
    pub fn tag(&self, name: &str, digest: &str) {
        let objects = &mut self.content.lock().unwrap().objects;
        objects.insert(name.into(), objects[digest].clone());
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.stop();
    }
}

fn answer(mut stream: &TcpStream, content: &Mutex<Content>) -> io::Result<()> {
    let head: Vec<_> = BufReader::new(stream)
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    let path = head
        .first()
        .and_then(|line| line.split(' ').nth(1))
        .unwrap_or_default();
    let name = path
        .strip_prefix("/v2/os/")
        .and_then(|rest| rest.split_once('/'));
    let content = content.lock().unwrap();
    let (status, body): (_, &[u8]) = match name.and_then(|(_, name)| content.objects.get(name)) {
        _ if content.private && !head.iter().any(|line| line.ends_with(CREDENTIALS)) => {
            ("401 Unauthorized", b"")
        }
        Some(body) => ("200 OK", body),
        None => ("404 Not Found", b""),
    };
    write!(
        stream,
        "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
        body.len()
    )?;
    stream.write_all(body)
}
