//! Three nodes behind real HAProxy, on the configuration that is shipped, and light load on them.

// The chaos tests include this module too, and each program uses a part of it.
#![allow(dead_code)]

use std::{collections::BTreeMap, fs, sync::Arc, time::Duration};

use http::Method;
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::{
    process::{Child, Command},
    task::JoinSet,
    time::sleep,
};

use crate::support::*;

const NODE_MIB: u64 = 256;
pub const CLIENTS: usize = 2;
const MAX_CALLS_PER_CLIENT: usize = 5000;
const PAUSE: Duration = Duration::from_millis(40);

pub struct Cluster {
    pub nodes: Vec<Server>,
    pub balancer: Api,
    pub management: Api,
    _haproxy: Child,
    _apps: TempDir,
}

impl Cluster {
    /// The app `shop` has `echo`, with a trigger, and `hog`, which needs a whole node.
    pub async fn start(settings: Builder) -> Self {
        let apps = write_apps().await;
        let address = format!("127.0.0.1:{}", free_port());
        let mut haproxy = Command::new(tool("haproxy").await);
        haproxy.env("BALANCER_ADDRESS", &address);
        let management = format!("127.0.0.1:{}", free_port());
        haproxy.env("MANAGEMENT_ADDRESS", &management);
        let mut nodes = Vec::new();
        for number in 1..=3 {
            let node = (settings.clone())
                .env("FN_PORT", free_port())
                .env("FN_APPLY", apps.path().display())
                .env("FN_ENABLE_NB_RESOURCE_TRACKER", true)
                .env("FN_MAX_TOTAL_MEMORY_BYTES", NODE_MIB * MIB)
                .env("FN_SHUTDOWN_DELAY", "8s")
                .env("FN_SHUTDOWN_TIMEOUT", "80s");
            let node = node.start().await;
            node.get("/status").await.expect(200);
            haproxy.env(format!("NODE{number}_ADDRESS"), node.address());
            nodes.push(node);
        }
        haproxy.args(["-db", "-f", "deploy/haproxy.cfg"]);
        haproxy.current_dir(repository()).kill_on_drop(true);
        let cluster = Self {
            nodes,
            balancer: Api::at(&format!("http://{address}"), None),
            management: Api::at(&format!("http://{management}"), None),
            _haproxy: haproxy.spawn().unwrap(),
            _apps: apps,
        };
        eventually("the balancer to be ready", async || {
            let reply = cluster.balancer.get("/status").try_send().await;
            reply.is_ok_and(|reply| reply.status == 200)
        })
        .await;
        cluster
    }

    /// How often each line is in the logs of all nodes' calls.
    pub async fn logged(&self) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        for node in &self.nodes {
            for call in node.list("/v2/calls").await {
                let path = format!("/v2/calls/{}/log", call["id"].as_str().unwrap());
                let log = node.get(&path).await.json();
                for line in log["log"].as_str().unwrap_or_default().lines() {
                    *counts.entry(line.to_owned()).or_default() += 1;
                }
            }
        }
        counts
    }
}

async fn write_apps() -> TempDir {
    let apps = TempDir::new().unwrap();
    let image = test_image().await;
    let triggers = "triggers: [{name: echo, type: http, source: /echo}]";
    let common = format!("image: {image}\nstandby: 0\ntimeout: 200\n");
    for (path, text) in [
        ("app.yaml", "name: shop".to_owned()),
        (
            "echo/func.yaml",
            format!("name: echo\nmemory: 64\n{common}{triggers}"),
        ),
        (
            "hog/func.yaml",
            format!("name: hog\nmemory: {NODE_MIB}\n{common}"),
        ),
    ] {
        let path = apps.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    apps
}

/// A call to `echo` that logs `mark` if it runs.
pub fn marked(api: &Api, mark: &str) -> Request {
    let request = api.anonymous(Method::POST, "/invoke/shop/echo");
    request.test("Log", mark).body(mark.to_owned())
}

/// The index of the node that answered.
pub fn node_of(reply: &Reply) -> usize {
    let name = reply.header("fn-node").expect("a node answered");
    name.strip_prefix("node").unwrap().parse::<usize>().unwrap() - 1
}

/// Marked calls, until it is dropped.
pub struct Load {
    replies: Arc<Mutex<Vec<(String, Reply)>>>,
    _clients: JoinSet<()>,
}

impl Load {
    pub fn start(balancer: &Api) -> Self {
        let replies = Arc::new(Mutex::new(Vec::new()));
        let mut clients = JoinSet::new();
        for _ in 0..CLIENTS {
            let (balancer, replies) = (balancer.clone(), replies.clone());
            clients.spawn(async move {
                for _ in 0..MAX_CALLS_PER_CLIENT {
                    let mark = unique("load");
                    let reply = marked(&balancer, &mark).await;
                    replies.lock().push((mark, reply));
                    sleep(PAUSE).await;
                }
            });
        }
        Self {
            replies,
            _clients: clients,
        }
    }

    /// Waits until ten new calls in a row have succeeded on nodes that `is_right` accepts.
    pub async fn served_by(&self, is_right: impl Fn(usize) -> bool) {
        let before = self.replies.lock().len();
        let is_good = |(_, reply): &(_, Reply)| reply.status == 200 && is_right(node_of(reply));
        eventually("calls to reach the right node", async || {
            let replies = self.replies.lock();
            let latest = replies[before..].last_chunk::<10>();
            latest.is_some_and(|latest| latest.iter().all(is_good))
        })
        .await;
    }

    pub fn failures(&self) -> Vec<Reply> {
        let all = self.replies().into_iter().map(|(_, reply)| reply);
        all.filter(|reply| reply.status != 200).collect()
    }

    pub fn replies(&self) -> Vec<(String, Reply)> {
        self.replies.lock().clone()
    }
}
