//! Takes each source package from pending to ready or failed, in throwaway containers.

use std::{collections::HashSet, env, net::IpAddr, path::Path, sync::Arc, time::Duration};

use agent::{Agent, Blame, JobError, JobSpec, Limits, StartError};
use backon::{ExponentialBuilder, Retryable};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use url::Url;

use super::{Inventory, PackageError, cache::PackageFiles, inventory::HeldPackage, output};
use crate::{
    catalog::{Catalog, image_spec},
    model::{Build, BuildState, Builder, Id, Package},
    store::Store,
};

/// The end of a build's output is kept, since that is where it says what went wrong.
const MAX_LOG_BYTES: usize = 64 << 10;
const SOURCE: &str = "/work/input";
/// Between attempts at a build that the node could not run, or at storing its outcome.
const BACK_OFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(1))
    .with_max_delay(Duration::from_secs(10))
    .without_max_times();

pub struct Builds {
    catalog: Catalog,
    agent: Agent,
    inventory: Arc<Inventory>,
    /// A permit for each build that may run.
    permits: Semaphore,
    store: Store,
    /// Those that have a task, which may be waiting for another node to build them.
    begun: Mutex<HashSet<Id>>,
    running: Mutex<HashSet<Id>>,
}

struct BuildOutcome {
    output: Result<Arc<PackageFiles>, String>,
    log: String,
}

/// What the node lacked, so that a build must wait.
struct Postponed(String);

impl Builds {
    pub fn new(catalog: Catalog, agent: Agent, inventory: Arc<Inventory>, store: Store) -> Self {
        Self {
            catalog,
            agent,
            permits: Semaphore::new(inventory.cache.config().max_concurrent_builds),
            inventory,
            store,
            begun: Mutex::default(),
            running: Mutex::default(),
        }
    }

    pub fn is_running(&self, id: Id) -> bool {
        self.running.lock().contains(&id)
    }

    /// Returns once the package needs no build, or at once if its build has been begun before.
    pub async fn run(&self, id: Id) {
        let Some(watch) = (self.inventory.watch(id)).filter(|_| self.begun.lock().insert(id))
        else {
            return;
        };
        let held = watch.borrow().clone();
        // Each attempt has a lease of its own, so that a node which can build gets its turn.
        let attempt = || async {
            let lease = self.store.lease(format!("package/{id}"));
            lease.hold(|| self.build(&held)).await
        };
        let attempts = attempt.retry(BACK_OFF).notify(|Postponed(cause), _| {
            self.running.lock().remove(&id);
            tracing::info!(package = %id, cause, "a build waits for the node");
        });
        tokio::select! {
            biased;
            _ = HeldPackage::settled(watch) => {}
            _ = attempts => {}
        }
        self.running.lock().remove(&id);
        self.begun.lock().remove(&id);
    }

    async fn build(&self, held: &HeldPackage) -> Result<(), Postponed> {
        let id = held.package.id;
        // The lease's last holder may just have finished.
        let _ = self.catalog.catch_up().await;
        if let (Some(builder), Ok(source)) = (held.package.builder(), &held.files)
            && self.catalog.package(id).is_ok_and(|it| it.awaits_build())
        {
            let outcome = match self.outcome_of_twin(&held.package).await {
                Some(outcome) => outcome,
                None => self.attempt(id, builder, source).await?,
            };
            self.record(id, builder.clone(), outcome).await;
        }
        Ok(())
    }

    /// Waits for an earlier build of the same source by the same builder, in another environment.
    async fn outcome_of_twin(&self, wanted: &Package) -> Option<BuildOutcome> {
        let is_twin = |other: &Package| other.id < wanted.id && other.can_stand_for(wanted);
        let twin = self.inventory.find_stored(is_twin)?;
        let twin = HeldPackage::settled(self.inventory.watch(twin.id)?).await?;
        Some(BuildOutcome {
            output: Ok(twin.files.ok()?),
            log: twin.package.build.as_ref()?.log.clone()?,
        })
    }

    async fn attempt(
        &self,
        id: Id,
        builder: &Builder,
        source: &Arc<PackageFiles>,
    ) -> Result<BuildOutcome, Postponed> {
        let _permit = self.permits.acquire().await;
        self.running.lock().insert(id);
        let input = match postpone_for_disk(source.clone().directory("").await)? {
            Ok(input) => input,
            Err(cause) => {
                let (output, log) = (Err(cause), String::new());
                return Ok(BuildOutcome { output, log });
            }
        };
        let cache = self.inventory.cache.clone();
        let variables = [("SRC_PKG", SOURCE), ("DEPLOY_PKG", "/work/output")];
        let job = JobSpec {
            name: format!("build/{id}"),
            image: image_spec(&builder.image, &builder.image_id, builder.pull_policy),
            argv: builder.command.clone(),
            workdir: builder.runs_in_source.then(|| SOURCE.into()),
            env: variables
                .map(|(name, value)| (name.into(), value.into()))
                .into_iter()
                .chain(proxy_variables(|name| env::var(name).ok()))
                .collect(),
            limits: Limits {
                memory_bytes: cache.config().build_memory_bytes,
                ..Limits::default()
            },
            timeout: cache.config().build_timeout,
            input,
            max_disk_bytes: cache.config().build_disk_bytes,
        };
        let keep = move |work: &Path| output::keep(&cache, &work.join("output"));
        let ended = self.agent.run_job(job, keep).await;
        let output = match ended.result {
            Ok(kept) => postpone_for_disk(kept)?
                .map_err(|cause| format!("its output cannot be used: {cause}")),
            Err(cause) if cause.blame() == Blame::Node => return Err(Postponed(cause.to_string())),
            Err(JobError::Start(StartError::Exec(cause))) => Err(cause.to_string()),
            Err(cause) => Err(match &cause {
                JobError::Timeout(_) => format!("{cause} (FN_BUILD_TIMEOUT)"),
                JobError::TooMuchDisk(_) => format!("{cause} (FN_BUILD_DISK_BYTES)"),
                JobError::Failed(death) if death.exit.out_of_memory => {
                    format!("{cause}; FN_BUILD_MEMORY_BYTES sets that")
                }
                _ => cause.to_string(),
            }),
        };
        let log = &ended.log[ended.log.len().saturating_sub(MAX_LOG_BYTES)..];
        let log = String::from_utf8_lossy(log).into_owned();
        Ok(BuildOutcome { output, log })
    }

    async fn record(&self, id: Id, mut builder: Builder, outcome: BuildOutcome) {
        let state = match &outcome.output {
            Ok(files) => {
                tracing::info!(package = %id, "built a package");
                BuildState::Built(files.content().clone())
            }
            Err(cause) => {
                tracing::warn!(package = %id, cause, "a build failed");
                BuildState::Failed(cause.clone())
            }
        };
        if builder.image_id.is_none() {
            // The build may have pulled the image.
            let found = (self.catalog).look_up_image(&builder.image, builder.pull_policy);
            builder.image_id = (found.await.ok()).and_then(|it| it.id().map(str::to_owned));
        }
        let build = Build {
            builder,
            state,
            log: Some(outcome.log),
        };
        let store = || async {
            if let Ok(files) = &outcome.output {
                files.share().await?;
            }
            self.catalog.record_build(id, build.clone()).await
        };
        let attempts = store.retry(BACK_OFF).notify(|error, _| {
            tracing::warn!(package = %id, %error, "cannot store a build's outcome");
        });
        // It is tried until it succeeds, and the output is held meanwhile.
        let _stored = attempts.await;
    }
}

/// The server's own proxies, without which a build may not reach its package index.
fn proxy_variables(read: impl Fn(&str) -> Option<String>) -> Vec<(String, String)> {
    let names = ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"].into_iter();
    let names = names.flat_map(|name| [name.to_owned(), name.to_lowercase()]);
    let set = names.filter_map(|name| read(&name).map(|value| (name, value)));
    set.filter(|(name, value)| name.eq_ignore_ascii_case("NO_PROXY") || !is_on_loopback(value))
        .collect()
}

/// In a container, such an address would be the container's own.
fn is_on_loopback(proxy: &str) -> bool {
    let address = proxy.split_once("://").map_or(proxy, |(_, rest)| rest);
    let url = Url::parse(&format!("http://{address}")).ok();
    let host = url.as_ref().and_then(Url::host_str).unwrap_or_default();
    let ip = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host == "localhost" || ip.is_ok_and(|ip| ip.is_loopback())
}

/// Sets the node's failures apart from the package's own.
fn postpone_for_disk<T>(outcome: Result<T, PackageError>) -> Result<Result<T, String>, Postponed> {
    match outcome {
        Ok(value) => Ok(Ok(value)),
        Err(PackageError::Invalid(cause)) => Ok(Err(cause)),
        Err(error @ PackageError::Disk(_)) => Err(Postponed(error.to_string())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_build_gets_the_proxies_that_a_container_can_reach() {
        let given = |name: &str, value: &str| {
            let passed = proxy_variables(|asked| (asked == name).then(|| value.to_owned()));
            passed == [(name.to_owned(), value.to_owned())]
        };
        assert!(given("HTTPS_PROXY", "http://user:word@proxy.example:3128"));
        assert!(given("http_proxy", "10.0.0.1:3128"));
        assert!(given("no_proxy", "localhost"));
        for local in ["localhost:3128", "http://a:b@127.0.0.1", "http://[::1]:1/"] {
            assert!(!given("HTTP_PROXY", local), "{local}");
        }
    }
}
