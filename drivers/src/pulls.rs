//! Lets all who want one image share one pull.

use std::collections::HashMap;

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared, WeakShared},
};
use oci_spec::distribution::Reference;
use parking_lot::Mutex;

use crate::{DriverError, Image, PullFailure, Result};

pub(crate) type PullFuture = BoxFuture<'static, Result<()>>;

/// Only callers hold a pull. When the last drops it, its request ends and the engine stops.
#[derive(Default)]
pub(crate) struct Pulls(Mutex<HashMap<Reference, WeakShared<PullFuture>>>);

impl Pulls {
    /// The pull that is under way, or else the one that `start` makes.
    pub fn join(
        &self,
        name: &str,
        start: impl FnOnce(Reference) -> PullFuture,
    ) -> Result<Shared<PullFuture>> {
        let reference: Reference = name.parse().map_err(|error| DriverError::Pull {
            kind: PullFailure::InvalidName,
            message: format!("{name:?} is not a valid image name: {error}"),
        })?;
        if Image::is_built_locally(name) {
            return Err(never_pulled(name));
        }
        let mut pulls = self.0.lock();
        pulls.retain(|_, pull| pull.upgrade().is_some_and(|pull| pull.peek().is_none()));
        if let Some(running) = pulls.get(&reference).and_then(WeakShared::upgrade) {
            return Ok(running);
        }
        let pull = start(reference.clone()).shared();
        pulls.extend(pull.downgrade().map(|weak| (reference, weak)));
        Ok(pull)
    }
}

fn never_pulled(name: &str) -> DriverError {
    DriverError::Pull {
        kind: PullFailure::NotFound,
        message: format!(
            "'{name}' is not on this machine, and names under fnserver/ are never pulled, since \
             those on Docker Hub are not this project's. Build it with `make images` or \
             `scripts/image`, or let `fnserver deploy` set up the environment"
        ),
    }
}
