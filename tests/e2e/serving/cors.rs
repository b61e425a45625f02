//! Cross-origin requests.

use http::Method;

use crate::support::*;

const LISTED: &str = "https://app.example";
const ALLOW_ORIGIN: &str = "access-control-allow-origin";

#[tokio::test]
async fn listed_origins_can_read_every_route_and_others_none() {
    let server = Server::builder()
        .token("sesame")
        .env(
            "FN_API_CORS_ORIGINS",
            format!("http://one.example, {LISTED}"),
        )
        .start()
        .await;
    let function = server.deploy(json!({})).await;
    let trigger = server.create_trigger(&function, "/in").await;

    for (method, path, status) in [
        (Method::GET, "/v2/apps", 200),
        (Method::GET, "/nowhere", 404),
        (Method::POST, &format!("/invoke/{}", function.id), 200),
        (Method::GET, &trigger, 200),
    ] {
        let request = || server.request(method.clone(), path);
        let listed = request().header("Origin", LISTED).await.expect(status);
        assert_eq!(listed.header_values(ALLOW_ORIGIN), [LISTED], "{path}");
        assert_eq!(listed.header("vary"), Some("Origin"));
        let unlisted = request().header("Origin", "https://other.example").await;
        assert_eq!(unlisted.expect(403).text(), "");
        let own = request().header("Origin", server.url("")).await;
        assert_eq!(own.expect(status).header(ALLOW_ORIGIN), None);
        assert_eq!(request().await.expect(status).header(ALLOW_ORIGIN), None);

        // A browser sends no token with a preflight.
        let preflight = server.anonymous(Method::OPTIONS, path);
        let preflight = preflight.header("Origin", LISTED).await.expect(200);
        for (name, value) in [
            ("allow-origin", LISTED),
            ("allow-methods", "GET,POST,PUT,HEAD,DELETE"),
            ("allow-headers", "Origin,Content-Length,Content-Type"),
            ("max-age", "43200"),
        ] {
            let found = preflight.header(&format!("access-control-{name}"));
            assert_eq!(found, Some(value), "{path}");
        }
    }
    assert_eq!(server.records(&function).await.len(), 6);

    let locked_out = server.anonymous(Method::GET, "/v2/apps");
    let locked_out = locked_out.header("Origin", LISTED).await.expect(401);
    assert_eq!(locked_out.header(ALLOW_ORIGIN), Some(LISTED));
    server.finish().await;
}

#[tokio::test]
async fn the_wildcard_does_not_let_every_site_manage_a_server_with_no_token() {
    let server = Server::builder()
        .env("FN_API_CORS_ORIGINS", format!("*,{LISTED}"))
        .env("FN_API_CORS_HEADERS", "Content-Type, X-Custom")
        .start()
        .await;
    let from_anywhere = |method, path| {
        let request = server.request(method, path);
        request.header("Origin", "https://other.example")
    };
    let preflight = from_anywhere(Method::OPTIONS, "/t/app/in")
        .await
        .expect(200);
    assert_eq!(preflight.header(ALLOW_ORIGIN), Some("*"));
    assert_eq!(
        preflight.header("access-control-allow-headers"),
        Some("Content-Type,X-Custom")
    );
    let call = from_anywhere(Method::GET, "/t/app/in").await.expect(404);
    assert_eq!(call.header(ALLOW_ORIGIN), Some("*"));

    let managing = from_anywhere(Method::GET, "/v2/apps").await;
    managing.expect_error(403, "FN_API_CORS_ORIGINS");
    let listed = server.get("/v2/apps").header("Origin", LISTED);
    listed.await.expect(200);
    server.finish().await;
}
