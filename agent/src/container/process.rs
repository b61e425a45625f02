//! A container's program or one of its workers: what it reports, and whose fault its failure is.

use std::{sync::Arc, time::Duration};

use drivers::{Container, Exit};
use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use tokio::sync::oneshot;

use super::{
    Output,
    control::{self, Channel, Event, Spawning},
};
use crate::{Death, ExecFailure, StartError, within};

/// A short init timeout is meant for functions, not for the init or an environment's runtime.
pub const LEAST_TIME_TO_PARK: Duration = Duration::from_secs(30);
const KILLED: u8 = 137;

pub type ExitWatch = Shared<BoxFuture<'static, Exit>>;

pub struct Process {
    pub channel: Channel,
    pub output: Arc<Output>,
    pub exit: ExitWatch,
    pub(super) about: Description,
    pub time_to_park: Duration,
    /// The init has done its part. Until then no code of the image's has run.
    pub(super) past_the_init: bool,
    /// Its number, if it is a worker.
    pub(super) worker: Option<u32>,
    /// What it has said of itself so far.
    pub(super) pid: Option<u32>,
    pub(super) spawning: Option<Spawning>,
    /// Takes a worker's exit code, which the engine does not know. `None` once that has come.
    ended: Option<oneshot::Sender<u8>>,
}

/// What the messages about a process say of it.
#[derive(Clone)]
pub struct Description {
    pub program: String,
    pub architecture: String,
    pub memory_bytes: u64,
    pub is_worker: bool,
}

impl Description {
    pub fn death(&self, exit: Exit) -> Death {
        Death {
            exit,
            memory_bytes: self.memory_bytes,
            is_worker: self.is_worker,
        }
    }
}

impl Process {
    pub(super) fn new(
        channel: Channel,
        output: Arc<Output>,
        exit: ExitWatch,
        about: Description,
        time_to_park: Duration,
    ) -> Self {
        Self {
            channel,
            output,
            exit,
            about,
            time_to_park,
            past_the_init: false,
            worker: None,
            pid: None,
            spawning: None,
            ended: None,
        }
    }

    /// Makes this a worker, which can end before its container does.
    pub(super) fn into_worker(mut self, container: Arc<dyn Container>, number: u32) -> Self {
        self.worker = Some(number);
        let (sender, code) = oneshot::channel::<u8>();
        let own = async move {
            let Ok(code) = code.await else {
                return std::future::pending().await;
            };
            Exit {
                code: Some(code.into()),
                out_of_memory: code == KILLED && container.ran_out_of_memory().await,
            }
        };
        let containers = self.exit;
        let either = async move {
            tokio::select! {
                biased;
                exit = own => exit,
                exit = containers => exit,
            }
        };
        self.exit = either.boxed().shared();
        (self.ended, self.past_the_init, self.about.is_worker) = (Some(sender), true, true);
        self
    }

    pub async fn await_parked(&mut self) -> Result<(), StartError> {
        let limit = self.time_to_park;
        let parked = async {
            loop {
                match self.next_event().await? {
                    Event::Parked {
                        version: 1..=control::VERSION,
                    } => return Ok(()),
                    Event::Parked { version } => return Err(StartError::ParkVersion(version)),
                    _ => {}
                }
            }
        };
        match within(limit, parked).await {
            Ok(outcome) => outcome,
            Err(_) if self.past_the_init => Err(StartError::Timeout(limit)),
            Err(_) => Err(StartError::Node(format!(
                "its init did not run within {limit:?}"
            ))),
        }
    }

    /// Resolves when the program cannot be executed, or has ended.
    pub async fn failure(&mut self) -> StartError {
        loop {
            if let Err(error) = self.next_event().await {
                return error;
            }
        }
    }

    /// Waits until a worker has said which process it is, or it is clear that it never will.
    pub(super) async fn await_pid(&mut self) -> Option<u32> {
        while self.pid.is_none() && self.ended.is_some() {
            let event = self.channel.next_event().await;
            self.note(&event);
        }
        self.pid
    }

    /// Says whether the warden did clear the worker away.
    pub(super) async fn await_cleared(&mut self) -> bool {
        loop {
            match self.channel.next_event().await {
                Event::Cleared => return true,
                Event::ExecFailed(_) => return false,
                _ => {}
            }
        }
    }

    async fn next_event(&mut self) -> Result<Event, StartError> {
        let event = tokio::select! {
            biased;
            event = self.channel.next_event() => event,
            exit = self.exit.clone() => return Err(self.cause_of(exit)),
        };
        self.note(&event);
        match event {
            Event::ExecFailed(errno) if self.past_the_init => Err(StartError::Exec(ExecFailure {
                program: self.about.program.clone(),
                errno,
                architecture: self.about.architecture.clone(),
            })),
            Event::ExecFailed(errno) => Err(StartError::Node(format!(
                "its init failed: {}",
                errno.desc()
            ))),
            _ => Ok(event),
        }
    }

    fn note(&mut self, event: &Event) {
        match *event {
            Event::Started | Event::Parked { .. } => self.past_the_init = true,
            Event::Pid(pid) => self.pid = self.pid.or(Some(pid)),
            Event::Workers(spawning) => self.spawning = Some(spawning),
            Event::ExecFailed(_) => self.ended = None,
            Event::Ended(code) => {
                if let Some(ended) = self.ended.take() {
                    // Its parent or its children may have its output open still.
                    self.output.closed.cancel();
                    let _ = ended.send(code);
                }
            }
            Event::Cleared => {}
        }
    }

    fn cause_of(&self, exit: Exit) -> StartError {
        let death = self.about.death(exit);
        match exit {
            Exit {
                out_of_memory: true,
                ..
            } => StartError::Died(death),
            Exit { code: None, .. } => StartError::Node(death.to_string()),
            _ if self.past_the_init => StartError::Died(death),
            _ => StartError::Node(format!("before its init had run, {death}")),
        }
    }
}
