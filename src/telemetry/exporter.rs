//! Sends spans to a collector over OTLP/HTTP. A call never waits for it.

use std::time::Duration;

use anyhow::Context;
use http::HeaderMap;
use metrics::Counter;
use reqwest::{Client, redirect::Policy};
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use url::Url;

use super::spans::{self, Finished};

const MAX_QUEUED_CALLS: usize = 8192;
const MAX_BATCH_CALLS: usize = 256;
/// How long a batch that is not full waits for more.
const GATHER: Duration = Duration::from_millis(200);
/// How long a slow collector may hold up the server's exit.
const FLUSH: Duration = Duration::from_secs(2);

pub struct TraceConfig {
    pub url: Url,
    pub headers: HeaderMap,
    pub timeout: Duration,
    /// Attributes of the server, `service.name` among them.
    pub resource: Vec<(String, String)>,
    /// The share of calls that are traced, of those that come with no trace.
    pub sample_ratio: f64,
}

pub struct Exporter {
    pub sample_ratio: f64,
    queue: mpsc::Sender<Finished>,
    dropped: Counter,
    stopping: CancellationToken,
    task: TaskTracker,
}

impl Exporter {
    pub fn start(config: TraceConfig) -> anyhow::Result<Self> {
        let mut client = Client::builder().no_proxy().redirect(Policy::none());
        if config.url.scheme() == "http" {
            // The machine need not have any certificates.
            client = client.tls_certs_only([]);
        }
        let client = client.timeout(config.timeout).build();
        let client = client.context("cannot make a client for the trace collector")?;
        let (queue, queued) = mpsc::channel(MAX_QUEUED_CALLS);
        let exporter = Self {
            sample_ratio: config.sample_ratio,
            queue,
            dropped: metrics::counter!("fn_traces_dropped_total"),
            stopping: CancellationToken::new(),
            task: TaskTracker::new(),
        };
        let sender = Sender {
            client,
            config,
            dropped: exporter.dropped.clone(),
            is_failing: false,
        };
        let sending = sender.run(queued, exporter.stopping.clone());
        exporter.task.spawn(sending);
        exporter.task.close();
        Ok(exporter)
    }

    pub fn export(&self, call: Finished) {
        if self.queue.try_send(call).is_err() {
            self.dropped.increment(1);
        }
    }

    pub async fn stop(&self) {
        self.stopping.cancel();
        let _ = timeout(FLUSH, self.task.wait()).await;
    }
}

struct Sender {
    client: Client,
    config: TraceConfig,
    dropped: Counter,
    is_failing: bool,
}

impl Sender {
    async fn run(mut self, mut queued: mpsc::Receiver<Finished>, stopping: CancellationToken) {
        loop {
            let first = stopping.run_until_cancelled(queued.recv()).await.flatten();
            if queued.len() < MAX_BATCH_CALLS {
                stopping.run_until_cancelled(sleep(GATHER)).await;
            }
            let waiting = std::iter::from_fn(|| queued.try_recv().ok());
            let all = first.into_iter().chain(waiting);
            let batch: Vec<_> = all.take(MAX_BATCH_CALLS).collect();
            if batch.is_empty() {
                return;
            }
            self.send(&batch).await;
        }
    }

    async fn send(&mut self, batch: &[Finished]) {
        let request = self.client.post(self.config.url.clone());
        let request = request
            .headers(self.config.headers.clone())
            .json(&spans::encode(&self.config.resource, batch));
        let failure = match request.send().await {
            Ok(reply) if reply.status().is_success() => None,
            Ok(reply) => Some(format!("it answered {}", reply.status())),
            // The URL may hold a password.
            Err(error) => Some(format!("{:#}", anyhow::Error::new(error.without_url()))),
        };
        match (&failure, self.is_failing) {
            (Some(cause), false) => tracing::warn!(%cause, "cannot send spans to the collector"),
            (None, true) => tracing::info!("the collector takes spans again"),
            _ => {}
        }
        self.is_failing = failure.is_some();
        if self.is_failing {
            self.dropped.increment(batch.len() as u64);
        }
    }
}
