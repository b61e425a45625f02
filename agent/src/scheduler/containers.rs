//! What containers report about themselves, and the one way out for each.

use std::time::{Duration, Instant};

use super::{
    Action, CallKey, ContainerKey, FunctionKey, Owner, Refusal, Scheduler,
    state::{Container, Function, Phase},
};

/// A function's first failed start is retried at once, and later ones after this, doubling.
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(10);
/// No call waits for a pool, so it can afford more patience.
const FIRST_POOL_RETRY: Duration = Duration::from_secs(1);
const LONGEST_POOL_RETRY: Duration = Duration::from_secs(120);

impl Scheduler {
    /// The engine began or stopped working on the container. A pull is not such work.
    pub fn set_occupies_engine(&mut self, key: ContainerKey, occupies: bool, now: Instant) {
        let Some(container) = self.containers.get_mut(&key) else {
            return;
        };
        container.occupies_engine = occupies;
        self.plan(now);
    }

    pub fn parked(&mut self, key: ContainerKey, now: Instant) {
        let Some(container) = self.containers.get_mut(&key) else {
            return;
        };
        if let (Phase::Preparing, Owner::Pool(pool)) = (container.phase, container.owner) {
            container.phase = Phase::Parked;
            if let Some(pool) = self.pools.get_mut(&pool) {
                pool.backoff.failures = 0;
            }
            self.plan(now);
        }
    }

    /// The function is listening.
    pub fn ready(&mut self, key: ContainerKey, now: Instant) {
        let Some(container) = self.containers.get_mut(&key) else {
            return;
        };
        let (Phase::Starting(kind), Some(owner)) = (container.phase, container.function()) else {
            return;
        };
        let began = container.since;
        container.phase = Phase::Hot;
        container.since = now;
        container.last_used = now;
        let function = self.function(owner);
        function.excuse_start(began, now);
        function.starting -= 1;
        function.available.push(key);
        function.pace.observe_start(kind, now - began);

        self.forgive_standby(owner);
        self.serve_waiters(key, owner, Some((kind, began)), now);
        self.wake_by(now + super::timers::REPLAN_INTERVAL);
    }

    /// The container did not get as far as listening, or died before its first call.
    pub fn failed(&mut self, key: ContainerKey, now: Instant) {
        let Some(container) = self.containers.get_mut(&key) else {
            return;
        };
        // Its removal may take as long as the engine is away, and must not hold up other starts.
        container.occupies_engine = false;
        let (owner, phase, served) = (container.owner, container.phase, container.served);
        if let (Owner::Function(function), Phase::Starting(_), began) =
            (owner, phase, container.since)
        {
            self.function(function).excuse_start(began, now);
        }
        self.remove(key, false);
        match owner {
            _ if phase == Phase::Removing || served > 0 => {}
            Owner::Function(function) => self.start_failed(function, now),
            Owner::Pool(pool) => {
                if let Some(pool) = self.pools.get_mut(&pool) {
                    pool.backoff.fail(now, FIRST_POOL_RETRY, LONGEST_POOL_RETRY);
                }
            }
        }
        self.plan(now);
    }

    /// The container's life is over through no fault of its function's.
    pub fn lost(&mut self, key: ContainerKey, now: Instant) {
        if let Some(Owner::Pool(_)) = self.owner(key) {
            return self.failed(key, now);
        }
        self.remove(key, false);
        self.set_occupies_engine(key, false, now);
    }

    /// The container no longer exists. Only now do its tokens return.
    pub fn removed(&mut self, key: ContainerKey, now: Instant) {
        if let Some(container) = self.containers.remove(&key) {
            self.used -= container.charge;
            self.plan(now);
        }
    }

    fn start_failed(&mut self, key: FunctionKey, now: Instant) {
        let function = self.function(key);
        let first = function.backoff.failures == 0;
        let delay = if first {
            Duration::ZERO
        } else {
            FIRST_RETRY / 2
        };
        function.backoff.fail(now, delay, LONGEST_RETRY);
        // One failure may be chance, so it costs one call. With hot containers it costs none.
        let refused = match (function.hot(), function.starting) {
            (0, 0) if !first => function.queue.len(),
            (0, _) => function.queue.len().min(1),
            _ => 0,
        };
        self.refuse_waiters(key, ..refused, Refusal::StartFailed(key));
    }

    /// Gives the container no more calls, and removes it once it has none.
    pub(super) fn close(&mut self, key: ContainerKey, evicted: bool) {
        if self.containers[&key].calls == 0 {
            self.remove(key, evicted);
        } else {
            self.change_phase(key, Phase::Closing);
        }
    }

    pub(super) fn remove(&mut self, key: ContainerKey, evicted: bool) {
        if self
            .containers
            .get(&key)
            .is_some_and(|container| container.phase != Phase::Removing)
        {
            self.change_phase(key, Phase::Removing);
            self.actions.push(Action::Remove {
                container: key,
                evicted,
            });
        }
    }

    /// Moves a container to `Closing` or `Removing`, taking it off its owner's books.
    fn change_phase(&mut self, key: ContainerKey, next: Phase) {
        let container = self.container(key);
        let previous = std::mem::replace(&mut container.phase, next);
        match container.owner {
            Owner::Pool(pool) => {
                if let Some(pool) = self.pools.get_mut(&pool) {
                    pool.members.retain(|&member| member != key);
                }
            }
            Owner::Function(function) => {
                let Some(function) = self.functions.get_mut(&function) else {
                    return;
                };
                function.members.retain(|&member| member != key);
                function.available.retain(|&member| member != key);
                self.last_key += 1;
                function.gave_way_at = CallKey(self.last_key);
                function.starting -= usize::from(matches!(previous, Phase::Starting(_)));
                function.closing += usize::from(next == Phase::Closing);
                function.closing -= usize::from(previous == Phase::Closing);
            }
        }
    }

    pub(super) fn function(&mut self, key: FunctionKey) -> &mut Function {
        self.functions
            .get_mut(&key)
            .expect("a function outlives its calls and live containers")
    }

    pub(super) fn container(&mut self, key: ContainerKey) -> &mut Container {
        self.containers
            .get_mut(&key)
            .expect("an owner lists only containers that exist")
    }
}
