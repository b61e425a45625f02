//! Every decision of the agent: who gets a slot, when to launch, whom to evict.
//!
//! The scheduler does no I/O and reads no clock. It is told what happened and when, and answers
//! with [`Action`]s and the time at which it wants [`Scheduler::tick`]. Events on the warm path
//! touch one function and one container; the rest end in a plan for the whole node.

mod calls;
mod containers;
mod eviction;
mod launching;
mod pace;
mod pools;
mod state;
#[cfg(test)]
mod tests;
mod timers;
mod tokens;
mod view;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

pub use calls::{Admission, Finish};
use eviction::Claim;
use state::{Container, Function, Pool};
pub use state::{Owner, Policy};
pub use tokens::Tokens;
pub use view::ContainerState;

use crate::{Busy, QueueConfig, StartKind};

macro_rules! keys {
    ($($name:ident),*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(u64);
    )*};
}
keys!(FunctionKey, PoolKey, ContainerKey, CallKey);

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub total: Tokens,
    pub cores: usize,
    pub queue: QueueConfig,
    pub max_standby: usize,
    pub max_concurrent_starts: usize,
    pub freeze_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Prepare, create and start a container that parks. `like` says what it is made from.
    Create {
        container: ContainerKey,
        like: Owner,
        urgent: bool,
    },
    /// Release the container into the function as soon as it is parked.
    Release {
        container: ContainerKey,
        function: FunctionKey,
    },
    Freeze(ContainerKey),
    Remove {
        container: ContainerKey,
        evicted: bool,
    },
    Grant {
        call: CallKey,
        grant: Grant,
    },
    Refuse {
        call: CallKey,
        refusal: Refusal,
    },
}

/// A slot in a container, which must be thawed if it is frozen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    pub container: ContainerKey,
    pub start: StartKind,
    /// The part of the call's wait that the container spent starting.
    pub startup: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Busy(Busy),
    NeverFits,
    /// The function's latest start failed.
    StartFailed(FunctionKey),
}

pub struct Scheduler {
    settings: Settings,
    used: Tokens,
    functions: BTreeMap<FunctionKey, Function>,
    pools: BTreeMap<PoolKey, Pool>,
    containers: BTreeMap<ContainerKey, Container>,
    /// The functions with calls waiting, and those with a minimum: all that a plan looks at.
    waiting: BTreeSet<FunctionKey>,
    kept_hot: BTreeSet<FunctionKey>,
    waiting_calls: usize,
    claim: Option<Claim>,
    cpu_saturated: bool,
    draining: bool,
    last_key: u64,
    ticks: u64,
    actions: Vec<Action>,
    wake_at: Option<Instant>,
}

impl Scheduler {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            used: Tokens::NONE,
            functions: BTreeMap::new(),
            pools: BTreeMap::new(),
            containers: BTreeMap::new(),
            waiting: BTreeSet::new(),
            kept_hot: BTreeSet::new(),
            waiting_calls: 0,
            claim: None,
            cpu_saturated: false,
            draining: false,
            last_key: 0,
            ticks: 0,
            actions: Vec::new(),
            wake_at: None,
        }
    }

    pub fn take_actions(&mut self) -> std::vec::Drain<'_, Action> {
        self.actions.drain(..)
    }

    pub fn wake_at(&self) -> Option<Instant> {
        self.wake_at
    }

    pub fn set_cpu_saturated(&mut self, saturated: bool) {
        self.cpu_saturated = saturated;
    }

    pub fn register(&mut self, policy: Policy, now: Instant) -> FunctionKey {
        let key = FunctionKey(self.next_key());
        self.functions.insert(key, Function::new(policy, now));
        if self.settings.total.covers(policy.cost) {
            self.keep_standby(key, now);
            if policy.min_containers > 0 {
                self.kept_hot.insert(key);
                self.wake_by(now);
            }
        }
        key
    }

    /// The function still serves the calls that it is given, but keeps no container for later ones.
    pub fn retire(&mut self, key: FunctionKey, now: Instant) {
        let Some(function) = self.functions.get_mut(&key) else {
            return;
        };
        function.retired_at.get_or_insert(now);
        self.kept_hot.remove(&key);
        self.drop_standby(key);
        self.wake_by(now);
    }

    /// Forgets a function that has no calls and will get none.
    pub fn unregister(&mut self, key: FunctionKey, now: Instant) {
        self.retire(key, now);
        let members = self
            .functions
            .get(&key)
            .map(|function| function.members.clone());
        for container in members.unwrap_or_default() {
            self.remove(container, false);
        }
        self.functions.remove(&key);
    }

    /// Refuses new calls, and starts nothing that no call waits for.
    pub fn drain(&mut self) {
        self.draining = true;
    }

    /// Refuses the waiting calls too, and removes every container.
    pub fn stop(&mut self) {
        self.drain();
        for function in self.waiting.clone() {
            self.refuse_waiters(function, .., Refusal::Busy(Busy::Draining));
        }
        for container in self.containers.keys().copied().collect::<Vec<_>>() {
            self.remove(container, false);
        }
    }

    fn next_key(&mut self) -> u64 {
        self.last_key += 1;
        self.last_key
    }

    fn wake_by(&mut self, time: Instant) {
        self.wake_at = Some(self.wake_at.map_or(time, |earlier| earlier.min(time)));
    }
}
