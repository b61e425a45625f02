//! A container that runs several processes of its function, and the task that owns each of them.
//!
//! A worker has a number, and by that number its own FIFOs, socket and temporary directory. It parks
//! and is released as a container is. `docs/environments.md` describes the other end.

use std::{
    convert::Infallible,
    fs::{self, File},
    io::{self, Write},
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use backon::{ConstantBuilder, Retryable};
use drivers::DriverError;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_util::{
    sync::CancellationToken,
    task::{AbortOnDropHandle, TaskTracker},
};

use super::{
    DirectoryTrouble, End, Hot, Orders, Output, Process, Serving, Warden,
    control::{self, Channel, Spawning},
    files,
    gateway::GATEWAY_URL,
    limits::SharedLimits,
    process::{Description, ExitWatch},
};
use crate::{
    Code, StartError,
    protocol::{Start, Startup},
    scheduler::ContainerKey,
    within,
};

/// The number of a worker that is the very process that was parked.
const PARKED: u32 = 0;
/// For the warden to kill a worker and delete its files. Otherwise the whole container goes.
const CLEARED_WITHIN: Duration = Duration::from_secs(10);
const UNTIL_THE_ENGINE_IS_BACK: ConstantBuilder = ConstantBuilder::new().without_max_times();

pub struct Workers {
    pub serving: Arc<Serving>,
    pub limits: SharedLimits,
    pub tasks: TaskTracker,
    /// The container's own.
    pub removal: CancellationToken,
    key: ContainerKey,
    warden: Warden,
    /// Where a runtime that forks reads the numbers of the workers to make.
    fork_orders: Option<File>,
    container_exit: ExitWatch,
    about: Description,
    last_number: AtomicU32,
    /// One for each process that the container may have, held until nothing is left of it.
    places: Semaphore,
}

/// What a worker has gained in its life, and its end must deal with.
#[derive(Default)]
struct Held<'a> {
    place: Option<SemaphorePermit<'a>>,
    worker: Option<Worker>,
    hot: Option<Arc<Hot>>,
}

pub struct Worker {
    number: u32,
    process: Process,
    startup: Box<dyn Startup>,
    /// The first worker has the container's own output, and so its log has that of the start.
    _pump: Option<AbortOnDropHandle<()>>,
}

impl Workers {
    /// Sets up a parked container, and orders its first worker. `startup` is the container's own.
    pub async fn open(
        serving: Arc<Serving>,
        key: ContainerKey,
        removal: CancellationToken,
        warden: Warden,
        parked: &mut Process,
        startup: &dyn Startup,
    ) -> Result<(Arc<Self>, Worker), End> {
        let (function, control) = (&serving.function, serving.directory.control_dir());
        let is_runtime = matches!(function.code, Code::Package { .. });
        let forks = is_runtime && parked.spawning == Some(Spawning::Fork);
        files::create_directory(&control.join("workers"), 0o755).map_err(StartError::directory)?;
        let fork_orders = forks.then(|| control::create_fifo(&control.join("fork"), 0o644, true));
        let pids_each = serving.node.host.config.sandbox.max_pids;
        let workers = Arc::new(Self {
            limits: SharedLimits::new(serving.container.clone(), function.limits, pids_each),
            tasks: TaskTracker::new(),
            removal,
            key,
            warden,
            fork_orders: fork_orders.transpose().map_err(StartError::directory)?,
            container_exit: parked.exit.clone(),
            about: parked.about.clone(),
            last_number: AtomicU32::new(PARKED),
            places: Semaphore::new(function.scaling.workers as usize),
            serving: serving.clone(),
        });
        let output = Some(parked.output.clone());
        // An image's parked init is never released, and only keeps the container alive.
        let first = if is_runtime && !forks {
            let mut first = workers.prepare(PARKED, output).await?;
            first.process.pid = parked.pid;
            workers
                .release(&mut parked.channel, PARKED, &*first.startup)
                .await?;
            first
        } else {
            workers.order(output).await?
        };
        if forks {
            parked.channel.release(&serving.variables(startup)).await?;
        }
        Ok((workers, first))
    }

    /// Gives a worker its task. Without a `first`, the task orders a new one.
    pub fn spawn(self: &Arc<Self>, key: ContainerKey, orders: Orders, first: Option<Worker>) {
        if first.is_none() {
            self.limits.count_in();
        }
        let task = self.clone().run(key, orders, first);
        self.tasks.spawn_on(task, &self.serving.node.runtime);
    }

    async fn run(self: Arc<Self>, key: ContainerKey, orders: Orders, first: Option<Worker>) {
        let (serving, node) = (&*self.serving, &self.serving.node);
        let mut held = Held {
            worker: first,
            ..Held::default()
        };
        let life = async {
            let Err(end) = self.live(key, &orders, &mut held).await;
            // Then the container's own task ends all of its workers at once.
            if self.container_exit.peek().is_some() {
                std::future::pending::<()>().await;
            }
            end
        };
        if let Some(end) = orders.ending.run_until_cancelled(life).await {
            let trouble = DirectoryTrouble::of(&node.host, &serving.directory);
            let output = held.worker.as_ref().map(|it| &it.process.output);
            let log = || output.map(|it| it.take_startup()).unwrap_or_default();
            node.worker_ended(key, end.explained(trouble, Some(serving), log));
        }
        if let Some(Worker { process, .. }) = &mut held.worker
            && let Some(pid) = process.pid
        {
            let terminate = || self.warden.terminate_worker(pid);
            (serving.stop_gently(process, held.hot.as_deref(), terminate)).await;
        }
        // Unless all goes well, its resources return when its container has been removed.
        match orders.removal.run_until_cancelled(self.clear(held)).await {
            Some(Ok(())) => node.removed(key),
            Some(Err(error)) => self.give_up(&error),
            None => {}
        }
    }

    async fn live<'a>(
        &'a self,
        key: ContainerKey,
        orders: &Orders,
        held: &mut Held<'a>,
    ) -> Result<Infallible, End> {
        let serving = &*self.serving;
        held.place = self.places.acquire().await.ok();
        let is_first = held.worker.is_some();
        let worker = match &mut held.worker {
            Some(first) => first,
            none => {
                (serving.freezer.settle().await).map_err(|error| self.broken(&error))?;
                let raised = self.limits.settle().await;
                raised.map_err(StartError::engine(
                    "raise the container's limits for a worker",
                ))?;
                none.insert(self.order(None).await?)
            }
        };
        let (process, startup) = (&mut worker.process, &*worker.startup);
        if worker.number != PARKED {
            process.await_parked().await?;
            self.release(&mut process.channel, worker.number, startup)
                .await?;
        }
        let hot = held
            .hot
            .insert(serving.await_ready(process, startup, orders).await?);
        if is_first {
            hot.discard_usage();
        }
        Err(serving.serve(key, process, hot, orders).await)
    }

    /// Has another process started, which then parks.
    async fn order(&self, output: Option<Arc<Output>>) -> Result<Worker, End> {
        if !control::is_intact(&self.serving.directory) {
            return Err(self.broken(&io::Error::other(DirectoryTrouble::Deleted)));
        }
        let number = self.last_number.fetch_add(1, Relaxed) + 1;
        let worker = self.prepare(number, output).await?;
        let ordered = match self.fork_orders.as_ref() {
            Some(mut orders) => orders.write_all(format!("{number}\n").as_bytes()),
            None => self.warden.start_worker(number),
        };
        ordered.map_err(|error| self.broken(&error))?;
        Ok(worker)
    }

    async fn prepare(
        &self,
        number: u32,
        output: Option<Arc<Output>>,
    ) -> Result<Worker, StartError> {
        let (serving, home) = (&*self.serving, self.home(number));
        let config = &serving.node.host.config;
        let start = Start {
            function: &serving.function,
            image: &serving.image,
            config,
            directory: &serving.directory,
            ports: serving.ports.as_ref(),
            worker: Some(number),
        };
        // First, so that a worker which is ended during the wait leaves no files.
        let startup = start.prepare().await?;
        let make_files = || {
            files::create_directory(&home, 0o755)?;
            let own = home.join("output");
            let (output, pump) = match output {
                Some(output) => {
                    fs::hard_link(serving.directory.control_dir().join("output"), own)?;
                    (output, None)
                }
                None => {
                    let (output, pump) = Output::create(&own, config.max_log_bytes)?;
                    output.belong_to(&serving.function);
                    (output, Some(pump))
                }
            };
            io::Result::Ok((Channel::create(&home)?, output, pump))
        };
        let (channel, output, pump) = make_files().map_err(StartError::directory)?;
        let (exit, about) = (self.container_exit.clone(), self.about.clone());
        let process = Process::new(channel, output, exit, about, serving.init_timeout());
        Ok(Worker {
            number,
            process: process.into_worker(serving.container.clone(), number),
            startup,
            _pump: pump,
        })
    }

    async fn release(
        &self,
        channel: &mut Channel,
        number: u32,
        startup: &dyn Startup,
    ) -> Result<(), StartError> {
        let url = (self.serving.gateway.as_ref()).map(|it| it.url_of_worker(number));
        let (number, temporary) = (number.to_string(), format!("/tmp/worker-{number}"));
        // A fork has the rest already, and its code may have changed them.
        let mut variables = match self.fork_orders {
            Some(_) => startup.variables().into_iter().collect(),
            None => self.serving.variables(startup),
        };
        variables.extend([("FN_WORKER", &*number), ("TMPDIR", &*temporary)]);
        variables.extend(url.as_deref().map(|url| (GATEWAY_URL, url)));
        channel.release(&variables).await
    }

    /// Ends a worker in a container that stays, and takes its share off the limits.
    async fn clear(&self, held: Held<'_>) -> io::Result<()> {
        drop(held.hot);
        if let Some(mut worker) = held.worker {
            self.serving.freezer.settle().await?;
            let cleared = within(CLEARED_WITHIN, async {
                let pid = worker.process.await_pid().await;
                self.warden.clear_worker(worker.number, pid)?;
                io::Result::Ok(worker.process.await_cleared().await)
            });
            if !cleared.await.unwrap_or(Ok(false))? {
                return Err(io::Error::other("one of them could not be ended"));
            }
            worker.process.output.drain();
            fs::remove_dir_all(self.home(worker.number))?;
        }
        self.limits.count_out();
        drop(held.place);
        let is_away = |error: &DriverError| {
            matches!(
                error,
                DriverError::Unreachable(_) | DriverError::TimedOut(_)
            )
        };
        let lowered = (|| self.limits.settle()).retry(UNTIL_THE_ENGINE_IS_BACK);
        lowered.when(is_away).await.map_err(io::Error::other)
    }

    fn home(&self, number: u32) -> PathBuf {
        let control = self.serving.directory.control_dir();
        control.join(format!("workers/{number}"))
    }

    fn broken(&self, cause: &io::Error) -> End {
        self.give_up(cause);
        End::Lost
    }

    fn give_up(&self, cause: &io::Error) {
        let container = &self.serving.name;
        tracing::warn!(container, %cause, "removing a container whose workers cannot be managed");
        (self.serving.node).update(|state, now| state.scheduler.vacate_container(self.key, now));
    }
}
