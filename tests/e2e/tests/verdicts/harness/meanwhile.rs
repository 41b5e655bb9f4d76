//! Something that acts on the cluster beside the rollout, as an operator or an autoscaler does.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use anyhow::Result;

/// It acts until this is dropped.
pub struct Meanwhile {
    _alive: Sender<()>,
}

impl Meanwhile {
    /// Like a controller, it makes up for a failure in its next round.
    pub fn every(period: Duration, mut act: impl FnMut() -> Result<()> + Send + 'static) -> Self {
        let (alive, dropped) = mpsc::channel();
        thread::spawn(move || {
            loop {
                if let Err(error) = act() {
                    eprintln!("meanwhile: {error:#}");
                }
                if dropped.recv_timeout(period) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
            }
        });
        Self { _alive: alive }
    }
}
