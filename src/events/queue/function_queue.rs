//! One function's part of the queue, run by a task that lasts while the function has calls.
//!
//! Each turn is one write: it settles the attempts that have ended and claims the calls that there
//! is room for. So memory does not grow with the backlog, and batches grow with the load.

use std::sync::Arc;

use tokio::{
    sync::mpsc::{self, error::TryRecvError},
    task::JoinSet,
    time::sleep,
};

use super::{AsyncCalls, warn_of};
use crate::{
    catalog::Target,
    events::{
        attempt::{AttemptOutcome, attempt},
        until,
        window::{PAUSE, Window, WindowSlot},
    },
    invoker::{
        Invocation,
        headers::{self, ASYNC_ID, ATTEMPT},
    },
    model::{AsyncCall, Id, Payload, Refusal, Retries, Time},
    store::{Claim, Settlement, StoreError},
};

/// A turn settles no further result once it has this much, which bounds its transaction.
const SETTLED_BYTES: u64 = 4 << 20;

struct FunctionQueue {
    queue: AsyncCalls,
    fn_id: Id,
    /// Gets a message when a call has been queued.
    wakeups: mpsc::Receiver<()>,
    window: Arc<Window>,
    running: JoinSet<Settlement>,
    unsettled: Vec<Settlement>,
    /// When the first queued call is due.
    next_due: Option<Time>,
}

impl AsyncCalls {
    /// Sees to it that the function's queued calls run.
    pub(super) fn wake(&self, fn_id: Id) {
        let limit = self.0.config.concurrency;
        if limit == 0 {
            return;
        }
        let mut functions = self.0.functions.lock();
        let waker = functions.entry(fn_id).or_insert_with(|| {
            let (waker, wakeups) = mpsc::channel(1);
            let queue = FunctionQueue {
                queue: self.clone(),
                fn_id,
                wakeups,
                window: Window::new(limit),
                running: JoinSet::new(),
                unsettled: Vec::new(),
                next_due: None,
            };
            self.0.context.tasks.spawn(queue.run());
            waker
        });
        // If it is full, a wake-up is on its way already.
        let _ = waker.try_send(());
    }

    /// Chosen for each attempt, so that a split divides them as it does other calls.
    fn choose_target(&self, call: &AsyncCall) -> Result<Arc<Target>, Refusal> {
        let catalog = &self.0.context.catalog;
        match call.trigger_id.and_then(|id| catalog.trigger(id).ok()) {
            Some(trigger) if trigger.fn_id == call.fn_id => catalog.trigger_target(&trigger),
            _ => catalog.latest_target(call.fn_id),
        }
    }

    async fn run(
        self,
        mut call: AsyncCall,
        request: Payload,
        latest: Arc<Target>,
        slot: Arc<WindowSlot>,
    ) -> Settlement {
        let (context, config) = (&self.0.context, &self.0.config);
        let target = match call.pinned {
            true if call.revision == latest.revision => Ok(latest),
            true => context.catalog.revision_target(call.fn_id, call.revision),
            false => Ok(self.choose_target(&call).unwrap_or(latest)),
        };
        let target = match target {
            Ok(target) => target,
            Err(refusal) => {
                call.calls.pop();
                call.give_up(refusal.to_string(), Time::now());
                return Settlement { call, result: None };
            }
        };
        call.revision = target.revision;
        let retries = Retries {
            count: (call.retries).unwrap_or_else(|| context.catalog.retries(&target)),
            first_delay: context.retry_delay,
        };
        let Payload { mut headers, body } = request;
        headers::set(&mut headers, ASYNC_ID, call.id);
        headers::set(&mut headers, ATTEMPT, call.attempts.saturating_add(1));
        let invocation = Invocation {
            trigger_id: call.trigger_id,
            ..Invocation::event(call.attempt_id(), target, headers, body).unpack()
        };
        let keep = config.max_result_bytes;
        let outcome = attempt(&context.invoker, invocation, &slot, keep).await;
        let (now, mut result) = (Time::now(), None);
        match outcome {
            AttemptOutcome::Succeeded { reply, truncated } => {
                result = Some(call.succeed(reply, truncated, now))
            }
            AttemptOutcome::Failed(cause) => call.fail(cause, retries, now),
            AttemptOutcome::Final(cause) => call.give_up(cause, now),
            AttemptOutcome::CutShort(cause) => call.retry_at(cause, now.after(PAUSE)),
            AttemptOutcome::Refused(cause) => call.put_back(cause),
        }
        Settlement { call, result }
    }
}

impl FunctionQueue {
    async fn run(mut self) {
        let shared = self.queue.0.clone();
        let context = &shared.context;
        shared.recovered.cancelled().await;
        loop {
            while let Some(ended) = self.running.try_join_next() {
                self.unsettled.extend(ended.ok());
            }
            if self.wakeups.try_recv().is_ok() {
                self.next_due = Some(Time(0));
            }
            // Without a target nothing more is claimed: the function is gone or is another node's,
            // or the server is going.
            let latest = context.catalog.latest_target(self.fn_id).ok();
            let latest =
                latest.filter(|it| it.other_node().is_none() && !context.draining.is_cancelled());
            let due = self.next_due.filter(|_| latest.is_some());
            let is_due = due.is_some_and(|due| due <= Time::now());
            let room = if is_due { self.window.room() } else { 0 };

            if room > 0 || !self.unsettled.is_empty() {
                if let Err(cause) = self.take_turn(latest, room).await {
                    warn_of(&cause, "cannot update the async queue");
                    if context.gives_up_on(&cause) {
                        // The next start finds these calls running, and queues them again.
                        self.unsettled.clear();
                    } else {
                        sleep(PAUSE).await;
                    }
                }
            } else if self.running.is_empty() && due.is_none() {
                if self.retire() {
                    return shared.sweep.notify_one();
                }
            } else {
                drop(latest);
                self.wait(due, is_due).await;
            }
        }
    }

    async fn wait(&mut self, due: Option<Time>, is_due: bool) {
        let work = async {
            match due {
                Some(_) if is_due => drop(self.window.await_room().await),
                Some(due) => sleep(until(due, Time::now())).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            Some(ended) = self.running.join_next() => self.unsettled.extend(ended.ok()),
            Some(()) = self.wakeups.recv() => self.next_due = Some(Time(0)),
            () = self.queue.0.context.draining.cancelled(), if due.is_some() => {}
            () = work => {}
        }
    }

    async fn take_turn(
        &mut self,
        latest: Option<Arc<Target>>,
        room: usize,
    ) -> Result<(), StoreError> {
        let mut bytes = 0;
        let ended = self.unsettled.iter().take_while(|ended| {
            let fits = bytes < SETTLED_BYTES;
            bytes += ended.size();
            fits
        });
        let ended: Vec<_> = ended.cloned().collect();
        let count = ended.len();
        let claim = Claim {
            fn_id: self.fn_id,
            latest_revision: latest.as_ref().map_or(0, |target| target.revision),
            // Results would pile up in memory if calls began faster than they were settled.
            limit: if count < self.unsettled.len() {
                0
            } else {
                room
            },
        };
        let claimed = self.queue.stored().settle_and_claim(ended, claim).await?;
        self.next_due = claimed.next_due;
        self.queue.report_backlog();
        let settled = self.unsettled[..count].iter().map(|ended| &ended.call);
        (self.queue).count_dead_letters(settled.chain(&claimed.unreadable));
        if count > 0 {
            self.unsettled.drain(..count);
            self.queue.0.sweep.notify_one();
        }
        if let Some(latest) = latest {
            for (call, request) in claimed.calls {
                let (queue, slot) = (self.queue.clone(), self.window.enter());
                let attempt = queue.run(call, request, latest.clone(), slot);
                self.running.spawn(attempt);
            }
        }
        Ok(())
    }

    /// Leaves the list of functions, unless a call has just been queued.
    fn retire(&mut self) -> bool {
        let mut functions = self.queue.0.functions.lock();
        let idle = self.wakeups.try_recv() == Err(TryRecvError::Empty);
        if idle {
            functions.remove(&self.fn_id);
        } else {
            self.next_due = Some(Time(0));
        }
        idle
    }
}
