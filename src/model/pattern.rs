//! An HTTP trigger's source, read as a path with parameters.

use super::{Refusal, refusal::require};

/// Bounds the depth of a match.
const MAX_SEGMENTS: usize = 64;
/// The parameter that a bare `*` fills.
const BARE_WILDCARD: &str = "rest";

#[derive(Debug, PartialEq, Eq)]
pub struct Pattern<'a>(pub Vec<Segment<'a>>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Segment<'a> {
    Literal(&'a str),
    /// `{name}`: one segment that is not empty.
    Parameter(&'a str),
    /// `{*name}`, or a final `*`: the rest of the path, which may be empty.
    Wildcard(&'a str),
}

impl<'a> Pattern<'a> {
    /// Whatever is not a well-formed parameter is literal, since Fn allows any text in a source.
    pub fn parse(source: &'a str) -> Self {
        let texts = source.split('/').skip(1);
        let mut segments: Vec<_> = texts.map(Segment::parse).collect();
        if let Some(last @ Segment::Literal("*")) = segments.last_mut() {
            *last = Segment::Wildcard(BARE_WILDCARD);
        }
        Self(segments)
    }

    /// The names of the parameters, in order.
    pub fn names(&self) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter_map(|segment| match *segment {
            Segment::Literal(_) => None,
            Segment::Parameter(name) | Segment::Wildcard(name) => Some(name),
        })
    }

    pub fn is_exact(&self) -> bool {
        self.names().next().is_none()
    }

    pub(super) fn matches_same_paths(&self, other: &Self) -> bool {
        self.0.len() == other.0.len()
            && self.0.iter().zip(&other.0).all(|pair| match pair {
                (Segment::Parameter(_), Segment::Parameter(_))
                | (Segment::Wildcard(_), Segment::Wildcard(_)) => true,
                (a, b) => a == b,
            })
    }

    pub(super) fn check(&self) -> Result<(), Refusal> {
        require!(
            self.is_exact() || self.0.len() <= MAX_SEGMENTS,
            "Invalid Trigger Source: one with parameters may have at most {MAX_SEGMENTS} segments"
        );
        let mut before_last = self.0.iter().rev().skip(1);
        require!(
            !before_last.any(|segment| matches!(segment, Segment::Wildcard(_))),
            "Invalid Trigger Source: a wildcard must be the last segment"
        );
        for (i, name) in self.names().enumerate() {
            // Parameters become headers, whose names have no case.
            require!(
                !self.names().take(i).any(|n| n.eq_ignore_ascii_case(name)),
                "Invalid Trigger Source: the parameter {name:?} appears twice"
            );
        }
        Ok(())
    }
}

impl<'a> Segment<'a> {
    fn parse(text: &'a str) -> Self {
        let is_name = |name: &str| {
            let allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
            !name.is_empty() && name.chars().all(allowed)
        };
        let inside = text.strip_prefix('{').and_then(|t| t.strip_suffix('}'));
        let inside = inside.unwrap_or_default();
        match inside.strip_prefix('*') {
            Some(name) if is_name(name) => Self::Wildcard(name),
            None if is_name(inside) => Self::Parameter(inside),
            _ => Self::Literal(text),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Segment::*, *};

    #[test]
    fn only_whole_well_formed_segments_are_parameters() {
        assert_eq!(
            Pattern::parse("/a/{id}/{*path}").0,
            [Literal("a"), Parameter("id"), Wildcard("path")]
        );
        assert_eq!(Pattern::parse("/*/*").0, [Literal("*"), Wildcard("rest")]);
        for source in [
            "/",
            "//",
            "/a/",
            "/{}",
            "/{*}",
            "/{a b}",
            "/{a}.json",
            "/a*",
        ] {
            assert!(Pattern::parse(source).is_exact(), "{source}");
        }
    }

    #[test]
    fn ambiguous_patterns_are_refused() {
        let deep = format!("{}/{{a}}", "/x".repeat(MAX_SEGMENTS));
        for source in ["/{*a}/b", "/{*a}/", "/{id}/{ID}", "/{rest}/*", &deep] {
            assert!(Pattern::parse(source).check().is_err(), "{source}");
        }
    }
}
