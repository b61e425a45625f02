//! One change to the definitions, as the store, the index and the reconciler all see it.

use std::sync::Arc;

use super::index::Index;
use crate::{
    model::{App, Environment, Function, Id, Package, Revision, Trigger},
    store::{Changes, DefinitionSet, Definitions, StoreError},
};

/// A deletion takes with it what belongs to the thing deleted.
#[derive(Clone)]
pub enum Change {
    App(Arc<App>),
    AppDeleted(Id),
    Function {
        function: Arc<Function>,
        /// A revision with no image id that was deployed again, which makes its pull stale.
        redeployed: Option<u32>,
    },
    FunctionDeleted(Id),
    Trigger(Arc<Trigger>),
    TriggerDeleted(Id),
    Environment {
        environment: Arc<Environment>,
        /// Whether it has no image id and was deployed again, which makes its pull stale.
        redeployed: bool,
    },
    EnvironmentDeleted(String),
    Package(Arc<Package>),
    PackagesDeleted(Vec<Id>),
}

impl Change {
    /// The changes that make these definitions from nothing.
    pub fn all_of(set: DefinitionSet) -> impl Iterator<Item = Self> {
        let environment = |environment| Self::Environment {
            environment: Arc::new(environment),
            redeployed: false,
        };
        let function = |function| Self::Function {
            function: Arc::new(function),
            redeployed: None,
        };
        (set.environments.into_iter().map(environment))
            .chain(set.packages.into_iter().map(Arc::new).map(Self::Package))
            .chain(set.apps.into_iter().map(Arc::new).map(Self::App))
            .chain(set.functions.into_iter().map(function))
            .chain(set.triggers.into_iter().map(Arc::new).map(Self::Trigger))
    }

    /// What goes comes first, since what comes may have its name.
    pub fn of_others(changes: Changes, index: &Index) -> Vec<Self> {
        let mut all = Vec::from_iter(changes.deleted_apps.into_iter().map(Self::AppDeleted));
        all.extend(
            changes
                .deleted_functions
                .into_iter()
                .map(Self::FunctionDeleted),
        );
        let replaced = changes.saved.triggers.iter().map(|it| it.id);
        all.extend((replaced.chain(changes.deleted_triggers)).map(Self::TriggerDeleted));
        all.extend(
            changes
                .deleted_environments
                .into_iter()
                .map(Self::EnvironmentDeleted),
        );
        if !changes.deleted_packages.is_empty() {
            all.push(Self::PackagesDeleted(changes.deleted_packages));
        }
        all.extend(Self::all_of(changes.saved));
        for change in &mut all {
            // Another node has pulled its image, and this one may have found another under that name.
            if let Self::Function {
                function,
                redeployed,
            } = change
                && let Ok(old) = index.function(function.id)
            {
                let is_newly_pinned = |revision: &&Arc<Revision>| {
                    let old = old.function.revisions.get(&revision.number);
                    old.is_some_and(|old| old.code.image_id() != revision.code.image_id())
                };
                *redeployed = function
                    .revisions
                    .values()
                    .rfind(is_newly_pinned)
                    .map(|it| it.number);
            }
        }
        all
    }

    pub async fn save(self, store: &dyn Definitions) -> Result<(), StoreError> {
        match self {
            Self::App(app) => store.save_app(app).await,
            Self::AppDeleted(id) => store.delete_app(id).await,
            Self::Function { function, .. } => store.save_function(function).await,
            Self::FunctionDeleted(id) => store.delete_function(id).await,
            Self::Trigger(trigger) => store.save_trigger(trigger).await,
            Self::TriggerDeleted(id) => store.delete_trigger(id).await,
            Self::Environment { environment, .. } => store.save_environment(environment).await,
            Self::EnvironmentDeleted(name) => store.delete_environment(name).await,
            Self::Package(package) => store.save_package(package).await,
            Self::PackagesDeleted(ids) => store.delete_packages(ids).await,
        }
    }
}

/// What changes have made, altered or deleted, directly or through what it depends on.
#[derive(Default)]
pub struct Affected {
    pub environments: Vec<String>,
    pub packages: Vec<Id>,
    pub functions: Vec<Id>,
    /// Their containers are replaced even if their definitions are as they were.
    pub redeployed_environments: Vec<String>,
    pub redeployed_revisions: Vec<(Id, u32)>,
}
