//! The call that an event becomes.

use bytes::Bytes;
use drivers::EngineEvent;
use http::HeaderMap;
use sha2::{Digest, Sha256};

use crate::{
    invoker::headers::{self, TRIGGER_ACTION, TRIGGER_BODY_OMITTED, TRIGGER_NAME, TRIGGER_OBJECT},
    model::{Id, Payload},
};

const MAX_HEADER_BYTES: usize = 1024;

/// The same whenever the engine repeats the event. A caller's key is ASCII, so none can take it.
pub fn key(trigger: Id, position: &str, event: &EngineEvent) -> String {
    let digest = Sha256::digest([position, &event.action, &event.name].join("\0"));
    format!("{trigger}·{:.32}", hex::encode(digest))
}

pub fn request(trigger: &str, event: &EngineEvent, max_body_bytes: usize) -> Payload {
    let mut headers = HeaderMap::new();
    headers::set(&mut headers, "content-type", "application/json");
    headers::set(&mut headers, TRIGGER_NAME, trigger);
    for (name, text) in [
        (TRIGGER_ACTION, &event.action),
        (TRIGGER_OBJECT, &event.name),
    ] {
        let kept = &text[..text.floor_char_boundary(MAX_HEADER_BYTES)];
        headers::set(&mut headers, name, kept);
    }
    let body = if event.body.len() <= max_body_bytes {
        Bytes::copy_from_slice(&event.body)
    } else {
        headers::set(&mut headers, TRIGGER_BODY_OMITTED, true);
        Bytes::from_static(b"{}")
    };
    Payload { headers, body }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_events_text_stays_in_its_header_and_a_body_that_is_too_large_is_left_out() {
        let event = EngineEvent {
            action: "die\r\nFn-Call-Id: 1".into(),
            name: "€".repeat(1000),
            body: b"[1, 2]".into(),
        };
        let whole = request("t", &event, 6);
        assert_eq!(whole.headers[TRIGGER_ACTION], "die  Fn-Call-Id: 1");
        assert_eq!(whole.headers[TRIGGER_OBJECT].len(), 1023);
        assert!(!whole.headers.contains_key(TRIGGER_BODY_OMITTED));
        assert_eq!(whole.body, "[1, 2]");

        let cut = request("t", &event, 5);
        assert_eq!(cut.headers[TRIGGER_BODY_OMITTED], "true");
        assert_eq!(cut.body, "{}");
    }
}
