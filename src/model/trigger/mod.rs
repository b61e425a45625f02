//! A trigger: something that calls a function, and which of its revisions.

mod cron;
mod declare;
mod host;
mod http;
mod kinds;
mod nats;
mod rate;
#[cfg(test)]
mod tests;
mod users;
mod watch;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::{
    declare::OptionForm,
    host::{host_name, requested_host},
    http::TriggerAuth,
    kinds::{
        CronOptions, NatsOptions, TriggerInput, TriggerJson, TriggerKind, TriggerOptions,
        WatchOptions,
    },
    rate::RateLimit,
    users::{Password, User},
};
use super::{
    Annotations, Id, MAX_NAME_BYTES, Refusal, Time, agrees, given, is_plain_name, refusal::require,
};

const MAX_SOURCE_BYTES: usize = 2048;
const MAX_SHARES: usize = 10;
const MAX_WEIGHT: u32 = 1_000_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "TriggerJson", try_from = "TriggerJson")]
pub struct Trigger {
    pub id: Id,
    pub name: String,
    pub app_id: Id,
    pub fn_id: Id,
    pub source: String,
    pub options: TriggerOptions,
    /// The revision that is called. With neither this nor `split`, it is the latest.
    pub revision: Option<u32>,
    pub split: Vec<Share>,
    pub annotations: Annotations,
    pub created_at: Time,
    pub updated_at: Time,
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

impl Share {
    /// The revision for one call, or `None` for the latest. `draw(n)` picks from `0..n`.
    pub fn choose(split: &[Self], draw: impl FnOnce(u32) -> u32) -> Option<u32> {
        let drawn = draw(split.iter().map(|share| share.weight).sum());
        let mut reached = 0;
        let chosen = split.iter().find(|share| {
            reached += share.weight;
            drawn < reached
        });
        chosen?.revision
    }
}

impl Trigger {
    /// Whether its function and revisions exist is for the caller to check.
    pub fn create(mut input: TriggerInput) -> Result<Self, Refusal> {
        require!(
            given(input.id.take()).is_none(),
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
        let app_id =
            given(input.app_id.take()).ok_or(Refusal::invalid("Missing App ID on Trigger"))?;
        let name = checked_name(input.name.take().unwrap_or_default())?;
        let fn_id =
            given(input.fn_id.take()).ok_or(Refusal::invalid("Missing Fn ID on Trigger"))?;
        let kind: TriggerKind = input.kind.take().unwrap_or_default().parse()?;
        let now = Time::now();
        let mut trigger = Self {
            id: Id::generate(),
            name,
            app_id: Id::referred_to(&app_id),
            fn_id: Id::referred_to(&fn_id),
            source: String::new(),
            options: kind.without_options(),
            revision: None,
            split: Vec::new(),
            annotations: Annotations::create(input.annotations.take())?,
            created_at: now,
            updated_at: now,
        }
        .with_source_and_options(&mut input)?;
        trigger.point_at(input.revision, input.split)?;
        Ok(trigger)
    }

    /// The result equals `self` if the input changes nothing.
    pub fn updated(&self, mut input: TriggerInput) -> Result<Self, Refusal> {
        require!(
            agrees(input.id.take(), self.id),
            "ID in path does not match ID in body"
        );
        let mut trigger = self.clone();
        if let Some(name) = given(input.name.take()) {
            trigger.name = checked_name(name)?;
        }
        trigger = trigger.with_source_and_options(&mut input)?;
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

    /// Its pin, or else as [`Share::choose`].
    pub fn choose_revision(&self, draw: impl FnOnce(u32) -> u32) -> Option<u32> {
        match self.split.is_empty() {
            true => self.revision,
            false => Share::choose(&self.split, draw),
        }
    }

    fn with_source_and_options(self, input: &mut TriggerInput) -> Result<Self, Refusal> {
        let mut json = TriggerJson::from(self);
        json.take_options(input)?;
        json.source = given(input.source.take()).unwrap_or(json.source);
        require!(!json.source.is_empty(), "Missing Trigger Source");
        require!(
            json.source.len() <= MAX_SOURCE_BYTES,
            "Invalid Trigger Source: it is longer than {MAX_SOURCE_BYTES} bytes"
        );
        let trigger = Self::try_from(json)?;
        trigger.check_kind()?;
        Ok(trigger)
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
