//! Thousands of random schedules. The world checks the books after every event; these check the end.

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::world::*;
use crate::scheduler::*;

const SCHEDULES: u64 = 2000;
const STEPS: usize = 40;

#[test]
fn no_schedule_leaks_a_token_or_strands_a_call() {
    for seed in 0..SCHEDULES {
        let outcome = std::panic::catch_unwind(|| run_schedule(seed));
        assert!(outcome.is_ok(), "the schedule with seed {seed} failed");
    }
}

fn run_schedule(seed: u64) {
    let mut rng = StdRng::seed_from_u64(seed);
    let mut settings = settings(*[128, 256, 300, 1024].choose(&mut rng).unwrap());
    settings.queue.timeout = ms(1000);
    settings.queue.max_waiting = rng.random_range(4..40);
    settings.queue.max_waiting_per_function = rng.random_range(1..20);
    settings.queue.non_blocking = rng.random_bool(0.2);
    settings.max_standby = rng.random_range(0..4);
    settings.max_concurrent_starts = rng.random_range(1..5);
    let mut world = World::new(settings, seed);
    world.faults = *[0.0, 0.05, 0.3].choose(&mut rng).unwrap();
    let pool =
        world.tell(|scheduler, now| scheduler.add_pool(rng.random_range(0..3), memory(64), now));
    let mut functions: Vec<FunctionKey> =
        (0..3).map(|_| deploy(&mut world, &mut rng, pool)).collect();
    let mut everything = functions.clone();

    for _ in 0..STEPS {
        let which = rng.random_range(0..functions.len());
        match rng.random_range(0..12) {
            0..5 => {
                let run = ms(*[0, 1, 30, 400, 1500].choose(&mut rng).unwrap());
                for _ in 0..*[1, 1, 2, 8].choose(&mut rng).unwrap() {
                    world.call(functions[which], run);
                }
            }
            5 if !world.calls.is_empty() => world.cancel(rng.random_range(0..world.calls.len())),
            6 => {
                world.tell(|scheduler, now| scheduler.retire(functions[which], now));
                // A call that resolved the old version just before the update.
                world.call(functions[which], ms(20));
                functions[which] = deploy(&mut world, &mut rng, pool);
                everything.push(functions[which]);
            }
            7 if world.faults > 0.0 => match world.containers().choose(&mut rng) {
                Some(&container) if rng.random() => {
                    world.tell(|scheduler, now| scheduler.failed(container, now))
                }
                Some(&container) => world.tell(|scheduler, now| scheduler.lost(container, now)),
                None => {}
            },
            8 => world
                .tell(|scheduler, now| scheduler.resize_pool(pool, rng.random_range(0..3), now)),
            _ => world.pass(ms(*[1, 20, 300].choose(&mut rng).unwrap())),
        }
    }
    if rng.random_bool(0.2) {
        world.tell(|scheduler, _| scheduler.stop());
    }
    world.pass(ms(30_000));
    assert!(
        world.calls.iter().all(|call| call.ended),
        "a call still waits"
    );

    if !world.scheduler.is_draining() {
        an_idle_node_takes_any_call_that_fits(&mut world);
    }
    for function in everything {
        world.tell(|scheduler, now| scheduler.unregister(function, now));
    }
    world.tell(|scheduler, _| scheduler.remove_pool(pool));
    world.pass(ms(40_000));
    assert_eq!(
        (world.containers(), world.scheduler.used()),
        (vec![], Tokens::NONE)
    );
    assert_eq!(
        world.scheduler.wake_at(),
        None,
        "an empty node keeps a timer running"
    );
}

/// Whatever pools and minimums hold, a function that needs the whole node gets it.
fn an_idle_node_takes_any_call_that_fits(world: &mut World) {
    world.faults = 0.0;
    world.pass(ms(4000));
    let function = world.register(Policy {
        cost: world.scheduler.total(),
        ..policy(0)
    });
    let call = world.call(function, ms(1));
    world.pass(ms(2000));
    let outcome = world.outcome(call);
    assert!(matches!(outcome, Some(Outcome::Ran(_))), "{outcome:?}");
    world.tell(|scheduler, now| scheduler.unregister(function, now));
}

fn deploy(world: &mut World, rng: &mut StdRng, pool: PoolKey) -> FunctionKey {
    let mut policy = policy(*[32, 64, 128, 256].choose(rng).unwrap());
    policy.cost.millicpus = *[0, 0, 500, 1500].choose(rng).unwrap();
    policy.concurrency = *[1, 1, 3].choose(rng).unwrap();
    policy.max_containers = *[1, 2, usize::MAX].choose(rng).unwrap();
    policy.min_containers = rng.random_bool(0.2).into();
    policy.idle_timeout = ms(*[100, 2000].choose(rng).unwrap());
    policy.grace = rng.random_bool(0.2).then_some(ms(500));
    match rng.random_range(0..3) {
        0 => policy.pool = Some(pool),
        _ => policy.standby = rng.random_range(0..3),
    }
    let function = world.register(policy);
    if rng.random_bool(0.1) {
        world.broken.insert(function);
    }
    function
}
