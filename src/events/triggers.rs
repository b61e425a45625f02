//! Keeps one task running for each cron, message and watch trigger, and shows how each is doing.

use std::{collections::HashMap, ops::Deref, sync::Arc};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use utoipa::ToSchema;

use crate::{
    invoker::OnPlaced,
    model::{Id, Time, Trigger},
};

/// How a cron, message or watch trigger has done since the server started.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct TriggerStatus {
    /// Whether it can make calls. If not, `error` says why.
    pub active: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// A timer's next tick.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_run: Option<Time>,
    /// When it last began a call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_run: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_call_id: Option<Id>,
    /// How many of a timer's ticks came while its previous call was running.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skipped: Option<u64>,
    /// True if another node does the watching, and so has the watch's real status.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub standing_by: Option<bool>,
}

impl TriggerStatus {
    /// A `fault` is something outside the trigger's task that keeps it from making calls.
    pub(super) fn with_fault(mut self, fault: Option<String>) -> Self {
        self.active &= fault.is_none();
        self.error = fault.or(self.error);
        if !self.active {
            self.error.get_or_insert_with(|| "connecting".into());
        }
        self
    }
}

pub type SharedStatus = Arc<Mutex<TriggerStatus>>;

pub fn note_run(status: &SharedStatus, call_id: Id) {
    let mut status = status.lock();
    let began = Time(call_id.unix_millis().cast_signed());
    (status.last_run, status.last_call_id) = (Some(began), Some(call_id));
}

/// Shows in a trigger's status why one of its calls is held up, until it is dropped.
pub struct Holdup<'a> {
    trigger: Id,
    status: &'a SharedStatus,
    shown: Option<String>,
}

impl<'a> Holdup<'a> {
    pub fn new(trigger: Id, status: &'a SharedStatus) -> Self {
        Self {
            trigger,
            status,
            shown: None,
        }
    }

    /// Logs only the first cause, since it is given again at each attempt.
    pub fn show(&mut self, cause: String) {
        if self.shown.is_none() {
            tracing::warn!(trigger = %self.trigger, "{cause}");
        }
        self.status.lock().error = Some(self.shown.insert(cause).clone());
    }

    /// Takes it away as soon as a container has the call, which may then run for long.
    pub fn until_placed(&self) -> Option<OnPlaced> {
        let (status, shown) = (self.status.clone(), self.shown.clone()?);
        Some(Box::new(move |_| withdraw(&status, &shown)))
    }
}

fn withdraw(status: &SharedStatus, shown: &str) {
    status.lock().error.take_if(|error| error == shown);
}

impl Drop for Holdup<'_> {
    fn drop(&mut self) {
        if let Some(shown) = &self.shown {
            withdraw(self.status, shown);
        }
    }
}

/// A trigger whose kind is known, so that its options need no match.
pub struct TriggerOf<O> {
    pub common: Arc<Trigger>,
    pub options: O,
}

impl<O> Deref for TriggerOf<O> {
    type Target = Trigger;

    fn deref(&self) -> &Trigger {
        &self.common
    }
}

/// A task's view of its trigger. It closes when the trigger is deleted or the server drains.
pub type Definition<O> = watch::Receiver<Arc<TriggerOf<O>>>;

/// The tasks of one kind of trigger.
#[derive(Clone, Default)]
pub struct TriggerTasks<O>(Arc<Mutex<HashMap<Id, Entry<O>>>>);

struct Entry<O> {
    definition: watch::Sender<Arc<TriggerOf<O>>>,
    status: SharedStatus,
}

impl<O: Clone> TriggerTasks<O> {
    /// Inactive until the trigger's task has started.
    pub fn status(&self, id: Id) -> TriggerStatus {
        let entries = self.0.lock();
        let status = entries.get(&id).map(|entry| entry.status.lock().clone());
        status.unwrap_or_default()
    }

    /// Tells `start` of each new trigger, and the tasks of the others what has become of theirs.
    pub fn reconcile(
        &self,
        wanted: Vec<(&Arc<Trigger>, &O)>,
        start: impl Fn(Definition<O>, SharedStatus),
    ) {
        let mut entries = self.0.lock();
        let mut old = std::mem::take(&mut *entries);
        for (trigger, options) in wanted {
            let current = || {
                let (common, options) = (trigger.clone(), options.clone());
                Arc::new(TriggerOf { common, options })
            };
            let entry = old.remove(&trigger.id).unwrap_or_else(|| {
                let (definition, receiver) = watch::channel(current());
                let status = SharedStatus::default();
                start(receiver, status.clone());
                Entry { definition, status }
            });
            if !Arc::ptr_eq(&entry.definition.borrow().common, trigger) {
                entry.definition.send_replace(current());
            }
            entries.insert(trigger.id, entry);
        }
    }
}
