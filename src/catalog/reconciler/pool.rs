//! An environment's pool of generic containers.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use agent::{Agent, EnvironmentSpec, Limits, Observer, Parking};

use super::{OnPulled, Pulled, PulledFor};
use crate::{
    catalog::image_spec,
    model::{Environment, Id},
};

pub struct Pool {
    environment: Arc<Environment>,
    pub registered: agent::Environment,
    /// Changes when the containers are replaced.
    pub registration: Id,
    observer: Arc<PoolObserver>,
}

struct PoolObserver {
    name: String,
    image: String,
    registration: Id,
    on_pulled: Option<OnPulled>,
    pulled: OnceLock<String>,
}

impl Pool {
    /// The pool for an environment as it now is: the old one, if its containers still serve.
    pub fn follow(
        agent: &Agent,
        old: Option<Self>,
        new: Option<&Arc<Environment>>,
        redeployed: bool,
        on_pulled: Option<&OnPulled>,
    ) -> Option<Self> {
        if let Some(old) = old {
            if let Some(new) = new.filter(|new| !redeployed && old.serves(new)) {
                if new.pool_size != old.environment.pool_size {
                    old.registered.resize(new.pool_size);
                }
                let environment = new.clone();
                return Some(Self { environment, ..old });
            }
            // Calls under way keep it registered until they end.
            old.registered.resize(0);
        }
        let environment = new?.clone();
        let observer = Arc::new(PoolObserver {
            name: environment.name.clone(),
            image: environment.image.clone(),
            registration: Id::generate(),
            on_pulled: on_pulled.cloned(),
            pulled: OnceLock::new(),
        });
        Some(Self {
            registered: agent.register_environment(spec(&environment, observer.clone())),
            registration: observer.registration,
            environment,
            observer,
        })
    }

    /// A pin of the image that it has pulled changes nothing.
    fn serves(&self, new: &Environment) -> bool {
        let mut old = Environment::clone(&self.environment);
        if old.image_id.is_none() && new.image_id.is_some() {
            old.image_id = self.observer.pulled.get().cloned();
        }
        new.can_reuse(&old)
    }
}

impl Observer for PoolObserver {
    fn image_resolved(&self, id: &str) {
        self.pulled.get_or_init(|| id.to_owned());
        if let Some(on_pulled) = &self.on_pulled {
            on_pulled(Pulled {
                owner: PulledFor::Environment(self.name.clone()),
                image: self.image.clone(),
                image_id: id.to_owned(),
                registration: self.registration,
            });
        }
    }
}

fn spec(environment: &Environment, observer: Arc<dyn Observer>) -> EnvironmentSpec {
    let grace = environment.termination_grace_period;
    EnvironmentSpec {
        name: environment.name.clone(),
        image: image_spec(
            &environment.image,
            &environment.image_id,
            environment.pull_policy,
        ),
        parking: match environment.version {
            Some(version) => Parking::Fission { version },
            None => Parking::Runtime,
        },
        limits: Limits {
            memory_bytes: u64::from(environment.memory) << 20,
            millicpus: environment.cpus.into(),
            tmpfs_bytes: 0,
        },
        pool_size: environment.pool_size,
        termination_grace: (grace > 0).then(|| Duration::from_secs(grace.into())),
        observer: Some(observer),
    }
}
