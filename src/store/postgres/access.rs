//! Tokens, and the audit log.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio_postgres::Row;

use super::{
    Postgres,
    connection::{Connection, Result, Values, column, first, from_json, signed, to_json},
    heartbeat::announce,
};
use crate::{
    model::{AuditRecord, Id, Token},
    store::{AuditFilter, AuditLog, IssuerKey, StoreError, TokenHash, Tokens},
};

const MAX_WAITING_RECORDS: usize = 1024;
const TRIM_BATCH: i64 = 1000;

#[async_trait]
impl Tokens for Postgres {
    async fn all(&self) -> Result<Vec<(TokenHash, Token)>> {
        let token = |row: &Row| {
            let id: Id = column(row, 0)?;
            let hash = TokenHash::try_from(column::<&[u8]>(row, 1)?);
            let hash = hash.map_err(|_| StoreError::Sql(format!("the token {id} has no hash")))?;
            Ok((hash, from_json("tokens", id, column(row, 2)?)?))
        };
        let select = "SELECT id, sha256, document FROM tokens";
        self.pool.get().await?.all(select, &[], token).await
    }

    async fn add(&self, hash: TokenHash, token: Token) -> Result<()> {
        let mut db = self.pool.begin().await?;
        insert_token(&mut db, hash, &token).await?;
        announce(&mut db).await?;
        db.commit().await
    }

    async fn remove(&self, id: Id) -> Result<()> {
        let mut db = self.pool.begin().await?;
        db.execute("DELETE FROM tokens WHERE id = $1", &[&id])
            .await?;
        announce(&mut db).await?;
        db.commit().await
    }

    async fn issuer_key(&self) -> Result<IssuerKey> {
        let select = "SELECT issuer_key FROM installation";
        let bytes: Vec<u8> = self.pool.get().await?.one(select, &[], first).await?;
        let damaged = |_| StoreError::Sql("installation.issuer_key is not 64 bytes".into());
        bytes.as_chunks().0.try_into().map_err(damaged)
    }
}

pub async fn insert_token(db: &mut Connection, hash: TokenHash, token: &Token) -> Result<()> {
    let (insert, document) = ("INSERT INTO tokens VALUES ($1, $2, $3)", to_json(token)?);
    (db.execute(insert, &[&token.id, &&hash[..], &document])
        .await)
        .map(drop)
}

/// With no record, it only waits for those before it.
type Write = (Option<AuditRecord>, oneshot::Sender<Result<()>>);

/// Keeps a node's audit records in the order in which they were begun.
pub struct AuditWriter {
    sender: mpsc::Sender<Write>,
    receiver: Mutex<mpsc::Receiver<Write>>,
}

impl Default for AuditWriter {
    fn default() -> Self {
        let (sender, receiver) = mpsc::channel(MAX_WAITING_RECORDS);
        let receiver = Mutex::new(receiver);
        Self { sender, receiver }
    }
}

impl AuditWriter {
    async fn write(&self, record: Option<AuditRecord>) -> Result<()> {
        let (reply, outcome) = oneshot::channel();
        (self.sender.try_send((record, reply))).map_err(|_| StoreError::Overloaded)?;
        outcome.await.map_err(|_| StoreError::Closed)?
    }

    pub async fn flush(&self) {
        let _ = self.write(None).await;
    }
}

impl Postgres {
    /// Once it is dropped, every write fails.
    pub(super) async fn write_audit_records(self: Arc<Self>) {
        let closed = mpsc::channel(1).1;
        let mut writes = std::mem::replace(&mut *self.audit.receiver.lock().await, closed);
        while let Some((record, reply)) = writes.recv().await {
            let put = async {
                match record {
                    Some(record) => put_audit_record(&mut self.pool.get().await?, &record).await,
                    None => Ok(()),
                }
            };
            let _ = reply.send(put.await);
        }
    }
}

pub async fn put_audit_record(db: &mut Connection, record: &AuditRecord) -> Result<()> {
    let put = "INSERT INTO audit VALUES ($1, $2, $3, $4)
               ON CONFLICT (id) DO UPDATE SET actor = $2, app = $3, document = $4";
    let (actor, app) = (
        record.actor.as_bytes(),
        record.app.as_ref().map(String::as_bytes),
    );
    (db.execute(put, &[&record.id, &actor, &app, &to_json(record)?])
        .await)
        .map(drop)
}

#[async_trait]
impl AuditLog for Postgres {
    async fn put(&self, record: AuditRecord) -> Result<()> {
        self.pool.check()?;
        self.audit.write(Some(record)).await
    }

    async fn list(&self, filter: AuditFilter, limit: usize) -> Result<Vec<AuditRecord>> {
        let select = "
            SELECT id, document FROM audit
            WHERE ($1::bytea IS NULL OR actor = $1) AND ($2::bytea[] IS NULL OR app = ANY($2))
            AND ($3::bytea IS NULL OR id >= $3) AND ($4::bytea IS NULL OR id < $4)
            ORDER BY id DESC LIMIT $5";
        let actor = filter.actor.map(Vec::from);
        let apps = (filter.apps).map(|apps| Vec::from_iter(apps.into_iter().map(Vec::<u8>::from)));
        let values: Values = &[&actor, &apps, &filter.since, &filter.before, &signed(limit)];
        let record = |row: &Row| from_json("audit", first::<Id>(row)?, column(row, 1)?);
        self.pool.get().await?.all(select, values, record).await
    }

    async fn trim(&self, oldest: Id, most: u64) -> Result<bool> {
        let mut db = self.pool.get().await?;
        let expired = "DELETE FROM audit WHERE id IN (SELECT id FROM audit WHERE id < $1 LIMIT $2)";
        let surplus = "
            DELETE FROM audit WHERE id IN (
                SELECT id FROM audit
                WHERE actor = (SELECT actor FROM audit GROUP BY actor ORDER BY count(*) DESC LIMIT 1)
                ORDER BY id LIMIT (SELECT least(greatest(count(*) - $1, 0), $2) FROM audit)
            )";
        Ok(db.execute(expired, &[&oldest, &TRIM_BATCH]).await? > 0
            || db.execute(surplus, &[&signed(most), &TRIM_BATCH]).await? > 0)
    }
}
