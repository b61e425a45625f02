//! Faults under load, against real Docker. They are slow, so only `make chaos` runs them.
//!
//! Each scenario must recover unaided, leave no answered call unrecorded, and leak nothing.
#![allow(clippy::unwrap_used)]

mod calls;
#[path = "../e2e/operating/cluster.rs"]
mod cluster;
mod events;
#[path = "../e2e/events/fixtures.rs"]
mod fixtures;
mod load;
mod nodes;
mod outages;
#[path = "../e2e/support/mod.rs"]
mod support;
