//! Pools of parked containers: functions' standbys and environments' generic pools.

use std::time::{Duration, Instant};

use super::{
    ContainerKey, FunctionKey, Owner, PoolKey, Scheduler, Tokens,
    state::{Backoff, Phase, Pool},
};
use crate::StartKind;

/// A standby runs no user code. Measured at 3.3 MiB, the engine's shim included.
pub(super) const STANDBY_COST: Tokens = Tokens {
    memory_bytes: 4 << 20,
    millicpus: 0,
};
/// A start would take CPU from the calls that have just claimed the container it replaces.
const REFILL_DELAY: Duration = Duration::from_millis(150);
/// Lets a run of deploys, or a server's start, settle on which functions get a standby.
const STANDBY_DELAY: Duration = Duration::from_millis(10);
/// A pool that claims found empty grows to at most this many times its size, for this long.
const MOST_GROWTH: usize = 4;
const GROWTH_LASTS: Duration = Duration::from_secs(30);

impl Scheduler {
    /// Adds a shared pool whose containers are each charged `cost`.
    pub fn add_pool(&mut self, size: usize, cost: Tokens, now: Instant) -> PoolKey {
        self.insert_pool(None, size, cost, now)
    }

    pub fn resize_pool(&mut self, key: PoolKey, size: usize, now: Instant) {
        let Some(pool) = self.pools.get_mut(&key) else {
            return;
        };
        pool.size = size;
        pool.extra = None;
        self.wake_by(now);
    }

    pub fn remove_pool(&mut self, key: PoolKey) {
        for member in self
            .pools
            .remove(&key)
            .map(|pool| pool.members)
            .unwrap_or_default()
        {
            self.remove(member, false);
        }
    }

    /// Gives a function its standby pool, at the expense of the least recently used ones.
    pub(super) fn keep_standby(&mut self, key: FunctionKey, now: Instant) {
        let function = &self.functions[&key];
        let size = function.policy.standby.min(self.settings.max_standby);
        if size == 0 || function.pool.is_some() || function.retired_at.is_some() {
            return;
        }
        loop {
            let standbys = || {
                self.pools
                    .values()
                    .filter_map(|pool| Some((pool.standby_of?, pool.size)))
            };
            let taken: usize = standbys().map(|(_, size)| size).sum();
            let oldest =
                standbys().min_by_key(|(owner, _)| (self.functions[owner].last_called, *owner));
            match oldest {
                Some((owner, _)) if taken + size > self.settings.max_standby => {
                    self.drop_standby(owner)
                }
                _ => break,
            }
        }
        let pool = self.insert_pool(Some(key), size, STANDBY_COST, now + STANDBY_DELAY);
        self.function(key).pool = Some(pool);
    }

    pub(super) fn drop_standby(&mut self, key: FunctionKey) {
        let function = self.function(key);
        if function.policy.pool.is_none()
            && let Some(pool) = function.pool.take()
        {
            self.remove_pool(pool);
        }
    }

    /// The function has started, so whatever kept its standby from parking has been mended.
    pub(super) fn forgive_standby(&mut self, key: FunctionKey) {
        let pool = self.functions[&key]
            .pool
            .and_then(|pool| self.pools.get_mut(&pool));
        if let Some(pool) =
            pool.filter(|pool| pool.standby_of.is_some() && pool.backoff.failures > 0)
        {
            pool.backoff = Backoff::default();
        }
    }

    /// The container that the function's next launch would claim: a parked one, else the one that
    /// has been preparing longest.
    pub(super) fn claimable(&self, key: FunctionKey) -> Option<ContainerKey> {
        let function = &self.functions[&key];
        let pool = self.pools.get(&function.pool?)?;
        // Code that does not load must not drain a pool that others depend on.
        if pool.standby_of.is_none() && function.backoff.failures > 0 {
            return None;
        }
        pool.members
            .iter()
            .copied()
            .min_by_key(|member| self.containers[member].phase != Phase::Parked)
    }

    /// Updates the function's pool after a launch, whether or not it came from there.
    pub(super) fn note_claim(
        &mut self,
        key: FunctionKey,
        launched: ContainerKey,
        kind: StartKind,
        now: Instant,
    ) {
        self.keep_standby(key, now);
        let function = &self.functions[&key];
        let Some(pool) = function.pool.and_then(|pool| self.pools.get_mut(&pool)) else {
            return;
        };
        pool.members.retain(|&member| member != launched);
        pool.backoff.hold(now + REFILL_DELAY);
        if kind == StartKind::Cold && pool.standby_of.is_none() && function.backoff.failures == 0 {
            let target = (pool.target() + 1).min(pool.size * MOST_GROWTH);
            pool.extra = Some((target - pool.size, now + GROWTH_LASTS));
            self.wake_by(now + GROWTH_LASTS);
        }
    }

    /// Refills yield to calls: one at a time, on free tokens, and only while the engine is idle.
    pub(super) fn refill_a_pool(&mut self, now: Instant) {
        let free = self.settings.total - self.used;
        let short = || {
            let pools = self.pools.iter();
            pools.filter(|(_, pool)| pool.members.len() < pool.target() && free.covers(pool.cost))
        };
        let retry = short()
            .filter_map(|(_, pool)| pool.backoff.pending(now))
            .min();
        let due = short().filter(|(_, pool)| pool.backoff.pending(now).is_none());
        // The emptiest first, and of those the newest.
        let next = due.min_by_key(|&(&key, pool)| (pool.members.len(), std::cmp::Reverse(key)));
        let next = next.map(|(&key, pool)| (key, pool.cost, pool.standby_of));
        if let Some(retry) = retry {
            self.wake_by(retry);
        }
        if let Some((key, cost, standby_of)) = next.filter(|_| self.starts_in_flight() == 0) {
            let like = standby_of.map_or(Owner::Pool(key), Owner::Function);
            let container = self.create(Owner::Pool(key), like, cost, false, now);
            self.pools
                .entry(key)
                .and_modify(|pool| pool.members.push(container));
        }
    }

    /// Shrinks pools whose demand has passed, or whose size was lowered.
    pub(super) fn shrink_pools(&mut self, now: Instant) {
        let mut surplus = Vec::new();
        for pool in self.pools.values_mut() {
            pool.extra = pool.extra.filter(|&(_, until)| until > now);
            surplus.extend(pool.members.iter().skip(pool.target()));
        }
        for container in surplus {
            self.remove(container, false);
        }
        if let Some(until) = self
            .pools
            .values()
            .filter_map(|pool| Some(pool.extra?.1))
            .min()
        {
            self.wake_by(until);
        }
    }

    fn insert_pool(
        &mut self,
        standby_of: Option<FunctionKey>,
        size: usize,
        cost: Tokens,
        fill_from: Instant,
    ) -> PoolKey {
        let key = PoolKey(self.next_key());
        let mut backoff = Backoff::default();
        backoff.hold(fill_from);
        self.pools.insert(
            key,
            Pool {
                standby_of,
                cost,
                size,
                extra: None,
                members: Vec::new(),
                backoff,
            },
        );
        self.wake_by(fill_from);
        key
    }
}
