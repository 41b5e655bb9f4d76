//! The lab's network: a bridge in the control plane's namespace, with one port for each host and no route out.

use std::ffi::OsStr;
use std::fs::File;
use std::path::PathBuf;
use std::process::Command;
use std::thread;

use anyhow::{Context, Result, anyhow, ensure};
use nix::sched::{CloneFlags, setns};

use crate::cgroup::Cgroup;
use crate::files::write;
use crate::process::{Run, tool};
use crate::{Host, Lab};

/// The address of the API server and the registry.
pub(crate) const CONTROL_ADDRESS: &str = "10.77.0.1";

/// A host's number is one byte of its address.
pub(crate) const MAX_HOSTS: usize = 250;

/// ARP still passes a cut, so that connections hang, as behind a broken router, instead of failing at once.
const FILTER: &str = "
table bridge lab {
    set cut { type ifname; }
    chain from_host { type filter hook prerouting priority 0; iifname @cut ether type != arp drop; }
    chain to_host { type filter hook postrouting priority 0; oifname @cut ether type != arp drop; }
}
";

impl Lab {
    /// A program to run in the control plane's network namespace, with only `PATH` in its environment.
    /// [`Lab::down`] ends it.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Result<Command> {
        let mut command = self.in_network(&self.clients()?);
        command.arg(program);
        Ok(command)
    }

    /// Fetches a URL from within the control plane's network namespace. An HTTP error is an error.
    pub fn http_get(&self, url: &str) -> Result<String> {
        self.curl()?.args(["--max-time", "30", url]).run()
    }

    /// Calls `work` on a thread in the control plane's network namespace. Threads that it starts are there too.
    pub fn with_network<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        self.ensure_up()?;
        let namespace =
            File::open(self.namespace()).context("opening the lab's network namespace")?;
        let enter_and_work = || {
            setns(namespace, CloneFlags::CLONE_NEWNET)
                .context("entering the lab's network namespace")?;
            work()
        };
        thread::scope(|scope| scope.spawn(enter_and_work).join())
            .map_err(|_| anyhow!("the thread panicked"))?
    }

    pub(crate) fn create_network(&self) -> Result<()> {
        write(&self.namespace(), "")?;
        tool("unshare")
            .arg(format!("--net={}", self.namespace().display()))
            .arg("true")
            .run()?;
        // A bridge with no address of its own would change it as hosts come and go.
        self.command("ip")?
            .args(["-batch", "-"])
            .run_with(&format!(
                "link set lo up
             link add lab address 02:00:00:00:00:01 type bridge
             address add {CONTROL_ADDRESS}/16 dev lab
             link set lab up\n"
            ))?;
        self.command("nft")?
            .args(["--file", "-"])
            .run_with(FILTER)
            .map(drop)
    }

    pub(crate) fn curl(&self) -> Result<Command> {
        let mut command = self.command("curl")?;
        command.args([
            "--disable",
            "--fail-with-body",
            "--silent",
            "--show-error",
            "--cacert",
        ]);
        command.arg(self.path("pki/ca.crt"));
        Ok(command)
    }

    /// A command whose arguments are a program to run in `cgroup` and the control plane's network namespace.
    pub(crate) fn in_network(&self, cgroup: &Cgroup) -> Command {
        let mut command = cgroup.command();
        command.args([
            "nsenter",
            &format!("--net={}", self.namespace().display()),
            "--",
        ]);
        command
    }

    /// The cgroup of short-lived commands.
    pub(crate) fn clients(&self) -> Result<Cgroup> {
        self.ensure_up()?;
        let cgroup = self.cgroup().child("clients");
        cgroup.create()?;
        Ok(cgroup)
    }

    pub(crate) fn ensure_up(&self) -> Result<()> {
        crate::setup::ensure_root()?;
        ensure!(
            self.namespace().exists(),
            "the lab {:?} is not up; start it with `cargo lab up`",
            self.name
        );
        Ok(())
    }

    fn namespace(&self) -> PathBuf {
        self.path("network")
    }
}

impl Host {
    pub fn address(&self) -> String {
        format!("10.77.1.{}", self.number)
    }

    /// Silently drops the host's packets in both directions, across reboots, until [`Host::heal_network`].
    pub fn cut_network(&self) -> Result<()> {
        self.change_cut(&["add"])
    }

    pub fn heal_network(&self) -> Result<()> {
        // Deleting an absent element is an error.
        self.change_cut(&["add", "delete"])
    }

    /// Links the caller's network namespace to the bridge, as `eth0`. The host has to bring that up itself.
    pub(crate) fn plug_in(&self) -> Result<()> {
        let (port, address, pid) = (self.name(), self.hardware_address(), std::process::id());
        self.unplug()?;
        let script = format!(
            "link add {port} type veth peer name eth0 address {address} netns {pid}
             link set {port} master lab up\n"
        );
        self.lab
            .command("ip")?
            .args(["-batch", "-"])
            .run_with(&script)
            .map(drop)
    }

    /// Removes the last boot's link, if it is still there.
    pub(crate) fn unplug(&self) -> Result<()> {
        let _ = self
            .lab
            .command("ip")?
            .args(["link", "delete", &self.name()])
            .run();
        Ok(())
    }

    pub(crate) fn hardware_address(&self) -> String {
        format!("02:00:00:00:01:{:02x}", self.number)
    }

    fn change_cut(&self, verbs: &[&str]) -> Result<()> {
        let lines = verbs
            .iter()
            .map(|verb| format!("{verb} element bridge lab cut {{ \"{}\" }}\n", self.name()));
        self.lab
            .command("nft")?
            .args(["--file", "-"])
            .run_with(&lines.collect::<String>())
            .map(drop)
    }
}
