//! Follows the changes to a kind of object. A position is a resource version.

mod subject;

use std::time::Duration;

use async_trait::async_trait;
use bytes::BytesMut;
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use http::StatusCode;
use http_body_util::BodyExt;
use kube::client::Body;
use serde_json::Value;
use tokio::time::{Instant, timeout};

use self::subject::{RESYNCED, Subject};
use super::{
    Kubernetes,
    api::{Answer, Api, ApiError, items, text, unreachable, with_query},
};
use crate::{DriverError, EngineEvent, Result, Watch, WatchSubject, Watched};

/// So that another engine's position is not taken for one.
const POSITION_PREFIX: &str = "version:";
/// The API is asked to end each request after this long, so that a dead connection shows.
const RENEWAL: Duration = Duration::from_secs(90);
const LONGEST_SILENCE: Duration = Duration::from_secs(105);
/// A request that ends sooner was not renewed but cut.
const SHORTEST_REQUEST: Duration = Duration::from_secs(5);
const MAX_EVENT_BYTES: usize = 8 << 20;
const ACTION: &str = "watch the objects";

#[async_trait]
impl Watch for Kubernetes {
    fn is_shared(&self) -> bool {
        true
    }

    async fn watch(
        &self,
        subject: &WatchSubject,
        position: Option<&str>,
    ) -> Result<BoxStream<'static, Result<Watched>>> {
        let api = self.node.api.clone();
        let subject = Subject::resolve(&api, subject).await?;
        let one = [&subject.selectors()[..], &[("limit", "1")]].concat();
        let list = with_query(&subject.path, &one);
        let now = version_of(&api.get("list the objects", &list).await?)?;
        let given = position.and_then(|it| it.strip_prefix(POSITION_PREFIX)?.parse().ok());
        // A later one is another cluster's, or this one's from before a restore.
        let version = given.filter(|it| (1..=now).contains(it)).unwrap_or(now);
        let follower = Follower {
            api,
            subject,
            version,
        };
        // Now, so that a lack of permission is this call's error.
        let source = follower.open().await?;
        let first = stream::iter([Ok(follower.watched(None))]);
        let rest = stream::try_unfold(
            (follower, source),
            |(mut follower, mut source)| async move {
                let watched = follower.next(&mut source).await?;
                Ok(Some((watched, (follower, source))))
            },
        );
        Ok(first.chain(rest).boxed())
    }
}

struct Follower {
    api: Api,
    subject: Subject,
    /// Everything up to here has been reported.
    version: u64,
}

enum Source {
    Changes(Lines),
    /// The history since the position is gone, so the objects themselves are read.
    Objects(Page),
}

struct Page {
    /// Those that have changed since the position, and have yet to be reported.
    changed: Vec<Value>,
    /// What fetches the next page, or empty after the last.
    after: String,
    version: u64,
}

impl Follower {
    fn watched(&self, event: Option<EngineEvent>) -> Watched {
        let position = format!("{POSITION_PREFIX}{}", self.version);
        Watched { position, event }
    }

    async fn next(&mut self, source: &mut Source) -> Result<Watched> {
        loop {
            match source {
                Source::Changes(lines) => match lines.next().await? {
                    Some(change) if change["type"] == "ERROR" => {
                        let report = &change["object"];
                        let code = report["code"].as_u64().and_then(|it| it.try_into().ok());
                        let status = code.and_then(|code| StatusCode::from_u16(code).ok());
                        let status = status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
                        let refusal = ApiError::refusal(ACTION, status, report);
                        *source = self.or_objects(Err(refusal)).await?;
                    }
                    Some(change) => return self.report(change),
                    None => *source = self.open().await?,
                },
                // The position stays until the last, so a list that is cut short is read again.
                Source::Objects(page) => match page.changed.pop() {
                    Some(object) => return Ok(self.watched(self.subject.event(RESYNCED, object))),
                    None if page.after.is_empty() => {
                        self.version = page.version;
                        *source = self.open().await?;
                        return Ok(self.watched(None));
                    }
                    None => {
                        let after = std::mem::take(&mut page.after);
                        *source = self.page(&after).await?;
                    }
                },
            }
        }
    }

    fn report(&mut self, mut change: Value) -> Result<Watched> {
        self.version = version_of(&change["object"])?;
        let action = text(&change["type"]).to_lowercase();
        Ok(self.watched(match action.as_str() {
            "bookmark" => None,
            _ => self.subject.event(&action, change["object"].take()),
        }))
    }

    async fn open(&self) -> Result<Source> {
        let (version, seconds) = (self.version.to_string(), RENEWAL.as_secs().to_string());
        let watching = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", &version),
            ("timeoutSeconds", &seconds),
        ];
        let query = [&self.subject.selectors()[..], &watching].concat();
        let path = with_query(&self.subject.path, &query);
        self.or_objects(self.api.open(ACTION, &path).await).await
    }

    async fn or_objects(&self, changes: Answer<Body>) -> Result<Source> {
        match changes {
            Err(error) if error.is(StatusCode::GONE) => {
                tracing::warn!(
                    path = self.subject.path,
                    "Kubernetes no longer has the changes that a watch missed; reporting the \
                     objects that changed, but none that were deleted"
                );
                self.page("").await
            }
            changes => Ok(Source::Changes(Lines {
                body: changes?,
                unread: BytesMut::new(),
                opened: Instant::now(),
            })),
        }
    }

    async fn page(&self, after: &str) -> Result<Source> {
        let (path, selectors) = (&self.subject.path, self.subject.selectors());
        let list = self.api.page(path, &selectors, after).await?;
        let mut changed = Vec::new();
        for object in items(&list["items"]) {
            if version_of(object)? > self.version {
                // Items of a built-in kind lack these two, which a change always has.
                let mut object = object.clone();
                if object["kind"].is_null() {
                    object["apiVersion"] = list["apiVersion"].clone();
                    object["kind"] = text(&list["kind"]).trim_end_matches("List").into();
                }
                changed.push(object);
            }
        }
        Ok(Source::Objects(Page {
            changed,
            after: text(&list["metadata"]["continue"]).to_owned(),
            version: version_of(&list)?,
        }))
    }
}

/// Kubernetes' own kinds and custom ones all count upwards. An extension's API server need not.
fn version_of(object: &Value) -> Result<u64> {
    let version = text(&object["metadata"]["resourceVersion"]);
    version.parse().map_err(|_| {
        DriverError::Invalid(format!(
            "these objects cannot be watched, since their version, {version:.100?}, is not a number"
        ))
    })
}

/// A reply with a line of JSON for each change.
struct Lines {
    body: Body,
    unread: BytesMut,
    opened: Instant,
}

impl Lines {
    /// `None` when the request has run its time.
    async fn next(&mut self) -> Result<Option<Value>> {
        let lost = |cause| DriverError::Unreachable(format!("Kubernetes' watch {cause}"));
        let mut searched = 0;
        loop {
            if let Some(end) = self.unread[searched..].iter().position(|it| *it == b'\n') {
                let line = self.unread.split_to(searched + end + 1);
                return serde_json::from_slice(&line).map_err(|error| unreachable(&error));
            }
            searched = self.unread.len();
            if searched > MAX_EVENT_BYTES {
                return Err(lost(format!(
                    "sent an event of over {MAX_EVENT_BYTES} bytes"
                )));
            }
            let frame = timeout(LONGEST_SILENCE, self.body.frame()).await;
            match frame.map_err(|_| lost(format!("was silent for {LONGEST_SILENCE:?}")))? {
                Some(frame) => {
                    let frame = frame.map_err(|error| unreachable(&error))?;
                    (self.unread).extend_from_slice(&frame.into_data().unwrap_or_default());
                }
                None if self.opened.elapsed() >= SHORTEST_REQUEST => return Ok(None),
                None => return Err(lost("ended early".to_owned())),
            }
        }
    }
}
