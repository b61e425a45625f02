//! Lists of calls, and what they can be narrowed by.

use std::{collections::BTreeMap, fmt::Display};

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{
    api::{Api, extract::given, paging::Paging},
    http_error::HttpError,
    model::{
        Call, CallFilter, CallStatus, Id, Time, parse_http_statuses, parse_moment, parse_statuses,
    },
    store::{Cursor, Found},
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Selection {
    /// Only calls with one of these statuses, as in `error,timeout`. `failed` stands for `error`,
    /// `timeout` and `lost`. With `running`, every call that is running or waits for a container
    /// is listed.
    status: Option<String>,
    /// Only calls that the function answered with one of these, as in `404,5xx`.
    http_status: Option<String>,
    /// Only calls that have this text in their log or their error, in upper or lower case.
    text: Option<String>,
    /// Only calls created then or later: `2h` for two hours ago, a date in UTC, or RFC 3339.
    since: Option<String>,
    /// Only calls created before then.
    until: Option<String>,
    /// Only calls created after this Unix time, in seconds.
    from_time: Option<String>,
    /// Only calls created before this Unix time, in seconds.
    to_time: Option<String>,
    /// Lists calls in the order in which they ended, oldest first: after `start`, after `now`,
    /// or after the `next_cursor` that every such reply has.
    ended_after: Option<String>,
}

// A client reads the calls as a type of its own, from a server that may be older.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(bound = "")]
pub struct CallPage<Item = Call> {
    /// Present when the page is full or not complete, so the last page may be empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_cursor: Option<String>,
    #[schema(value_type = Vec<Call>)]
    pub items: Vec<Item>,
    /// False if the search ran out of time before the page was full. `next_cursor` goes on with it.
    pub complete: Option<bool>,
    /// If it is not complete, when the last call that it looked at was created.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub searched_to: Option<Time>,
    /// In a search for `text`, the first line that has it, by call id.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schema(value_type = BTreeMap<String, String>)]
    pub lines: BTreeMap<Id, String>,
}

/// Reads a query parameter, and names it if it is refused.
pub fn parameter<T, E: Display>(
    name: &str,
    value: &Option<String>,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<Option<T>, HttpError> {
    let read = given(value).map(parse).transpose();
    read.map_err(|cause| HttpError::bad_request(format!("Invalid {name}: {cause}")))
}

pub fn moment(name: &str, value: &Option<String>) -> Result<Option<Time>, HttpError> {
    parameter(name, value, |text| {
        parse_moment(text, Time::now(), &TimeZone::UTC)
    })
}

fn epoch_time(name: &str, seconds: &Option<String>) -> Result<Option<Time>, HttpError> {
    let parse = |text: &str| match text.parse::<i64>() {
        Ok(seconds) => Ok(Time(seconds.saturating_mul(1000))),
        Err(_) => Err(HttpError::bad_request(format!(
            "{name} is not an epoch time"
        ))),
    };
    given(seconds).map(parse).transpose()
}

/// `whose` names the function or the apps.
pub async fn list(
    api: &Api,
    whose: CallFilter,
    selection: Selection,
    paging: Paging,
) -> Result<CallPage, HttpError> {
    let from_time = epoch_time("from_time", &selection.from_time)?;
    let to_time = epoch_time("to_time", &selection.to_time)?;
    let (since, until) = (
        moment("since", &selection.since)?,
        moment("until", &selection.until)?,
    );
    if since.zip(until).is_some_and(|(since, until)| since > until) {
        return Err(HttpError::bad_request("since is later than until"));
    }
    let point = given(&selection.ended_after);
    if point.is_some() && (from_time.or(to_time).is_some() || paging.cursor.is_some()) {
        return Err(HttpError::bad_request(
            "ended_after cannot be combined with cursor, from_time or to_time",
        ));
    }
    let before = paging.cursor.as_deref().map(str::parse).transpose();
    let statuses = parameter("status", &selection.status, parse_statuses)?;
    let codes = parameter("http_status", &selection.http_status, parse_http_statuses)?;
    let filter = CallFilter {
        before: before.map_err(|_| Paging::invalid_cursor())?,
        created_after: from_time.max(since.map(|time| Time(time.0 - 1))),
        created_before: to_time.into_iter().chain(until).min(),
        statuses: statuses.unwrap_or_default(),
        http_statuses: codes.unwrap_or_default(),
        text: parameter("text", &selection.text, str::parse)?,
        ..whose
    };
    if let Some(point) = point {
        let (found, next) = follow(api, filter, point, paging.per_page).await?;
        return Ok(CallPage::new(found, Some(next.to_string())));
    }
    let found = newest(api, filter, paging.per_page).await?;
    let last = found.calls.get(paging.per_page - 1).map(|call| call.id);
    let next = found.stopped_at.or(last).map(Paging::cursor_after);
    Ok(CallPage::new(found, next))
}

async fn newest(api: &Api, mut filter: CallFilter, limit: usize) -> Result<Found, HttpError> {
    let journal = api.store.journal();
    if !filter.statuses.contains(&CallStatus::Running) {
        return Ok(journal.list(filter, limit).await?);
    }
    // First, so that a call which ends meanwhile is not missed.
    let mut found = api
        .invoker
        .running()
        .list(&filter, limit, &api.catalog)
        .await;
    // Of other nodes' running calls, the journal has the detached ones.
    if api.store.shared().is_none() {
        (filter.statuses).retain(|status| *status != CallStatus::Running);
    }
    if !filter.statuses.is_empty() {
        found.join(journal.list(filter, limit).await?, limit);
    }
    Ok(found)
}

async fn follow(
    api: &Api,
    filter: CallFilter,
    point: &str,
    limit: usize,
) -> Result<(Found, Cursor), HttpError> {
    let journal = api.store.journal();
    let cursor = match point {
        "now" => return Ok((Found::default(), journal.end().await?)),
        "start" => Cursor::default(),
        _ => point.parse().map_err(|_| {
            HttpError::bad_request(
                "ended_after must be start, now, or the next_cursor of such a request",
            )
        })?,
    };
    Ok(journal.follow(filter, cursor, limit).await?)
}

impl CallPage {
    fn new(found: Found, next_cursor: Option<String>) -> Self {
        Self {
            next_cursor,
            items: found.calls,
            complete: Some(found.stopped_at.is_none()),
            searched_to: (found.stopped_at).map(|id| Time(id.unix_millis().cast_signed())),
            lines: found.lines,
        }
    }
}
