//! `/v2/tokens`, `/v2/aws-credentials` and `/v2/whoami`.

use axum::extract::State;
use http::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    Api,
    extract::{Json, PathId},
    paging::Page,
};
use crate::{
    access::{AwsCredentials, Grant},
    http_error::{ErrorBody, HttpError},
    model::{Identity, Token, TokenInput},
};

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(whoami))
        .routes(routes!(list_tokens, create_token))
        .routes(routes!(revoke_token))
        .routes(routes!(create_aws_credentials))
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct NewToken {
    #[serde(flatten)]
    pub token: Token,
    /// What to send as a bearer token. No other reply has it.
    pub secret: String,
}

/// Tell who the request comes from, and what they may do
#[utoipa::path(get, path = "/v2/whoami", tag = "access", responses(
    (status = 200, description = "The token's name and limits", body = Identity),
))]
async fn whoami(grant: Grant) -> Json<Identity> {
    Json(grant.identity().clone())
}

/// List the named tokens, by name
#[utoipa::path(get, path = "/v2/tokens", tag = "access", responses(
    (status = 200, description = "All of them, on one page", body = Page<Token>),
))]
async fn list_tokens(State(api): State<Api>) -> Json<Page<Token>> {
    Json(Page {
        next_cursor: None,
        items: api.access.tokens(),
    })
}

/// Create a named token
#[utoipa::path(
    post, path = "/v2/tokens", tag = "access",
    request_body = TokenInput,
    responses(
        (status = 200, description = "The token, with its secret", body = NewToken),
        (status = 400, description = "The request is not valid", body = ErrorBody),
        (status = 409, description = "The name is taken, or the server has no token", body = ErrorBody),
    ),
)]
async fn create_token(
    State(api): State<Api>,
    grant: Grant,
    Json(input): Json<TokenInput>,
) -> Result<Json<NewToken>, HttpError> {
    let (token, secret) = api.access.create_token(input, &grant).await?;
    Ok(Json(NewToken { token, secret }))
}

/// Revoke a named token
#[utoipa::path(
    delete, path = "/v2/tokens/{token_id}", tag = "access",
    params(("token_id" = crate::model::Id, Path)),
    responses(
        (status = 204, description = "Revoked"),
        (status = 404, description = "No such token", body = ErrorBody),
        (status = 409, description = "It is the last, and `FN_API_TOKEN` is not set", body = ErrorBody),
    ),
)]
async fn revoke_token(State(api): State<Api>, PathId(id): PathId) -> Result<StatusCode, HttpError> {
    api.access.revoke_token(id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// A misspelt field is refused, since ignoring it would give the token's own reach.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct AwsCredentialsInput {
    /// An app's invoke key, for the credentials to stand for in place of the request's token.
    #[schema(write_only)]
    invoke_key: Option<String>,
}

/// Make credentials with which AWS's clients can use Lambda's Invoke API
#[utoipa::path(
    post, path = "/v2/aws-credentials", tag = "access",
    request_body = AwsCredentialsInput,
    responses(
        (status = 200, description = "They last as long as the token or the key", body = AwsCredentials),
        (status = 400, description = "The request is not valid", body = ErrorBody),
    ),
)]
async fn create_aws_credentials(
    State(api): State<Api>,
    grant: Grant,
    headers: HeaderMap,
    Json(input): Json<AwsCredentialsInput>,
) -> Result<Json<AwsCredentials>, HttpError> {
    let key = input.invoke_key.as_deref();
    Ok(Json(
        api.access.issue_aws_credentials(key, &headers, &grant)?,
    ))
}
