//! Brings pinned images to the nodes that lack them.
//!
//! An image's id is a digest of its content, so it means the same everywhere. The node that pins it
//! records how to get it: a name that pulls it from its registry or, with none, the image itself.

use std::{
    collections::HashSet,
    sync::{Arc, Weak},
    time::Duration,
};

use agent::ImageSupply;
use drivers::{DriverError, ImageBuilder, Result};
use futures_util::future::BoxFuture;
use tokio::{
    sync::{Mutex, watch},
    time::sleep,
};
use tokio_util::io::StreamReader;

use super::{Catalog, Shared};
use crate::store::{Postgres, StoreError, image_blob};

/// A burst of changes shares one pass, and a failure is not repeated sooner.
const PREFETCH_PAUSE: Duration = Duration::from_secs(2);

pub struct SharedImages {
    database: Arc<Postgres>,
    engine: Arc<dyn ImageBuilder>,
    /// So that containers which start together load their image once.
    loading: Mutex<()>,
}

impl SharedImages {
    pub fn new(database: Arc<Postgres>, engine: Arc<dyn ImageBuilder>) -> Arc<Self> {
        let loading = Mutex::default();
        Arc::new(Self {
            database,
            engine,
            loading,
        })
    }

    /// Lets every node get an image that this one has. Returns false if it is not here.
    pub async fn share(&self, reference: &str, id: &str) -> Result<bool> {
        let Some(image) = self.engine.inspect_image(id).await? else {
            return Ok(false);
        };
        let (source, blob) = (image.source(reference), image_blob(id));
        if source.is_none() && !self.database.keep_blob(&blob).await.map_err(away)? {
            match self.engine.save_image(id) {
                // It was put on this node by hand, as it must be on the others.
                Err(DriverError::Unsupported(_)) => return Ok(true),
                archive => {
                    let stored = self.database.put_blob(&blob, StreamReader::new(archive?));
                    let failed = |cause| format!("cannot copy it to the shared database: {cause}");
                    (stored.await).map_err(|cause| DriverError::Failed(failed(cause)))?;
                }
            }
        }
        let named = self.database.name_image(reference, id, source);
        named.await.map(|()| true).map_err(away)
    }

    /// The id that a name has on another node, if only the shared database has that image.
    pub async fn find(&self, reference: &str) -> Result<Option<String>> {
        let Some(id) = self.database.image_named(reference).await.map_err(away)? else {
            return Ok(None);
        };
        let is_kept = self.database.keep_blob(&image_blob(&id)).await;
        Ok(is_kept.map_err(away)?.then_some(id))
    }

    async fn load(&self, reference: &str, id: &str) -> Result<Option<String>> {
        let Some(archive) = self.database.blob(&image_blob(id)).await.map_err(away)? else {
            return (self.database.image_source(reference, id).await).map_err(away);
        };
        let _alone = self.loading.lock().await;
        if self.engine.inspect_image(id).await?.is_none() {
            tracing::info!(image = reference, "loading from the shared database");
            // With no name, which would pass for this node's own build at a later deploy.
            self.engine.load_image(None, archive, &[id.into()]).await?;
            self.engine.hold_image(id).await?;
        }
        Ok(None)
    }
}

/// Loads the images of the latest revisions before any call needs them, since the database may be
/// away by then. Runs for as long as the catalog exists.
pub(super) async fn prefetch(
    images: Arc<SharedImages>,
    catalog: Weak<Shared>,
    mut changes: watch::Receiver<()>,
) {
    let mut fetched = HashSet::new();
    changes.mark_changed();
    while changes.changed().await.is_ok() {
        let wanted =
            (catalog.upgrade().map(Catalog)).map_or_else(HashSet::new, |it| it.live_images());
        fetched.retain(|image| wanted.contains(image));
        for image in &wanted - &fetched {
            match images.load(&image.0, &image.1).await {
                Ok(_) => drop(fetched.insert(image)),
                Err(error @ DriverError::Unsupported(_)) => {
                    tracing::warn!(%error, image = image.0, "put this image on the node yourself");
                    fetched.insert(image);
                }
                Err(error) => {
                    tracing::debug!(%error, image = image.0, "cannot fetch an image yet");
                    changes.mark_changed();
                }
            }
        }
        sleep(PREFETCH_PAUSE).await;
    }
}

impl Catalog {
    /// By name and id.
    fn live_images(&self) -> HashSet<(String, String)> {
        let index = self.index();
        let latest = index
            .functions
            .values()
            .map(|it| &it.function.latest().code);
        let functions = latest.map(|code| code.image().zip(code.image_id()));
        let environments =
            (index.environments.values()).map(|it| Some((&*it.image, it.image_id.as_deref()?)));
        let all = functions.chain(environments).flatten();
        all.map(|(name, id)| (name.into(), id.into())).collect()
    }
}

impl ImageSupply for SharedImages {
    fn fetch<'a>(
        &'a self,
        reference: &'a str,
        id: &'a str,
    ) -> BoxFuture<'a, Result<Option<String>>> {
        Box::pin(self.load(reference, id))
    }
}

fn away(cause: StoreError) -> DriverError {
    DriverError::Unreachable(cause.to_string())
}
