//! A trigger: something that calls a function, and which of its revisions.

mod schedule;
mod source;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Annotations, AnnotationsPatch, Id, MAX_NAME_BYTES, Pattern, Refusal, Time, agrees, given,
    is_plain_name, refusal::require,
};

const METHODS: [&str; 9] = [
    "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE",
];
const MAX_SHARES: usize = 10;
const MAX_WEIGHT: u32 = 1_000_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Trigger {
    pub id: Id,
    pub name: String,
    pub app_id: Id,
    pub fn_id: Id,
    #[serde(rename = "type")]
    pub kind: TriggerKind,
    pub source: String,
    /// Absent if any method is taken.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub methods: Vec<String>,
    /// A timer's zone. Absent for UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
    /// What a timer sends to the function.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
    /// Where the function's reply to a message is published.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response_subject: Option<String>,
    /// Where a message is published once its retries are used up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_subject: Option<String>,
    /// Further attempts at a message that failed. Absent for the function's `retries`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retries: Option<u32>,
    /// The revision that is called. With neither this nor `split`, it is the latest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<u32>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub split: Vec<Share>,
    #[serde(default, skip_serializing_if = "Annotations::is_empty")]
    pub annotations: Annotations,
    pub created_at: Time,
    pub updated_at: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum TriggerKind {
    Http,
    Cron,
    Nats,
}

impl TriggerKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Cron => "cron",
            Self::Nats => "nats",
        }
    }
}

/// One revision's part of a trigger's calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Share {
    /// Absent, or 0, for the latest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<u32>,
    /// Relative to the sum of the weights.
    #[schema(maximum = 1000000)]
    pub weight: u32,
}

/// A trigger to create, or the changes to one. What an update leaves out stays as it is.
#[derive(Default, Deserialize, ToSchema)]
pub struct TriggerInput {
    /// Not allowed on create. On update, it must be the id in the path.
    pub id: Option<String>,
    /// Required on create.
    #[schema(max_length = 255, example = "order")]
    pub name: Option<String>,
    /// Required on create, ignored on update.
    pub app_id: Option<String>,
    /// Required on create. Changing it drops `revision` and `split`, unless they are given.
    pub fn_id: Option<String>,
    /// Required on create, ignored on update: `http`, `cron` or `nats`.
    #[serde(rename = "type")]
    #[schema(example = "http")]
    pub kind: Option<String>,
    /// Required on create. For `http`, a path, which may hold `{name}` and end in `{*name}` or `*`.
    /// For `cron`, an expression. For `nats`, a subject.
    #[schema(max_length = 2048, example = "/orders/{id}")]
    pub source: Option<String>,
    /// The HTTP methods to take. An empty list takes any.
    pub methods: Option<Vec<String>>,
    /// For `cron`: a name such as `Europe/Paris`. Empty means UTC.
    pub time_zone: Option<String>,
    /// For `cron`: the body of each call. Empty means none.
    #[schema(max_length = 65536)]
    pub body: Option<String>,
    /// For `nats`: where replies are published. Empty means nowhere.
    pub response_subject: Option<String>,
    /// For `nats`: where messages that failed for good are published. Empty means nowhere.
    pub error_subject: Option<String>,
    /// For `nats`: further attempts at a message that failed. -1 means the function's `retries`.
    #[schema(minimum = -1, maximum = 100)]
    pub retries: Option<i64>,
    /// Pins a revision, in place of any split. 0 drops the pin.
    pub revision: Option<u32>,
    /// Shares calls between revisions, in place of any pin. An empty list drops the split.
    #[schema(max_items = 10)]
    pub split: Option<Vec<Share>>,
    pub annotations: Option<AnnotationsPatch>,
    #[schema(ignore)]
    pub created_at: Option<Time>,
    #[schema(ignore)]
    pub updated_at: Option<Time>,
}

impl Trigger {
    /// Whether its function and revisions exist is for the caller to check.
    pub fn create(input: TriggerInput) -> Result<Self, Refusal> {
        require!(
            given(input.id).is_none(),
            "ID cannot be provided for Trigger creation"
        );
        require!(
            !input.created_at.is_some_and(Time::is_set),
            "Trigger Created At Provided for Create"
        );
        require!(
            !input.updated_at.is_some_and(Time::is_set),
            "Trigger ID Provided for Create"
        );
        let app_id = given(input.app_id).ok_or(Refusal::invalid("Missing App ID on Trigger"))?;
        let name = checked_name(input.name.unwrap_or_default())?;
        let fn_id = given(input.fn_id).ok_or(Refusal::invalid("Missing Fn ID on Trigger"))?;
        let kind = match input.kind.as_deref() {
            Some("http") => TriggerKind::Http,
            Some("cron") => TriggerKind::Cron,
            Some("nats") => TriggerKind::Nats,
            _ => return Err(Refusal::invalid("Trigger Type Not Supported")),
        };
        let now = Time::now();
        let mut trigger = Self {
            id: Id::generate(),
            name,
            app_id: Id::referred_to(&app_id),
            fn_id: Id::referred_to(&fn_id),
            kind,
            source: input.source.unwrap_or_default(),
            methods: checked_methods(&input.methods.unwrap_or_default())?,
            time_zone: given(input.time_zone),
            body: given(input.body),
            response_subject: given(input.response_subject),
            error_subject: given(input.error_subject),
            retries: input.retries.and_then(own_retries),
            revision: None,
            split: Vec::new(),
            annotations: Annotations::create(input.annotations)?,
            created_at: now,
            updated_at: now,
        };
        trigger.check_source()?;
        trigger.point_at(input.revision, input.split)?;
        Ok(trigger)
    }

    /// The result equals `self` if the input changes nothing.
    pub fn updated(&self, input: TriggerInput) -> Result<Self, Refusal> {
        require!(
            agrees(input.id, self.id),
            "ID in path does not match ID in body"
        );
        let mut trigger = self.clone();
        if let Some(name) = given(input.name) {
            trigger.name = checked_name(name)?;
        }
        if let Some(source) = given(input.source) {
            trigger.source = source;
        }
        if let Some(methods) = input.methods {
            trigger.methods = checked_methods(&methods)?;
        }
        for (field, change) in [
            (&mut trigger.time_zone, input.time_zone),
            (&mut trigger.body, input.body),
            (&mut trigger.response_subject, input.response_subject),
            (&mut trigger.error_subject, input.error_subject),
        ] {
            if change.is_some() {
                *field = given(change);
            }
        }
        trigger.retries = input.retries.map_or(self.retries, own_retries);
        trigger.check_source()?;
        trigger.fn_id = given(input.fn_id).map_or(self.fn_id, |id| Id::referred_to(&id));
        if trigger.fn_id != self.fn_id {
            // The numbers were the old function's.
            (trigger.revision, trigger.split) = (None, Vec::new());
        }
        trigger.point_at(input.revision, input.split)?;
        trigger.annotations = self.annotations.merged(input.annotations)?;
        if trigger != *self {
            trigger.updated_at = self.updated_at.next();
        }
        Ok(trigger)
    }

    /// The revisions that it names by number.
    pub fn pinned_revisions(&self) -> impl Iterator<Item = u32> {
        let shared = self.split.iter().filter_map(|share| share.revision);
        self.revision.into_iter().chain(shared)
    }

    /// The revision for one call, or `None` for the latest. `draw(n)` picks from `0..n`.
    pub fn choose_revision(&self, draw: impl FnOnce(u32) -> u32) -> Option<u32> {
        if self.split.is_empty() {
            return self.revision;
        }
        let drawn = draw(self.split.iter().map(|share| share.weight).sum());
        let mut reached = 0;
        let chosen = self.split.iter().find(|share| {
            reached += share.weight;
            drawn < reached
        });
        chosen?.revision
    }

    /// Whether some request would match both triggers equally well.
    pub fn collides_with(&self, other: &Self) -> bool {
        let share_a_method = self.methods.is_empty()
            || other.methods.is_empty()
            || self.methods.iter().any(|m| other.methods.contains(m));
        self.app_id == other.app_id
            && share_a_method
            && Pattern::parse(&self.source).matches_same_paths(&Pattern::parse(&other.source))
    }

    fn point_at(
        &mut self,
        revision: Option<u32>,
        split: Option<Vec<Share>>,
    ) -> Result<(), Refusal> {
        let pins = revision.is_some_and(|number| number != 0);
        let splits = split.as_ref().is_some_and(|shares| !shares.is_empty());
        require!(
            !(pins && splits),
            "A trigger takes either revision or split, not both"
        );
        if revision.is_some() || splits {
            self.revision = revision.filter(|_| pins);
        }
        if split.is_some() || pins {
            self.split = checked_split(split.unwrap_or_default())?;
        }
        Ok(())
    }
}

fn checked_name(name: String) -> Result<String, Refusal> {
    require!(!name.is_empty(), "Missing name on Trigger");
    require!(
        name.len() <= MAX_NAME_BYTES,
        "Trigger name must be {MAX_NAME_BYTES} characters or less"
    );
    require!(is_plain_name(&name), "Invalid name for Trigger");
    Ok(name)
}

/// Any other number that does not fit is left for the check of the range to refuse.
fn own_retries(given: i64) -> Option<u32> {
    (given != -1).then(|| given.try_into().unwrap_or(u32::MAX))
}

/// In upper case and a fixed order, without repeats.
fn checked_methods(methods: &[String]) -> Result<Vec<String>, Refusal> {
    for method in methods {
        require!(
            METHODS.iter().any(|m| m.eq_ignore_ascii_case(method)),
            "Invalid methods: {method:?} is not one of {}",
            METHODS.join(", ")
        );
    }
    let is_given = |known: &&str| methods.iter().any(|m| m.eq_ignore_ascii_case(known));
    let given = METHODS.into_iter().filter(is_given);
    Ok(given.map(str::to_owned).collect())
}

fn checked_split(mut shares: Vec<Share>) -> Result<Vec<Share>, Refusal> {
    require!(
        shares.len() <= MAX_SHARES,
        "Invalid split: it may have at most {MAX_SHARES} shares"
    );
    for share in &mut shares {
        share.revision = share.revision.filter(|&number| number != 0);
    }
    for (i, share) in shares.iter().enumerate() {
        require!(
            share.weight <= MAX_WEIGHT,
            "Invalid split: a weight must be between 0 and {MAX_WEIGHT}"
        );
        require!(
            shares[..i].iter().all(|s| s.revision != share.revision),
            "Invalid split: a revision appears twice"
        );
    }
    require!(
        shares.is_empty() || shares.iter().any(|share| share.weight > 0),
        "Invalid split: every weight is 0"
    );
    Ok(shares)
}
