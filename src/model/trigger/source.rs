//! The rules for a trigger's source, and for the fields that belong to one type of trigger.

use super::{Trigger, TriggerKind, schedule::Schedule};
use crate::model::{Pattern, Refusal, Time, refusal::require};

const MAX_SOURCE_BYTES: usize = 2048;
const MAX_SUBJECT_BYTES: usize = 255;
const MAX_BODY_BYTES: usize = 64 << 10;
const MAX_RETRIES: u32 = 100;

impl Trigger {
    /// A cron trigger's first tick later than `after`.
    pub fn next_tick(&self, after: Time) -> Result<Time, Refusal> {
        let schedule = Schedule::parse(&self.source, self.time_zone.as_deref())?;
        let never = "Invalid source: its day of month never comes in its month";
        let next = schedule.next(after, self.created_at);
        next.ok_or(Refusal::invalid(never))
    }

    pub(super) fn check_source(&self) -> Result<(), Refusal> {
        use TriggerKind::{Cron, Http, Nats};
        let source = &self.source;
        require!(!source.is_empty(), "Missing Trigger Source");
        require!(
            source.len() <= MAX_SOURCE_BYTES,
            "Invalid Trigger Source: it is longer than {MAX_SOURCE_BYTES} bytes"
        );
        for (field, is_set, kind) in [
            ("methods", !self.methods.is_empty(), Http),
            ("time_zone", self.time_zone.is_some(), Cron),
            ("body", self.body.is_some(), Cron),
            ("response_subject", self.response_subject.is_some(), Nats),
            ("error_subject", self.error_subject.is_some(), Nats),
            ("retries", self.retries.is_some(), Nats),
        ] {
            require!(
                !is_set || kind == self.kind,
                "Invalid {field}: only a trigger of type {} takes it",
                kind.name()
            );
        }
        match self.kind {
            Http => {
                require!(source.starts_with('/'), "Missing Trigger Source Prefix '/'");
                Pattern::parse(source).check()
            }
            Cron => {
                require!(
                    self.body.as_ref().map_or(0, String::len) <= MAX_BODY_BYTES,
                    "Invalid body: it is longer than {MAX_BODY_BYTES} bytes"
                );
                self.next_tick(Time::now()).map(drop)
            }
            Nats => self.check_subjects(),
        }
    }

    fn check_subjects(&self) -> Result<(), Refusal> {
        check_subject("source", &self.source)?;
        for (field, subject) in [
            ("response_subject", &self.response_subject),
            ("error_subject", &self.error_subject),
        ] {
            let Some(subject) = subject else { continue };
            check_subject(field, subject)?;
            require!(
                !subject.contains(['*', '>']),
                "Invalid {field}: it cannot have wildcards"
            );
            require!(
                !matches(&self.source, subject),
                "Invalid {field}: the source matches it, so the trigger would feed itself"
            );
        }
        require!(
            self.retries <= Some(MAX_RETRIES),
            "Invalid retries: it must be between 0 and {MAX_RETRIES}"
        );
        Ok(())
    }
}

fn check_subject(field: &str, subject: &str) -> Result<(), Refusal> {
    let is_word = |token: &str| {
        let is_plain = |c: char| !(c.is_whitespace() || c.is_control() || c == '*' || c == '>');
        !token.is_empty() && token.chars().all(is_plain)
    };
    let mut tokens = subject.split('.');
    let last = tokens.next_back().unwrap_or_default();
    require!(
        tokens.all(|token| token == "*" || is_word(token))
            && (last == "*" || last == ">" || is_word(last)),
        "Invalid {field}: a subject is words joined by dots, where * stands for any one word and \
         a final > for the rest"
    );
    require!(
        subject.len() <= MAX_SUBJECT_BYTES,
        "Invalid {field}: it is longer than {MAX_SUBJECT_BYTES} bytes"
    );
    // A reply that is published there would be a command to the broker.
    require!(
        !subject.starts_with('$') || field == "source",
        "Invalid {field}: subjects that begin with $ are the broker's own"
    );
    Ok(())
}

fn matches(filter: &str, subject: &str) -> bool {
    let mut words = subject.split('.');
    for token in filter.split('.') {
        match words.next() {
            Some(_) if token == ">" => return true,
            Some(word) if token == "*" || token == word => {}
            _ => return false,
        }
    }
    words.next().is_none()
}
