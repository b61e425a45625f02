//! The management routes. Each handler declares its own part of `/openapi.json`, and is denied to
//! everyone until `src/access/routes.rs` lists it.

mod apps;
mod audit;
mod calls;
mod dashboard;
mod description;
mod environments;
mod extract;
mod fallback;
mod functions;
mod guard;
mod history;
mod images;
mod metrics;
mod output;
mod packages;
mod paging;
mod queue;
mod revisions;
mod root;
mod status;
mod tokens;
mod trials;
mod triggers;
mod volumes;

use std::sync::Arc;

use agent::Agent;
use axum::{Router, middleware};
use utoipa_axum::router::OpenApiRouter;

pub use self::{
    apps::AppView,
    audit::ClientAddress,
    calls::CallPage,
    environments::EnvironmentView,
    extract::BodyCharge,
    functions::FunctionView,
    images::ImageView,
    packages::{PackageStatus, PackageView, UploadQuery},
    paging::Page,
    queue::StoredRequest,
    revisions::{CanaryView, Promotion, Rollback},
    root::InstallationView,
    status::Containers,
    tokens::NewToken,
    trials::Trial,
    triggers::TriggerView,
    volumes::VolumeView,
};
use crate::{
    access::{Access, Audit},
    catalog::Catalog,
    events::Events,
    follower::Follower,
    images::ImageService,
    invoker::Invoker,
    packages::PackageService,
    store::Store,
    telemetry::Telemetry,
    volumes::VolumeService,
};

#[derive(Clone)]
pub struct Api {
    pub access: Access,
    pub audit: Audit,
    pub catalog: Catalog,
    pub packages: PackageService,
    pub volumes: VolumeService,
    pub images: ImageService,
    pub store: Store,
    pub agent: Agent,
    pub events: Events,
    pub follower: Option<Arc<Follower>>,
    pub invoker: Invoker,
    pub telemetry: Telemetry,
    /// The base of the computed endpoints. Without one, it is taken from each request's `Host`.
    pub public_url: Option<String>,
    pub tls: bool,
}

pub fn router(api: Api) -> Router {
    let (router, declared) = OpenApiRouter::new()
        .merge(root::routes())
        .merge(tokens::routes())
        .merge(audit::routes())
        .merge(apps::routes())
        .merge(functions::routes())
        .merge(revisions::routes())
        .merge(triggers::routes())
        .merge(trials::routes())
        .merge(environments::routes())
        .merge(packages::routes())
        .merge(images::routes())
        .merge(volumes::routes())
        .merge(calls::routes())
        .merge(history::routes())
        .merge(output::routes())
        .merge(queue::routes())
        .merge(status::routes())
        .merge(metrics::routes())
        .split_for_parts();
    let paths = declared.paths.paths.keys().cloned().collect();
    let router = router
        .route("/openapi.json", description::serve(declared))
        .route_layer(middleware::from_fn_with_state(api.clone(), guard::guard))
        .merge(dashboard::routes());
    fallback::add(router, paths).with_state(api)
}
