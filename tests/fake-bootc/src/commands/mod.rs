//! The two programs, told apart by the name under which the binary runs.

mod cli;
mod composefs;
mod finish;
mod next_root;
mod ostree;
mod progress;
mod pull;
mod rollback;
mod stage;
mod status;
mod switch;
mod upgrade;

use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::host::{Fault, Host};
use crate::state::{Backend, State};
use cli::{Bootc, Cfs, Internals};
use progress::Progress;

/// What a process was started with.
pub struct Invocation {
    /// The program's name comes first.
    pub arguments: Vec<OsString>,
    /// A directory to take for `/`.
    pub root: Option<PathBuf>,
    pub in_container: bool,
}

/// Runs bootc, or ostree if that is the program's name.
pub fn run(invocation: Invocation) -> ExitCode {
    let Invocation {
        arguments,
        root,
        in_container,
    } = invocation;
    let result = Host::at(&root.unwrap_or_else(|| "/".into())).and_then(|host| {
        let is_ostree = arguments
            .first()
            .is_some_and(|program| Path::new(program).ends_with("ostree"));
        let program = if is_ostree { "ostree" } else { "bootc" };
        let rest = arguments
            .iter()
            .skip(1)
            .map(|argument| format!(" {}", argument.to_string_lossy()));
        host.log_call(&format!("{program}{}", rest.collect::<String>()));
        if is_ostree {
            ostree::run(&host, arguments)
        } else {
            bootc(&host, arguments, in_container)
        }
    });
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn bootc(host: &Host, arguments: Vec<OsString>, in_container: bool) -> Result<()> {
    match cli::parse(arguments, host.has(Fault::SwitchHasDownloadOnly))
        .unwrap_or_else(|error| error.exit())
    {
        Bootc::Status(options) => status::run(host, &options, in_container).context("Status"),
        Bootc::Switch(options) => switch::run(host, &options).context("Switching"),
        Bootc::Upgrade(options) => upgrade::run(host, &options),
        Bootc::Rollback(options) => rollback::run(host, &options).context("Rollback"),
        Bootc::DeleteDeployment { verity } => composefs::delete(host, &verity),
        Bootc::Internals(Internals::Cfs {
            command: Cfs::Mount { verity, mountpoint },
            ..
        }) => composefs::mount_image(host, &verity, &mountpoint),
    }
}

/// The host's state, with every other command shut out until this is dropped.
struct Transaction<'a> {
    host: &'a Host,
    state: State,
    progress: Progress,
    _lock: File,
}

impl<'a> Transaction<'a> {
    fn begin(host: &'a Host) -> Result<Self> {
        host.require_privileges()?;
        let lock = host.sysroot.lock()?;
        Ok(Self {
            host,
            state: host.sysroot.load()?,
            progress: Progress::default(),
            _lock: lock,
        })
    }

    fn is_ostree(&self) -> bool {
        self.state.backend == Backend::Ostree
    }

    fn save(&self) -> Result<()> {
        self.host.sysroot.save(&self.state)
    }

    /// Locks or unlocks the staged deployment, and returns whether that changed anything.
    fn set_locked(&mut self, locked: bool) -> Result<bool> {
        let staged = self.state.staged_mut()?;
        if staged.locked == locked {
            return Ok(false);
        }
        if locked {
            self.host
                .fail_on(Fault::LockFails)
                .context("Locking finalization")?;
        }
        staged.locked = locked;
        self.save()?;
        Ok(true)
    }
}
