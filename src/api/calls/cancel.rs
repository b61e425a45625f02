//! Ending a call on request.

use std::time::Duration;

use axum::extract::State;
use tokio::time::{Instant, sleep, timeout};

use super::{NOT_FOUND, record};
use crate::{
    api::{
        Api,
        extract::{Json, PathId},
    },
    error::Error,
    http_error::{ErrorBody, HttpError},
    model::{AsyncState, Call, CallStatus, Id, Refusal},
};

/// A call ends at once, so this is the wait for its record.
const PATIENCE: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(5);
const PAUSE_AMONG_NODES: Duration = Duration::from_millis(100);
/// A synchronous call on another node has no record yet, so only time tells that there is none.
const SEARCH_AMONG_NODES: Duration = Duration::from_millis(1500);

/// Cancel a call that is running or waiting
///
/// The id of an async call cancels whichever attempt is running, and all that would follow.
#[utoipa::path(
    post, path = "/v2/calls/{call_id}/cancel", tag = "calls",
    params(("call_id" = Id, Path)),
    responses(
        (status = 200, description = "The record, whose status is `cancelled`", body = Call),
        (status = 404, description = "No such call", body = ErrorBody),
        (status = 409, description = "The call has ended in another way", body = ErrorBody),
    ),
)]
pub async fn cancel_call(
    State(api): State<Api>,
    PathId(id): PathId,
) -> Result<Json<Call>, HttpError> {
    let late = "The call was told to end, but its end is not on record yet. Ask again";
    let last = timeout(PATIENCE, end(&api, id)).await;
    let last = last.map_err(|_| Error::Unavailable(late.into()))??;
    let call = record(&api, None, last).await?.ok_or(NOT_FOUND)?;
    if call.status != CallStatus::Cancelled {
        let status = serde_json::json!(call.status);
        let cause = format!("The call has ended already, with the status {status}");
        return Err(Refusal::conflict(cause).into());
    }
    Ok(Json(call))
}

/// Returns the id of the call's last record, once nothing more of it can run.
async fn end(api: &Api, id: Id) -> Result<Id, Error> {
    let (queue, began) = (&api.events.queue, Instant::now());
    loop {
        // An async call can be between two of these states for a moment, and so is looked at again.
        let stored = queue.find(id).await?;
        let attempt = stored.as_ref().map_or(id, |call| call.attempt_id());
        let running = api.invoker.running().get(attempt);
        let state = stored.map(|call| call.state);
        if let (Some(shared), None) = (api.store.shared(), &running)
            && state != Some(AsyncState::Queued)
        {
            let has_ended = match api.store.journal().get(attempt).await? {
                Some(record) => record.status != CallStatus::Running,
                None => began.elapsed() > SEARCH_AMONG_NODES,
            };
            if state == Some(AsyncState::Running) || !has_ended {
                shared.ask_to_cancel(attempt).await?;
                sleep(PAUSE_AMONG_NODES).await;
                continue;
            }
        }
        match (running, state) {
            (Some(running), _) => running.cancel(),
            (None, Some(AsyncState::Queued)) => queue.cancel_if_queued(id).await?,
            (None, Some(AsyncState::Running)) => {}
            (None, Some(AsyncState::Succeeded | AsyncState::Dead) | None) => return Ok(attempt),
        }
        sleep(PAUSE).await;
    }
}
