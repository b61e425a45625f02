//! The calls that have not ended. Each costs one allocation, and is here until it is on record.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc};

use agent::{CallControl, SharedControl};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::broadcast::{self, error::RecvError};

use crate::{
    catalog::Catalog,
    model::{Call, CallFilter, Id, Time},
    store::Found,
};

#[derive(Default)]
pub struct RunningCalls(Mutex<BTreeMap<Id, Arc<RunningCall>>>);

pub struct RunningCall {
    id: Id,
    record: Mutex<Call>,
    control: CallControl,
}

/// Keeps a call in the list until it is dropped.
pub(super) struct Listing {
    list: Arc<RunningCalls>,
    call: Arc<RunningCall>,
}

impl RunningCalls {
    pub(super) fn enter(self: &Arc<Self>, record: Call) -> Listing {
        let call = Arc::new(RunningCall {
            id: record.id,
            record: Mutex::new(record),
            control: CallControl::default(),
        });
        self.0.lock().insert(call.id, call.clone());
        let list = self.clone();
        Listing { list, call }
    }

    pub fn get(&self, id: Id) -> Option<Arc<RunningCall>> {
        self.0.lock().get(&id).cloned()
    }

    /// For other nodes, which cannot reach these calls themselves.
    pub(super) async fn cancel_when_asked(self: Arc<Self>, mut asked: broadcast::Receiver<Id>) {
        loop {
            match asked.recv().await {
                Ok(id) => self.get(id).iter().for_each(|call| call.cancel()),
                // Whoever asked goes on asking.
                Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => return,
            }
        }
    }

    pub fn ids_and_triggers(&self) -> Vec<(Id, Option<Id>)> {
        let all: Vec<_> = self.0.lock().values().cloned().collect();
        (all.iter()
            .map(|call| (call.id, call.record.lock().trigger_id)))
        .collect()
    }

    /// Up to `limit` calls, newest first. Those of an app that has been deleted are left out.
    pub async fn list(&self, filter: &CallFilter, limit: usize, catalog: &Catalog) -> Found {
        let all: Vec<_> = self.0.lock().values().rev().cloned().collect();
        let mut found = Found::default();
        for call in all {
            if found.calls.len() == limit {
                break;
            }
            let record = call.record();
            if filter.admits(&record) && catalog.app(record.app_id).is_ok() {
                let log = || Ok::<_, Infallible>(Some(call.log(0)));
                let Ok(()) = found.add(record, filter.text.as_ref(), log);
                tokio::task::coop::consume_budget().await;
            }
        }
        found
    }
}

impl RunningCall {
    /// With the time that it has waited or run so far.
    pub fn record(&self) -> Call {
        let mut call = self.record.lock().clone();
        let since = |time: Time| (Time::now().0 - time.0).max(0).cast_unsigned() * 1000;
        match call.started_at {
            Some(started_at) => call.run_us = since(started_at),
            None => call.queue_us = since(call.created_at),
        }
        call
    }

    /// What it has written so far, from byte `offset` on.
    pub fn log(&self, offset: usize) -> Vec<u8> {
        self.control.log(&self.id.to_string(), offset)
    }

    pub fn cancel(&self) {
        self.control.cancel();
    }
}

impl AsRef<CallControl> for RunningCall {
    fn as_ref(&self) -> &CallControl {
        &self.control
    }
}

impl Listing {
    pub fn control(&self) -> SharedControl {
        self.call.clone()
    }

    pub fn record(&self) -> MutexGuard<'_, Call> {
        self.call.record.lock()
    }

    /// A copy to be completed and stored. Its texts are moved, which spares two allocations.
    pub fn take_record(&self) -> Call {
        let mut record = self.record();
        Call {
            method: record.method.take(),
            path: record.path.take(),
            ..record.clone()
        }
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        self.list.0.lock().remove(&self.call.id);
    }
}
