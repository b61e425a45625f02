//! What one runtime, its extensions and its calls wait for from each other.

use std::{
    pin::pin,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use http::Response;
use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    sync::{Notify, oneshot},
    time::{Instant, timeout, timeout_at},
};

use super::{
    broke_protocol,
    event::unix_millis,
    extensions::{Extensions, Subscription},
    posted::Answer,
};
use crate::{
    Detail,
    protocol::{ExchangeError, RequestHead},
};

/// For a runtime whose open request for an event has been cut off to make another.
const TIME_TO_ASK_AGAIN: Duration = Duration::from_secs(1);

pub struct Identity {
    pub name: String,
    pub version: String,
    pub handler: String,
    pub arn: String,
}

/// Why the process can take no calls.
#[derive(Clone)]
pub struct Failure {
    pub summary: String,
    pub detail: Box<Detail>,
}

pub type Outcome = Result<Answer, ExchangeError>;

pub struct RuntimeApi {
    pub identity: Identity,
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
pub struct State {
    /// The runtime's open request for an event.
    asking: Option<oneshot::Sender<Response<Bytes>>>,
    has_asked: bool,
    /// The id of the call that has not been answered.
    running: Option<(String, oneshot::Sender<Outcome>)>,
    last_deadline: Option<Instant>,
    failure: Option<Failure>,
    pub extensions: Extensions,
}

impl RuntimeApi {
    pub fn new(identity: Identity) -> Self {
        Self {
            identity,
            state: Mutex::default(),
            changed: Notify::new(),
        }
    }

    pub fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let outcome = change(&mut self.state.lock());
        self.changed.notify_waiters();
        outcome
    }

    /// Asks after each change, until there is an answer.
    pub async fn until<T>(&self, mut ask: impl FnMut(&mut State) -> Option<T>) -> T {
        loop {
            let changed = pin!(self.changed.notified());
            if let Some(answer) = ask(&mut self.state.lock()) {
                return answer;
            }
            changed.await;
        }
    }

    pub async fn ready(&self) -> Result<(), Failure> {
        self.until(|state| match &state.failure {
            Some(failure) => Some(Err(failure.clone())),
            None => (state.has_asked && state.extensions.obstacle().is_none()).then_some(Ok(())),
        })
        .await
    }

    /// What keeps it from being ready.
    pub fn obstacle(&self) -> String {
        let of_extensions = self.state.lock().extensions.obstacle();
        of_extensions
            .unwrap_or("its runtime did not ask AWS_LAMBDA_RUNTIME_API for an event".into())
    }

    /// Gives the runtime an event, as soon as it asks for one. An error means that it has not got it.
    pub async fn deliver(
        &self,
        head: &RequestHead<'_>,
        event: Response<Bytes>,
    ) -> Result<oneshot::Receiver<Outcome>, String> {
        let left = head.deadline.duration_since(SystemTime::now());
        let (now, mut event) = (Instant::now(), Some(event));
        let given = self.until(|state| {
            if let Some(failure) = &state.failure {
                return Some(Err(failure.summary.clone()));
            }
            if let Err(unsent) = state.asking.take()?.send(event.take()?) {
                event = Some(unsent);
                return None;
            }
            let (sender, outcome) = oneshot::channel();
            state.running = Some((head.id.to_owned(), sender));
            state.last_deadline = Some(now + left.clone().unwrap_or_default());
            state.extensions.announce(Subscription::Invoke, || {
                json!({
                    "eventType": "INVOKE",
                    "deadlineMs": unix_millis(head.deadline),
                    "requestId": head.id,
                    "invokedFunctionArn": self.identity.arn,
                })
            });
            Some(Ok(outcome))
        });
        let given = timeout(TIME_TO_ASK_AGAIN, given).await;
        self.changed.notify_waiters();
        given.unwrap_or_else(|_| Err("its runtime did not ask for another event".into()))
    }

    /// Whether the runtime and its extensions all ask for another event by the last call's deadline.
    pub async fn finished(&self) -> bool {
        let deadline = self.state.lock().last_deadline.unwrap_or_else(Instant::now);
        let is_fit = self.until(|state| match state.failure {
            Some(_) => Some(false),
            None => (state.asking.is_some() && state.extensions.are_waiting()).then_some(true),
        });
        timeout_at(deadline, is_fit).await.unwrap_or(false)
    }

    /// Tells the extensions, and waits for those that have asked to be told.
    pub async fn shut_down(&self, within: Duration) {
        self.change(|state| {
            state.extensions.announce(Subscription::Shutdown, || {
                json!({
                    "eventType": "SHUTDOWN",
                    "shutdownReason": "spindown",
                    "deadlineMs": unix_millis(SystemTime::now() + within),
                })
            })
        });
        let done = self.until(|state| state.extensions.have_shut_down().then_some(()));
        let _ = timeout(within, done).await;
    }
}

impl State {
    /// A later request takes the place of an earlier one, whose client has probably given up.
    pub fn ask(&mut self) -> oneshot::Receiver<Response<Bytes>> {
        self.end_call("its runtime asked for the next event without answering this one");
        let (sender, event) = oneshot::channel();
        (self.asking, self.has_asked) = (Some(sender), true);
        event
    }

    pub fn has_asked(&self) -> bool {
        self.has_asked
    }

    /// `None` unless this is the call that waits for its answer.
    pub fn answer(&mut self, id: &str) -> Option<oneshot::Sender<Outcome>> {
        let running = self.running.take_if(|(own, _)| own == id);
        if running.is_none() {
            self.end_call("its runtime answered with another request's id");
        }
        running.map(|(_, outcome)| outcome)
    }

    /// The first failure is the one that counts.
    pub fn fail(&mut self, summary: String, detail: Box<Detail>) {
        self.end_call(&summary);
        self.failure.get_or_insert(Failure { summary, detail });
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    fn end_call(&mut self, cause: &str) {
        if let Some((_, outcome)) = self.running.take() {
            let _ = outcome.send(Err(broke_protocol(cause)));
        }
    }
}
