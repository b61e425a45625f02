//! Definitions as documents, each with the stamp of its last change.
//!
//! A node catches up by comparing stamps with those that it has seen, so it needs no log of changes,
//! however long it was away. A write succeeds only if the node has seen every earlier one.

use std::{collections::HashMap, sync::Arc};

use async_trait::async_trait;
use serde::de::DeserializeOwned;
use tokio_postgres::Row;

use super::{
    Postgres,
    blobs::{image_blob, package_blob},
    connection::{Connection, Result, Values, column, from_json, pair, to_json},
    schema::{FORMAT, LOCK},
};
use crate::{
    model::{App, Environment, Function, Id, Package, Trigger},
    store::{
        Changes, DefinitionSet, Definitions, SecretsKey, StoreError, Turn,
        secrets_key::{plain, stored},
    },
};

/// What this node has seen.
#[derive(Default)]
pub struct Known {
    pub last_stamp: Option<Id>,
    stamps: HashMap<String, Id>,
}

/// A definition as its row has it.
#[derive(Default)]
struct Stored {
    key: String,
    id: Option<Id>,
    parent: Option<String>,
    document: String,
    /// Not encrypted yet.
    secrets: Option<String>,
    attachment: Option<String>,
    blobs: Vec<String>,
}

#[async_trait]
impl Definitions for Postgres {
    async fn load(&self) -> Result<DefinitionSet> {
        *self.known.lock() = Known::default();
        Ok(self.changes_of_others().await?.saved)
    }

    async fn take_turn(&self) -> Result<Turn> {
        // No change may be stored before its audit record.
        self.audit.flush().await;
        let mut db = self.pool.begin().await?;
        db.script(LOCK).await?;
        Ok(Some(Box::new(db)))
    }

    async fn changes_of_others(&self) -> Result<Changes> {
        let (mut db, mut changes) = (self.pool.snapshot().await?, Changes::default());
        let last_stamp = Some(self.last_stamp(&mut db).await?);
        if last_stamp == self.known.lock().last_stamp {
            return Ok(changes);
        }
        let stamps = db.all("SELECT key, stamp FROM definitions", &[], pair);
        let stamps: HashMap<String, Id> = stamps.await?.into_iter().collect();
        let newer: Vec<_> = {
            let known = &self.known.lock().stamps;
            let is_newer = |(key, stamp): &(&String, &Id)| known.get(*key) != Some(stamp);
            stamps.iter().filter(is_newer).map(|it| it.0).collect()
        };
        let select =
            "SELECT key, document, secrets, attachment FROM definitions WHERE key = ANY($1)";
        let add = |row: Row| {
            read(&row, self.secrets_key.as_ref(), &mut changes.saved)?;
            Ok(std::ops::ControlFlow::Continue(()))
        };
        let _whole = db.each(select, &[&newer], add).await?;

        let mut known = self.known.lock();
        for key in known.stamps.keys().filter(|key| !stamps.contains_key(*key)) {
            let (kind, name) = key.split_once('/').unwrap_or_default();
            let id = Id::referred_to(name);
            match kind {
                "app" => changes.deleted_apps.push(id),
                "function" => changes.deleted_functions.push(id),
                "trigger" => changes.deleted_triggers.push(id),
                "package" => changes.deleted_packages.push(id),
                _ => changes.deleted_environments.push(name.to_owned()),
            }
        }
        *known = Known { last_stamp, stamps };
        Ok(changes)
    }

    async fn save_app(&self, app: Arc<App>) -> Result<()> {
        self.change(vec![Stored::app(&app)?], Vec::new()).await
    }

    async fn delete_app(&self, id: Id) -> Result<()> {
        self.change(Vec::new(), vec![format!("app/{id}")]).await
    }

    async fn save_function(&self, function: Arc<Function>) -> Result<()> {
        self.save_function_with(function, None, Vec::new()).await
    }

    async fn save_function_with(
        &self,
        function: Arc<Function>,
        app: Option<Arc<App>>,
        triggers: Vec<Arc<Trigger>>,
    ) -> Result<()> {
        let rows = (app.iter().map(|app| Stored::app(app)))
            .chain([Stored::function(&function)])
            .chain(triggers.iter().map(|trigger| Stored::trigger(trigger)));
        self.change(rows.collect::<Result<_>>()?, Vec::new()).await
    }

    async fn delete_function(&self, id: Id) -> Result<()> {
        (self.change(Vec::new(), vec![format!("function/{id}")])).await
    }

    async fn save_trigger(&self, trigger: Arc<Trigger>) -> Result<()> {
        (self.change(vec![Stored::trigger(&trigger)?], Vec::new())).await
    }

    async fn delete_trigger(&self, id: Id) -> Result<()> {
        self.change(Vec::new(), vec![format!("trigger/{id}")]).await
    }

    async fn save_environment(&self, environment: Arc<Environment>) -> Result<()> {
        (self.change(vec![Stored::environment(&environment)?], Vec::new())).await
    }

    async fn delete_environment(&self, name: String) -> Result<()> {
        (self.change(Vec::new(), vec![format!("environment/{name}")])).await
    }

    async fn save_package(&self, package: Arc<Package>) -> Result<()> {
        (self.change(vec![Stored::package(&package)?], Vec::new())).await
    }

    async fn delete_packages(&self, ids: Vec<Id>) -> Result<()> {
        let keys = ids.iter().map(|id| format!("package/{id}"));
        self.change(Vec::new(), keys.collect()).await
    }
}

impl Postgres {
    pub(super) fn knows_app(&self, id: Id) -> bool {
        self.known.lock().stamps.contains_key(&format!("app/{id}"))
    }

    /// Fails if another node has changed the format or the key, since this one would then misread
    /// the rows, and spoil those that it wrote.
    pub(super) async fn last_stamp(&self, db: &mut Connection) -> Result<Id> {
        let select = "SELECT definitions, format = $1 AND proof IS NOT DISTINCT FROM $2
                      FROM installation";
        match db.one(select, &[&FORMAT, &self.proof], pair).await? {
            (stamp, true) => Ok(stamp),
            (_, false) => Err(StoreError::Outdated),
        }
    }

    async fn change(&self, saved: Vec<Stored>, deleted: Vec<String>) -> Result<()> {
        let (mut db, stamp) = (self.pool.begin().await?, Id::generate());
        let seen = self.known.lock().last_stamp;
        // It fails only if this node stalled, and so lost its turn.
        let advance = "UPDATE installation SET definitions = $1, stamp = $1 WHERE definitions = $2";
        if db.execute(advance, &[&stamp, &seen]).await? == 0 {
            return Err(StoreError::Overtaken);
        }
        self.last_stamp(&mut db).await?;
        for row in &saved {
            row.save(&mut db, stamp, self.secrets_key.as_ref()).await?;
        }
        if !deleted.is_empty() {
            let delete = "
                WITH gone AS (DELETE FROM definitions WHERE key = ANY($1) RETURNING key, id)
                INSERT INTO forgotten_apps SELECT id FROM gone WHERE key LIKE 'app/%'
                ON CONFLICT DO NOTHING";
            db.execute(delete, &[&deleted]).await?;
        }
        db.script("NOTIFY fnserver").await?;
        db.commit().await?;

        let mut known = self.known.lock();
        known.last_stamp = Some(stamp);
        (known.stamps).extend(saved.into_iter().map(|row| (row.key, stamp)));
        for key in &deleted {
            known.stamps.remove(key);
        }
        Ok(())
    }
}

/// Into a database that no node has read yet.
pub async fn insert_all(
    db: &mut Connection,
    set: &DefinitionSet,
    key: Option<&SecretsKey>,
) -> Result<()> {
    let rows = (set.environments.iter().map(Stored::environment))
        .chain(set.packages.iter().map(Stored::package))
        .chain(set.apps.iter().map(Stored::app))
        .chain(set.functions.iter().map(Stored::function))
        .chain(set.triggers.iter().map(Stored::trigger));
    let stamp = Id::generate();
    for row in rows.collect::<Result<Vec<_>>>()? {
        row.save(db, stamp, key).await?;
    }
    let advance = "UPDATE installation SET definitions = $1, stamp = $1";
    db.execute(advance, &[&stamp]).await.map(drop)
}

impl Stored {
    fn app(app: &App) -> Result<Self> {
        Ok(Self {
            key: format!("app/{}", app.id),
            id: Some(app.id),
            document: to_json(app)?,
            secrets: Some(to_json(app.secrets.expose())?),
            attachment: Some(to_json(&app.invoke_key)?),
            ..Self::default()
        })
    }

    fn function(function: &Function) -> Result<Self> {
        let images = (function.revisions.values()).filter_map(|it| it.code.image_id());
        Ok(Self {
            key: format!("function/{}", function.id),
            id: Some(function.id),
            parent: Some(format!("app/{}", function.app_id)),
            document: to_json(function)?,
            secrets: Some(to_json(function.secrets.expose())?),
            attachment: Some(to_json(&function.revisions)?),
            blobs: images.map(image_blob).collect(),
        })
    }

    fn trigger(trigger: &Trigger) -> Result<Self> {
        Ok(Self {
            key: format!("trigger/{}", trigger.id),
            id: Some(trigger.id),
            parent: Some(format!("function/{}", trigger.fn_id)),
            document: to_json(trigger)?,
            ..Self::default()
        })
    }

    fn environment(environment: &Environment) -> Result<Self> {
        Ok(Self {
            key: format!("environment/{}", environment.name),
            id: Some(environment.id),
            document: to_json(environment)?,
            blobs: Vec::from_iter(environment.image_id.as_deref().map(image_blob)),
            ..Self::default()
        })
    }

    fn package(package: &Package) -> Result<Self> {
        let builder = package.builder().filter(|_| package.awaits_build());
        let builder = builder.and_then(|it| it.image_id.as_deref().map(image_blob));
        let archive = package.needed_content().map(|it| package_blob(&it.sha256));
        Ok(Self {
            key: format!("package/{}", package.id),
            id: Some(package.id),
            parent: Some(format!("environment/{}", package.environment)),
            document: to_json(package)?,
            blobs: archive.into_iter().chain(builder).collect(),
            ..Self::default()
        })
    }

    async fn save(&self, db: &mut Connection, stamp: Id, key: Option<&SecretsKey>) -> Result<()> {
        let secrets = (self.secrets.clone()).map(|text| stored(key, &self.key, text));
        let save = "
            INSERT INTO definitions VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT (key)
            DO UPDATE SET parent = $3, stamp = $4, document = $5, secrets = $6, attachment = $7, blobs = $8";
        let values: Values = &[
            &self.key,
            &self.id,
            &self.parent,
            &stamp,
            &self.document,
            &secrets,
            &self.attachment,
            &self.blobs,
        ];
        db.execute(save, values).await.map(drop)
    }
}

/// A row that cannot be read fails it all: to go on without it would be to take it for deleted.
fn read(row: &Row, secrets_key: Option<&SecretsKey>, into: &mut DefinitionSet) -> Result<()> {
    fn parse<T: DeserializeOwned>(key: &str, text: Option<&str>) -> Result<T> {
        from_json("definitions", key, text.unwrap_or_default())
    }
    let (key, document, attachment): (&str, _, _) =
        (column(row, 0)?, column(row, 1)?, column(row, 3)?);
    let secrets = column::<Option<String>>(row, 2)?.and_then(|it| plain(secrets_key, key, it));
    let secrets = secrets.as_deref();
    match key.split('/').next().unwrap_or_default() {
        "app" => into.apps.push(App {
            secrets: parse(key, secrets)?,
            invoke_key: parse(key, attachment)?,
            ..parse(key, document)?
        }),
        "function" => into.functions.push(Function {
            secrets: parse(key, secrets)?,
            revisions: parse(key, attachment)?,
            ..parse(key, document)?
        }),
        "trigger" => into.triggers.push(parse(key, document)?),
        "package" => into.packages.push(parse(key, document)?),
        _ => into.environments.push(parse(key, document)?),
    }
    Ok(())
}
