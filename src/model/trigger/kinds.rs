//! The kinds of trigger, and their options. The stored form, the API, its description, `func.yaml`
//! and `deploy` all follow from the declaration here.

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    RateLimit, Share, Trigger, TriggerAuth, User,
    declare::{OptionForm, TriggerOption, declare_triggers, is_unset, plain},
    http::{checked_auth, checked_host, checked_methods, checked_no_wake, checked_rate_limit},
    users::merged_users,
};
use crate::model::{Annotations, AnnotationsPatch, Id, Refusal, Time, given, refusal::require};

const MAX_RETRIES: u32 = 100;

// Several kinds may take one option. An option's first comment describes it in a reply, and its
// second in a request. `read` turns what a request gives into what the trigger holds, and is
// also given the option that `with` names.
declare_triggers! {
    kinds {
        Http("http", HttpOptions { methods, host, no_wake, auth, users, rate_limit, r#async }),
        Cron("cron", CronOptions { time_zone, body, retries }),
        Nats("nats", NatsOptions { response_subject, error_subject, retries }),
        Watch("watch", WatchOptions { filter, retries }),
    }
    options {
        /// Absent if any method is taken.
        methods: Vec<String> {
            /// The HTTP methods to take. An empty list takes any.
            input: Vec<String>, form: Words, read: checked_methods,
        }
        /// The name at whose root the source is served. Absent if it is served under `/t/APP`.
        host: Option<String> {
            /// For `http`: a name at whose root the source is served, in place of `/t/APP`. Empty means none.
            #[schema(example = "notes.example.com")]
            input: String, form: Text, read: checked_host,
        }
        /// Paths that the server answers itself while the function rests.
        no_wake: Vec<String> {
            /// For `http`: exact paths, as the function sees them, whose GET or HEAD never wakes it or keeps it awake.
            #[schema(max_items = 32)]
            input: Vec<String>, form: Words, read: checked_no_wake,
        }
        /// What a caller must present: `key`, `basic` or `none`. Absent for the app's invoke key, if it has one.
        #[schema(value_type = Option<String>)]
        auth: Option<TriggerAuth> {
            /// For `http`: `key`, `basic` or `none`. Empty means the app's invoke key, if the app has one.
            input: String, form: Text, read: checked_auth,
        }
        /// The names of those who may sign in. Their passwords cannot be read.
        #[schema(value_type = Vec<String>)]
        users: Vec<User> {
            /// For `auth: basic`: each is `NAME:PASSWORD`, or a `NAME` that keeps its password.
            #[schema(max_items = 32)]
            input: Vec<String>, form: Users, read: merged_users, with: users,
        }
        /// How often each client may call.
        #[schema(value_type = Option<String>)]
        rate_limit: Option<RateLimit> {
            /// For `http`: how often each client may call, as in `10/s` or `100/min`. Empty means no limit.
            input: String, form: Text, read: checked_rate_limit,
        }
        /// Whether a request is queued, and answered with 202.
        r#async: bool {
            /// For `http`: whether a request is queued, and answered with 202.
            input: bool, form: Flag, read: Ok::<_, Refusal>,
        }
        /// A timer's zone. Absent for UTC.
        time_zone: Option<String> {
            /// For `cron`: a name such as `Europe/Paris`. Empty means UTC.
            input: String, form: Text, read: text,
        }
        /// What a timer sends to the function.
        body: Option<String> {
            /// For `cron`: the body of each call. Empty means none.
            #[schema(max_length = 65536)]
            input: String, form: Verbatim, read: text,
        }
        /// Where the function's reply to a message is published.
        response_subject: Option<String> {
            /// For `nats`: where replies are published. Empty means nowhere.
            input: String, form: Text, read: text,
        }
        /// Where a message is published once its retries are used up.
        error_subject: Option<String> {
            /// For `nats`: where messages that failed for good are published. Empty means nowhere.
            input: String, form: Text, read: text,
        }
        /// Which events of its kind a watch takes. Absent if it takes all.
        filter: Vec<String> {
            /// For `watch`: terms such as `event=die` or `label=tier=web`. An empty list takes every event.
            #[schema(max_items = 32)]
            input: Vec<String>, form: List, read: Ok::<_, Refusal>,
        }
        /// Further attempts at a tick, a message or an event that failed. If absent, a tick has none, and the others the function's `retries`.
        retries: Option<u32> {
            /// For `cron`, `nats` and `watch`: further attempts at a call that failed. -1 restores the default.
            #[schema(minimum = -1, maximum = 100)]
            input: i64, form: Count, read: count,
        }
    }
}

impl Trigger {
    /// Its options, if it is requests that set it off.
    pub fn http(&self) -> Option<&HttpOptions> {
        match &self.options {
            TriggerOptions::Http(http) => Some(http),
            TriggerOptions::Cron(_) | TriggerOptions::Nats(_) | TriggerOptions::Watch(_) => None,
        }
    }

    /// Its options, if it is the engine's events that set it off.
    pub fn watch(&self) -> Option<&WatchOptions> {
        match &self.options {
            TriggerOptions::Watch(watch) => Some(watch),
            TriggerOptions::Http(_) | TriggerOptions::Cron(_) | TriggerOptions::Nats(_) => None,
        }
    }

    /// The rules of its kind, for its source and its options.
    pub(super) fn check_kind(&self) -> Result<(), Refusal> {
        match &self.options {
            TriggerOptions::Http(http) => http.check(&self.source),
            TriggerOptions::Cron(cron) => cron.check(self),
            TriggerOptions::Nats(nats) => nats.check(&self.source),
            TriggerOptions::Watch(watch) => watch.check(&self.source),
        }
    }
}

impl TriggerKind {
    fn check_takes(self, option: &str) -> Result<(), Refusal> {
        let takers = Self::ALL.iter().filter(|kind| kind.takes(option));
        let takers = takers.map(|kind| kind.name());
        require!(
            self.takes(option),
            "Invalid {option}: only a trigger of type {} takes it",
            takers.collect::<Vec<_>>().join(" or ")
        );
        Ok(())
    }
}

impl FromStr for TriggerKind {
    type Err = Refusal;

    fn from_str(name: &str) -> Result<Self, Refusal> {
        let found = Self::ALL.iter().copied().find(|kind| kind.name() == name);
        found.ok_or(Refusal::invalid("Trigger Type Not Supported"))
    }
}

fn text(input: String) -> Result<Option<String>, Refusal> {
    Ok(given(Some(input)))
}

pub(super) fn check_retries(retries: Option<u32>) -> Result<(), Refusal> {
    require!(
        retries <= Some(MAX_RETRIES),
        "Invalid retries: it must be between 0 and {MAX_RETRIES}"
    );
    Ok(())
}

/// -1 means none. Any other number that does not fit is left for the check of the range to refuse.
fn count(input: i64) -> Result<Option<u32>, Refusal> {
    Ok((input != -1).then(|| input.try_into().unwrap_or(u32::MAX)))
}
