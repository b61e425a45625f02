//! The dashboard in real Chromium, by keyboard alone. A browser is costly, so one test walks
//! through it all.
//!
//! Chromium drops its requests whenever the host's addresses change, as they do when a container
//! joins a network. So this is a program of its own, which cargo runs while no other test does, and
//! its functions have no network.
#![allow(clippy::unwrap_used)]

mod access;
mod browser;
mod devtools;
mod failures;
mod finding;
mod guards;
#[path = "../e2e/support/mod.rs"]
mod support;
mod views;

use http::Method;

use self::browser::Browser;
use crate::support::*;

const TOKEN: &str = "the-api-token";
const INVOKE_KEY: &str = "the-invoke-key";
/// It would leave an element behind, and set off the policy, if it were ever taken for HTML.
const MARKUP: &str = "<marquee><img src=x onerror=alert(1)><script>alert(2)</script></marquee>";

struct Walk {
    server: Server,
    browser: Browser,
    /// `shop/orders`, whose app has an invoke key.
    function: Function,
}

#[tokio::test]
async fn the_dashboard_works_by_keyboard_in_a_real_browser() {
    let server = Server::builder().env("FN_DOCKER_NETWORKS", "none");
    let server = server.token(TOKEN).start().await;
    let app = json!({"name": "shop", "invoke_key": INVOKE_KEY});
    let app = server.create_app(app).await;
    let orders = json!({
        "name": "orders", "cpus": 500, "timeout": 120, "idle_timeout": 600, "retries": 0,
        "init_timeout": 45, "config": {"GREETING": MARKUP}, "secrets": {"DB_PASSWORD": "hidden"},
    });
    let function = server.deploy_in(&app, orders).await;
    server.create_trigger(&function, "/orders").await;
    let watch = json!({
        "app_id": function.app_id, "fn_id": function.id, "name": "deaths", "type": "watch",
        "source": "container", "filter": [format!("label={MARKUP}")],
    });
    server.post("/v2/triggers", watch).await.expect(200);
    let mut walk = Walk {
        browser: Browser::launch().await,
        server,
        function,
    };

    walk.unlock().await;
    walk.page_through_apps().await;
    walk.try_calls().await;
    walk.read_a_call().await;
    walk.watch_traffic().await;
    walk.search_calls().await;
    walk.follow_and_cancel().await;
    walk.roll_back_and_replay().await;
    walk.watch_a_web_app().await;
    walk.change_scheme_and_size().await;
    walk.follow_a_canary().await;
    walk.stop_polling_when_unwatched().await;
    walk.check_arithmetic().await;
    walk.check_requests().await;
    walk.use_narrow_tokens().await;
    walk.lose_the_server().await;
    walk.need_no_token().await;
    assert_eq!(walk.browser.complaints(), [] as [Value; 0]);
    walk.stay_out_of_a_functions_reach().await;

    walk.browser.close().await;
    walk.server.finish().await;
}

#[tokio::test]
async fn every_file_of_the_dashboard_is_served_with_the_policy_and_no_token() {
    let server = Server::builder().token(TOKEN).start().await;
    let get = |path: &str| server.anonymous(Method::GET, path);
    assert_eq!(get("/ui").await.expect(308).header("location"), Some("ui/"));
    get("/ui/missing.js").await.expect(404);

    let root = repository().join("src/ui");
    let entries = ignore::Walk::new(&root).map(|entry| entry.unwrap().into_path());
    let served = ["html", "css", "js", "svg"];
    for file in entries.filter(|path| {
        path.extension()
            .is_some_and(|e| served.iter().any(|s| e == *s))
    }) {
        let name = file.strip_prefix(&root).unwrap().to_str().unwrap();
        let reply = get(&format!("/ui/{}", name.replace("index.html", ""))).await;
        assert_eq!(reply.status, 200, "{name} is not embedded");
        assert_eq!(reply.body, std::fs::read(&file).unwrap(), "{name}");
        let policy = reply.header("content-security-policy").unwrap();
        assert_contains(policy, "default-src 'none'");
        assert_contains(policy, "frame-ancestors 'none'");
        assert!(!policy.contains("unsafe"), "{policy}");
    }
    server.finish().await;
}
