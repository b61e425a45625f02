//! Local images: looking them up, loading them and building them.

use std::{collections::BTreeSet, io, path::Path, time::Duration};

use async_trait::async_trait;
use bollard::{
    models::{ImageInspect, ImageSummary},
    query_parameters::{
        BuildImageOptions, ImportImageOptions, ListImagesOptions, RemoveImageOptions,
        TagImageOptions,
    },
};
use bytes::Bytes;
use futures_util::{Stream, TryStreamExt, stream};
use serde_json::json;
use tokio_util::io::ReaderStream;

use super::{Docker, api, endpoint, error::ApiError};
use crate::{ByteStream, DriverError, Image, ImageBuilder, Images, Result};

const EMPTY_IMAGE: &str = "fnserver/empty:1";
/// A tar archive with no files, and its SHA-256.
const EMPTY_LAYER: [u8; 1024] = [0; 1024];
const EMPTY_LAYER_DIGEST: &str =
    "sha256:5f70bf18a086007016e948b04aed3b82103a36bea41755b6cddfaf10ace3c6ef";

/// The engine says nothing until it has received a whole archive.
const LOAD_SILENCE: Duration = Duration::from_secs(10 * 60);
/// A step of a build may compile for a long time without a word.
const BUILD_SILENCE: Duration = Duration::from_secs(30 * 60);
const PROXY_VARIABLES: [&str; 6] = [
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "http_proxy",
    "https_proxy",
    "no_proxy",
];

pub(super) async fn inspect(
    client: &bollard::Docker,
    reference: &str,
) -> Result<Option<ImageInspect>> {
    let request = client.inspect_image(api::path_safe("image name", reference)?);
    Ok(api::found(
        api::call("inspect_image", api::QUERY_LIMIT, request).await,
    )?)
}

pub(super) async fn list(client: &bollard::Docker) -> api::Result<Vec<ImageSummary>> {
    let request = client.list_images(None::<ListImagesOptions>);
    api::call("list_images", api::QUERY_LIMIT, request).await
}

/// Removes a name, and the image with its last one. Unforced, so the engine keeps an image that
/// has a container or a child.
pub(super) async fn remove(client: &bollard::Docker, name: &str) -> api::Result<()> {
    let request = client.remove_image(name, None::<RemoveImageOptions>, None);
    api::found(api::call("remove_image", api::CHANGE_LIMIT, request).await).map(drop)
}

#[async_trait]
impl Images for Docker {
    async fn inspect_image(&self, reference: &str) -> Result<Option<Image>> {
        let image = self.local_image(reference).await?;
        Ok(image.inspect(|image| self.cleaner.note_use(&image.id)))
    }

    async fn pull_image(&self, reference: &str) -> Result<()> {
        self.shared_pull(reference)?.await?;
        self.holds.check_soon();
        Ok(())
    }

    async fn empty_image(&self) -> Result<Image> {
        self.ensure_empty_image().await
    }

    async fn hold_image(&self, id: &str) -> Result<()> {
        match self
            .holds
            .hold_for_deploy(api::path_safe("image id", id)?)
            .await
        {
            // Behind a proxy that forbids tags, a pin that is not held is better than none.
            Err(ApiError::Refused { .. }) => Ok(()),
            held => Ok(held?),
        }
    }

    fn hold_images(&self, ids: BTreeSet<String>) {
        self.holds.set_pinned(ids);
    }

    fn stop_upkeep(&self) {
        self.upkeep.iter().for_each(|task| task.abort());
    }

    fn pinned_source(&self, reference: &str, id: &str) -> Option<String> {
        self.holds.source(reference, id)
    }
}

impl Docker {
    async fn local_image(&self, reference: &str) -> Result<Option<Image>> {
        Ok(inspect(&self.client, reference).await?.map(|image| {
            let config = image.config.unwrap_or_default();
            // `ENTRYPOINT [""]` is how a Dockerfile clears the one that it inherits.
            let entrypoint = config.entrypoint.filter(|words| *words != [""]);
            let exposed = config.exposed_ports.into_iter().flatten();
            Image {
                id: image.id.unwrap_or_default(),
                digests: image.repo_digests.unwrap_or_default(),
                entrypoint_words: entrypoint.as_ref().map_or(0, Vec::len),
                ports: exposed
                    .filter_map(|port| port.trim_end_matches("/tcp").parse().ok())
                    .collect(),
                argv: entrypoint.into_iter().chain(config.cmd).flatten().collect(),
                env: config.env.unwrap_or_default(),
                volumes: config.volumes.unwrap_or_default(),
                architecture: image.architecture.unwrap_or_default(),
            }
        }))
    }

    async fn existing_image(&self, reference: &str) -> Result<Image> {
        let image = self.local_image(reference).await?;
        image.ok_or_else(|| DriverError::NoSuchImage(reference.to_owned()))
    }

    pub(super) async fn load_file(&self, path: &Path) -> std::result::Result<(), String> {
        let file = tokio::fs::File::open(path)
            .await
            .map_err(|error| error.to_string())?;
        if file.metadata().await.is_ok_and(|found| found.is_dir()) {
            return Err("it is a directory, not an archive from `docker save`".into());
        }
        let archive = ReaderStream::with_capacity(file, 256 * 1024);
        self.load(archive).await.map_err(|error| error.to_string())
    }

    async fn load(
        &self,
        archive: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    ) -> Result<()> {
        let body = bollard::body_try_stream(archive);
        let progress = self
            .client
            .import_image(ImportImageOptions::default(), body, None);
        Ok(api::follow("load_image", LOAD_SILENCE, progress, drop).await?)
    }

    async fn ensure_empty_image(&self) -> Result<Image> {
        // Asked every time, since an operator's prune may have taken it.
        if let Some(image) = self.local_image(EMPTY_IMAGE).await? {
            return Ok(image);
        }
        let archive = empty_archive(&self.engine.architecture);
        let loaded = self.load(stream::iter([archive])).await;
        // Whoever raced this load made the very same image, so a failure may not matter.
        self.existing_image(EMPTY_IMAGE)
            .await
            .map_err(|missing| loaded.err().unwrap_or(missing))
    }

    /// The images that a Dockerfile names and that no public registry has. A builder would try to
    /// pull one that is missing.
    pub fn local_base_images(dockerfile: &str) -> impl Iterator<Item = &str> {
        let is_local =
            |name: &&str| Image::is_built_locally(name) || name.starts_with("localhost/fnserver/");
        image_names(dockerfile).filter(is_local)
    }
}

#[async_trait]
impl ImageBuilder for Docker {
    async fn load_image(
        &self,
        tag: Option<&str>,
        archive: ByteStream,
        ids: &[String],
    ) -> Result<Image> {
        self.load(archive).await?;
        for id in ids {
            let Some(image) = self.local_image(id).await? else {
                continue;
            };
            if let Some(tag) = tag {
                let (repository, version) = tag.rsplit_once(':').unwrap_or((tag, "latest"));
                let options = TagImageOptions {
                    repo: Some(repository.to_owned()),
                    tag: Some(version.to_owned()),
                };
                let request = self.client.tag_image(id, Some(options));
                api::call("tag_image", api::QUERY_LIMIT, request).await?;
            }
            return Ok(image);
        }
        Err(DriverError::Failed("the archive had no image".into()))
    }

    fn save_image(&self, id: &str) -> Result<ByteStream> {
        let archive = self.client.export_image(api::path_safe("image id", id)?);
        Ok(Box::pin(archive.map_err(io::Error::other)))
    }

    async fn build_image(
        &self,
        tag: &str,
        context: ByteStream,
        memory_bytes: Option<u64>,
        on_progress: &mut (dyn for<'a> FnMut(&'a str) + Send),
    ) -> Result<Image> {
        // The client cannot state a limit of 2 GiB or more.
        let memory = memory_bytes.and_then(|bytes| bytes.try_into().ok());
        let proxies = PROXY_VARIABLES
            .iter()
            .filter_map(|name| Some(((*name).to_owned(), endpoint::variable(name)?)));
        let options = BuildImageOptions {
            t: Some(api::path_safe("image name", tag)?.to_owned()),
            forcerm: true,
            memory,
            memswap: memory,
            buildargs: Some(proxies.collect()),
            ..Default::default()
        };
        let credentials = self.credentials.for_all_registries().await;
        let body = bollard::body_try_stream(context);
        let progress = self
            .client
            .build_image(options, Some(credentials), Some(body));
        api::follow("build_image", BUILD_SILENCE, progress, |step| {
            // A status with details is one tick of a layer's progress bar.
            match (step.stream, step.status, step.progress_detail) {
                (Some(output), ..) => on_progress(&output),
                (None, Some(status), None) => on_progress(&format!("{status}\n")),
                _ => {}
            }
        })
        .await?;
        self.existing_image(tag).await
    }
}

/// The words that may name an image: those of `FROM`, of `--from=`, and arguments' defaults.
fn image_names(dockerfile: &str) -> impl Iterator<Item = &str> {
    dockerfile.lines().flat_map(|line| {
        let mut words = line.trim_start_matches('\u{feff}').split_whitespace();
        let instruction = words.next().unwrap_or_default().to_uppercase();
        words.filter_map(move |word| match &*instruction {
            "FROM" => Some(word),
            "ARG" => Some(word.split_once('=')?.1.trim_matches(['"', '\''])),
            "COPY" => word.strip_prefix("--from="),
            _ => None,
        })
    })
}

/// In the format of `docker save`. It holds no time, so the image's id is always the same.
fn empty_archive(architecture: &str) -> io::Result<Bytes> {
    let config = json!({
        "architecture": architecture,
        "os": "linux",
        "created": "1970-01-01T00:00:00Z",
        "config": {},
        "rootfs": { "type": "layers", "diff_ids": [EMPTY_LAYER_DIGEST] },
    });
    let manifest =
        json!([{ "Config": "config.json", "RepoTags": [EMPTY_IMAGE], "Layers": ["layer.tar"] }]);
    let mut archive = tar::Builder::new(Vec::new());
    for (name, content) in [
        ("layer.tar", EMPTY_LAYER.as_slice()),
        ("config.json", config.to_string().as_bytes()),
        ("manifest.json", manifest.to_string().as_bytes()),
    ] {
        let mut header = tar::Header::new_ustar();
        header.set_mode(0o644);
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, name, content)?;
    }
    Ok(archive.into_inner()?.into())
}
