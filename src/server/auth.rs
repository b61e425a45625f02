//! Finds out who a request to the management routes comes from. Calls do not pass through here.

use std::net::IpAddr;

use anyhow::bail;
use http::{HeaderMap, HeaderValue, Request, StatusCode, header, uri::Authority};
use url::Url;

use crate::{
    access::{Access, Grant, is_public},
    http_error::HttpError,
    model::ANONYMOUS,
    settings::{self, Origins},
};

/// Endings that nobody can register in the public DNS.
const PRIVATE_DOMAINS: &[&str] = &[".local", ".internal", ".home.arpa"];

pub struct Auth {
    access: Access,
    /// With no token of any kind: what a request must pass, and what it then may do.
    open: Option<(BrowserGuard, Grant)>,
}

/// With no token, being able to connect is the only credential. A web page must not borrow it from
/// its visitor, by a cross-site request or by pointing its own name at this server (DNS rebinding).
pub struct BrowserGuard {
    origins: Origins,
    public_origin: Option<String>,
    public_host: Option<String>,
    /// Other machines may connect, under names that the server cannot know.
    anonymous: bool,
}

impl Auth {
    pub fn new(access: Access, browsers: BrowserGuard) -> Self {
        let anonymous = access.is_open().then(|| access.grant_all(ANONYMOUS));
        Self {
            access,
            open: anonymous.map(|grant| (browsers, grant)),
        }
    }

    /// Gives a request its [`Grant`], or else refuses it unless its route is public.
    pub fn authorize<B>(&self, request: &mut Request<B>) -> Result<(), HttpError> {
        match self.grant_for(request.headers()) {
            Ok(grant) => drop(request.extensions_mut().insert(grant)),
            Err(_) if is_public(request.uri().path()) => {}
            Err(refusal) => return Err(refusal),
        }
        Ok(())
    }

    pub fn grant_for(&self, headers: &HeaderMap) -> Result<Grant, HttpError> {
        match &self.open {
            Some((browsers, grant)) => browsers.check(headers).map(|()| grant.clone()),
            None => (self.access.identify(headers))
                .map_err(|cause| HttpError::new(StatusCode::UNAUTHORIZED, cause.to_string())),
        }
    }
}

impl BrowserGuard {
    pub fn new(
        access: &settings::Access,
        host: IpAddr,
        public_url: Option<&Url>,
    ) -> anyhow::Result<Self> {
        let is_guarded = access.api_token.is_some() || host.to_canonical().is_loopback();
        if !is_guarded && !access.allow_anonymous {
            bail!(
                "refusing to listen on {host} (FN_HOST) with no token, since anyone who can \
                 connect could run code here: set FN_API_TOKEN, or accept that with \
                 FN_ALLOW_ANONYMOUS=true"
            );
        }
        Ok(Self {
            origins: access.api_cors_origins.clone().unwrap_or_default(),
            public_origin: public_url.map(|url| url.origin().ascii_serialization()),
            public_host: public_url.and_then(Url::host_str).map(str::to_owned),
            anonymous: access.allow_anonymous,
        })
    }

    fn check(&self, headers: &HeaderMap) -> Result<(), HttpError> {
        let refusal = match headers.get(header::ORIGIN) {
            Some(origin) if self.origins.lists(origin) => return Ok(()),
            Some(origin) if !is_own_origin(origin, headers, self.public_origin.as_deref()) => {
                "Origin not allowed: a page on another site may manage this server only if \
                 FN_API_CORS_ORIGINS names it, or with FN_API_TOKEN"
            }
            _ if !self.accepts_host(headers) => {
                "Host not allowed: use the server's address, or name this host in \
                 FN_PUBLIC_LB_URL, or set FN_API_TOKEN"
            }
            _ => return Ok(()),
        };
        Err(HttpError::new(StatusCode::FORBIDDEN, refusal))
    }

    fn accepts_host(&self, headers: &HeaderMap) -> bool {
        // Every browser sends one.
        let Some(host) = headers.get(header::HOST) else {
            return true;
        };
        let Ok(authority) = Authority::try_from(host.as_bytes()) else {
            return false;
        };
        let name = authority.host().trim_end_matches('.').to_ascii_lowercase();
        let is_own = name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || name == "localhost"
            // A page that a trigger served there may still be open when the trigger has gone.
            || (name.ends_with(".localhost") && !is_from_browser(headers))
            || self.public_host.as_ref() == Some(&name);
        let is_private = !name.contains('.') || PRIVATE_DOMAINS.iter().any(|d| name.ends_with(d));
        is_own || (self.anonymous && (is_private || !is_from_browser(headers)))
    }
}

/// A page cannot leave `Origin` off a request that changes anything.
fn is_from_browser(headers: &HeaderMap) -> bool {
    headers.contains_key(header::ORIGIN)
        || text(headers, header::USER_AGENT).is_some_and(|agent| agent.starts_with("Mozilla/"))
}

/// Whether the request comes from a page that was loaded from this server.
pub fn is_own_origin(origin: &HeaderValue, headers: &HeaderMap, public: Option<&str>) -> bool {
    let origin = origin.to_str().unwrap_or_default();
    // A proxy in front may have ended TLS, so the scheme says nothing.
    let same_host = match (origin.split_once("://"), text(headers, header::HOST)) {
        (Some((_, authority)), Some(host)) => authority.eq_ignore_ascii_case(host),
        _ => false,
    };
    same_host || public == Some(origin)
}

fn text(headers: &HeaderMap, name: header::HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_no_token(anonymous: bool) -> BrowserGuard {
        BrowserGuard {
            origins: Origins {
                any: true,
                listed: vec!["https://admin.example".to_owned()],
            },
            public_origin: Some("https://fn.example".to_owned()),
            public_host: Some("fn.example".to_owned()),
            anonymous,
        }
    }

    fn admits(guard: &BrowserGuard, headers: &[(&str, &str)]) -> bool {
        let mut request = Request::get("/v2/apps");
        for (name, value) in headers.iter().filter(|(_, value)| !value.is_empty()) {
            request = request.header(*name, *value);
        }
        guard.check(request.headers_ref().unwrap()).is_ok()
    }

    #[test]
    fn with_no_token_only_the_servers_own_pages_and_listed_ones_are_admitted() {
        const BROWSER: &str = "Mozilla/5.0";
        // Host, Origin, User-Agent; then whether it passes by default, and when anonymous.
        for (host, origin, agent, expected) in [
            ("localhost:8080", "", "", [true, true]),
            ("[::1]:8080", "http://[::1]:8080", BROWSER, [true, true]),
            ("10.0.0.7", "https://fn.example", BROWSER, [true, true]),
            ("FN.example.", "", BROWSER, [true, true]),
            ("localhost", "https://admin.example", BROWSER, [true, true]),
            (
                "localhost",
                "https://other.example",
                BROWSER,
                [false, false],
            ),
            (
                "localhost",
                "http://localhost:3000",
                BROWSER,
                [false, false],
            ),
            ("localhost", "null", BROWSER, [false, false]),
            ("other.example", "http://other.example", "", [false, false]),
            ("other.example", "", BROWSER, [false, false]),
            ("localhost.other.example", "", BROWSER, [false, false]),
            ("other.example", "", "curl/8", [false, true]),
            ("box:8080", "http://box:8080", BROWSER, [false, true]),
            ("notes.localhost", "", BROWSER, [false, false]),
            ("notes.localhost", "", "curl/8", [true, true]),
            ("box.internal", "", BROWSER, [false, true]),
        ] {
            let headers = [("host", host), ("origin", origin), ("user-agent", agent)];
            let passes = [false, true].map(|anonymous| admits(&with_no_token(anonymous), &headers));
            assert_eq!(passes, expected, "{headers:?}");
        }
    }
}
