use crate::telemetry::TelemetryConfig;

#[derive(clap::Args)]
pub struct Telemetry {}

impl Telemetry {
    pub fn config(&self) -> TelemetryConfig {
        TelemetryConfig {}
    }
}
