//! The `traceparent` header of W3C Trace Context.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceParent {
    pub trace: u128,
    pub span: u64,
    pub sampled: bool,
}

impl TraceParent {
    /// A version after 00 may have more fields, which are ignored.
    pub fn parse(header: &str) -> Option<Self> {
        let mut fields = header.split('-');
        let mut next = |digits: usize| {
            let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
            let field = fields.next()?;
            let is_whole = field.len() == digits && field.bytes().all(is_digit);
            is_whole.then(|| u128::from_str_radix(field, 16).ok())?
        };
        let (version, trace, span, flags) = (next(2)?, next(32)?, next(16)?, next(2)?);
        let is_known = match version {
            0 => fields.next().is_none(),
            later => later != 0xff,
        };
        (is_known && trace != 0 && span != 0).then_some(Self {
            trace,
            span: span as u64,
            sampled: flags & 1 == 1,
        })
    }
}

impl fmt::Display for TraceParent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let flags = u8::from(self.sampled);
        write!(f, "00-{:032x}-{:016x}-{flags:02x}", self.trace, self.span)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VALID: &str = "00-000000000000000000000000000000ab-00000000000000cd-01";

    #[test]
    fn only_what_the_standard_allows_is_read() {
        let parent = TraceParent::parse(VALID).unwrap();
        assert_eq!((parent.trace, parent.span), (0xab, 0xcd));
        assert_eq!(parent.to_string(), VALID);
        let later = format!("01{}-more", &VALID[2..]);
        assert_eq!(TraceParent::parse(&later), Some(parent));
        for bad in [
            format!("{VALID}-more"),
            format!("ff{}", &VALID[2..]),
            VALID.replace("ab", "AB"),
            VALID.replace("ab", "00"),
            VALID.replace("cd", "00"),
            VALID.replace("-01", "-+1"),
            VALID.replace("-01", ""),
        ] {
            assert_eq!(TraceParent::parse(&bad), None, "{bad}");
        }
    }
}
