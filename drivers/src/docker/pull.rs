//! Pulls: shared between callers, watched for stalls, and retried when that may help.

use std::{collections::HashMap, future::ready, sync::Arc, time::Duration};

use backon::{ExponentialBuilder, Retryable};
use bollard::{auth::DockerCredentials, query_parameters::CreateImageOptions};
use futures_util::{FutureExt, TryStreamExt, future::Shared};
use oci_spec::distribution::Reference;

use super::{Docker, api, cleaner::Cleaner, credentials::Credentials, error::ApiError};
use crate::{DriverError, PullFailure, Result, pulls::PullFuture};

const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(500))
    .with_max_delay(Duration::from_secs(10));
/// An engine that is well answers a ping at once, however busy it is.
const PING_LIMIT: Duration = Duration::from_secs(10);
const PULL: &str = "pull_image";
const TOO_MANY_REQUESTS: u16 = 429;
/// What the engine lacks, where a pull's error reads like any other.
const ENGINE_TROUBLES: [&str; 4] = [
    "no space left",
    "disk quota exceeded",
    "too many open files",
    "read-only file system",
];
/// The engine reports many of a registry's final answers as its own 500, or inside a 200.
const FINAL_ANSWERS: [&str; 11] = [
    "unauthorized",
    "authentication required",
    "invalid username/password",
    "denied",
    "no basic auth credentials",
    "authorization failed",
    "manifest unknown",
    "not found",
    "no matching manifest",
    "no space left",
    "x509:",
];

struct Pull {
    client: bollard::Docker,
    credentials: Arc<Credentials>,
    cleaner: Arc<Cleaner>,
    /// As the caller wrote it, since Podman resolves a short name its own way.
    name: String,
    reference: Reference,
    stall_timeout: Duration,
    retries: u32,
}

impl Docker {
    pub(super) fn shared_pull(&self, name: &str) -> Result<Shared<PullFuture>> {
        self.pulls.join(name, |reference| {
            let pull = Pull {
                client: self.client.clone(),
                credentials: self.credentials.clone(),
                cleaner: self.cleaner.clone(),
                name: name.to_owned(),
                reference,
                stall_timeout: self.config.pull_stall_timeout,
                retries: self.config.pull_retries,
            };
            pull.run().boxed()
        })
    }
}

impl Pull {
    async fn run(self) -> Result<()> {
        // A broken helper must not keep a public image away.
        let (credentials, problem) = match self
            .credentials
            .for_registry(self.reference.registry())
            .await
        {
            Ok(credentials) => (credentials, None),
            Err(problem) => {
                tracing::warn!(image = self.name, problem, "pulling without credentials");
                (None, Some(problem))
            }
        };
        let before = match self.cleaner.inventory().await {
            Err(hung @ DriverError::TimedOut(_)) => return Err(hung),
            listed => listed,
        };
        tracing::info!(image = self.name, "pulling");
        let outcome = (|| self.attempt(credentials.clone()))
            .retry(RETRIES.with_max_times(self.retries as usize))
            .when(may_pass)
            .notify(|error, _| {
                tracing::warn!(image = self.name, %error, "the pull failed; trying again");
            })
            .await;
        match (outcome.map_err(|error| self.cause_of(error)), problem) {
            (Err(DriverError::Pull { kind, message }), Some(problem)) => Err(DriverError::Pull {
                kind,
                message: format!("{message} (no credentials were sent: {problem})"),
            }),
            (Err(error), _) => Err(error),
            (Ok(()), _) => {
                if let Err(error) = async { self.cleaner.adopt(&self.name, &before?).await }.await {
                    tracing::warn!(image = self.name, %error, "the cleaner will not know this image");
                }
                Ok(())
            }
        }
    }

    async fn attempt(&self, credentials: Option<DockerCredentials>) -> api::Result<()> {
        // Never empty, which would pull every tag: parsing supplies `latest`.
        let version = self.reference.digest().or(self.reference.tag());
        // Podman appends the version to the name, even to one that has it.
        let options = CreateImageOptions {
            from_image: Some(crate::untagged(&self.name).to_owned()),
            tag: version.map(String::from),
            ..Default::default()
        };
        // The containerd store repeats each layer's report ten times a second, changed or not.
        let mut reported = HashMap::new();
        let progress = self.client.create_image(Some(options), None, credentials);
        let news = progress.try_filter(|report| {
            let step = (report.id.clone(), report.status.clone());
            let done = report
                .progress_detail
                .as_ref()
                .and_then(|detail| detail.current);
            ready(reported.insert(step, done) != Some(done))
        });
        let outcome = api::follow(PULL, self.stall_timeout, news, drop).await;
        if let Err(ApiError::TimedOut { .. }) = outcome
            && let Err(away @ (ApiError::TimedOut { .. } | ApiError::Unreachable(_))) =
                api::call("ping", PING_LIMIT, self.client.ping()).await
        {
            return Err(away);
        }
        outcome
    }

    fn cause_of(&self, error: ApiError) -> DriverError {
        let (kind, message) = match error {
            ApiError::TimedOut {
                operation: PULL,
                limit,
            } => {
                let registry = self.reference.registry();
                let message = format!("the pull from {registry} made no progress for {limit:?}");
                (PullFailure::Stalled, message)
            }
            ApiError::TimedOut { .. } | ApiError::Unreachable(_) => return error.into(),
            ApiError::Refused { message, .. }
                if ENGINE_TROUBLES.iter().any(|words| message.contains(words)) =>
            {
                return DriverError::Failed(message);
            }
            ApiError::Refused {
                status, message, ..
            } => {
                let kind = match status {
                    400 => PullFailure::InvalidName,
                    401 => PullFailure::Unauthorized,
                    403 => PullFailure::Forbidden,
                    404 => PullFailure::NotFound,
                    TOO_MANY_REQUESTS => PullFailure::Throttled,
                    _ => PullFailure::Other,
                };
                (kind, message)
            }
        };
        DriverError::Pull { kind, message }
    }
}

fn may_pass(error: &ApiError) -> bool {
    match error {
        ApiError::Unreachable(_) => true,
        ApiError::TimedOut { operation, .. } => *operation == PULL,
        ApiError::Refused {
            status, message, ..
        } => {
            let message = message.to_lowercase();
            (*status >= 500 || *status == TOO_MANY_REQUESTS)
                && !FINAL_ANSWERS.iter().any(|answer| message.contains(answer))
        }
    }
}
