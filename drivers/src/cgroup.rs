//! A container's cgroup files, held open so that using them costs one system call each.

use std::{io, time::Duration};

#[derive(Debug)]
pub struct Cgroup {}

/// Totals since the container started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub peak_memory_bytes: Option<u64>,
    pub cpu_time: Option<Duration>,
}

impl Cgroup {
    pub fn usage(&self) -> Usage {
        todo!()
    }

    /// Whether this process may write the freezer.
    pub fn can_freeze(&self) -> bool {
        todo!()
    }

    pub fn set_frozen(&self, _frozen: bool) -> io::Result<()> {
        todo!()
    }
}
