//! What an HTTP trigger believes of a proxy.

use crate::support::*;

#[tokio::test]
async fn only_a_trusted_proxy_speaks_for_the_caller() {
    let mut server = Server::builder().prepare();
    let mut path = None;
    for (proxies, callers, scheme) in [
        ("10.0.0.0/8", "127.0.0.1", "http://"),
        ("127.0.0.0/8", "192.0.2.1, 192.0.2.2, 127.0.0.1", "https://"),
    ] {
        server.set_env("FN_TRUSTED_PROXIES", proxies);
        server.start_again().await;
        if path.is_none() {
            let function = server.deploy(json!({})).await;
            path = Some(server.create_trigger(&function, "/who").await);
        }
        let request = server.get(path.as_ref().unwrap()).test("Report", 1);
        let request = request.header("X-Forwarded-For", "192.0.2.1");
        let request = request.header("X-Forwarded-For", "192.0.2.2");
        let report = request.header("X-Forwarded-Proto", "https").await;
        let headers = &report.expect(200).json()["headers"];
        assert_eq!(headers["fn-http-h-x-forwarded-for"], json!([callers]));
        let url = headers["fn-http-request-url"][0].as_str().unwrap();
        assert!(url.starts_with(scheme), "{url}");
        server.stop().await;
    }
    server.finish().await;
}
