//! `/v2/triggers`.

use axum::extract::State;
use http::{HeaderMap, StatusCode, header, uri::Authority};
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    Api,
    extract::{BaseUrl, Json, PathId, Query, given},
    paging::{Page, Paging},
};
use crate::{
    access::Grant,
    catalog::{Selection, TriggerFilter},
    events::TriggerStatus,
    http_error::{ErrorBody, HttpError},
    model::{
        HTTP_ENDPOINT, Id, Trigger, TriggerInput, TriggerJson, User, host_name, requested_host,
    },
};

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(list_triggers, create_trigger))
        .routes(routes!(get_trigger, update_trigger, delete_trigger))
}

#[derive(Serialize, ToSchema)]
pub struct TriggerView {
    #[serde(flatten)]
    pub trigger: TriggerJson,
    /// Absent for an HTTP trigger.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<TriggerStatus>,
}

// Derived, it could not read annotations, whose text serde loses in a flattened struct.
impl<'de> Deserialize<'de> for TriggerView {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let json = Value::deserialize(from)?;
        Ok(Self {
            trigger: TriggerJson::deserialize(&json).map_err(de::Error::custom)?,
            status: Option::deserialize(&json["status"]).map_err(de::Error::custom)?,
        })
    }
}

fn with_status(api: &Api, trigger: &Trigger) -> TriggerView {
    let mut shown = TriggerJson::from(trigger.clone());
    shown.users.iter_mut().for_each(User::hide_password);
    TriggerView {
        trigger: shown,
        status: api.events.status(trigger),
    }
}

fn with_endpoint(api: &Api, trigger: &Trigger, BaseUrl(base): &BaseUrl) -> TriggerView {
    let mut view = with_status(api, trigger);
    // The app is missing only if it was deleted a moment ago.
    if trigger.http().is_some()
        && let Ok(app) = api.catalog.app(trigger.app_id)
    {
        let url = match trigger.host() {
            Some(host) => with_host(base, host) + &trigger.source,
            None => format!("{base}/t/{}{}", app.name, trigger.source),
        };
        view.trigger.annotations.add_computed(HTTP_ENDPOINT, &url);
    }
    view
}

/// The scheme of a base URL, and its host and port.
fn split_base(base: &str) -> (&str, &str) {
    let (scheme, rest) = base.split_once("://").unwrap_or(("http", base));
    (scheme, rest.split('/').next().unwrap_or(rest))
}

/// A host name is reached by the same scheme and port as the rest of the server.
fn with_host(base: &str, host: &str) -> String {
    let (scheme, authority) = split_base(base);
    let authority = authority.parse::<Authority>().ok();
    match authority.and_then(|authority| authority.port_u16()) {
        Some(port) => format!("{scheme}://{host}:{port}"),
        None => format!("{scheme}://{host}"),
    }
}

/// A trigger's host serves no management route, so it may not be a name that the operator uses.
pub(super) fn check_host(
    api: &Api,
    input: &TriggerInput,
    headers: &HeaderMap,
) -> Result<(), HttpError> {
    let Some(host) = given(&input.host).map(host_name).transpose()? else {
        return Ok(());
    };
    let is_it = |authority: &[u8]| requested_host(authority).is_some_and(|name| name == host);
    let public = api.public_url.as_deref().map(|url| split_base(url).1);
    let reason = if public.is_some_and(|public| is_it(public.as_bytes())) {
        "it is the host of FN_PUBLIC_LB_URL"
    } else if (headers.get(header::HOST)).is_some_and(|own| is_it(own.as_bytes())) {
        "this request came through it"
    } else {
        return Ok(());
    };
    Err(HttpError::bad_request(format!(
        "Invalid host: {host} would stop serving the management API, and {reason}"
    )))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Filter {
    /// An unknown app gives an empty list.
    #[param(value_type = Id)]
    app_id: Option<String>,
    /// Only this function's triggers.
    fn_id: Option<String>,
    /// Only the triggers with exactly this name.
    name: Option<String>,
}

/// List an app's triggers, by name
#[utoipa::path(
    get, path = "/v2/triggers", tag = "triggers",
    params(Filter, Paging),
    responses(
        (status = 200, description = "A page of triggers", body = Page<TriggerView>),
        (status = 400, description = "The request is not valid", body = ErrorBody),
    ),
)]
async fn list_triggers(
    State(api): State<Api>,
    Query(filter): Query<Filter>,
    paging: Paging,
    base: BaseUrl,
    grant: Grant,
) -> Result<Json<Page<TriggerView>>, HttpError> {
    let app_id =
        given(&filter.app_id).ok_or(HttpError::bad_request("Missing App ID on Trigger"))?;
    // The cursor is the last name, as in Fn, or `name/id` if the next trigger shares that name.
    let tie = paging.cursor.as_deref().and_then(|key| key.split_once('/'));
    let selection = Selection {
        name: given(&filter.name),
        after: tie.map(|(name, _)| name).or(paging.cursor.as_deref()),
        limit: paging.per_page + 1,
    };
    let filter = TriggerFilter {
        app_id: Id::referred_to(app_id),
        fn_id: given(&filter.fn_id).map(Id::referred_to),
        after_id: tie.map(|(_, id)| Id::referred_to(id)),
    };
    let mut triggers = api.catalog.triggers(filter, selection);
    triggers.retain(|trigger| grant.has_app(trigger.app_id));
    let shown = triggers.iter().take(paging.per_page);
    let views = shown.map(|t| with_endpoint(&api, t, &base)).collect();
    Ok(Json(paging.page(
        views,
        |TriggerView { trigger: last, .. }| match triggers.get(paging.per_page) {
            Some(next) if next.name == last.name => format!("{}/{}", last.name, last.id),
            _ => last.name.clone(),
        },
    )))
}

/// Create a trigger
#[utoipa::path(
    post, path = "/v2/triggers", tag = "triggers",
    request_body = TriggerInput,
    responses(
        (status = 200, description = "The new trigger", body = TriggerView),
        (status = 400, description = "The request is not valid", body = ErrorBody),
        (status = 404, description = "No such app, function or revision", body = ErrorBody),
        (status = 409, description = "The source, the name or the host is taken", body = ErrorBody),
    ),
)]
async fn create_trigger(
    State(api): State<Api>,
    base: BaseUrl,
    headers: HeaderMap,
    grant: Grant,
    Json(input): Json<TriggerInput>,
) -> Result<Json<TriggerView>, HttpError> {
    grant.check_app_id(&input.app_id)?;
    grant.check_trigger(None, &input)?;
    check_host(&api, &input, &headers)?;
    api.events.check(None, &input).await?;
    let trigger = api.catalog.create_trigger(input).await?;
    Ok(Json(with_endpoint(&api, &trigger, &base)))
}

/// Get a trigger
#[utoipa::path(
    get, path = "/v2/triggers/{trigger_id}", tag = "triggers",
    params(("trigger_id" = Id, Path)),
    responses(
        (status = 200, description = "The trigger", body = TriggerView),
        (status = 404, description = "No such trigger", body = ErrorBody),
    ),
)]
async fn get_trigger(
    State(api): State<Api>,
    PathId(id): PathId,
    base: BaseUrl,
) -> Result<Json<TriggerView>, HttpError> {
    let trigger = api.catalog.trigger(id)?;
    Ok(Json(with_endpoint(&api, &trigger, &base)))
}

/// Merge changes into a trigger
#[utoipa::path(
    put, path = "/v2/triggers/{trigger_id}", tag = "triggers",
    params(("trigger_id" = Id, Path)),
    request_body = TriggerInput,
    responses(
        (status = 200, description = "The trigger as it now is", body = TriggerView),
        (status = 400, description = "The request is not valid", body = ErrorBody),
        (status = 404, description = "No such trigger, function or revision", body = ErrorBody),
        (status = 409, description = "The source, the name or the host is taken", body = ErrorBody),
    ),
)]
async fn update_trigger(
    State(api): State<Api>,
    PathId(id): PathId,
    headers: HeaderMap,
    grant: Grant,
    Json(input): Json<TriggerInput>,
) -> Result<Json<TriggerView>, HttpError> {
    let old = api.catalog.trigger(id)?;
    grant.check_trigger(Some(&old), &input)?;
    // The input changes nothing now, but a write could undo what an admin stores meanwhile.
    if !grant.may_change(&old) {
        return Ok(Json(with_status(&api, &old)));
    }
    check_host(&api, &input, &headers)?;
    api.events.check(Some(&old), &input).await?;
    let trigger = api.catalog.update_trigger(id, input).await?;
    Ok(Json(with_status(&api, &trigger)))
}

/// Delete a trigger
#[utoipa::path(
    delete, path = "/v2/triggers/{trigger_id}", tag = "triggers",
    params(("trigger_id" = Id, Path)),
    responses(
        (status = 204, description = "Deleted"),
        (status = 404, description = "No such trigger", body = ErrorBody),
    ),
)]
async fn delete_trigger(
    State(api): State<Api>,
    PathId(id): PathId,
) -> Result<StatusCode, HttpError> {
    api.catalog.delete_trigger(id).await?;
    Ok(StatusCode::NO_CONTENT)
}
