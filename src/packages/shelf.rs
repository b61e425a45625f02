//! The packages' directory, in which everything is named by its content.
//!
//! `archives/` has the bytes as they were given, synced. `unpacked/` has trees made from them,
//! which are not synced, and so are trusted only until the machine restarts.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, DirBuilder, File},
    io::{self, Read},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tempfile::{NamedTempFile, TempDir};
use tokio::sync::Semaphore;

use super::{Limits, PackageError, PackagesConfig, archive, blocking, invalid};
use crate::model::{Content, Id};

const MAX_CONCURRENT_UNPACKS: usize = 4;
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

/// For what was within the limits when it came, since they may have been lowered.
const NO_LIMITS: Limits = Limits {
    max_bytes: u64::MAX,
    max_unpacked_bytes: u64::MAX,
    max_files: u64::MAX,
};

/// Cheap to clone.
#[derive(Clone)]
pub struct Shelf(Arc<Shared>);

struct Shared {
    config: PackagesConfig,
    archives: PathBuf,
    trees: PathBuf,
    /// What is half written or half removed.
    scratch: PathBuf,
    held: Mutex<HashMap<Content, Weak<Files>>>,
    unpacks: Arc<Semaphore>,
}

/// One package's files. They are not swept while this exists.
pub struct Files {
    shelf: Shelf,
    content: Content,
    unpacking: Mutex<()>,
}

impl Shelf {
    /// Blocks. The caller must have the data directory to itself.
    pub fn open(config: PackagesConfig) -> io::Result<Self> {
        let boot = fs::read_to_string(BOOT_ID).unwrap_or_else(|_| Id::generate().to_string());
        let root = &config.directory;
        let (archives, unpacked) = (root.join("archives"), root.join("unpacked"));
        let (trees, scratch) = (unpacked.join(boot.trim()), root.join("scratch"));
        let is_new = !archives.exists();
        for directory in [&archives, &trees, &scratch] {
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(directory)?;
        }
        if is_new {
            root.ancestors().take(2).try_for_each(sync)?;
        }
        for entry in fs::read_dir(&scratch)?.chain(fs::read_dir(unpacked)?) {
            let path = entry?.path();
            if path != trees {
                fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path))?;
            }
        }
        Ok(Self(Arc::new(Shared {
            config,
            archives,
            trees,
            scratch,
            held: Mutex::default(),
            unpacks: Arc::new(Semaphore::new(MAX_CONCURRENT_UNPACKS)),
        })))
    }

    pub fn config(&self) -> &PackagesConfig {
        &self.0.config
    }

    /// Does no I/O.
    pub fn hold(&self, content: &Content) -> Arc<Files> {
        let mut held = self.0.held.lock();
        held.get(content)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| {
                let files = Arc::new(Files {
                    shelf: self.clone(),
                    content: content.clone(),
                    unpacking: Mutex::default(),
                });
                held.insert(content.clone(), Arc::downgrade(&files));
                files
            })
    }

    /// Removes every archive and tree that nothing holds.
    pub async fn sweep(&self) {
        let shelf = self.clone();
        if let Err(error) = blocking(move || Ok(shelf.remove_unheld()?)).await {
            tracing::warn!(%error, "cannot remove unused packages");
        }
    }

    fn remove_unheld(&self) -> io::Result<()> {
        let entries = fs::read_dir(&self.0.archives)?.chain(fs::read_dir(&self.0.trees)?);
        let entries = entries.collect::<io::Result<Vec<_>>>()?;
        let mut bin = None;
        {
            // Moved under the lock, so that nothing takes hold of what is about to go.
            let mut held = self.0.held.lock();
            held.retain(|_, files| files.strong_count() > 0);
            let paths = |content| [self.archive(content), self.tree(content)];
            let wanted: HashSet<PathBuf> = held.keys().flat_map(paths).collect();
            let unwanted = entries.iter().map(|entry| entry.path());
            for (index, path) in unwanted.filter(|path| !wanted.contains(path)).enumerate() {
                let bin = match &bin {
                    Some(bin) => bin,
                    None => bin.insert(TempDir::new_in(&self.0.scratch)?),
                };
                match fs::rename(path, bin.path().join(index.to_string())) {
                    Err(cause) if cause.kind() != io::ErrorKind::NotFound => return Err(cause),
                    _ => {}
                }
            }
        }
        bin.map_or(Ok(()), TempDir::close)
    }

    pub(super) fn scratch_file(&self) -> io::Result<NamedTempFile> {
        NamedTempFile::new_in(&self.0.scratch)
    }

    /// Runs work that may unpack much, a few at a time.
    pub(super) async fn in_turn<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T, PackageError> + Send + 'static,
    ) -> Result<T, PackageError> {
        let turn = self.0.unpacks.clone().acquire_owned().await;
        let shelf = self.clone();
        blocking(move || {
            // The work goes on even if its caller leaves.
            let _turn = turn;
            work(&shelf)
        })
        .await
    }

    /// Unpacks the file, which checks it, and then keeps it for good. Blocks.
    pub(super) fn keep(
        &self,
        file: NamedTempFile,
        content: &Content,
    ) -> Result<Arc<Files>, PackageError> {
        let files = self.hold(content);
        files.unpack_once(|| Ok(file.as_file().try_clone()?), self.0.config.limits)?;
        file.as_file().sync_data()?;
        file.persist(self.archive(content))
            .map_err(io::Error::from)?;
        sync(&self.0.archives)?;
        Ok(files)
    }

    fn archive(&self, content: &Content) -> PathBuf {
        self.0.archives.join(&content.sha256)
    }

    fn tree(&self, Content { sha256, filename }: &Content) -> PathBuf {
        self.0.trees.join(match filename {
            Some(name) => format!("{sha256}-{}", hex::encode(Sha256::digest(name))),
            None => sha256.clone(),
        })
    }
}

impl Files {
    pub fn content(&self) -> &Content {
        &self.content
    }

    /// False after a database is restored without its archives.
    pub fn is_stored(&self) -> bool {
        self.shelf.archive(&self.content).exists()
    }

    /// The unpacked files, without a folder that merely wraps them.
    pub async fn directory(self: Arc<Self>, handler: &str) -> Result<PathBuf, PackageError> {
        let handler = handler.to_owned();
        blocking(move || {
            let tree = self.unpack_once(|| self.open_archive(), NO_LIMITS)?;
            Ok(unwrapped(tree, &handler)?)
        })
        .await
    }

    fn unpack_once(
        &self,
        open: impl FnOnce() -> Result<File, PackageError>,
        limits: Limits,
    ) -> Result<PathBuf, PackageError> {
        let _unpacking = self.unpacking.lock();
        let tree = self.shelf.tree(&self.content);
        if !tree.exists() {
            let draft = TempDir::new_in(&self.shelf.0.scratch)?;
            let filename = self.content.filename.as_deref();
            archive::unpack(&open()?, filename, draft.path(), limits)?;
            fs::rename(draft.path(), &tree)?;
            let _moved = draft.keep();
        }
        Ok(tree)
    }

    fn open_archive(&self) -> Result<File, PackageError> {
        let path = self.shelf.archive(&self.content);
        let lost = |how| invalid!("its archive {} is {how}: send it again", path.display());
        let file = File::open(&path).map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => lost("missing"),
            _ => cause.into(),
        })?;
        match checksum(&file)? == self.content.sha256 {
            true => Ok(file),
            false => Err(lost("damaged")),
        }
    }
}

pub(super) fn checksum(mut reader: impl Read) -> io::Result<String> {
    let (mut hasher, mut chunk) = (Sha256::new(), vec![0; 64 << 10]);
    loop {
        match reader.read(&mut chunk)? {
            0 => return Ok(hex::encode(hasher.finalize())),
            count => hasher.update(&chunk[..count]),
        }
    }
}

fn sync(directory: &Path) -> io::Result<()> {
    File::open(directory)?.sync_all()
}

/// The only folder in `tree`, unless there is more, or the handler's path begins with that folder.
fn unwrapped(tree: PathBuf, handler: &str) -> io::Result<PathBuf> {
    let mut entries = fs::read_dir(&tree)?;
    let (Some(only), None) = (entries.next().transpose()?, entries.next()) else {
        return Ok(tree);
    };
    if !only.file_type()?.is_dir() {
        return Ok(tree);
    }
    let folder = only.file_name();
    let folder = folder.to_string_lossy();
    let begins_with_folder = |path: &str| {
        let rest = path.strip_prefix(&*folder);
        rest.is_some_and(|rest| rest.starts_with(['.', '/']))
    };
    if !begins_with_folder(handler) {
        return Ok(only.path());
    }
    // In `app/app.py`, the handler `app.main` means the file.
    for inner in fs::read_dir(only.path())? {
        if begins_with_folder(&format!("{}/", inner?.file_name().display())) {
            return Ok(only.path());
        }
    }
    Ok(tree)
}
