//! The settings that a revision pins, each declared once.
//!
//! A line in the table below gives a setting its field in requests, replies and stored revisions,
//! its default in revisions stored before it existed, its bounds and its merge. `/openapi.json`,
//! `func.yaml` and the dashboard follow from [`FUNCTION_FIELDS`]. What the setting does to
//! containers is said in `catalog::reconciler::target`.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{CanaryInput, RevisionCode};
use crate::model::{
    AnnotationsPatch, Config, Mount, Refusal, VariablesPatch, image,
    refusal::require,
    resources::{CPUS, MEMORY, check_cpus, check_memory},
    rule::{
        Choice, Flag, Named, Number, RequestPath, Rule,
        Unit::{Count, Mebibytes, Seconds},
        Words, Zero, choices,
    },
    variables::ConfigRule,
    volume::Mounts,
};

choices! {
    /// How the server talks to a function.
    Protocol {
        /// Fn's: requests on a unix socket, through one of its libraries.
        HttpStream = "http-stream",
        /// An ordinary web server on a TCP port.
        Http = "http",
        /// AWS Lambda's Runtime API.
        Lambda = "lambda",
        /// That of a function in one of Fission's environments.
        Fission = "fission",
    }
}

choices! {
    /// What a function's containers may do.
    Sandbox {
        /// The server's own policy.
        Default = "default",
        /// As under `docker run`: the image's user, default capabilities and a writable root.
        Docker = "docker",
    }
}

/// One setting of a function, for code that treats them all alike.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub name: &'static str,
    pub kind: FieldKind,
}

/// A new kind of setting is a variant here, and a [`Rule`] with a `kind` method.
#[derive(Clone, Copy, Debug)]
pub enum FieldKind {
    Number(Number),
    /// True or false.
    Flag,
    /// One of these names.
    Choice(&'static [&'static str]),
    Text,
    /// A list of strings.
    Words,
    /// A list of [`Mount`].
    Volumes,
    /// Names and their values, merged name by name.
    Variables,
}

impl Number {
    const fn kind(self) -> FieldKind {
        FieldKind::Number(self)
    }
}

impl Flag {
    const fn kind(self) -> FieldKind {
        FieldKind::Flag
    }
}

impl<T: Named> Choice<T> {
    const fn kind(self) -> FieldKind {
        FieldKind::Choice(T::NAMES)
    }
}

impl RequestPath {
    const fn kind(self) -> FieldKind {
        FieldKind::Text
    }
}

impl Words {
    const fn kind(self) -> FieldKind {
        FieldKind::Words
    }
}

impl Mounts {
    const fn kind(self) -> FieldKind {
        FieldKind::Volumes
    }
}

impl ConfigRule {
    const fn kind(self) -> FieldKind {
        FieldKind::Variables
    }
}

/// Each line is `name: type in a request => stored type = rule;`. A setting that belongs with the
/// protocol ends in `, { Protocol => default }`, and takes its default again when that changes.
macro_rules! settings {
    ($(
        $(#[$doc:meta])* $name:ident: $input:ty => $stored:ty = $rule:expr
            $(, { $($protocol:ident => $default:expr),+ })?;
    )*) => {
        /// Every field of [`RevisionSettings`], in order.
        pub const FUNCTION_FIELDS: &[Field] = &[
            $(Field { name: stringify!($name), kind: $rule.kind() },)*
        ];

        /// What a revision pins besides its code.
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
        #[serde(default)]
        #[schema(as = Settings)]
        pub struct RevisionSettings {
            $($(#[$doc])* #[schema(required = true)] pub $name: $stored,)*
        }

        impl Default for RevisionSettings {
            fn default() -> Self {
                Self { $($name: $rule.default(),)* }
            }
        }

        impl RevisionSettings {
            /// With this protocol, and its defaults for the settings that belong with it.
            fn switched_to(mut self, protocol: Protocol) -> Self {
                self.protocol = protocol;
                $($(self.$name = match protocol {
                    $(Protocol::$protocol => $default,)+
                    _ => $rule.default(),
                };)?)*
                self
            }

            /// Takes one setting from `other`. An unknown name is ignored, as an unknown field is.
            fn copy_from(&mut self, other: &Self, name: &str) {
                match name {
                    $(stringify!($name) => self.$name.clone_from(&other.$name),)*
                    _ => {}
                }
            }

            fn merge_each(&self, input: &mut FunctionInput) -> Result<Self, Refusal> {
                let defaults = Self::defaults_of(self.protocol);
                Ok(Self {
                    $($name: match input.$name.take() {
                        Some(given) if $rule.restores_default(&given) => defaults.$name,
                        given => $rule.merge(stringify!($name), &self.$name, given)?,
                    },)*
                })
            }
        }

        /// A function to create, or the changes to one. What an update leaves out stays as it is.
        #[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
        pub struct FunctionInput {
            /// Not allowed on create. On update, it must be the id in the path.
            pub id: Option<String>,
            /// Required on create, ignored on update.
            pub app_id: Option<String>,
            /// Required on create, ignored on update.
            #[schema(max_length = 255, example = "hello")]
            pub name: Option<String>,
            /// Required on create, unless there is an `environment`. Giving either drops the other.
            #[schema(max_length = 1024, example = "hello:0.0.1")]
            pub image: Option<String>,
            /// Cannot be set. Sending back the current one lets an update that names `image` pass
            /// while the engine is away.
            pub image_id: Option<String>,
            /// The name of an environment, whose `memory` and `cpus` become the defaults.
            pub environment: Option<String>,
            /// The id of one of that environment's packages. Required with `environment`.
            pub package: Option<String>,
            /// What the environment's runtime loads from the package. Empty restores its default.
            #[schema(max_length = 1024)]
            pub handler: Option<String>,
            /// The commit that the code comes from, kept with the revision if this makes one.
            #[schema(max_length = 100)]
            pub commit: Option<String>,
            /// The name of the request's token.
            #[serde(skip)]
            pub author: Option<String>,
            $($(#[$doc])* pub $name: Option<$input>,)*
            /// Closes `/invoke` to all but a token and the app's own functions, for every revision.
            pub private: Option<bool>,
            /// The names of settings that return to their defaults before the rest is merged.
            pub reset: Option<Vec<String>>,
            /// Makes the revision that an update creates a canary, or gives a running canary this
            /// plan. Ignored on create.
            pub as_canary: Option<CanaryInput>,
            pub annotations: Option<AnnotationsPatch>,
            pub secrets: Option<VariablesPatch>,
        }
    };
}

/// Its `max` is the server's `FN_MAX_TIMEOUT`, which is applied apart.
const TIMEOUT: Number = Number::new(Seconds, 30, u32::MAX).zero_is(Zero::Absent);
const PROTOCOL: Choice<Protocol> = Choice(Protocol::HttpStream);

// `Number::new(unit, default, max)`
settings! {
    /// `http-stream` for code that uses one of Fn's libraries, `http` for any web server, or `lambda`
    /// for code that was written for AWS Lambda. `fission` comes with the function's environment.
    protocol: String => Protocol = PROTOCOL;
    /// MiB for each container, or for each of its workers. 0 counts as absent.
    memory: i64 => u32 =
        MEMORY.refused_with("memory value is out of range. It should be between 0 and 8192");
    /// Seconds that a call may run, up to `FN_MAX_TIMEOUT`. 0 counts as absent.
    timeout: i64 => u32 = TIMEOUT, { Http => 300, Fission => 60 };
    /// Seconds that an idle container or worker is kept. 0 counts as absent.
    idle_timeout: i64 => u32 = Number::new(Seconds, 30, 3600).zero_is(Zero::Absent);
    /// Millicpus for each container or worker, at least 10. 0 sets no limit.
    cpus: i64 => u32 = CPUS;
    /// MiB of `/tmp`, charged as memory. 0 leaves `/tmp` within `memory`.
    tmpfs_size: i64 => u32 = Number::new(Mebibytes, 0, 8192);
    /// Seconds that a container may take to listen. 0 takes the server's setting.
    init_timeout: i64 => u32 =
        Number::new(Seconds, 0, 3600), { Http => 60, Lambda => 30, Fission => 120 };
    /// Parked containers kept ready.
    standby: i64 => u32 = Number::new(Count, 1, 100), { Http => 0 };
    /// Containers kept running. With `workers` it counts those.
    min_containers: i64 => u32 = Number::new(Count, 0, 1000);
    /// The most containers of one revision. 0 sets no limit.
    max_containers: i64 => u32 = Number::new(Count, 0, 10_000);
    /// The most processes of the function in one container. 0 restores the default.
    workers: i64 => u32 = Number::new(Count, 1, 256).zero_is(Zero::Default), { Http => 1 };
    /// Whether a Python package is imported once, before its workers are forked.
    preload: bool => bool = Flag(false);
    /// Calls at once in one container, or in each of its workers. 0 restores the default.
    concurrency: i64 => u32 = Number::new(Count, 1, 1000).zero_is(Zero::Default), { Http => 100 };
    /// Further attempts at an async call that failed.
    retries: i64 => u32 = Number::new(Count, 2, 100);
    /// The TCP port that an `http` function listens on. 0 takes the image's one `EXPOSE`, or 8080.
    port: i64 => u32 = Number::new(Count, 0, 65_535), { Http => 0 };
    /// A path that an `http` function answers once it is ready. If empty, a connection suffices.
    ready_path: String => String = RequestPath, { Http => String::new() };
    /// Replaces the image's `CMD`, and keeps its `ENTRYPOINT`.
    command: Vec<String> => Vec<String> = Words;
    /// The app's volumes that it mounts. With a writable one, it has one container at a time.
    volumes: Vec<Mount> => Vec<Mount> = Mounts;
    /// `docker` gives the image's user and a writable root, if `FN_ALLOW_DOCKER_SANDBOX` is set.
    sandbox: String => Sandbox = Choice(Sandbox::Default);
    /// Whether the last container stays after `idle_timeout`, asleep until the next call.
    sleep: bool => bool = Flag(false), { Http => true };
    /// Whether idle containers are frozen. Turn it off for work in the background.
    freeze: bool => bool = Flag(true);
    /// Seconds that a WebSocket or an event stream may last. 0 takes `timeout`.
    stream_timeout: i64 => u32 = Number::new(Seconds, 0, 86_400), { Http => 3600 };
    /// Seconds between SIGTERM and a container's removal. 0 sends no SIGTERM.
    stop_timeout: i64 => u32 = Number::new(Seconds, 0, 300), { Http => 10, Lambda => 2 };
    config: VariablesPatch => Config = ConfigRule;
}

impl FunctionInput {
    pub fn resets(&self, setting: &str) -> bool {
        self.reset.iter().flatten().any(|name| name == setting)
    }

    /// Whether it is a deploy, as opposed to a change of settings.
    pub fn names_code(&self) -> bool {
        let mut named = [&self.image, &self.package].into_iter().flatten();
        named.any(|name| !name.is_empty())
    }

    /// Whether this update is meant to deploy the image anew, given the id that it has now.
    pub fn redeploys(&self, pin: Option<&str>) -> bool {
        image::redeploys(self, pin)
    }
}

impl RevisionSettings {
    /// What a function with this protocol has unless it says otherwise. A server whose
    /// `FN_MAX_TIMEOUT` is below this `timeout` gives that instead.
    pub fn defaults_of(protocol: Protocol) -> Self {
        Self::default().switched_to(protocol)
    }

    /// What a new function starts from.
    pub(super) fn initial(max_timeout: Duration) -> Self {
        Self::default().capped_at(max_timeout)
    }

    fn capped_at(mut self, max_timeout: Duration) -> Self {
        self.timeout = self.timeout.min(seconds(max_timeout));
        self
    }

    pub fn mounts(&self, volume: &str) -> bool {
        self.volumes.iter().any(|mount| mount.name == volume)
    }

    pub fn writes_a_volume(&self) -> bool {
        self.volumes.iter().any(|mount| !mount.read_only)
    }

    /// Takes its fields from `input`, and checks the rules that span several.
    pub(super) fn merged(
        &self,
        input: &mut FunctionInput,
        code: &RevisionCode,
        max_timeout: Duration,
    ) -> Result<Self, Refusal> {
        let mut base = self.clone();
        if input.resets("protocol") {
            base.protocol = PROTOCOL.default();
        }
        let protocol = PROTOCOL.merge("protocol", &base.protocol, input.protocol.take())?;
        if protocol != self.protocol {
            base = base.switched_to(protocol).capped_at(max_timeout);
        }
        base.protocol = protocol;
        let defaults = Self::defaults_of(protocol).capped_at(max_timeout);
        for name in input.reset.iter().flatten() {
            base.copy_from(&defaults, name);
        }
        let mut timeout = TIMEOUT;
        timeout.max = seconds(max_timeout);
        timeout.max_setting = Some("FN_MAX_TIMEOUT");
        timeout.merge("timeout", &self.timeout, input.timeout)?;
        let new = base.merge_each(input)?;
        check_cpus(new.cpus)?;
        check_memory(self.memory + self.tmpfs_size, new.memory + new.tmpfs_size)?;
        require!(
            new.max_containers == 0 || new.min_containers <= new.max_containers,
            "min_containers must not be more than max_containers"
        );
        require!(
            new.min_containers <= 1 || new.volumes.iter().all(|mount| mount.read_only),
            "min_containers must be 0 or 1, since a function with a writable volume has one \
             container at a time"
        );
        require!(
            new.workers == 1 || !new.writes_a_volume(),
            "workers must be 1, since a function with a writable volume has one process at a time"
        );
        new.check_use(code)?;
        new.check_config()?;
        Ok(new)
    }

    /// Fission's server starts before it has a function, and so takes files but no variables.
    pub(super) fn check_config(&self) -> Result<(), Refusal> {
        for name in self.config.values().keys() {
            require!(
                self.protocol != Protocol::Fission || name.starts_with('/'),
                "a function in one of Fission's environments gets no variables, so the config \
                 {name:?} must be a file, such as /configs/default/NAME/KEY"
            );
        }
        Ok(())
    }

    /// Refuses settings that would have no effect with this protocol or this code.
    fn check_use(&self, code: &RevisionCode) -> Result<(), Refusal> {
        for (name, is_set) in [
            ("port", self.port != 0),
            ("ready_path", !self.ready_path.is_empty()),
        ] {
            require!(
                !is_set || self.protocol == Protocol::Http,
                "{name} is only for a function whose protocol is http"
            );
        }
        require!(
            self.workers == 1 || self.protocol != Protocol::Http,
            "workers must be 1 for a web app, whose own server takes many requests at once"
        );
        require!(
            self.concurrency == 1 || self.protocol != Protocol::Lambda,
            "concurrency must be 1, since Lambda's runtimes take one call at a time. Use workers"
        );
        if self.protocol == Protocol::Fission {
            require!(
                code.environment().is_some(),
                "the protocol fission is only for a function in an environment"
            );
            require!(
                self.workers == 1,
                "workers must be 1, since Fission's server has its container's port"
            );
        }
        require!(
            !self.preload || code.image().is_none(),
            "preload is only for a function in an environment, not for one with an image"
        );
        for (name, is_set) in [
            ("command", !self.command.is_empty()),
            ("volumes", !self.volumes.is_empty()),
            ("sandbox docker", self.sandbox == Sandbox::Docker),
        ] {
            require!(
                !is_set || code.image().is_some(),
                "{name} is only for a function with an image, not for one in an environment"
            );
        }
        Ok(())
    }
}

fn seconds(duration: Duration) -> u32 {
    u32::try_from(duration.as_secs()).unwrap_or(u32::MAX).max(1)
}
