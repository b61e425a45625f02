//! A function's pod and a server's are deleted, and a server is killed, while clients call both nodes.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{task::JoinSet, time::sleep};
use tokio_util::sync::CancellationToken;

use crate::{cluster::*, functions::*, support::*};

const CLIENTS_PER_NODE: usize = 2;
const MOST_CALLS_PER_CLIENT: usize = 5_000;
const PAUSE: Duration = Duration::from_millis(50);
/// How many calls in a row must succeed before a node counts as working.
const PROOF_OF_LIFE: usize = 20;

/// Clients of one node. They follow its server from pod to pod, as a Service would.
struct Load {
    api: Arc<Mutex<Api>>,
    /// `None` is a connection that broke.
    statuses: Arc<Mutex<Vec<Option<u16>>>>,
}

impl Load {
    fn start(
        api: Api,
        function: &Function,
        clients: &mut JoinSet<()>,
        stop: &CancellationToken,
    ) -> Self {
        let load = Self {
            api: Arc::new(Mutex::new(api)),
            statuses: Arc::default(),
        };
        for _ in 0..CLIENTS_PER_NODE {
            let (api, statuses) = (load.api.clone(), load.statuses.clone());
            let (function, stop) = (function.clone(), stop.clone());
            clients.spawn(async move {
                for _ in (0..MOST_CALLS_PER_CLIENT).take_while(|_| !stop.is_cancelled()) {
                    let body = unique("body");
                    let call = api.lock().invoke(&function).body(body.clone());
                    let call = Request(call.test("Sleep", 20).0.timeout(Duration::from_secs(20)));
                    let reply = call.try_send().await.ok();
                    assert!((reply.as_ref()).is_none_or(|it| it.status != 200 || it.body == body));
                    statuses.lock().push(reply.map(|it| it.status));
                    sleep(PAUSE).await;
                }
            });
        }
        load
    }

    /// Waits for a run of successes, and returns the failures since this was last asked.
    async fn recover(&self) -> Vec<Option<u16>> {
        let from = self.statuses.lock().len();
        eventually("calls to succeed", async || {
            let statuses = self.statuses.lock();
            let latest = statuses[from..].iter().rev();
            latest.take_while(|it| **it == Some(200)).count() >= PROOF_OF_LIFE
        })
        .await;
        let mut failures = std::mem::take(&mut *self.statuses.lock());
        failures.retain(|status| *status != Some(200));
        failures
    }
}

async fn pods_on(node: &str, function: &Function) -> Vec<String> {
    let pods = pods_of(function).await;
    let here = pods.iter().filter(|pod| pod["spec"]["nodeName"] == node);
    here.map(|pod| name(pod).to_owned()).collect()
}

async fn assert_gone(pods: &[String]) {
    assert!(!pods.is_empty());
    let words = format!(
        "get pods {} --ignore-not-found --output=name",
        pods.join(" ")
    );
    assert_eq!(kubectl(&words).await, "");
}

pub async fn under_load_are_survived(cluster: &Cluster) {
    let (first, second) = cluster.both().await;
    let function = deploy(&first, &first, json!({"max_containers": 2})).await;
    let (mut clients, stop) = (JoinSet::new(), CancellationToken::new());
    let struck = Load::start(first.clone(), &function, &mut clients, &stop);
    let other = deploy(&second, &second, json!({"max_containers": 2})).await;
    let spared = Load::start(second, &other, &mut clients, &stop);
    assert_eq!(struck.recover().await, []);

    let pod = pods_on(NODES[0], &function).await.remove(0);
    kubectl(&format!("delete pod {pod}")).await;
    let failures = struck.recover().await;
    println!("when a function's pod was deleted, calls failed with {failures:?}");
    // Only a call that was in the pod.
    assert!(matches!(failures[..], [] | [Some(502)]), "{failures:?}");
    eventually("its memory to return", async || {
        let containers = first.containers_of(&function).await;
        containers.iter().all(|it| it["id"] != pod)
    })
    .await;

    // Its pod stays, so only the next start's sweep can remove its functions' pods.
    let (_, server) = cluster.server(NODES[0]).await;
    let left = pods_on(NODES[0], &function).await;
    kill(&server).await;
    eventually("the server to start again", async || {
        cluster.server(NODES[0]).await.1["status"]["containerStatuses"][0]["restartCount"] == 1
    })
    .await;
    assert_gone(&left).await;
    let failures = struck.recover().await;
    assert!(failures.iter().all(Option::is_none), "{failures:?}");

    let left = pods_on(NODES[0], &function).await;
    kubectl(&format!("delete pod {}", name(&server))).await;
    assert_gone(&left).await;
    let successor = cluster.api(NODES[0]).await;
    *struck.api.lock() = successor;
    // These clients, unlike a Service, call a server that is stopping. It refuses, and cuts no call.
    let failures = struck.recover().await;
    let is_refusal = |status: &Option<u16>| matches!(status, None | Some(503));
    assert!(failures.iter().all(is_refusal), "{failures:?}");
    cluster.await_service().await;

    assert_eq!(spared.recover().await, []);
    stop.cancel();
    clients.join_all().await;
}

/// Sends SIGKILL to a server on the node that this test runs on.
async fn kill(server: &Value) {
    let id = &server["status"]["containerStatuses"][0]["containerID"];
    let id = id.as_str().unwrap().trim_start_matches("containerd://");
    ctr(&format!("tasks kill --signal=SIGKILL {id}")).await;
}
