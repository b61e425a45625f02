//! What a request's input may refer to. The table of routes sees only its path.

use std::sync::Arc;

use super::Grant;
use crate::{
    catalog::Selection,
    model::{
        AppInput, Environment, EnvironmentInput, FunctionInput, Id, Package, PackageMetadata,
        Proposal, Recipient, Refusal, RevisionCode, Scope, Trigger, TriggerInput, TriggerKind,
        host_name, image_prefix, may_be_an_apps_image,
    },
};

type Verdict = Result<(), Refusal>;

fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}

impl Grant {
    pub fn check_app(&self, name: &str, input: &AppInput) -> Verdict {
        self.require_app_named(name)?;
        let old = self.catalog.app_named(name).ok();
        let notified = old.as_ref().and_then(|app| app.notify.as_ref());
        if let Some(new @ Recipient::Webhook(_)) =
            Recipient::of_app(notified, input.notify.clone())?
            && Some(&new) != notified
        {
            self.check_address("notify as a URL")?;
        }
        let old = old.as_ref().and_then(|app| app.syslog_url.as_deref());
        match given(&input.syslog_url) {
            Some(url) if Some(url) != old => self.check_address("syslog_url"),
            _ => Ok(()),
        }
    }

    /// For a field that makes the server connect somewhere, which reaches more than a function can.
    pub fn check_address(&self, field: &str) -> Verdict {
        match self.allows_all(Scope::Admin) {
            true => Ok(()),
            false => Err(self.denial(&format!(
                "may not set {field}, since the server itself connects to it. An admin of all apps can"
            ))),
        }
    }

    /// Refuses an `app_id` that is not its own as if there were no such app.
    pub fn check_app_id(&self, app_id: &Option<String>) -> Verdict {
        match given(app_id) {
            Some(id) if !self.has_app(Id::referred_to(id)) => Err(Refusal::NO_APP),
            _ => Ok(()),
        }
    }

    pub fn check_function(&self, input: &FunctionInput) -> Verdict {
        if let Some(image) = given(&input.image) {
            self.check_image_use(image)?;
        }
        if let Some(app) = given(&input.environment).and_then(Environment::owner) {
            self.require_app_named(app)?;
        }
        match given(&input.package) {
            Some(id) if self.is_limited() => self.package(Id::referred_to(id)).map(drop),
            _ => Ok(()),
        }
    }

    /// `old` is the trigger that the input updates.
    pub fn check_trigger(&self, old: Option<&Trigger>, input: &TriggerInput) -> Verdict {
        if given(&input.fn_id).is_some_and(|id| !self.has_function(Id::referred_to(id))) {
            return Err(Refusal::NO_FUNCTION);
        }
        self.check_watch(old, input)?;
        if let Some(host) = given(&input.host).map(host_name).transpose()?
            && old.and_then(Trigger::host) != Some(&host)
        {
            self.check_host(&host)?;
        }
        let (kind, held) = match old {
            Some(old) => (Some(old.options.kind().name()), serde_json::json!(old)),
            None => (input.kind.as_deref(), serde_json::Value::Null),
        };
        if kind != Some(TriggerKind::Nats.name()) {
            return Ok(());
        }
        for (field, subject) in [
            ("source", &input.source),
            ("response_subject", &input.response_subject),
            ("error_subject", &input.error_subject),
        ] {
            if let Some(subject) = given(subject).filter(|&subject| held[field] != subject) {
                self.check_subject(subject)?;
            }
        }
        Ok(())
    }

    /// A watch shows what everyone does on the engine, so it is an admin's.
    pub fn may_change(&self, trigger: &Trigger) -> bool {
        trigger.watch().is_none() || self.allows_all(Scope::Admin)
    }

    /// Others may send a watch just as it is, which a deploy of its function does.
    fn check_watch(&self, old: Option<&Trigger>, input: &TriggerInput) -> Verdict {
        let is_allowed = match old {
            Some(old) if self.may_change(old) => true,
            // A watch has no users, whose passwords would be hashed on this thread.
            Some(old) => {
                input.users.as_ref().is_none_or(Vec::is_empty)
                    && old.updated(input.clone())? == *old
            }
            None => {
                input.kind.as_deref() != Some(TriggerKind::Watch.name())
                    || self.allows_all(Scope::Admin)
            }
        };
        is_allowed.then_some(()).ok_or_else(|| self.watch_denial())
    }

    fn watch_denial(&self) -> Refusal {
        self.denial(
            "may not create or change a watch trigger, whose events show everything on the engine. \
             An admin of all apps can",
        )
    }

    /// A function gets every request to its host name. Were that a name by which people manage the
    /// server, it would get their tokens.
    fn check_host(&self, host: &str) -> Verdict {
        if !self.allows_all(Scope::Admin) && !self.identity().has_host(host) {
            return Err(self.denial(&format!(
                "may not give a trigger the host {host}. Use a token that was created with \
                 `--host {host}`"
            )));
        }
        match self.catalog.owner_of_host(host) {
            Some(app_id) if !self.has_app(app_id) => Err(Refusal::conflict(format!(
                "The host {host} belongs to another app"
            ))),
            _ => Ok(()),
        }
    }

    /// All apps share one broker.
    fn check_subject(&self, subject: &str) -> Verdict {
        let first = subject.split('.').next().unwrap_or_default();
        match self.identity().has_app(first) {
            true => Ok(()),
            false => Err(self.denial(&format!(
                "may not use the subject {subject:?}, whose first word is not the name of its app"
            ))),
        }
    }

    pub fn check_proposal(&self, proposal: &Proposal) -> Verdict {
        for app in &proposal.apps {
            self.check_app(app.app.name.as_deref().unwrap_or_default(), &app.app)?;
            for function in &app.functions {
                self.check_function(&function.function)?;
                for id in &function.deleted_triggers {
                    self.trigger(id)?;
                }
                for input in &function.triggers {
                    let old = input.id.as_deref().map(|id| self.trigger(id)).transpose()?;
                    self.check_trigger(old.as_deref(), input)?;
                    // A trial gives each trigger to the function that it is listed under.
                    if let Some(old) = old.filter(|old| !self.may_change(old))
                        && given(&function.function.name)
                            != Some(&self.catalog.function(old.fn_id)?.name)
                    {
                        return Err(self.watch_denial());
                    }
                }
            }
        }
        Ok(())
    }

    fn trigger(&self, id: &str) -> Result<Arc<Trigger>, Refusal> {
        let trigger = self.catalog.trigger(Id::referred_to(id))?;
        (self.has_app(trigger.app_id).then_some(trigger)).ok_or(Refusal::NO_TRIGGER)
    }

    /// Whether the environment with this name is shared, or belongs to one of its apps.
    pub fn sees_environment(&self, name: &str) -> bool {
        Environment::owner(name).is_none_or(|app| self.identity().has_app(app))
    }

    /// For any change to the environment with this name.
    pub fn check_environment(&self, name: &str, input: &EnvironmentInput) -> Verdict {
        match Environment::owner(name) {
            Some(app) => self.require_app_named(app)?,
            None if self.is_limited() => {
                return Err(self.denial(&format!(
                    "may not change {name:?}, an environment that all apps share. An app's own is \
                     named APP.{name}"
                )));
            }
            None => {}
        }
        let old = self.catalog.environment_named(name).ok();
        let is_new = |image: &&str| {
            (old.as_ref())
                .is_none_or(|old| old.image != *image && given(&old.builder_image) != Some(image))
        };
        let images = [given(&input.image), given(&input.builder_image)];
        (images.into_iter().flatten().filter(is_new)).try_for_each(|it| self.check_image_use(it))
    }

    /// Says whether a package was sent for one of its apps, or is used by one.
    pub fn package_filter(&self) -> impl Fn(&Package) -> bool {
        let mut used: Vec<Id> = self.own_code(RevisionCode::package);
        let packages = used.iter().filter_map(|&id| self.catalog.package(id).ok());
        let lower: Vec<Id> = packages.filter_map(|it| it.dependencies).collect();
        used.extend(lower);
        move |package| self.owns_package(package) || used.contains(&package.id)
    }

    /// Another's package is refused as if there were none.
    pub fn package(&self, id: Id) -> Result<Arc<Package>, Refusal> {
        let package = self.catalog.package(id)?;
        (self.package_filter()(&package).then_some(package)).ok_or(Refusal::NO_PACKAGE)
    }

    fn owns_package(&self, package: &Package) -> bool {
        !self.is_limited() || (package.app.as_ref()).is_some_and(|app| self.identity().has_app(app))
    }

    pub fn check_package_deletion(&self, id: Id) -> Verdict {
        match self.owns_package(&*self.package(id)?) {
            true => Ok(()),
            false => Err(self.denial("may not delete a package that was not sent for its app")),
        }
    }

    /// A token with just one app need not name it.
    pub fn admit_package(&self, metadata: &mut PackageMetadata) -> Verdict {
        match (&metadata.app, self.identity().apps.as_deref()) {
            (Some(app), _) => self.require_app_named(app)?,
            (None, None) => {}
            (None, Some([only])) => metadata.app = Some(only.clone()),
            (None, Some(_)) => {
                let cause = "Missing app on Package: the token has several, so name one";
                return Err(Refusal::invalid(cause));
            }
        }
        if let Some(app) = Environment::owner(&metadata.environment) {
            self.require_app_named(app)?;
        }
        if let Some(id) = metadata.dependencies {
            (self.package(id)).map_err(|refusal| refusal.about("dependencies"))?;
        }
        Ok(())
    }

    /// For running an image or building on it, either of which shows all that it holds. The answer
    /// is the same whether or not the image exists.
    pub fn check_image_use(&self, image: &str) -> Verdict {
        let is_it = |code: &RevisionCode| (code.image() == Some(image)).then_some(());
        if self.owns_image(image)
            || !may_be_an_apps_image(image)
            || !self.own_code(is_it).is_empty()
        {
            return Ok(());
        }
        Err(self.denial(&format!(
            "may not use the image {image}, which may be another app's. It may use a registry's \
             image by name and tag, and those under {}",
            self.image_prefixes()
        )))
    }

    /// For building or loading an image under this name.
    pub fn check_image_name(&self, name: &str) -> Verdict {
        match self.owns_image(name) {
            true => Ok(()),
            false => Err(self.denial(&format!(
                "may make images only under {}",
                self.image_prefixes()
            ))),
        }
    }

    fn owns_image(&self, name: &str) -> bool {
        let apps = self.identity().apps.as_ref();
        apps.is_none_or(|apps| apps.iter().any(|app| name.starts_with(&image_prefix(app))))
    }

    fn image_prefixes(&self) -> String {
        let apps = self.identity().apps.iter().flatten();
        let prefixes: Vec<_> = apps.map(|app| image_prefix(app)).collect();
        prefixes.join(" or ")
    }

    /// What `pick` finds in the revisions of a limited grant's apps.
    fn own_code<T>(&self, pick: impl Fn(&RevisionCode) -> Option<T>) -> Vec<T> {
        let mut found = Vec::new();
        for &app_id in self.app_ids().into_iter().flat_map(|ids| ids.iter()) {
            for function in self.catalog.functions(app_id, Selection::ALL) {
                found.extend(function.revisions.values().filter_map(|it| pick(&it.code)));
            }
        }
        found
    }
}
