//! The node's load and readiness, and its containers.

use agent::Snapshot;
use axum::{Extension, extract::State};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{Api, Page, extract::Json};
use crate::{
    access::Grant,
    model::{Id, Scope},
    store::Node,
};

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(status))
        .routes(routes!(list_containers))
        .routes(routes!(list_nodes))
}

/// Without a token that may read all apps, only `ready` is shown.
#[derive(Default, Serialize, ToSchema)]
struct Status {
    ready: bool,
    /// Why the node is not ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    /// Why the shared database cannot be used. The node still serves calls, and so is ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    database_error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    memory: Option<Usage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cpu: Option<Usage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    calls: Option<CallCounts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    containers: Option<usize>,
}

/// Bytes of memory, or millicpus.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Usage {
    pub used: u64,
    pub total: u64,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct CallCounts {
    pub waiting: usize,
    pub running: usize,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Containers {
    pub memory: Usage,
    pub cpu: Usage,
    pub calls: CallCounts,
    pub items: Vec<Container>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Container {
    /// The engine's name for it.
    pub id: String,
    /// Its function as `app/name`, or its environment or build.
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fn_id: Option<String>,
    /// `preparing`, `parked`, `starting`, `idle`, `frozen`, `asleep`, `busy` or `removing`.
    pub state: String,
    /// The bytes that it is charged.
    pub memory: u64,
    /// The bytes by which sleep has lowered that charge.
    #[serde(default)]
    pub saved_memory_bytes: u64,
    /// The millicpus that it is charged.
    pub cpus: u64,
    /// The processes of its function that it is charged for.
    #[serde(default = "one")]
    pub workers: usize,
    /// Calls that are running in it.
    pub calls: usize,
    /// Calls that it has taken in all.
    pub served: u64,
}

fn one() -> usize {
    1
}

/// Reports load and readiness, by running a status function in a container.
#[utoipa::path(get, path = "/status", tag = "node", responses(
    (status = 200, description = "Ready for calls", body = Status),
    (status = 503, description = "Stopping, or unable to run or record a call", body = Status),
))]
async fn status(
    State(api): State<Api>,
    grant: Option<Extension<Grant>>,
) -> (StatusCode, Json<Status>) {
    let error = match api.store.check().await {
        Ok(()) => api.agent.probe().await.err().map(|error| error.to_string()),
        Err(cause) => Some(format!("the database cannot be written: {cause}")),
    };
    let ready = error.is_none();
    let mut status = Status {
        ready,
        ..Status::default()
    };
    if grant.is_some_and(|grant| grant.allows_all(Scope::Read)) {
        let Containers {
            memory,
            cpu,
            calls,
            items,
        } = api.agent.snapshot().into();
        let containers = Some(items.len());
        status = Status {
            ready,
            error,
            database_error: (api.store.shared()).and_then(|it| Some(it.outage()?.to_string())),
            memory: Some(memory),
            cpu: Some(cpu),
            calls: Some(calls),
            containers,
        };
    }
    (
        if ready {
            StatusCode::OK
        } else {
            StatusCode::SERVICE_UNAVAILABLE
        },
        Json(status),
    )
}

/// Lists the containers that hold memory and CPU.
#[utoipa::path(get, path = "/v2/containers", tag = "node", responses(
    (status = 200, description = "The node now", body = Containers),
))]
async fn list_containers(State(api): State<Api>, grant: Grant) -> Json<Containers> {
    let mut node = Containers::from(api.agent.snapshot());
    node.items.retain(|container| {
        let fn_id = container.fn_id.as_deref().unwrap_or_default();
        grant.has_function(Id::referred_to(fn_id))
    });
    Json(node)
}

/// Lists the nodes that share this one's database. With SQLite there are none.
#[utoipa::path(get, path = "/v2/nodes", tag = "node", responses(
    (status = 200, description = "All of them, on one page", body = Page<Node>),
))]
async fn list_nodes(State(api): State<Api>) -> Json<Page<Node>> {
    Json(Page {
        next_cursor: None,
        items: api.store.shared().map_or_else(Vec::new, |it| it.nodes()),
    })
}

impl From<Snapshot> for Containers {
    fn from(node: Snapshot) -> Self {
        let calls = CallCounts {
            waiting: node.waiting_calls,
            running: node.running_calls(),
        };
        let items = node.containers.into_iter().map(|container| Container {
            id: container.name,
            name: container.serves,
            fn_id: container.function_id,
            state: container.state.name().to_owned(),
            memory: container.charge.memory_bytes,
            saved_memory_bytes: container.saved_memory_bytes,
            cpus: container.charge.millicpus,
            calls: container.running_calls,
            served: container.served_calls,
            workers: container.workers,
        });
        Self {
            memory: Usage {
                used: node.used.memory_bytes,
                total: node.total.memory_bytes,
            },
            cpu: Usage {
                used: node.used.millicpus,
                total: node.total.millicpus,
            },
            calls,
            items: items.collect(),
        }
    }
}
