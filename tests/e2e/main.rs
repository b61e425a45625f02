//! The real binary against real Docker, through HTTP alone. One program, so that it links once.
#![allow(clippy::unwrap_used)]

mod access;
mod agent;
mod cli;
mod compatibility;
mod definitions;
mod engine;
mod environments;
mod events;
mod fission;
mod gateway;
mod lambda;
mod operating;
mod records;
mod runtimes;
mod serving;
mod sharing;
mod support;
mod web;
