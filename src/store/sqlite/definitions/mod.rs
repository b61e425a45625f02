//! Definitions as rows. They are read once, at start.

pub mod load;

use std::sync::Arc;

use async_trait::async_trait;
use rusqlite::{Connection, Error, Result, params};
use serde::Serialize;

use super::{Durability, Sqlite, Transaction, journal};
use crate::{
    model::{App, Environment, Function, Id, Package, Trigger},
    store::{DefinitionSet, Definitions, SecretsKey, StoreError, secrets_key::stored},
};

#[async_trait]
impl Definitions for Sqlite {
    async fn load(&self) -> Result<DefinitionSet, StoreError> {
        let key = self.secrets_key.clone();
        self.read(move |db| load::all(db, key.as_ref())).await
    }

    async fn save_app(&self, app: Arc<App>) -> Result<(), StoreError> {
        let key = self.secrets_key.clone();
        self.define(move |db| save_app(db, &app, key.as_ref()))
            .await
    }

    async fn delete_app(&self, id: Id) -> Result<(), StoreError> {
        self.define(move |db| {
            journal::forget_app(db, id)?;
            delete(db, "apps", id)
        })
        .await
    }

    async fn save_function(&self, function: Arc<Function>) -> Result<(), StoreError> {
        let key = self.secrets_key.clone();
        self.define(move |db| save_function(db, &function, key.as_ref()))
            .await
    }

    async fn save_function_with(
        &self,
        function: Arc<Function>,
        app: Option<Arc<App>>,
        triggers: Vec<Arc<Trigger>>,
    ) -> Result<(), StoreError> {
        let key = self.secrets_key.clone();
        self.define(move |db| {
            app.iter()
                .try_for_each(|app| save_app(db, app, key.as_ref()))?;
            save_function(db, &function, key.as_ref())?;
            triggers.iter().try_for_each(|it| save_trigger(db, it))
        })
        .await
    }

    async fn delete_function(&self, id: Id) -> Result<(), StoreError> {
        self.define(move |db| delete(db, "functions", id)).await
    }

    async fn save_trigger(&self, trigger: Arc<Trigger>) -> Result<(), StoreError> {
        self.define(move |db| save_trigger(db, &trigger)).await
    }

    async fn delete_trigger(&self, id: Id) -> Result<(), StoreError> {
        self.define(move |db| delete(db, "triggers", id)).await
    }

    async fn save_environment(&self, environment: Arc<Environment>) -> Result<(), StoreError> {
        self.define(move |db| save_environment(db, &environment))
            .await
    }

    async fn delete_environment(&self, name: String) -> Result<(), StoreError> {
        let delete = "DELETE FROM environments WHERE name = ?";
        self.define(move |db| db.execute(delete, [name]).map(drop))
            .await
    }

    async fn save_package(&self, package: Arc<Package>) -> Result<(), StoreError> {
        self.define(move |db| save_package(db, &package)).await
    }

    async fn delete_packages(&self, ids: Vec<Id>) -> Result<(), StoreError> {
        self.define(move |db| ids.iter().try_for_each(|&id| delete(db, "packages", id)))
            .await
    }
}

impl Sqlite {
    pub(super) async fn define(
        &self,
        change: impl FnOnce(&mut Transaction) -> Result<()> + Send + 'static,
    ) -> Result<(), StoreError> {
        self.write(Durability::Synced, 0, |db| Ok(change(db)?))
            .await
    }
}

/// Inserts the app, or replaces the one with its id.
pub fn save_app(db: &Connection, app: &App, key: Option<&SecretsKey>) -> Result<()> {
    db.execute(
        "INSERT INTO apps (id, name, document, secrets, invoke_key) VALUES (?1, ?2, ?3, ?4, ?5)
         ON CONFLICT (id) DO UPDATE SET document = ?3, secrets = ?4, invoke_key = ?5",
        params![
            app.id.to_string(),
            app.name,
            to_json(app)?,
            stored(key, &app.id.to_string(), to_json(app.secrets.expose())?),
            to_json(&app.invoke_key)?,
        ],
    )?;
    Ok(())
}

/// Inserts the function, or replaces the one with its id, along with its revisions.
pub fn save_function(db: &Connection, function: &Function, key: Option<&SecretsKey>) -> Result<()> {
    let id = function.id.to_string();
    db.execute(
        "INSERT INTO functions (id, app_id, name, document, secrets) VALUES (?1, ?2, ?3, ?4, ?5)
         ON CONFLICT (id) DO UPDATE SET document = ?4, secrets = ?5",
        params![
            id,
            function.app_id.to_string(),
            function.name,
            to_json(function)?,
            stored(key, &id, to_json(function.secrets.expose())?),
        ],
    )?;
    let kept: Vec<_> = function.revisions.keys().collect();
    db.execute(
        "DELETE FROM revisions WHERE fn_id = ?1 AND number NOT IN (SELECT value FROM json_each(?2))",
        params![id, to_json(&kept)?],
    )?;
    let mut save = db.prepare(
        "INSERT INTO revisions (fn_id, number, document) VALUES (?1, ?2, ?3)
         ON CONFLICT DO UPDATE SET document = ?3 WHERE document != ?3",
    )?;
    for (number, revision) in &function.revisions {
        save.execute(params![id, number, to_json(revision)?])?;
    }
    Ok(())
}

/// Inserts the trigger, or replaces the one with its id.
pub fn save_trigger(db: &Connection, trigger: &Trigger) -> Result<()> {
    db.execute(
        "INSERT INTO triggers (id, fn_id, name, document) VALUES (?1, ?2, ?3, ?4)
         ON CONFLICT (id) DO UPDATE SET fn_id = ?2, name = ?3, document = ?4",
        params![
            trigger.id.to_string(),
            trigger.fn_id.to_string(),
            trigger.name,
            to_json(trigger)?,
        ],
    )?;
    Ok(())
}

/// Inserts the environment, or replaces the one with its name.
fn save_environment(db: &Connection, environment: &Environment) -> Result<()> {
    db.execute(
        "INSERT INTO environments (name, document) VALUES (?1, ?2)
         ON CONFLICT (name) DO UPDATE SET document = ?2",
        params![environment.name, to_json(environment)?],
    )?;
    Ok(())
}

/// Inserts the package, or replaces the one with its id.
fn save_package(db: &Connection, package: &Package) -> Result<()> {
    db.execute(
        "INSERT INTO packages (id, environment, document) VALUES (?1, ?2, ?3)
         ON CONFLICT (id) DO UPDATE SET document = ?3",
        params![
            package.id.to_string(),
            package.environment,
            to_json(package)?
        ],
    )?;
    Ok(())
}

/// Foreign keys delete what belongs to it.
pub fn delete(db: &Connection, table: &str, id: Id) -> Result<()> {
    db.execute(
        &format!("DELETE FROM {table} WHERE id = ?"),
        [id.to_string()],
    )
    .map(drop)
}

pub fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|cause| Error::ToSqlConversionFailure(cause.into()))
}
