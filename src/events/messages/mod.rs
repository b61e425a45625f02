//! Message triggers: takes from a broker what the function has room for.
//! See `docs/timers-and-messages.md`.

mod broker;
mod delivery;
mod nats;

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::Result;
use futures_util::StreamExt;
use tokio::time::sleep;

pub use self::{
    broker::Broker,
    nats::{Nats, NatsUrl},
};
use self::{broker::Subscription, delivery::Delivery};
use super::{
    Context,
    triggers::{Definition, SharedStatus},
    window::Window,
};
use crate::model::Trigger;

/// How many messages of one trigger may be in the server at once.
const MOST_IN_FLIGHT: usize = 128;
/// The wait before a broker that failed is asked again.
const RESUBSCRIBE_DELAY: Duration = Duration::from_secs(1);

struct Consumer {
    context: Context,
    broker: Arc<dyn Broker>,
    status: SharedStatus,
    window: Arc<Window>,
}

pub async fn run(
    context: Context,
    broker: Arc<dyn Broker>,
    mut definition: Definition,
    status: SharedStatus,
) {
    let consumer = Consumer {
        context,
        broker,
        status,
        window: Window::new(MOST_IN_FLIGHT),
    };
    let mut trigger = definition.borrow_and_update().clone();
    loop {
        let closed = tokio::select! {
            changed = definition.changed() => changed.is_err(),
            never = consumer.consume(&trigger) => match never {},
        };
        let next = definition.borrow_and_update().clone();
        let deleted = consumer.context.catalog.trigger(trigger.id).is_err();
        if (deleted || next.source != trigger.source)
            && let Err(cause) = consumer.broker.unsubscribe(&trigger).await
        {
            let trigger = trigger.id;
            tracing::warn!(%trigger, %cause, "the broker may still have a trigger's old consumer");
        }
        if closed || deleted {
            return;
        }
        trigger = next;
    }
}

impl Consumer {
    async fn consume(&self, trigger: &Arc<Trigger>) -> Infallible {
        loop {
            let outcome = async {
                let subscription = self.broker.subscribe(trigger).await?;
                self.report(trigger, None);
                while self.pull(trigger, &subscription).await? {}
                anyhow::Ok(())
            };
            // A pull that finds nothing may have lost its consumer, so that too starts afresh.
            if let Err(cause) = outcome.await {
                self.report(trigger, Some(cause.to_string()));
                sleep(RESUBSCRIBE_DELAY).await;
            }
        }
    }

    /// Returns whether any message came.
    async fn pull(
        &self,
        trigger: &Arc<Trigger>,
        subscription: &Arc<dyn Subscription>,
    ) -> Result<bool> {
        let room = self.window.await_room().await;
        let (mut messages, mut any) = (subscription.pull(room).await?, false);
        while let Some(message) = messages.next().await.transpose()? {
            any = true;
            let delivery = Delivery {
                context: self.context.clone(),
                trigger: trigger.clone(),
                subscription: subscription.clone(),
                status: self.status.clone(),
                ticket: self.window.enter(),
                message,
            };
            self.context.tasks.spawn(delivery.run());
        }
        Ok(any)
    }

    /// Logs only changes, since an outage is reported every second.
    fn report(&self, trigger: &Trigger, error: Option<String>) {
        let mut status = self.status.lock();
        let trigger = trigger.id;
        match &error {
            Some(cause) if status.error != error => {
                tracing::warn!(%trigger, %cause, "a trigger cannot take messages");
            }
            None if !status.active => tracing::info!(%trigger, "a trigger is taking messages"),
            _ => {}
        }
        (status.active, status.error) = (error.is_none(), error);
    }
}
