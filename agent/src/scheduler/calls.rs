//! A call's way through the scheduler: admission, the queue, a slot, and its end.

use std::{
    ops::RangeBounds,
    time::{Duration, Instant},
};

use super::{
    Action, CallKey, ContainerKey, FunctionKey, Grant, Refusal, Scheduler, Tokens,
    state::{Backoff, Phase, Waiter},
    timers::REPLAN_INTERVAL,
};
use crate::{Busy, StartKind};

#[derive(Debug, PartialEq, Eq)]
pub enum Admission {
    Granted(Grant),
    /// An [`Action::Grant`] or an [`Action::Refuse`] follows, unless the call is cancelled.
    Queued(CallKey),
    Refused(Refusal),
}

/// How a call left its slot.
#[derive(Clone, Copy, Debug)]
pub enum Finish {
    Answered {
        run: Duration,
        cpu: Option<Duration>,
    },
    /// The container never saw the call.
    Unused,
    /// The container cannot be trusted with another call.
    Spoiled,
}

impl Scheduler {
    pub fn arrive(&mut self, key: FunctionKey, now: Instant) -> Admission {
        let Some(function) = self.functions.get_mut(&key).filter(|_| !self.draining) else {
            return Admission::Refused(Refusal::Busy(Busy::Draining));
        };
        function.last_called = now;
        // A slot is free only while nobody waits, so taking it jumps no queue.
        if let Some(&container) = function.available.last() {
            self.occupy(container, now);
            return Admission::Granted(Grant::hot(container));
        }
        if let Some(refusal) = self.reason_to_refuse(key, now) {
            return Admission::Refused(refusal);
        }
        let call = CallKey(self.next_key());
        let deadline = now + self.settings.queue.timeout;
        let function = self.function(key);

        function.queue.push_back(Waiter {
            call,
            arrived: now,
            deadline,
        });
        let can_wait = !function.members.is_empty() && !function.pace.outlasts(REPLAN_INTERVAL);
        self.waiting.insert(key);
        self.waiting_calls += 1;
        if can_wait {
            self.wake_by(now + REPLAN_INTERVAL);
        } else {
            self.plan(now);
        }
        Admission::Queued(call)
    }

    pub fn cancel(&mut self, key: FunctionKey, call: CallKey, now: Instant) {
        let Some(function) = self.functions.get_mut(&key) else {
            return;
        };
        if let Ok(index) = function
            .queue
            .binary_search_by_key(&call, |waiter| waiter.call)
        {
            function.queue.remove(index);
            self.left_queue(key, 1);
            self.wake_by(now + REPLAN_INTERVAL);
        }
    }

    pub fn finish(&mut self, key: ContainerKey, finish: Finish, now: Instant) {
        let Some(container) = self.containers.get_mut(&key) else {
            return;
        };
        container.calls -= 1;
        container.last_used = now;
        let (phase, calls) = (container.phase, container.calls);
        let Some(owner) = container.function().filter(|_| phase != Phase::Removing) else {
            return;
        };
        let function = self.function(owner);
        if let Finish::Answered { run, cpu } = finish {
            function.pace.observe_call(run, cpu);
        }
        let spoiled = matches!(finish, Finish::Spoiled) || phase == Phase::Closing;
        if spoiled || self.gives_way(key, owner, now) {
            self.close(key, !spoiled);
            return self.plan(now);
        }
        let function = self.function(owner);
        if calls + 1 == function.policy.concurrency {
            function.available.push(key);
        }
        self.serve_waiters(key, owner, None, now);
    }

    /// Fills a hot container's free slots from the queue. `started` is how and when it began to
    /// start, if it has only now become ready.
    pub(super) fn serve_waiters(
        &mut self,
        container: ContainerKey,
        key: FunctionKey,
        started: Option<(StartKind, Instant)>,
        now: Instant,
    ) {
        while self.containers[&container].calls < self.functions[&key].policy.concurrency {
            let Some(waiter) = self.function(key).queue.pop_front() else {
                break;
            };
            self.left_queue(key, 1);
            self.occupy(container, now);
            let grant = started.map_or(Grant::hot(container), |(start, since)| Grant {
                container,
                start,
                startup: now - since.max(waiter.arrived),
            });
            self.actions.push(Action::Grant {
                call: waiter.call,
                grant,
            });
        }
        if self.containers[&container].calls == 0 {
            self.became_idle(key, now);
        }
    }

    pub(super) fn refuse_waiters(
        &mut self,
        key: FunctionKey,
        which: impl RangeBounds<usize>,
        refusal: Refusal,
    ) {
        let refused: Vec<Waiter> = self.function(key).queue.drain(which).collect();
        self.left_queue(key, refused.len());
        self.actions
            .extend(refused.iter().map(|waiter| Action::Refuse {
                call: waiter.call,
                refusal,
            }));
    }

    fn occupy(&mut self, key: ContainerKey, now: Instant) {
        let container = self.container(key);
        container.calls += 1;
        container.served += 1;
        container.frozen = false;
        container.last_used = now;
        let (calls, first) = (container.calls, container.served == 1);
        let Some(owner) = container.function() else {
            return;
        };
        let function = self.function(owner);
        if first {
            function.backoff = Backoff::default();
        }
        if calls == function.policy.concurrency
            && let Some(index) = function.available.iter().rposition(|&other| other == key)
        {
            function.available.remove(index);
        }
        if let Some(grace) = function.retired_at.and(function.policy.grace) {
            self.wake_by(now + grace);
        }
    }

    fn left_queue(&mut self, key: FunctionKey, count: usize) {
        self.waiting_calls -= count;
        if self.functions[&key].queue.is_empty() {
            self.waiting.remove(&key);
        }
    }

    fn reason_to_refuse(&self, key: FunctionKey, now: Instant) -> Option<Refusal> {
        let (function, limits) = (&self.functions[&key], &self.settings.queue);
        let waiting = function.queue.len();
        if !self.settings.total.covers(function.policy.cost) {
            Some(Refusal::NeverFits)
        } else if function.members.is_empty() && function.backoff.pending(now).is_some() {
            Some(Refusal::StartFailed(key))
        } else if waiting >= limits.max_waiting_per_function.max(1)
            // A function's first waiter is always let in, so that others cannot lock it out.
            || (waiting > 0 && self.waiting_calls >= limits.max_waiting)
        {
            Some(Refusal::Busy(Busy::QueueFull))
        } else if limits.non_blocking && !self.has_room_for_one_more(key) {
            Some(Refusal::Busy(Busy::NoRoom))
        } else {
            None
        }
    }

    /// Whether every waiting call, and one more of this function's, could have a slot without
    /// waiting for any call to end.
    fn has_room_for_one_more(&self, key: FunctionKey) -> bool {
        let launches = |of: FunctionKey, extra: usize| {
            let function = &self.functions[&of];
            let demand = (function.queue.len() + extra).div_ceil(function.policy.concurrency);
            demand.saturating_sub(function.starting)
        };
        let cost =
            |of: FunctionKey, extra| self.functions[&of].policy.cost.times(launches(of, extra));
        let others = self.waiting.iter().filter(|&&other| other != key);
        let promised: Tokens = others.map(|&other| cost(other, 0)).sum();
        let held = self
            .containers
            .values()
            .filter(|container| match container.phase {
                Phase::Starting(_) => container
                    .function()
                    .is_some_and(|of| of == key || self.waiting.contains(&of)),
                Phase::Removing => false,
                _ => container.calls > 0,
            });
        let supply = self.settings.total - held.map(|container| container.charge).sum();
        launches(key, 1) <= self.functions[&key].room()
            && cost(key, 1).shortfall(promised, supply) == Tokens::NONE
    }
}

impl Grant {
    fn hot(container: ContainerKey) -> Self {
        Self {
            container,
            start: StartKind::Hot,
            startup: Duration::ZERO,
        }
    }
}
