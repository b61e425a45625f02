//! One command in a throwaway container, under a reservation and a timeout.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use drivers::{Exit, User};
use nix::unistd::{getegid, geteuid};
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use crate::{
    Blame, CallError, Death, Function, FunctionSpec, ImageSpec, Limits, StartError,
    container::{
        self, Blueprint, DirectoryTrouble, ImageSource, Process, Role, Sandbox,
        files::{self, blocking},
    },
    node::{Node, Slot},
    within,
};

/// How long the engine may take to confirm the exit of a job whose output has closed.
const EXIT_CONFIRMED_WITHIN: Duration = Duration::from_secs(5);
const DISK_CHECK_INTERVAL: Duration = Duration::from_secs(1);
const KILLED: i64 = 137;
const TERMINATED: i64 = 143;

pub struct JobSpec {
    pub name: String,
    pub image: ImageSpec,
    /// Empty means the image's own entrypoint and command.
    pub argv: Vec<String>,
    /// `None` is the image's.
    pub workdir: Option<String>,
    pub env: BTreeMap<String, String>,
    pub limits: Limits,
    pub timeout: Duration,
    /// The job finds a copy at `/work/input`, and may write anywhere under `/work`.
    pub input: PathBuf,
    /// The most that `/work` may hold. It is measured every [`DISK_CHECK_INTERVAL`].
    pub max_disk_bytes: Option<u64>,
}

pub struct JobOutcome<T> {
    pub result: Result<T, JobError>,
    pub log: Vec<u8>,
}

#[derive(Debug, thiserror::Error)]
pub enum JobError {
    /// The job was given no reservation, or the server stopped under it.
    #[error(transparent)]
    NotRun(CallError),
    #[error(transparent)]
    Start(#[from] StartError),
    #[error("{0}")]
    Failed(Death),
    #[error("it did not finish within {0:?}")]
    Timeout(Duration),
    #[error("it wrote more than {0} bytes")]
    TooMuchDisk(u64),
}

pub async fn run<T: Send + 'static>(
    node: Arc<Node>,
    job: JobSpec,
    stop: CancellationToken,
    collect: impl FnOnce(&Path) -> T + Send + 'static,
) -> JobOutcome<T> {
    let spec = FunctionSpec::internal(&job.name, job.image.clone(), job.limits, job.timeout);
    let function = Function::register_as(&node, spec, None, job.limits.cost());
    let acquired = stop.run_until_cancelled(Slot::acquire(&function)).await;
    let _reservation = match acquired.unwrap_or(Err((CallError::Stopped, Vec::new()))) {
        Ok(slot) => slot,
        Err((error, log)) => {
            return JobOutcome {
                result: Err(JobError::NotRun(error)),
                log,
            };
        }
    };
    let mut sandbox = Sandbox::new(node.host.clone(), container::new_name());
    let mut ended = execute(&node, &job, &stop, &mut sandbox).await;
    // An engine that restarts kills its containers. A job that kills itself will do so again.
    if let Err(JobError::Failed(Death { exit, .. })) = ended
        && matches!(exit.code, Some(KILLED | TERMINATED))
        && !exit.out_of_memory
    {
        sandbox.remove().await;
        sandbox = Sandbox::new(node.host.clone(), container::new_name());
        ended = execute(&node, &job, &stop, &mut sandbox).await;
    }
    let result = match ended {
        Ok(work) => blocking(move || Ok(collect(&work)))
            .await
            .map_err(JobError::from),
        Err(error) => Err(error),
    };
    // Whatever it made, or failed to make, in a directory that was deleted meanwhile means nothing.
    let result = match (result, sandbox.directory_trouble()) {
        (_, Some(trouble @ DirectoryTrouble::Deleted)) => Err(JobError::Start(trouble.into())),
        (Err(error), Some(trouble)) if error.blame() == Blame::Function => {
            Err(JobError::Start(trouble.into()))
        }
        (result, _) => result,
    };
    let log = sandbox.startup_log();
    sandbox.remove().await;
    JobOutcome { result, log }
}

/// Returns the job's `/work` directory, which nothing writes to any more.
async fn execute(
    node: &Node,
    job: &JobSpec,
    stop: &CancellationToken,
    sandbox: &mut Sandbox,
) -> Result<PathBuf, JobError> {
    let stopped = || JobError::NotRun(CallError::Stopped);
    let mut blueprint = Blueprint::new(
        ImageSource::new(Some(job.image.clone()), None),
        job.limits,
        Role::Job,
    );
    blueprint.argv.clone_from(&job.argv);
    blueprint.workdir.clone_from(&job.workdir);
    if !geteuid().is_root() {
        // So that the server can read whatever the job writes.
        let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
        let policy = node.host.config.sandbox;
        blueprint.sandbox = Some(policy.confined_to(User::Unprivileged { uid, gid }));
    }
    let image = stop.run_until_cancelled(blueprint.image.resolve(&node.host, |_| {}));
    let image = image.await.ok_or_else(stopped)??;

    let work = sandbox.directory()?.path().join("work");
    let (input, target) = (job.input.clone(), work.clone());
    blocking(move || {
        files::create_directory(&target, 0o777)?;
        files::copy_tree(&input, &target.join("input"))
    })
    .await?;
    sandbox.mounts.push(node.host.mount(&work, "/work", false));
    let ended = stop.run_until_cancelled(async {
        let started = sandbox.start(&blueprint, &image).await?;
        started.process.await_parked().await?;
        tokio::select! {
            ended = run_to_its_end(node, job, &mut started.process) => ended,
            Some(max) = outgrown(&work, job.max_disk_bytes) => Err(JobError::TooMuchDisk(max)),
        }
    });
    ended.await.ok_or_else(stopped)?.map(|()| work)
}

/// Resolves once the directory holds more than `max`, or at once if there is none.
async fn outgrown(work: &Path, max: Option<u64>) -> Option<u64> {
    let max = max?;
    loop {
        tokio::time::sleep(DISK_CHECK_INTERVAL).await;
        let work = work.to_owned();
        if spawn_blocking(move || files::disk_usage(&work))
            .await
            .ok()?
            > max
        {
            return Some(max);
        }
    }
}

async fn run_to_its_end(node: &Node, job: &JobSpec, process: &mut Process) -> Result<(), JobError> {
    let mut variables = BTreeMap::from([("HOME", "/work")]);
    variables.extend(job.env.iter().map(|(name, value)| (&**name, &**value)));
    let mut ended = within(job.timeout, async {
        process.channel.release(&variables).await?;
        Err::<Infallible, _>(process.failure().await)
    })
    .await;
    // The job seems to have ended in time, and it is the engine's news of that which is late.
    if ended.is_err() && process.output.closed.is_cancelled() {
        ended = within(EXIT_CONFIRMED_WITHIN, process.failure())
            .await
            .map(Err);
        if ended.is_err() {
            let alive = node.host.driver.ping().await;
            alive.map_err(StartError::engine("learn how the job ended"))?;
        }
    }
    let Err(end) = ended.map_err(|_| JobError::Timeout(job.timeout))?;
    match end {
        StartError::Died(Death {
            exit: Exit { code: Some(0), .. },
            ..
        }) => Ok(()),
        StartError::Died(death) => Err(JobError::Failed(death)),
        error => Err(error.into()),
    }
}
