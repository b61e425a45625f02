//! The Runtime API over loopback, with the test as its runtime, and the readers of what that posts.

use std::time::SystemTime;

use bytes::Bytes;
use futures_util::FutureExt;
use http::{HeaderMap, Request, StatusCode};
use http_body_util::BodyExt;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::*;
use crate::{Intent, Origin};

const MAX_HEADER_BYTES: usize = 4096;
const WEB: Intent = Intent::Http(Origin {
    scheme: "https",
    prefix_bytes: 6,
    via_proxy: false,
});

fn identity() -> Identity {
    let [name, version, handler, arn] = ["f", "1", "h", "arn"].map(String::from);
    Identity {
        name,
        version,
        handler,
        arn,
    }
}

fn head_of<'a>(parts: &'a http::request::Parts, intent: Intent) -> RequestHead<'a> {
    let deadline = SystemTime::now() + Duration::from_secs(60);
    RequestHead {
        id: "id",
        intent,
        parts,
        deadline,
    }
}

/// A web call that the runtime answers with these headers, chunks and trailers.
async fn answered(
    headers: &str,
    chunks: &[&[u8]],
    trailers: &str,
) -> Result<(StatusCode, HeaderMap, Bytes), CallError> {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut stream = TcpStream::connect(listener.local_addr().unwrap())
        .await
        .unwrap();
    let endpoint = Polling {
        runtime: Runtime::serve(listener, identity(), MAX_HEADER_BYTES),
        exit: std::future::pending().boxed().shared(),
    };
    let mut post = format!(
        "POST /2018-06-01/runtime/invocation/id/response HTTP/1.1\r\n\
         Transfer-Encoding: chunked\r\n{headers}\r\n"
    )
    .into_bytes();
    for chunk in chunks {
        post.extend([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
    }
    post.extend(format!("0\r\n{trailers}\r\n").bytes());
    let runtime = async {
        stream
            .write_all(b"GET /2018-06-01/runtime/invocation/next HTTP/1.1\r\n\r\n")
            .await?;
        stream.read_u8().await?;
        stream.write_all(&post).await
    };
    let call = async {
        let parts = Request::get("/t/app/").body(()).unwrap().into_parts().0;
        let reply = endpoint
            .send(&head_of(&parts, WEB), RequestBody::Whole(Bytes::new()))
            .await?;
        let (status, headers) = reply.head.unwrap();
        Ok((status, headers, reply.body.collect().await?.to_bytes()))
    };
    tokio::join!(runtime, call).1.map_err(|error| match error {
        ExchangeError::Clean(error) | ExchangeError::Spoiling(error) => error,
        _ => panic!("the exchange broke"),
    })
}

#[tokio::test]
async fn a_prelude_may_be_cut_anywhere_and_must_be_whole() {
    let kind = format!("Content-Type: {}\r\n", posted::WITH_PRELUDE);
    let stream = b"{\"statusCode\":201}\0\0\0\0\0\0\0\0\0body";
    for at in 1..stream.len() {
        let (status, _, body) = answered(&kind, &[&stream[..at], &stream[at..]], "")
            .await
            .unwrap();
        assert_eq!((status.as_u16(), &*body), (201, &b"\0body"[..]), "{at}");
    }
    for (stream, cause) in [
        (&b"{}\0\0"[..], "ended before"),
        (b"[]\0\0\0\0\0\0\0\0", "not a JSON object"),
        (&[b' '; 2 * MAX_HEADER_BYTES], "header too large"),
    ] {
        let error = answered(&kind, &[stream], "")
            .await
            .unwrap_err()
            .to_string();
        assert!(error.contains(cause), "{error}");
    }
}

/// As Go's runtime posts, which streams with no header to say so.
#[tokio::test]
async fn trailers_fail_a_result_unless_they_are_empty() {
    let trailers = |kind, body| {
        format!(
            "Lambda-Runtime-Function-Error-Type: {kind}\r\nLambda-Runtime-Function-Error-Body: {body}\r\n"
        )
    };
    let whole = answered("", &[b"[1", b"]"], &trailers("", ""))
        .await
        .unwrap();
    assert_eq!(whole.2, "[1]");
    let error = answered("", &[b"[1"], &trailers("EOF", "Y3V0"))
        .await
        .unwrap_err();
    assert_eq!(error.detail().unwrap().line, "EOF: cut");
}

#[test]
fn a_web_request_is_described_as_a_function_url_would() {
    let request = Request::post("/t/app/a%2Fb?x=1&x=%202&y")
        .header("host", "shop.example:8443")
        .header("x-forwarded-for", "192.0.2.7")
        .header("cookie", "a=1; b=2")
        .header("accept", "a")
        .header("accept", "b")
        .header("fn-param-id", "7");
    let mut parts = request.body(()).unwrap().into_parts().0;
    let mut event_of = |kind: &str, body: &'static [u8]| {
        parts.headers.insert("content-type", kind.parse().unwrap());
        let event = event::of(&head_of(&parts, WEB), body.into(), &identity()).unwrap();
        serde_json::from_slice::<Value>(event.body()).unwrap()
    };
    let event = event_of("text/plain", b"");
    for (place, expected) in [
        ("/rawPath", json!("/a%2Fb")),
        ("/rawQueryString", json!("x=1&x=%202&y")),
        ("/queryStringParameters", json!({"x": "1, 2", "y": ""})),
        ("/pathParameters", json!({"id": "7"})),
        ("/cookies", json!(["a=1", "b=2"])),
        ("/headers/accept", json!("a,b")),
        ("/headers/x-forwarded-port", json!("8443")),
        ("/headers/x-forwarded-proto", json!("https")),
        ("/requestContext/domainName", json!("shop.example")),
        ("/requestContext/http/sourceIp", json!("192.0.2.7")),
    ] {
        assert_eq!(event.pointer(place), Some(&expected), "{place}");
    }
    assert_eq!(
        (event.get("body"), event["headers"].get("cookie")),
        (None, None)
    );
    for (kind, body, expected, is_encoded) in [
        ("Application/LD+JSON; a=b", "é\n".as_bytes(), "é\n", false),
        ("text/plain", b"\xff", "/w==", true),
        ("application/x-www-form-urlencoded", b"a=b", "YT1i", true),
    ] {
        let event = event_of(kind, body);
        assert_eq!(event["body"], expected);
        assert_eq!(event["isBase64Encoded"], is_encoded);
    }
}

fn response_in(result: &str) -> Result<String, CallError> {
    let ((status, headers), body) =
        result::response_in(result.to_owned().into(), MAX_HEADER_BYTES)?;
    Ok(format!(
        "{} {headers:?} {}",
        status.as_u16(),
        String::from_utf8_lossy(&body)
    ))
}

#[test]
fn a_result_is_read_as_a_function_url_would() {
    let json = r#"{"content-type": "application/json"}"#;
    for (result, expected) in [
        ("\"hi\"", format!("200 {json} \"hi\"")),
        ("[404]", format!("200 {json} [404]")),
        (r#"{"body":"a"}"#, format!(r#"200 {json} {{"body":"a"}}"#)),
        (
            r#"{"statusCode":"404","body":{"a":1}}"#,
            format!(r#"404 {json} {{"a":1}}"#),
        ),
        (
            r#"{"statusCode":204,"body":null,"headers":null}"#,
            format!("204 {json} "),
        ),
        (
            r#"{"statusCode":200,"headers":{"Content-Type":"a/b","N":1},"cookies":["a","b"],
                "body":"aGk\n=","isBase64Encoded":true}"#,
            r#"200 {"content-type": "a/b", "n": "1", "set-cookie": "a", "set-cookie": "b"} hi"#
                .into(),
        ),
    ] {
        assert_eq!(response_in(result).unwrap(), expected);
    }
    for (rest, cause) in [
        ("101", "not a final status"),
        ("200,\"headers\":[]", "`headers` is not an object"),
        (
            "200,\"headers\":{\"a\":\"b\\r\\nc: d\"}",
            "header \"a\" is not valid",
        ),
        ("200,\"body\":\"?\",\"isBase64Encoded\":true", "not base 64"),
        (
            &format!("200,\"cookies\":[\"{}\"]", "a".repeat(5000)),
            "header too large",
        ),
    ] {
        let error = response_in(&format!("{{\"statusCode\":{rest}}}")).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn any_post_gives_a_final_status_or_a_bounded_error_in_json() {
    let names = [
        "statusCode",
        "headers",
        "multiValueHeaders",
        "cookies",
        "body",
        "isBase64Encoded",
        "errorType",
        "errorMessage",
    ];
    let long = format!("\"{}\"", "é".repeat(2000));
    let values = [
        "200",
        "100",
        "1e9",
        "null",
        "true",
        "\"\\ud800\"",
        "\"a\\n\"",
        "[\"\\u0000\"]",
        "{\"\":1}",
        "{\"a\":[[]]}",
        "{",
        &long,
    ];
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..5000 {
        let fields: Vec<_> = (0..random.random_range(0..5))
            .map(|_| {
                let name = names[random.random_range(0..names.len())];
                format!(
                    "\"{name}\":{}",
                    values[random.random_range(0..values.len())]
                )
            })
            .collect();
        let posted = format!("{{{}}}", fields.join(","));
        assert!(
            !response_in(&posted).is_ok_and(|it| it.starts_with('1')),
            "{posted}"
        );
        let (kind, detail) = posted::describe(None, posted.clone().into());
        assert!(kind.len() <= 255 && detail.line.len() <= 1024, "{posted}");
        assert!(!detail.line.contains(char::is_control), "{posted}");
        serde_json::from_slice::<serde::de::IgnoredAny>(&detail.document.unwrap()).unwrap();
    }
}
