//! What the server says about itself.

use std::sync::Arc;

use axum::{
    response::IntoResponse,
    routing::{MethodRouter, get},
};
use serde::Serialize;
use utoipa::{
    ToSchema,
    openapi::{Info, OpenApi},
};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{Api, extract::Json};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(ping))
        .routes(routes!(version))
}

pub fn serve_description(mut description: OpenApi) -> MethodRouter<Api> {
    description.info = Info::new("fnserver", VERSION);
    let description = Arc::new(description);
    get(async move || Json(&*description).into_response())
}

#[derive(Serialize, ToSchema)]
struct Greeting {
    goto: &'static str,
    hello: &'static str,
}

#[derive(Serialize, ToSchema)]
struct Version {
    version: &'static str,
}

/// Check that the server is alive
#[utoipa::path(get, path = "/", tag = "server", responses(
    (status = 200, description = "The same greeting as Fn's", body = Greeting),
))]
async fn ping() -> Json<Greeting> {
    Json(Greeting {
        goto: "https://github.com/fnproject/fn",
        hello: "world!",
    })
}

/// Get the server's version
#[utoipa::path(get, path = "/version", tag = "server", responses(
    (status = 200, description = "The version", body = Version),
))]
async fn version() -> Json<Version> {
    Json(Version { version: VERSION })
}
