//! What the scheduler knows of each function, pool and container.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use super::{CallKey, ContainerKey, FunctionKey, PoolKey, Tokens, pace::Pace};
use crate::StartKind;

/// How a function wants its containers managed.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// What one of its containers is charged.
    pub cost: Tokens,
    pub concurrency: usize,
    pub min_containers: usize,
    pub max_containers: usize,
    pub idle_timeout: Duration,
    /// The size of its own pool, for as long as it is among the recently used.
    pub standby: usize,
    /// A shared pool to claim from instead.
    pub pool: Option<PoolKey>,
    /// How long a call may go on once the function is retired.
    pub grace: Option<Duration>,
}

pub(super) struct Function {
    pub policy: Policy,
    pub pool: Option<PoolKey>,
    pub queue: VecDeque<Waiter>,
    /// Containers that are starting or hot, and still take calls.
    pub members: Vec<ContainerKey>,
    /// How many of the members are starting.
    pub starting: usize,
    /// Hot members with a free slot, the most recently used last.
    pub available: Vec<ContainerKey>,
    /// Containers that are finishing their last calls.
    pub closing: usize,
    /// Its place among the calls, as of when it last lost a container. A function that gave way goes
    /// to the back of the line, however old its backlog.
    pub gave_way_at: CallKey,
    pub pace: Pace,
    pub backoff: Backoff,
    pub last_called: Instant,
    pub retired_at: Option<Instant>,
}

impl Function {
    pub fn new(policy: Policy, now: Instant) -> Self {
        Self {
            policy,
            pool: policy.pool,
            queue: VecDeque::new(),
            members: Vec::new(),
            starting: 0,
            available: Vec::new(),
            closing: 0,
            gave_way_at: CallKey(0),
            pace: Pace::default(),
            backoff: Backoff::default(),
            last_called: now,
            retired_at: None,
        }
    }

    pub fn hot(&self) -> usize {
        self.members.len() - self.starting
    }

    /// If nobody could be served during a start that has now ended, it counts against no deadline.
    pub fn excuse_start(&mut self, began: Instant, now: Instant) {
        if self.hot() == 0 {
            for waiter in &mut self.queue {
                waiter.deadline += now - began.max(waiter.arrived);
            }
        }
    }

    /// How many containers it would take to give every waiting call a slot.
    pub fn demand(&self) -> usize {
        self.queue.len().div_ceil(self.policy.concurrency)
    }

    /// How many more containers `max_containers` allows.
    pub fn room(&self) -> usize {
        self.policy
            .max_containers
            .saturating_sub(self.members.len() + self.closing)
    }

    /// How many containers are kept whether or not they are used.
    pub fn minimum(&self) -> usize {
        if self.retired_at.is_some() {
            0
        } else {
            self.policy.min_containers
        }
    }
}

pub(super) struct Waiter {
    pub call: CallKey,
    pub arrived: Instant,
    pub deadline: Instant,
}

pub(super) struct Pool {
    /// The function whose standby this is. An environment's pool has none.
    pub standby_of: Option<FunctionKey>,
    /// What one parked container is charged.
    pub cost: Tokens,
    pub size: usize,
    /// Containers added to the size because claims found the pool empty, and until when.
    pub extra: Option<(usize, Instant)>,
    /// Preparing or parked, the oldest first.
    pub members: Vec<ContainerKey>,
    pub backoff: Backoff,
}

impl Pool {
    pub fn target(&self) -> usize {
        self.size + self.extra.map_or(0, |(count, _)| count)
    }
}

#[derive(Default)]
pub(super) struct Backoff {
    pub failures: u32,
    until: Option<Instant>,
}

impl Backoff {
    /// Waits `first` after the first failure in a row and twice as long after each further one.
    pub fn fail(&mut self, now: Instant, first: Duration, longest: Duration) {
        self.hold(
            now + first
                .saturating_mul(1 << self.failures.min(16))
                .min(longest),
        );
        self.failures = self.failures.saturating_add(1);
    }

    pub fn hold(&mut self, until: Instant) {
        self.until = self.until.max(Some(until));
    }

    /// When the wait ends, if it has not.
    pub fn pending(&self, now: Instant) -> Option<Instant> {
        self.until.filter(|&until| until > now)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Function(FunctionKey),
    Pool(PoolKey),
}

/// A pool's container goes `Preparing` → `Parked`, and a claim makes either one `Starting`. Then
/// comes `Starting` → `Hot` → `Closing`, and any phase can end in `Removing`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Preparing,
    Parked,
    Starting(StartKind),
    Hot,
    /// Takes no new calls, and is removed when the last one ends.
    Closing,
    Removing,
}

pub(super) struct Container {
    pub owner: Owner,
    pub phase: Phase,
    /// When it began to start, or became hot.
    pub since: Instant,
    pub charge: Tokens,
    /// The engine is creating or starting it.
    pub occupies_engine: bool,
    pub frozen: bool,
    pub calls: usize,
    pub served: u64,
    /// When a call last began or ended in it.
    pub last_used: Instant,
}

impl Container {
    pub fn is_idle(&self) -> bool {
        self.phase == Phase::Hot && self.calls == 0
    }

    pub fn function(&self) -> Option<FunctionKey> {
        match self.owner {
            Owner::Function(function) => Some(function),
            Owner::Pool(_) => None,
        }
    }
}
