//! From a reference to the one image that all of a function's containers run.

use std::sync::{Arc, OnceLock};

use drivers::{DriverError, Image, PullFailure};
use parking_lot::Mutex;

use super::Host;
use crate::{ImageSpec, Observer, PullPolicy, StartError, within};

pub struct ImageSource {
    /// `None` is the built-in empty image.
    spec: Option<ImageSpec>,
    observer: Option<Arc<dyn Observer>>,
    /// The id that the observer was told, which is from then on as good as pinned.
    reported_id: OnceLock<String>,
    resolved: Mutex<Option<Arc<Image>>>,
}

impl ImageSource {
    pub fn new(spec: Option<ImageSpec>, observer: Option<Arc<dyn Observer>>) -> Arc<Self> {
        Arc::new(Self {
            spec,
            observer,
            reported_id: OnceLock::new(),
            resolved: Mutex::default(),
        })
    }

    pub fn reference(&self) -> &str {
        self.spec
            .as_ref()
            .map_or("the built-in image", |spec| &spec.reference)
    }

    /// The image, pulled if need be. `pulling` is told when a pull begins and when it ends.
    pub async fn resolve(
        &self,
        host: &Host,
        pulling: impl Fn(bool),
    ) -> Result<Arc<Image>, StartError> {
        if let Some(image) = &*self.resolved.lock() {
            return Ok(image.clone());
        }
        let image = match &self.spec {
            Some(spec) => {
                let pinned_id = spec.pinned_id.as_ref().or(self.reported_id.get());
                find_or_pull(spec, pinned_id, host, pulling).await?
            }
            None => host
                .driver
                .empty_image()
                .await
                .map_err(StartError::engine("make the built-in image"))?,
        };
        if !image.volumes.is_empty() && !host.config.allow_image_volumes {
            return Err(StartError::ImageHasVolumes(image.volumes.join(", ")));
        }
        // Of two launches that raced while the tag moved, the first decides for both.
        let image = self.resolved.lock().get_or_insert(Arc::new(image)).clone();
        if let (
            Some(observer),
            Some(ImageSpec {
                pinned_id: None, ..
            }),
        ) = (&self.observer, &self.spec)
            && self.reported_id.set(image.id.clone()).is_ok()
        {
            observer.image_resolved(&image.id);
        }
        Ok(image)
    }

    /// Whether [`Self::resolve`] would answer without asking the engine.
    pub fn is_resolved(&self) -> bool {
        self.resolved.lock().is_some()
    }

    /// The image has been deleted from the machine.
    pub fn forget(&self) {
        *self.resolved.lock() = None;
    }
}

impl Host {
    /// The project's own images cannot be pulled. If one is missing, the driver says how to get it.
    pub fn pull_policy(&self, reference: &str, chosen: Option<PullPolicy>) -> PullPolicy {
        match Image::is_built_locally(reference) {
            true => PullPolicy::IfMissing,
            false => chosen.unwrap_or(self.config.pull_policy),
        }
    }
}

async fn find_or_pull(
    spec: &ImageSpec,
    pinned_id: Option<&String>,
    host: &Host,
    pulling: impl Fn(bool),
) -> Result<Image, StartError> {
    let reference = &spec.reference;
    let policy = host.pull_policy(reference, spec.pull_policy);
    if let Some(id) = pinned_id {
        return find_pinned(reference, id, policy, host, pulling).await;
    }
    if policy != PullPolicy::Always
        && let Some(image) = inspect(reference, host).await?
    {
        return Ok(image);
    }
    pull(reference, policy, host, pulling).await
}

/// That very image or none, since another would run other code under this revision's number.
async fn find_pinned(
    reference: &str,
    id: &str,
    policy: PullPolicy,
    host: &Host,
    pulling: impl Fn(bool),
) -> Result<Image, StartError> {
    if let Some(image) = inspect(id, host).await? {
        return Ok(image);
    }
    let Some(supply) = host.image_supply.get() else {
        return pull_pinned(reference, id, None, policy, host, pulling).await;
    };
    let (image, limit) = (reference.to_owned(), host.config.pull_timeout);
    pulling(true);
    let supplied = within(limit, supply.fetch(reference, id)).await;
    pulling(false);
    let supplied = supplied.map_err(|_| StartError::PullTimeout { image, limit })?;
    if let Some(image) = inspect(id, host).await? {
        return Ok(image);
    }
    // A registry may have it, even while other nodes cannot be asked.
    let source = supplied.clone().ok().flatten();
    let pulled = pull_pinned(reference, id, source, policy, host, pulling).await;
    pulled.map_err(|cause| {
        supplied
            .err()
            .map_or(cause, StartError::engine("fetch the image"))
    })
}

async fn pull_pinned(
    reference: &str,
    id: &str,
    source: Option<String>,
    policy: PullPolicy,
    host: &Host,
    pulling: impl Fn(bool),
) -> Result<Image, StartError> {
    let gone = || StartError::PinnedImageGone {
        image: reference.to_owned(),
        id: id.to_owned(),
    };
    let pulled = match source.or_else(|| host.driver.pinned_source(reference, id)) {
        Some(source) => match pull(&source, policy, host, pulling).await {
            Err(
                StartError::ImageMissing(_)
                | StartError::Pull {
                    cause:
                        DriverError::Pull {
                            kind: PullFailure::NotFound,
                            ..
                        },
                    ..
                },
            ) => return Err(gone()),
            pulled => pulled?,
        },
        // A pull would take the name from the image that has it now.
        None if inspect(reference, host).await?.is_some() => return Err(gone()),
        None => pull(reference, policy, host, pulling).await?,
    };
    Some(pulled).filter(|image| image.id == id).ok_or_else(gone)
}

async fn inspect(reference: &str, host: &Host) -> Result<Option<Image>, StartError> {
    let found = host.driver.inspect_image(reference).await;
    found.map_err(StartError::engine("inspect the image"))
}

async fn pull(
    reference: &str,
    policy: PullPolicy,
    host: &Host,
    pulling: impl Fn(bool),
) -> Result<Image, StartError> {
    let image = reference.to_owned();
    if policy == PullPolicy::Never {
        return Err(StartError::ImageMissing(image));
    }
    let limit = host.config.pull_timeout;
    pulling(true);
    let pulled = within(limit, host.driver.pull_image(reference)).await;
    pulling(false);
    if let Ok(Err(cause)) = pulled {
        return Err(StartError::Pull { image, cause });
    }
    // Asked after a timeout too: if the engine itself has hung, the registry is not to blame.
    match (inspect(reference, host).await?, pulled) {
        (_, Err(_)) => Err(StartError::PullTimeout { image, limit }),
        (Some(found), _) => Ok(found),
        (None, _) => Err(StartError::Pull {
            cause: DriverError::NoSuchImage(image.clone()),
            image,
        }),
    }
}
