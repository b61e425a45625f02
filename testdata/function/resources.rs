//! Ways to use things up.

use std::{fs::File, hint::black_box, sync::RwLock, thread, time::Duration};

const CLOCK_THREAD_CPUTIME_ID: i32 = 3;

unsafe extern "C" {
    /// The time is seconds and nanoseconds.
    safe fn clock_gettime(clock: i32, time: &mut [i64; 2]) -> i32;
}

pub fn allocate(mib: u64) -> Vec<u8> {
    black_box(vec![1; (mib << 20) as usize])
}

/// Goes by the thread's CPU clock, so that a busy machine does not change the amount.
pub fn burn(amount: Duration) {
    if amount.is_zero() {
        return;
    }
    let end = cpu_time() + amount;
    while cpu_time() < end {
        black_box((0..10_000u64).map(black_box).sum::<u64>());
    }
}

fn cpu_time() -> Duration {
    let mut time = [0; 2];
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &mut time);
    Duration::new(time[0] as u64, time[1] as u32)
}

pub fn create_files(count: u64) -> usize {
    let create = |number| File::create(format!("/tmp/file-{number}")).ok();
    (0..count).map_while(create).count()
}

pub fn open_files(count: u64) -> usize {
    let open = |_| File::open("/dev/null").ok();
    black_box((0..count).map_while(open).collect::<Vec<_>>()).len()
}

pub fn run_threads(count: u64) -> usize {
    let gate = RwLock::new(());
    thread::scope(|scope| {
        let _closed = gate.write();
        let spawn = |_| {
            let builder = thread::Builder::new().stack_size(64 * 1024);
            builder.spawn_scoped(scope, || drop(gate.read())).ok()
        };
        (0..count).map_while(spawn).count()
    })
}
