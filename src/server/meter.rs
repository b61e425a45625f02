//! Charges the budget for what hyper buffers on one HTTP/1 connection.
//!
//! Hyper does not say how large its buffers are, so they are reckoned from the bytes that pass. It
//! sizes its read buffer by the reads that it sees, and keeps it for as long as the connection.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll, Waker, ready},
};

use agent::budget::{BUDGET, Charge, OverBudget};
use http::HeaderMap;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

/// The connection's task, the request that it serves, and hyper's buffer for replies' heads.
const TASK_BYTES: usize = 24 << 10;
/// The bounds of one read. Each is a byte short of the size that would make hyper double its buffer.
const FIRST_WINDOW: usize = (4 << 10) - 1;
const LARGEST_WINDOW: usize = (64 << 10) - 1;
/// With this much of a reply unsent, no more of it is taken from its source.
const MOST_UNSENT: usize = 64 << 10;
/// The frames of a streamed reply that wait between the container and the connection.
pub const FRAMES_BEHIND: usize = 4;

pub struct Meter(Mutex<Usage>);

struct Usage {
    /// For the task and the read buffer.
    reading: Charge,
    /// For a reply, from when the client falls behind until it has caught up.
    writing: Charge,
    window: usize,
    /// Read since hyper last handed over a head, or a frame that its reader does not keep.
    held: usize,
    unsent: usize,
    /// Of a streamed reply, what waits behind `unsent`.
    behind: usize,
    awaiting_flush: Option<Waker>,
    refused: bool,
    /// Hyper's buffer for replies' heads does not shrink either.
    sent_large_head: bool,
}

/// A body needs three windows: one being read, one on its way, and one in use. A head's buffer
/// doubles as it fills.
const fn reading_bytes(window: usize, held: usize) -> usize {
    let more = held.saturating_sub(2 * window);
    TASK_BYTES + 3 * window + 2 * more
}

const LEAST_BYTES: usize = reading_bytes(FIRST_WINDOW, 0);

pub fn header_bytes(headers: &HeaderMap) -> usize {
    let each = headers
        .iter()
        .map(|(name, value)| name.as_str().len() + value.len());
    each.sum()
}

impl Meter {
    pub fn new() -> Result<Self, OverBudget> {
        Ok(Self(Mutex::new(Usage {
            reading: BUDGET.charge(LEAST_BYTES)?,
            writing: BUDGET.empty_charge(),
            window: FIRST_WINDOW,
            held: 0,
            unsent: 0,
            behind: 0,
            awaiting_flush: None,
            refused: false,
            sent_large_head: false,
        })))
    }

    /// What has been read is no longer in hyper's buffer.
    pub fn note_handed_over(&self) {
        self.0.lock().held = 0;
    }

    /// Whether a read has failed for want of memory.
    pub fn was_refused(&self) -> bool {
        self.0.lock().refused
    }

    /// Says whether the connection should close after this reply, which alone frees its buffers.
    pub fn note_reply_head(&self, bytes: usize) -> bool {
        let mut usage = self.0.lock();
        usage.unsent += bytes;
        usage.sent_large_head |= bytes > LEAST_BYTES;
        usage.sent_large_head || (usage.reading.bytes() > 2 * LEAST_BYTES && BUDGET.is_tight())
    }

    pub fn note_reply_frame(&self, bytes: usize, is_last: bool) {
        let mut usage = self.0.lock();
        usage.unsent += bytes;
        usage.behind = if is_last { 0 } else { FRAMES_BEHIND * bytes };
    }

    pub fn poll_wants_frame(&self, cx: &Context<'_>) -> Poll<()> {
        let mut usage = self.0.lock();
        if usage.unsent < MOST_UNSENT {
            return Poll::Ready(());
        }
        usage.awaiting_flush = Some(cx.waker().clone());
        Poll::Pending
    }

    /// Hyper and its buffers are gone.
    pub fn note_closed(&self) {
        let mut usage = self.0.lock();
        usage.reading.shrink_to(TASK_BYTES);
        usage.writing.shrink_to(0);
    }

    fn note_read(&self, bytes: usize) -> Result<(), OverBudget> {
        let usage = &mut *self.0.lock();
        usage.held += bytes;
        // Without room for larger reads, a body still streams.
        let wider = LARGEST_WINDOW.min(2 * usage.window + 1);
        if bytes == usage.window && usage.reading.grow_to(reading_bytes(wider, 0)).is_ok() {
            usage.window = wider;
        }
        let needed = reading_bytes(usage.window, usage.held);
        let grown = usage.reading.grow_to(needed);
        usage.refused |= grown.is_err();
        grown
    }

    fn note_write<T>(&self, outcome: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        if outcome.is_pending() {
            let mut usage = self.0.lock();
            let waiting = usage.unsent + usage.behind;
            (usage.writing.grow_reply_to(waiting)).map_err(io::Error::other)?;
        }
        outcome
    }

    fn note_flushed(&self) {
        let mut usage = self.0.lock();
        usage.unsent = 0;
        usage.writing.shrink_to(0);
        if let Some(waker) = usage.awaiting_flush.take() {
            waker.wake();
        }
    }
}

/// The stream as hyper sees it, inside any TLS. It fails when the budget cannot cover it.
pub struct Metered<'a, S> {
    pub stream: &'a mut S,
    pub meter: &'a Meter,
}

impl<S: AsyncRead + Unpin> AsyncRead for Metered<'_, S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (before, window) = (buffer.filled().len(), self.meter.0.lock().window);
        ready!(Pin::new(&mut self.stream.take(window as u64)).poll_read(cx, buffer))?;
        let noted = self.meter.note_read(buffer.filled().len() - before);
        Poll::Ready(noted.map_err(io::Error::other))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Metered<'_, S> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut self.stream).poll_write_vectored(cx, slices);
        self.meter.note_write(outcome)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// Hyper calls this only once it has written all that it holds.
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let outcome = Pin::new(&mut self.stream).poll_flush(cx);
        ready!(self.meter.note_write(outcome))?;
        self.meter.note_flushed();
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
