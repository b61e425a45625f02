//! Tells when a container has stopped. The runtime has no events that two clients can both follow, so
//! one question to it, a few times a second, serves all the node's pods.

use std::{collections::HashSet, sync::Arc, time::Duration};

use tokio::{sync::watch, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use super::cri::{ContainerStatus, Cri, EXITED, RUNNING};

const INTERVAL: Duration = Duration::from_millis(250);

pub(super) struct Running {
    cri: Arc<Cri>,
    /// As of the last answer.
    ids: watch::Receiver<HashSet<String>>,
    _task: AbortOnDropHandle<()>,
}

impl Running {
    pub fn follow(cri: Arc<Cri>, namespace: String) -> Self {
        let (sender, ids) = watch::channel(HashSet::new());
        let runtime = cri.clone();
        let task = tokio::spawn(async move {
            loop {
                match runtime.containers(&namespace, None).await {
                    Ok(all) => {
                        let running = all.into_iter().filter(|it| it.state == RUNNING);
                        let now = running.map(|container| container.id).collect();
                        if *sender.borrow() != now {
                            sender.send_replace(now);
                        }
                    }
                    Err(error) => tracing::debug!(%error, "cannot tell which containers run"),
                }
                sleep(INTERVAL).await;
            }
        });
        Self {
            cri,
            ids,
            _task: AbortOnDropHandle::new(task),
        }
    }

    /// Waits through any outage. `None` means that the container has vanished.
    pub async fn end_of(&self, id: &str) -> Option<ContainerStatus> {
        let mut ids = self.ids.clone();
        loop {
            let _ = ids.wait_for(|ids| !ids.contains(id)).await;
            // It may only be newer than the last answer.
            match self.cri.status(id).await {
                Ok(status) if status.as_ref().is_none_or(|it| it.state == EXITED) => return status,
                _ => sleep(INTERVAL).await,
            }
        }
    }
}
