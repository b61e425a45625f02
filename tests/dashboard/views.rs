//! What each view shows and does.

use super::{INVOKE_KEY, MARKUP, TOKEN, Walk};
use crate::support::*;

const TRY: &str = "Try a call";
pub const NO_MARKUP: &str = "document.querySelector('marquee, main img, main script') === null";

impl Walk {
    pub fn call(&self) -> Request {
        let request = self.server.invoke(&self.function);
        request.header("Fn-Invoke-Key", INVOKE_KEY)
    }

    pub async fn open_the_function(&mut self) {
        self.browser.go("Apps", "Apps").await;
        self.browser.go("orders", "orders").await;
    }

    pub async fn page_through_apps(&mut self) {
        for number in 1..=25 {
            let app = json!({"name": format!("team-{number:02}")});
            self.server.create_app(app).await;
        }
        let browser = &mut self.browser;
        browser.go("Apps", "Apps").await;
        browser.sees("", "team-24").await;
        browser.photograph("apps").await;
        browser.choose("Next").await;
        browser.sees("", "team-25").await;
        let rows = "document.querySelectorAll('tbody tr').length";
        assert_eq!(browser.eval(rows).await, 1);
        assert_eq!(browser.focus().await, "Next");
        browser.choose("Previous").await;
        browser.go("shop", "shop").await;
        browser.sees("Functions", "128 MiB").await;
        browser.photograph("app").await;
        browser.go("orders", "orders").await;
        browser.sees("Definition", "Init timeout\n45 s").await;
        browser.sees("Definition", "Retries\n0").await;
        browser.sees("Triggers", "/t/shop/orders").await;
        browser.sees("Triggers", &format!("label={MARKUP}")).await;
        browser.sees("Config and secrets", MARKUP).await;
        browser.sees("Config and secrets", "DB_PASSWORD").await;
    }

    pub async fn try_calls(&mut self) {
        let browser = &mut self.browser;
        browser.choose("Send").await;
        browser.sees("Reply", "needs its invoke key").await;
        browser.enter("Invoke key", TOKEN).await;
        browser.choose("Send").await;
        browser.sees(TRY, "holds the API token").await;
        browser.enter("Invoke key", INVOKE_KEY).await;

        for (headers, outcome) in [
            ("no colon".to_owned(), "Not a header"),
            (format!("Authorization: Bearer {TOKEN}"), "the API token"),
            ("Test-Report: 1".to_owned(), "FN_FN_NAME"),
            ("Test-Reply-Bytes: 300000".to_owned(), "the first 256 KiB"),
        ] {
            browser.enter("Headers", &headers).await;
            browser.choose("Send").await;
            browser.sees(TRY, outcome).await;
        }

        browser.tab_to("Route").await;
        browser.press("ArrowDown").await;
        let headers = "Test-Header: Fn-Http-Status: 418\nTest-Reply: tea";
        browser.enter("Headers", headers).await;
        browser.choose("Send").await;
        browser.sees(TRY, "418").await;
        browser.sees("Reply", "tea").await;
        browser.enter("Path", "/../../v2/apps").await;
        browser.choose("Send").await;
        browser.sees(TRY, "must stay under /t/shop/").await;

        self.open_the_function().await;
        let browser = &mut self.browser;
        browser.enter("Invoke key", INVOKE_KEY).await;
        let headers = format!("Test-Header: Content-Type: text/html\nTest-Log: {MARKUP}");
        browser.enter("Headers", &headers).await;
        browser.enter("Body", MARKUP).await;
        browser.choose("Send").await;
        browser.sees("Reply", MARKUP).await;
        browser.sees(TRY, "Answered in").await;
        assert_eq!(browser.eval(NO_MARKUP).await, true);
        browser.photograph("function").await;
    }

    pub async fn read_a_call(&mut self) {
        let records = self.server.records(&self.function).await;
        assert_eq!(records.len(), 4, "what the box refused was not sent");
        let browser = &mut self.browser;
        let id = |record: &Value| record["id"].as_str().unwrap().to_owned();
        browser.go("Record and log", &id(&records[0])).await;
        browser.sees("Log", MARKUP).await;
        browser.sees("Record", "shop/orders").await;
        assert_eq!(browser.eval(NO_MARKUP).await, true);
        browser.photograph("call").await;

        browser.go("Calls", "Calls").await;
        browser.sees("Recent calls", "cold").await;
        browser.enter("Call id", "MISSING").await;
        browser.go("Open", "Cannot show this page").await;
        browser.sees("", "Call not found").await;

        browser.go("Calls", "Calls").await;
        browser.enter("Call id", &id(&records[3])).await;
        browser.go("Open", &id(&records[3])).await;
        let share = "(bar => bar.offsetWidth / bar.parentNode.offsetWidth)\
                     (document.querySelector('.waterfall .start'))";
        let drawn = browser.eval(share).await.as_f64().unwrap();
        let [queue, start, run] =
            ["queue_us", "startup_us", "run_us"].map(|phase| records[3][phase].as_f64().unwrap());
        let expected = start / (queue + start + run);
        assert!((drawn - expected).abs() < 0.02, "{drawn} for {expected}");
    }

    pub async fn watch_traffic(&mut self) {
        // All of this ends before the view is opened.
        self.call().test("Status", 502).await.expect(502);
        let made = self.server.records(&self.function).await.len();
        self.browser.go("Overview", "Overview").await;
        // A line that leaves the axis has a point above y = 100.
        let drawn = "['Calls', 'Latency', 'Errors'].every(title => [...document.querySelectorAll(\
                     `[aria-label^=${title}] .line`)].some(line => line.getBBox().y < 100))";
        self.browser.until(drawn).await;
        self.browser.choose("Last 15m").await;
        let total = format!("Calls in 15m\n{made}");
        self.browser.sees("Totals", &total).await;

        let held = self.call().hold();
        self.browser.sees("Node", "1 busy").await;
        self.browser.sees("Node", "128 MiB of").await;
        self.browser.sees("Node", "0.5 CPU of").await;
        let blocks = "document.querySelectorAll('.meter .busy').length";
        assert_eq!(self.browser.eval(blocks).await, 2);
        self.browser.tab_to("Latency over time").await;
        self.browser.press("ArrowLeft").await;
        let picked = "document.querySelector('.cursor') !== null";
        self.browser.until(picked).await;
        self.browser.photograph("overview").await;
        held.release().await.expect(200);
    }

    /// A bad revision kills two async calls. One is discarded, and one replayed after a rollback.
    pub async fn roll_back_and_replay(&mut self) {
        let broken = json!({"config": {"TEST_START_EXIT": "3"}});
        self.server.update(&self.function, broken).await;
        let mut dead = Vec::new();
        for _ in 0..2 {
            let request = self.call().header("Fn-Invoke-Type", "async").body(MARKUP);
            dead.push(request.await.expect(202).call_id().to_owned());
        }
        self.browser.go("Dead letters", "Dead letters").await;
        for id in &dead {
            self.browser.sees("", id).await;
        }
        self.browser.photograph("dead-letters").await;
        self.browser.go(&dead[0], &dead[0]).await;
        self.browser.sees("Request body", MARKUP).await;
        self.browser.sees("Request", "fn-invoke-type\nasync").await;
        assert_eq!(self.browser.eval(NO_MARKUP).await, true);
        self.browser.photograph("dead-letter").await;

        self.open_the_function().await;
        let (browser, server) = (&mut self.browser, &self.server);
        browser.sees("Revisions", "TEST_START_EXIT unset → 3").await;
        browser.choose("Roll back to revision 1").await;
        browser.photograph("rollback").await;
        browser.press("Escape").await;
        browser.until("!document.querySelector('dialog')").await;
        assert_eq!(browser.focus().await, "Roll back to revision 1");
        browser.press("Enter").await;
        browser.choose("Roll back").await;
        browser
            .sees("Revisions", "Revision 3 is now the latest")
            .await;
        let latest = format!("{}/revisions/3", self.function.path());
        assert_eq!(server.read(&latest).await["restored_from"], 1);
        assert_eq!(server.read(&self.function.path()).await["revision"], 3);

        browser.go("Dead letters", "Dead letters").await;
        browser.choose(&format!("Discard {}", dead[0])).await;
        browser.choose("Discard").await;
        browser.sees("", "is discarded").await;
        let discarded = server.get(&format!("/v2/async/{}", dead[0]));
        discarded.await.expect(404);
        browser.choose(&format!("Replay {}", dead[1])).await;
        browser.sees("", "No dead letters").await;
        let page = server.url(&format!("/ui/#/async/{}", dead[1]));
        browser.open(&page).await;
        browser.sees("Async call", "succeeded").await;
        browser.sees("Result", MARKUP).await;
        assert_eq!(browser.eval(NO_MARKUP).await, true);
        browser.photograph("async").await;
    }

    pub async fn watch_a_web_app(&mut self) {
        let (browser, server) = (&mut self.browser, &self.server);
        let app = server.create_app(json!({"name": "blog"})).await;
        let site = json!({
            "name": "site", "protocol": "http", "port": 8000, "idle_timeout": 1,
            "command": ["serve", "two words"], "volumes": [{"name": "posts", "path": "/data"}],
            "config": {"TEST_START_LOG": MARKUP},
        });
        let site = server.deploy_web_in(&app, site).await;
        let reply = server.visit(&site, "/posts/1?draft=1").test("Status", 404);
        let reply = reply.await.expect(404);

        browser.go("Overview", "Overview").await;
        browser.sees("Node", "1 asleep").await;
        browser.sees("Node", "Sleep saves").await;
        browser.photograph("overview-asleep").await;
        browser.go("Apps", "Apps").await;
        browser.go("blog", "blog").await;
        browser.sees("Volumes", "posts\tsite").await;
        browser.go("site", "site").await;
        for part in [
            "http, on port 8000",
            "serve \"two words\"",
            "posts at /data",
            "Frozen, then asleep",
            "Stop timeout\n10 s",
        ] {
            browser.sees("Definition", part).await;
        }
        browser.sees("Recent calls", "GET /posts/1").await;
        browser.sees("Output outside calls", MARKUP).await;
        assert_eq!(browser.eval(NO_MARKUP).await, true);
        browser.resize(1280, 1200).await;
        browser.photograph("web-app").await;
        browser.resize(1280, 860).await;
        let page = server.url(&format!("/ui/#/calls/{}", reply.call_id()));
        browser.open(&page).await;
        browser.sees("Record", "GET /posts/1").await;
        browser.sees("Record", "HTTP status\n404").await;
    }

    pub async fn change_scheme_and_size(&mut self) {
        let browser = &mut self.browser;
        browser.go("Calls", "Calls").await;
        browser.sees("Recent calls", "async").await;
        let is_dark = "(style => ['backgroundColor', 'color'].map(\
                       name => style[name].match(/\\d+/)[0] < 128))(getComputedStyle(document.body))";
        for (scheme, expected) in [("light", [false, true]), ("dark", [true, false])] {
            browser.prefer(scheme).await;
            assert_eq!(browser.eval(is_dark).await, json!(expected), "{scheme}");
            browser.photograph(&format!("calls-{scheme}")).await;
        }
        browser.go("Overview", "Overview").await;
        browser.sees("Node", "shop/orders").await;
        browser.sees("Recent calls", "shop/orders").await;
        browser.photograph("overview-dark").await;

        browser.resize(400, 860).await;
        let fits = "(page => page.scrollWidth <= page.clientWidth)(document.documentElement)";
        browser.until(fits).await;
        browser.photograph("overview-narrow").await;
        browser.resize(1280, 860).await;
    }

    pub async fn check_arithmetic(&mut self) {
        let script = r#"import("./parts/history.js").then(({ perMinute }) => perMinute({
            step_seconds: 10,
            items: [{ seconds: 10, calls: 5 }, { seconds: 10, calls: 20 }, { seconds: 2.5, calls: 5 }],
        }, "calls"))"#;
        assert_eq!(self.browser.eval(script).await, json!([30, 120, 120]));
    }
}
