//! How one field of a definition takes a value from a request.

use serde::Serialize;

use super::{Refusal, refusal::require};

/// A field's default, bounds and merge. Each kind of field implements it once.
pub(super) trait Rule {
    /// As a request gives it.
    type Input;
    /// As it is stored and shown.
    type Value;

    fn default(&self) -> Self::Value;

    /// Whether the request asks for the default, which may depend on other fields.
    fn restores_default(&self, _given: &Self::Input) -> bool {
        false
    }

    /// What the field holds after a request. A value that stays as it was is not checked again,
    /// since it may have been stored under looser rules.
    fn merge(
        &self,
        name: &str,
        old: &Self::Value,
        given: Option<Self::Input>,
    ) -> Result<Self::Value, Refusal>;
}

/// A whole number from 0 to `max`.
#[derive(Clone, Copy, Debug)]
pub struct Number {
    pub unit: Unit,
    pub default: u32,
    pub max: u32,
    zero: Zero,
    /// Where Fn words its refusal in another way.
    out_of_range: Option<&'static str>,
    /// The server's setting that gives `max`, if one does.
    pub(super) max_setting: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Count,
    Mebibytes,
    Millicpus,
    Seconds,
}

/// What 0 means in a request.
#[derive(Clone, Copy, Debug)]
pub(super) enum Zero {
    Value,
    /// As in Fn's own fields.
    Absent,
    Default,
}

impl Number {
    pub(super) const fn new(unit: Unit, default: u32, max: u32) -> Self {
        Self {
            unit,
            default,
            max,
            zero: Zero::Value,
            out_of_range: None,
            max_setting: None,
        }
    }

    pub(super) const fn zero_is(self, zero: Zero) -> Self {
        Self { zero, ..self }
    }

    pub(super) const fn refused_with(mut self, message: &'static str) -> Self {
        self.out_of_range = Some(message);
        self
    }
}

impl Rule for Number {
    type Input = i64;
    type Value = u32;

    fn default(&self) -> u32 {
        self.default
    }

    fn restores_default(&self, &given: &i64) -> bool {
        given == 0 && matches!(self.zero, Zero::Default)
    }

    fn merge(&self, name: &str, &old: &u32, given: Option<i64>) -> Result<u32, Refusal> {
        let given = match (given, self.zero) {
            (None, _) | (Some(0), Zero::Absent) => return Ok(old),
            (Some(0), Zero::Default) => return Ok(self.default),
            (Some(given), _) => u32::try_from(given),
        };
        match (given, self.out_of_range) {
            (Ok(number), _) if number <= self.max || number == old => Ok(number),
            (_, Some(message)) => Err(Refusal::invalid(message)),
            (_, None) => Err(Refusal::invalid(format!(
                "{name} value is out of range, must be between 0 and {}{}",
                self.max,
                (self.max_setting.map(|name| format!(" ({name})"))).unwrap_or_default()
            ))),
        }
    }
}

/// True or false, with its default.
#[derive(Clone, Copy)]
pub(super) struct Flag(pub bool);

impl Rule for Flag {
    type Input = bool;
    type Value = bool;

    fn default(&self) -> bool {
        self.0
    }

    fn merge(&self, _: &str, &old: &bool, given: Option<bool>) -> Result<bool, Refusal> {
        Ok(given.unwrap_or(old))
    }
}

/// One of a few names, with its default. An empty string counts as absent.
#[derive(Clone, Copy)]
pub(super) struct Choice<T>(pub T);

/// An enum that [`choices!`] declares.
pub(super) trait Named: Copy + 'static {
    const ALL: &[Self];
    /// In the order of `ALL`.
    const NAMES: &[&str];
}

/// Declares an enum whose variants each have one name in requests, replies and the store.
macro_rules! choices {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident = $text:tt,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[derive(serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
        pub enum $name {
            $($(#[$about])* #[serde(rename = $text)] $variant,)+
        }

        impl $crate::model::rule::Named for $name {
            const ALL: &[Self] = &[$(Self::$variant),+];
            const NAMES: &[&str] = &[$($text),+];
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self { $(Self::$variant => $text),+ })
            }
        }
    };
}
pub(super) use choices;

impl<T: Named> Rule for Choice<T> {
    type Input = String;
    type Value = T;

    fn default(&self) -> T {
        self.0
    }

    fn merge(&self, name: &str, &old: &T, given: Option<String>) -> Result<T, Refusal> {
        let Some(given) = super::given(given) else {
            return Ok(old);
        };
        let index = T::NAMES.iter().position(|known| *known == given);
        index.map(|index| T::ALL[index]).ok_or_else(|| {
            let (others, last) = T::NAMES.split_at(T::NAMES.len() - 1);
            let known = format!("{} or {}", others.join(", "), last[0]);
            Refusal::invalid(format!("{name} must be {known}, not \"{given:.64}\""))
        })
    }
}

/// The path of an HTTP request, with any query. Empty by default, and an empty string clears it.
#[derive(Clone, Copy)]
pub(super) struct RequestPath;

impl Rule for RequestPath {
    type Input = String;
    type Value = String;

    fn default(&self) -> String {
        String::new()
    }

    fn merge(&self, name: &str, old: &String, given: Option<String>) -> Result<String, Refusal> {
        const MAX_BYTES: usize = 1024;
        let Some(path) = given.filter(|path| path != old) else {
            return Ok(old.clone());
        };
        let is_sent_as_it_is = |path: &str| {
            let parsed = path.parse::<http::uri::PathAndQuery>();
            path.starts_with('/') && path.is_ascii() && parsed.is_ok_and(|parsed| parsed == path)
        };
        require!(
            path.is_empty() || path.len() <= MAX_BYTES && is_sent_as_it_is(&path),
            "{name} must be a URL's path, such as /health: it starts with /, has at most \
             {MAX_BYTES} ASCII characters, and has no space or #"
        );
        Ok(path)
    }
}

/// A program's arguments. None by default, and replaced whole.
#[derive(Clone, Copy)]
pub(super) struct Words;

impl Rule for Words {
    type Input = Vec<String>;
    type Value = Vec<String>;

    fn default(&self) -> Vec<String> {
        Vec::new()
    }

    fn merge(
        &self,
        name: &str,
        old: &Vec<String>,
        given: Option<Vec<String>>,
    ) -> Result<Vec<String>, Refusal> {
        const MAX_WORDS: usize = 256;
        const MAX_BYTES: usize = 32 << 10;
        let Some(words) = given.filter(|words| words != old) else {
            return Ok(old.clone());
        };
        require!(
            words.len() <= MAX_WORDS && words.iter().map(String::len).sum::<usize>() <= MAX_BYTES,
            "{name} may have at most {MAX_WORDS} words, of {MAX_BYTES} bytes in all"
        );
        require!(
            !words.iter().any(|word| word.contains('\0')),
            "{name} must not contain NUL"
        );
        Ok(words)
    }
}
