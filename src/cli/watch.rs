//! Waits for files to be saved.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use nix::{
    errno::Errno,
    sys::inotify::{AddWatchFlags as Flags, InitFlags, Inotify, InotifyEvent, WatchDescriptor},
};
use tokio::{
    sync::mpsc,
    time::{Instant, timeout_at},
};

use super::project::files;

/// An editor's save is several steps, and they follow each other more closely than this.
const QUIET: Duration = Duration::from_millis(15);
/// A file that is rewritten without pause must not hold up the others.
const LONGEST_BURST: Duration = Duration::from_secs(1);
const ADVICE: &str = "cannot watch for changes (see the sysctl fs.inotify)";

pub struct Watcher {
    root: PathBuf,
    inotify: Arc<Inotify>,
    /// A linked directory has several paths.
    directories: HashMap<WatchDescriptor, Vec<PathBuf>>,
    events: mpsc::Receiver<Vec<InotifyEvent>>,
}

impl Watcher {
    pub fn new(root: &Path) -> Result<Self> {
        let inotify = Arc::new(Inotify::init(InitFlags::IN_CLOEXEC).context(ADVICE)?);
        let (sender, events) = mpsc::channel(64);
        let reader = inotify.clone();
        thread::spawn(move || {
            while let Ok(batch) = reader.read_events().or_else(|errno| match errno {
                Errno::EINTR => Ok(Vec::new()),
                other => Err(other),
            }) && sender.blocking_send(batch).is_ok()
            {}
        });
        Ok(Self {
            root: root.to_owned(),
            inotify,
            directories: HashMap::new(),
            events,
        })
    }

    /// Watches the directories that are there now. Call it before reading any of them.
    pub fn refresh(&mut self) -> Result<()> {
        let flags = Flags::IN_CLOSE_WRITE | Flags::IN_MOVE | Flags::IN_CREATE | Flags::IN_DELETE;
        self.directories.clear();
        for directory in files::directories(&self.root, true)? {
            match self.inotify.add_watch(&directory, flags | Flags::IN_ATTRIB) {
                Ok(watch) => self.directories.entry(watch).or_default().push(directory),
                Err(Errno::ENOENT) => {}
                Err(errno) => return Err(errno).context(ADVICE),
            }
        }
        Ok(())
    }

    /// The paths of the next burst of changes. If events were lost, the root is among them.
    pub async fn changes(&mut self) -> Result<Vec<PathBuf>> {
        let mut changed = Vec::new();
        while changed.is_empty() {
            changed = (self.events.recv().await)
                .map(|batch| self.paths(batch))
                .context(ADVICE)?;
        }
        changed.extend(self.rest_of_burst().await);
        Ok(changed)
    }

    pub async fn rest_of_burst(&mut self) -> Vec<PathBuf> {
        let (mut changed, end) = (Vec::new(), Instant::now() + LONGEST_BURST);
        while Instant::now() < end
            && let Ok(Some(batch)) = timeout_at(Instant::now() + QUIET, self.events.recv()).await
        {
            changed.extend(self.paths(batch));
        }
        changed
    }

    fn paths(&self, batch: Vec<InotifyEvent>) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        for event in batch {
            if event.mask.contains(Flags::IN_Q_OVERFLOW) {
                paths.push(self.root.clone());
            }
            // A new file is still empty; its closing follows.
            let is_unwritten = event.mask == Flags::IN_CREATE;
            if let Some(name) = event.name.filter(|name| !files::is_scratch(name))
                && let Some(directories) = self.directories.get(&event.wd)
                && !is_unwritten
            {
                paths.extend(directories.iter().map(|directory| directory.join(&name)));
            }
        }
        paths
    }
}
