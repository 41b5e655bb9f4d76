//! Listens to the agents' tracing, for the watch events that they receive and for their warnings.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Arc, Mutex};

use anyhow::{Context as _, Result};
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use super::locked;

/// The name of the agent's trace event.
const WATCH_EVENT: &str = "watch event";

#[derive(Clone, Default)]
pub struct Tap(Arc<Mutex<Heard>>);

#[derive(Clone, Default)]
pub struct Heard {
    /// By the kind of object.
    pub watch_events: BTreeMap<String, usize>,
    pub warnings: usize,
    pub last_warning: String,
}

impl Heard {
    pub fn print_warnings(&self) {
        if self.warnings > 0 {
            println!(
                "The agents warned {} times, last: {}",
                self.warnings, self.last_warning
            );
        }
    }
}

impl Tap {
    pub fn install() -> Result<Self> {
        let tap = Self::default();
        let subscriber = tracing_subscriber::registry().with(tap.clone());
        tracing::subscriber::set_global_default(subscriber).context("listening to the agents")?;
        Ok(tap)
    }

    pub fn heard(&self) -> Heard {
        locked(&self.0).clone()
    }

    pub fn forget(&self) {
        *locked(&self.0) = Heard::default();
    }
}

impl<S: Subscriber> Layer<S> for Tap {
    fn enabled(&self, metadata: &Metadata, _: Context<S>) -> bool {
        metadata.name() == WATCH_EVENT
            || (metadata.target().starts_with("bootc_rollout") && *metadata.level() <= Level::WARN)
    }

    fn on_event(&self, event: &Event, _: Context<S>) {
        let mut message = Message::default();
        event.record(&mut message);
        let mut heard = locked(&self.0);
        if event.metadata().name() == WATCH_EVENT {
            *heard.watch_events.entry(message.0).or_default() += 1;
        } else {
            heard.warnings += 1;
            heard.last_warning = message.0;
        }
    }
}

#[derive(Default)]
struct Message(String);

impl Visit for Message {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        if field.name() == "message" {
            self.0 = format!("{value:?}");
        }
    }
}
