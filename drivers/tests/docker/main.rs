//! The driver against real Docker, and against a scripted engine for faults.
#![allow(clippy::unwrap_used)]

mod containers;
mod faults;
mod images;
mod pulls;
mod registry;
mod scripted;
mod support;
