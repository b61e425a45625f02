//! Moves a SQLite installation into a database that has none.
//!
//! The database is marked until all is there, so no node starts on half of it, and a move that was
//! cut short can be made again. The SQLite file keeps all that it had.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use serde::Serialize;
use tokio::task::spawn_blocking;

use super::{
    Postgres, START_PATIENCE,
    access::{insert_token, put_audit_record},
    connection::{Connection, first},
    definitions, journal, queue, reach,
    schema::{self, LOCK},
};
use crate::{
    model::{AsyncState, Id},
    store::{
        AsyncFilter, AuditFilter, AuditLog, Cursor, DefinitionSet, Definitions, NODE_FILE, Outputs,
        Queue, StoreConfig, Tokens, sqlite::Sqlite,
    },
};

const PAGE: usize = 1000;
const IS_FREE: &str = "
    SELECT NOT EXISTS (SELECT FROM runs WHERE expires_at > now()) AND (is_moving OR NOT EXISTS (
        SELECT FROM definitions UNION ALL SELECT FROM tokens
    )) FROM installation";
const CLEAR: &str = "
    TRUNCATE definitions, tokens, audit, async_calls, async_totals, calls, call_history CASCADE;
    UPDATE installation SET is_moving = true";

pub struct Move {
    from: Arc<Sqlite>,
    /// For the packages and images, which the caller adds.
    pub to: Arc<Postgres>,
    pub definitions: DefinitionSet,
    config: StoreConfig,
}

#[derive(Default, Serialize)]
pub struct Moved {
    pub apps: usize,
    pub functions: usize,
    pub packages: usize,
    pub tokens: usize,
    pub async_calls: usize,
    pub records: usize,
}

impl Move {
    /// From the file at the config's `path`, to its `postgres`.
    pub async fn begin(mut config: StoreConfig) -> Result<Self> {
        let target = config
            .postgres
            .take()
            .context("FN_DB_URL must name the PostgreSQL database")?;
        let (source, url) = (config.clone(), target.url.to_string());
        ensure!(
            source.path.is_file(),
            "there is no database at {}",
            source.path.display()
        );
        let from = Arc::new(spawn_blocking(|| Sqlite::open(source)).await??);
        let opened = async {
            // Opening may change the format or the key, which must not happen to an installation.
            require_free(&mut reach(&target.url, START_PATIENCE).await?.0.get().await?).await?;
            Postgres::connect(target.clone(), &config, from.clone()).await
        };
        let to = opened
            .await
            .map_err(|cause| anyhow!("nothing was moved to {url}: {cause:#}"))?;
        let mut db = to.pool.begin().await?;
        db.script(LOCK).await?;
        require_free(&mut db).await?;
        db.script(CLEAR).await?;
        db.commit().await?;
        config.postgres = Some(target);
        Ok(Self {
            definitions: from.load().await?,
            from,
            to,
            config,
        })
    }

    /// What the engine knows this data directory's volumes and images by.
    pub fn installation_id(&self) -> Id {
        self.from.installation_id
    }

    pub async fn finish(mut self) -> Result<Moved> {
        let node = self.installation_id();
        let volumes = (self.definitions.apps.iter_mut()).flat_map(|app| app.volumes.values_mut());
        volumes.for_each(|volume| volume.node = Some(node));
        let moved = Moved {
            apps: self.definitions.apps.len(),
            functions: self.definitions.functions.len(),
            packages: self.definitions.packages.len(),
            tokens: self.copy_definitions().await?,
            async_calls: self.copy_queue().await?,
            records: self.copy_records().await?,
        };
        self.copy_audit_log().await?;
        for function in &self.definitions.functions {
            let (pieces, _) = self.from.pieces(function.id, None, 1 << 16).await?;
            self.to.append([(function.id, pieces)].into()).await?;
        }
        self.from.close().await;

        // The node that starts here keeps the id, and so finds the volumes.
        self.config.path.set_file_name(NODE_FILE);
        self.config.secrets_keys = Default::default();
        let own = spawn_blocking(|| Sqlite::open(self.config)).await??;
        own.take_installation_id(node).await?;
        own.close().await;
        let done = "UPDATE installation SET is_moving = false";
        self.to.pool.get().await?.execute(done, &[]).await?;
        Ok(moved)
    }

    /// Returns the number of tokens.
    async fn copy_definitions(&self) -> Result<usize> {
        let (tokens, issuer_key) = (self.from.all().await?, self.from.issuer_key().await?);
        let mut db = self.to.pool.begin().await?;
        definitions::insert_all(&mut db, &self.definitions, self.to.secrets_key.as_ref()).await?;
        for (hash, token) in &tokens {
            insert_token(&mut db, *hash, token).await?;
        }
        let update = "UPDATE installation SET issuer_key = $1";
        db.execute(update, &[&issuer_key.as_flattened()]).await?;
        db.commit().await?;
        Ok(tokens.len())
    }

    async fn copy_queue(&self) -> Result<usize> {
        let (mut filter, mut count) = (AsyncFilter::default(), 0);
        self.from.recover(Duration::ZERO).await?;
        loop {
            let page = Queue::list(&*self.from, filter.clone(), PAGE).await?;
            let Some(last) = page.last() else {
                return Ok(count);
            };
            (filter.before, count) = (Some(last.id), count + page.len());
            let mut db = self.to.pool.begin().await?;
            for call in page {
                let payload = match call.state {
                    AsyncState::Succeeded => self.from.result(call.id).await?.1,
                    _ => self.from.request(call.id).await?,
                };
                queue::row::insert(&mut db, &call, &payload).await?;
            }
            db.commit().await?;
        }
    }

    async fn copy_records(&self) -> Result<usize> {
        let (mut cursor, mut count) = (Cursor::default(), 0);
        loop {
            let (records, next) = journal::next_batch(&self.from, cursor).await?;
            if records.is_empty() {
                return Ok(count);
            }
            let mut db = self.to.pool.begin().await?;
            journal::put(&mut db, self.installation_id(), &records).await?;
            db.commit().await?;
            (cursor, count) = (next, count + records.len());
        }
    }

    async fn copy_audit_log(&self) -> Result<()> {
        let mut filter = AuditFilter::default();
        loop {
            let page = AuditLog::list(&*self.from, filter.clone(), PAGE).await?;
            let Some(last) = page.last() else {
                return Ok(());
            };
            filter.before = Some(last.id);
            let mut db = self.to.pool.begin().await?;
            for record in &page {
                put_audit_record(&mut db, record).await?;
            }
            db.commit().await?;
        }
    }
}

async fn require_free(db: &mut Connection) -> Result<()> {
    let is_free = schema::format(db).await? == 0 || db.one(IS_FREE, &[], first).await?;
    ensure!(
        is_free,
        "the database has an installation already, or a node is running on it"
    );
    Ok(())
}
