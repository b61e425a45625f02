//! Calls that no request waits for: the durable queue, timers and messages.

use crate::{catalog::Catalog, invoker::Invoker, store::Store};

pub struct EventsConfig {}

#[derive(Clone)]
pub struct Events;

impl Events {
    pub fn start(_: Catalog, _: Invoker, _: Store, _: EventsConfig) -> Self {
        Self
    }

    /// Makes no new calls from now on.
    pub fn drain(&self) {}

    /// After the agent has stopped: settles what its last calls left open.
    pub async fn stop(&self) {}
}
