//! The test cluster, as seen from its first node, where `make test-kubernetes` runs these tests.

use std::{env, fs, process::Command, sync::LazyLock};

use fnserver_drivers::{Kubernetes, KubernetesConfig};
use serde_json::{Value, json};

use crate::support::*;

const VOLUMES: &str = "/var/lib/driver-tests";

/// It stands for the server's pod, and has the same view of the node as these tests.
static OWN_POD: LazyLock<String> = LazyLock::new(|| {
    let name = unique();
    create(&json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name},
        "spec": {
            "nodeName": "node-1",
            "terminationGracePeriodSeconds": 1,
            "containers": [{
                "name": "server", "image": test_image(), "imagePullPolicy": "Never",
                "env": [{"name": "TEST_NEVER_LISTEN", "value": "1"}],
                "volumeMounts": [{"name": "volumes", "mountPath": VOLUMES}],
            }],
            "volumes": [{"name": "volumes", "hostPath": {"path": VOLUMES}}],
        },
    }));
    name
});

/// Only the cluster's own scripts set it, so these tests can reach no other cluster.
pub fn test_image() -> String {
    env::var("CLUSTER_FUNCTION_IMAGE").expect("run this with `make test-kubernetes`")
}

pub fn kubectl(arguments: &[&str]) -> String {
    test_image();
    run(Command::new("kubectl").args(arguments)).unwrap()
}

pub fn ctr(arguments: &[&str]) -> String {
    test_image();
    let mut ctr = Command::new("ctr");
    run(ctr.arg("--namespace=k8s.io").args(arguments)).unwrap()
}

pub fn create(object: &Value) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, object.to_string()).unwrap();
    kubectl(&[
        "create",
        "--validate=false",
        "-f",
        file.path().to_str().unwrap(),
    ]);
}

pub fn pod(name: &str) -> Option<Value> {
    let found = kubectl(&["get", "pod", name, "--ignore-not-found", "--output=json"]);
    (!found.is_empty()).then(|| serde_json::from_str(&found).unwrap())
}

/// Its pods are deleted when the test ends, however it ends.
pub struct Installation(pub KubernetesConfig);

impl Installation {
    pub fn new() -> Self {
        Self(KubernetesConfig {
            installation: unique(),
            run: String::new(),
            own_pod: OWN_POD.clone(),
            cri_socket: "/run/containerd/containerd.sock".into(),
            cgroup_root: "/sys/fs/cgroup".into(),
            volumes_directory: VOLUMES.into(),
            auth: None,
        })
    }

    /// A driver for a new run.
    pub async fn connect(&self) -> Kubernetes {
        let config = KubernetesConfig {
            run: unique(),
            ..self.0.clone()
        };
        Kubernetes::connect(config).await.unwrap()
    }
}

impl Drop for Installation {
    fn drop(&mut self) {
        let ours = format!("--selector=fnserver.installation={}", self.0.installation);
        let _ = run(Command::new("kubectl").args(["delete", "pods", "--wait=false", &ours]));
    }
}
