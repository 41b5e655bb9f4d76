//! Every test here also fails if a promise breaks on the way.

mod coincidences;
mod drain;
mod exhaustive;
mod failure_rate;
mod false_verdicts;
mod halting;
mod health;
mod hooks;
mod images;
mod lanes;
mod membership;
mod operations;
mod ordering;
mod probation;
mod record;
mod recovery;
mod relapses;
mod script;
mod seeds;
mod steps;
mod tags;
mod undoing;
mod waiting;
mod way_back;
mod ways_out;
