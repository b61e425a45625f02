//! Watching the engine's events. See `docs/watches.md`.
//!
//! The engine is asked for all of them, and they are filtered here. Only that moves the position
//! past events that do not match, and shows whose container a network's event is about.

mod filter;
mod own;
mod wire;

use async_trait::async_trait;
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use jiff::Timestamp;

use self::{
    filter::{Filter, Kind},
    own::OwnObjects,
    wire::{Event, EventReader},
};
use super::{Docker, api, replies};
use crate::{DriverError, EngineEvent, Result, Watch, WatchSubject, Watched};

/// A position is the time of an event by the engine's clock, in nanoseconds since 1970.
type Nanos = u64;

/// To the engine, zero would mean "from now on".
const EARLIEST: Nanos = 1_000_000_000;

#[async_trait]
impl Watch for Docker {
    fn is_shared(&self) -> bool {
        false
    }

    async fn watch(
        &self,
        subject: &WatchSubject,
        position: Option<&str>,
    ) -> Result<BoxStream<'static, Result<Watched>>> {
        let filter = Filter::parse(subject)?;
        let position = position.map(|text| {
            let wrong = |_| DriverError::Invalid(format!("{text:?} is not a position of Docker's"));
            text.parse::<Nanos>().map_err(wrong)
        });
        let position = position.transpose()?;

        // A container that goes before this list is made has left events, which are read next.
        let mut own = OwnObjects::default();
        if filter.kind == Kind::Network {
            own.add_listed(replies::list_containers(&self.client, None).await?);
        }
        let now = self.clock().await?;
        let after = position.map_or(now, |position| position.min(now));
        if !self.read_past(after, now, &mut own).await? && position.is_some() {
            tracing::warn!(
                kind = subject.kind,
                filter = ?subject.filter,
                "a watch may have missed events: Docker restarted, or had more than the 256 it keeps"
            );
        }

        let follower = Follower {
            events: EventReader::open(&self.client, after, None),
            skipping_to: Some(after),
            filter,
            own,
        };
        let start = Watched {
            position: after.to_string(),
            event: None,
        };
        let rest = stream::try_unfold(follower, async |mut follower| {
            Ok(Some((follower.next().await?, follower)))
        });
        Ok(stream::iter([Ok(start)]).chain(rest).boxed())
    }
}

impl Docker {
    /// The engine's clock is not the server's if it runs in a virtual machine.
    async fn clock(&self) -> Result<Nanos> {
        let now = replies::system_time(&self.client).await?;
        let now = now.unwrap_or_else(Timestamp::now).as_nanosecond();
        Ok(Nanos::try_from(now).unwrap_or(EARLIEST))
    }

    /// Reads the events that the engine still has, and says whether they reach back to `position`.
    /// It also shows that the engine gives its events, which a stream shows only at the next one.
    async fn read_past(&self, position: Nanos, now: Nanos, own: &mut OwnObjects) -> Result<bool> {
        // Podman keeps its events in a log, which may be long.
        let mut reaches_back = self.engine.is_podman;
        let since = if reaches_back { position } else { EARLIEST };
        let mut past = EventReader::open(&self.client, since, Some(now));
        let reading = async {
            while let Some(event) = past.next().await? {
                match event.time <= position {
                    true => reaches_back = true,
                    false => own.learn(&event),
                }
            }
            Ok(())
        };
        api::call("events", api::QUERY_LIMIT, reading).await?;
        Ok(reaches_back)
    }
}

struct Follower {
    events: EventReader,
    /// The engine repeats the event at the position. It can send one a little out of order, so
    /// times are compared only until then.
    skipping_to: Option<Nanos>,
    filter: Filter,
    own: OwnObjects,
}

impl Follower {
    async fn next(&mut self) -> Result<Watched> {
        loop {
            let event = self.next_event().await?;
            let is_own = self.own.follow(&event);
            let is_old = self.skipping_to.is_some_and(|to| event.time <= to);
            self.skipping_to.take_if(|to| event.time >= *to);
            if is_old {
                continue;
            }
            let position = event.time.to_string();
            let event = (!is_own && self.filter.matches(&event)).then(|| EngineEvent {
                action: event.verb().to_owned(),
                name: event.name().to_owned(),
                body: event.json,
            });
            return Ok(Watched { position, event });
        }
    }

    async fn next_event(&mut self) -> Result<Event> {
        let cause = match self.events.next().await {
            Ok(Some(event)) => return Ok(event),
            Ok(None) => "it closed the connection".to_owned(),
            Err(error) => api::root_cause(&error),
        };
        Err(DriverError::Unreachable(format!(
            "Docker's events broke off: {cause}"
        )))
    }
}
