//! One container and its directory, from nothing to started and back to nothing.

use std::{sync::Arc, time::Duration};

use drivers::{Cgroup, ContainerSpec, DriverError, Identity, Image, Mount, Network};
use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use iofs::ContainerDir;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::{
    Host, ImageSource, Output, Role,
    control::{self, Control, Event},
};
use crate::{Death, ExecFailure, Limits, StartError};

/// Between rounds of the driver's own retries.
const REMOVAL_PAUSE: Duration = Duration::from_secs(5);

/// What a container is made from.
#[derive(Clone)]
pub struct Blueprint {
    pub image: Arc<ImageSource>,
    /// Empty means the image's own entrypoint and command.
    pub argv: Vec<String>,
    /// The program parks by itself, as an environment's runtime does.
    pub parks_itself: bool,
    pub limits: Limits,
    pub role: Role,
    pub network: Network,
    pub identity: Identity,
}

impl Blueprint {
    pub fn new(image: Arc<ImageSource>, limits: Limits, role: Role) -> Self {
        let (network, identity) = (Network::Default, Identity::Function);
        Self {
            image,
            argv: Vec::new(),
            parks_itself: false,
            limits,
            role,
            network,
            identity,
        }
    }
}

/// Owns whatever part of a container exists, so that any failed start is undone by [`Self::remove`].
pub struct Sandbox {
    pub name: String,
    pub mounts: Vec<Mount>,
    host: Arc<Host>,
    directory: Option<ContainerDir>,
    may_exist: bool,
    /// Kept until the container is gone: see [`Control`].
    started: Option<Started>,
}

pub type ExitWatch = Shared<BoxFuture<'static, drivers::Exit>>;

pub struct Started {
    pub directory: ContainerDir,
    pub control: Control,
    pub output: Arc<Output>,
    pub cgroup: Option<Cgroup>,
    pub exit: ExitWatch,
    pub limits: Limits,
    program: String,
    architecture: String,
    _pump: AbortOnDropHandle<()>,
}

impl Sandbox {
    pub fn new(host: Arc<Host>, name: String) -> Self {
        Self {
            name,
            mounts: Vec::new(),
            host,
            directory: None,
            may_exist: false,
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

    /// Creates and starts the container. It is bounded by the driver's deadlines, and should be left
    /// to finish: an engine that is interrupted here can be left with half a container.
    pub async fn start(
        &mut self,
        blueprint: &Blueprint,
        image: &Image,
    ) -> Result<&mut Started, StartError> {
        let argv = if blueprint.argv.is_empty() {
            &image.argv
        } else {
            &blueprint.argv
        };
        let program = argv
            .first()
            .ok_or_else(|| StartError::NoEntrypoint(blueprint.image.reference().into()))?;
        let (host, directory) = (self.host.clone(), self.directory()?);
        let (control, fifo) =
            Control::create(directory.control_dir(), &host.init).map_err(StartError::directory)?;
        let output =
            Arc::new(Output::new(fifo, host.config.max_log_bytes).map_err(StartError::directory)?);
        let pump = AbortOnDropHandle::new(tokio::spawn({
            let output = output.clone();
            async move { output.pump().await }
        }));

        let mode = if blueprint.parks_itself {
            "exec"
        } else {
            "park"
        };
        let mut mounts = self.mounts.clone();
        mounts.push(host.mount(directory.socket_dir(), "/tmp/iofs", false));
        mounts.push(host.mount(directory.control_dir(), control::MOUNT, true));
        // Python holds back what it prints to a pipe, which would put it in a later call's log.
        let buffering_is_set = image
            .env
            .iter()
            .any(|entry| entry.starts_with("PYTHONUNBUFFERED="));
        let spec = ContainerSpec {
            name: self.name.clone(),
            image_id: image.id.clone(),
            argv: [control::INIT.to_owned(), mode.to_owned()]
                .into_iter()
                .chain(argv.clone())
                .collect(),
            env: (!buffering_is_set)
                .then(|| "PYTHONUNBUFFERED=1".to_owned())
                .into_iter()
                .collect(),
            labels: blueprint.role.labels(),
            memory_bytes: blueprint.limits.cost().memory_bytes,
            millicpus: blueprint.limits.millicpus,
            tmpfs_bytes: blueprint.limits.tmpfs_bytes,
            mounts,
            network: blueprint.network.clone(),
            identity: blueprint.identity,
        };
        self.may_exist = true;
        let created = host.driver.create(&spec).await;
        if let Err(DriverError::NoSuchImage(_)) = created {
            blueprint.image.forget();
        }
        let id = created.map_err(StartError::engine("create the container"))?;
        host.driver
            .start(&self.name)
            .await
            .map_err(StartError::engine("start the container"))?;

        let (driver, name) = (host.driver.clone(), self.name.clone());
        Ok(self.started.insert(Started {
            directory,
            control,
            output,
            cgroup: host.driver.cgroup(&id),
            exit: async move { driver.wait(&name).await }.boxed().shared(),
            limits: blueprint.limits,
            program: program.clone(),
            architecture: image.architecture.clone(),
            _pump: pump,
        }))
    }

    /// What the container has written, if no call has taken it.
    pub fn startup_log(&self) -> Vec<u8> {
        self.started
            .as_ref()
            .map(|started| started.output.take_startup())
            .unwrap_or_default()
    }

    /// Returns only when the container is gone, however long the engine is away.
    pub async fn remove(mut self) {
        while self.may_exist
            && let Err(error) = self.host.driver.remove(&self.name).await
        {
            tracing::warn!(container = self.name, %error, "cannot remove a container yet");
            tokio::time::sleep(REMOVAL_PAUSE).await;
        }
        self.started = None;
        if let Some(directory) = self.directory {
            self.host.remove_directory(directory).await;
        }
    }
}

impl Started {
    pub async fn await_parked(&mut self, limit: Duration) -> Result<(), StartError> {
        timeout(limit, self.next_event())
            .await
            .map_err(|_| StartError::Timeout(limit))?
    }

    /// Resolves when the program cannot be executed, or has ended.
    pub async fn failure(&mut self) -> StartError {
        loop {
            if let Err(error) = self.next_event().await {
                return error;
            }
        }
    }

    /// `Ok` means that the container parked.
    async fn next_event(&mut self) -> Result<(), StartError> {
        tokio::select! {
            biased;
            event = self.control.next_event() => match event {
                Event::Parked => Ok(()),
                Event::ExecFailed(errno) => Err(StartError::Exec(ExecFailure {
                    program: self.program.clone(),
                    errno,
                    architecture: self.architecture.clone(),
                })),
            },
            exit = self.exit.clone() => {
                Err(StartError::Died(Death { exit, memory_bytes: self.limits.cost().memory_bytes }))
            }
        }
    }
}
