//! What a deploy did to one function.

use serde_json::{Value, json};

use crate::cli::manage::describe_trigger;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Change {
    Created,
    Updated,
    Unchanged,
}

impl Change {
    pub fn name(self) -> &'static str {
        match self {
            Self::Created => "created",
            Self::Updated => "updated",
            Self::Unchanged => "unchanged",
        }
    }
}

pub struct Deployed {
    /// `APP/FN`.
    pub name: String,
    pub change: Change,
    pub(super) function: Value,
    pub(super) url: String,
    pub(super) triggers: Vec<Value>,
    pub(super) triggers_changed: bool,
}

impl Deployed {
    pub fn is_news(&self) -> bool {
        self.change != Change::Unchanged
    }

    pub fn to_json(&self) -> Value {
        json!({
            "name": self.name,
            "change": self.change.name(),
            "url": self.url,
            "function": self.function,
            "triggers": self.triggers,
        })
    }

    /// The URLs follow if they are asked for, or new.
    pub fn describe(&self, with_urls: bool) -> String {
        let (change, revision) = (self.change.name(), &self.function["revision"]);
        let mut lines = format!("{} {change}, revision {revision}", self.name);
        if with_urls || self.triggers_changed || self.change == Change::Created {
            lines += &format!("\n  POST {}", self.url);
            let triggers = self.triggers.iter().map(describe_trigger);
            lines.extend(triggers.map(|trigger| format!("\n  {trigger}")));
        }
        lines
    }
}
