//! The node's images. An id is the digest of an image's configuration, the same on every node.

use async_trait::async_trait;
use futures_util::FutureExt;
use serde_json::Value;

use super::{
    Kubernetes,
    api::{items, text},
    cri::{self, AuthConfig},
};
use crate::{ByteStream, DriverError, Image, ImageBuilder, Images, PullFailure, Result};

/// The runtime gives all of these one code. In lower case.
const PULL_FAILURES: [(&str, PullFailure); 7] = [
    ("not found", PullFailure::NotFound),
    ("unauthorized", PullFailure::Unauthorized),
    ("authorization failed", PullFailure::Unauthorized),
    ("no basic auth credentials", PullFailure::Unauthorized),
    ("forbidden", PullFailure::Forbidden),
    ("too many requests", PullFailure::Throttled),
    ("no progress", PullFailure::Stalled),
];

#[async_trait]
impl Images for Kubernetes {
    async fn inspect_image(&self, reference: &str) -> Result<Option<Image>> {
        match self.node.cri.image(reference).await? {
            Some((image, about)) if about.is_object() => Ok(Some(describe(image, &about))),
            Some(_) => Err(DriverError::Unsupported(
                "the node's container runtime does not tell an image's entrypoint".into(),
            )),
            None => Ok(None),
        }
    }

    /// The agent's limit on a pull is its only deadline, since the runtime reports no progress.
    async fn pull_image(&self, name: &str) -> Result<()> {
        let (node, credentials) = (self.node.clone(), self.credentials.clone());
        let image = name.to_owned();
        let pull = self.pulls.join(name, |reference| {
            let pull = async move {
                let found = credentials.for_registry(reference.registry()).await;
                let auth = found.map_err(DriverError::Failed)?.map(|it| AuthConfig {
                    username: it.username,
                    password: it.password,
                    identity_token: it.identitytoken,
                    registry_token: it.registrytoken,
                });
                tracing::info!(image, "pulling");
                node.cri.pull(&image, auth).await?.map_err(pull_failure)
            };
            pull.boxed()
        });
        pull?.await
    }

    /// No image can be made here, so the server's own stands in. Nothing in it is run.
    async fn empty_image(&self) -> Result<Image> {
        let name = &self.node.own_pod.image;
        let own = self.inspect_image(name).await?.ok_or_else(|| {
            DriverError::Failed(format!("the node no longer has the server's image, {name}"))
        })?;
        Ok(Image {
            id: own.id,
            architecture: own.architecture,
            ..Image::default()
        })
    }

    /// Another node may have pinned it, while the name here is still that of an older image. Pods
    /// run by id, so a pull takes nothing from them, and the agent checks the id that it brings.
    fn pinned_source(&self, reference: &str, _id: &str) -> Option<String> {
        Some(reference.to_owned())
    }
}

#[async_trait]
impl ImageBuilder for Kubernetes {
    async fn build_image(
        &self,
        _tag: &str,
        _context: ByteStream,
        _memory_bytes: Option<u64>,
        _on_progress: &mut (dyn for<'a> FnMut(&'a str) + Send),
    ) -> Result<Image> {
        Err(no_builds())
    }

    async fn load_image(
        &self,
        _tag: Option<&str>,
        _archive: ByteStream,
        _ids: &[String],
    ) -> Result<Image> {
        Err(no_builds())
    }

    fn save_image(&self, _id: &str) -> Result<ByteStream> {
        Err(no_builds())
    }
}

fn no_builds() -> DriverError {
    DriverError::Unsupported("Kubernetes can neither build nor load an image".into())
}

fn pull_failure(message: String) -> DriverError {
    let lower = message.to_lowercase();
    if lower.contains("no space left") {
        return DriverError::Failed(message);
    }
    let known = PULL_FAILURES.iter().find(|(it, _)| lower.contains(it));
    let kind = known.map_or(PullFailure::Other, |(_, kind)| *kind);
    DriverError::Pull { kind, message }
}

/// `about` is an OCI image's configuration.
fn describe(image: cri::Image, about: &Value) -> Image {
    let config = &about["config"];
    let words = |field: &str| Vec::from_iter(items(&config[field]).map(|it| text(it).to_owned()));
    let keys = |field: &str| {
        config[field]
            .as_object()
            .into_iter()
            .flat_map(|it| it.keys())
    };
    // `ENTRYPOINT [""]` is how a Dockerfile clears the one that it inherits.
    let entrypoint = Some(words("Entrypoint")).filter(|words| *words != [""]);
    let entrypoint = entrypoint.unwrap_or_default();
    Image {
        id: image.id,
        digests: image.repo_digests,
        entrypoint_words: entrypoint.len(),
        argv: [entrypoint, words("Cmd")].concat(),
        ports: (keys("ExposedPorts"))
            .filter_map(|port| port.trim_end_matches("/tcp").parse().ok())
            .collect(),
        env: words("Env"),
        volumes: keys("Volumes").cloned().collect(),
        architecture: text(&about["architecture"]).to_owned(),
    }
}
