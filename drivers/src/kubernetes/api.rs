//! The one way to call Kubernetes' API: under a deadline, with a bounded reply, and with errors named
//! by cause. Objects stay JSON, since a watch takes any kind, and few fields of a pod are read.

use std::time::Duration;

use http::{Method, Request, Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Limited};
use kube::client::Body;
use serde_json::Value;
use tokio::time::timeout;

use crate::{DriverError, Result, docker::root_cause};

const REQUEST_LIMIT: Duration = Duration::from_secs(30);
const MAX_REPLY_BYTES: usize = 64 << 20;
/// Of a list. An object has 1.5 MiB at most, and usually a few KiB.
const PAGE_ITEMS: &str = "40";

#[derive(Clone)]
pub(super) struct Api {
    client: kube::Client,
}

#[derive(Debug)]
pub(super) enum ApiError {
    /// The request may or may not have had its effect.
    Unanswered(DriverError),
    Refused {
        status: StatusCode,
        message: String,
    },
}

impl ApiError {
    pub fn is(&self, wanted: StatusCode) -> bool {
        matches!(self, Self::Refused { status, .. } if *status == wanted)
    }

    /// `report` is a `Status` object, if the API itself sent it.
    pub fn refusal(action: &str, status: StatusCode, report: &Value) -> Self {
        let cause = report["message"].as_str().unwrap_or(status.as_str());
        let message = format!("Kubernetes would not {action}: {cause:.1000}");
        Self::Refused { status, message }
    }
}

impl From<ApiError> for DriverError {
    fn from(error: ApiError) -> Self {
        match error {
            ApiError::Unanswered(error) => error,
            ApiError::Refused {
                status: StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY,
                message,
            } => Self::Invalid(message),
            ApiError::Refused { message, .. } => Self::Failed(message),
        }
    }
}

pub(super) type Answer<T = Value> = std::result::Result<T, ApiError>;

/// Turns "no such thing" into `None`.
pub(super) fn found(answer: Answer) -> Answer<Option<Value>> {
    match answer {
        Err(error) if error.is(StatusCode::NOT_FOUND) => Ok(None),
        other => other.map(Some),
    }
}

pub(super) fn unreachable(error: &dyn std::error::Error) -> DriverError {
    let cause = root_cause(error);
    DriverError::Unreachable(format!("Kubernetes' API cannot be reached: {cause}"))
}

/// Leaves out the parameters that are empty.
pub(super) fn with_query(path: &str, parameters: &[(&str, &str)]) -> String {
    let mut query = form_urlencoded::Serializer::new(String::new());
    query.extend_pairs(parameters.iter().filter(|(_, value)| !value.is_empty()));
    format!("{path}?{}", query.finish())
}

/// The items of an array, or none if it is anything else.
pub(super) fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

/// A string, or an empty one if it is anything else.
pub(super) fn text(string: &Value) -> &str {
    string.as_str().unwrap_or_default()
}

impl Api {
    pub async fn connect() -> Result<Self> {
        let lost = |error: &dyn std::error::Error| {
            DriverError::Invalid(format!(
                "cannot find Kubernetes' API. With FN_ENGINE=kubernetes the server must run in a \
                 pod that has its service account's token: {error}"
            ))
        };
        let mut config = kube::Config::infer().await.map_err(|error| lost(&error))?;
        // A creation that was repeated could be refused for the pod that its first try made.
        config.default_retry = false;
        let client = kube::Client::try_from(config).map_err(|error| lost(&error))?;
        Ok(Self { client })
    }

    /// The server's own, which is its pods' too.
    pub fn namespace(&self) -> &str {
        self.client.default_namespace()
    }

    pub fn pods(&self) -> String {
        format!("/api/v1/namespaces/{}/pods", self.namespace())
    }

    pub fn pod(&self, name: &str) -> String {
        format!("{}/{name}", self.pods())
    }

    pub async fn read_pod(&self, name: &str) -> Answer<Option<Value>> {
        found(self.get("read the pod", &self.pod(name)).await)
    }

    /// `action` completes the sentence "Kubernetes would not …".
    pub async fn get(&self, action: &str, path: &str) -> Answer {
        self.call(action, Method::GET, path, None).await
    }

    /// A page of a list. `after` is empty for the first, and then the last one's `metadata.continue`.
    pub async fn page(&self, path: &str, selectors: &[(&str, &str)], after: &str) -> Answer {
        let paging = [("limit", PAGE_ITEMS), ("continue", after)];
        let path = with_query(path, &[selectors, &paging].concat());
        self.get("list the objects", &path).await
    }

    /// What `pick` takes from each of the namespace's pods that have these labels.
    pub async fn pick_pods<T>(
        &self,
        labels: &str,
        pick: impl Fn(&Value) -> Option<T>,
    ) -> Result<Vec<T>> {
        let (mut picked, mut after) = (Vec::new(), String::new());
        loop {
            let selectors = [("labelSelector", labels)];
            let page = self.page(&self.pods(), &selectors, &after).await?;
            picked.extend(items(&page["items"]).filter_map(&pick));
            after = text(&page["metadata"]["continue"]).to_owned();
            if after.is_empty() {
                return Ok(picked);
            }
        }
    }

    pub async fn call(
        &self,
        action: &str,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Answer {
        let whole = async { read(self.send(action, method, path, body).await?).await };
        within_limit(action, whole).await
    }

    /// A reply whose body is left to be read.
    pub async fn open(&self, action: &str, path: &str) -> Answer<Body> {
        let reply = within_limit(action, self.send(action, Method::GET, path, None));
        Ok(reply.await?.into_body())
    }

    async fn send(
        &self,
        action: &str,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Answer<Response<Body>> {
        let content_type = match method {
            Method::PATCH => "application/strategic-merge-patch+json",
            _ => "application/json",
        };
        let body = body.map(Value::to_string).unwrap_or_default();
        let request = Request::builder().method(method).uri(path);
        let request = (request.header(CONTENT_TYPE, content_type))
            .body(Body::from(body.into_bytes()))
            .map_err(|error| ApiError::Refused {
                status: StatusCode::BAD_REQUEST,
                message: format!("cannot ask Kubernetes to {action}: {error}"),
            })?;
        let reply = self.client.send(request).await;
        let reply = reply.map_err(|error| ApiError::Unanswered(unreachable(&error)))?;
        let status = reply.status();
        if status.is_success() {
            return Ok(reply);
        }
        let report = read(reply).await.unwrap_or_default();
        Err(ApiError::refusal(action, status, &report))
    }
}

async fn read(reply: Response<Body>) -> Answer {
    let lost = |error: &dyn std::error::Error| ApiError::Unanswered(unreachable(error));
    let body = Limited::new(reply.into_body(), MAX_REPLY_BYTES).collect();
    let body = body.await.map_err(|error| lost(&*error))?;
    serde_json::from_slice(&body.to_bytes()).map_err(|error| lost(&error))
}

async fn within_limit<T>(action: &str, answer: impl Future<Output = Answer<T>>) -> Answer<T> {
    timeout(REQUEST_LIMIT, answer).await.unwrap_or_else(|_| {
        let late = format!("Kubernetes did not {action} within {REQUEST_LIMIT:?}");
        Err(ApiError::Unanswered(DriverError::TimedOut(late)))
    })
}
