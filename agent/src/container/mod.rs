//! Containers: how one is made, what passes between it and the server, and the task that owns it.

pub mod control;
pub mod files;
mod freezer;
pub mod gateway;
mod host;
mod hot;
mod image;
mod lifecycle;
mod limits;
mod logs;
mod output;
pub mod packages;
mod ports;
mod process;
mod sandbox;
mod serving;
mod warden;
mod workers;

use freezer::Freezer;
pub use host::{Host, INIT_ONLY_MEMORY};
pub use hot::Hot;
pub use image::ImageSource;
pub use lifecycle::Lifecycle;
pub use output::Output;
pub use ports::Ports;
pub use process::{ExitWatch, Process};
pub use sandbox::{Blueprint, DirectoryTrouble, Sandbox, Started};
pub use serving::Orders;
use serving::{End, Serving};
use warden::Warden;
pub use workers::Workers;

/// What a container is for, as its labels say.
#[derive(Clone, Debug)]
pub enum Role {
    /// With the function's id.
    Function(String),
    /// With the environment's name.
    Environment(String),
    Status,
    Network,
    Job,
}

impl Role {
    fn labels(&self) -> Vec<(String, String)> {
        let (role, subject) = match self {
            Self::Function(id) => ("function", Some(id)),
            Self::Environment(name) => ("environment", Some(name)),
            Self::Status => ("status", None),
            Self::Network => ("network", None),
            Self::Job => ("job", None),
        };
        let subject = subject.map(|subject| (format!("fnserver.{role}"), subject.clone()));
        [("fnserver.role".to_owned(), role.to_owned())]
            .into_iter()
            .chain(subject)
            .collect()
    }
}

pub fn new_name() -> String {
    format!("fnserver-{}", uuid::Uuid::now_v7().simple())
}
