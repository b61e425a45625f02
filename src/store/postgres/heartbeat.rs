//! A node's one standing connection. On it the node renews its run, ends the runs that have
//! expired, and hears of other nodes' changes.
//!
//! A notification only makes it look sooner, so one that is lost costs half a second.

use std::{
    convert::Infallible,
    future::poll_fn,
    sync::Arc,
    time::{Duration, SystemTime},
};

use serde::Serialize;
use tokio::{
    sync::broadcast,
    time::{Instant, sleep, timeout},
};
use tokio_postgres::{AsyncMessage, Client, Row, Statement};
use utoipa::ToSchema;

use super::{
    Postgres,
    connection::{Connection, Result, Values, column, first, pair, silence},
};
use crate::{
    model::Id,
    store::{Cursor, Journal, StoreError},
};

const INTERVAL: Duration = Duration::from_millis(500);
/// A database that takes longer is away.
const PATIENCE: Duration = Duration::from_secs(5);

const SESSION: &str = "SET synchronous_commit = local; LISTEN fnserver";
const BEAT: &str = "
    WITH renewed AS (
        INSERT INTO runs VALUES ($1, $2, now() + make_interval(secs => $3))
        ON CONFLICT (id) DO UPDATE SET expires_at = excluded.expires_at
    ), ended AS (
        DELETE FROM runs WHERE expires_at < $4 AND id != $1
    ), released AS (
        UPDATE leases SET run = NULL WHERE run = $1 AND holder = ANY($5)
    )
    SELECT stamp, now() FROM installation";
const NODES: &str = "
    SELECT id, name, address, is_tls, EXISTS (SELECT FROM runs WHERE node = nodes.id)
    FROM nodes ORDER BY name, address, id";

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Node {
    /// Names its data directory.
    pub id: Id,
    /// Its machine's host name.
    pub name: String,
    /// Where other nodes reach it, as `HOST:PORT`.
    pub address: String,
    pub tls: bool,
    /// False once it has stopped, or has been silent for longer than its lease.
    pub alive: bool,
}

/// The time for which the database has been answering this node without a break.
struct Contact {
    since: Instant,
    last: Instant,
    /// Its own time at the last heartbeat. The next may reach it only after a long stall.
    its_time: Option<SystemTime>,
}

impl Postgres {
    /// As of the last heartbeat.
    pub fn nodes(&self) -> Vec<Node> {
        self.nodes.read().clone()
    }

    pub fn node_with(&self, id: Id) -> Option<Node> {
        self.nodes.read().iter().find(|it| it.id == id).cloned()
    }

    /// Asks whichever node is running the call to cancel it. None answers.
    pub async fn ask_to_cancel(&self, call: Id) -> Result<()> {
        let (mut db, notify) = (self.pool.get().await?, "SELECT pg_notify('fnserver', $1)");
        db.execute(notify, &[&call.to_string()]).await.map(drop)
    }

    /// The calls that any node has asked to cancel.
    pub fn cancellations(&self) -> broadcast::Receiver<Id> {
        self.cancellations.subscribe()
    }

    /// Returns how far this node's records have been copied.
    pub(super) async fn join(&self, has_predecessor: bool) -> Result<Cursor> {
        let (node, config, end) = (self.node(), &self.config, self.local.end().await?);
        let mut db = self.pool.begin().await?;
        let host = match &config.host {
            Some(host) => host.clone(),
            None => {
                let own = "SELECT coalesce(host(inet_client_addr()), '127.0.0.1')";
                db.one(own, &[], first).await?
            }
        };
        let address = match host.contains(':') {
            true => format!("[{host}]:{}", config.port),
            false => format!("{host}:{}", config.port),
        };
        let name = nix::unistd::gethostname().unwrap_or_default();
        let name = name.to_string_lossy();
        let register = "
            INSERT INTO nodes VALUES ($1, $2, $3, $4)
            ON CONFLICT (id) DO UPDATE SET name = $2, address = $3, is_tls = $4, seen_at = now()
            RETURNING copied_number, copied_millis";
        let values: Values = &[&node, &name, &address, &config.is_tls];
        let (number, millis) = db.one(register, values, pair::<i64, i64>).await?;
        if !has_predecessor {
            // This process has the data directory's lock, so they are dead.
            (db.execute("DELETE FROM runs WHERE node = $1", &[&node])).await?;
        }
        let begin = "INSERT INTO runs VALUES ($1, $2, now() + make_interval(secs => $3))";
        let lease = config.lease.as_secs_f64();
        db.execute(begin, &[&self.run, &node, &lease]).await?;
        db.script("NOTIFY fnserver").await?;
        *self.nodes.write() = db.all(NODES, &[], node_of).await?;
        db.commit().await?;
        metrics::describe_gauge!("fn_database_up", "1 while the shared database answers");
        // A loss of power takes the last records away, and their numbers are given out again.
        Ok(match number > end.number {
            true => end,
            false => Cursor {
                number,
                newest_millis: millis.cast_unsigned(),
            },
        })
    }

    pub(super) async fn leave(&self) -> Result<()> {
        let (mut db, delete) = (self.pool.get().await?, "DELETE FROM runs WHERE id = $1");
        db.execute(delete, &[&self.run]).await.map(drop)
    }

    /// Never ends.
    pub(super) async fn keep_beating(self: Arc<Self>) {
        loop {
            let Err(cause) = self.stay_connected().await;
            metrics::gauge!("fn_database_up").set(0);
            if self.pool.set_outage(Some(cause.clone())) {
                tracing::error!(%cause, "calls are served, but changes and async calls are refused");
            }
            sleep(INTERVAL).await;
        }
    }

    async fn stay_connected(&self) -> Result<Infallible> {
        let connecting = self.config.url.config.connect(self.tls.clone());
        let connected = within(connecting).await;
        let (client, mut connection) = connected.map_err(|cause| match cause {
            StoreError::Sql(cause) => StoreError::Away(cause),
            cause => cause,
        })?;
        let listening = async {
            while let Some(message) = poll_fn(|cx| connection.poll_message(cx)).await {
                if let AsyncMessage::Notification(heard) = message? {
                    match heard.payload().parse() {
                        Ok(call) => drop(self.cancellations.send(call)),
                        Err(_) => self.beat_now.notify_one(),
                    }
                }
            }
            Err(StoreError::Away("it closed the connection".into()))
        };
        let beating = async {
            within(client.batch_execute(SESSION)).await?;
            let beat = within(client.prepare(BEAT)).await?;
            let nodes = within(client.prepare(NODES)).await?;
            let (since, last) = (Instant::now(), Instant::now());
            let mut contact = Contact {
                since,
                last,
                its_time: None,
            };
            loop {
                self.beat(&client, [&beat, &nodes], &mut contact).await?;
                let _ = timeout(INTERVAL, self.beat_now.notified()).await;
            }
        };
        tokio::select! {
            lost = listening => lost,
            failed = beating => failed,
        }
    }

    async fn beat(
        &self,
        client: &Client,
        [beat, nodes]: [&Statement; 2],
        contact: &mut Contact,
    ) -> Result<()> {
        let (lease, now) = (self.config.lease, Instant::now());
        // If the database was away, every run looks expired. Each first gets a lease's time to renew.
        if now - contact.last > lease / 2 {
            contact.since = now;
        }
        contact.last = now;
        let expired_by = contact.its_time.filter(|_| now - contact.since > lease);
        let (node, seconds) = (self.node(), lease.as_secs_f64());
        let released = self.released.lock().clone();
        let values: Values = &[&self.run, &node, &seconds, &expired_by, &released];
        let stamp: Option<Id>;
        (stamp, contact.its_time) = pair(&within(client.query_one(beat, values)).await?)?;
        self.released.lock().drain(..released.len());
        let nodes = within(client.query(nodes, &[])).await?;
        *self.nodes.write() = nodes.iter().map(node_of).collect::<Result<_>>()?;

        metrics::gauge!("fn_database_up").set(1);
        if self.pool.set_outage(None) {
            tracing::info!("the shared database is back");
        }
        (self.stamp).send_if_modified(|known| std::mem::replace(known, stamp) != stamp);
        Ok(())
    }
}

/// Tells every node, once the transaction is committed, that a token or a file has changed.
pub async fn announce(db: &mut Connection) -> Result<()> {
    let update = "UPDATE installation SET stamp = $1";
    db.execute(update, &[&Id::generate()]).await?;
    db.script("NOTIFY fnserver").await
}

async fn within<T>(request: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
    Ok(timeout(PATIENCE, request).await.map_err(|_| silence())??)
}

fn node_of(row: &Row) -> Result<Node> {
    Ok(Node {
        id: column(row, 0)?,
        name: column(row, 1)?,
        address: column(row, 2)?,
        tls: column(row, 3)?,
        alive: column(row, 4)?,
    })
}
