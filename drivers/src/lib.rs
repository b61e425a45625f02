//! The container engine behind one trait, and its Docker implementation.

mod cgroup;
mod driver;
mod error;
mod spec;

pub use cgroup::{Cgroup, Usage};
pub use driver::Driver;
pub use error::{DriverError, Result};
pub use spec::*;
