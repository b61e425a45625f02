//! From a reference to the one image that all of a function's containers run.

use std::sync::Arc;

use drivers::Image;
use parking_lot::Mutex;

use super::Host;
use crate::{ImageSpec, Observer, PullPolicy, StartError};

pub struct ImageSource {
    /// `None` is the built-in empty image.
    spec: Option<ImageSpec>,
    observer: Option<Arc<dyn Observer>>,
    resolved: Mutex<Option<Arc<Image>>>,
}

impl ImageSource {
    pub fn new(spec: Option<ImageSpec>, observer: Option<Arc<dyn Observer>>) -> Arc<Self> {
        Arc::new(Self {
            spec,
            observer,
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
            Some(spec) => find_or_pull(spec, host, pulling).await?,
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
        {
            observer.image_resolved(&image.id);
        }
        Ok(image)
    }

    /// The image has been deleted from the machine.
    pub fn forget(&self) {
        *self.resolved.lock() = None;
    }
}

async fn find_or_pull(
    spec: &ImageSpec,
    host: &Host,
    pulling: impl Fn(bool),
) -> Result<Image, StartError> {
    let inspect = async |reference: &str| {
        host.driver
            .inspect_image(reference)
            .await
            .map_err(StartError::engine("inspect the image"))
    };
    let reference = &spec.reference;
    let policy = spec.pull_policy.unwrap_or(host.config.pull_policy);
    if let Some(id) = &spec.pinned_id {
        match inspect(id).await? {
            Some(image) => return Ok(image),
            None => tracing::warn!(
                reference,
                id,
                "a pinned image is gone, so its name is used instead"
            ),
        }
    }
    if policy != PullPolicy::Always
        && let Some(image) = inspect(reference).await?
    {
        return Ok(image);
    }
    if policy == PullPolicy::Never {
        return Err(StartError::ImageMissing(reference.clone()));
    }
    let limit = host.config.pull_timeout;
    pulling(true);
    let pulled = tokio::time::timeout(limit, host.driver.pull_image(reference)).await;
    pulling(false);
    let failed = |cause| StartError::Pull {
        image: reference.clone(),
        cause,
    };
    pulled
        .map_err(|_| StartError::PullTimeout {
            image: reference.clone(),
            limit,
        })?
        .map_err(failed)?;
    inspect(reference)
        .await?
        .ok_or_else(|| failed(drivers::DriverError::NoSuchImage(reference.clone())))
}
