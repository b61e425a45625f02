//! An app's invoke key, and tokens: checked here, and never seen by the function.

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header::AUTHORIZATION};

use crate::{access::Access, catalog::Target, http_error::HttpError, model::Scope};

pub const INVOKE_KEY: HeaderName = HeaderName::from_static("fn-invoke-key");
/// Each costs a hash. A command sends two: the key and its token.
const MOST_TRIED: usize = 4;

/// What a caller has to present.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Needed {
    Nothing,
    /// The app's invoke key, or a token.
    Key,
    Token,
}

impl Needed {
    /// Of a caller who names the function itself, and not a trigger.
    pub fn to_invoke(target: &Target) -> Self {
        match target.is_private() {
            true => Self::Token,
            false => Self::by_app_of(target),
        }
    }

    pub fn by_app_of(target: &Target) -> Self {
        match target.requires_key() {
            true => Self::Key,
            false => Self::Nothing,
        }
    }
}

/// Removes `Fn-Invoke-Key`, and an `Authorization` that holds what is needed. Any other
/// `Authorization` is the function's business.
pub fn take(
    headers: &mut HeaderMap,
    needed: Needed,
    target: &Target,
    access: &Access,
) -> Result<(), HttpError> {
    if needed == Needed::Nothing {
        headers.remove(INVOKE_KEY);
        return Ok(());
    }
    let mut is_too_narrow = false;
    let is_key = |text: &[u8]| target.requires_key() && target.accepts_key(text);
    let mut is_token = |text: &[u8]| {
        let allowed = token_allows(text, Scope::Invoke, target, access);
        is_too_narrow |= allowed == Some(false);
        allowed
    };
    let (mut passes, mut bearer_is_ours) = (false, false);
    for (text, is_bearer) in presented(headers) {
        let suffices = match is_key(text) {
            true => Some(needed == Needed::Key),
            false => is_token(text),
        };
        passes |= suffices == Some(true);
        bearer_is_ours |= is_bearer && suffices.is_some();
    }
    headers.remove(INVOKE_KEY);
    if bearer_is_ours {
        headers.remove(AUTHORIZATION);
    }
    let message = match needed {
        _ if passes => return Ok(()),
        _ if is_too_narrow => {
            let message = "This token may not invoke the functions of this app";
            return Err(HttpError::new(StatusCode::FORBIDDEN, message));
        }
        Needed::Token => "This function is private: it needs a token that may invoke it",
        _ if target.requires_key() => {
            "This app needs its invoke key, as Fn-Invoke-Key or as a bearer token"
        }
        _ => "This trigger needs its app's invoke key, and the app has none yet",
    };
    Err(HttpError::unauthorized(message, "Bearer".into()))
}

/// Whether the request presents a token that may read the logs of the target's app.
pub fn may_read(headers: &HeaderMap, target: &Target, access: &Access) -> bool {
    let mut all = presented(headers);
    all.any(|(text, _)| token_allows(text, Scope::Read, target, access) == Some(true))
}

/// Each key or token, and whether it came as a bearer's.
fn presented(headers: &HeaderMap) -> impl Iterator<Item = (&[u8], bool)> {
    let bearers = headers.get_all(AUTHORIZATION).iter();
    let bearers = bearers.filter_map(|value| after_scheme(value.as_bytes(), "Bearer "));
    let bearers = bearers.take(MOST_TRIED).map(|text| (text, true));
    let keys = headers.get_all(INVOKE_KEY).iter().take(MOST_TRIED);
    bearers.chain(keys.map(|key| (key.as_bytes(), false)))
}

/// `None` if the text is no token.
fn token_allows(text: &[u8], scope: Scope, target: &Target, access: &Access) -> Option<bool> {
    let bearer = HeaderValue::try_from([b"Bearer ", text].concat()).ok()?;
    let grant = access.authenticate(&HeaderMap::from_iter([(AUTHORIZATION, bearer)]))?;
    Some(grant.allows(scope, target.app_id))
}

pub fn after_scheme<'a>(authorization: &'a [u8], scheme: &str) -> Option<&'a [u8]> {
    let (given, rest) = authorization.split_at_checked(scheme.len())?;
    given
        .eq_ignore_ascii_case(scheme.as_bytes())
        .then_some(rest)
}
