//! Metrics and traces.

use http::HeaderMap;

use crate::model::Call;

pub struct TelemetryConfig {}

#[derive(Clone)]
pub struct Telemetry;

impl Telemetry {
    /// Comes before anything that records a metric.
    pub fn start(_: TelemetryConfig) -> anyhow::Result<Self> {
        Ok(Self)
    }

    pub async fn stop(&self) {}
}

/// Follows one call.
pub struct CallWatch;

impl CallWatch {
    /// `headers` are those that the function will get.
    pub fn begin(_target: &crate::catalog::Target, _headers: &mut HeaderMap) -> Self {
        Self
    }

    pub fn end(self, _call: &Call, _outcome: &Result<(), agent::CallError>) {}
}
