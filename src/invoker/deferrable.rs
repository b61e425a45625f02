//! Calls that can wait. When the node turns one away it stays with its source, and has no record.

use agent::{CallEnd, CallError, Placement, Reply, Report, StartError};
use drivers::DriverError;

use super::{Invocation, Invoker, RequestBody, recorder::Recorder};
use crate::model::CallKind;

/// Whether an error that came before any container took the call is about the node, not the call.
pub fn is_refusal(error: &CallError) -> bool {
    matches!(
        error,
        CallError::Busy(_)
            | CallError::Stopped
            | CallError::Start(
                StartError::Engine {
                    cause: DriverError::Unreachable(_),
                    ..
                } | StartError::Pull {
                    cause: DriverError::Unreachable(_),
                    ..
                }
            )
    )
}

impl Invoker {
    /// Like [`Self::call`], but a refusal leaves no record. `on_placed` hears of each container
    /// that takes the call.
    pub async fn call_deferrable(
        &self,
        mut invocation: Invocation<impl RequestBody>,
        on_placed: impl FnMut(&Placement) + Send + 'static,
    ) -> Result<Reply, CallError> {
        let recorder = Recorder::new(self.store.clone(), &mut invocation, CallKind::Async, None);
        let call = agent::Call {
            id: invocation.id.to_string().into(),
            headers: invocation.headers,
            body: invocation.body,
            end: Deferrable {
                recorder,
                on_placed,
            },
        };
        invocation.target.function.call(call).await
    }
}

struct Deferrable<F> {
    recorder: Recorder,
    on_placed: F,
}

impl<F: FnMut(&Placement) + Send + 'static> CallEnd for Deferrable<F> {
    async fn placed(&mut self, placement: &Placement) -> Result<(), String> {
        (self.on_placed)(placement);
        self.recorder.placed(placement).await
    }

    async fn end(self, report: Report) -> Result<(), String> {
        if !self.recorder.was_placed() && report.outcome.as_ref().is_err_and(is_refusal) {
            return Ok(());
        }
        self.recorder.end(report).await
    }
}
