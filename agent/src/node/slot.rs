//! The one way to a container: waiting for a slot, and holding one. Both undo themselves when dropped.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::sync::oneshot;

use super::{Node, chains::Linked, state::Decision};
use crate::{
    Busy, CallError, Code, Function, StartError,
    container::{Hot, packages},
    scheduler::{Admission, CallKey, Finish, Grant, RefusalReason},
    within,
};

pub struct Slot<'a> {
    node: &'a Arc<Node>,
    pub grant: Grant,
    /// `None` in a bare reservation.
    pub hot: Option<Arc<Hot>>,
    /// What the scheduler is told when the slot is dropped.
    pub finish: Finish,
    /// If a container waits for the call.
    pub(super) link: Option<Linked<'a>>,
    /// The slot stays taken until this ends, and is spoiled if it says that the work was not done.
    pub work_left: Option<(Function, BoxFuture<'static, bool>)>,
}

enum Arrival<'a> {
    Decided(Decision),
    Queued(QueuedCall<'a>),
}

struct QueuedCall<'a> {
    function: &'a Function,
    call: CallKey,
    awaits_package: bool,
    /// `None` once the decision has been taken from it.
    decision: Option<oneshot::Receiver<Decision>>,
}

impl<'a> Slot<'a> {
    /// Waits for a slot, and for the function's package if that is still being built. An error
    /// comes with the output of the start that failed, if one did.
    pub fn acquire(
        function: &'a Function,
    ) -> impl Future<Output = Result<Self, (CallError, Vec<u8>)>> {
        Self::wait_for(function, false)
    }

    pub(super) async fn wait_for(
        function: &'a Function,
        even_if_draining: bool,
    ) -> Result<Self, (CallError, Vec<u8>)> {
        let node = function.node();
        let decision = match Arrival::of(function, even_if_draining) {
            Arrival::Decided(decision) => decision,
            // Boxed, so that a warm call does not carry room for it.
            Arrival::Queued(call) => Box::pin(call.wait())
                .await
                .map_err(|error| (error.into(), Vec::new()))?,
        };
        let error = match decision {
            Decision::Granted(grant, hot) => {
                return Ok(Self {
                    node,
                    grant,
                    hot,
                    finish: Finish::Unused,
                    link: None,
                    work_left: None,
                });
            }
            Decision::Refused(_, Some(failure)) => {
                return Err((failure.error.clone().into(), failure.log.clone()));
            }
            Decision::Refused(RefusalReason::Busy(reason), _) => CallError::Busy(reason),
            Decision::Refused(RefusalReason::StartFailed(_), None) => CallError::Stopped,
            Decision::Refused(RefusalReason::NeverFits, _) => CallError::NeverFits {
                needs: function.spec().limits.cost(),
                has: node.read(|state| state.scheduler.total()),
            },
        };
        Err((error, Vec::new()))
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        let (container, finish) = (self.grant.container, self.finish);
        let give_back = move |node: &Arc<Node>, finish| {
            node.update(|state, now| state.scheduler.finish(container, finish, now));
        };
        let Some((function, work)) = self.work_left.take() else {
            return give_back(self.node, finish);
        };
        self.node.runtime.spawn(async move {
            let is_done = work.await;
            give_back(
                function.node(),
                if is_done { finish } else { Finish::Spoiled },
            );
        });
    }
}

impl<'a> Arrival<'a> {
    fn of(function: &'a Function, even_if_draining: bool) -> Self {
        let key = function.key();
        (function.node()).update(|state, now| {
            match state.scheduler.admit(key, even_if_draining, now) {
                Admission::Granted(grant) => Self::Decided(state.granted(grant)),
                Admission::Refused(reason) => Self::Decided(state.refused(reason)),
                Admission::Queued(call) => {
                    let (sender, decision) = oneshot::channel();
                    state.waiters.insert(call, sender);
                    Self::Queued(QueuedCall {
                        function,
                        call,
                        awaits_package: state.scheduler.awaits_package(key),
                        decision: Some(decision),
                    })
                }
            }
        })
    }
}

impl QueuedCall<'_> {
    async fn wait(mut self) -> Result<Decision, StartError> {
        let function = self.function;
        if let Code::Package { package, .. } = &function.spec().code
            && self.awaits_package
        {
            // One waiting call asks on behalf of all, since an answer takes a walk of the files.
            let ask = || packages::await_files(&function.node().host, &**package);
            let lookup = function.first_package_lookup().get_or_try_init(ask);
            let limit = function.node().host.config.pull_timeout;
            let late = |_| packages::not_ready(limit);
            tokio::select! {
                biased;
                decision = self.decision() => return Ok(decision),
                found = within(limit, lookup) => found.map_err(late)??,
            };
            (function.node())
                .update(|state, now| state.scheduler.package_ready(function.key(), now));
        }
        Ok(self.decision().await)
    }

    /// Cancel-safe.
    async fn decision(&mut self) -> Decision {
        let decision = match &mut self.decision {
            Some(receiver) => receiver.await.ok(),
            None => None,
        };
        self.decision = None;
        decision.unwrap_or(Decision::Refused(RefusalReason::Busy(Busy::Draining), None))
    }
}

impl Drop for QueuedCall<'_> {
    fn drop(&mut self) {
        let Some(mut receiver) = self.decision.take() else {
            return;
        };
        // Decisions are sent under the lock, so here the call is either still queued or decided.
        self.function.node().update(|state, now| {
            if state.waiters.remove(&self.call).is_some() {
                state.scheduler.cancel(self.function.key(), self.call, now);
            } else if let Ok(Decision::Granted(grant, _)) = receiver.try_recv() {
                state.scheduler.finish(grant.container, Finish::Unused, now);
            }
        });
    }
}
