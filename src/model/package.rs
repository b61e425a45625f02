//! A package: code for an environment, as it was given or as it was built.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Id, MAX_NAME_BYTES, PullPolicy, Refusal, Time, given, is_plain_name, refusal::require,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Package {
    pub id: Id,
    /// The environment's name.
    pub environment: String,
    /// The name of the app that it was sent for, whose tokens may use it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub app: Option<String>,
    pub content: Content,
    /// Of the bytes as they were given.
    pub size: u64,
    /// A source package has one.
    pub build: Option<Build>,
    /// A package whose files show wherever this one has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dependencies: Option<Id>,
    pub created_at: Time,
}

/// Names one tree of files by the bytes that it comes from.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Content {
    /// In lower-case hex.
    pub sha256: String,
    /// The name of a single file. An archive has none.
    pub filename: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Build {
    pub builder: Builder,
    pub state: BuildState,
    pub log: Option<String>,
}

/// What the environment built with when the package was made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Builder {
    pub image: String,
    pub image_id: Option<String>,
    pub pull_policy: Option<PullPolicy>,
    pub command: Vec<String>,
    /// Otherwise the command runs in the image's own working directory.
    #[serde(default)]
    pub runs_in_source: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BuildState {
    /// Also while it runs, so that a build that is cut short runs again at the next start.
    Pending,
    Built(Content),
    Failed(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum PackageKind {
    /// Runs as it is.
    #[default]
    Deployment,
    /// Is built first.
    Source,
}

/// What the sender says about a package.
#[derive(Clone, Debug, Default)]
pub struct PackageMetadata {
    /// The environment's name.
    pub environment: String,
    pub app: Option<String>,
    pub kind: PackageKind,
    pub sha256: Option<String>,
    pub filename: Option<String>,
    pub dependencies: Option<Id>,
}

impl PackageMetadata {
    pub fn new(
        environment: Option<String>,
        app: Option<String>,
        kind: PackageKind,
        sha256: Option<String>,
        filename: Option<String>,
        dependencies: Option<String>,
    ) -> Result<Self, Refusal> {
        let (app, sha256, filename) = (given(app), given(sha256), given(filename));
        require!(
            (app.as_ref()).is_none_or(|app| app.len() <= MAX_NAME_BYTES && is_plain_name(app)),
            "Invalid app name"
        );
        if let Some(sum) = &sha256 {
            require!(
                sum.len() == 64 && sum.bytes().all(|byte| byte.is_ascii_hexdigit()),
                "Invalid sha256: it must be 64 hexadecimal digits"
            );
        }
        if let Some(name) = &filename {
            require!(
                name.len() <= MAX_NAME_BYTES
                    && !matches!(name.as_str(), "." | "..")
                    && !name.contains(|c: char| c == '/' || c == '\\' || c.is_control()),
                "Invalid filename: it must be one name of at most {MAX_NAME_BYTES} bytes, \
                 without a directory"
            );
        }
        Ok(Self {
            environment: given(environment)
                .ok_or(Refusal::invalid("Missing environment on Package"))?,
            app,
            kind,
            sha256: sha256.map(|sum| sum.to_ascii_lowercase()),
            filename,
            dependencies: given(dependencies).map(|id| Id::referred_to(&id)),
        })
    }
}

impl Package {
    pub fn kind(&self) -> PackageKind {
        match self.build {
            Some(_) => PackageKind::Source,
            None => PackageKind::Deployment,
        }
    }

    pub fn builder(&self) -> Option<&Builder> {
        self.build.as_ref().map(|build| &build.builder)
    }

    pub fn build_state(&self) -> Option<&BuildState> {
        self.build.as_ref().map(|build| &build.state)
    }

    pub fn awaits_build(&self) -> bool {
        matches!(self.build_state(), Some(BuildState::Pending))
    }

    /// The source until it is built, then the output. A build that has failed needs neither.
    pub fn needed_content(&self) -> Option<&Content> {
        match self.build_state() {
            Some(BuildState::Built(output)) => Some(output),
            Some(BuildState::Failed(_)) => None,
            Some(BuildState::Pending) | None => Some(&self.content),
        }
    }

    /// Whether this has, or will have, the files that `wanted` would have once ready.
    pub fn can_stand_for(&self, wanted: &Self) -> bool {
        self.content == wanted.content
            && match (&self.build, &wanted.build) {
                (None, None) => true,
                (Some(own), Some(wanted)) => {
                    // With no id, the image may have changed since a build that is over.
                    own.builder == wanted.builder
                        && (own.builder.image_id.is_some() || self.awaits_build())
                        && !matches!(own.state, BuildState::Failed(_))
                }
                _ => false,
            }
    }
}
