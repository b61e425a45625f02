//! An environment: a language runtime, its pool of generic containers, and its builder.

use std::mem;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Builder, Id, MAX_NAME_BYTES, Protocol, Refusal, Time, agrees, given,
    image::{self, check_image},
    is_plain_name,
    refusal::require,
    resources::{CPUS, MEMORY, check_cpus, check_memory},
    rule::{Number, Rule, Unit},
};

const POOL_SIZE: Number = Number::new(Unit::Count, 3, 100);
const GRACE_PERIOD: Number = Number::new(Unit::Seconds, 0, 86_400);
const DEFAULT_BUILD_COMMAND: &str = "fnserver-build";
const FISSION_BUILD_COMMAND: &str = "build";
const FISSION_VERSION: u32 = 3;
const MAX_COMMAND_BYTES: usize = 4096;

/// The fields' units are those of `EnvironmentInput`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = EnvironmentDefinition)]
pub struct Environment {
    pub id: Id,
    pub name: String,
    pub image: String,
    /// The id that `image` had at the last create or update. Absent if it had to be pulled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_id: Option<String>,
    /// The protocol of all its functions. Absent if its runtime parks, and lets each choose.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol: Option<Protocol>,
    /// Present with the protocol `fission`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<u32>,
    pub pool_size: u32,
    pub memory: u32,
    pub cpus: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub builder_image: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub build_command: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pull_policy: Option<PullPolicy>,
    pub termination_grace_period: u32,
    pub created_at: Time,
    pub updated_at: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum PullPolicy {
    IfMissing,
    Always,
    Never,
}

/// An environment to create, or the changes to one. What an update leaves out stays as it is.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct EnvironmentInput {
    /// Not allowed on create. On update, it must be the id in the path.
    pub id: Option<String>,
    /// Required on create, and cannot change.
    #[schema(max_length = 255, example = "python")]
    pub name: Option<String>,
    /// Required on create. Its entrypoint is the runtime.
    #[schema(max_length = 1024, example = "fnserver/env-python")]
    pub image: Option<String>,
    /// Cannot be set. Sending back the current one lets an update that names `image` pass while the
    /// engine is away.
    pub image_id: Option<String>,
    /// `fission` if the image is one of Fission's. It cannot change.
    #[schema(pattern = "^(fission|)$")]
    pub protocol: Option<String>,
    /// Fission's version of the environment: 1, 2 or, by default, 3. It cannot change.
    #[schema(minimum = 1, maximum = 3)]
    pub version: Option<i64>,
    /// Generic containers kept ready; 3 by default.
    #[schema(minimum = 0, maximum = 100)]
    pub pool_size: Option<i64>,
    /// MiB for each container; 128 by default. 0 counts as absent.
    #[schema(minimum = 0, maximum = 8192)]
    pub memory: Option<i64>,
    /// Millicpus for each container, at least 10. 0, the default, sets no limit.
    #[schema(minimum = 0, maximum = 1024000)]
    pub cpus: Option<i64>,
    /// Where source is built. Empty restores the default, the environment's own image.
    #[schema(max_length = 1024)]
    pub builder_image: Option<String>,
    /// Split at spaces outside quotes, and run with no shell. Empty restores `fnserver-build`, or
    /// for Fission `build`.
    #[schema(max_length = 4096)]
    pub build_command: Option<String>,
    /// For both images. Empty restores the default, the server's `FN_PULL_POLICY`.
    #[schema(pattern = "^(if-missing|always|never|)$")]
    pub pull_policy: Option<String>,
    /// Seconds that a replaced container may spend on its calls. 0, the default, lets them finish.
    #[schema(minimum = 0, maximum = 86400)]
    pub termination_grace_period: Option<i64>,
}

impl EnvironmentInput {
    /// Whether this update is meant to deploy the image anew, given the id that it has now.
    pub fn redeploys(&self, pin: Option<&str>) -> bool {
        image::redeploys(self, pin)
    }
}

impl Environment {
    /// The app that an environment named `APP.NAME` belongs to. All apps share any other.
    pub fn owner(name: &str) -> Option<&str> {
        Some(name.split_once('.')?.0)
    }

    /// Its image has no id yet.
    pub fn create(mut input: EnvironmentInput) -> Result<Self, Refusal> {
        require!(
            given(input.id.take()).is_none(),
            "ID cannot be provided for Environment creation"
        );
        let name = given(input.name.take()).ok_or(Refusal::invalid("Missing Environment name"))?;
        let is_part = |part: &str| !part.is_empty() && is_plain_name(part);
        require!(
            name.len() <= MAX_NAME_BYTES && name.splitn(2, '.').all(is_part),
            "Invalid Environment name: it must be at most {MAX_NAME_BYTES} bytes of letters, \
             digits, '_' and '-', or APP.NAME for one app's own"
        );
        let protocol = match given(input.protocol.clone()).as_deref() {
            None => None,
            Some("fission") => Some(Protocol::Fission),
            Some(_) => {
                return Err(Refusal::invalid(
                    "An Environment's protocol must be fission, or absent",
                ));
            }
        };
        let version = match (protocol, input.version) {
            (None, None) => None,
            (Some(_), None) => Some(FISSION_VERSION),
            (Some(_), Some(version @ 1..=3)) => Some(version as u32),
            _ => {
                return Err(Refusal::invalid(
                    "version must be 1, 2 or 3, and needs the protocol fission",
                ));
            }
        };
        let now = Time::now();
        let defaults = Self {
            id: Id::generate(),
            name,
            image: String::new(),
            image_id: None,
            protocol,
            version,
            pool_size: POOL_SIZE.default,
            memory: MEMORY.default,
            cpus: CPUS.default,
            builder_image: None,
            build_command: None,
            pull_policy: None,
            termination_grace_period: GRACE_PERIOD.default,
            created_at: now,
            updated_at: now,
        };
        defaults.merged(input)
    }

    /// The result's image has no id yet, and `updated_at` has not moved.
    pub fn merged(&self, input: EnvironmentInput) -> Result<Self, Refusal> {
        require!(
            agrees(input.id, self.id),
            "Environment ID in path does not match that in body"
        );
        if given(input.name).is_some_and(|name| name != self.name) {
            return Err(Refusal::conflict("An Environment's name cannot change"));
        }
        let protocol = self.protocol.map(|it| it.to_string());
        if input
            .protocol
            .is_some_and(|new| given(Some(new)) != protocol)
            || input
                .version
                .is_some_and(|new| Some(new) != self.version.map(i64::from))
        {
            return Err(Refusal::conflict(
                "An Environment's protocol and version cannot change",
            ));
        }
        let text = |new: Option<String>, old: &Option<String>| given(new.or_else(|| old.clone()));
        let merged = Self {
            image: given(input.image).unwrap_or_else(|| self.image.clone()),
            image_id: None,
            pool_size: POOL_SIZE.merge("pool_size", &self.pool_size, input.pool_size)?,
            memory: MEMORY.merge("memory", &self.memory, input.memory)?,
            cpus: CPUS.merge("cpus", &self.cpus, input.cpus)?,
            builder_image: text(input.builder_image, &self.builder_image),
            build_command: text(input.build_command, &self.build_command),
            pull_policy: match input.pull_policy.as_deref() {
                None => self.pull_policy,
                Some(name) => PullPolicy::parse(name)?,
            },
            termination_grace_period: GRACE_PERIOD.merge(
                "termination_grace_period",
                &self.termination_grace_period,
                input.termination_grace_period,
            )?,
            ..self.clone()
        };
        require!(!merged.image.is_empty(), "Missing image on Environment");
        check_image("image", Some(&self.image), &merged.image)?;
        check_cpus(merged.cpus)?;
        check_memory(self.memory, merged.memory)?;
        merged.builder()?;
        if let Some(image) = &merged.builder_image {
            check_image("builder_image", self.builder_image.as_deref(), image)?;
        }
        Ok(merged)
    }

    /// The id that `image` is pinned to, if that is this environment's image.
    pub fn pin_of(&self, image: &str) -> Option<&str> {
        self.image_id.as_deref().filter(|_| self.image == image)
    }

    /// Whether containers made for `old` serve for this too.
    pub fn can_reuse(&self, old: &Self) -> bool {
        (&self.image, &self.image_id) == (&old.image, &old.image_id)
            && (self.memory, self.cpus) == (old.memory, old.cpus)
            && self.pull_policy == old.pull_policy
            && self.termination_grace_period == old.termination_grace_period
    }

    /// A separate builder image has no id yet.
    pub fn builder(&self) -> Result<Builder, Refusal> {
        let (image, image_id) = match &self.builder_image {
            Some(image) => (image.clone(), None),
            None => (self.image.clone(), self.image_id.clone()),
        };
        let is_fissions = self.protocol == Some(Protocol::Fission);
        let usual = if is_fissions {
            FISSION_BUILD_COMMAND
        } else {
            DEFAULT_BUILD_COMMAND
        };
        Ok(Builder {
            image,
            image_id,
            pull_policy: self.pull_policy,
            command: words(self.build_command.as_deref().unwrap_or(usual))?,
            runs_in_source: is_fissions,
        })
    }
}

impl PullPolicy {
    fn parse(name: &str) -> Result<Option<Self>, Refusal> {
        match name {
            "" => Ok(None),
            "if-missing" => Ok(Some(Self::IfMissing)),
            "always" => Ok(Some(Self::Always)),
            "never" => Ok(Some(Self::Never)),
            _ => Err(Refusal::invalid(
                "pull_policy must be if-missing, always or never",
            )),
        }
    }
}

/// Splits at white space, except inside single or double quotes.
fn words(command: &str) -> Result<Vec<String>, Refusal> {
    require!(
        command.len() <= MAX_COMMAND_BYTES && !command.contains('\0'),
        "build_command must be at most {MAX_COMMAND_BYTES} bytes, without NUL"
    );
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    for c in command.chars() {
        match (quote, c) {
            (Some(open), _) if c == open => quote = None,
            (None, '\'' | '"') => {
                quote = Some(c);
                word.get_or_insert_default();
            }
            (None, _) if c.is_whitespace() => words.extend(mem::take(&mut word)),
            _ => word.get_or_insert_default().push(c),
        }
    }
    words.extend(word);
    require!(quote.is_none(), "build_command has an unclosed quote");
    require!(
        words.first().is_some_and(|program| !program.is_empty()),
        "build_command must name a program"
    );
    Ok(words)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::input;

    #[test]
    fn quotes_group_a_commands_words() {
        let split = words(r#" sh  -c 'echo "a b"' x"y z" '' "#).unwrap();
        assert_eq!(split, ["sh", "-c", r#"echo "a b""#, "xy z", ""]);
        for command in ["sh -c 'oops", "  ", "'' x", "a\0b"] {
            assert!(words(command).is_err(), "{command:?}");
        }
    }

    #[test]
    fn only_a_change_to_its_containers_replaces_a_pool() {
        let mut old = Environment::create(input(json!({"name": "n", "image": "i"}))).unwrap();
        old.image_id = Some("a".into());
        for (change, image_id, reused) in [
            (
                json!({"pool_size": 9, "build_command": "b"}),
                Some("a"),
                true,
            ),
            (json!({}), Some("moved"), false),
            (json!({}), None, false),
            (json!({"memory": 64}), Some("a"), false),
            (json!({"termination_grace_period": 1}), Some("a"), false),
        ] {
            let mut new = old.merged(input(change.clone())).unwrap();
            new.image_id = image_id.map(str::to_owned);
            assert_eq!(new.can_reuse(&old), reused, "{change} {image_id:?}");
        }
    }
}
