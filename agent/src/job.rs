//! One command in a throwaway container, under tokens and a timeout.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use drivers::{Exit, Identity};
use nix::unistd::{getegid, geteuid};
use tokio::{task::spawn_blocking, time::timeout};
use tokio_util::sync::CancellationToken;

use crate::{
    CallError, Death, Function, FunctionSpec, ImageSpec, Limits, StartError,
    container::{self, Blueprint, ImageSource, Role, Sandbox, files},
    node::{Node, Slot},
};

pub struct JobSpec {
    pub name: String,
    pub image: ImageSpec,
    /// Empty means the image's own entrypoint and command.
    pub argv: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub limits: Limits,
    pub timeout: Duration,
    /// The job finds a copy at `/work/input`, and may write anywhere under `/work`.
    pub input: PathBuf,
}

pub struct JobOutcome<T> {
    pub result: Result<T, JobError>,
    pub log: Vec<u8>,
}

#[derive(Debug, thiserror::Error)]
pub enum JobError {
    /// The job was given no tokens, or the server stopped under it.
    #[error(transparent)]
    NotRun(CallError),
    #[error(transparent)]
    Start(#[from] StartError),
    #[error("{0}")]
    Failed(Death),
    #[error("it did not finish within {0:?}")]
    Timeout(Duration),
}

pub async fn run<T: Send + 'static>(
    node: Arc<Node>,
    job: JobSpec,
    stop: CancellationToken,
    collect: impl FnOnce(&Path) -> T + Send + 'static,
) -> JobOutcome<T> {
    let spec = FunctionSpec::internal(&job.name, job.image.clone(), job.limits, job.timeout);
    let reservation = Function::register_as(&node, spec, None, job.limits.cost());
    let acquired = stop.run_until_cancelled(Slot::acquire(&reservation)).await;
    let _tokens = match acquired.unwrap_or(Err((CallError::Stopped, Vec::new()))) {
        Ok(slot) => slot,
        Err((error, log)) => {
            return JobOutcome {
                result: Err(JobError::NotRun(error)),
                log,
            };
        }
    };
    let mut sandbox = Sandbox::new(node.host.clone(), container::new_name());
    let result = match execute(&node, &job, &stop, &mut sandbox).await {
        Ok(work) => blocking(move || Ok(collect(&work)))
            .await
            .map_err(JobError::from),
        Err(error) => Err(error),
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
    if !geteuid().is_root() {
        // So that the server can read whatever the job writes.
        blueprint.identity = Identity::User {
            uid: geteuid().as_raw(),
            gid: getegid().as_raw(),
        };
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
    let started = sandbox.start(&blueprint, &image).await?;

    let mut variables = BTreeMap::from([("HOME", "/work")]);
    variables.extend(job.env.iter().map(|(name, value)| (&**name, &**value)));
    let ended = timeout(job.timeout, async {
        started.await_parked(job.timeout).await?;
        started
            .control
            .release(&variables)
            .await
            .map_err(StartError::directory)?;
        match started.failure().await {
            StartError::Died(Death {
                exit: Exit { code: Some(0), .. },
                ..
            }) => Ok(work),
            StartError::Died(death) => Err(JobError::Failed(death)),
            error => Err(error.into()),
        }
    });
    let ended = stop.run_until_cancelled(ended).await.ok_or_else(stopped)?;
    ended.unwrap_or(Err(JobError::Timeout(job.timeout)))
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, StartError> {
    spawn_blocking(work)
        .await
        .map_err(io::Error::from)
        .flatten()
        .map_err(StartError::directory)
}
