//! Apps, functions, triggers, environments and packages. A package's bytes are kept elsewhere.

use std::sync::Arc;

use async_trait::async_trait;

use super::StoreError;
use crate::model::{App, Environment, Function, Id, Package, Trigger};

/// Each change is one transaction, which survives a loss of power once it has returned. A `save`
/// inserts the definition, or replaces the one with its id. Once polled, a change goes ahead even
/// if its future is dropped.
#[async_trait]
pub trait Definitions: Send + Sync {
    async fn load(&self) -> Result<DefinitionSet, StoreError>;

    /// Waits until no other node is changing a definition or a token, and keeps it so meanwhile.
    async fn take_turn(&self) -> Result<Turn, StoreError> {
        Ok(None)
    }

    /// What has happened since this node last asked or loaded, other than by its own changes. Until
    /// it has heard of all that, it can change nothing.
    async fn changes_of_others(&self) -> Result<Changes, StoreError> {
        Ok(Changes::default())
    }

    async fn save_app(&self, app: Arc<App>) -> Result<(), StoreError>;

    /// Its functions, its triggers and its calls' records go with it, and so do the records of calls
    /// that end later.
    async fn delete_app(&self, id: Id) -> Result<(), StoreError>;

    /// Its revisions are saved too, and those that it no longer has are deleted.
    async fn save_function(&self, function: Arc<Function>) -> Result<(), StoreError>;

    /// All or nothing: a function, its app if that gains a volume, and triggers whose splits end.
    async fn save_function_with(
        &self,
        function: Arc<Function>,
        app: Option<Arc<App>>,
        triggers: Vec<Arc<Trigger>>,
    ) -> Result<(), StoreError>;

    /// Its revisions, its triggers and its output outside calls go with it. Its calls' records stay.
    async fn delete_function(&self, id: Id) -> Result<(), StoreError>;

    async fn save_trigger(&self, trigger: Arc<Trigger>) -> Result<(), StoreError>;

    async fn delete_trigger(&self, id: Id) -> Result<(), StoreError>;

    async fn save_environment(&self, environment: Arc<Environment>) -> Result<(), StoreError>;

    /// Its packages go with it.
    async fn delete_environment(&self, name: String) -> Result<(), StoreError>;

    async fn save_package(&self, package: Arc<Package>) -> Result<(), StoreError>;

    async fn delete_packages(&self, ids: Vec<Id>) -> Result<(), StoreError>;
}

/// Dropping it ends the turn.
pub type Turn = Option<Box<dyn Send>>;

#[derive(Debug, Default, PartialEq)]
pub struct Changes {
    pub saved: DefinitionSet,
    pub deleted_apps: Vec<Id>,
    pub deleted_functions: Vec<Id>,
    pub deleted_triggers: Vec<Id>,
    pub deleted_environments: Vec<String>,
    pub deleted_packages: Vec<Id>,
}

#[derive(Debug, Default, PartialEq)]
pub struct DefinitionSet {
    pub apps: Vec<App>,
    pub functions: Vec<Function>,
    pub triggers: Vec<Trigger>,
    pub environments: Vec<Environment>,
    pub packages: Vec<Package>,
}
