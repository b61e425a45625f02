//! What a connection is waiting for, and when it has waited too long.
//!
//! Requests and socket operations only note the time. One timer for the whole connection looks at
//! those notes, so a busy connection sets no timers.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    time::{Instant, sleep_until},
};

#[derive(Clone, Copy)]
pub struct Patience {
    /// From a request's first byte, or from connecting, to the end of its headers.
    pub head: Duration,
    pub write: Duration,
    pub idle: Duration,
}

pub struct Activity(Mutex<State>);

struct State {
    phase: Phase,
    write_blocked_since: Option<Instant>,
    /// The latest request's body was abandoned, and the client may still be sending it.
    body_abandoned: bool,
}

#[derive(Clone, Copy)]
enum Phase {
    ReadingHead(Instant),
    /// Counts the [`Busy`] guards.
    Serving(usize),
    Idle(Instant),
}

/// Held by a request's body and by its reply. While one exists the connection is not idle.
pub struct Busy(Arc<Activity>);

impl Activity {
    pub fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::new(State {
            phase: Phase::ReadingHead(Instant::now()),
            write_blocked_since: None,
            body_abandoned: false,
        })))
    }

    pub fn busy(self: &Arc<Self>) -> Busy {
        let mut state = self.0.lock();
        state.body_abandoned = false;
        state.phase = match state.phase {
            Phase::Serving(guards) => Phase::Serving(guards + 1),
            _ => Phase::Serving(1),
        };
        Busy(Arc::clone(self))
    }

    pub fn body_abandoned(&self) -> bool {
        self.0.lock().body_abandoned
    }

    /// Ends when the client has kept the connection waiting for too long.
    pub async fn overdue(&self, patience: Patience) {
        // No deadline that is set during a sleep of this length can fall within it.
        let shortest = patience.head.min(patience.write).min(patience.idle);
        loop {
            let now = Instant::now();
            match self.deadline(patience) {
                Some(deadline) if deadline <= now => return,
                Some(deadline) => sleep_until(deadline.min(now + shortest)).await,
                None => sleep_until(now + shortest).await,
            }
        }
    }

    fn deadline(&self, patience: Patience) -> Option<Instant> {
        let state = self.0.lock();
        match (state.write_blocked_since, state.phase) {
            (Some(since), _) => Some(since + patience.write),
            (None, Phase::ReadingHead(since)) => Some(since + patience.head),
            (None, Phase::Idle(since)) => Some(since + patience.idle),
            (None, Phase::Serving(_)) => None,
        }
    }

    fn note_read(&self) {
        let mut state = self.0.lock();
        if let Phase::Idle(_) = state.phase {
            state.phase = Phase::ReadingHead(Instant::now());
        }
    }

    fn note_write<T>(&self, outcome: Poll<T>) -> Poll<T> {
        let mut state = self.0.lock();
        if outcome.is_pending() {
            state.write_blocked_since.get_or_insert_with(Instant::now);
        } else if state.write_blocked_since.take().is_some()
            && let Phase::Idle(since) | Phase::ReadingHead(since) = &mut state.phase
        {
            // The last reply was still being sent.
            *since = Instant::now();
        }
        outcome
    }
}

impl Busy {
    pub fn abandon_body(&self) {
        self.0.0.lock().body_abandoned = true;
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let mut state = self.0.0.lock();
        state.phase = match state.phase {
            Phase::Serving(guards @ 2..) => Phase::Serving(guards - 1),
            _ => Phase::Idle(Instant::now()),
        };
    }
}

/// A socket that reports its progress.
pub struct Watched<'a> {
    pub stream: &'a mut TcpStream,
    pub activity: &'a Activity,
}

impl AsyncRead for Watched<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let outcome = Pin::new(&mut self.stream).poll_read(cx, buffer);
        if outcome.is_ready() {
            self.activity.note_read();
        }
        outcome
    }
}

impl AsyncWrite for Watched<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.activity.note_write(outcome)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut self.stream).poll_write_vectored(cx, slices);
        self.activity.note_write(outcome)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    const PATIENCE: Patience = Patience {
        head: Duration::from_secs(10),
        write: Duration::from_secs(30),
        idle: Duration::from_secs(100),
    };

    /// The second at which a connection is given up, if `client` is all that happens on it.
    async fn overdue_after<T>(client: impl AsyncFnOnce(&Arc<Activity>) -> T) -> u64 {
        let (start, activity) = (Instant::now(), Activity::new());
        let overdue = async {
            activity.overdue(PATIENCE).await;
            start.elapsed().as_secs()
        };
        tokio::join!(overdue, client(&activity)).0
    }

    async fn pass(seconds: u64) {
        sleep(Duration::from_secs(seconds)).await;
    }

    #[tokio::test(start_paused = true)]
    async fn a_long_call_is_not_idleness() {
        let second = overdue_after(async |activity| {
            let (body, _reply) = (activity.busy(), activity.busy());
            drop(body);
            pass(1000).await;
        });
        assert_eq!(second.await, 1100);
    }

    #[tokio::test(start_paused = true)]
    async fn dripping_headers_gains_no_time() {
        let second = overdue_after(async |activity| {
            drop(activity.busy());
            for _ in 0..30 {
                pass(3).await;
                activity.note_read();
            }
        });
        assert_eq!(second.await, 13);
    }

    #[tokio::test(start_paused = true)]
    async fn a_reply_may_be_slow_but_not_stuck() {
        let second = overdue_after(async |activity| {
            let reply = activity.busy();
            for _ in 0..10 {
                let _ = activity.note_write(Poll::Ready(()));
                let _ = activity.note_write(Poll::<()>::Pending);
                pass(25).await;
            }
            reply
        });
        assert_eq!(second.await, 9 * 25 + 30);
    }
}
