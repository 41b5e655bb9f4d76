//! The agent's release build on the real bootc and real boot loaders. `make vm` runs these tests, one module for each machine.
//!
//! A first boot takes a minute under emulation, so each host goes through several cases.

mod bios;
mod cases;
mod composefs;
mod power_cuts;
mod selinux;
mod uefi;
