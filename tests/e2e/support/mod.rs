//! Runs the real binary against real Docker. `docs/testing.md` has a tour.
//!
//! ```ignore
//! let server = Server::builder().env("FN_FREEZE_IDLE_MSECS", 0).start().await;
//! let function = server.deploy(json!({"timeout": 1})).await;
//! let reply = server.invoke(&function).test("Sleep", 5000).await.expect(504);
//! assert_eq!(server.record(&function, reply.call_id()).await["status"], "timeout");
//! server.finish().await;
//! ```
// Several test programs include this module, and each uses a part of it.
#![allow(dead_code, unused_imports)]

mod api;
mod builder;
mod docker;
mod fixtures;
mod ports;
mod postgres;
mod probes;
mod proxy;
mod request;
mod server;
mod wait;

pub use api::{Api, Function};
pub use builder::{Builder, Output, cli, fnserver, run};
pub use docker::{
    ImageHolds, TempImage, docker, docker_blocking, docker_socket, inspect, try_docker,
};
pub use fixtures::{image, repository, test_image, tool, unique, zip_of};
pub use ports::free_port;
pub use postgres::{PostgresServer, postgres_script};
pub use probes::Probes;
pub use proxy::DockerProxy;
pub use request::{HeldCall, Reply, Request, client};
pub use serde_json::{Value, json};
pub use server::Server;
pub use wait::{PATIENCE, eventually, eventually_some, within};

pub const MIB: u64 = 1 << 20;

/// Asserts that `text` contains `part`, and shows both if not.
#[track_caller]
pub fn assert_contains(text: impl AsRef<str>, part: &str) {
    let text = text.as_ref();
    assert!(text.contains(part), "expected {part:?} in {text:?}");
}
