//! A small HTTP server in the lab's network, whose answers the test makes up.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use lab::Lab;

const POLL: Duration = Duration::from_millis(20);
const READ_DEADLINE: Duration = Duration::from_secs(10);

pub struct Request {
    /// With the query.
    pub path: String,
    pub authorization: String,
    pub body: String,
}

pub struct Response {
    pub code: u16,
    /// One line, such as `Content-Type: text/plain`.
    pub header: String,
    pub body: String,
}

impl Response {
    pub fn text(code: u16, body: impl ToString) -> Self {
        Self {
            code,
            header: "Content-Type: text/plain; version=0.0.4".into(),
            body: body.to_string(),
        }
    }

    pub fn with_header(self, header: String) -> Self {
        Self { header, ..self }
    }
}

/// Serves until it is dropped.
pub struct Stub {
    pub address: SocketAddr,
    _alive: Arc<()>,
}

impl Stub {
    /// On a free port of the control plane's loopback.
    pub fn start(lab: &Lab, answer: impl Fn(Request) -> Response + Send + 'static) -> Result<Self> {
        Self::start_at(lab, "127.0.0.1:0", answer)
    }

    pub fn start_at(
        lab: &Lab,
        address: &str,
        answer: impl Fn(Request) -> Response + Send + 'static,
    ) -> Result<Self> {
        let listener = lab.with_network(|| Ok(TcpListener::bind(address)?))?;
        listener.set_nonblocking(true)?;
        let stub = Self {
            address: listener.local_addr()?,
            _alive: Arc::default(),
        };
        let alive: Weak<()> = Arc::downgrade(&stub._alive);
        thread::spawn(move || {
            while alive.strong_count() > 0 {
                // A client that hangs up is that client's trouble.
                if listener
                    .accept()
                    .and_then(|(stream, _)| serve(&stream, &answer))
                    .is_err()
                {
                    thread::sleep(POLL);
                }
            }
        });
        Ok(stub)
    }
}

fn serve(mut stream: &TcpStream, answer: impl Fn(Request) -> Response) -> io::Result<()> {
    stream.set_read_timeout(Some(READ_DEADLINE))?;
    let mut reader = BufReader::new(stream);
    let head: Vec<String> = (&mut reader)
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    let first = head.first().ok_or(io::ErrorKind::UnexpectedEof)?;
    let header = |wanted: &str| {
        let mut headers = head.iter().filter_map(|line| line.split_once(": "));
        headers
            .find(|(name, _)| name.eq_ignore_ascii_case(wanted))
            .unwrap_or_default()
            .1
    };
    let body = io::read_to_string(reader.take(header("content-length").parse().unwrap_or(0)))?;
    let path = first.split(' ').nth(1).unwrap_or_default().into();
    let request = Request {
        path,
        authorization: header("authorization").into(),
        body,
    };
    let Response { code, header, body } = answer(request);
    let (length, body) = (
        body.len(),
        if first.starts_with("HEAD") { "" } else { &body },
    );
    write!(
        stream,
        "HTTP/1.1 {code} Stub\r\n{header}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{body}"
    )
}
