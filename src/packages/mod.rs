//! The package service: taking packages in, building them, unpacking them for containers, and
//! collecting what is no longer used. Which packages exist is the catalog's business. See
//! `docs/packages.md`.

mod archives;
mod build;
mod cache;
mod fetch;
mod formats;
mod intake;
mod inventory;
mod output;
mod service;
mod sharing;
#[cfg(test)]
mod tests;
mod tree;

use std::{io, path::PathBuf, time::Duration};

pub use self::{
    inventory::Inventory,
    service::{PackageService, PackageState},
    sharing::share_archive,
};
use crate::{error::Error, model::Refusal};

/// The name of a single file that was given none.
const DEFAULT_FILENAME: &str = "func";

#[derive(Clone, Debug)]
pub struct PackagesConfig {
    /// Created if need be, but not its parent.
    pub directory: PathBuf,
    pub limits: PackageLimits,
    pub fetch_timeout: Duration,
    /// How long a package that no revision refers to is kept.
    pub grace_period: Duration,
    pub build_timeout: Duration,
    pub build_memory_bytes: u64,
    pub build_disk_bytes: Option<u64>,
    pub max_concurrent_builds: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct PackageLimits {
    /// Of the bytes as they are sent.
    pub max_bytes: u64,
    pub max_unpacked_bytes: u64,
    /// Directories and links count too.
    pub max_files: u64,
}

#[derive(Debug, thiserror::Error)]
enum PackageError {
    /// Only sending another package, or this one again, will help.
    #[error("{0}")]
    Invalid(String),
    /// The node's fault.
    #[error("the server cannot read or write packages: {0}")]
    Disk(#[from] io::Error),
}

impl From<PackageError> for Error {
    fn from(error: PackageError) -> Self {
        match error {
            PackageError::Invalid(cause) => {
                Refusal::invalid(format!("Invalid package: {cause}")).into()
            }
            PackageError::Disk(_) => {
                tracing::error!(%error, "cannot store a package");
                Self::Unavailable(error.to_string().into())
            }
        }
    }
}

/// A [`PackageError::Invalid`] from a format string.
macro_rules! invalid {
    ($($message:tt)+) => {
        $crate::packages::PackageError::Invalid(format!($($message)+))
    };
}
use invalid;

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, PackageError> + Send + 'static,
) -> Result<T, PackageError> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.map_err(io::Error::from)?
}
