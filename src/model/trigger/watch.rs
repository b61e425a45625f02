//! The rules for a watch trigger. Which kinds and terms there are is for the engine to say.

use super::{Trigger, TriggerInput, TriggerKind, WatchOptions, kinds::check_retries};
use crate::model::{Refusal, given, refusal::require};

const MAX_KIND_BYTES: usize = 255;
const MAX_TERMS: usize = 32;
const MAX_TERM_BYTES: usize = 1024;

impl WatchOptions {
    pub(super) fn check(&self, source: &str) -> Result<(), Refusal> {
        check_subject(source, &self.filter)?;
        check_retries(self.retries)
    }
}

impl TriggerInput {
    /// The kind and the filter that a watch would get, unless the `old` trigger has them already.
    pub fn new_watch(
        &self,
        old: Option<&Trigger>,
    ) -> Result<Option<(String, Vec<String>)>, Refusal> {
        let had = match old.map(|old| (old, old.watch())) {
            Some((old, Some(watch))) => (old.source.clone(), watch.filter.clone()),
            None if self.kind.as_deref() == Some(TriggerKind::Watch.name()) => Default::default(),
            _ => return Ok(None),
        };
        let source = given(self.source.clone()).unwrap_or_else(|| had.0.clone());
        let filter = self.filter.clone().unwrap_or_else(|| had.1.clone());
        require!(!source.is_empty(), "Missing Trigger Source");
        check_subject(&source, &filter)?;
        Ok(Some((source, filter)).filter(|new| *new != had))
    }
}

fn check_subject(source: &str, filter: &[String]) -> Result<(), Refusal> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '.' || c == '-';
    require!(
        source.len() <= MAX_KIND_BYTES
            && source.starts_with(|c: char| c.is_ascii_alphabetic())
            && source.chars().all(is_plain),
        "Invalid source: it must be a kind of object, such as container"
    );
    require!(
        filter.len() <= MAX_TERMS,
        "Invalid filter: it may have at most {MAX_TERMS} terms"
    );
    for term in filter {
        require!(
            term.len() <= MAX_TERM_BYTES,
            "Invalid filter: a term is longer than {MAX_TERM_BYTES} bytes"
        );
        let parts = term.split_once('=');
        require!(
            parts.is_some_and(|(name, value)| !name.is_empty() && !value.is_empty())
                && !term.contains(char::is_control),
            "Invalid filter: {term:?} is not of the form NAME=VALUE, as event=die is"
        );
    }
    Ok(())
}
