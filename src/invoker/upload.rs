//! A request body that says when it has all been read. A client stops sending once it is answered.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use http_body::{Body, Frame, SizeHint};
use tokio::sync::oneshot;

pub struct Upload<B> {
    body: B,
    complete: Option<oneshot::Sender<()>>,
}

impl<B: Body> Upload<B> {
    /// The receiver fails if the body is dropped before its end.
    pub fn new(body: B) -> (Self, oneshot::Receiver<()>) {
        let (complete, receiver) = oneshot::channel();
        (
            Self {
                body,
                complete: Some(complete),
            },
            receiver,
        )
    }
}

impl<B: Body + Unpin> Body for Upload<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        let ended = frame
            .as_ref()
            .is_none_or(|frame| frame.is_ok() && self.body.is_end_stream());
        if let Some(complete) = self.complete.take_if(|_| ended) {
            let _ = complete.send(());
        }
        Poll::Ready(frame)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
