//! What happens because time has passed: deadlines, freezing and reaping.

use std::time::{Duration, Instant};

use super::{Action, ContainerKey, FunctionKey, Refusal, Scheduler, state::Phase};
use crate::Busy;

/// While calls wait, the plan is made again this often, since running calls grow older.
pub(super) const REPLAN_INTERVAL: Duration = Duration::from_millis(10);

impl Scheduler {
    pub fn tick(&mut self, now: Instant) {
        self.wake_at = None;
        self.ticks += 1;
        let tick = self.ticks;
        for function in self.waiting.clone() {
            self.function(function).pace.observe_waiting(tick, now);
            self.expire_waiters(function, now);
        }
        // Least recently used first, so that a minimum keeps the containers that are in use.
        let mut containers: Vec<_> = self
            .containers
            .iter()
            .map(|(&key, c)| (c.last_used, key))
            .collect();
        containers.sort_unstable();
        for (_, container) in containers {
            self.age(container, now);
        }
        self.shrink_pools(now);
        self.plan(now);
    }

    /// Asks for a tick by the time anything can be due for a container that is idle from now on.
    pub(super) fn became_idle(&mut self, key: FunctionKey, now: Instant) {
        let function = &self.functions[&key];
        let lifetime = function
            .retired_at
            .map_or(function.policy.idle_timeout, |_| Duration::ZERO);
        self.wake_by(
            now + self
                .settings
                .freeze_after
                .map_or(lifetime, |after| after.min(lifetime)),
        );
    }

    fn expire_waiters(&mut self, key: FunctionKey, now: Instant) {
        let function = &self.functions[&key];
        // Calls that wait for a start are bounded by that start's own deadlines.
        let covered = match function.hot() {
            0 if function.starting > 0 => return,
            _ => function.starting * function.policy.concurrency,
        };
        let overdue = function
            .queue
            .iter()
            .skip(covered)
            .take_while(|waiter| waiter.deadline <= now);
        if let count @ 1.. = overdue.count() {
            let refusal = Refusal::Busy(Busy::WaitedTooLong(self.settings.queue.timeout));
            self.refuse_waiters(key, covered..covered + count, refusal);
        }
    }

    fn age(&mut self, key: ContainerKey, now: Instant) {
        let container = &self.containers[&key];
        let Some(function) = container
            .function()
            .and_then(|owner| self.functions.get(&owner))
        else {
            return;
        };
        let (idle, last_used) = (container.is_idle(), container.last_used);
        let remove_at = match (container.phase, function.retired_at) {
            (Phase::Removing, _) => return,
            (Phase::Starting(_), retired_at) => retired_at.filter(|_| function.queue.is_empty()),
            (_, Some(retired_at)) if idle => Some(retired_at),
            (_, Some(retired_at)) => function
                .policy
                .grace
                .map(|grace| retired_at.max(last_used) + grace),
            (_, None) => (idle && function.members.len() > function.minimum())
                .then(|| last_used + function.policy.idle_timeout),
        };
        let freeze_at = self
            .settings
            .freeze_after
            .filter(|_| idle && !container.frozen);
        if self.is_due(remove_at, now) {
            self.remove(key, false);
        } else if self.is_due(freeze_at.map(|after| last_used + after), now) {
            self.container(key).frozen = true;
            self.actions.push(Action::Freeze(key));
        }
    }

    /// Whether the time has come. If it is still ahead, a tick is asked for.
    fn is_due(&mut self, time: Option<Instant>, now: Instant) -> bool {
        if let Some(later) = time.filter(|&time| time > now) {
            self.wake_by(later);
        }
        time.is_some_and(|time| time <= now)
    }
}
