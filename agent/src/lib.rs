//! Places calls on containers.
//!
//! The agent is given a [`FunctionSpec`] and then [`Call`]s, each of which it ends through
//! [`CallEnd`]. It knows nothing of apps, routes or storage. `docs/architecture.md` has the design.

mod agent;
mod blame;
pub mod budget;
mod call;
mod capacity;
mod claims;
mod config;
mod container;
mod deadline;
mod environment;
mod error;
mod function;
mod headers;
mod job;
mod log;
mod node;
mod probe;
mod protocol;
mod read;
mod repoll;
mod scheduler;
mod shutdown;
mod snapshot;
mod spec;
#[cfg(test)]
mod tests;
mod volumes;

pub use agent::Agent;
pub use blame::Blame;
pub use call::{
    Call, CallControl, CallEnd, CallFailure, DeclaredStatus, Nested, Passive, Placement, ReplyBody,
    Report, SharedControl, StartKind, Upgrade,
};
pub use config::*;
pub use container::gateway::{CALLER_DEPTH, CallingContainer, GatewayListener, Parent};
pub use deadline::within;
pub use environment::{Environment, PoolStatus};
pub use error::*;
pub use function::Function;
pub use headers::remove_hop_by_hop;
pub use job::{JobError, JobOutcome, JobSpec};
pub use log::{Log, LogBlock};
pub use protocol::{FissionFunction, HttpApp, Intent, Origin, Parking, Protocol, lambda};
pub use repoll::repoll;
pub use scheduler::{ContainerState, Resources};
pub use snapshot::{ContainerSnapshot, Snapshot};
pub use spec::*;
