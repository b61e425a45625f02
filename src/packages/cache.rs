//! Packages' files on this node, unpacked from their archives and named by their content.
//!
//! All of it can be made again. A tree is not synced, so it is trusted only until the machine
//! restarts, and only while it still has the fingerprint that it had when it was unpacked.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, File},
    io::{self, Read},
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    sync::{Arc, Weak},
};

use parking_lot::{Mutex, MutexGuard};
use sha2::{Digest, Sha256};
use tempfile::{NamedTempFile, TempDir};
use tokio::sync::Semaphore;

use super::{
    PackageError, PackageLimits, PackagesConfig,
    archives::{Archives, ensure_directory, unless_missing},
    blocking, formats, invalid, sharing,
};
use crate::{
    model::{Content, Id},
    store::Postgres,
};

const MAX_CONCURRENT_UNPACKS: usize = 4;
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
/// What is half written or half removed.
const SCRATCH: &str = "scratch";
/// The two entries of a tree's directory.
const FILES: &str = "files";
const FINGERPRINT: &str = "fingerprint";

/// For what was within the limits when it came, since they may have been lowered.
const NO_LIMITS: PackageLimits = PackageLimits {
    max_bytes: u64::MAX,
    max_unpacked_bytes: u64::MAX,
    max_files: u64::MAX,
};

/// Cheap to clone.
#[derive(Clone)]
pub struct FileCache(Arc<Shared>);

struct Shared {
    config: PackagesConfig,
    archives: Box<dyn Archives>,
    database: Option<Arc<Postgres>>,
    /// Held to store an archive, and from finding that nothing holds one until it is deleted.
    storing: Mutex<()>,
    /// Below the packages' directory.
    trees: PathBuf,
    held: Mutex<HashMap<Content, Weak<PackageFiles>>>,
    unpacks: Arc<Semaphore>,
}

/// One package's archive and tree. Neither is swept while this exists.
pub struct PackageFiles {
    cache: FileCache,
    content: Content,
    unpacking: Mutex<()>,
    fetching: tokio::sync::Mutex<()>,
}

impl FileCache {
    /// Blocks. The caller must have the data directory to itself.
    pub fn open(
        config: PackagesConfig,
        archives: Box<dyn Archives>,
        database: Option<Arc<Postgres>>,
    ) -> io::Result<Self> {
        let boot = fs::read_to_string(BOOT_ID).unwrap_or_else(|_| Id::generate().to_string());
        let (root, trees) = (&config.directory, Path::new("unpacked").join(boot.trim()));
        for directory in [SCRATCH, "unpacked"] {
            for entry in fs::read_dir(ensure_directory(root, directory)?)? {
                let path = entry?.path();
                if path != root.join(&trees) {
                    fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path))?;
                }
            }
        }
        Ok(Self(Arc::new(Shared {
            config,
            archives,
            database,
            storing: Mutex::default(),
            trees,
            held: Mutex::default(),
            unpacks: Arc::new(Semaphore::new(MAX_CONCURRENT_UNPACKS)),
        })))
    }

    pub fn config(&self) -> &PackagesConfig {
        &self.0.config
    }

    pub fn archives(&self) -> &dyn Archives {
        &*self.0.archives
    }

    /// Does no I/O.
    pub fn hold(&self, content: &Content) -> Arc<PackageFiles> {
        let mut held = self.0.held.lock();
        held.get(content)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| {
                let files = Arc::new(PackageFiles {
                    cache: self.clone(),
                    content: content.clone(),
                    unpacking: Mutex::default(),
                    fetching: Default::default(),
                });
                held.insert(content.clone(), Arc::downgrade(&files));
                files
            })
    }

    /// Removes the trees that nothing holds, and the archives that nothing holds or claims. Blocks.
    pub fn sweep(&self) -> io::Result<()> {
        let mut archives = self.archives().list()?;
        let entries = unless_missing(fs::read_dir(self.0.config.directory.join(&self.0.trees)))?;
        let trees = entries.into_iter().flatten().map(|entry| Ok(entry?.path()));
        let mut trees = trees.collect::<io::Result<HashSet<_>>>()?;
        {
            let _storing = self.0.storing.lock();
            for content in self.held().keys() {
                archives.remove(&content.sha256);
            }
            // First, since it needs no room on a disk that may be full.
            (archives.iter()).try_for_each(|name| self.archives().delete_if_unclaimed(name))?;
        }
        // Moved under the lock, so that nothing takes hold of a tree that is about to go.
        let held = self.held();
        for content in held.keys() {
            trees.remove(&self.tree(content));
        }
        let discarded: Vec<_> = trees.iter().map(|tree| self.discard(tree)).collect();
        drop(held);
        discarded.into_iter().try_for_each(|moved| remove(moved?))
    }

    pub fn scratch_file(&self) -> io::Result<NamedTempFile> {
        NamedTempFile::new_in(self.scratch()?)
    }

    /// Runs work that may unpack much, a few at a time.
    pub async fn in_turn<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T, PackageError> + Send + 'static,
    ) -> Result<T, PackageError> {
        let turn = self.0.unpacks.clone().acquire_owned().await;
        let cache = self.clone();
        blocking(move || {
            // The work goes on even if its caller leaves.
            let _turn = turn;
            work(&cache)
        })
        .await
    }

    /// Unpacks the file, which checks it, and then stores it as an archive. Blocks.
    pub fn keep(
        &self,
        file: NamedTempFile,
        content: &Content,
    ) -> Result<Arc<PackageFiles>, PackageError> {
        let files = self.hold(content);
        let unpack = |into: &Path| files.unpack(file.as_file(), into, self.0.config.limits);
        files.sound_tree(unpack)?;
        self.store(file, content)?;
        Ok(files)
    }

    fn store(&self, file: NamedTempFile, content: &Content) -> io::Result<()> {
        // Synced before the lock is taken, so that a large archive holds up no other.
        file.as_file().sync_data()?;
        let _storing = self.0.storing.lock();
        self.archives().put(&content.sha256, file)
    }

    fn held(&self) -> MutexGuard<'_, HashMap<Content, Weak<PackageFiles>>> {
        let mut held = self.0.held.lock();
        held.retain(|_, files| files.strong_count() > 0);
        held
    }

    fn scratch(&self) -> io::Result<PathBuf> {
        ensure_directory(&self.0.config.directory, SCRATCH)
    }

    /// Moves a tree out of the way in one step, and returns where it went, if it was there.
    fn discard(&self, tree: &Path) -> io::Result<Option<PathBuf>> {
        let place = self.scratch()?.join(Id::generate().to_string());
        Ok(unless_missing(fs::rename(tree, &place))?.map(|()| place))
    }

    fn tree(&self, Content { sha256, filename }: &Content) -> PathBuf {
        let trees = self.0.config.directory.join(&self.0.trees);
        trees.join(match filename {
            Some(name) => format!("{sha256}-{}", hex::encode(Sha256::digest(name))),
            None => sha256.clone(),
        })
    }
}

impl PackageFiles {
    pub fn content(&self) -> &Content {
        &self.content
    }

    /// False after a database is restored without its archives.
    pub fn is_stored(&self) -> bool {
        self.cache.archives().contains(&self.content.sha256)
    }

    /// Lets other nodes have the archive, if there are any.
    pub async fn share(&self) -> Result<(), PackageError> {
        if let Some(database) = &self.cache.0.database
            && !sharing::upload(self.cache.archives(), database, &self.content).await?
        {
            return Err(
                io::Error::other("the archive was deleted as soon as it was stored").into(),
            );
        }
        Ok(())
    }

    /// Gets the archive, if another node has shared it and this one lacks it.
    pub async fn fetch(self: &Arc<Self>) -> Result<(), PackageError> {
        let Some(database) = &self.cache.0.database else {
            return Ok(());
        };
        let _alone = self.fetching.lock().await;
        if self.is_stored() {
            return Ok(());
        }
        let (this, file) = (self.clone(), self.cache.scratch_file()?);
        if sharing::download(database, &self.content, file.reopen()?).await? {
            blocking(move || Ok(this.cache.store(file, &this.content)?)).await?;
        }
        Ok(())
    }

    /// The unpacked files, without a folder that merely wraps them.
    pub async fn directory(self: Arc<Self>, handler: &str) -> Result<PathBuf, PackageError> {
        let (tree, handler) = (self.whole_tree().await?, handler.to_owned());
        blocking(move || Ok(unwrapped(tree, &handler)?)).await
    }

    pub async fn whole_tree(self: Arc<Self>) -> Result<PathBuf, PackageError> {
        self.fetch().await?;
        blocking(move || {
            self.sound_tree(|into| {
                let unpacked = self.unpack(&self.open_archive()?, into, NO_LIMITS);
                // These very bytes have been unpacked before, so they are not at fault.
                unpacked.map_err(|error| match error {
                    PackageError::Invalid(cause) => io::Error::other(cause).into(),
                    error => error,
                })
            })
        })
        .await
    }

    /// The tree, which `unpack` fills afresh if it is missing or has been changed.
    fn sound_tree(
        &self,
        unpack: impl FnOnce(&Path) -> Result<(), PackageError>,
    ) -> Result<PathBuf, PackageError> {
        let _unpacking = self.unpacking.lock();
        let (cache, tree) = (&self.cache, self.cache.tree(&self.content));
        let expected = fs::read_to_string(tree.join(FINGERPRINT));
        if expected.is_ok_and(|it| fingerprint(&tree.join(FILES)).is_ok_and(|now| now == it)) {
            return Ok(tree.join(FILES));
        }
        let draft = TempDir::new_in(cache.scratch()?)?;
        let files = draft.path().join(FILES);
        fs::create_dir(&files)?;
        unpack(&files)?;
        fs::write(draft.path().join(FINGERPRINT), fingerprint(&files)?)?;
        ensure_directory(&cache.config().directory, &cache.0.trees)?;
        let changed = cache.discard(&tree)?;
        fs::rename(draft.path(), &tree)?;
        let _moved = draft.keep();
        remove(changed)?;
        Ok(tree.join(FILES))
    }

    fn unpack(&self, file: &File, into: &Path, limits: PackageLimits) -> Result<(), PackageError> {
        formats::unpack(file, self.content.filename.as_deref(), into, limits)
    }

    fn open_archive(&self) -> Result<File, PackageError> {
        let sha256 = &self.content.sha256;
        let lost = |how| invalid!("its archive {sha256} is {how}: send it again");
        let file = self.cache.archives().open(sha256)?;
        let file = file.ok_or_else(|| lost("missing"))?;
        match checksum(&file)? == *sha256 {
            true => Ok(file),
            false => Err(lost("damaged")),
        }
    }
}

fn remove(discarded: Option<PathBuf>) -> io::Result<()> {
    discarded.map_or(Ok(()), |path| {
        fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path))
    })
}

/// Changes when any entry is added, removed, written or given another mode. It reads no file, and
/// leaves out `ctime`, which moves whenever a container's directory links to one.
fn fingerprint(root: &Path) -> io::Result<String> {
    let (mut hasher, mut directories) = (Sha256::new(), vec![root.to_owned()]);
    while let Some(directory) = directories.pop() {
        let mut entries = fs::read_dir(directory)?.collect::<io::Result<Vec<_>>>()?;
        entries.sort_by_cached_key(fs::DirEntry::file_name);
        hasher.update(entries.len().to_le_bytes());
        for entry in entries {
            let metadata = entry.metadata()?;
            hasher.update(entry.file_name().as_bytes());
            hasher.update(metadata.mode().to_le_bytes());
            if metadata.is_dir() {
                directories.push(entry.path());
            } else {
                hasher.update(metadata.size().to_le_bytes());
                hasher.update(metadata.mtime().to_le_bytes());
                hasher.update(metadata.mtime_nsec().to_le_bytes());
            }
        }
    }
    Ok(hex::encode(hasher.finalize()))
}

pub fn checksum(mut reader: impl Read) -> io::Result<String> {
    let (mut hasher, mut chunk) = (Sha256::new(), vec![0; 64 << 10]);
    loop {
        match reader.read(&mut chunk)? {
            0 => return Ok(hex::encode(hasher.finalize())),
            count => hasher.update(&chunk[..count]),
        }
    }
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
