//! Who may manage the server.

use http::Method;

use crate::support::*;

#[tokio::test]
async fn a_token_guards_everything_but_calls_and_liveness() {
    const TOKEN: &str = "open-sesame";
    let token_file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&token_file, format!("{TOKEN}\n")).unwrap();
    let server = Server::builder()
        .token(TOKEN)
        .without_env("FN_API_TOKEN")
        .env("FN_API_TOKEN_FILE", token_file.path().display())
        .env("FN_LOG_LEVEL", "trace")
        .start()
        .await;
    let function = server.deploy(json!({})).await;
    let trigger = server.create_trigger(&function, "/in").await;

    for (method, path) in [
        (Method::GET, "/v2/apps"),
        (Method::POST, "/v2/apps"),
        (Method::DELETE, &function.path()),
        (Method::GET, "/v2/calls"),
        (Method::GET, "/v2/containers"),
        (Method::GET, "/metrics"),
        (Method::GET, "//v2/apps"),
        (Method::GET, "/version/more"),
    ] {
        let request = || server.anonymous(method.clone(), path);
        let refused = request().await.expect_error(401, "Missing API token");
        assert_eq!(refused.header("www-authenticate"), Some("Bearer"));
        let wrong = request().header("Authorization", "Bearer open-sesam");
        wrong.await.expect_error(401, "Invalid API token");
    }
    for path in ["/", "/version", &trigger] {
        server.anonymous(Method::GET, path).await.expect(200);
    }
    server.invoke(&function).await.expect(200);
    let status = server.anonymous(Method::GET, "/status").await.expect(200);
    assert_eq!(status.json(), json!({"ready": true}));
    assert!(server.read("/status").await["memory"].is_object());

    let by_any_name = server.get("/v2/apps").header("Host", "fn.example");
    by_any_name.await.expect(200);
    assert!(!server.output().contains(TOKEN));
    server.finish().await;
}

#[tokio::test]
async fn with_no_token_another_sites_page_cannot_manage_the_server() {
    let mut server = Server::start().await;
    let create = |server: &Server| server.post("/v2/apps", json!({"name": unique("app")}));

    for anonymous in [false, true] {
        let cross_site = create(&server).header("Origin", "https://other.example");
        cross_site.await.expect_error(403, "Origin not allowed");
        let rebound = create(&server).header("Host", "other.example");
        let rebound = rebound.header("Origin", "http://other.example");
        rebound.await.expect_error(403, "Host not allowed");
        assert!(server.list("/v2/apps").await.is_empty());

        let own_page = server.get("/v2/apps").header("Origin", server.url(""));
        own_page.await.expect(200);
        let tool_elsewhere = server.get("/v2/apps").header("Host", "fn.example:8080");
        tool_elsewhere
            .await
            .expect(if anonymous { 200 } else { 403 });
        let call = server.get("/t/app/in").header("Host", "other.example");
        let call = call.header("Origin", "https://another.example");
        call.await.expect_error(404, "App not found");

        if !anonymous {
            server.set_env("FN_ALLOW_ANONYMOUS", true);
            server.restart().await;
        }
    }
    server.finish().await;
}
