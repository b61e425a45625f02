//! An environment's pool of generic containers.

use std::{sync::Arc, time::Duration};

use agent::{Agent, EnvironmentSpec, Limits, Parking};

use crate::{
    catalog::image_spec,
    model::{Environment, Id},
};

pub struct Pool {
    environment: Arc<Environment>,
    pub registered: agent::Environment,
    /// Changes when the containers are replaced.
    pub registration: Id,
}

impl Pool {
    /// The pool for an environment as it now is: the old one, if its containers still serve.
    pub fn follow(
        agent: &Agent,
        old: Option<Self>,
        new: Option<&Arc<Environment>>,
        redeployed: bool,
    ) -> Option<Self> {
        if let Some(old) = old {
            if let Some(new) = new.filter(|new| !redeployed && new.can_reuse(&old.environment)) {
                if new.pool_size != old.environment.pool_size {
                    old.registered.resize(new.pool_size);
                }
                let environment = new.clone();
                return Some(Self { environment, ..old });
            }
            // Calls under way keep it registered until they end.
            old.registered.resize(0);
        }
        new.map(|environment| Self {
            environment: environment.clone(),
            registered: agent.register_environment(spec(environment)),
            registration: Id::generate(),
        })
    }
}

fn spec(environment: &Environment) -> EnvironmentSpec {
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
    }
}
