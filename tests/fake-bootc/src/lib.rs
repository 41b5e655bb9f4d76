//! A stand-in for bootc on the lab's hosts, held to recordings of the real one.
//!
//! The lab puts it in an image with [`install_into_image`], and plays installer and bootloader through [`Sysroot`].

mod auth;
mod blobs;
mod commands;
mod host;
mod install;
mod loader;
mod privileges;
mod reference;
mod registry;
mod state;
mod sysroot;
mod systemd_boot;
mod unpack;

pub use commands::{Invocation, run};
pub use host::BASE_LAYERS;
pub use install::install_into_image;
pub use state::Backend;
pub use sysroot::{Boot, Sysroot};
