use std::env;
use std::process::ExitCode;

use fake_bootc::Invocation;

fn main() -> ExitCode {
    fake_bootc::run(Invocation {
        arguments: env::args_os().collect(),
        root: env::var_os("FAKE_BOOTC_ROOT").map(Into::into),
        // A lab host is a container of systemd-nspawn, but plays a machine.
        in_container: env::var_os("container").is_some_and(|kind| kind != "systemd-nspawn"),
    })
}
