//! Packages' bytes: fetching, checking, storing, unpacking and building them. Which packages
//! exist is the catalog's business. See `docs/packages.md`.

mod archive;
mod build;
mod fetch;
mod intake;
mod output;
mod shelf;
#[cfg(test)]
mod tests;
mod tree;

use std::{io, path::PathBuf, time::Duration};

pub use self::{
    build::{Attempt, build},
    fetch::fetch,
    intake::Received,
    shelf::{Files, Shelf},
};
use crate::http_error::HttpError;

/// The name of a single file that was given none.
const DEFAULT_FILENAME: &str = "func";

#[derive(Clone, Debug)]
pub struct PackagesConfig {
    /// Created if need be.
    pub directory: PathBuf,
    pub limits: Limits,
    pub fetch_timeout: Duration,
    /// How long a package that no revision refers to is kept.
    pub grace_period: Duration,
    pub build_timeout: Duration,
    pub build_memory_bytes: u64,
    pub max_concurrent_builds: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Of the bytes as they are sent.
    pub max_bytes: u64,
    pub max_unpacked_bytes: u64,
    /// Directories and links count too.
    pub max_files: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum PackageError {
    /// The fault of whoever made the package.
    #[error("{0}")]
    Invalid(String),
    #[error("the server cannot read or write packages: {0}")]
    Disk(#[from] io::Error),
}

impl From<PackageError> for HttpError {
    fn from(error: PackageError) -> Self {
        match error {
            PackageError::Invalid(cause) => Self::bad_request(format!("Invalid package: {cause}")),
            PackageError::Disk(_) => Self::internal(error),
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
