//! What the states are made of. A step answers a question or returns an action, and makes no
//! transition.

pub mod cordon;
pub mod download;
pub mod drain;
pub mod going_back;
pub mod guard;
pub mod health;
pub mod history;
pub mod hooks;
pub mod kubelet;
pub mod node_pods;
pub mod obstacles;
pub mod people;
pub mod probation;
pub mod reboot;
pub mod rivals;
pub mod skew;
pub mod slots;
pub mod stage;
pub mod trial;
