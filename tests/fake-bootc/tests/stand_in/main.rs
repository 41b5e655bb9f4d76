//! Runs the built binary in a temporary root, against a registry on loopback.
#![cfg(test)]

mod boot;
mod faults;
mod host;
mod images;
mod options;
mod registry;
mod replay;
mod transcript;
