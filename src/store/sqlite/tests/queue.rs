//! The queue's rows, when they are spoilt.

use super::*;
use crate::{
    model::{Amount, AsyncCall, AsyncState, Payload, QueueBounds},
    store::{AsyncFilter, Claim, Claimed, Queue, QueueError, Settlement},
};

const BOUNDS: QueueBounds = QueueBounds {
    capacity: Amount {
        calls: 3,
        bytes: 100,
    },
    calls_per_function: 3,
};

fn payload(body: &'static str) -> Payload {
    Payload {
        body: body.into(),
        ..Payload::default()
    }
}

async fn submit(queue: &dyn Queue, key: &str) -> Result<Id, QueueError> {
    let call = AsyncCall {
        idempotency_key: Some(key.into()),
        ..AsyncCall::new(Id::generate(), app(), function(), 1)
    };
    queue.submit(call, payload("request"), BOUNDS).await
}

async fn turn(queue: &dyn Queue, ended: Vec<Settlement>, limit: usize) -> Claimed {
    let claim = Claim {
        fn_id: function(),
        latest_revision: 2,
        limit,
    };
    queue.settle_and_claim(ended, claim).await.unwrap()
}

#[tokio::test]
async fn a_bad_row_holds_up_no_other_call() {
    let columns = "id app_id pinned revision state at attempts error truncated bytes trigger_id";
    let spoilers = columns
        .split(' ')
        .map(|column| format!("UPDATE async_calls SET {column} = x'ff'"));
    for spoil in spoilers.chain(["DELETE FROM async_payloads".into()]) {
        let (_directory, store) = open();
        let queue: &dyn Queue = &*store;
        let bad = submit(queue, "bad").await.unwrap();
        execute(&store, &spoil).await.unwrap();
        let good = submit(queue, "good").await.unwrap();

        let claimed = turn(queue, Vec::new(), 9).await;
        let ids: Vec<_> = claimed.calls.iter().map(|(call, _)| call.id).collect();
        assert_eq!((ids, claimed.next_due), (vec![good], None), "{spoil}");
        for call in queue.list(AsyncFilter::default(), 9).await.unwrap() {
            if call.id == bad {
                assert_eq!(call.state, AsyncState::Dead, "{spoil}");
                assert!(call.error.unwrap().contains("table async_"), "{spoil}");
            }
        }
        queue.recover(Duration::ZERO).await.unwrap();
        queue.pinned_revisions(function()).await.unwrap();
        queue
            .trim(AsyncState::Dead, Time(0), BOUNDS.capacity)
            .await
            .unwrap();
        queue.forget_function(function()).await.unwrap();
        assert_eq!(count(&store, "async_calls").await, 0, "{spoil}");
    }
}
