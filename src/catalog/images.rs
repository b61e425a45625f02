//! Which image a name stands for. The engine is asked before a writer takes its turn.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use agent::ImageSpec;
use backon::{ConstantBuilder, Retryable};

use super::{
    Catalog, Shared,
    reconciler::{OnPulled, Pulled, PulledFor},
};
use crate::{
    error::{Error, Result},
    model::PullPolicy,
};

const PIN_RETRIES: ConstantBuilder = ConstantBuilder::new()
    .with_delay(Duration::from_secs(5))
    .with_max_times(720);

#[derive(Clone, Debug, PartialEq)]
pub enum ImageLookup {
    /// The engine answered. There is no id if the image has yet to be pulled.
    Known(Option<String>),
    /// Why the engine could not say. The image may well be there.
    Unknown(String),
}

impl ImageLookup {
    pub fn id(&self) -> Option<&str> {
        match self {
            Self::Known(id) => id.as_deref(),
            Self::Unknown(_) => None,
        }
    }

    /// Whether this is too old to act on: since it began, another update has changed the id that
    /// the same name is pinned to, and not to the one found here.
    pub(super) fn is_overtaken(&self, pin_before: Option<&str>, pin_now: Option<&str>) -> bool {
        matches!(self, Self::Known(_)) && pin_now != pin_before && pin_now != self.id()
    }

    /// Whether an update that leaves the image's name as it was must keep its id too. One that
    /// `redeploys` is refused instead, since its sender would take the old code for the new.
    pub(super) fn keeps_pin(&self, redeploys: bool) -> Result<bool> {
        match self {
            Self::Known(_) => Ok(false),
            Self::Unknown(cause) if redeploys => Err(Error::Unavailable(
                format!(
                    "Cannot tell whether the image has changed, so nothing was updated: {cause}"
                )
                .into(),
            )),
            Self::Unknown(_) => Ok(true),
        }
    }
}

impl Catalog {
    /// An image that it finds can be had by every node. With several nodes it fails in place of
    /// `Unknown`, since the others might never get the image.
    pub async fn look_up_image(
        &self,
        image: &str,
        policy: Option<PullPolicy>,
    ) -> Result<ImageLookup> {
        let found = async {
            let own = self.0.agent.image_to_pin(image, policy.map(pull_policy));
            match (own.await?, &self.0.images) {
                (Some(id), Some(shared)) => shared.share(image, &id).await.map(|_| Some(id)),
                (None, Some(shared)) if policy != Some(PullPolicy::Always) => {
                    shared.find(image).await
                }
                (own, _) => Ok(own),
            }
        };
        match found.await {
            Ok(id) => Ok(ImageLookup::Known(id)),
            Err(cause) if self.0.images.is_none() => Ok(ImageLookup::Unknown(cause.to_string())),
            Err(cause) => Err(Error::Unavailable(
                format!("Cannot pin the image {image}: {cause}").into(),
            )),
        }
    }

    /// For an update of what has this `pin`. Each of several nodes has its own idea of what a name
    /// stands for, so there only an update that `redeploys` may change the pin.
    pub(super) async fn look_up_again(
        &self,
        image: &str,
        policy: Option<PullPolicy>,
        pin: Option<&str>,
        redeploys: bool,
    ) -> Result<ImageLookup> {
        match pin.filter(|_| self.0.images.is_some() && !redeploys) {
            Some(pin) => Ok(ImageLookup::Known(Some(pin.to_owned()))),
            None => self.look_up_image(image, policy).await,
        }
    }

    /// Weak, because the catalog owns the targets and pools that own this.
    pub(super) fn pin_when_pulled(catalog: Weak<Shared>) -> OnPulled {
        Arc::new(move |pulled| {
            let Some(catalog) = catalog.upgrade().map(Self) else {
                return;
            };
            tokio::spawn(async move {
                // Until it is pinned, each of several nodes may run another image.
                let attempts = (|| catalog.pin(pulled.clone())).retry(PIN_RETRIES);
                if let Err(error) = attempts.when(|_| catalog.0.images.is_some()).await {
                    tracing::warn!(image = pulled.image, %error, "could not pin an image");
                }
            });
        })
    }

    async fn pin(&self, pulled: Pulled) -> Result<()> {
        if let Some(shared) = &self.0.images {
            let sharing = shared.share(&pulled.image, &pulled.image_id).await;
            sharing.map_err(|cause| Error::Unavailable(cause.to_string().into()))?;
        } else if let PulledFor::Environment(_) = pulled.owner {
            // It has no revisions, so it needs a pin only for nodes to agree on.
            return Ok(());
        }
        self.in_turn(async move |catalog| match pulled.owner.clone() {
            PulledFor::Function(id) => catalog.pin_function(id, pulled).await,
            PulledFor::Environment(name) => catalog.pin_environment(&name, pulled).await,
        })
        .await
    }
}

pub fn image_spec(reference: &str, id: &Option<String>, policy: Option<PullPolicy>) -> ImageSpec {
    ImageSpec {
        reference: reference.to_owned(),
        pinned_id: id.clone(),
        pull_policy: policy.map(pull_policy),
    }
}

fn pull_policy(policy: PullPolicy) -> agent::PullPolicy {
    match policy {
        PullPolicy::IfMissing => agent::PullPolicy::IfMissing,
        PullPolicy::Always => agent::PullPolicy::Always,
        PullPolicy::Never => agent::PullPolicy::Never,
    }
}
