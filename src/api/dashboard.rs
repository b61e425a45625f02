//! `/ui/`: the dashboard's files, which are compiled into the binary.

use axum::{Router, response::Redirect, routing::get};
use http::{HeaderName, header};

use super::Api;

macro_rules! embed {
    ($($path:literal,)*) => { &[$(($path, include_str!(concat!("../ui/", $path)))),*] };
}

/// Each file's path under `src/ui`, and its text.
const FILES: &[(&str, &str)] = embed![
    "icon.svg",
    "index.html",
    "lib/api.js",
    "lib/dom.js",
    "lib/format.js",
    "lib/names.js",
    "lib/poll.js",
    "lib/traffic.js",
    "main.js",
    "parts/basics.js",
    "parts/body.js",
    "parts/call-list.js",
    "parts/chart.js",
    "parts/confirm.js",
    "parts/node.js",
    "parts/revisions.js",
    "parts/table.js",
    "parts/timeline.js",
    "parts/try-call.js",
    "styles/base.css",
    "styles/graphics.css",
    "styles/parts.css",
    "views/apps.js",
    "views/async.js",
    "views/calls.js",
    "views/function.js",
    "views/overview.js",
    "views/unlock.js",
];

/// Scripts and styles come from this server alone, and no string can become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

pub fn routes() -> Router<Api> {
    // Relative, so that it holds behind a proxy that adds a prefix.
    let router = Router::new().route("/ui", get(async || Redirect::permanent("ui/")));
    FILES.iter().fold(router, |router, &(path, text)| {
        let route = format!("/ui/{}", path.trim_end_matches("index.html"));
        router.route(&route, get(async move || (headers(path), text)))
    })
}

fn headers(path: &str) -> [(HeaderName, &'static str); 6] {
    let content_type = match path.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        // `same-origin` would leave the window within reach of a function's page that opened it,
        // since that page has this origin and can send the same header.
        (
            HeaderName::from_static("cross-origin-opener-policy"),
            "noopener-allow-popups",
        ),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        // `no-referrer` would make some browsers send `Origin: null`, which the door refuses.
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ]
}
