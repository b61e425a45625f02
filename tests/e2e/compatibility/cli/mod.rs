//! Replays the requests that the `fn` CLI 0.6.63 makes.
//!
//! In a transcript, a `$` line names the command, a `>` line is a request that it made, and the `<`
//! line after it is the status and the part of the reply that the CLI relies on. `<name>` is a
//! variable: the first reply that has it as a whole string sets it.

use std::collections::BTreeMap;

use super::target::{Target, text};
use crate::support::{Reply, Value, test_image};

#[tokio::test]
async fn the_cli_manages_a_server() {
    replay(Target::new().await, include_str!("manage.txt")).await;
}

#[tokio::test]
async fn the_cli_manages_a_server_with_a_token() {
    replay(Target::guarded().await, include_str!("manage.txt")).await;
}

#[tokio::test]
async fn the_cli_deploys_and_invokes_with_a_token() {
    replay(Target::guarded().await, include_str!("deploy.txt")).await;
}

async fn replay(target: Target, transcript: &str) {
    let mut variables = Variables(BTreeMap::from([
        ("<url>".to_owned(), target.url("")),
        ("<name>".to_owned(), target.app_name()),
        ("<image>".to_owned(), test_image().await),
        // The CLI fills in both times of a new object, with Go's zero.
        ("<zero>".to_owned(), "0001-01-01T00:00:00.000Z".to_owned()),
    ]));
    let mut lines = transcript.lines().filter(|line| !line.is_empty());
    while let Some(line) = lines.next() {
        println!("{line}");
        if line.starts_with("$ ") {
            continue;
        }
        let reply = send(&target, &variables.fill(line.strip_prefix("> ").unwrap())).await;
        let expected = lines.next().unwrap().strip_prefix("< ").unwrap();
        let (status, body) = expected.split_once(' ').unwrap_or((expected, ""));
        let reply = reply.expect(status.parse().unwrap());
        match serde_json::from_str(body) {
            Ok(expected) => {
                // The CLI picks its decoder by this header.
                assert!(
                    reply
                        .header("content-type")
                        .unwrap()
                        .starts_with("application/json")
                );
                variables.compare(&expected, &reply.json());
            }
            Err(_) => assert_eq!(reply.text(), body),
        }
    }
    target.finish().await;
}

async fn send(target: &Target, line: &str) -> Reply {
    let mut words = line.splitn(3, ' ');
    let method = words.next().unwrap().parse().unwrap();
    let path = words.next().unwrap();
    // The CLI presents its token under /v2 and nowhere else.
    let (request, content_type) = match path.starts_with("/v2/") {
        true => (target.request(method, path), "application/json"),
        false => (target.anonymous(method, path), "text/plain"),
    };
    let body = words.next().unwrap_or_default().to_owned();
    request
        .header("Content-Type", content_type)
        .body(body)
        .await
}

struct Variables(BTreeMap<String, String>);

impl Variables {
    fn fill(&self, line: &str) -> String {
        let replace = |line: String, (name, value): (&String, &String)| line.replace(name, value);
        self.0.iter().fold(line.to_owned(), replace)
    }

    /// A resource, which is an object with an `id`, may have more members than are expected.
    fn compare(&mut self, expected: &Value, actual: &Value) {
        match (expected, actual) {
            (Value::Object(wanted), Value::Object(found)) => {
                let comparable = found.contains_key("id") || found.len() == wanted.len();
                assert!(comparable, "expected {expected}, got {actual}");
                for (name, value) in wanted {
                    self.compare(value, &actual[name]);
                }
            }
            (Value::Array(wanted), Value::Array(found)) if wanted.len() == found.len() => {
                for (value, item) in wanted.iter().zip(found) {
                    self.compare(value, item);
                }
            }
            (Value::String(pattern), _) => match self.fill(pattern) {
                unset if unset.starts_with('<') => drop(self.0.insert(unset, text(actual).into())),
                filled => assert_eq!(*actual, filled),
            },
            _ => assert_eq!(actual, expected),
        }
    }
}
