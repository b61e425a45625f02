//! The pool of network namespaces.

use super::{container, unfrozen};
use crate::support::*;

fn pool_of_one() -> Builder {
    unfrozen().env("FN_EXPERIMENTAL_PREFORK_POOL_SIZE", 1)
}

/// Starts containers of the function until one joins a namespace. Returns the id of the
/// namespace's holder, with that container still hot.
async fn join(server: &Server, function: &Function) -> String {
    eventually_some("a start in a prepared namespace", async || {
        server.invoke(function).await.expect(200);
        let seen = inspect(&container(server, function).await).await;
        let network = seen["HostConfig"]["NetworkMode"].as_str().unwrap();
        let holder = network.strip_prefix("container:").map(str::to_owned);
        if holder.is_none() {
            leave(server, function).await;
        }
        holder
    })
    .await
}

async fn leave(server: &Server, function: &Function) {
    server.invoke(function).test("Exit", 0).await.expect(502);
    server.await_states(function, &[]).await;
}

async fn visit(server: &Server, function: &Function) -> String {
    let holder = join(server, function).await;
    leave(server, function).await;
    holder
}

#[tokio::test]
async fn a_namespace_is_reused_within_its_app_and_never_passes_to_another() {
    let server = pool_of_one().start().await;
    let app = server.create_app(json!({})).await;
    let function = server.deploy_in(&app, json!({})).await;
    let sibling = server.deploy_in(&app, json!({})).await;
    let stranger = server.deploy(json!({})).await;

    let used = visit(&server, &function).await;
    assert_eq!(join(&server, &sibling).await, used);
    assert_ne!(
        join(&server, &function).await,
        used,
        "two containers share it at once"
    );
    leave(&server, &sibling).await;
    assert_ne!(join(&server, &stranger).await, used);
    server.finish().await;
}

#[tokio::test]
async fn a_namespace_can_be_limited_to_one_use() {
    let server = pool_of_one()
        .env("FN_EXPERIMENTAL_PREFORK_USE_ONCE", 1)
        .start()
        .await;
    let function = server.deploy(json!({})).await;
    let used = visit(&server, &function).await;
    eventually("its holder to go", async || {
        try_docker(&["inspect", &used]).await.is_err()
    })
    .await;
    assert_ne!(join(&server, &function).await, used);
    server.finish().await;
}

#[tokio::test]
async fn a_container_whose_namespace_dies_is_replaced() {
    let server = pool_of_one().start().await;
    let function = server.deploy(json!({})).await;
    let holder = join(&server, &function).await;
    docker(&["kill", &holder]).await;
    server.await_states(&function, &[]).await;
    assert_ne!(join(&server, &function).await, holder);
    server.finish().await;
}
