//! A function: its name, what applies to all of its revisions, and their history.

mod canary;
mod fields;
mod origin;
mod revision;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use serde::{Deserialize, Serialize};

pub use self::{
    canary::{Canary, CanaryInput, CanaryMove, CanaryState, Failure, Score},
    fields::{FUNCTION_FIELDS, FieldKind, FunctionInput, Protocol, RevisionSettings, Sandbox},
    origin::Origin,
    revision::{Revision, RevisionCode},
};
use super::{
    Annotations, Config, Id, MAX_NAME_BYTES, Refusal, Secrets, Time, agrees, given,
    refusal::require,
};

/// How many of the newest revisions are kept, besides older ones that are in use.
const KEPT_REVISIONS: usize = 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Function {
    pub id: Id,
    pub app_id: Id,
    pub name: String,
    /// The app's.
    pub shape: Option<String>,
    pub annotations: Annotations,
    /// Not a revision's, or an older one, or a rollback, would open the function again.
    #[serde(default)]
    pub private: bool,
    #[serde(skip)]
    pub secrets: Secrets,
    /// By number. Never empty.
    #[serde(skip)]
    pub revisions: BTreeMap<u32, Arc<Revision>>,
    /// The one that is running, or else the last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub canary: Option<Canary>,
    pub created_at: Time,
    pub updated_at: Time,
}

impl Function {
    /// A function at revision 1, whose image has no id yet.
    pub fn create(mut input: FunctionInput, max_timeout: Duration) -> Result<Self, Refusal> {
        require!(
            given(input.id.take()).is_none(),
            "ID cannot be provided for Fn creation"
        );
        let app_id = given(input.app_id.take()).ok_or(Refusal::invalid("Missing AppID on Fn"))?;
        let name = given(input.name.take()).ok_or(Refusal::invalid("Missing Fn name"))?;
        require!(
            name.len() <= MAX_NAME_BYTES,
            "Fn name must be {MAX_NAME_BYTES} characters or less"
        );
        require!(
            name.chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.~$&+=:@".contains(c)),
            "name must be a valid string"
        );
        let config = input.config.take();
        let code = RevisionCode::merged(None, &mut input)?;
        let initial = RevisionSettings::initial(max_timeout);
        let mut settings = initial.merged(&mut input, &code, max_timeout)?;
        settings.config = Config::create(config)?;
        settings.check_config()?;
        let now = Time::now();
        let first = Revision {
            number: 1,
            code,
            settings,
            restored_from: None,
            origin: Origin::of(&input)?,
            created_at: now,
        };
        Ok(Self {
            id: Id::generate(),
            app_id: Id::referred_to(&app_id),
            name,
            shape: None,
            private: input.private.unwrap_or(false),
            annotations: Annotations::create(input.annotations)?,
            secrets: Secrets::default().merged(input.secrets)?,
            revisions: BTreeMap::from([(1, Arc::new(first))]),
            canary: None,
            created_at: now,
            updated_at: now,
        })
    }

    pub fn latest(&self) -> &Arc<Revision> {
        let latest = self.revisions.values().next_back();
        latest.expect("a function has a revision")
    }

    pub fn revision(&self, number: u32) -> Result<&Arc<Revision>, Refusal> {
        let revision = self.revisions.get(&number);
        revision.ok_or_else(|| Refusal::no_revision(number))
    }

    /// Applies the input's annotations and secrets, and returns the code and settings that it asks
    /// for. Give the code its image id and [`deploy`](Self::deploy) them.
    pub fn updated(
        &self,
        mut input: FunctionInput,
        max_timeout: Duration,
    ) -> Result<(Self, RevisionCode, RevisionSettings), Refusal> {
        require!(
            agrees(input.id.take(), self.id),
            "Fn ID in path does not match that in body"
        );
        let code = RevisionCode::merged(Some(&self.latest().code), &mut input)?;
        let settings = self
            .latest()
            .settings
            .merged(&mut input, &code, max_timeout)?;
        let mut function = Self {
            private: (input.private).unwrap_or(self.private && !input.resets("private")),
            annotations: self.annotations.merged(input.annotations)?,
            secrets: self.secrets.merged(input.secrets)?,
            ..self.clone()
        };
        if function != *self {
            function.updated_at = self.updated_at.next();
        }
        Ok((function, code, settings))
    }

    /// Makes a new revision, unless the latest is the same or lacks only the image's id.
    pub fn deploy(&mut self, code: RevisionCode, settings: RevisionSettings) {
        let latest = self.latest();
        let mut pinned = latest.code.clone();
        pinned.pin(code.image_id());
        if pinned != code || latest.settings != settings {
            self.push(code, settings, None);
        } else if let Some(image_id) = code.image_id() {
            self.pin(latest.number, image_id.to_owned());
        }
    }

    /// Deploys settings onto the latest revision's code, wherever its image's tag now points.
    pub fn amend(&mut self, settings: RevisionSettings) {
        let latest = self.latest();
        if settings != latest.settings {
            self.push(latest.code.clone(), settings, latest.restored_from);
        }
    }

    /// Gives a revision its image id. One that has an id keeps it.
    pub fn pin(&mut self, number: u32, image_id: String) {
        if let Some(revision) = self.revisions.get_mut(&number) {
            Arc::make_mut(revision).code.pin(Some(&image_id));
        }
    }

    /// Copies a revision to a new latest one, and ends a canary.
    pub fn roll_back(&mut self, to: Option<u32>) -> Result<(), Refusal> {
        let number = to.map_or_else(|| self.revision_to_restore(), Ok)?;
        let (wanted, latest) = (self.revision(number)?, self.latest());
        let outcome = match number == latest.number {
            true => CanaryState::Promoted,
            false => CanaryState::RolledBack,
        };
        if wanted.code != latest.code || wanted.settings != latest.settings {
            self.push(wanted.code.clone(), wanted.settings.clone(), Some(number));
        }
        self.end_canary(outcome);
        Ok(())
    }

    /// Drops the revisions that are neither recent nor `in_use`.
    pub fn trim_history(&mut self, in_use: &BTreeSet<u32>) {
        if let Some(&oldest) = self.revisions.keys().nth_back(KEPT_REVISIONS - 1) {
            self.revisions
                .retain(|number, _| *number >= oldest || in_use.contains(number));
        }
    }

    fn push(&mut self, code: RevisionCode, settings: RevisionSettings, restored_from: Option<u32>) {
        self.updated_at = self.updated_at.next();
        let source = restored_from.and_then(|number| self.revisions.get(&number));
        let source = Some(source.unwrap_or(self.latest())).filter(|it| it.code == code);
        let revision = Revision {
            origin: Origin {
                created_by: None,
                commit: source.and_then(|it| it.origin.commit.clone()),
            },
            number: self.latest().number + 1,
            code,
            settings,
            restored_from,
            created_at: self.updated_at,
        };
        self.revisions.insert(revision.number, Arc::new(revision));
    }
}
