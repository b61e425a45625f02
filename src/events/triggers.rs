//! Keeps one task running for each cron and message trigger, and shows how each is doing.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::watch;
use utoipa::ToSchema;

use super::Context;
use crate::model::{Id, Time, Trigger};

/// Tells the function the name of the trigger that called it.
pub const TRIGGER_NAME: &str = "fn-trigger-name";

/// How a cron or message trigger has done since the server started.
#[derive(Clone, Debug, Default, Serialize, ToSchema)]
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
}

pub type SharedStatus = Arc<Mutex<TriggerStatus>>;

/// A task's view of its trigger. It closes when the trigger is deleted or the server drains.
pub type Definition = watch::Receiver<Arc<Trigger>>;

#[derive(Clone, Default)]
pub struct Triggers(Arc<Mutex<HashMap<Id, Entry>>>);

struct Entry {
    definition: watch::Sender<Arc<Trigger>>,
    status: SharedStatus,
}

impl Triggers {
    /// Follows the catalog until the server drains. `start` is told of each new trigger.
    pub async fn follow(self, context: Context, start: impl Fn(Definition, SharedStatus)) {
        let mut changes = context.catalog.changes();
        while !context.draining.is_cancelled() {
            self.reconcile(context.catalog.event_triggers(), &start);
            let changed = context.draining.run_until_cancelled(changes.changed());
            changed.await;
        }
        self.0.lock().clear();
    }

    /// `None` until the trigger's task has started.
    pub fn status(&self, id: Id) -> Option<TriggerStatus> {
        Some(self.0.lock().get(&id)?.status.lock().clone())
    }

    fn reconcile(&self, wanted: Vec<Arc<Trigger>>, start: impl Fn(Definition, SharedStatus)) {
        let mut entries = self.0.lock();
        let mut old = std::mem::take(&mut *entries);
        for trigger in wanted {
            let entry = old.remove(&trigger.id).unwrap_or_else(|| {
                let (definition, receiver) = watch::channel(trigger.clone());
                let status = SharedStatus::default();
                start(receiver, status.clone());
                Entry { definition, status }
            });
            if !Arc::ptr_eq(&entry.definition.borrow(), &trigger) {
                entry.definition.send_replace(trigger.clone());
            }
            entries.insert(trigger.id, entry);
        }
    }
}
