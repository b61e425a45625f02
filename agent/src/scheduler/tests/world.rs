//! Carries out the scheduler's actions in simulated time, and checks its promises after each event.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::{
    QueueConfig,
    scheduler::{state::Phase, *},
};

pub const MIB: u64 = 1 << 20;
/// Stands for the deadline that ends any real operation that hangs.
const HANG: Duration = Duration::from_secs(3);

const CPU_PER_CALL: Duration = Duration::from_micros(40);

pub fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub fn memory(mib: u64) -> Tokens {
    Tokens {
        memory_bytes: mib * MIB,
        millicpus: 0,
    }
}

pub fn settings(memory_mib: u64) -> Settings {
    Settings {
        total: Tokens {
            memory_bytes: memory_mib * MIB,
            millicpus: 2000,
        },
        cores: 2,
        queue: QueueConfig {
            max_waiting: 1000,
            max_waiting_per_function: 500,
            timeout: ms(60_000),
            non_blocking: false,
        },
        max_standby: 4,
        max_concurrent_starts: 4,
        freeze_after: Some(ms(50)),
    }
}

pub fn policy(memory_mib: u64) -> Policy {
    Policy {
        cost: memory(memory_mib),
        concurrency: 1,
        min_containers: 0,
        max_containers: usize::MAX,
        idle_timeout: ms(30_000),
        standby: 0,
        pool: None,
        grace: None,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Ran(Grant),
    Refused(Refusal),
    Cancelled,
}

pub struct Call {
    pub function: FunctionKey,
    pub run: Duration,
    pub arrived: Instant,
    pub queued_as: Option<CallKey>,
    /// When it left the queue, and how.
    pub outcome: Option<(Instant, Outcome)>,
    pub ended: bool,
    /// Its caller makes the same call again when this one ends, until then.
    pub repeat_until: Option<Instant>,
}

#[derive(Default)]
struct Container {
    parked: bool,
    released: bool,
    removing: bool,
    calls: usize,
}

enum Event {
    Started(ContainerKey),
    Ready(ContainerKey),
    Failed(ContainerKey),
    Removed(ContainerKey),
    Finished(usize, ContainerKey, Finish),
}

pub struct World {
    pub scheduler: Scheduler,
    pub now: Instant,
    pub rng: StdRng,
    /// The chance that any one operation fails or hangs.
    pub faults: f64,
    /// Functions that never get as far as listening.
    pub broken: BTreeSet<FunctionKey>,
    pub calls: Vec<Call>,
    pub created: usize,
    pub evicted: Vec<ContainerKey>,
    containers: BTreeMap<ContainerKey, Container>,
    queued: BTreeMap<CallKey, usize>,
    /// The latest call of each function to be given a slot.
    last_served: BTreeMap<FunctionKey, usize>,
    events: BTreeMap<(Instant, u64), Event>,
    sequence: u64,
}

impl World {
    pub fn new(settings: Settings, seed: u64) -> Self {
        Self {
            scheduler: Scheduler::new(settings),
            now: Instant::now(),
            rng: StdRng::seed_from_u64(seed),
            faults: 0.0,
            broken: BTreeSet::new(),
            calls: Vec::new(),
            created: 0,
            evicted: Vec::new(),
            containers: BTreeMap::new(),
            queued: BTreeMap::new(),
            last_served: BTreeMap::new(),
            events: BTreeMap::new(),
            sequence: 0,
        }
    }

    /// Tells the scheduler something, and does what it then asks.
    pub fn tell<T>(&mut self, event: impl FnOnce(&mut Scheduler, Instant) -> T) -> T {
        let result = event(&mut self.scheduler, self.now);
        for action in self.scheduler.take_actions().collect::<Vec<_>>() {
            self.carry_out(action);
        }
        self.check_books();
        result
    }

    pub fn register(&mut self, policy: Policy) -> FunctionKey {
        self.tell(|scheduler, now| scheduler.register(policy, now))
    }

    pub fn call(&mut self, function: FunctionKey, run: Duration) -> usize {
        let index = self.calls.len();
        let call = Call {
            function,
            run,
            arrived: self.now,
            queued_as: None,
            outcome: None,
            ended: false,
            repeat_until: None,
        };
        self.calls.push(call);
        match self.scheduler.arrive(function, self.now) {
            Admission::Granted(grant) => self.settle(index, Outcome::Ran(grant)),
            Admission::Refused(refusal) => self.settle(index, Outcome::Refused(refusal)),
            Admission::Queued(key) => {
                self.calls[index].queued_as = Some(key);
                self.queued.insert(key, index);
            }
        }
        self.tell(|_, _| index)
    }

    /// Starts callers that each call again as soon as they are answered.
    pub fn load(
        &mut self,
        function: FunctionKey,
        callers: usize,
        run: Duration,
        lasting: Duration,
    ) {
        for _ in 0..callers {
            let call = self.call(function, run);
            self.calls[call].repeat_until = Some(self.now + lasting);
        }
    }

    pub fn cancel(&mut self, index: usize) {
        let Call {
            function,
            queued_as: Some(key),
            outcome: None,
            ..
        } = self.calls[index]
        else {
            return;
        };
        self.settle(index, Outcome::Cancelled);
        self.tell(|scheduler, now| scheduler.cancel(function, key, now));
    }

    pub fn containers(&self) -> Vec<ContainerKey> {
        self.containers.keys().copied().collect()
    }

    pub fn count(&self, state: ContainerState) -> usize {
        self.scheduler
            .containers()
            .filter(|container| container.state == state)
            .count()
    }

    pub fn outcome(&self, call: usize) -> Option<Outcome> {
        self.calls[call].outcome.map(|(_, outcome)| outcome)
    }

    pub fn pass(&mut self, time: Duration) {
        let end = self.now + time;
        loop {
            let event = self.events.first_key_value().map(|(&(at, _), _)| at);
            let Some(next) = event
                .into_iter()
                .chain(self.scheduler.wake_at())
                .min()
                .filter(|&at| at <= end)
            else {
                break;
            };
            self.now = self.now.max(next);
            match self.events.first_entry().filter(|_| event == Some(next)) {
                Some(entry) => {
                    let event = entry.remove();
                    self.happen(event);
                }
                None => {
                    self.tell(Scheduler::tick);
                    assert!(
                        self.scheduler.wake_at().is_none_or(|at| at > self.now),
                        "the timer spins"
                    );
                }
            }
        }
        self.now = end;
    }

    fn after(&mut self, delay: Duration, event: Event) {
        self.sequence += 1;
        self.events.insert((self.now + delay, self.sequence), event);
    }

    fn fault(&mut self) -> bool {
        self.rng.random_bool(self.faults)
    }

    /// Schedules `event`, or with a fault the container's failure: at once, or after a hang.
    fn attempt(&mut self, container: ContainerKey, delay: Duration, event: Event) {
        match (self.fault(), self.rng.random_bool(0.5)) {
            (false, _) => self.after(delay, event),
            (true, hangs) => self.after(if hangs { HANG } else { delay }, Event::Failed(container)),
        }
    }

    fn carry_out(&mut self, action: Action) {
        match action {
            Action::Create { container, .. } => {
                self.created += 1;
                assert!(
                    self.containers
                        .insert(container, Container::default())
                        .is_none()
                );
                self.attempt(container, ms(200), Event::Started(container));
            }
            Action::Release { container, .. } => {
                let state = self.containers.get_mut(&container).unwrap();
                assert!(
                    !std::mem::replace(&mut state.released, true),
                    "released twice"
                );
                self.initialise(container);
            }
            Action::Freeze(container) => assert_eq!(
                self.containers[&container].calls, 0,
                "froze a busy container"
            ),
            Action::Remove { container, evicted } => {
                let state = self.containers.get_mut(&container).unwrap();
                assert!(
                    !std::mem::replace(&mut state.removing, true),
                    "removed twice"
                );
                assert!(!evicted || state.calls == 0, "evicted a busy container");
                self.evicted.extend(evicted.then_some(container));
                let delay = if self.fault() { HANG } else { ms(100) };
                self.after(delay, Event::Removed(container));
            }
            Action::Grant { call, grant } => self.settle(self.queued[&call], Outcome::Ran(grant)),
            Action::Refuse { call, refusal } => {
                self.settle(self.queued[&call], Outcome::Refused(refusal))
            }
        }
    }

    fn initialise(&mut self, container: ContainerKey) {
        let Container {
            parked: true,
            released: true,
            ..
        } = self.containers[&container]
        else {
            return;
        };
        match self.scheduler.owner(container) {
            Some(Owner::Function(function)) if self.broken.contains(&function) => {
                self.after(ms(5), Event::Failed(container));
            }
            _ => self.attempt(container, ms(5), Event::Ready(container)),
        }
    }

    fn settle(&mut self, index: usize, outcome: Outcome) {
        let call = &mut self.calls[index];
        assert!(
            call.outcome.replace((self.now, outcome)).is_none(),
            "call {index} was answered twice"
        );
        let (function, run) = (call.function, call.run);
        let Outcome::Ran(Grant { container, .. }) = outcome else {
            call.ended = true;
            return;
        };
        assert!(
            self.last_served.insert(function, index) < Some(index),
            "call {index} was overtaken"
        );
        assert_eq!(
            self.scheduler.owner(container),
            Some(Owner::Function(function))
        );
        let state = self.containers.get_mut(&container).unwrap();
        state.calls += 1;
        assert!(state.released && !state.removing);
        assert!(state.calls <= self.scheduler.functions[&function].policy.concurrency);
        let finish = if self.fault() {
            Finish::Spoiled
        } else {
            Finish::Answered {
                run,
                cpu: Some(CPU_PER_CALL),
            }
        };
        self.after(run, Event::Finished(index, container, finish));
    }

    fn happen(&mut self, event: Event) {
        match event {
            Event::Started(container) => {
                self.tell(|scheduler, now| scheduler.set_occupies_engine(container, false, now));
                if let Some(state) = self.containers.get_mut(&container) {
                    state.parked = true;
                    self.initialise(container);
                    self.tell(|scheduler, now| scheduler.parked(container, now));
                }
            }
            Event::Ready(container) => self.tell(|scheduler, now| scheduler.ready(container, now)),
            Event::Failed(container) => {
                self.tell(|scheduler, now| scheduler.failed(container, now))
            }
            Event::Removed(container) => {
                self.containers.remove(&container);
                self.tell(|scheduler, now| scheduler.removed(container, now));
            }
            Event::Finished(index, container, finish) => {
                self.containers
                    .entry(container)
                    .and_modify(|state| state.calls -= 1);
                self.tell(|scheduler, now| scheduler.finish(container, finish, now));
                self.calls[index].ended = true;
                let Call {
                    function,
                    run,
                    repeat_until,
                    ..
                } = self.calls[index];
                if repeat_until > Some(self.now) {
                    let again = self.call(function, run);
                    self.calls[again].repeat_until = repeat_until;
                }
            }
        }
    }

    /// Every container that exists is paid for, nothing else is, and every count is true.
    fn check_books(&self) {
        let scheduler = &self.scheduler;
        assert!(scheduler.containers.keys().eq(self.containers.keys()));
        assert_eq!(
            scheduler.used,
            scheduler
                .containers
                .values()
                .map(|container| container.charge)
                .sum()
        );
        assert!(
            scheduler.settings.total.covers(scheduler.used),
            "more tokens are out than exist"
        );
        let waiting: usize = scheduler
            .functions
            .values()
            .map(|function| function.queue.len())
            .sum();
        assert_eq!(scheduler.waiting_calls, waiting);
        assert!(
            waiting == 0 || scheduler.wake_at().is_some(),
            "calls wait with no timer"
        );
        for (key, function) in &scheduler.functions {
            let phase = |member| scheduler.containers[member].phase;
            let starting = function
                .members
                .iter()
                .filter(|member| matches!(phase(*member), Phase::Starting(_)));
            assert_eq!(function.starting, starting.count());
            assert!(function.members.len() + function.closing <= function.policy.max_containers);
            assert_eq!(scheduler.waiting.contains(key), !function.queue.is_empty());
            assert!(
                function.queue.is_empty() || function.available.is_empty(),
                "a call waits beside a free slot"
            );
        }
        let standbys = scheduler
            .pools
            .values()
            .filter(|pool| pool.standby_of.is_some());
        assert!(
            standbys.map(|pool| pool.members.len()).sum::<usize>()
                <= scheduler.settings.max_standby
        );
    }
}
