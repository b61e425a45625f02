//! The definitions and their indexes.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ops::Bound,
    sync::{Arc, OnceLock},
};

use super::{Selection, Target, library::Library, routes::Routes};
use crate::model::{App, Function, Id, Refusal, Trigger};

#[derive(Default)]
pub struct State {
    pub apps: HashMap<Id, AppEntry>,
    pub app_ids: BTreeMap<String, Id>,
    pub functions: HashMap<Id, FunctionEntry>,
    pub triggers: HashMap<Id, Arc<Trigger>>,
    pub library: Library,
}

pub struct AppEntry {
    pub app: Arc<App>,
    pub function_ids: BTreeMap<String, Id>,
    /// By name and id, since the triggers of different functions may share a name.
    pub triggers: BTreeMap<(String, Id), Arc<Trigger>>,
    pub routes: Routes,
}

pub struct FunctionEntry {
    pub function: Arc<Function>,
    pub triggers: BTreeMap<String, Arc<Trigger>>,
    /// One for each revision. Those that keep no containers ready are filled at their first call.
    pub targets: BTreeMap<u32, OnceLock<Arc<Target>>>,
}

impl State {
    pub fn app(&self, id: Id) -> Result<&AppEntry, Refusal> {
        self.apps.get(&id).ok_or(Refusal::NO_APP)
    }

    pub fn app_named(&self, name: &str) -> Result<&AppEntry, Refusal> {
        self.app(*self.app_ids.get(name).ok_or(Refusal::NO_APP)?)
    }

    pub fn function(&self, id: Id) -> Result<&FunctionEntry, Refusal> {
        self.functions.get(&id).ok_or(Refusal::NO_FUNCTION)
    }

    pub fn trigger(&self, id: Id) -> Result<&Arc<Trigger>, Refusal> {
        self.triggers.get(&id).ok_or(Refusal::NO_TRIGGER)
    }

    pub fn put_app(&mut self, app: Arc<App>) {
        if let Some(entry) = self.apps.get_mut(&app.id) {
            entry.app = app;
            return;
        }
        self.app_ids.insert(app.name.clone(), app.id);
        let entry = AppEntry {
            app,
            function_ids: BTreeMap::new(),
            triggers: BTreeMap::new(),
            routes: Routes::default(),
        };
        self.apps.insert(entry.app.id, entry);
    }

    /// Its targets are stale until it has been reconciled.
    pub fn put_function(&mut self, function: Arc<Function>) {
        if let Some(entry) = self.functions.get_mut(&function.id) {
            entry.function = function;
        } else if let Some(app) = self.apps.get_mut(&function.app_id) {
            app.function_ids.insert(function.name.clone(), function.id);
            let entry = FunctionEntry {
                function,
                triggers: BTreeMap::new(),
                targets: BTreeMap::new(),
            };
            self.functions.insert(entry.function.id, entry);
        }
    }

    /// Returns the trigger that it replaces.
    pub fn put_trigger(&mut self, trigger: Arc<Trigger>) -> Option<Arc<Trigger>> {
        let old = self.remove_trigger(trigger.id);
        if let Some(app) = self.apps.get_mut(&trigger.app_id)
            && let Some(function) = self.functions.get_mut(&trigger.fn_id)
        {
            let name = trigger.name.clone();
            function.triggers.insert(name.clone(), trigger.clone());
            app.triggers.insert((name, trigger.id), trigger.clone());
            app.routes.insert(&trigger);
            self.triggers.insert(trigger.id, trigger);
        }
        old
    }

    pub fn remove_app(&mut self, id: Id) {
        if let Some(entry) = self.apps.remove(&id) {
            self.app_ids.remove(&entry.app.name);
            for id in entry.function_ids.into_values() {
                self.remove_function(id);
            }
        }
    }

    pub fn remove_function(&mut self, id: Id) {
        let Some(entry) = self.functions.remove(&id) else {
            return;
        };
        if let Some(app) = self.apps.get_mut(&entry.function.app_id) {
            app.function_ids.remove(&entry.function.name);
        }
        for trigger in entry.triggers.values() {
            self.remove_trigger(trigger.id);
        }
        for target in entry.targets.values().filter_map(OnceLock::get) {
            target.function.retire();
        }
    }

    pub fn remove_trigger(&mut self, id: Id) -> Option<Arc<Trigger>> {
        let trigger = self.triggers.remove(&id)?;
        if let Some(app) = self.apps.get_mut(&trigger.app_id) {
            app.triggers.remove(&(trigger.name.clone(), id));
            app.routes.remove(&trigger);
        }
        if let Some(function) = self.functions.get_mut(&trigger.fn_id) {
            function.triggers.remove(&trigger.name);
        }
        Some(trigger)
    }
}

impl FunctionEntry {
    pub fn pinned_revisions(&self) -> BTreeSet<u32> {
        let triggers = self.triggers.values();
        triggers.flat_map(|t| t.pinned_revisions()).collect()
    }
}

impl Selection<'_> {
    pub(super) fn of<T>(self, by_name: &BTreeMap<String, T>) -> impl Iterator<Item = &T> {
        let start = match self.name {
            Some(name) if self.after < Some(name) => Bound::Included(name),
            _ => self.after.map_or(Bound::Unbounded, Bound::Excluded),
        };
        by_name
            .range::<str, _>((start, Bound::Unbounded))
            .take_while(move |(name, _)| self.name.is_none_or(|wanted| wanted == *name))
            .map(|(_, value)| value)
            .take(self.limit)
    }
}
