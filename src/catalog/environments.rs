//! Reading and changing environments.

use std::sync::Arc;

use agent::PoolStatus;

use super::{Catalog, Change, Current, ImageLookup, Selection, reconciler::Pulled};
use crate::{
    error::Result,
    model::{Environment, EnvironmentInput, Id, Refusal, RevisionCode},
};

/// An environment, and how its pool stands on this node.
pub struct EnvironmentState {
    pub environment: Arc<Environment>,
    pub pool: PoolStatus,
}

impl Current {
    fn state_of(&self, environment: &Arc<Environment>) -> Option<EnvironmentState> {
        Some(EnvironmentState {
            pool: self.reconciler.pool_status(&environment.name)?,
            environment: environment.clone(),
        })
    }
}

impl Catalog {
    pub fn environment(&self, id: Id) -> Result<EnvironmentState, Refusal> {
        let current = self.0.current.read();
        let state = current.state_of(current.index.environment(id)?);
        state.ok_or(Refusal::NO_ENVIRONMENT)
    }

    pub fn environment_named(&self, name: &str) -> Result<Arc<Environment>, Refusal> {
        self.index().environment_named(name).cloned()
    }

    pub fn environments(&self, selection: Selection) -> Vec<EnvironmentState> {
        let current = self.0.current.read();
        let selected = selection.of(&current.index.environments);
        selected.filter_map(|it| current.state_of(it)).collect()
    }

    pub async fn create_environment(&self, input: EnvironmentInput) -> Result<EnvironmentState> {
        let mut new = Environment::create(input)?;
        let found = self.look_up_image(&new.image, new.pull_policy).await?;
        new.image_id = found.id().map(str::to_owned);
        self.in_turn(async move |catalog| {
            if catalog.environment_named(&new.name).is_ok() {
                return Err(Refusal::conflict("Environment already exists").into());
            }
            catalog.commit_environment(new, false).await
        })
        .await
    }

    /// Looks the image up again, since its tag may have moved.
    pub async fn update_environment(
        &self,
        id: Id,
        input: EnvironmentInput,
    ) -> Result<EnvironmentState> {
        // It goes round again only when another update has changed the image meanwhile.
        loop {
            let seen = self.index().environment(id)?.clone();
            let planned = seen.merged(input.clone())?;
            let pin = seen.pin_of(&planned.image);
            let found = self.look_up_again(
                &planned.image,
                planned.pull_policy,
                pin,
                input.redeploys(pin),
            );
            let found = found.await?;
            let input = input.clone();
            let updating = self.in_turn(async move |catalog| {
                let old = catalog.index().environment(id)?.clone();
                let mut new = old.merged(input.clone())?;
                let (pin_before, pin) = (seen.pin_of(&new.image), old.pin_of(&new.image));
                if (&new.image, new.pull_policy) != (&planned.image, planned.pull_policy)
                    || found.is_overtaken(pin_before, pin)
                {
                    return Ok(None);
                }
                let keeps_pin = new.image == old.image && found.keeps_pin(input.redeploys(pin))?;
                new.image_id = if keeps_pin { pin } else { found.id() }.map(str::to_owned);
                if new != *old {
                    new.updated_at = old.updated_at.next();
                }
                let redeployed = found == ImageLookup::Known(None);
                Ok(Some(catalog.commit_environment(new, redeployed).await?))
            });
            if let Some(state) = updating.await? {
                return Ok(state);
            }
        }
    }

    /// Its packages go with it.
    pub async fn delete_environment(&self, id: Id) -> Result<()> {
        self.in_turn(async move |catalog| {
            let name = catalog.index().environment(id)?.name.clone();
            let uses = |code: &RevisionCode| code.environment() == Some(&name);
            catalog.require_unused("Environment", uses).await?;
            catalog.commit(Change::EnvironmentDeleted(name)).await
        })
        .await
    }

    /// Records the image that the agent found for a pool, unless another node was first.
    pub(super) async fn pin_environment(&self, name: &str, pulled: Pulled) -> Result<()> {
        if self.0.current.read().reconciler.has_pool_of(name, &pulled) {
            let mut environment = Arc::unwrap_or_clone(self.environment_named(name)?);
            if environment.image_id.is_none() {
                environment.image_id = Some(pulled.image_id);
                self.commit_environment(environment, false).await?;
            }
        }
        Ok(())
    }

    async fn commit_environment(
        &self,
        environment: Environment,
        redeployed: bool,
    ) -> Result<EnvironmentState> {
        let id = environment.id;
        let change = Change::Environment {
            environment: Arc::new(environment),
            redeployed,
        };
        self.commit(change).await?;
        Ok(self.environment(id)?)
    }
}
