//! The plan: turns waiting calls, minimums and pools into launches, in that order of priority.

use std::time::{Duration, Instant};

use super::{
    Action, ContainerKey, FunctionKey, Owner, Refusal, Scheduler, Tokens,
    eviction::Claim,
    pace::Load,
    state::{Container, Phase},
    timers::REPLAN_INTERVAL,
};
use crate::StartKind;

/// How often a minimum that does not fit is tried again, as other containers go cold.
const MINIMUM_RETRY: Duration = Duration::from_secs(1);

impl Scheduler {
    pub(super) fn plan(&mut self, now: Instant) {
        // Tokens that an earlier function in the order is waiting for.
        let mut promised = Tokens::NONE;
        self.claim = None;

        // Functions with no container come first; then the longest wait wins.
        let mut order: Vec<FunctionKey> = self.waiting.iter().copied().collect();
        order.sort_by_key(|key| {
            let function = &self.functions[key];
            let oldest = function.queue.front().map(|waiter| waiter.call);
            (
                !function.members.is_empty(),
                oldest.max(Some(function.gave_way_at)),
            )
        });
        for key in order {
            let function = &self.functions[&key];
            if function.members.is_empty() && function.backoff.pending(now).is_some() {
                self.refuse_waiters(key, .., Refusal::StartFailed(key));
                continue;
            }
            let count = self.launches_for_calls(key, now);
            let share = |scheduler: &Self, key| scheduler.functions[&key].members.len();
            if let Some(shortfall) = self.grow(key, count, &mut promised, now)
                && self
                    .claim
                    .is_none_or(|claim| share(self, key) < share(self, claim.function))
            {
                self.claim = Some(Claim {
                    function: key,
                    shortfall,
                });
            }
            self.wake_by(now + REPLAN_INTERVAL);
        }
        if self.draining {
            return;
        }
        for key in self.kept_hot.clone() {
            let function = &self.functions[&key];
            let missing = function.minimum().saturating_sub(function.members.len());
            if let Some(retry) = function.backoff.pending(now) {
                self.wake_by(retry);
            } else if self.grow(key, missing, &mut promised, now).is_some() {
                self.wake_by(now + MINIMUM_RETRY);
            }
        }
        if promised == Tokens::NONE {
            self.refill_a_pool(now);
        }
    }

    fn launches_for_calls(&self, key: FunctionKey, now: Instant) -> usize {
        let function = &self.functions[&key];
        let members = function
            .members
            .iter()
            .map(|member| &self.containers[member]);
        let mut running: Vec<Duration> = members
            .filter(|member| member.calls > 0)
            .map(|member| now - member.last_used)
            .collect();
        running.sort_unstable();
        let load = Load {
            demand: function.demand(),
            hot: function.hot(),
            starting: function.starting,
            running_for: running.get(running.len() / 2).copied().unwrap_or_default(),
            has_parked: self.claimable(key).is_some(),
            cores: self.settings.cores,
            tick: self.ticks,
            cpu_saturated: self.cpu_saturated,
        };
        function.pace.launches(&load, now)
    }

    /// Launches up to `count` containers, or evicts to make room for them. Returns the shortfall
    /// if eviction could not cover one.
    fn grow(
        &mut self,
        key: FunctionKey,
        count: usize,
        promised: &mut Tokens,
        now: Instant,
    ) -> Option<Tokens> {
        let function = &self.functions[&key];
        let mut count = count.min(function.room());
        if function.backoff.failures > 0 {
            // While starts are failing, one attempt at a time.
            let may_try = function.starting == 0 && function.backoff.pending(now).is_none();
            count = count.min(may_try.into());
        }
        for _ in 0..count.min(self.settings.max_concurrent_starts) {
            let function = &self.functions[&key];
            let starving = function.members.is_empty() && !function.queue.is_empty();
            let parked = self.claimable(key);
            let held = parked.map_or(Tokens::NONE, |parked| self.containers[&parked].charge);
            let need = function.policy.cost - held;
            let free = self.settings.total - self.used;
            if need.shortfall(*promised, free) == Tokens::NONE {
                if parked.is_none()
                    && self.starts_in_flight() >= self.settings.max_concurrent_starts
                {
                    *promised += need;
                    return None;
                }
                self.launch(key, parked, now);
                continue;
            }
            let shortfall = need.shortfall(*promised, free + self.returning());
            let uncovered = self.evict(shortfall, key, parked, starving, now);
            // Only a function that has nothing may hold others up while it waits for busy ones.
            if starving || uncovered == Tokens::NONE {
                *promised += need;
            }
            return (uncovered != Tokens::NONE).then_some(uncovered);
        }
        None
    }

    fn launch(&mut self, key: FunctionKey, parked: Option<ContainerKey>, now: Instant) {
        let function = &self.functions[&key];
        let (cost, urgent) = (function.policy.cost, !function.queue.is_empty());
        let owner = Owner::Function(key);
        let claimed =
            parked.unwrap_or_else(|| self.create(owner, owner, Tokens::NONE, urgent, now));
        let container = self.container(claimed);
        let kind = if container.phase == Phase::Parked {
            StartKind::Standby
        } else {
            StartKind::Cold
        };
        let held = std::mem::replace(&mut container.charge, cost);
        container.owner = owner;
        container.phase = Phase::Starting(kind);
        container.since = now;
        container.last_used = now;
        self.used = self.used - held + cost;
        let function = self.function(key);
        function.members.push(claimed);
        function.starting += 1;
        self.actions.push(Action::Release {
            container: claimed,
            function: key,
        });
        self.note_claim(key, claimed, kind, now);
    }

    pub(super) fn create(
        &mut self,
        owner: Owner,
        like: Owner,
        charge: Tokens,
        urgent: bool,
        now: Instant,
    ) -> ContainerKey {
        let key = ContainerKey(self.next_key());
        let container = Container {
            owner,
            phase: Phase::Preparing,
            since: now,
            charge,
            occupies_engine: true,
            frozen: false,
            calls: 0,
            served: 0,
            last_used: now,
        };
        self.containers.insert(key, container);
        self.used += charge;
        self.actions.push(Action::Create {
            container: key,
            like,
            urgent,
        });
        key
    }

    pub fn starts_in_flight(&self) -> usize {
        self.containers
            .values()
            .filter(|container| container.occupies_engine)
            .count()
    }

    /// The tokens of containers that are being removed.
    fn returning(&self) -> Tokens {
        let removing = self
            .containers
            .values()
            .filter(|container| container.phase == Phase::Removing);
        removing.map(|container| container.charge).sum()
    }
}
