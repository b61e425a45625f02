//! A token's life, and its scopes.

use std::convert::Infallible;

use futures_util::{StreamExt, stream};
use http::Method;

use super::*;

#[tokio::test]
async fn every_route_is_listed_and_no_weaker_token_passes() {
    let server = guarded_server().await;
    let holder = async |fields| server.with_token(&server.create_token(fields).await);
    let reader = holder(json!({"scopes": ["read"]})).await;
    let caller = holder(json!({"scopes": ["invoke"]})).await;

    let description = server.read("/openapi.json").await;
    let (mut public, mut for_callers) = (Vec::new(), Vec::new());
    for (template, operations) in description["paths"].as_object().unwrap() {
        let segments = template.split('/');
        let segments: Vec<_> =
            (segments.map(|it| if it.starts_with('{') { "1" } else { it })).collect();
        let path = segments.join("/");
        for name in operations.as_object().unwrap().keys() {
            let method: Method = name.to_uppercase().parse().unwrap();
            let route = format!("{method} {template}");
            // Only the head, since a reply may be a stream.
            let status = async |request: Request| request.stream().await.status().as_u16();
            let as_admin = status(server.request(method.clone(), &path)).await;
            assert_ne!(as_admin, 403, "list {route} in src/access/routes.rs");
            if method != Method::GET {
                let as_reader = status(reader.request(method.clone(), &path)).await;
                assert_eq!(as_reader, 403, "{route}");
            }
            if status(server.anonymous(method.clone(), &path)).await != 401 {
                public.push(route);
            } else if status(caller.request(method, &path)).await != 403 {
                for_callers.push(route);
            }
        }
    }
    public.sort();
    assert_eq!(public, ["GET /", "GET /status", "GET /version"]);
    for_callers.sort();
    let expected = [
        "GET /v2/async/{call_id}",
        "GET /v2/async/{call_id}/result",
        "GET /v2/installation",
        "GET /v2/whoami",
        "POST /v2/aws-credentials",
    ];
    assert_eq!(for_callers, expected);

    reader.get("/metrics").await.expect(200);
    reader.request(Method::HEAD, "/v2/apps").await.expect(200);
    server.request(Method::PATCH, "/v2/apps").await.expect(405);
    let deployer = holder(json!({"scopes": ["deploy"]})).await;
    let tokens = deployer.get("/v2/tokens").await;
    tokens.expect_error(403, "lacks the scope admin");
    let owner = holder(json!({"scopes": ["admin"], "apps": ["shop"]})).await;
    let wider = owner.post("/v2/tokens", json!({"name": "a", "scopes": ["admin"]}));
    wider.await.expect_error(403, "limited to some apps");
    server.finish().await;
}

#[tokio::test]
async fn a_token_is_stored_hashed_and_works_until_it_is_revoked_or_expires() {
    let mut server = guarded_server().await;
    let admin = async |server: &Server, line: &str| as_holder(server, ADMIN, line).await;
    let create = "token create ci --scope deploy --app shop";
    let secret = admin(&server, create).await.success().trim().to_owned();
    assert_contains(admin(&server, create).await.failure(), "already exists");
    let misspelt = json!({"name": "a", "scopes": ["read"], "app": ["shop"]});
    let refused = server.post("/v2/tokens", misspelt).await;
    refused.expect_error(400, "unknown field");
    let brief = admin(&server, "token create brief --scope read --expires 2s").await;
    let brief = server.with_token(brief.success().trim());

    server.restart().await;
    let ci = server.with_token(&secret);
    let identity = json!({"name": "ci", "scopes": ["deploy"], "apps": ["shop"]});
    assert_eq!(ci.read("/v2/whoami").await, identity);
    let listed = admin(&server, "token list --json").await.success();
    assert_contains(&listed, "FN_API_TOKEN");
    assert!(!(listed + &server.output()).contains(&secret[4..]));
    assert!(!is_on_disk(&server, &secret[4..]));

    // A request that has begun, and whose body never ends.
    let body = stream::iter([Ok::<_, Infallible>("{")]).chain(stream::pending());
    let begun = ci.request(Method::POST, "/v2/apps");
    let begun = begun.body(reqwest::Body::wrap_stream(body)).spawn();
    ci.read("/v2/apps").await;
    admin(&server, "token revoke ci").await.success();
    let refused = ci.get("/v2/apps").await;
    refused.expect_error(401, "Invalid API token");
    begun.await.unwrap().expect(401);
    let has_expired = async || brief.get("/v2/apps").await.text().contains("expired at");
    eventually("the token to expire", has_expired).await;
    server.restart().await;
    ci.get("/v2/apps").await.expect(401);
    server.finish().await;
}

#[tokio::test]
async fn named_tokens_keep_a_server_closed_when_the_api_token_goes() {
    let mut server = Server::start().await;
    let root = json!({"name": "root", "scopes": ["admin"]});
    let too_early = server.post("/v2/tokens", root.clone()).await;
    too_early.expect_error(409, "FN_API_TOKEN");

    server.set_env("FN_API_TOKEN", ADMIN);
    server.restart().await;
    let secret = server.with_token(ADMIN).create_token(root).await;
    server.set_env("FN_API_TOKEN", "");
    server.restart().await;
    server.get("/v2/apps").await.expect(401);
    server.with_token(ADMIN).get("/v2/apps").await.expect(401);
    let last = as_holder(&server, &secret, "token revoke root").await;
    assert_contains(last.failure(), "last token");
    server.stop().await;
    server.finish().await;
}
