//! A virtual host's machine, and the way in.

use std::io::Read;
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;

use crate::process::Run;
use crate::service::Service;
use crate::{Host, Kind};

/// ssh joins its arguments for a shell, so each is quoted first.
const SSH: &str = r#"port=$1; shift 2; exec ssh -F none -T -p "$port" -o LogLevel=ERROR -o BatchMode=yes \
    -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o KexAlgorithms=curve25519-sha256 \
    -o ConnectTimeout=60 -o ServerAliveInterval=5 -o ServerAliveCountMax=12 root@127.0.0.1 "${*@Q}""#;
const GREETING_TIMEOUT: Duration = Duration::from_secs(3);
/// The host reaches no file, device or network of the machine but those named, and its QEMU starts no program.
const SANDBOX: &str = "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny";

/// One of QEMU's options, without its dash, and the value.
pub(super) type Setting = (&'static str, String);

/// The process lasts through reboots, and ends when the host powers off.
pub(super) fn launch(host: &Host) -> Result<()> {
    if host.is_on() {
        return Ok(());
    }
    let mut settings = firmware(host);
    settings.extend(drive("disk", &host.path("disk"), "qcow2", ",bootindex=0"));
    settings.extend(drive("identity", &host.path("identity.tar"), "raw", ""));
    // Each boot names its image on the third serial port, as OVMF writes to the first two.
    let boots = host.path("boots");
    settings.extend([
        (
            "chardev",
            format!("file,id=boots,append=on,path={}", boots.display()),
        ),
        ("device", "isa-serial,chardev=boots,index=2,irq=5".into()),
    ]);
    start(host, &host.supervisor(), settings)
}

/// The host sees its drives in the order of their settings. `more` is added to the device's own.
pub(super) fn drive(name: &str, file: &Path, format: &str, more: &str) -> [Setting; 2] {
    let file = file.display();
    [
        (
            "drive",
            format!("id={name},file={file},format={format},if=none"),
        ),
        ("device", format!("virtio-blk-pci,drive={name}{more}")),
    ]
}

/// A host that has no firmware of its own gets QEMU's BIOS.
fn firmware(host: &Host) -> Vec<Setting> {
    let (code, variables) = (host.path("firmware"), host.path("firmware-variables"));
    if !code.exists() {
        return Vec::new();
    }
    let flash = |file: &Path| format!("if=pflash,format=raw,file={}", file.display());
    vec![
        ("drive", flash(&code) + ",readonly=on"),
        ("drive", flash(&variables)),
    ]
}

/// Starts a machine with `host`'s network cards. Its console goes to the log of `service`.
pub(super) fn start(host: &Host, service: &Service, more: Vec<Setting>) -> Result<()> {
    let name = host.name();
    host.unplug()?;
    let plug = format!("tuntap add dev {name} mode tap\nlink set {name} master lab up\n");
    host.lab
        .command("ip")?
        .args(["-batch", "-"])
        .run_with(&plug)?;
    let kvm = matches!(host.lab.kind(), Kind::Virtual { kvm: true, .. });
    let settings = [
        ("machine", "q35".into()),
        ("accel", if kvm { "kvm" } else { "tcg" }.into()),
        ("m", "2G".into()),
        ("display", "none".into()),
        ("sandbox", SANDBOX.into()),
        ("device", "virtio-rng-pci".into()),
        ("serial", "stdio".into()),
        (
            "netdev",
            format!("tap,id=lab,ifname={name},script=no,downscript=no"),
        ),
        (
            "device",
            format!(
                "virtio-net-pci,netdev=lab,romfile=,mac={}",
                host.hardware_address()
            ),
        ),
        // The way in has a card of its own, so that it outlasts a cut and an image without a network.
        (
            "netdev",
            format!(
                "user,id=shell,restrict=on,hostfwd=tcp:{}-:22",
                shell_address(host)
            ),
        ),
        ("device", "virtio-net-pci,netdev=shell,romfile=".into()),
    ];
    service.start("qemu-system-x86_64", |command| {
        command.args(["-nodefaults", "-no-user-config"]);
        for (option, value) in settings.into_iter().chain(more) {
            command.arg(format!("-{option}")).arg(value);
        }
    })
}

pub(super) fn command(host: &Host) -> Result<Command> {
    host.lab
        .with_network(|| host.supervisor().wait_until(|| greeting(host)))?;
    ssh(host)
}

/// It does not wait for a boot, since it is asked for when one has failed.
pub(super) fn journalctl(host: &Host) -> Result<Command> {
    host.lab.with_network(|| greeting(host))?;
    let mut command = ssh(host)?;
    command.arg("journalctl");
    Ok(command)
}

fn ssh(host: &Host) -> Result<Command> {
    let mut command = host.lab.command("/bin/bash")?;
    command.args([
        "--norc",
        "-c",
        SSH,
        "ssh",
        &shell_address(host).port().to_string(),
        "--",
    ]);
    Ok(command)
}

/// QEMU accepts a connection even while nothing in the host listens.
fn greeting(host: &Host) -> Result<()> {
    let mut stream = TcpStream::connect(shell_address(host))?;
    stream.set_read_timeout(Some(GREETING_TIMEOUT))?;
    Ok(stream.read_exact(&mut [0])?)
}

/// In the control plane's network namespace.
fn shell_address(host: &Host) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, 22000 + host.number as u16).into()
}
