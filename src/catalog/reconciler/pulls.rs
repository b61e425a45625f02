//! Tells the catalog which image the agent found for a target or a pool that had no image id.

use std::sync::{Arc, OnceLock};

use agent::Observer;

use crate::model::Id;

#[derive(Clone)]
pub struct Pulled {
    pub owner: PulledFor,
    pub image: String,
    pub image_id: String,
    pub(super) registration: Id,
}

#[derive(Clone)]
pub enum PulledFor {
    Function(Id),
    Environment(String),
}

/// It must not block.
pub type OnPulled = Arc<dyn Fn(Pulled) + Send + Sync>;

/// One for each registration with the agent.
pub(super) struct PullObserver {
    owner: PulledFor,
    image: String,
    pub registration: Id,
    on_pulled: OnPulled,
    pulled: OnceLock<String>,
}

impl PullObserver {
    pub fn new(owner: PulledFor, image: &str, on_pulled: OnPulled) -> Self {
        Self {
            owner,
            image: image.to_owned(),
            registration: Id::generate(),
            on_pulled,
            pulled: OnceLock::new(),
        }
    }

    pub fn image_id(&self) -> Option<&str> {
        self.pulled.get().map(String::as_str)
    }
}

impl Observer for PullObserver {
    fn image_resolved(&self, id: &str) {
        self.pulled.get_or_init(|| id.to_owned());
        (self.on_pulled)(Pulled {
            owner: self.owner.clone(),
            image: self.image.clone(),
            image_id: id.to_owned(),
            registration: self.registration,
        });
    }
}
