use crate::support::*;

#[tokio::test]
async fn a_start_removes_what_a_crash_left_and_spares_another_server() {
    let neighbour = Server::start().await;
    let theirs = neighbour.deploy(json!({"idle_timeout": 600})).await;
    let instance = neighbour.report(&theirs).await["instance"].take();

    let mut server = Server::builder().env("FN_FREEZE_IDLE_MSECS", 1).prepare();
    for freezer in ["auto", "signal", "docker"] {
        server.set_env("FN_FREEZER", freezer);
        server.start_again().await;
        let function = server.deploy(json!({"idle_timeout": 600})).await;
        server.report(&function).await;
        server.await_states(&function, &["frozen"]).await;
        server.kill().await;
        let left = server.containers().await;
        assert!(!left.is_empty());

        server.start_again().await;
        eventually("the sweep", async || {
            !server
                .containers()
                .await
                .iter()
                .any(|name| left.contains(name))
        })
        .await;
        server.stop().await;
    }
    server.finish().await;

    assert_eq!(neighbour.report(&theirs).await["instance"], instance);
    neighbour.finish().await;
}

#[tokio::test]
async fn a_second_server_on_the_same_data_is_refused_and_removes_nothing() {
    let server = Server::start().await;
    let function = server.deploy(json!({"idle_timeout": 600})).await;
    let instance = server.report(&function).await["instance"].take();

    let database = format!("sqlite3://{}", server.database().display());
    let said = Server::builder()
        .env("FN_DB_URL", database)
        .fail_to_start()
        .await;
    assert_contains(said, "another");
    assert_eq!(server.report(&function).await["instance"], instance);
    server.finish().await;
}
