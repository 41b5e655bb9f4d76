//! What the users of a cluster would notice while its control plane reboots. It asks etcd and the API server, and
//! nothing of the product.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use e2e::{Api, patience, text};
use jiff::Timestamp;
use lab::{ETCD_HEALTH_PORT, Lab};
use serde_json::json;

const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";
/// Between two writes, and between two looks at etcd.
const PAUSE: Duration = Duration::from_millis(250);
/// After this the client gives a request up, and connects anew.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
/// A member that runs has this long to answer, which is enough for an election on a busy machine.
const ELECTION: Duration = Duration::from_secs(10);

pub struct Watcher {
    stop: Stop,
    client: JoinHandle<Result<Duration>>,
    /// Fewer than three members have no quorum while one reboots.
    quorum: Option<JoinHandle<Result<()>>>,
}

/// Also ends the threads of a watcher that is dropped.
#[derive(Default)]
struct Stop(Arc<AtomicBool>);

impl Drop for Stop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Watcher {
    pub fn start(lab: &Lab) -> Result<Self> {
        let stop = Stop::default();
        let api = Api::connect(lab)?;
        let counter = json!({"metadata": {"generateName": "watcher-"}, "data": {"count": "0"}});
        let name = text(&api.create(CONFIG_MAPS, &counter)?["metadata"]["name"]).to_owned();
        let (api, stopped) = (api.with_deadline(REQUEST_TIMEOUT), Arc::clone(&stop.0));
        let client = thread::spawn(move || keep_writing(&api, &name, &stopped));

        let mut members = Vec::new();
        for host in lab.control_plane_hosts()? {
            members.push(SocketAddr::new(host.address().parse()?, ETCD_HEALTH_PORT));
        }
        let mut quorum = None;
        if members.len() >= 3 {
            let stopped = Arc::clone(&stop.0);
            let watch = move || watch_quorum(&members, &stopped);
            quorum = Some(lab.with_network(|| Ok(thread::spawn(watch)))?);
        }
        Ok(Self {
            stop,
            client,
            quorum,
        })
    }

    /// Fails if etcd has lost its quorum or a write. Returns the longest time between two writes.
    pub fn finish(self) -> Result<Duration> {
        drop(self.stop);
        self.quorum.map(join).transpose()?;
        join(self.client)
    }
}

fn join<T>(thread: JoinHandle<Result<T>>) -> Result<T> {
    thread.join().map_err(|_| anyhow!("the watcher panicked"))?
}

/// Counts up through the shared address. Before each write it reads the count, which must not have gone back.
fn keep_writing(api: &Api, name: &str, stopped: &AtomicBool) -> Result<Duration> {
    let (mut written, mut written_at) = (0, Instant::now());
    let mut longest = Duration::ZERO;
    loop {
        thread::sleep(PAUSE);
        let is_last = stopped.load(Ordering::Relaxed);
        ensure!(
            !is_last || written_at.elapsed() < patience(),
            "the API server has not come back"
        );
        let Ok(mut counter) = api.get(CONFIG_MAPS, name) else {
            continue;
        };
        let found: u64 = text(&counter["data"]["count"]).parse()?;
        ensure!(
            found >= written,
            "a write is lost: the count was {written}, and is {found}"
        );
        // With the version, a write that has timed out cannot land after a later one.
        let version = counter["metadata"]["resourceVersion"].take();
        let patch = json!({"metadata": {"resourceVersion": version}, "data": {"count": (found + 1).to_string()}});
        if api.patch(CONFIG_MAPS, name, &patch).is_ok() {
            longest = longest.max(written_at.elapsed());
            (written, written_at) = (found + 1, Instant::now());
            if is_last {
                return Ok(longest);
            }
        }
    }
}

/// Asks all members at once, again and again. A majority must answer each time.
fn watch_quorum(members: &[SocketAddr], stopped: &AtomicBool) -> Result<()> {
    let majority = members.len() / 2 + 1;
    while !stopped.load(Ordering::Relaxed) {
        let (sender, answers) = mpsc::channel();
        for member in members.iter().copied() {
            let sender = sender.clone();
            // Nobody waits for the last answer once there is a majority.
            thread::spawn(move || drop(sender.send(is_in_quorum(member))));
        }
        drop(sender);
        let (mut good, mut failures) = (0, Vec::new());
        while good < majority {
            match answers.recv() {
                Ok(Ok(())) => good += 1,
                Ok(Err(error)) => failures.push(format!("{error:#}")),
                Err(_) => bail!("etcd had no quorum at {}: {failures:?}", Timestamp::now()),
            }
        }
        thread::sleep(PAUSE);
    }
    Ok(())
}

/// etcd answers `/readyz` with a linearizable read, which a change of leader can fail. A member that cannot be reached
/// gets no second chance.
fn is_in_quorum(member: SocketAddr) -> Result<()> {
    let started = Instant::now();
    loop {
        let answer = ask(member).with_context(|| format!("asking {member}"))?;
        if answer.starts_with("HTTP/1.0 200") {
            return Ok(());
        }
        ensure!(started.elapsed() < ELECTION, "{member} says {answer}");
        thread::sleep(PAUSE);
    }
}

fn ask(member: SocketAddr) -> Result<String> {
    let mut stream = TcpStream::connect_timeout(&member, Duration::from_secs(1))?;
    stream.set_read_timeout(Some(ELECTION))?;
    stream.write_all(b"GET /readyz HTTP/1.0\r\n\r\n")?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer)?;
    Ok(answer)
}
