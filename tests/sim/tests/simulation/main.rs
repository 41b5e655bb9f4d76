//! Every test here also fails if a promise breaks on the way.

mod drain;
mod exhaustive;
mod halting;
mod health;
mod images;
mod membership;
mod recovery;
mod relapses;
mod script;
mod seeds;
