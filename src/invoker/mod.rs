//! The one way to make a call. Whatever caused it, it leaves the same record.

mod deferrable;
mod errors;
mod recorder;
mod upload;

use std::sync::Arc;

use agent::{BoxError, Reply, ReplyBody};
use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use http_body::Body;
use http_body_util::BodyExt;
use tokio::sync::oneshot;

pub use self::deferrable::is_refusal;
use self::{recorder::Recorder, upload::Upload};
use crate::{
    catalog::Target,
    http_error::HttpError,
    model::{CallKind, Id},
    store::Store,
};

#[derive(Clone)]
pub struct Invoker {
    store: Store,
}

pub struct Invocation<B> {
    pub id: Id,
    pub target: Arc<Target>,
    pub trigger_id: Option<Id>,
    /// As the function is to get them.
    pub headers: HeaderMap,
    pub body: B,
}

/// The bounds on a request's body, under one name.
pub trait RequestBody: Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static {}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static> RequestBody for B {}

impl Invoker {
    pub fn new(store: Store) -> Self {
        Self { store }
    }

    /// Ask before making a call: one that cannot be recorded should not run.
    pub fn admit(&self) -> Result<(), HttpError> {
        if self.store.can_record() {
            return Ok(());
        }
        let message =
            "Calls are refused while their records cannot be written: check the database's disk";
        Err(HttpError::new(StatusCode::SERVICE_UNAVAILABLE, message))
    }

    /// The reply cannot be read to its end before the call's record is committed.
    pub async fn call(
        &self,
        mut invocation: Invocation<impl RequestBody>,
        kind: CallKind,
    ) -> Result<Reply, HttpError> {
        let end = Recorder::new(self.store.clone(), &mut invocation, kind, None);
        let Invocation {
            id,
            target,
            headers,
            body,
            ..
        } = invocation;
        Ok(target
            .function
            .call(agent::Call {
                id: id.to_string().into(),
                headers,
                body,
                end,
            })
            .await?)
    }

    /// Returns once a container has taken the call and its body, and the call is recorded as running.
    /// It then runs to its end, and its reply is thrown away.
    pub async fn detach(
        &self,
        mut invocation: Invocation<impl RequestBody>,
    ) -> Result<(), HttpError> {
        let (on_placed, placed) = oneshot::channel();
        let end = Recorder::new(
            self.store.clone(),
            &mut invocation,
            CallKind::Detached,
            Some(on_placed),
        );
        let Invocation {
            id,
            target,
            headers,
            body,
            ..
        } = invocation;
        let (body, uploaded) = Upload::new(body);
        let call = agent::Call {
            id: id.to_string().into(),
            headers,
            body,
            end,
        };
        let task =
            tokio::spawn(async move { Ok(discard(target.function.call(call).await?.body).await?) });
        if placed.await.is_ok() && uploaded.await.is_ok() {
            return Ok(());
        }
        task.await.map_err(HttpError::internal)?
    }
}

/// Reads a reply to its end, and so until its call is recorded.
pub async fn discard(mut body: ReplyBody) -> Result<(), agent::CallError> {
    while body.frame().await.transpose()?.is_some() {}
    Ok(())
}
