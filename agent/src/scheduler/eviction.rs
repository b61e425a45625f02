//! Taking tokens back: from containers that nobody is using, and from busy ones between calls.

use std::time::{Duration, Instant};

use super::{ContainerKey, FunctionKey, Owner, Scheduler, Tokens, state::Phase};

/// How long a container must have been unused before a function that already has one may evict
/// it. Without this, two busy functions would take containers from each other between calls.
const COLD_AFTER: Duration = Duration::from_secs(1);
/// How long a function's only container may serve while another function has none. It is a few
/// times the cost of a start, so that a node with room for one still does mostly useful work.
const TURN: Duration = Duration::from_millis(500);

/// Of the functions that eviction could not make room for, the first with the fewest containers.
#[derive(Clone, Copy)]
pub(super) struct Claim {
    pub function: FunctionKey,
    pub shortfall: Tokens,
}

impl Scheduler {
    /// Evicts the least recently used containers for `claimant`, sparing the parked one that it
    /// means to claim, and returns what is still missing. A claimant that is not starving evicts
    /// nothing unless that covers it all.
    pub(super) fn evict(
        &mut self,
        shortfall: Tokens,
        claimant: FunctionKey,
        spared: Option<ContainerKey>,
        starving: bool,
        now: Instant,
    ) -> Tokens {
        let charge = |key: &ContainerKey| self.containers[key].charge;
        let mut victims = Vec::new();
        let mut gained = Tokens::NONE;
        for key in self.candidates(claimant, starving, now) {
            if Some(key) != spared && charge(&key).eases(shortfall - gained) {
                gained += charge(&key);
                victims.push(key);
            }
        }
        if !starving && !gained.covers(shortfall) {
            return shortfall;
        }
        // A large victim can make the small ones before it unnecessary.
        for index in (0..victims.len()).rev() {
            if (gained - charge(&victims[index])).covers(shortfall) {
                gained -= charge(&victims.remove(index));
            }
        }
        for victim in victims {
            if let Owner::Pool(pool) = self.containers[&victim].owner
                && let Some(pool) = self.pools.get_mut(&pool)
            {
                pool.backoff.hold(now + COLD_AFTER);
            }
            self.remove(victim, true);
        }
        shortfall - gained
    }

    /// The containers that may be evicted, least recently used first, and those that make up a
    /// function's minimum last of all.
    fn candidates(&self, claimant: FunctionKey, starving: bool, now: Instant) -> Vec<ContainerKey> {
        let mut ranked = Vec::new();
        for (&key, container) in &self.containers {
            let function = container.function().filter(|&owner| owner != claimant);
            let function = function.and_then(|owner| self.functions.get(&owner));
            let unused = match container.phase {
                Phase::Preparing | Phase::Parked => true,
                Phase::Starting(_) => function.is_some_and(|function| function.queue.is_empty()),
                _ => container.is_idle() && function.is_some(),
            };
            if !unused {
                continue;
            }
            // The most recently used members are the ones that count as the minimum.
            let kept = function.is_some_and(|function| {
                let recency = |key: &ContainerKey| (self.containers[key].last_used, *key);
                let newer = function
                    .members
                    .iter()
                    .filter(|other| recency(other) > recency(&key));
                function.minimum() > 0 && newer.count() < function.minimum()
            });
            let cold = function.is_none() || now - container.last_used >= COLD_AFTER;
            if starving || (cold && !kept) {
                ranked.push((kept, container.last_used, key));
            }
        }
        ranked.sort_unstable();
        ranked.into_iter().map(|(.., key)| key).collect()
    }

    /// Whether a container that has just ended a call must go, for a function that eviction could
    /// not help. This is what keeps a busy function from holding the node for ever.
    pub(super) fn gives_way(&self, key: ContainerKey, owner: FunctionKey, now: Instant) -> bool {
        let Some(claim) = self.claim.filter(|claim| claim.function != owner) else {
            return false;
        };
        let Some(claimant) = self.functions.get(&claim.function) else {
            return false;
        };
        let (container, function) = (&self.containers[&key], &self.functions[&owner]);
        let (theirs, ours) = (claimant.members.len(), function.members.len());
        let fair = match theirs {
            0 => ours > 1 || now - container.since >= TURN,
            _ => {
                ours > (theirs + 1).max(function.minimum())
                    && container.charge.covers(claim.shortfall)
            }
        };
        // Those that are already on their way out get a turn each to finish, before another joins them.
        let patience = TURN * function.closing as u32;
        let overdue = claimant
            .queue
            .front()
            .is_some_and(|waiter| now - waiter.arrived >= patience);
        fair && overdue && container.charge.eases(claim.shortfall)
    }
}
