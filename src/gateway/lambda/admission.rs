//! Who may use the Invoke API: whoever may use `/invoke`. A signature stands for the key or the token
//! that its credentials were made from.

use http::{HeaderMap, HeaderValue, header::ORIGIN, request::Parts};

use super::{errors::AwsError, signature::Signature};
use crate::{
    access::OpenedCredentials,
    catalog::Target,
    gateway::{
        Guard,
        keys::{self, INVOKE_KEY, Needed},
    },
};

/// A signed request, which cannot be judged before its body has been read.
pub struct Pending<'a> {
    guard: &'a Guard,
    target: &'a Target,
    log_tail: bool,
    signature: Signature,
    credentials: OpenedCredentials,
}

/// Refuses all that it can without the body. With `None`, the request has been admitted.
pub fn begin<'a>(
    guard: &'a Guard,
    head: &mut Parts,
    target: &'a Target,
    log_tail: bool,
) -> Result<Option<Pending<'a>>, AwsError> {
    let is_guarded =
        Needed::to_invoke(target) != Needed::Nothing || log_tail && !guard.access.is_open();
    // AWS's clients sign every request, with whatever credentials they have.
    let signature = match is_guarded && !head.headers.contains_key(INVOKE_KEY) {
        true => Signature::of(&head.headers)?,
        false => None,
    };
    let Some(signature) = signature else {
        return admit(guard, &mut head.headers, target, log_tail).map(|()| None);
    };
    let credentials = guard.access.open_aws_credentials(&signature.access_key_id);
    let credentials = credentials.ok_or_else(|| {
        let message = "This server did not make this access key. `fnserver aws-credentials` makes \
                       one from a token or an invoke key";
        AwsError::forbidden("UnrecognizedClient", message)
    })?;
    Ok(Some(Pending {
        guard,
        target,
        log_tail,
        signature,
        credentials,
    }))
}

impl Pending<'_> {
    pub fn finish(self, head: &mut Parts, body: &[u8]) -> Result<(), AwsError> {
        let OpenedCredentials {
            secret_access_key,
            key,
        } = self.credentials;
        self.signature.verify(head, body, &secret_access_key)?;
        (head.headers).extend(HeaderValue::try_from(key).map(|key| (INVOKE_KEY, key)).ok());
        admit(self.guard, &mut head.headers, self.target, self.log_tail)
    }
}

fn admit(
    guard: &Guard,
    headers: &mut HeaderMap,
    target: &Target,
    log_tail: bool,
) -> Result<(), AwsError> {
    // With no token, logs are for whoever can connect, but not for the pages that they visit.
    let may_read = || match guard.access.is_open() {
        true => !headers.contains_key(ORIGIN),
        false => keys::may_read(headers, target, &guard.access),
    };
    let may_have_tail = !log_tail || may_read();
    guard.admit_to_invoke(headers, target)?;
    may_have_tail.then_some(()).ok_or_else(no_tail)
}

pub fn no_tail() -> AwsError {
    let message = "The log's tail needs a token that may read this app, as its other logs do";
    AwsError::forbidden("AccessDenied", message)
}
