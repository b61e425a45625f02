//! The requests whose replies bollard drops or cannot decode, read for just the fields that matter.
//!
//! Podman has states of its own, such as `stopped`, and bollard fails a whole reply over one.

use std::collections::HashMap;

use bollard::{errors::Error, models::MountPoint};
use jiff::Timestamp;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::api;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct ListedContainer {
    pub id: String,
    #[serde(rename = "ImageID")]
    pub image_id: Option<String>,
    /// As it was named when the container was made.
    pub image: Option<String>,
    pub names: Option<Vec<String>>,
    pub labels: Option<HashMap<String, String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct InspectedContainer {
    pub id: Option<String>,
    pub state: ContainerState,
    pub mounts: Option<Vec<MountPoint>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct ContainerState {
    pub running: bool,
    pub exit_code: Option<i64>,
    #[serde(rename = "OOMKilled")]
    pub oom_killed: bool,
    pub finished_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct Info {
    pub cgroup_version: Option<String>,
    pub memory_limit: Option<bool>,
    pub swap_limit: Option<bool>,
    pub cpu_cfs_quota: Option<bool>,
    pub pids_limit: Option<bool>,
    pub driver_status: Option<Vec<Vec<String>>>,
    pub docker_root_dir: Option<String>,
}

pub(super) async fn info(client: &bollard::Docker) -> api::Result<Info> {
    get(client, "info", "/info").await
}

pub(super) async fn system_time(client: &bollard::Docker) -> api::Result<Option<Timestamp>> {
    let info: Value = get(client, "info", "/info").await?;
    Ok(info["SystemTime"]
        .as_str()
        .and_then(|time| time.parse().ok()))
}

/// Running or not. `label` is `name=value`.
pub(super) async fn list_containers(
    client: &bollard::Docker,
    label: Option<&str>,
) -> api::Result<Vec<ListedContainer>> {
    let filters = label
        .map_or(json!({}), |label| json!({ "label": [label] }))
        .to_string();
    let filters = utf8_percent_encode(&filters, NON_ALPHANUMERIC);
    get(
        client,
        "list",
        &format!("/containers/json?all=true&filters={filters}"),
    )
    .await
}

pub(super) async fn inspect_container(
    client: &bollard::Docker,
    name: &str,
) -> api::Result<Option<InspectedContainer>> {
    api::found(get(client, "inspect", &format!("/containers/{name}/json")).await)
}

pub(super) async fn memory_in_use(client: &bollard::Docker, name: &str) -> Option<u64> {
    let path = format!("/containers/{name}/stats?stream=false&one-shot=true");
    let stats: Value = get(client, "stats", &path).await.ok()?;
    let bytes = stats["memory_stats"]["usage"].as_u64();
    bytes.filter(|&bytes| bytes > 0)
}

/// Posts new limits to `path`, and returns the engine's warnings.
pub(super) async fn update(
    client: &bollard::Docker,
    path: &str,
    limits: Value,
) -> api::Result<Vec<String>> {
    let reply = api::call("update", api::QUERY_LIMIT, send(client, path, Some(limits))).await?;
    // Podman's own route answers with a bare id.
    let mut reply: HashMap<String, Value> = serde_json::from_str(&reply).unwrap_or_default();
    let warnings = reply.remove("Warnings").unwrap_or_default();
    Ok(serde_json::from_value(warnings).unwrap_or_default())
}

async fn get<T: DeserializeOwned>(
    client: &bollard::Docker,
    operation: &'static str,
    path: &str,
) -> api::Result<T> {
    let decoded = async { Ok(serde_json::from_str(&send(client, path, None).await?)?) };
    api::call(operation, api::QUERY_LIMIT, decoded).await
}

/// `ping` is the call that returns its reply as text.
async fn send(client: &bollard::Docker, path: &str, body: Option<Value>) -> Result<String, Error> {
    redirect(client, path, body)?.ping().await
}

/// bollard has no call for any path, so this gives a client whose every GET goes to `path`, or with
/// a body becomes a POST. `path` gets the API version unless it starts with its own.
pub(super) fn redirect(
    client: &bollard::Docker,
    path: &str,
    body: Option<Value>,
) -> Result<bollard::Docker, Error> {
    let path = match path.starts_with("/v") {
        true => path.to_owned(),
        false => format!("/v{}{path}", client.client_version()),
    };
    let path: http::uri::PathAndQuery = path.parse().map_err(http::Error::from)?;
    let redirected = client.clone().with_request_modifier(move |mut request| {
        let mut parts = request.uri().clone().into_parts();
        parts.path_and_query = Some(path.clone());
        *request.uri_mut() = http::Uri::from_parts(parts).unwrap_or_default();
        if let Some(body) = &body {
            *request.method_mut() = http::Method::POST;
            *request.body_mut() = bollard::body_full(body.to_string().into());
        }
        request
    });
    Ok(redirected)
}
