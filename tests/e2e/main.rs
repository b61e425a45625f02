//! The real binary against real Docker, through HTTP alone. One program, so that it links once.
#![allow(clippy::unwrap_used)]

mod agent;
mod compatibility;
mod definitions;
mod engine;
mod records;
mod serving;
mod support;
