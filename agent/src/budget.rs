//! The one budget for the memory that the server holds on behalf of clients.
//!
//! Whatever buffers a client's bytes holds a [`Charge`] for them. A charge is granted or refused at
//! once and never waited for, so nothing can deadlock on it. The larger it is, the more of the
//! budget it must leave free, so those who hold much never shut out those who need little.

use std::{
    pin::pin,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use bytes::Bytes;
use http_body::Body;
use http_body_util::BodyExt;
use tokio::{sync::Notify, time::sleep};

/// A charge of this size or more must leave half of the budget free, and a smaller one its share of
/// that half.
const LARGE_BYTES: usize = 512 << 10;
/// Once this much has been given back, the allocator is told to return it to the system.
const PURGE_BYTES: usize = 4 << 20;
/// Keeps a busy server from returning pages that it is about to need again.
const PURGE_DELAY: Duration = Duration::from_secs(5);

/// Like the allocator, it belongs to the process.
pub static BUDGET: Budget = Budget::new(usize::MAX);

pub struct Budget {
    limit: AtomicUsize,
    used: AtomicUsize,
    /// Given back since the last purge.
    freed: AtomicUsize,
    purge_is_due: Notify,
}

/// A part of the budget, which is given back when this is dropped.
pub struct Charge {
    budget: &'static Budget,
    bytes: usize,
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("The server has no memory to spare for this request (FN_MAX_CLIENT_MEMORY_BYTES)")]
pub struct OverBudget;

impl Budget {
    pub const fn new(limit: usize) -> Self {
        Self {
            limit: AtomicUsize::new(limit),
            used: AtomicUsize::new(0),
            freed: AtomicUsize::new(0),
            purge_is_due: Notify::const_new(),
        }
    }

    pub fn set_limit(&self, bytes: usize) {
        self.limit.store(bytes, Relaxed);
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// Whether memory that is merely handy to keep should be given back.
    pub fn is_tight(&self) -> bool {
        self.used() > self.limit.load(Relaxed) / 4
    }

    pub fn empty_charge(&'static self) -> Charge {
        Charge {
            budget: self,
            bytes: 0,
        }
    }

    pub fn charge(&'static self, bytes: usize) -> Result<Charge, OverBudget> {
        let mut charge = self.empty_charge();
        charge.grow_to(bytes).map(|()| charge)
    }

    /// Never ends. The allocator returns memory only while it is being used, so a server that fell
    /// idle would keep its peak without `purge`.
    pub async fn return_freed_memory(&self, purge: impl Fn()) {
        loop {
            self.purge_is_due.notified().await;
            sleep(PURGE_DELAY).await;
            self.freed.store(0, Relaxed);
            purge();
        }
    }
}

impl Charge {
    /// Does nothing if the charge is that large already, or if it is refused.
    pub fn grow_to(&mut self, bytes: usize) -> Result<(), OverBudget> {
        self.grow(bytes, bytes.min(LARGE_BYTES))
    }

    /// For a reply, whose work has been done: it gets room that large requests are refused.
    pub fn grow_reply_to(&mut self, bytes: usize) -> Result<(), OverBudget> {
        self.grow(bytes, bytes.min(LARGE_BYTES / 2))
    }

    fn grow(&mut self, bytes: usize, weight: usize) -> Result<(), OverBudget> {
        if bytes <= self.bytes {
            return Ok(());
        }
        let Budget { limit, used, .. } = self.budget;
        let limit = limit.load(Relaxed);
        let ceiling = limit - limit / 2 / LARGE_BYTES * weight;
        let add = |used: usize| {
            let sum = used.checked_add(bytes - self.bytes);
            sum.filter(|&sum| sum <= ceiling)
        };
        used.try_update(Relaxed, Relaxed, add).or(Err(OverBudget))?;
        self.bytes = bytes;
        Ok(())
    }

    pub fn shrink_to(&mut self, bytes: usize) {
        let freed = self.bytes.saturating_sub(bytes);
        if freed == 0 {
            return;
        }
        self.bytes = bytes;
        self.budget.used.fetch_sub(freed, Relaxed);
        if self.budget.freed.fetch_add(freed, Relaxed) + freed >= PURGE_BYTES {
            self.budget.purge_is_due.notify_one();
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Makes the charge last as long as any part of `bytes` does.
    pub fn attach(self, bytes: Bytes) -> Bytes {
        struct Charged(
            Bytes,
            #[expect(dead_code, reason = "it is only held")] Charge,
        );
        impl AsRef<[u8]> for Charged {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }
        Bytes::from_owner(Charged(bytes, self))
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

pub enum ReadError<E> {
    TooLarge,
    OverBudget(OverBudget),
    Body(E),
}

/// Reads a body of up to `limit` bytes into one buffer, which is charged as it grows.
///
/// `BodyExt::collect` keeps every frame, and a frame of one byte pins a whole read buffer.
pub async fn read_whole<B: Body<Data = Bytes>>(
    body: B,
    limit: usize,
) -> Result<(Bytes, Charge), ReadError<B::Error>> {
    let hint = body.size_hint();
    if hint.lower() > limit as u64 {
        return Err(ReadError::TooLarge);
    }
    // Each step leaves a freed buffer behind, so a known length is reached in few.
    let (most, growth) = hint
        .exact()
        .map_or((limit, 4), |length| (length as usize, 16));
    let (mut body, mut whole, mut charge) = (pin!(body), Vec::new(), BUDGET.empty_charge());
    while let Some(frame) = body.frame().await {
        let Ok(data) = frame.map_err(ReadError::Body)?.into_data() else {
            continue;
        };
        let length = whole.len() + data.len();
        if length > limit {
            return Err(ReadError::TooLarge);
        }
        if length > whole.capacity() {
            let capacity = length.max(most.min(growth * length));
            charge.grow_to(capacity).map_err(ReadError::OverBudget)?;
            whole.reserve_exact(capacity - whole.len());
        }
        whole.extend_from_slice(&data);
    }
    Ok((whole.into(), charge))
}

#[cfg(test)]
mod tests {
    use std::iter;

    use super::*;

    const MIB: usize = 1 << 20;

    #[test]
    fn those_who_hold_much_leave_room_for_those_who_need_less() {
        static BUDGET: Budget = Budget::new(64 * MIB);
        let take_all = |bytes| iter::from_fn(|| BUDGET.charge(bytes).ok()).collect::<Vec<_>>();
        let large = take_all(MIB);
        assert_eq!(large.len(), 32);
        let mut reply = BUDGET.empty_charge();
        reply.grow_reply_to(16 * MIB).unwrap();
        assert!(reply.grow_reply_to(17 * MIB).is_err());
        let medium = take_all(128 << 10);
        assert_eq!(medium.len(), 64);
        let small = take_all(16 << 10);
        assert_eq!((small.len(), BUDGET.used()), (448, 63 * MIB));

        drop((large, reply, medium, small));
        assert_eq!(BUDGET.used(), 0);
        assert!(BUDGET.charge(usize::MAX).is_err());
    }
}
