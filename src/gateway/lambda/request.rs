//! What a request to the Invoke API asks for.

use http::{Method, request::Parts};
use percent_encoding::percent_decode_str;

use super::errors::AwsError;

/// The last segment of `InvokeWithResponseStream`'s path.
pub const STREAMING: &str = "response-streaming-invocations";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InvocationType {
    RequestResponse,
    Event,
    DryRun,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Wanted {
    pub name: String,
    pub revision: Option<u32>,
    pub invocation_type: InvocationType,
    /// The reply is to be an event stream.
    pub streams: bool,
    pub log_tail: bool,
}

impl Wanted {
    pub fn of(head: &Parts) -> Result<Self, AwsError> {
        let segments: Vec<_> = head.uri.path().trim_end_matches('/').split('/').collect();
        let (name, streams) = match (head.method == Method::POST, &segments[..]) {
            (true, ["", "2015-03-31", "functions", name, "invocations"]) => (name, false),
            (true, ["", "2021-11-15", "functions", name, STREAMING]) => (name, true),
            _ => return Err(AwsError::unknown_operation()),
        };
        let name = percent_decode_str(name).decode_utf8_lossy();
        let (name, in_name) = without_arn(&name)?;
        let query = head.uri.query().unwrap_or_default().as_bytes();
        let in_query = url::form_urlencoded::parse(query).find(|(name, _)| name == "Qualifier");
        let in_query = in_query
            .as_ref()
            .map(|it| &*it.1)
            .filter(|it| !it.is_empty());
        if in_name.zip(in_query).is_some_and(|(a, b)| a != b) {
            return Err(AwsError::invalid(
                "The name and the Qualifier give different versions",
            ));
        }
        let header = |name| head.headers.get(name).map(|it| it.as_bytes());
        let invocation_type = match header("x-amz-invocation-type") {
            None | Some(b"RequestResponse") => InvocationType::RequestResponse,
            Some(b"DryRun") => InvocationType::DryRun,
            Some(b"Event") if !streams => InvocationType::Event,
            Some(_) => {
                return Err(AwsError::invalid(
                    "InvocationType must be RequestResponse, DryRun or, unless it streams, Event",
                ));
            }
        };
        let log_tail = match header("x-amz-log-type") {
            None | Some(b"None") => false,
            Some(b"Tail") => invocation_type == InvocationType::RequestResponse,
            Some(_) => return Err(AwsError::invalid("LogType must be None or Tail")),
        };
        Ok(Self {
            name: name.to_owned(),
            revision: revision_of(in_name.or(in_query))?,
            invocation_type,
            streams,
            log_tail,
        })
    }
}

/// The function's name, and its qualifier. The region and the account are ignored.
fn without_arn(text: &str) -> Result<(&str, Option<&str>), AwsError> {
    let parts: Vec<_> = text.split(':').collect();
    let rest = match &parts[..] {
        ["arn", _, "lambda", _, _, "function", rest @ ..] => rest,
        [_, "function", rest @ ..] if !rest.is_empty() => rest,
        all => all,
    };
    match rest {
        [name] if !name.is_empty() => Ok((name, None)),
        [name, qualifier] if !name.is_empty() => Ok((name, Some(qualifier))),
        _ => Err(AwsError::invalid(
            "FunctionName must be a name or an ARN, with at most a version",
        )),
    }
}

fn revision_of(qualifier: Option<&str>) -> Result<Option<u32>, AwsError> {
    match qualifier {
        None | Some("$LATEST") => Ok(None),
        Some(text) => match text.parse() {
            Ok(number) if text.starts_with(|c: char| c.is_ascii_digit()) => Ok(Some(number)),
            _ => Err(AwsError::not_found(format!(
                "Alias not found: {text:.128}. There are none: give a revision's number, or $LATEST"
            ))),
        },
    }
}

#[cfg(test)]
mod tests {
    use http::Request;
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    fn named(name: &str, query: &str) -> Option<(String, Option<u32>)> {
        let request = Request::post(format!("/2015-03-31/functions/{name}/invocations{query}"));
        let wanted = Wanted::of(&request.body(()).unwrap().into_parts().0).ok()?;
        Some((wanted.name, wanted.revision))
    }

    #[test]
    fn every_form_of_a_name_gives_its_function_and_its_revision() {
        for (name, query, expected) in [
            ("shop.orders", "", Some(("shop.orders", None))),
            ("f%3A3", "?Qualifier=3", Some(("f", Some(3)))),
            ("f", "?Qualifier=%24LATEST", Some(("f", None))),
            ("123:function:f", "?Qualifier=", Some(("f", None))),
            (
                "arn:aws-cn:lambda:r:1:function:a.f:7",
                "",
                Some(("a.f", Some(7))),
            ),
            ("f:1", "?Qualifier=2", None),
            ("f:live", "", None),
            ("f:+1", "", None),
            ("f:99999999999", "", None),
            ("arn:aws:lambda:r:1:function:", "", None),
            ("arn:aws:s3:::bucket", "", None),
        ] {
            let expected = expected.map(|(name, revision)| (name.to_owned(), revision));
            assert_eq!(named(name, query), expected, "{name}{query}");
        }
    }

    #[test]
    fn no_name_is_read_as_one_with_a_qualifier_left_in_it() {
        let words = [
            ":", "%3A", "arn", "lambda", "function", "f", "1", "$LATEST", "%FF", ".",
        ];
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..5000 {
            let text: String = (0..random.random_range(0..14))
                .map(|_| words[random.random_range(0..words.len())])
                .collect();
            if let Some((name, _)) = named(&text, "") {
                assert!(!name.is_empty() && !name.contains(':'), "{text}");
            }
        }
    }
}
