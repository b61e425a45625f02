//! One attempt at building a source package, in a throwaway container.

use std::sync::Arc;

use agent::{Agent, Busy, CallError, ImageSpec, JobError, JobSpec, Limits, StartError};
use drivers::DriverError;

use super::{Files, Shelf, output};

/// The end of a build's output is kept, since that is where it says what went wrong.
const MAX_LOG_BYTES: usize = 64 << 10;

pub enum Attempt {
    Ended {
        output: Result<Arc<Files>, String>,
        log: String,
    },
    /// The node had no room, or Docker was away.
    Postponed,
    /// The server is stopping.
    Interrupted,
}

pub async fn build(
    agent: &Agent,
    shelf: &Shelf,
    name: String,
    (image, argv): (ImageSpec, Vec<String>),
    source: Arc<Files>,
) -> Attempt {
    let input = match source.clone().directory("").await {
        Ok(input) => input,
        Err(cause) => {
            let (output, log) = (Err(cause.to_string()), String::new());
            return Attempt::Ended { output, log };
        }
    };
    let variables = [("SRC_PKG", "/work/input"), ("DEPLOY_PKG", "/work/output")];
    let job = JobSpec {
        name,
        image,
        argv,
        env: variables
            .map(|(name, value)| (name.into(), value.into()))
            .into(),
        limits: Limits {
            memory_bytes: shelf.config().build_memory_bytes,
            ..Limits::default()
        },
        timeout: shelf.config().build_timeout,
        input,
    };
    let shelf = shelf.clone();
    let outcome = agent.run_job(job, move |work| output::keep(&shelf, &work.join("output")));
    let outcome = outcome.await;
    let output = match outcome.result {
        Ok(kept) => kept.map_err(|cause| format!("its output cannot be used: {cause}")),
        Err(JobError::NotRun(CallError::Stopped | CallError::Busy(Busy::Draining))) => {
            return Attempt::Interrupted;
        }
        Err(
            JobError::NotRun(CallError::Busy(_))
            | JobError::Start(StartError::Engine {
                cause: DriverError::Unreachable(_),
                ..
            }),
        ) => return Attempt::Postponed,
        Err(JobError::Start(StartError::Exec(cause))) => Err(cause.to_string()),
        Err(cause) => Err(cause.to_string()),
    };
    let log = &outcome.log[outcome.log.len().saturating_sub(MAX_LOG_BYTES)..];
    let log = String::from_utf8_lossy(log).into_owned();
    Attempt::Ended { output, log }
}
