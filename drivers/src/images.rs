//! The part of a driver that finds and fetches images.

use std::collections::BTreeSet;

use async_trait::async_trait;

use crate::Result;

/// Every operation has its own deadline.
#[async_trait]
pub trait Images: Send + Sync + 'static {
    /// Looks up a local image by reference or id. `None` means that the engine says it has none.
    async fn inspect_image(&self, reference: &str) -> Result<Option<Image>>;

    /// Pulls an image. Callers share one pull, which ends when the last of them is dropped.
    async fn pull_image(&self, reference: &str) -> Result<()>;

    /// An image with no files, made on first use, for containers that run only a mounted program.
    async fn empty_image(&self) -> Result<Image>;

    /// Keeps an image that is about to be pinned from going when its name moves to another. The
    /// hold lapses after some minutes, unless [`Images::hold_images`] has named it.
    async fn hold_image(&self, _id: &str) -> Result<()> {
        Ok(())
    }

    /// Names all the ids that this installation pins. They are held, and any others are released,
    /// in the background. Holds outlast the process, and nothing is released before the first call.
    fn hold_images(&self, _ids: BTreeSet<String>) {}

    /// From now on it releases and removes no image, since another server decides which are needed.
    fn stop_upkeep(&self) {}

    /// A name that pulls exactly the pinned image that `reference` once meant, if one is known.
    fn pinned_source(&self, _reference: &str, _id: &str) -> Option<String> {
        None
    }
}

/// A local image.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Image {
    pub id: String,
    /// `REPOSITORY@DIGEST`, for each registry that it is known to be in.
    pub digests: Vec<String>,
    /// The entrypoint followed by the command: what `docker run` would execute.
    pub argv: Vec<String>,
    /// How many words of `argv` are the entrypoint.
    pub entrypoint_words: usize,
    /// The TCP ports that it exposes.
    pub ports: Vec<u16>,
    /// `NAME=value` entries.
    pub env: Vec<String>,
    pub volumes: Vec<String>,
    /// As the engine names it: `amd64`, `arm64`.
    pub architecture: String,
}

impl Image {
    /// A name that pulls this very image from the repository that `reference` names.
    pub fn source(&self, reference: &str) -> Option<&str> {
        let wanted = repository(reference);
        // With the containerd store, an image that was only built has a digest too.
        let is_local = wanted.starts_with("localhost/") || Self::is_built_locally(reference);
        let mut names = self.digests.iter().map(String::as_str);
        names.find(|name| !is_local && repository(name) == wanted)
    }

    pub fn sets(&self, variable: &str) -> bool {
        let mut names = self.env.iter().filter_map(|entry| entry.split_once('='));
        names.any(|(name, _)| name == variable)
    }

    /// Whether `reference` names one of the project's own images. Those are always built locally,
    /// and whatever has such a name on Docker Hub is a stranger's.
    pub fn is_built_locally(reference: &str) -> bool {
        // Every deploy and start asks, and the full parser's regex would keep 14 MiB.
        let is_hub = |host: &str| host == "docker.io" || host.ends_with(".docker.io");
        match reference.split_once('/') {
            Some((host, repository)) if is_hub(host) => repository.starts_with("fnserver/"),
            _ => reference.starts_with("fnserver/"),
        }
    }
}

/// An image's name without its tag and digest. A colon before a slash begins a port.
pub fn untagged(reference: &str) -> &str {
    let name = reference.split('@').next().unwrap_or_default();
    match name.rsplit_once(':') {
        Some((repository, tag)) if !tag.contains('/') => repository,
        _ => name,
    }
}

/// As Docker shows it: untagged, and without the defaults of Docker Hub.
fn repository(reference: &str) -> &str {
    let defaults = ["index.docker.io/", "docker.io/", "library/"].iter();
    defaults.fold(untagged(reference), |name, it| {
        name.strip_prefix(it).unwrap_or(name)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_is_a_digest_in_the_same_repository() {
        let digests = [
            "nginx@a",
            "r.test:5000/x@b",
            "localhost/fn-x@c",
            "docker.io/me/y@d",
        ];
        let image = Image {
            digests: digests.map(String::from).into(),
            ..Image::default()
        };
        for (reference, source) in [
            ("docker.io/library/nginx:1", Some(digests[0])),
            ("r.test:5000/x", Some(digests[1])),
            ("r.test:5000/x:1@other", Some(digests[1])),
            ("localhost/fn-x:1", None),
            ("me/y", Some(digests[3])),
            ("r.test/nginx", None),
        ] {
            assert_eq!(image.source(reference), source, "{reference}");
        }
    }
}
