//! One container and its directory, from nothing to started and back to nothing.

use std::sync::Arc;

use drivers::{
    Container, ContainerSpec, DriverError, Image, Mount, Network, SandboxPolicy, VolumeMount,
};
use futures_util::FutureExt;
use iofs::ContainerDir;
use tokio_util::task::AbortOnDropHandle;

use super::{
    Host, ImageSource, Output, Process, Role,
    control::{self, Channel, Control},
    process::{Description, LEAST_TIME_TO_PARK},
};
use crate::{Limits, Parking, StartError, volumes::Volumes};

/// What a container is made from.
#[derive(Clone)]
pub struct Blueprint {
    pub image: Arc<ImageSource>,
    /// Empty means the image's own entrypoint and command.
    pub argv: Vec<String>,
    /// If `argv` is empty and this is not, it replaces the image's command.
    pub command: Vec<String>,
    pub volumes: Volumes,
    /// `None` is the image's.
    pub workdir: Option<String>,
    pub parking: Parking,
    pub limits: Limits,
    pub role: Role,
    pub network: Network,
    /// `None` is the node's.
    pub sandbox: Option<SandboxPolicy>,
    pub tenant: Option<String>,
    pub call_waits: bool,
}

impl Blueprint {
    pub fn new(image: Arc<ImageSource>, limits: Limits, role: Role) -> Self {
        Self {
            image,
            argv: Vec::new(),
            command: Vec::new(),
            volumes: Volumes::default(),
            workdir: None,
            parking: Parking::Init,
            limits,
            role,
            network: Network::Default,
            sandbox: None,
            tenant: None,
            call_waits: false,
        }
    }

    fn argv_with(&self, image: &Image) -> Vec<String> {
        let entrypoint = image.argv.iter().take(image.entrypoint_words);
        match (self.argv.is_empty(), self.command.is_empty()) {
            (false, _) => self.argv.clone(),
            (true, false) => entrypoint.chain(&self.command).cloned().collect(),
            (true, true) => image.argv.clone(),
        }
    }
}

/// Owns whatever part of a container exists, so that any failed start is undone by [`Self::remove`].
pub struct Sandbox {
    pub name: String,
    pub mounts: Vec<Mount>,
    pub volumes: Vec<VolumeMount>,
    host: Arc<Host>,
    directory: Option<ContainerDir>,
    container: Option<Arc<dyn Container>>,
    /// Kept until the container is gone: see [`Control`].
    started: Option<Started>,
}

/// A container that the engine has started.
pub struct Started {
    pub directory: ContainerDir,
    pub control: Control,
    pub container: Arc<dyn Container>,
    pub process: Process,
    _pump: AbortOnDropHandle<()>,
}

/// What can be wrong with a container's directory, none of it the function's doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DirectoryTrouble {
    #[error("its directory under FN_IOFS_PATH was deleted")]
    Deleted,
    #[error("the filesystem of FN_IOFS_PATH is full")]
    Full,
}

impl DirectoryTrouble {
    pub fn of(host: &Host, directory: &ContainerDir) -> Option<Self> {
        if !control::is_intact(directory) {
            return Some(Self::Deleted);
        }
        host.root.is_full().then_some(Self::Full)
    }
}

impl From<DirectoryTrouble> for StartError {
    fn from(trouble: DirectoryTrouble) -> Self {
        Self::Node(trouble.to_string())
    }
}

impl Sandbox {
    pub fn new(host: Arc<Host>, name: String) -> Self {
        Self {
            name,
            mounts: Vec::new(),
            volumes: Vec::new(),
            host,
            directory: None,
            container: None,
            started: None,
        }
    }

    pub fn directory(&mut self) -> Result<ContainerDir, StartError> {
        if let Some(directory) = &self.directory {
            return Ok(directory.clone());
        }
        let created = self
            .host
            .root
            .create(&self.name)
            .map_err(StartError::directory)?;
        Ok(self.directory.insert(created).clone())
    }

    /// Creates and starts the container. If this is dropped, [`Self::remove`] still undoes it.
    pub async fn start(
        &mut self,
        blueprint: &Blueprint,
        image: &Image,
    ) -> Result<&mut Started, StartError> {
        let argv = blueprint.argv_with(image);
        let program = argv
            .first()
            .ok_or_else(|| StartError::NoEntrypoint(blueprint.image.reference().into()))?;
        let (host, directory) = (self.host.clone(), self.directory()?);
        let init = host.init().map_err(StartError::directory)?;
        let home = directory.control_dir();
        let control = Control::create(home, &init).map_err(StartError::directory)?;
        let channel = Channel::create(home).map_err(StartError::directory)?;
        let output = Output::create(&home.join("output"), host.config.max_log_bytes);
        let (output, pump) = output.map_err(StartError::directory)?;

        let mode = blueprint.parking.init_mode();
        let mut mounts = self.mounts.clone();
        mounts.push(host.mount(directory.socket_dir(), "/tmp/iofs", false));
        mounts.push(host.mount(directory.control_dir(), control::MOUNT, true));
        let shared = blueprint.parking.share(&directory);
        for (source, target, read_only) in shared.map_err(StartError::directory)? {
            mounts.push(host.mount(&source, target, read_only));
        }
        // Python holds back what it prints to a pipe, which would put it in a later call's log.
        let buffering_is_set = image.sets("PYTHONUNBUFFERED");
        let spec = ContainerSpec {
            name: self.name.clone(),
            image_id: image.id.clone(),
            argv: [control::INIT.to_owned(), mode.to_owned()]
                .into_iter()
                .chain(argv.clone())
                .collect(),
            workdir: blueprint.workdir.clone(),
            env: (!buffering_is_set)
                .then(|| "PYTHONUNBUFFERED=1".to_owned())
                .into_iter()
                .collect(),
            labels: blueprint.role.labels(),
            memory_bytes: blueprint.limits.cost().memory_bytes,
            millicpus: blueprint.limits.millicpus,
            tmpfs_bytes: blueprint.limits.tmpfs_bytes,
            mounts,
            volumes: self.volumes.clone(),
            network: blueprint.network,
            sandbox: blueprint.sandbox.unwrap_or(host.config.sandbox),
            tenant: blueprint.tenant.clone(),
            call_waits: blueprint.call_waits,
        };
        let container = self.container.insert(host.driver.launch(spec)).clone();
        let launched = container.started().await;
        if let Err(DriverError::NoSuchImage(_)) = launched {
            blueprint.image.forget();
        }
        launched.map_err(StartError::engine("start the container"))?;

        let watched = container.clone();
        let exit = async move { watched.wait().await }.boxed().shared();
        let about = Description {
            program: program.clone(),
            architecture: image.architecture.clone(),
            memory_bytes: blueprint.limits.cost().memory_bytes,
            is_worker: false,
        };
        let time_to_park = host.config.init_timeout.max(LEAST_TIME_TO_PARK);
        Ok(self.started.insert(Started {
            directory,
            control,
            container,
            process: Process::new(channel, output, exit, about, time_to_park),
            _pump: pump,
        }))
    }

    pub fn started(&mut self) -> Option<&mut Started> {
        self.started.as_mut()
    }

    /// What the container has written, if no call has taken it.
    pub fn startup_log(&self) -> Vec<u8> {
        self.started
            .as_ref()
            .map(|started| started.process.output.take_startup())
            .unwrap_or_default()
    }

    /// What may lie behind a failure of the container, once it has been launched.
    pub fn directory_trouble(&self) -> Option<DirectoryTrouble> {
        self.container.as_ref()?;
        DirectoryTrouble::of(&self.host, self.directory.as_ref()?)
    }

    /// Returns only when the container is gone, however long the engine is away, or when a server
    /// that is stopping leaves it to its next start.
    pub async fn remove(mut self) {
        let removal = async {
            if let Some(container) = &self.container {
                container.remove().await;
            }
            self.started = None;
            if let Some(directory) = self.directory.take() {
                self.host.remove_directory(directory).await;
            }
        };
        self.host.giving_up.run_until_cancelled(removal).await;
        if let Some(started) = &self.started {
            started.control.warden().kill();
        }
    }
}
