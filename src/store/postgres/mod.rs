//! What several nodes share, in PostgreSQL. See `docs/several-nodes.md`.
//!
//! Each node keeps a SQLite database of its own too, for the records of its calls, so that no call
//! waits for the network. They are copied here afterwards.

mod access;
mod blobs;
mod connection;
mod definitions;
mod files;
mod heartbeat;
mod journal;
mod leases;
mod moving;
mod output;
mod queue;
mod schema;
mod upkeep;
mod url;

use std::{
    collections::HashMap,
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

use anyhow::{Context, ensure};
use parking_lot::{Mutex, RwLock};
use tokio::{
    sync::{Notify, broadcast, watch},
    task::spawn_blocking,
    time::{Instant, sleep, timeout},
};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::connection::{Pool, Result, first};
pub use self::{
    blobs::{image_blob, package_blob},
    heartbeat::Node,
    leases::{Lease, Taken},
    moving::Move,
    url::PostgresUrl,
};
use super::{SecretsKey, StoreConfig, StoreError, sqlite::Sqlite};
use crate::model::Id;

/// How long a start waits for the database, which may be starting too.
const START_PATIENCE: Duration = Duration::from_secs(10);
/// How long a stop waits for the last records to be copied. The next start copies the rest.
const STOP_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Debug)]
pub struct PostgresConfig {
    pub url: PostgresUrl,
    /// How long a node may be silent before others take over its work.
    pub lease: Duration,
    /// Where other nodes reach this one. By default, at the address from which it reaches the database.
    pub host: Option<String>,
    pub port: u16,
    pub is_tls: bool,
}

pub struct Postgres {
    pool: Pool,
    config: PostgresConfig,
    tls: MakeRustlsConnect,
    local: Arc<Sqlite>,
    /// This process. A node has two during a reload.
    run: Id,
    secrets_key: Option<SecretsKey>,
    proof: Option<String>,
    known: Mutex<definitions::Known>,
    nodes: RwLock<Vec<Node>>,
    /// The holders of leases that are to be given back.
    released: Mutex<Vec<Id>>,
    beat_now: Notify,
    stamp: watch::Sender<Option<Id>>,
    cancellations: broadcast::Sender<Id>,
    audit: access::AuditWriter,
    copier: journal::Copier,
    submissions: queue::Submissions,
    backlog: AtomicU64,
    /// By function, the calls of a claim whose commit was never answered.
    claims_in_doubt: Mutex<HashMap<Id, Vec<Id>>>,
    /// Cancelled when the node's own database closes, which at a reload is long before the end.
    handed_over: CancellationToken,
    closed: CancellationToken,
    tasks: TaskTracker,
}

impl Postgres {
    /// Joins the installation as the node that `local` belongs to.
    pub(super) async fn open(
        config: PostgresConfig,
        store: &StoreConfig,
        local: Arc<Sqlite>,
    ) -> anyhow::Result<Arc<Self>> {
        let this = Self::connect(config, store, local).await?;
        let moving = "SELECT is_moving FROM installation";
        ensure!(
            !this
                .pool
                .get()
                .await?
                .one(moving, &[], first::<bool>)
                .await?,
            "an installation is being moved into it. If that was cut short, run `fnserver migrate` again"
        );
        let copied = this.join(store.has_predecessor).await?;
        this.spawn(&this.closed, this.clone().keep_beating());
        this.spawn(&this.closed, this.clone().write_audit_records());
        this.spawn(&this.handed_over, this.clone().keep_copying(copied));
        let upkeep = this
            .clone()
            .keep_bounded(store.retention, store.max_call_records);
        this.spawn(&this.handed_over, upkeep);
        Ok(this)
    }

    async fn connect(
        config: PostgresConfig,
        store: &StoreConfig,
        local: Arc<Sqlite>,
    ) -> anyhow::Result<Arc<Self>> {
        let (pool, tls) = reach(&config.url, START_PATIENCE).await?;
        let closed = CancellationToken::new();
        Ok(Arc::new(Self {
            proof: schema::prepare(&pool, &store.secrets_keys).await?,
            pool,
            config,
            tls,
            local,
            run: Id::generate(),
            secrets_key: store.secrets_keys.current.clone(),
            known: Mutex::default(),
            nodes: RwLock::default(),
            released: Mutex::default(),
            beat_now: Notify::new(),
            stamp: watch::Sender::default(),
            cancellations: broadcast::Sender::new(256),
            audit: access::AuditWriter::default(),
            copier: journal::Copier::default(),
            submissions: queue::Submissions::default(),
            backlog: AtomicU64::new(0),
            claims_in_doubt: Mutex::default(),
            handed_over: closed.child_token(),
            closed,
            tasks: TaskTracker::new(),
        }))
    }

    /// Says what is at `url`, and changes nothing.
    pub async fn examine(url: &PostgresUrl) -> anyhow::Result<String> {
        let mut db = reach(url, Duration::ZERO).await?.0.get().await?;
        let version: String = db.one("SHOW server_version", &[], first).await?;
        schema::format(&mut db).await?;
        Ok(format!("PostgreSQL {version} answers at {url}"))
    }

    fn spawn(&self, until: &CancellationToken, work: impl Future<Output = ()> + Send + 'static) {
        (self.tasks).spawn(until.clone().run_until_cancelled_owned(work));
    }

    /// This node's id.
    pub fn node(&self) -> Id {
        self.local.installation_id
    }

    /// Why the database cannot be used, as of the last heartbeat.
    pub fn outage(&self) -> Option<StoreError> {
        self.pool.check().err()
    }

    /// Ticks soon after any node has changed a definition, a token or a file.
    pub fn changes(&self) -> watch::Receiver<Option<Id>> {
        self.stamp.subscribe()
    }

    /// Differs after each such change.
    pub async fn stamp(&self) -> Result<Id> {
        let select = "SELECT stamp FROM installation";
        self.pool.get().await?.one(select, &[], first).await
    }

    /// This node's records are the next server's to copy.
    pub(super) fn hand_over(&self) {
        self.handed_over.cancel();
    }

    /// Lets other nodes take over at once whatever this one still holds.
    pub(super) async fn close(&self) {
        let last_writes = async { tokio::join!(self.await_copy(), self.audit.flush()) };
        let _ = timeout(STOP_PATIENCE, last_writes).await;
        self.closed.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        let _ = timeout(STOP_PATIENCE, self.leave()).await;
        self.pool.close();
    }
}

async fn reach(url: &PostgresUrl, patience: Duration) -> anyhow::Result<(Pool, MakeRustlsConnect)> {
    let own = url.clone();
    let tls = spawn_blocking(move || own.tls()).await??;
    let (pool, deadline) = (Pool::new(url, tls.clone()), Instant::now() + patience);
    loop {
        let connecting = timeout(connection::DEADLINE, url.config.connect(tls.clone()));
        let cause = match connecting.await.map_err(|_| connection::silence())? {
            Ok(_) => return Ok((pool, tls)),
            Err(cause) => cause,
        };
        let (text, state) = (
            connection::describe(&cause),
            cause.code().map(|it| it.code()),
        );
        if text.contains("does not support TLS") {
            return Err(anyhow::anyhow!(text)).context("add sslmode=disable to do without TLS");
        }
        // Neither a wrong password nor a wrong certificate will come right.
        let may_pass = state.map_or(!text.contains("TLS"), |it| it.starts_with("57"));
        ensure!(may_pass && Instant::now() < deadline, text);
        sleep(Duration::from_millis(250)).await;
    }
}
