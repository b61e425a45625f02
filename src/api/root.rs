//! What the server says about itself.

use axum::extract::State;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{Api, extract::Json};
use crate::model::Id;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(ping))
        .routes(routes!(version))
        .routes(routes!(installation))
}

#[derive(Serialize, ToSchema)]
struct Greeting {
    goto: &'static str,
    hello: &'static str,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Version {
    pub version: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Installation)]
pub struct InstallationView {
    /// Names the data directory, and labels its containers and volumes.
    pub id: Id,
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
    Json(Version {
        version: VERSION.to_owned(),
    })
}

/// Tell which data directory this server runs on
#[utoipa::path(get, path = "/v2/installation", tag = "server", responses(
    (status = 200, description = "The installation", body = InstallationView),
))]
async fn installation(State(api): State<Api>) -> Json<InstallationView> {
    Json(InstallationView {
        id: api.store.installation_id(),
    })
}
