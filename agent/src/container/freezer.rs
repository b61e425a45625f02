//! Stopping an idle container's processes, by the quickest means that this server is allowed.

use std::{
    fs::File,
    io::{self, Write},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use drivers::{Cgroup, Driver};

use crate::FreezerKind;

/// The scheduler decides at once whether a container should be frozen. Making it so can take a
/// round trip to the engine, so it is done afterwards, by whoever calls [`Freezer::settle`].
pub struct Freezer {
    name: String,
    driver: Arc<dyn Driver>,
    wanted: AtomicBool,
    state: tokio::sync::Mutex<State>,
}

struct State {
    frozen: bool,
    means: Means,
}

enum Means {
    Cgroup(Arc<Cgroup>),
    Warden(File),
    Engine,
}

impl Freezer {
    pub fn new(
        kind: FreezerKind,
        name: String,
        driver: Arc<dyn Driver>,
        cgroup: Option<Arc<Cgroup>>,
        warden: Option<File>,
    ) -> Self {
        let means = match (kind, cgroup.filter(|cgroup| cgroup.can_freeze()), warden) {
            (FreezerKind::Auto, Some(cgroup), _) => Means::Cgroup(cgroup),
            (FreezerKind::Auto | FreezerKind::Signal, _, Some(warden)) => Means::Warden(warden),
            _ => Means::Engine,
        };
        Self {
            name,
            driver,
            wanted: AtomicBool::new(false),
            state: State {
                frozen: false,
                means,
            }
            .into(),
        }
    }

    pub fn want_frozen(&self, frozen: bool) {
        self.wanted.store(frozen, SeqCst);
    }

    /// After an error the container's state is unknown, and it must go.
    pub async fn settle(&self) -> io::Result<()> {
        let mut state = self.state.lock().await;
        let freeze = self.wanted.load(SeqCst);
        if state.frozen == freeze {
            return Ok(());
        }
        // A function that killed its warden does not get to run on.
        if let Means::Warden(warden) = &mut state.means
            && warden.write_all(if freeze { b"F" } else { b"T" }).is_err()
        {
            state.means = Means::Engine;
        }
        match &state.means {
            Means::Warden(_) => {}
            Means::Cgroup(cgroup) => cgroup.set_frozen(freeze)?,
            Means::Engine if freeze => self
                .driver
                .pause(&self.name)
                .await
                .map_err(io::Error::other)?,
            Means::Engine => self
                .driver
                .unpause(&self.name)
                .await
                .map_err(io::Error::other)?,
        }
        state.frozen = freeze;
        Ok(())
    }
}
