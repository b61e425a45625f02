//! Reads `/events`. bollard would fail the whole stream at a type of event that it does not know,
//! and puts no bound on a line.

use std::collections::HashMap;

use bollard::errors::Error;
use bytes::Bytes;
use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use serde::Deserialize;

use super::Nanos;
use crate::docker::replies;

/// An event is a few hundred bytes and its container's labels.
const MAX_EVENT_BYTES: usize = 1 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Event {
    #[serde(rename = "Type")]
    pub kind: String,
    /// Some have details after a colon, as `health_status: healthy` does.
    pub action: String,
    pub actor: Actor,
    #[serde(rename = "timeNano")]
    pub time: Nanos,
    /// As the engine sent it.
    #[serde(skip)]
    pub json: Vec<u8>,
}

#[derive(Deserialize)]
pub(super) struct Actor {
    #[serde(rename = "ID", default)]
    pub id: String,
    #[serde(rename = "Attributes")]
    attributes: Option<HashMap<String, String>>,
}

impl Event {
    pub fn parse(json: Vec<u8>) -> serde_json::Result<Self> {
        let event: Self = serde_json::from_slice(&json)?;
        Ok(Self { json, ..event })
    }

    /// A container's labels are among them.
    pub fn attribute(&self, name: &str) -> Option<&str> {
        Some(self.actor.attributes.as_ref()?.get(name)?)
    }

    /// The action, without its details.
    pub fn verb(&self) -> &str {
        self.action.split(':').next().unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        // Only the id of a pull or a push has the tag.
        match self.kind == "image" && !self.actor.id.starts_with("sha256:") {
            true => &self.actor.id,
            false => self.attribute("name").unwrap_or(&self.actor.id),
        }
    }
}

pub(super) struct EventReader {
    body: BoxStream<'static, Result<Bytes, Error>>,
    unread: Bytes,
}

impl EventReader {
    /// Both times are inclusive. Nothing is sent until the first event is asked for.
    pub fn open(client: &bollard::Docker, since: Nanos, until: Option<Nanos>) -> Self {
        let seconds = |time: Nanos| format!("{}.{:09}", time / 1_000_000_000, time % 1_000_000_000);
        let until = until.map(|time| format!("&until={}", seconds(time)));
        let (since, until) = (seconds(since), until.unwrap_or_default());
        let body = match replies::redirect(client, &format!("/events?since={since}{until}"), None) {
            // This call returns its reply as a stream of bytes.
            Ok(redirected) => redirected.export_image("events").boxed(),
            Err(error) => stream::iter([Err(error)]).boxed(),
        };
        Self {
            body,
            unread: Bytes::new(),
        }
    }

    /// An event that cannot be read is passed over, since it would come again after every resume.
    pub async fn next(&mut self) -> Result<Option<Event>, Error> {
        while let Some(line) = self.next_line().await? {
            if line.len() > MAX_EVENT_BYTES {
                tracing::warn!("passed over an event of Docker's that is larger than 1 MiB");
                continue;
            }
            match Event::parse(line) {
                Ok(event) => return Ok(Some(event)),
                Err(error) => tracing::warn!(%error, "passed over an unreadable event of Docker's"),
            }
        }
        Ok(None)
    }

    /// One that is too long is cut just past the limit.
    async fn next_line(&mut self) -> Result<Option<Vec<u8>>, Error> {
        let mut line = Vec::new();
        loop {
            let end = self.unread.iter().position(|&byte| byte == b'\n');
            let part = self.unread.split_to(end.unwrap_or(self.unread.len()));
            line.extend(part.iter().take(MAX_EVENT_BYTES + 1 - line.len()));
            if end.is_some() {
                self.unread = self.unread.slice(1..);
                return Ok(Some(line));
            }
            match self.body.try_next().await? {
                Some(bytes) => self.unread = bytes,
                None => return Ok(None),
            }
        }
    }
}

#[cfg(test)]
pub(super) fn example(kind: &str, action: &str, id: &str, attributes: serde_json::Value) -> Event {
    let actor = serde_json::json!({"ID": id, "Attributes": attributes});
    let event = serde_json::json!({"Type": kind, "Action": action, "Actor": actor, "timeNano": 7});
    Event::parse(event.to_string().into_bytes()).expect("it has every field")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn events_are_read_across_chunks_and_past_those_that_are_unreadable_or_too_large() {
        let line = |id: &str| {
            let event = example("pod", "create", id, serde_json::Value::Null);
            String::from_utf8(event.json).unwrap()
        };
        let large = line(&"x".repeat(2 * MAX_EVENT_BYTES));
        let lines = [&line("a"), &large, "{]", &line("b"), r#"{"Type":"#].join("\n");
        let chunks = lines.as_bytes().chunks(61).map(Bytes::copy_from_slice);
        let mut reader = EventReader {
            body: stream::iter(chunks.map(Ok).collect::<Vec<_>>()).boxed(),
            unread: Bytes::new(),
        };
        for id in ["a", "b"] {
            let event = reader.next().await.unwrap().unwrap();
            assert_eq!(event.json, line(id).as_bytes());
        }
        assert!(reader.next().await.unwrap().is_none());
    }
}
