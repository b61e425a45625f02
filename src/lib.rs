//! A function runner over Docker. See `docs/architecture.md`.
//!
//! This library is the inside of the `fnserver` binary, not a stable interface.

mod access;
mod api;
mod catalog;
mod cli;
mod descriptors;
mod error;
mod events;
mod follower;
mod gateway;
mod http_error;
mod images;
mod invoker;
mod model;
mod outbound;
mod packages;
mod server;
mod settings;
mod spool;
mod store;
mod syslog;
mod telemetry;
mod tls_client;
mod volumes;

pub use cli::main;

/// What the end-to-end tests call directly.
pub mod for_tests {
    pub use crate::{
        model::{Id, Pattern, SyslogUrl, Time},
        settings::Settings,
        telemetry::TraceParent,
    };
}
