//! Builds and loads the images that clients send, so that they need no Docker and no registry.

mod bases;
mod saved;

use std::{sync::Arc, time::Duration};

use agent::{Agent, JobError};
use bytes::Bytes;
use drivers::{ByteStream, DriverError, Feature, ImageBuilder};
use futures_util::Stream;
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, mpsc};
use utoipa::ToSchema;

use crate::{
    access::Grant,
    catalog::SharedImages,
    error::{Error, Result},
    model::{Refusal, check_image},
    spool::Spools,
};

/// No client can replace an image that the machine has under another name.
const OWN_PREFIXES: [&str; 2] = ["localhost/fn-", "localhost/fnserver/env-"];
/// How much output waits for a slow client. More is dropped, so that no build waits for one.
const WAITING_PIECES: usize = 1024;
const MAX_PIECE_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug)]
pub struct ImagesConfig {
    pub is_disabled: bool,
    pub timeout: Duration,
    pub memory_bytes: u64,
    pub max_concurrent: usize,
}

/// One line of a build's reply. The last is `image_id` or `error`.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum BuildEvent {
    Output(String),
    ImageId(String),
    Error(String),
}

/// Cheap to clone.
#[derive(Clone)]
pub struct ImageService {
    builder: Arc<dyn ImageBuilder>,
    agent: Agent,
    shared: Option<Arc<SharedImages>>,
    spools: Spools,
    config: ImagesConfig,
    permits: Arc<Semaphore>,
}

impl ImageService {
    pub fn new(
        builder: Arc<dyn ImageBuilder>,
        agent: Agent,
        shared: Option<Arc<SharedImages>>,
        spools: Spools,
        config: ImagesConfig,
    ) -> Self {
        Self {
            builder,
            agent,
            shared,
            spools,
            config,
            permits: Arc::new(Semaphore::new(config.max_concurrent)),
        }
    }

    pub async fn find(&self, name: &str) -> Result<drivers::Image> {
        check_image("name", None, name)?;
        let image = self.builder.inspect_image(name).await;
        let image = image.map_err(engine_fault)?;
        Ok(image.ok_or(Refusal::NotFound("Image not found".into()))?)
    }

    /// Returns once the context has arrived. Dropping the receiver stops the build.
    pub async fn build<E: From<Error>>(
        &self,
        name: String,
        context: impl Stream<Item = Result<Bytes, E>>,
        grant: &Grant,
    ) -> Result<mpsc::Receiver<BuildEvent>, E> {
        self.admit(&name, grant)?;
        let mut spool = self.spools.open(None).await?.receive(context).await?;
        if grant.is_limited() {
            let bases;
            (spool, bases) = spool.examine(bases::images_named).await?;
            let checked = bases.iter().try_for_each(|it| grant.check_image_use(it));
            checked.map_err(Error::from)?;
        }
        let (_, context) = spool.into_stream()?;
        let (service, (events, receiver)) = (self.clone(), mpsc::channel(WAITING_PIECES));
        tokio::spawn(async move {
            let last = tokio::select! {
                built = service.run_build(&name, Box::pin(context), &events) => built,
                () = events.closed() => return,
            };
            let last = last.map_or_else(BuildEvent::Error, BuildEvent::ImageId);
            let _ = events.send(last).await;
        });
        Ok(receiver)
    }

    /// Returns the image's id.
    pub async fn load<E: From<Error>>(
        &self,
        name: &str,
        archive: impl Stream<Item = Result<Bytes, E>>,
        grant: &Grant,
    ) -> Result<drivers::Image, E> {
        self.admit(name, grant)?;
        let spool = self.spools.open(None).await?.receive(archive).await?;
        let (spool, ids) = spool.examine(saved::image_ids).await?;
        let (_, archive) = spool.into_stream()?;
        let loaded = self.builder.load_image(Some(name), Box::pin(archive), &ids);
        let loaded = loaded.await.map_err(engine_fault)?;
        self.share(name, &loaded.id).await.map_err(engine_fault)?;
        Ok(loaded)
    }

    /// The deploy's next request may go to another node.
    async fn share(&self, name: &str, id: &str) -> drivers::Result<()> {
        match &self.shared {
            Some(shared) => shared.share(name, id).await.map(drop),
            None => Ok(()),
        }
    }

    fn admit(&self, name: &str, grant: &Grant) -> Result<()> {
        grant.check_image_name(name)?;
        if self.config.is_disabled {
            let cause = "This server takes no images from clients (FN_DISABLE_IMAGE_UPLOADS)";
            return Err(Refusal::invalid(cause).into());
        }
        if !self.agent.supports(Feature::Builds) {
            let cause = "Kubernetes can neither build nor load an image. Push it to a registry, and \
                         name it with `image:` in func.yaml, or in `fnserver environment create`";
            return Err(Refusal::invalid(cause).into());
        }
        check_image("name", None, name)?;
        if !OWN_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) || name.contains('@') {
            let cause = "Invalid name: it must begin with localhost/fn-, and have no digest";
            return Err(Refusal::invalid(cause).into());
        }
        Ok(())
    }

    async fn run_build(
        &self,
        name: &str,
        context: ByteStream,
        events: &mpsc::Sender<BuildEvent>,
    ) -> Result<String, String> {
        let ImagesConfig {
            timeout,
            memory_bytes,
            ..
        } = self.config;
        let mut has_dropped = false;
        let mut show = |output: &str| {
            let kept = &output[..output.floor_char_boundary(MAX_PIECE_BYTES)];
            let gap = if has_dropped { "[…]\n" } else { "" };
            let sent = events.try_send(BuildEvent::Output(format!("{gap}{kept}")));
            has_dropped = sent.is_err() || kept.len() < output.len();
        };
        let _permit = self.permits.acquire().await;
        let build = (self.builder).build_image(name, context, Some(memory_bytes), &mut show);
        let reservation = format!("build/{name}");
        let built = (self.agent).with_reservation(&reservation, memory_bytes, timeout, build);
        match built.await {
            Ok(Ok(image)) => match self.share(name, &image.id).await {
                Ok(()) => Ok(image.id),
                Err(cause) => Err(cause.to_string()),
            },
            Ok(Err(cause)) if cause.to_string().ends_with("code: 137") => Err(format!(
                "{cause}. It may need more memory than FN_BUILD_MEMORY_BYTES"
            )),
            Ok(Err(cause)) => Err(cause.to_string()),
            Err(cause @ JobError::Timeout(_)) => Err(format!("{cause} (FN_BUILD_TIMEOUT)")),
            Err(cause) => Err(cause.to_string()),
        }
    }
}

fn engine_fault(cause: DriverError) -> Error {
    Error::Unavailable(cause.to_string().into())
}
