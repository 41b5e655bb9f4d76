//! The events of `--progress-fd`, in the recorded form and order.

use std::fs::File;
use std::io::Write;

use serde_json::{Value, json};

use crate::state::{Image, Layer};

/// A reader that has gone away stops nothing.
#[derive(Default)]
pub struct Progress {
    pipe: Option<File>,
    has_started: bool,
}

impl Progress {
    pub fn to(pipe: File) -> Self {
        Self {
            pipe: Some(pipe),
            has_started: false,
        }
    }

    /// `bytes` of the `needed` layers have arrived.
    pub fn pulling(&mut self, image: &Image, needed: &[&Layer], bytes: u64) {
        let total: u64 = needed.iter().map(|layer| layer.size).sum();
        let all: u64 = image.layers.iter().map(|layer| layer.size).sum();
        self.write(&json!({
            "type": "ProgressBytes", "task": "pulling", "id": image.digest,
            "description": format!("Pulling Image: {}", image.digest),
            "bytes": bytes, "bytesCached": all - total, "bytesTotal": total,
            "steps": if bytes < total { 0 } else { needed.len() },
            "stepsCached": image.layers.len() - needed.len(), "stepsTotal": needed.len(), "subtasks": [],
        }));
    }

    pub fn importing(&mut self, image: &Image) {
        self.steps(image, "importing", "Importing Image", 1);
    }

    pub fn staging(&mut self, image: &Image) {
        self.steps(image, "staging", "Deploying Image", 3);
    }

    fn steps(&mut self, image: &Image, task: &str, description: &str, total: usize) {
        for steps in 0..=total {
            self.write(&json!({
                "type": "ProgressSteps", "task": task, "id": image.digest, "description": description,
                "steps": steps, "stepsCached": 0, "stepsTotal": total, "subtasks": [],
            }));
        }
    }

    fn write(&mut self, event: &Value) {
        let Some(pipe) = &mut self.pipe else { return };
        let start = if self.has_started {
            ""
        } else {
            "{\"type\":\"Start\",\"version\":\"0.1.0\"}\n"
        };
        self.has_started = true;
        let _ = pipe.write_all(format!("{start}{event}\n").as_bytes());
    }
}
