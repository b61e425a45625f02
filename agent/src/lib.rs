//! Places calls on containers.

mod config;
mod spec;

use std::{sync::Arc, time::Duration};

pub use config::*;
pub use spec::*;

#[derive(Clone)]
pub struct Agent;
#[derive(Clone)]
pub struct Environment;
/// Cheap to clone. Dropping the last clone retires the function.
#[derive(Clone)]
pub struct Function;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct AgentError(String);

impl Agent {
    /// Sweeps earlier runs' containers and directories, and sizes the node.
    pub async fn start(
        _: Config,
        _: Arc<dyn drivers::Driver>,
        _: iofs::Root,
    ) -> Result<Self, AgentError> {
        Ok(Self)
    }
    /// Cheap and without I/O. Standby and minimum containers are prepared in the background; past
    /// the standby cap, the functions registered or called last win.
    pub fn register(&self, _: FunctionSpec) -> Function {
        Function
    }
    /// The id to pin for a deploy of `reference`: `None` if it is not local, must be pulled first
    /// under the policy, or Docker does not answer.
    pub async fn image_to_pin(&self, _reference: &str, _: Option<PullPolicy>) -> Option<String> {
        None
    }
    /// Fails, naming the shortfall, if a container with these limits could never fit on the node.
    pub fn check_fit(&self, _: &Limits) -> Result<(), AgentError> {
        Ok(())
    }
    /// Runs the built-in function in a container and calls it: proves the IOFS round trip.
    pub async fn check_round_trip(&self) -> Result<(), AgentError> {
        Ok(())
    }
    /// Refuses new calls from now on.
    pub fn drain(&self) {}
    /// Drains, gives calls up to `grace` to end, then removes every container and directory.
    pub async fn shutdown(&self, _grace: Duration) {}
}

impl Function {
    /// Containers finish their calls, and those already waiting, and go.
    pub fn retire(&self) {}
}
