//! The headers by which a proxy tells an app where a request came from.

use http::{
    HeaderMap, HeaderName, HeaderValue,
    header::{FORWARDED, HOST},
};

use crate::Origin;

const FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
const ORIGINAL_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const PREFIX: HeaderName = HeaderName::from_static("x-forwarded-prefix");
const REAL_IP: HeaderName = HeaderName::from_static("x-real-ip");

/// `X-Forwarded-For` is the server's own by now. The others are believed only from a proxy.
pub fn describe(headers: &mut HeaderMap, origin: Option<Origin>, prefix: &str) {
    let via_proxy = origin.is_some_and(|origin| origin.via_proxy);
    // No proxy spells one with `_`, and few remove those that its client sent.
    let is_forged = |it: &&HeaderName| is_claim(it) && (!via_proxy || it.as_str().contains('_'));
    let forged: Vec<_> = headers.keys().filter(is_forged).cloned().collect();
    forged.iter().for_each(|name| drop(headers.remove(name)));
    let Some(Origin { scheme, .. }) = origin else {
        return;
    };
    headers.insert(PROTO, HeaderValue::from_static(scheme));
    if let Some(host) = headers.get(HOST).cloned() {
        headers.entry(ORIGINAL_HOST).or_insert(host);
    }
    let outer = text(headers, &PREFIX).trim_end_matches('/');
    let prefix = [outer, prefix].concat();
    // The last is the server's peer, and the one before it is the word of a proxy that is believed.
    let mut callers = text(headers, &FOR).rsplit(',').map(str::trim);
    let (peer, behind_it) = (callers.next(), callers.next());
    let caller = behind_it.or(peer).unwrap_or_default().to_owned();
    let forwarded = forwarded(&caller, text(headers, &ORIGINAL_HOST), scheme);
    for (name, value) in [(PREFIX, prefix), (REAL_IP, caller), (FORWARDED, forwarded)] {
        if !value.is_empty()
            && let Ok(value) = HeaderValue::try_from(value)
        {
            headers.insert(name, value);
        }
    }
}

/// Some servers cannot tell `_` from `-`.
fn is_claim(name: &HeaderName) -> bool {
    if !name.as_str().starts_with('x') || name == FOR {
        return name == FORWARDED;
    }
    let name = name.as_str().replace('_', "-");
    name.starts_with("x-forwarded-") || name == REAL_IP.as_str()
}

fn text<'a>(headers: &'a HeaderMap, name: &HeaderName) -> &'a str {
    let value = headers.get(name).and_then(|value| value.to_str().ok());
    value.unwrap_or_default()
}

/// As RFC 7239 has it. What could end a quoted value is no address and no host.
fn forwarded(caller: &str, host: &str, scheme: &str) -> String {
    let is_plain = |text: &str| !text.is_empty() && !text.contains(['"', '\\']);
    let caller = match caller.parse() {
        Ok(std::net::IpAddr::V4(_)) => caller.to_owned(),
        Ok(std::net::IpAddr::V6(_)) => format!("\"[{caller}]\""),
        Err(_) => "unknown".to_owned(),
    };
    match is_plain(host) {
        true => format!("for={caller};host=\"{host}\";proto={scheme}"),
        false => format!("for={caller};proto={scheme}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn described(via_proxy: bool, given: &[(&'static str, &'static str)]) -> Vec<String> {
        let pair = |&(name, value)| {
            (
                HeaderName::from_static(name),
                HeaderValue::from_static(value),
            )
        };
        let mut headers = given.iter().map(pair).collect();
        let origin = Origin {
            scheme: "https",
            prefix_bytes: 0,
            via_proxy,
        };
        describe(&mut headers, Some(origin), "/t/app");
        let line =
            |(name, value): (_, &HeaderValue)| format!("{name}: {}", value.to_str().unwrap());
        let mut lines: Vec<_> = headers.iter().map(line).collect();
        lines.sort();
        lines
    }

    #[test]
    fn a_clients_claims_are_replaced() {
        let given = [
            ("host", "a.example:8443"),
            ("x-forwarded-for", "::1"),
            ("x-forwarded-host", "forged"),
            ("x_forwarded_proto", "forged"),
            ("x-forwarded-port", "1"),
            ("x-forwarded-prefix", "/forged"),
            ("x-real-ip", "10.0.0.1"),
            ("forwarded", "for=10.0.0.1"),
        ];
        let expected = [
            r#"forwarded: for="[::1]";host="a.example:8443";proto=https"#,
            "host: a.example:8443",
            "x-forwarded-for: ::1",
            "x-forwarded-host: a.example:8443",
            "x-forwarded-prefix: /t/app",
            "x-forwarded-proto: https",
            "x-real-ip: ::1",
        ];
        assert_eq!(described(false, &given), expected);
    }

    #[test]
    fn a_trusted_proxy_is_believed_but_not_its_client() {
        let given = [
            ("host", "inner"),
            ("x-forwarded-for", "10.9.9.9, 192.0.2.7, 127.0.0.1"),
            ("x-forwarded-host", "outer.example"),
            ("x-forwarded-prefix", "/apps/"),
            ("x_forwarded_host", "forged"),
        ];
        let lines = described(true, &given);
        assert!(!lines.concat().contains("forged"));
        for line in [
            r#"forwarded: for=192.0.2.7;host="outer.example";proto=https"#,
            "x-forwarded-prefix: /apps/t/app",
            "x-real-ip: 192.0.2.7",
        ] {
            assert!(lines.iter().any(|it| it == line), "{line} in {lines:?}");
        }
    }
}
