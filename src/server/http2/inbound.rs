//! Charges the budget for the frames of requests' bodies that have arrived and not been read.
//!
//! Windows bound only the bytes in those frames. Each frame also costs an entry in a queue, and keeps
//! alive the buffer that it was read into, so frames are counted as they come off the wire.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
};

use agent::budget::{BUDGET, Charge, OverBudget};
use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// What a client sends before its first frame.
const PREFACE_BYTES: usize = 24;
/// A length of three bytes, the type, flags and the stream's number.
const HEADER_BYTES: usize = 9;
const DATA: u8 = 0;
/// A frame's entry in the queue.
const ENTRY_BYTES: usize = 256;
/// The most that one frame can keep alive.
const READ_BUFFER_BYTES: usize = 32 << 10;

#[derive(Clone)]
pub struct Inbound(Arc<Mutex<Unread>>);

struct Unread {
    charge: Charge,
    frames: usize,
    open_bodies: usize,
}

impl Inbound {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Unread {
            charge: BUDGET.empty_charge(),
            frames: 0,
            open_bodies: 0,
        })))
    }

    pub fn watch<S>(&self, stream: S) -> Scanned<S> {
        Scanned {
            stream,
            scanner: Scanner::new(),
            inbound: self.clone(),
        }
    }

    /// Every request that has been read now has its [`Counted`]. So if there is none, whatever is
    /// still charged was thrown away unread.
    pub fn note_requests_begun(&self) {
        let mut unread = self.0.lock();
        if unread.open_bodies == 0 {
            unread.frames = 0;
            unread.charge.shrink_to(0);
        }
    }

    fn note_arrived(&self, Found { frames, bytes }: Found) -> Result<(), OverBudget> {
        let unread = &mut *self.0.lock();
        unread.frames += frames;
        unread.charge.grow_to(unread.charge.bytes() + bytes)
    }

    fn note_frame_read(&self) {
        let unread = &mut *self.0.lock();
        let bytes = unread.charge.bytes();
        let average = bytes / unread.frames.max(1);
        unread.charge.shrink_to(bytes - average);
        unread.frames = unread.frames.saturating_sub(1);
    }
}

/// Finds the frames of bodies in a connection's bytes. It checks nothing, since hyper does.
struct Scanner {
    /// The bytes before the next frame's header.
    to_skip: usize,
    header: [u8; HEADER_BYTES],
    filled: usize,
    /// The bytes since the last frame of a body, which may share a buffer with the next.
    between: usize,
}

#[derive(Debug, Default, PartialEq)]
struct Found {
    frames: usize,
    /// The memory that they may hold.
    bytes: usize,
}

impl Scanner {
    fn new() -> Self {
        Self {
            to_skip: PREFACE_BYTES,
            header: [0; HEADER_BYTES],
            filled: 0,
            between: 0,
        }
    }

    fn scan(&mut self, mut bytes: &[u8]) -> Found {
        let mut found = Found::default();
        loop {
            let skipped = self.to_skip.min(bytes.len());
            self.to_skip -= skipped;
            let Some((&byte, rest)) = bytes[skipped..].split_first() else {
                return found;
            };
            bytes = rest;
            self.header[self.filled] = byte;
            self.filled = (self.filled + 1) % HEADER_BYTES;
            if self.filled > 0 {
                continue;
            }
            let [high, middle, low, kind, ..] = self.header;
            self.to_skip = u32::from_be_bytes([0, high, middle, low]) as usize;
            self.between = READ_BUFFER_BYTES.min(self.between + HEADER_BYTES + self.to_skip);
            if kind == DATA && self.to_skip > 0 {
                found.frames += 1;
                found.bytes += ENTRY_BYTES + std::mem::take(&mut self.between);
            }
        }
    }
}

/// The stream as hyper sees it. It fails when the budget cannot cover what it has read.
pub struct Scanned<S> {
    stream: S,
    scanner: Scanner,
    inbound: Inbound,
}

impl<S: AsyncRead + Unpin> AsyncRead for Scanned<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        let found = self.scanner.scan(&buffer.filled()[before..]);
        Poll::Ready(self.inbound.note_arrived(found).map_err(io::Error::other))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Scanned<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

/// A request's body, which gives back the charge for each frame as it is read.
pub struct Counted {
    body: Incoming,
    /// Absent once the body has ended.
    inbound: Option<Inbound>,
}

impl Counted {
    pub fn new(body: Incoming, inbound: &Inbound) -> Self {
        let inbound = (!body.is_end_stream()).then(|| {
            inbound.0.lock().open_bodies += 1;
            inbound.clone()
        });
        Self { body, inbound }
    }

    fn note_ended(&mut self) {
        if let Some(inbound) = self.inbound.take() {
            inbound.0.lock().open_bodies -= 1;
        }
    }
}

impl Body for Counted {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let next = ready!(Pin::new(&mut self.body).poll_frame(cx));
        if let (Some(Ok(frame)), Some(inbound)) = (&next, &self.inbound)
            && frame.data_ref().is_some_and(|data| !data.is_empty())
        {
            inbound.note_frame_read();
        }
        if !matches!(next, Some(Ok(_))) || self.body.is_end_stream() {
            self.note_ended();
        }
        Poll::Ready(next)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        // What has arrived is given back now, since the connection may always have another body.
        let mut cx = Context::from_waker(Waker::noop());
        while self.inbound.is_some() && Pin::new(&mut *self).poll_frame(&mut cx).is_ready() {}
        self.note_ended();
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    const PING: u8 = 6;

    fn wire(frames: &[(u8, usize)]) -> Vec<u8> {
        let mut bytes = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec();
        for &(kind, length) in frames {
            bytes.extend(&(length as u32).to_be_bytes()[1..]);
            bytes.extend([kind, 0, 0, 0, 0, 1]);
            bytes.extend(vec![0; length]);
        }
        bytes
    }

    #[test]
    fn a_tiny_frame_costs_its_entry_and_the_buffer_that_it_keeps() {
        let found = Scanner::new().scan(&wire(&[(DATA, 1), (PING, 991), (DATA, 1), (DATA, 0)]));
        let bytes = 2 * (ENTRY_BYTES + 10) + 1000;
        assert_eq!(found, Found { frames: 2, bytes });
    }

    #[test]
    fn frames_are_found_wherever_reads_end_and_noise_does_no_harm() {
        let mut random = StdRng::seed_from_u64(13);
        for _ in 0..500 {
            let frames: Vec<_> = (0..20)
                .map(|_| (random.random_range(0..3), random.random_range(0..300)))
                .collect();
            let expected = frames.iter().filter(|it| it.0 == DATA && it.1 > 0).count();
            let (bytes, mut scanner) = (wire(&frames), Scanner::new());
            let reads = bytes.chunks(random.random_range(1..40));
            let found: usize = reads.map(|read| scanner.scan(read).frames).sum();
            assert_eq!(found, expected);

            let noise: Vec<u8> = (0..200).map(|_| random.random_range(0..=255)).collect();
            let found = scanner.scan(&noise);
            assert!(found.bytes <= found.frames * (ENTRY_BYTES + READ_BUFFER_BYTES));
        }
    }
}
