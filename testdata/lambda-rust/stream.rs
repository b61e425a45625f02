//! A streaming function on AWS's own runtime for Rust. It sends a line, and a second one 300 ms
//! later. If its event has the word `break`, it fails in place of that, and with `refuse` at once.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode, header::CONTENT_TYPE};
use lambda_runtime::{
    Error, LambdaEvent, MetadataPrelude, StreamResponse, service_fn,
    streaming::{Body, channel},
};
use serde_json::Value;

async fn handler(event: LambdaEvent<Value>) -> Result<StreamResponse<Body>, Error> {
    let event = event.payload.to_string();
    if event.contains("refuse") {
        return Err("asked to refuse".into());
    }
    let (mut sender, stream) = channel();
    tokio::spawn(async move {
        sender.send_data(Bytes::from("first\n")).await?;
        tokio::time::sleep(Duration::from_millis(300)).await;
        if event.contains("break") {
            sender.abort();
            return Ok(());
        }
        sender.send_data(Bytes::from("last\n")).await
    });
    let metadata_prelude = MetadataPrelude {
        status_code: StatusCode::CREATED,
        headers: HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("text/plain"))]),
        cookies: vec!["a=1".into(), "b=2".into()],
    };
    Ok(StreamResponse {
        metadata_prelude,
        stream,
    })
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    lambda_runtime::run(service_fn(handler)).await
}
