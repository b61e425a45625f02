//! `make run`, after its build.

use crate::support::*;

#[tokio::test]
async fn make_run_deploys_hello_calls_it_and_stops_cleanly_twice_over() {
    image("images/hello").await;
    let script = repository().join("scripts/run");
    let mut server = Server::builder()
        .env("FN_PORT", free_port())
        .through(script)
        .prepare();
    for run in 1..=2 {
        server.start_again().await;
        eventually("the curl line", async || {
            server.output().matches("Ctrl-C stops it").count() == run
        })
        .await;
        let url = server.url("/invoke/demo/hello");
        assert_contains(
            server.output(),
            &format!("curl -d World {url}\n  Hello, World!"),
        );
        let reply = server
            .request(http::Method::POST, "/invoke/demo/hello")
            .body("Ada")
            .await;
        assert_eq!(reply.text(), "Hello, Ada!\n");

        server.signal(nix::sys::signal::Signal::SIGINT);
        assert!(server.exited().await.success());
    }
    server.finish().await;
}
