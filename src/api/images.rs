//! `/v2/images`.

use std::convert::Infallible;

use axum::{
    Extension,
    body::Body,
    extract::State,
    response::{IntoResponse, Response},
};
use futures_util::stream;
use http::header;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    Api,
    extract::{Json, Query, streamed},
};
use crate::{
    access::Grant,
    http_error::{ErrorBody, HttpError},
    images::BuildEvent,
    model::{AuditOutcome, Protocol},
};

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(find_image))
        .routes(routes!(build_image))
        .routes(routes!(load_image))
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Image)]
pub struct ImageView {
    pub id: String,
    /// Present if the image shows which protocol it speaks, as one for Lambda does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol: Option<Protocol>,
}

impl From<drivers::Image> for ImageView {
    fn from(image: drivers::Image) -> Self {
        Self {
            protocol: agent::lambda::is_built_for(&image).then_some(Protocol::Lambda),
            id: image.id,
        }
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Named {
    /// The image's name. A new one's begins with `localhost/fn-`.
    name: String,
}

#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
struct TarArchive(#[expect(dead_code, reason = "it only describes a body")] Vec<u8>);

/// Find an image on the server's machine
#[utoipa::path(
    get, path = "/v2/images", tag = "images",
    params(Named),
    responses(
        (status = 200, description = "The image", body = ImageView),
        (status = 400, description = "The name is not valid", body = ErrorBody),
        (status = 404, description = "The machine does not have it", body = ErrorBody),
    ),
)]
async fn find_image(
    State(api): State<Api>,
    Query(Named { name }): Query<Named>,
    grant: Grant,
) -> Result<Json<ImageView>, HttpError> {
    grant.check_image_use(&name)?;
    Ok(Json(api.images.find(&name).await?.into()))
}

/// Build an image from a tar that has a Dockerfile at its top
#[utoipa::path(
    post, path = "/v2/images/build", tag = "images",
    params(Named),
    request_body(content = TarArchive, content_type = "application/octet-stream"),
    responses(
        (status = 200, description = "An event on each line", body = BuildEvent,
         content_type = "application/x-ndjson"),
        (status = 400, description = "The request is not valid", body = ErrorBody),
    ),
)]
async fn build_image(
    State(api): State<Api>,
    Query(Named { name }): Query<Named>,
    grant: Grant,
    body: Body,
) -> Result<Response, HttpError> {
    let context = streamed(body);
    let mut events = api.images.build(name, context, &grant).await?;
    let lines = stream::poll_fn(move |cx| {
        let line = |event| Ok::<_, Infallible>(format!("{}\n", json!(event)));
        events.poll_recv(cx).map(|event| event.map(line))
    });
    let kind = [(header::CONTENT_TYPE, "application/x-ndjson")];
    let outcome = Extension(AuditOutcome::Started);
    Ok((outcome, kind, Body::from_stream(lines)).into_response())
}

/// Load an image from the output of `docker save ID`
#[utoipa::path(
    post, path = "/v2/images/load", tag = "images",
    params(Named),
    request_body(content = TarArchive, content_type = "application/octet-stream"),
    responses(
        (status = 200, description = "The image", body = ImageView),
        (status = 400, description = "The request is not valid", body = ErrorBody),
    ),
)]
async fn load_image(
    State(api): State<Api>,
    Query(Named { name }): Query<Named>,
    grant: Grant,
    body: Body,
) -> Result<Json<ImageView>, HttpError> {
    let archive = streamed(body);
    Ok(Json(api.images.load(&name, archive, &grant).await?.into()))
}
