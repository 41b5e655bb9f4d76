//! The product on the lab. These tests need root; `make e2e` runs them.

mod bootc;
mod chaos;
mod connection;
mod coordinator;
mod damage;
mod demo;
mod drain;
mod halting;
mod health;
mod invalid_pools;
mod marks;
mod membership;
mod reboot;
mod rollout;
mod start_up;
