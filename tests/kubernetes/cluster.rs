//! Installs the manifests as the manual does, and looks at the cluster through `kubectl` and its disks.

use std::{env, fs, path::PathBuf, process::Stdio};

use tokio::{io::AsyncWriteExt, process::Command};
use tokio_postgres::NoTls;

use crate::support::*;

pub const NODES: [&str; 2] = ["node-1", "node-2"];
pub const SERVERS: &str = "app.kubernetes.io/name=fnserver";
const FUNCTIONS: &str = "fnserver.installation";

/// Only the cluster's own scripts set these, so the test can reach no other cluster.
pub fn variable(name: &str) -> String {
    env::var(name).expect("run this with `make test-kubernetes`")
}

pub fn function_image() -> String {
    variable("CLUSTER_FUNCTION_IMAGE")
}

async fn output(command: &mut Command, input: &str) -> Result<String, String> {
    let command = command.stdin(Stdio::piped()).kill_on_drop(true);
    let command = command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    stdin.write_all(input.as_bytes()).await.unwrap();
    drop(stdin);
    let output = within("a command", child.wait_with_output()).await.unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    match output.status.success() {
        true => Ok(text(&output.stdout)),
        false => Err(text(&output.stdout) + &text(&output.stderr)),
    }
}

/// `words` are parted by spaces.
pub async fn try_kubectl(words: &str, input: &str) -> Result<String, String> {
    variable("CLUSTER");
    let mut kubectl = Command::new("kubectl");
    kubectl.arg("--namespace=fnserver").args(words.split(' '));
    output(&mut kubectl, input).await
}

pub async fn kubectl(words: &str) -> String {
    try_kubectl(words, "").await.unwrap()
}

/// Asks the containerd of the node that this test runs on.
pub async fn ctr(words: &str) -> String {
    variable("CLUSTER");
    let mut ctr = Command::new("ctr");
    ctr.arg("--namespace=k8s.io").args(words.split(' '));
    output(&mut ctr, "").await.unwrap()
}

pub async fn objects(kind: &str, labels: &str) -> Vec<Value> {
    let list = kubectl(&format!("get {kind} --selector={labels} --output=json")).await;
    serde_json::from_value(serde_json::from_str::<Value>(&list).unwrap()["items"].take()).unwrap()
}

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

/// A node's `/var/lib`.
fn disk(node: &str) -> PathBuf {
    format!("{}/{node}/lib", variable("CLUSTER")).into()
}

pub struct Cluster {
    pub token: String,
}

impl Cluster {
    pub async fn install() -> Self {
        let token = unique("token");
        let manifest = fs::read_to_string(repository().join("deploy/kubernetes/fnserver.yaml"));
        let image = variable("CLUSTER_SERVER_IMAGE");
        let manifest = (manifest.unwrap()).replace("localhost/fnserver/server", &image);
        kubectl("delete namespace fnserver --ignore-not-found").await;
        for node in NODES {
            let _ = fs::remove_dir_all(disk(node).join("fnserver"));
        }
        kubectl("create namespace fnserver").await;
        let database = variable("CLUSTER_DB_URL");
        let (client, connection) = tokio_postgres::connect(&database, NoTls).await.unwrap();
        tokio::spawn(connection);
        (client
            .batch_execute("DROP SCHEMA IF EXISTS fnserver CASCADE")
            .await)
            .unwrap();
        kubectl(&format!(
            "create secret generic fnserver --from-literal=db-url={database} \
             --from-literal=api-token={token}"
        ))
        .await;
        try_kubectl("apply --filename=-", &manifest).await.unwrap();
        let cluster = Self { token };
        cluster.await_service().await;
        cluster
    }

    /// Waits until the Service has a ready server on each node.
    pub async fn await_service(&self) {
        eventually("two servers behind the Service", async || {
            let slices = objects("endpointslices", "kubernetes.io/service-name=fnserver").await;
            let endpoints = slices.iter().filter_map(|it| it["endpoints"].as_array());
            let ready = (endpoints.flatten()).filter(|it| it["conditions"]["ready"] == true);
            ready.count() == NODES.len()
        })
        .await;
    }

    /// The node's server, and its pod, once that is ready.
    pub async fn server(&self, node: &str) -> (Api, Value) {
        let pod = eventually_some("a ready server", async || {
            objects("pods", SERVERS).await.into_iter().find(|pod| {
                pod["spec"]["nodeName"] == node
                    && pod["metadata"]["deletionTimestamp"].is_null()
                    && pod["status"]["containerStatuses"][0]["ready"] == true
            })
        })
        .await;
        let url = format!("http://{}:8080", pod["status"]["podIP"].as_str().unwrap());
        (Api::at(&url, Some(self.token.clone())), pod)
    }

    pub async fn api(&self, node: &str) -> Api {
        self.server(node).await.0
    }

    pub async fn both(&self) -> (Api, Api) {
        (self.api(NODES[0]).await, self.api(NODES[1]).await)
    }

    /// Stops the servers with their functions still deployed.
    pub async fn uninstall(&self) {
        assert_ne!(objects("pods", FUNCTIONS).await.len(), 0);
        // Kubernetes would clear up too, and this shows that the servers do.
        kubectl("delete daemonset fnserver --cascade=orphan").await;
        kubectl(&format!(
            "delete pods --selector={SERVERS} --cascade=orphan"
        ))
        .await;
        assert_eq!(kubectl("get pods --output=name").await, "");
        for node in NODES {
            let left = fs::read_dir(disk(node).join("fnserver/iofs")).unwrap();
            assert_eq!(left.count(), 0, "directories on {node}");
        }
        let ours = r#"labels."io.kubernetes.pod.namespace"==fnserver"#;
        let containers = ctr(&format!("containers list --quiet {ours}")).await;
        let running = ctr("tasks list --quiet").await;
        assert!(containers.lines().all(|id| !running.contains(id)));
        kubectl("delete namespace fnserver --wait=false").await;
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs = format!("logs --selector={SERVERS} --tail=40 --prefix");
            for words in ["get pods --output=wide", &logs] {
                let mut kubectl = std::process::Command::new("kubectl");
                let _ = (kubectl.arg("--namespace=fnserver").args(words.split(' '))).status();
            }
        }
    }
}
