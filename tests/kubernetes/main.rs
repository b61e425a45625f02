//! The manifests in `deploy/kubernetes`, on a real cluster of two nodes. `make test-kubernetes` makes
//! the cluster, and runs this on its first node.
#![allow(clippy::unwrap_used)]

mod cluster;
mod faults;
mod functions;
mod starts;
#[path = "../e2e/support/mod.rs"]
mod support;
mod watches;

/// One test, since its steps share an installation and one of them measures time.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the cluster of `make test-kubernetes`"]
async fn two_nodes_serve_survive_deletions_and_leave_nothing() {
    let cluster = cluster::Cluster::install().await;
    functions::are_deployed_by_the_commands(&cluster).await;
    functions::run_in_restricted_pods_of_the_node_that_is_called(&cluster).await;
    functions::are_built_resized_and_given_volumes(&cluster).await;
    functions::are_refused_what_a_pod_cannot_have(&cluster).await;
    starts::from_a_pool_beat_a_plain_pod(&cluster).await;
    faults::under_load_are_survived(&cluster).await;
    watches::and_warm_calls_outlast_a_restart_of_the_api(&cluster).await;
    cluster.uninstall().await;
}
