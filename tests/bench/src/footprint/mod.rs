//! The memory that the two programs need.

mod agent;
pub mod coordinator;
pub mod worker_node;

use anyhow::{Result, bail};
use clap::ValueEnum;
use serde_json::{Map, Value};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Program {
    Agent,
    Coordinator,
}

pub fn run(only: Option<Program>, nodes: usize, cycles: usize) -> Result<Value> {
    let mut figures = Map::new();
    for program in [Program::Agent, Program::Coordinator] {
        let measured = match program {
            _ if only.is_some_and(|only| only != program) => continue,
            Program::Agent => agent::run()?,
            Program::Coordinator => coordinator::run(nodes, cycles)?,
        };
        let Value::Object(measured) = measured else {
            bail!("the figures {measured} have no names")
        };
        figures.extend(measured);
    }
    Ok(figures.into())
}
