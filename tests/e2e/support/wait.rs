//! Bounded waits.

use std::time::Duration;

/// The bound on every wait. It is generous, since a loaded machine must not fail a test.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Awaits `future`, and fails the test if that takes too long.
pub async fn within<T>(what: &str, future: impl IntoFuture<Output = T>) -> T {
    let outcome = tokio::time::timeout(PATIENCE, future).await;
    outcome.unwrap_or_else(|_| panic!("gave up waiting for: {what}"))
}

/// Polls until `probe` finds something: `eventually_some("a record", async || …).await`.
pub async fn eventually_some<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    within(what, async {
        let mut pause = Duration::from_millis(10);
        loop {
            if let Some(found) = probe().await {
                return found;
            }
            tokio::time::sleep(pause).await;
            pause = Duration::from_millis(250).min(pause * 3 / 2);
        }
    })
    .await
}

/// Polls until `holds` is true: `eventually("it is gone", async || …).await`.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    eventually_some(what, async || holds().await.then_some(())).await;
}
