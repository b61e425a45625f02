//! Keeps the images that this installation pulled within a size, and touches no others.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use bollard::query_parameters::{ListContainersOptions, ListImagesOptions, RemoveImageOptions};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{DockerConfig, api, images};
use crate::Result;

/// An image used this recently is about to get a container.
const GRACE: Duration = Duration::from_secs(10);
/// How often the total is compared with the limit. Only an excess costs a call to the engine.
const PERIOD: Duration = Duration::from_secs(5);

/// The tags of every local image, by image id.
pub(super) type Inventory = HashMap<String, Vec<String>>;

#[derive(Clone, Default, Deserialize, Serialize)]
struct Pulled {
    bytes: u64,
    /// Those that pulls gave it. Any other means that someone else wants the image.
    tags: BTreeSet<String>,
    /// In seconds since 1970.
    last_used: u64,
}

pub(super) struct Cleaner {
    client: bollard::Docker,
    max_bytes: u64,
    exempt_tags: Vec<String>,
    file: Option<PathBuf>,
    /// By image id.
    pulled: Mutex<BTreeMap<String, Pulled>>,
    /// Held from listing images to saving what was learned, so that no list is out of date.
    turn: tokio::sync::Mutex<()>,
}

impl Cleaner {
    pub fn new(client: bollard::Docker, config: &DockerConfig) -> Cleaner {
        let file = config.pulled_images_file.clone();
        Cleaner {
            client,
            max_bytes: config.image_clean_max_bytes,
            exempt_tags: config.image_clean_exempt_tags.clone(),
            pulled: Mutex::new(file.as_deref().map(read).unwrap_or_default()),
            file,
            turn: tokio::sync::Mutex::default(),
        }
    }

    pub async fn inventory(&self) -> Result<Inventory> {
        let request = self.client.list_images(None::<ListImagesOptions>);
        let images = api::call("list_images", api::QUERY_LIMIT, request).await?;
        let entries = images.into_iter().map(|mut image| {
            image.repo_tags.retain(|tag| tag != "<none>:<none>");
            (image.id, image.repo_tags)
        });
        Ok(entries.collect())
    }

    /// Notes what a pull brought. An image that was here `before` stays its owner's.
    pub async fn adopt(&self, reference: &str, before: &Inventory) -> Result<()> {
        let _turn = self.turn.lock().await;
        let image = images::inspect(&self.client, reference)
            .await?
            .unwrap_or_default();
        let Some(id) = image.id else { return Ok(()) };
        let earlier_tags = before.get(&id);
        if earlier_tags.is_some() && !self.pulled.lock().contains_key(&id) {
            return Ok(());
        }
        self.forget_vanished().await?;
        {
            let mut pulled = self.pulled.lock();
            let entry = pulled.entry(id).or_default();
            let is_new = |tag: &String| earlier_tags.is_none_or(|earlier| !earlier.contains(tag));
            entry
                .tags
                .extend(image.repo_tags.into_iter().flatten().filter(is_new));
            entry.bytes = image
                .size
                .and_then(|size| size.try_into().ok())
                .unwrap_or(0);
            entry.last_used = now();
        }
        self.save().await;
        Ok(())
    }

    pub fn note_use(&self, id: &str) {
        if let Some(image) = self.pulled.lock().get_mut(id) {
            image.last_used = now();
        }
    }

    pub async fn run(self: Arc<Self>) {
        loop {
            if self.is_over_limit()
                && let Err(error) = self.clean().await
            {
                tracing::debug!(%error, "cannot clean images now");
            }
            tokio::time::sleep(PERIOD).await;
        }
    }

    fn is_over_limit(&self) -> bool {
        self.pulled
            .lock()
            .values()
            .map(|image| image.bytes)
            .sum::<u64>()
            > self.max_bytes
    }

    async fn forget_vanished(&self) -> Result<Inventory> {
        let inventory = self.inventory().await?;
        self.pulled
            .lock()
            .retain(|id, _| inventory.contains_key(id));
        Ok(inventory)
    }

    async fn clean(&self) -> Result<()> {
        let _turn = self.turn.lock().await;
        let known = self.pulled.lock().len();
        let inventory = self.forget_vanished().await?;
        let options = ListContainersOptions {
            all: true,
            ..Default::default()
        };
        let containers = api::call(
            "list",
            api::QUERY_LIMIT,
            self.client.list_containers(Some(options)),
        )
        .await?;
        let in_use: HashSet<_> = containers
            .into_iter()
            .filter_map(|container| container.image_id)
            .collect();

        let mut unused: Vec<_> = inventory
            .iter()
            .filter(|(id, _)| !in_use.contains(*id))
            .collect();
        unused
            .sort_by_cached_key(|(id, _)| self.pulled.lock().get(*id).map(|image| image.last_used));
        for (id, tags) in unused {
            if !self.is_over_limit() || !self.may_remove(id, tags) {
                continue;
            }
            match self.remove(id, tags).await {
                Ok(()) => {
                    tracing::info!(id, ?tags, "removed an unused image");
                    self.pulled.lock().remove(id);
                }
                Err(error) => tracing::debug!(id, %error, "the image stays"),
            }
        }
        if self.pulled.lock().len() != known {
            self.save().await;
        }
        Ok(())
    }

    fn may_remove(&self, id: &str, tags: &[String]) -> bool {
        self.pulled.lock().get(id).is_some_and(|image| {
            now().abs_diff(image.last_used) > GRACE.as_secs()
                && tags
                    .iter()
                    .all(|tag| image.tags.contains(tag) && !self.exempt_tags.contains(tag))
        })
    }

    /// Unforced, so the engine keeps an image that has just got a container or has a child.
    async fn remove(&self, id: &str, tags: &[String]) -> Result<()> {
        // By id, the engine refuses an image that has several tags.
        let spare_tags = tags.iter().skip(1).map(String::as_str);
        for name in spare_tags.chain([id]) {
            let request = self
                .client
                .remove_image(name, None::<RemoveImageOptions>, None);
            api::found(api::call("remove_image", api::CHANGE_LIMIT, request).await)?;
        }
        Ok(())
    }

    async fn save(&self) {
        let Some(path) = &self.file else { return };
        let write = async {
            let text = serde_json::to_vec_pretty(&*self.pulled.lock())?;
            let draft = path.with_extension("new");
            tokio::fs::write(&draft, text).await?;
            tokio::fs::rename(&draft, path).await
        };
        if let Err(error) = write.await {
            tracing::warn!(path = %path.display(), %error, "cannot save the list of pulled images");
        }
    }
}

/// A lost list only means that its images are never cleaned.
fn read(path: &Path) -> BTreeMap<String, Pulled> {
    let parsed = fs::read(path).and_then(|text| Ok(serde_json::from_slice(&text)?));
    parsed.unwrap_or_else(|error| {
        if error.kind() != io::ErrorKind::NotFound {
            tracing::warn!(path = %path.display(), %error, "cannot read the list of pulled images");
        }
        BTreeMap::new()
    })
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_secs()
}
