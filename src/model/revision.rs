//! One immutable version of a function: its code, config and limits.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Config, FunctionInput, Id, Refusal, Time, given, refusal::require};

const MAX_IMAGE_BYTES: usize = 1024;
const MAX_HANDLER_BYTES: usize = 1024;
/// The kernel's smallest quota is 1 ms in every 100.
pub(super) const MIN_MILLICPUS: u32 = 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Revision {
    /// Counts from 1, and is never reused.
    #[serde(rename = "revision")]
    pub number: u32,
    #[serde(flatten)]
    pub settings: Settings,
    /// The revision that a rollback copied to make this one, or whose image this one still keeps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restored_from: Option<u32>,
    pub created_at: Time,
}

/// What a revision pins. The fields' units are those of `FunctionInput`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Settings {
    /// Absent if the code is a package.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub image: String,
    /// The id that `image` had when deployed. Absent until the image is on the node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_id: Option<String>,
    /// Present, with `package`, in place of `image`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environment: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub package: Option<Id>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub handler: Option<String>,
    pub memory: u32,
    pub timeout: u32,
    pub idle_timeout: u32,
    pub cpus: u32,
    pub tmpfs_size: u32,
    pub init_timeout: u32,
    pub standby: u32,
    pub min_containers: u32,
    pub max_containers: u32,
    pub concurrency: u32,
    /// Further attempts at an async call that failed.
    pub retries: u32,
    pub config: Config,
}

impl Settings {
    pub(super) fn defaults(max_timeout: Duration) -> Self {
        Self {
            image: String::new(),
            image_id: None,
            environment: None,
            package: None,
            handler: None,
            memory: 128,
            timeout: seconds(max_timeout).min(30),
            idle_timeout: 30,
            cpus: 0,
            tmpfs_size: 0,
            init_timeout: 0,
            standby: 1,
            min_containers: 0,
            max_containers: 0,
            concurrency: 1,
            retries: 2,
            config: Config::default(),
        }
    }

    /// Takes its fields from `input`. The result has no image id yet.
    pub(super) fn merged(
        &self,
        input: &mut FunctionInput,
        max_timeout: Duration,
    ) -> Result<Self, Refusal> {
        let code = self.with_code(input)?;
        // In Fn's own fields, zero counts as absent. In the others it is a value.
        let nonzero = |number: Option<i64>| number.filter(|&number| number != 0);
        macro_rules! field {
            ($name:ident, $given:expr, $max:expr) => {{
                let max = $max;
                within($given, self.$name, max).ok_or_else(|| {
                    let name = stringify!($name);
                    Refusal::invalid(format!(
                        "{name} value is out of range, must be between 0 and {max}"
                    ))
                })?
            }};
        }
        let settings = Self {
            timeout: field!(timeout, nonzero(input.timeout), seconds(max_timeout)),
            idle_timeout: field!(idle_timeout, nonzero(input.idle_timeout), 3600),
            memory: within(nonzero(input.memory), self.memory, 8192).ok_or(Refusal::invalid(
                "memory value is out of range. It should be between 0 and 8192",
            ))?,
            cpus: field!(cpus, input.cpus, 1_024_000),
            tmpfs_size: field!(tmpfs_size, input.tmpfs_size, 8192),
            init_timeout: field!(init_timeout, input.init_timeout, 3600),
            standby: field!(standby, input.standby, 100),
            min_containers: field!(min_containers, input.min_containers, 1000),
            max_containers: field!(max_containers, input.max_containers, 10_000),
            concurrency: field!(concurrency, input.concurrency, 1000).max(1),
            retries: field!(retries, input.retries, 100),
            config: self.config.merged(input.config.take())?,
            ..code
        };
        require!(
            settings.cpus == 0 || settings.cpus >= MIN_MILLICPUS,
            "cpus is in millicpus (1000 is one CPU), and must be 0 or at least {MIN_MILLICPUS}"
        );
        require!(
            settings.max_containers == 0 || settings.min_containers <= settings.max_containers,
            "min_containers must not be more than max_containers"
        );
        Ok(settings)
    }

    /// Takes an image, or an environment, package and handler. Giving either drops the other.
    fn with_code(&self, input: &mut FunctionInput) -> Result<Self, Refusal> {
        let (image, environment) = (given(input.image.take()), given(input.environment.take()));
        let (package, handler) = (given(input.package.take()), input.handler.take());
        require!(
            image.is_none() || environment.is_none(),
            "A Fn has an image or an environment, not both"
        );
        let mut new = self.clone();
        new.image_id = None;
        if let Some(image) = image {
            (new.image, new.environment, new.package, new.handler) = (image, None, None, None);
        } else if environment.is_some() {
            (new.image, new.environment) = (String::new(), environment);
        }
        new.package = package.as_deref().map(Id::referred_to).or(new.package);
        new.handler = given(handler.or(new.handler));
        if new.environment.is_none() {
            require!(
                new.package.is_none() && new.handler.is_none(),
                "A package and a handler need an environment, in place of an image"
            );
            require!(!new.image.is_empty(), "Missing image on Fn");
            check_image("image", &new.image)?;
        } else {
            require!(new.package.is_some(), "Missing package on Fn");
        }
        if let Some(handler) = &new.handler {
            require!(
                handler.len() <= MAX_HANDLER_BYTES && !handler.contains(char::is_control),
                "Invalid handler: it must be at most {MAX_HANDLER_BYTES} bytes, without control \
                 characters"
            );
        }
        Ok(new)
    }
}

pub(super) fn check_image(field: &str, image: &str) -> Result<(), Refusal> {
    require!(
        image.len() <= MAX_IMAGE_BYTES && image.bytes().all(|byte| byte.is_ascii_graphic()),
        "Invalid {field}: it must be at most {MAX_IMAGE_BYTES} printable ASCII characters, \
         without spaces"
    );
    Ok(())
}

pub(super) fn within(given: Option<i64>, old: u32, max: u32) -> Option<u32> {
    let number = u32::try_from(given.unwrap_or(old.into())).ok()?;
    (number <= max).then_some(number)
}

fn seconds(duration: Duration) -> u32 {
    u32::try_from(duration.as_secs()).unwrap_or(u32::MAX).max(1)
}
