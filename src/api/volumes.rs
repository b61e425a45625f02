//! An app's volumes, and their archives.

use axum::{
    body::Body,
    extract::State,
    response::{IntoResponse, Response},
};
use http::{StatusCode, header};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    Api,
    calls::parameter,
    extract::{Json, Path, PathId, Query, streamed},
    paging::Page,
};
use crate::{
    catalog::VolumeUse,
    http_error::{ErrorBody, HttpError},
    model::{Id, Time},
};

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(list_volumes))
        .routes(routes!(delete_volume))
        .routes(routes!(export_volume, import_volume))
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Volume)]
pub struct VolumeView {
    pub name: String,
    /// When a function first named it.
    pub created_at: Time,
    /// The names of the functions whose latest revision, or one that a trigger names, mounts it.
    pub used_by: Vec<String>,
    /// The id of the node that has its files, if nodes share PostgreSQL.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<Id>,
}

#[derive(Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
struct Deletion {
    /// With `true`, a volume that is on another node is forgotten, and its files are left there.
    /// It is for a node that is gone for good.
    abandon: Option<String>,
}

/// An uncompressed tar with owners and modes. Every entry is under `volume/`.
#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
struct VolumeArchive(#[expect(dead_code, reason = "it only describes a body")] Vec<u8>);

/// List an app's volumes, by name
#[utoipa::path(
    get, path = "/v2/apps/{app_id}/volumes", tag = "volumes",
    params(("app_id" = Id, Path)),
    responses(
        (status = 200, description = "All of them, on one page", body = Page<VolumeView>),
        (status = 404, description = "No such app", body = ErrorBody),
    ),
)]
async fn list_volumes(
    State(api): State<Api>,
    PathId(app_id): PathId,
) -> Result<Json<Page<VolumeView>>, HttpError> {
    let node = api.catalog.app(app_id)?.node();
    let view = |volume: VolumeUse| VolumeView {
        node,
        name: volume.name,
        created_at: volume.created_at,
        used_by: volume.used_by,
    };
    Ok(Json(Page {
        next_cursor: None,
        items: api.catalog.volumes(app_id)?.into_iter().map(view).collect(),
    }))
}

/// Delete a volume, with its files
#[utoipa::path(
    delete, path = "/v2/apps/{app_id}/volumes/{name}", tag = "volumes",
    params(("app_id" = Id, Path), ("name" = String, Path), Deletion),
    responses(
        (status = 204, description = "Deleted"),
        (status = 400, description = "The request is not valid", body = ErrorBody),
        (status = 404, description = "No such app or volume", body = ErrorBody),
        (status = 409, description = "A function uses it", body = ErrorBody),
    ),
)]
async fn delete_volume(
    State(api): State<Api>,
    Path((app_id, name)): Path<(String, String)>,
    Query(deletion): Query<Deletion>,
) -> Result<StatusCode, HttpError> {
    let app_id = Id::referred_to(&app_id);
    match parameter("abandon", &deletion.abandon, str::parse)? {
        Some(true) => api.volumes.abandon(app_id, &name).await?,
        _ => api.volumes.delete(app_id, &name).await?,
    }
    Ok(StatusCode::NO_CONTENT)
}

/// Get a volume's files. The containers that mount it are stopped while they are copied
#[utoipa::path(
    get, path = "/v2/apps/{app_id}/volumes/{name}/archive", tag = "volumes",
    params(("app_id" = Id, Path), ("name" = String, Path)),
    responses(
        (status = 200, description = "The files", body = VolumeArchive,
         content_type = "application/x-tar"),
        (status = 404, description = "No such app or volume", body = ErrorBody),
    ),
)]
async fn export_volume(
    State(api): State<Api>,
    Path((app_id, name)): Path<(String, String)>,
) -> Result<Response, HttpError> {
    let (length, bytes) = api.volumes.export(Id::referred_to(&app_id), &name).await?;
    let kind = [
        (header::CONTENT_TYPE, "application/x-tar"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    let length = [(header::CONTENT_LENGTH, length)];
    Ok((kind, length, Body::from_stream(bytes)).into_response())
}

/// Replace all of a volume's files. The containers that mount it are stopped meanwhile
#[utoipa::path(
    put, path = "/v2/apps/{app_id}/volumes/{name}/archive", tag = "volumes",
    params(("app_id" = Id, Path), ("name" = String, Path)),
    request_body(content = VolumeArchive, content_type = "application/octet-stream"),
    responses(
        (status = 204, description = "Replaced"),
        (status = 400, description = "The archive is not valid. Nothing changed", body = ErrorBody),
        (status = 404, description = "No such app or volume", body = ErrorBody),
    ),
)]
async fn import_volume(
    State(api): State<Api>,
    Path((app_id, name)): Path<(String, String)>,
    body: Body,
) -> Result<StatusCode, HttpError> {
    let bytes = streamed(body);
    let app_id = Id::referred_to(&app_id);
    api.volumes.import(app_id, &name, bytes).await?;
    Ok(StatusCode::NO_CONTENT)
}
