//! Every setting of the server, declared once: its flag, variable, default and help. Both `--help`
//! and `docs/settings.md` are made from these declarations.

mod access;
mod calls;
mod containers;
mod engine;
mod events;
mod http;
mod images;
mod logging;
mod node;
mod packages;
#[cfg(test)]
mod reference;
mod sockets;
mod sources;
mod storage;
mod telemetry;
#[cfg(test)]
mod tests;
mod tls;
mod unused;
mod values;

use std::{ffi::OsString, path::PathBuf};

pub use access::{Access, Origins};
use clap::{Arg, ArgAction, Command, CommandFactory, FromArgMatches, Parser};
pub use engine::EngineKind;
pub use http::Http;
pub use logging::{LogDestination, LogFormat, Logging};
pub use sockets::Sockets;
use sources::Variables;
pub use tls::Tls;

const AFTER_HELP: &str = "A flag overrides its variable. To read a variable's value from a file, \
    give the file's path in <VARIABLE>_FILE.";

/// Runs functions in Docker containers, behind the Fn Project's API.
// Not `Debug`, since it holds secrets.
#[derive(Parser)]
#[command(name = "fnserver", version, after_help = AFTER_HELP, max_term_width = 100)]
pub struct Settings {
    #[command(flatten, next_help_heading = "HTTP")]
    pub http: Http,
    #[command(flatten, next_help_heading = "Access")]
    pub access: Access,
    #[command(flatten, next_help_heading = "HTTPS")]
    pub tls: Tls,
    #[command(flatten, next_help_heading = "Storage")]
    pub storage: storage::Storage,
    #[command(flatten, next_help_heading = "Logging")]
    pub logging: Logging,
    #[command(flatten, next_help_heading = "Calls")]
    pub calls: calls::Calls,
    #[command(flatten, next_help_heading = "Capacity and pools")]
    pub node: node::NodeSettings,
    #[command(flatten, next_help_heading = "Engine")]
    pub engine: engine::EngineSettings,
    #[command(flatten, next_help_heading = "Containers")]
    pub containers: containers::Containers,
    #[command(flatten, next_help_heading = "Images")]
    pub images: images::Images,
    #[command(flatten, next_help_heading = "Packages and builds")]
    pub packages: packages::Packages,
    #[command(flatten, next_help_heading = "Socket directories")]
    pub sockets: Sockets,
    #[command(flatten, next_help_heading = "Async calls, timers and messages")]
    pub events: events::Events,
    #[command(flatten, next_help_heading = "Metrics and traces")]
    pub telemetry: telemetry::Telemetry,
    /// Deploy the apps in this folder before listening, and fail to start if that fails.
    #[arg(long, env = "FN_APPLY", value_name = "DIR", help_heading = "Deploying")]
    pub apply: Option<PathBuf>,
    /// A line for each variable that is set but has no effect.
    #[arg(skip)]
    pub warnings: Vec<String>,
}

impl Settings {
    /// Reads these flags, and the process's environment.
    pub fn read(flags: impl IntoIterator<Item = OsString>) -> Result<Self, clap::Error> {
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value)))
            .collect();
        Self::from_sources(flags, &variables)
    }

    fn from_sources(
        flags: impl IntoIterator<Item = OsString>,
        variables: &Variables,
    ) -> Result<Self, clap::Error> {
        let declared = declarations();
        let mut settings = Self::from_arg_matches(&sources::parse(&declared, flags, variables)?)?;
        settings.warnings = unused::warnings(&declared, variables);
        Ok(settings)
    }

    pub fn agent(&self) -> agent::Config {
        let Self {
            calls,
            node,
            images,
            ..
        } = self;
        agent::Config {
            max_total_memory_bytes: values::unless_zero(node.max_total_memory_bytes),
            max_total_millicpus: values::unless_zero(node.max_total_cpu_mcpus),
            predecessors_memory_bytes: None,
            // The driver holds one for each ready namespace, and keeps as many used ones again.
            max_descriptors: (crate::descriptors::SHARES.containers as u64)
                .saturating_sub((node.prefork().size as u64).saturating_mul(2)),
            queue: calls.queue(),
            max_standby: node.max_standby,
            max_concurrent_starts: node.concurrent_starts(),
            freeze_after: node.freeze_after(),
            freezer: node.freezer,
            pull_timeout: images.hot_pull_timeout_msecs,
            init_timeout: calls.hot_start_timeout_msecs,
            pull_policy: images.pull_policy,
            allow_image_volumes: images.image_enable_volume,
            allow_docker_sandbox: self.containers.allow_docker_sandbox,
            max_reply_bytes: values::unless_zero(calls.max_response_size),
            max_reply_header_bytes: calls.max_reply_header_bytes(),
            max_log_bytes: calls.max_log_size_bytes,
            sandbox: self.containers.sandbox(),
            status_image: images.status_image.clone(),
        }
    }

    pub fn docker(&self, installation: String, run: String) -> drivers::DockerConfig {
        let Self {
            containers, images, ..
        } = self;
        drivers::DockerConfig {
            installation,
            run,
            label_tag: containers.container_label_tag.clone(),
            use_cgroup_freezer: self.node.freezer == agent::FreezerKind::Auto,
            prefork: self.node.prefork(),
            networks: containers.docker_networks.clone().unwrap_or_default(),
            load_file: images.docker_load_file.clone(),
            auth: images.docker_auth.clone(),
            pull_stall_timeout: images.pull_stall_timeout_msecs,
            image_clean_max_bytes: images.image_clean_max_size,
            image_clean_exempt_tags: images.image_clean_exempt_tags.clone().unwrap_or_default(),
            pulled_images_file: Some(self.storage.directory().join("pulled-images.json")),
            ..Default::default()
        }
    }
}

pub fn declarations() -> Command {
    Settings::command().mut_args(|arg| match arg.get_action() {
        ArgAction::SetTrue => switch(arg),
        _ => arg.allow_negative_numbers(true),
    })
}

/// Lets a boolean be given bare, or with any of Fn's spellings of true and false.
fn switch(mut arg: Arg) -> Arg {
    if arg.get_default_values().is_empty() {
        arg = arg.default_value("false");
    }
    arg.action(ArgAction::Set)
        .value_parser(values::boolean)
        .value_name("BOOL")
        .num_args(0..=1)
        .require_equals(true)
        .default_missing_value("true")
}
