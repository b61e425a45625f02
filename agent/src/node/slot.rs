//! Waiting for a slot in a container, and holding one. Both undo themselves when dropped.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::{Node, state::Answer};
use crate::{
    Busy, CallError, Function,
    container::Hot,
    scheduler::{Admission, CallKey, Finish, Grant, Refusal},
};

pub struct Slot<'a> {
    node: &'a Arc<Node>,
    pub grant: Grant,
    /// `None` in a bare reservation.
    pub hot: Option<Arc<Hot>>,
    /// What the scheduler is told when the slot is dropped.
    pub finish: Finish,
}

struct Ticket<'a> {
    function: &'a Function,
    call: CallKey,
    /// `None` once the answer has been taken.
    answer: Option<oneshot::Receiver<Answer>>,
}

impl<'a> Slot<'a> {
    /// Waits for a slot. An error comes with the output of the start that failed, if one did.
    pub async fn acquire(function: &'a Function) -> Result<Self, (CallError, Vec<u8>)> {
        let node = function.node();
        let admitted =
            node.update(
                |state, now| match state.scheduler.arrive(function.key(), now) {
                    Admission::Granted(grant) => Ok(state.granted(grant)),
                    Admission::Refused(refusal) => Ok(state.refused(refusal)),
                    Admission::Queued(call) => {
                        let (sender, answer) = oneshot::channel();
                        state.waiters.insert(call, sender);
                        Err(Ticket {
                            function,
                            call,
                            answer: Some(answer),
                        })
                    }
                },
            );
        let answer = match admitted {
            Ok(answer) => answer,
            Err(ticket) => ticket.wait().await,
        };
        let error = match answer {
            Answer::Granted(grant, hot) => {
                return Ok(Self {
                    node,
                    grant,
                    hot,
                    finish: Finish::Unused,
                });
            }
            Answer::Refused(_, Some(failure)) => {
                return Err((failure.error.clone().into(), failure.log.clone()));
            }
            Answer::Refused(Refusal::Busy(reason), _) => CallError::Busy(reason),
            Answer::Refused(Refusal::StartFailed(_), None) => CallError::Stopped,
            Answer::Refused(Refusal::NeverFits, _) => CallError::NeverFits {
                needs: function.spec().limits.cost(),
                has: node.read(|state| state.scheduler.total()),
            },
        };
        Err((error, Vec::new()))
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        self.node.update(|state, now| {
            state
                .scheduler
                .finish(self.grant.container, self.finish, now)
        });
    }
}

impl Ticket<'_> {
    async fn wait(mut self) -> Answer {
        let answer = match &mut self.answer {
            Some(receiver) => receiver.await.ok(),
            None => None,
        };
        self.answer = None;
        answer.unwrap_or(Answer::Refused(Refusal::Busy(Busy::Draining), None))
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        let Some(mut receiver) = self.answer.take() else {
            return;
        };
        // Answers are sent under the lock, so here the call is either still queued or answered.
        self.function.node().update(|state, now| {
            if state.waiters.remove(&self.call).is_some() {
                state.scheduler.cancel(self.function.key(), self.call, now);
            } else if let Ok(Answer::Granted(grant, _)) = receiver.try_recv() {
                state.scheduler.finish(grant.container, Finish::Unused, now);
            }
        });
    }
}
