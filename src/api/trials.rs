//! `/v2/trials`.

use axum::{Extension, extract::State};
use http::HeaderMap;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{Api, extract::Json, triggers::check_host};
use crate::{
    access::Grant,
    http_error::{ErrorBody, HttpError},
    model::{AuditOutcome, Id, Proposal, Scope, TrialOutcome, TrialStatus},
};

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(run_trial))
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Trial {
    /// In the order given, as far as the first that failed.
    pub functions: Vec<TrialOutcome>,
}

/// Check changes to apps and start their functions, without making the changes
#[utoipa::path(
    post, path = "/v2/trials", tag = "functions",
    request_body = Proposal,
    responses(
        (status = 200, description = "Every write would be accepted", body = Trial),
        (status = 400, description = "A write is not valid", body = ErrorBody),
        (status = 404, description = "A write names something missing", body = ErrorBody),
        (status = 409, description = "A source, a name or a host is taken", body = ErrorBody),
    ),
)]
async fn run_trial(
    State(api): State<Api>,
    headers: HeaderMap,
    grant: Grant,
    Json(proposal): Json<Proposal>,
) -> Result<(Option<Extension<AuditOutcome>>, Json<Trial>), HttpError> {
    if !grant.allows_all(Scope::Admin) {
        grant.check_proposal(&proposal)?;
    }
    let functions = proposal.apps.iter().flat_map(|app| &app.functions);
    for trigger in functions.flat_map(|it| &it.triggers) {
        check_host(&api, trigger, &headers)?;
        let old = trigger.id.as_deref().map(Id::referred_to);
        let old = old.and_then(|id| api.catalog.trigger(id).ok());
        let subject = format!("trigger {}", trigger.name.as_deref().unwrap_or_default());
        let checked = api.events.check(old.as_deref(), trigger).await;
        checked.map_err(|refusal| refusal.about(&subject))?;
    }
    let functions = api.catalog.try_out(proposal).await?;
    let has_failed = functions.iter().any(|it| it.status == TrialStatus::Failed);
    let outcome = has_failed.then_some(Extension(AuditOutcome::Failed));
    Ok((outcome, Json(Trial { functions })))
}
