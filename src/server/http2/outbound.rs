//! A reply on its way out. Hyper queues its pieces until the client's window has room, so each piece
//! carries its own charge, and counts against the write timeout until it has been sent.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use agent::budget::{BUDGET, Charge, OverBudget};
use axum::{BoxError, body::Body as AnyBody};
use bytes::{Buf, Bytes};
use http_body::{Body, Frame, SizeHint};

use crate::server::{
    activity::{InFlight, Unsent},
    meter::FRAMES_BEHIND,
};

/// A piece's entry in hyper's queue.
const ENTRY_BYTES: usize = 512;

pub struct ReplyStream {
    body: AnyBody,
    in_flight: InFlight,
    /// For what waits behind the latest piece, between the container and here.
    behind: Charge,
    _request: Charge,
}

pub struct Piece {
    bytes: Bytes,
    unsent: Unsent,
    _charge: Charge,
}

impl ReplyStream {
    pub fn new(body: AnyBody, in_flight: InFlight, request: Charge) -> Self {
        Self {
            body,
            in_flight,
            behind: BUDGET.empty_charge(),
            _request: request,
        }
    }

    fn piece(&mut self, bytes: Bytes) -> Result<Piece, OverBudget> {
        let mut charge = BUDGET.empty_charge();
        charge.grow_reply_to(ENTRY_BYTES + bytes.len())?;
        if !self.body.is_end_stream() {
            let left = self.body.size_hint().upper().unwrap_or(u64::MAX);
            let behind = left.min((FRAMES_BEHIND * bytes.len()) as u64);
            self.behind.grow_reply_to(behind as usize)?;
        }
        Ok(Piece {
            bytes,
            unsent: self.in_flight.activity().unsent(),
            _charge: charge,
        })
    }
}

impl Body for ReplyStream {
    type Data = Piece;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Piece>, BoxError>>> {
        loop {
            let polled = Pin::new(&mut self.body).poll_frame(cx);
            if polled.is_pending() {
                self.behind.shrink_to(0);
            }
            let Some(frame) = ready!(polled).transpose()? else {
                return Poll::Ready(None);
            };
            // Trailers are dropped, as they are with HTTP/1.
            if let Ok(bytes) = frame.into_data() {
                return Poll::Ready(Some(Ok(Frame::data(self.piece(bytes)?))));
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Buf for Piece {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
        self.unsent.note_progress();
    }
}
