//! An environment's pool of generic containers.

use std::{sync::Arc, time::Duration};

use agent::{Agent, EnvironmentSpec, Limits, Observer, Parking};

use super::pulls::{OnPulled, PullObserver, PulledFor};
use crate::{
    catalog::image_spec,
    model::{Environment, Id},
};

pub struct Pool {
    environment: Arc<Environment>,
    pub registered: agent::Environment,
    observer: Arc<PullObserver>,
}

impl Pool {
    /// The pool for an environment as it now is: the old one, if its containers still serve.
    pub fn follow(
        agent: &Agent,
        old: Option<Self>,
        new: Option<&Arc<Environment>>,
        redeployed: bool,
        on_pulled: &OnPulled,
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
        let owner = PulledFor::Environment(environment.name.clone());
        let observer = Arc::new(PullObserver::new(
            owner,
            &environment.image,
            on_pulled.clone(),
        ));
        Some(Self {
            registered: agent.register_environment(spec(&environment, observer.clone())),
            environment,
            observer,
        })
    }

    /// Changes when the containers are replaced.
    pub fn registration(&self) -> Id {
        self.observer.registration
    }

    /// A pin of the image that it has pulled changes nothing.
    fn serves(&self, new: &Environment) -> bool {
        let mut old = Environment::clone(&self.environment);
        if old.image_id.is_none() && new.image_id.is_some() {
            old.image_id = self.observer.image_id().map(str::to_owned);
        }
        new.can_reuse(&old)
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
