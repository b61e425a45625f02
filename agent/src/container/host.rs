//! What all containers share: the engine, the directory tree and the init.

use std::{
    collections::HashSet,
    fs::{self, File},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    io,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
    sync::OnceLock,
    sync::{Arc, LazyLock},
    time::Duration,
};

use drivers::{
    ContainerSpec, Driver, DriverError, Exit, Feature, Image, Mount, Network, User, VolumeId,
    VolumeMount,
};
use iofs::ContainerDir;
use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{Role, control, packages::Spares};
use crate::{AgentError, Config, ImageSupply, claims::Claims};

const INIT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/init"));
/// By its content, since the two servers of a reload share the directory.
static INIT_NAME: LazyLock<String> = LazyLock::new(|| {
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(INIT);
    format!("init-{hash:016x}")
});
const JANITOR_TIMEOUT: Duration = Duration::from_secs(120);
/// For containers that run nothing but the init. The runtime needs a few MiB to start any.
pub const INIT_ONLY_MEMORY: u64 = 32 << 20;

pub struct Host {
    pub config: Config,
    pub driver: Arc<dyn Driver>,
    pub root: iofs::Root,
    /// The server is stopping, and no longer waits for the engine to remove containers.
    pub giving_up: CancellationToken,
    /// The containers that have had SIGTERM and are being waited for, and the end of that wait.
    pub terminating: TaskTracker,
    pub out_of_time: CancellationToken,
    pub claims: Claims,
    /// The volumes that are known to belong to the functions' user.
    pub volumes_given: Mutex<HashSet<VolumeId>>,
    pub spares: Spares,
    pub image_supply: OnceLock<Arc<dyn ImageSupply>>,
    installing: Mutex<()>,
    /// Idle containers end when these FIFOs close. There is one more each time that one is deleted.
    lifelines: Mutex<Vec<File>>,
}

impl Host {
    pub async fn open(
        config: Config,
        driver: Arc<dyn Driver>,
        root: iofs::Root,
    ) -> Result<Self, AgentError> {
        let has_predecessor = config.predecessors_memory_bytes.is_some();
        root.set_shared(has_predecessor);
        root.install(&INIT_NAME, INIT)?;
        let path = root.path().join("claims");
        let claims = Claims::open(&path, has_predecessor).map_err(|cause| iofs::Error::Io {
            action: "open",
            path,
            cause,
        })?;
        let host = Self {
            giving_up: CancellationToken::new(),
            terminating: TaskTracker::new(),
            out_of_time: CancellationToken::new(),
            claims,
            volumes_given: Mutex::default(),
            spares: Spares::default(),
            image_supply: OnceLock::new(),
            installing: Mutex::default(),
            lifelines: Mutex::default(),
            config,
            driver,
            root,
        };
        if !has_predecessor {
            host.clean_up().await?;
        }
        Ok(host)
    }

    /// Removes what earlier runs of this installation left.
    pub async fn clean_up(&self) -> Result<(), AgentError> {
        self.root.set_shared(false);
        self.claims.forget_predecessor();
        let containers = self.driver.sweep().await?;
        let directories = self.root.leftovers()?;
        if containers + directories.len() > 0 {
            tracing::info!(
                containers,
                directories = directories.len(),
                "cleaning up after an earlier run"
            );
        }
        for directory in directories {
            self.remove_directory(directory).await;
        }
        Ok(())
    }

    pub fn supports(&self, feature: Feature) -> bool {
        !self.driver.unsupported().contains(&feature)
    }

    /// The init's file, which is installed again if it has been deleted or damaged.
    pub fn init(&self) -> iofs::Result<PathBuf> {
        let (_turn, path) = (self.installing.lock(), self.root.path().join(&*INIT_NAME));
        let is_whole =
            |found: fs::Metadata| found.len() == INIT.len() as u64 && found.mode() & 0o555 == 0o555;
        match fs::symlink_metadata(&path).is_ok_and(is_whole) {
            true => Ok(path),
            false => self.root.install(&INIT_NAME, INIT),
        }
    }

    /// Lets the driver keep containers of its own until `stop`.
    pub async fn maintain(self: Arc<Self>, stop: CancellationToken) {
        let host = self.clone();
        let idle = move |image: &Image| host.idle_spec(image);
        self.giving_up
            .run_until_cancelled(self.driver.maintain(&idle, stop))
            .await;
    }

    fn idle_spec(&self, empty: &Image) -> io::Result<ContainerSpec> {
        let mut spec = self.init_only_spec(empty, "idle", Role::Network)?;
        let (mut lifelines, path) = (self.lifelines.lock(), self.root.path().join("lifeline"));
        let exists = fs::symlink_metadata(&path).is_ok_and(|found| found.file_type().is_fifo());
        if lifelines.is_empty() || !exists {
            let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir(&path));
            lifelines.push(control::create_fifo(&path, 0o644, true)?);
        }
        spec.mounts.push(self.mount(&path, control::WARDEN, true));
        spec.network = Network::Default;
        Ok(spec)
    }

    fn init_only_spec(&self, image: &Image, mode: &str, role: Role) -> io::Result<ContainerSpec> {
        let init = self.init().map_err(io::Error::other)?;
        Ok(ContainerSpec {
            name: super::new_name(),
            image_id: image.id.clone(),
            argv: vec![control::INIT.to_owned(), mode.to_owned()],
            workdir: None,
            env: Vec::new(),
            labels: role.labels(),
            memory_bytes: INIT_ONLY_MEMORY,
            millicpus: 0,
            tmpfs_bytes: 0,
            mounts: vec![self.mount(&init, control::INIT, true)],
            volumes: Vec::new(),
            network: Network::None,
            sandbox: self.config.sandbox,
            tenant: None,
            call_waits: false,
        })
    }

    pub fn mount(&self, source: &Path, target: &str, read_only: bool) -> Mount {
        Mount {
            source: self.root.engine_path(source),
            target: target.to_owned(),
            read_only,
        }
    }

    /// Removes the directory of a container that no longer exists.
    pub async fn remove_directory(&self, directory: ContainerDir) {
        let remove = async || {
            let directory = directory.clone();
            tokio::task::spawn_blocking(move || directory.remove()).await?
        };
        let mut removed = remove().await;
        if removed
            .as_ref()
            .is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
        {
            removed = self.wipe(directory.path()).await.and(remove().await);
        }
        if let Err(error) = removed {
            tracing::error!(%error, path = %directory.path().display(), "cannot remove a container's directory");
        }
    }

    /// Empties a directory as root, from a container: a function's files belong to another user.
    async fn wipe(&self, path: &Path) -> io::Result<()> {
        let empty = self.driver.empty_image().await.map_err(io::Error::other)?;
        let mut spec = self.init_only_spec(&empty, "wipe", Role::Job)?;
        spec.mounts.push(self.mount(path, "/wipe", false));
        let exit = self.run_janitor(spec).await;
        exit.map(drop).map_err(io::Error::other)
    }

    /// Seeds the volumes from the image, and makes them this user's and group's.
    pub async fn give_volumes(
        &self,
        image: &Image,
        volumes: &[VolumeMount],
        (uid, gid): (u32, u32),
    ) -> drivers::Result<()> {
        let spec = self.init_only_spec(image, "own", Role::Job);
        let mut spec = spec.map_err(|error| DriverError::Failed(error.to_string()))?;
        spec.argv.extend([uid, gid].map(|id| id.to_string()));
        spec.argv.extend(volumes.iter().map(|it| it.target.clone()));
        spec.volumes = volumes.to_vec();
        match self.run_janitor(spec).await?.code {
            Some(0) => Ok(()),
            Some(code) => Err(DriverError::Failed(format!("it ended with code {code}"))),
            None => Err(DriverError::Failed("it did not finish".into())),
        }
    }

    async fn run_janitor(&self, mut spec: ContainerSpec) -> drivers::Result<Exit> {
        spec.sandbox = spec.sandbox.confined_to(User::Janitor);
        let janitor = self.driver.launch(spec);
        let exit = match janitor.started().await {
            Ok(()) => Ok((timeout(JANITOR_TIMEOUT, janitor.wait()).await).unwrap_or_default()),
            Err(error) => Err(error),
        };
        janitor.remove().await;
        exit
    }
}
