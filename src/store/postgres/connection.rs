//! Connections, each request with a deadline, and errors by cause.

use std::{
    error::Error as _,
    fmt::Display,
    iter,
    ops::ControlFlow,
    pin::pin,
    sync::atomic::{AtomicI64, Ordering::Relaxed},
    time::Duration,
};

use bytes::BytesMut;
use deadpool_postgres::{Manager, Object, PoolError};
use futures_util::TryStreamExt;
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::timeout;
use tokio_postgres::{
    Error, Row,
    error::{Severity, SqlState},
    types::{FromSql, IsNull, ToSql, Type, to_sql_checked},
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::PostgresUrl;
use crate::{
    model::{Id, Time},
    store::StoreError,
};

pub const CONNECTIONS: usize = 8;
/// Longer than the database's own limit on a statement, so that it is reached only in silence.
pub const DEADLINE: Duration = Duration::from_secs(12);

pub type Result<T, E = StoreError> = std::result::Result<T, E>;
pub type Values<'a> = &'a [&'a (dyn ToSql + Sync)];

pub struct Pool {
    connections: deadpool_postgres::Pool,
    /// Why no connection is worth waiting for, while that is so.
    outage: Mutex<Option<StoreError>>,
}

impl Pool {
    pub fn new(url: &PostgresUrl, tls: MakeRustlsConnect) -> Self {
        let manager = Manager::new(*url.config.clone(), tls);
        let connections = deadpool_postgres::Pool::builder(manager).max_size(CONNECTIONS);
        Self {
            connections: connections.build().expect("it has no timeouts"),
            outage: Mutex::default(),
        }
    }

    pub async fn get(&self) -> Result<Connection> {
        self.check()?;
        match timeout(DEADLINE, self.connections.get()).await {
            Ok(Ok(client)) => Ok(Connection {
                client: Some(client),
                is_waiting: false,
                in_transaction: false,
            }),
            Ok(Err(PoolError::Backend(cause))) => Err(StoreError::Away(describe(&cause))),
            Ok(Err(_)) => Err(StoreError::Closed),
            Err(_) => Err(silence()),
        }
    }

    pub async fn begin(&self) -> Result<Connection> {
        let mut db = self.get().await?;
        db.begin("BEGIN").await?;
        Ok(db)
    }

    /// For reads that must agree with each other.
    pub async fn snapshot(&self) -> Result<Connection> {
        let mut db = self.get().await?;
        (db.begin("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")).await?;
        Ok(db)
    }

    pub fn check(&self) -> Result<()> {
        self.outage.lock().clone().map_or(Ok(()), Err)
    }

    /// Returns whether one has begun or ended.
    pub fn set_outage(&self, outage: Option<StoreError>) -> bool {
        let mut known = self.outage.lock();
        let has_changed = known.is_some() != outage.is_some();
        if has_changed {
            // They may lead to a server that is gone, and has not said so.
            self.connections.retain(|_, _| false);
        }
        *known = outage;
        has_changed
    }

    pub fn close(&self) {
        self.connections.close();
        *self.outage.lock() = Some(StoreError::Closed);
    }
}

/// Dropping it undoes its open transaction.
pub struct Connection {
    client: Option<Object>,
    /// A request has been sent, and its answer not read.
    is_waiting: bool,
    in_transaction: bool,
}

impl Connection {
    async fn begin(&mut self, statement: &str) -> Result<()> {
        self.in_transaction = true;
        self.script(statement).await
    }

    pub async fn commit(mut self) -> Result<()> {
        self.in_transaction = false;
        let client = self.client.as_ref().expect("it is taken only on drop");
        answer(&mut self.is_waiting, true, client.batch_execute("COMMIT")).await
    }

    pub async fn script(&mut self, sql: &str) -> Result<()> {
        let client = self.client.as_ref().expect("it is taken only on drop");
        answer(&mut self.is_waiting, false, client.batch_execute(sql)).await
    }

    /// Returns how many rows it changed. Outside a transaction, it commits.
    pub async fn execute(&mut self, sql: &str, values: Values<'_>) -> Result<u64> {
        let client = self.client.as_ref().expect("it is taken only on drop");
        let statement = answer(&mut self.is_waiting, false, client.prepare_cached(sql)).await?;
        let request = client.execute(&statement, values);
        answer(&mut self.is_waiting, !self.in_transaction, request).await
    }

    /// Reads rows as they come, until `visit` has had enough.
    pub async fn each(
        &mut self,
        sql: &str,
        values: Values<'_>,
        mut visit: impl FnMut(Row) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        let client = self.client.as_ref().expect("it is taken only on drop");
        let statement = answer(&mut self.is_waiting, false, client.prepare_cached(sql)).await?;
        let request = async {
            let mut rows = pin!(client.query_raw(&statement, values.to_vec()).await?);
            let mut flow = Ok(ControlFlow::Continue(()));
            // To the end, which leaves the connection fit for use.
            while let Some(row) = rows.try_next().await? {
                if flow == Ok(ControlFlow::Continue(())) {
                    flow = visit(row);
                }
            }
            Ok(flow)
        };
        answer(&mut self.is_waiting, false, request).await?
    }

    pub async fn all<T>(
        &mut self,
        sql: &str,
        values: Values<'_>,
        read: impl Fn(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        let keep = |row| {
            all.push(read(&row)?);
            Ok(ControlFlow::Continue(()))
        };
        let _: ControlFlow<()> = self.each(sql, values, keep).await?;
        Ok(all)
    }

    pub async fn optional<T>(
        &mut self,
        sql: &str,
        values: Values<'_>,
        read: impl Fn(&Row) -> Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.all(sql, values, read).await?.pop())
    }

    pub async fn one<T>(
        &mut self,
        sql: &str,
        values: Values<'_>,
        read: impl Fn(&Row) -> Result<T>,
    ) -> Result<T> {
        let missing = || StoreError::Sql(format!("a row is missing: {sql}"));
        self.optional(sql, values, read).await?.ok_or_else(missing)
    }
}

async fn answer<T>(
    is_waiting: &mut bool,
    commits: bool,
    request: impl Future<Output = Result<T, Error>>,
) -> Result<T> {
    *is_waiting = true;
    let error = match timeout(DEADLINE, request).await {
        Ok(Ok(value)) => {
            *is_waiting = false;
            return Ok(value);
        }
        Ok(Err(error)) => error,
        Err(_) if commits => return Err(StoreError::InDoubt("it did not answer".into())),
        Err(_) => return Err(silence()),
    };
    let severity = error.as_db_error().and_then(|it| it.parsed_severity());
    // Such as a full disk. The heartbeat may pass meanwhile, so nothing else would tell of it.
    static TOLD_IN_MINUTE: AtomicI64 = AtomicI64::new(0);
    let minute = Time::now().0 / 60_000;
    if severity == Some(Severity::Error) && TOLD_IN_MINUTE.swap(minute, Relaxed) != minute {
        tracing::warn!(
            cause = describe(&error),
            "the shared database refused a statement"
        );
    }
    Err(match commits && severity != Some(Severity::Error) {
        true => StoreError::InDoubt(describe(&error)),
        false => error.into(),
    })
}

pub fn silence() -> StoreError {
    StoreError::Away("it does not answer".into())
}

impl Drop for Connection {
    fn drop(&mut self) {
        let Some(client) = self.client.take() else {
            return;
        };
        let runtime = tokio::runtime::Handle::try_current().ok();
        match runtime.filter(|_| !self.is_waiting) {
            None => drop(Object::take(client)),
            Some(runtime) if self.in_transaction => drop(runtime.spawn(async move {
                let undone = timeout(DEADLINE, client.batch_execute("ROLLBACK")).await;
                if !matches!(undone, Ok(Ok(()))) {
                    drop(Object::take(client));
                }
            })),
            Some(_) => {}
        }
    }
}

/// The library's own message only names the kind of error.
pub fn describe(error: &Error) -> String {
    if let Some(stated) = error.as_db_error() {
        return stated.message().to_owned();
    }
    let causes = iter::successors(error.source(), |&cause| cause.source());
    causes.fold(error.to_string(), |text, cause| format!("{text}: {cause}"))
}

impl From<Error> for StoreError {
    fn from(error: Error) -> Self {
        // The connection, a rollback, a lack of resources, and an operator or a timeout.
        let passes = |state: &SqlState| {
            ["08", "25", "40", "53", "57"].contains(&state.code().get(..2).unwrap_or_default())
        };
        match error.code().is_none_or(passes) {
            true => Self::Away(describe(&error)),
            false => Self::Sql(describe(&error)),
        }
    }
}

pub fn column<'a, T: FromSql<'a>>(row: &'a Row, index: usize) -> Result<T> {
    (row.try_get(index)).map_err(|cause| StoreError::Sql(describe(&cause)))
}

pub fn first<T: for<'a> FromSql<'a>>(row: &Row) -> Result<T> {
    column(row, 0)
}

pub fn pair<A: for<'a> FromSql<'a>, B: for<'a> FromSql<'a>>(row: &Row) -> Result<(A, B)> {
    Ok((column(row, 0)?, column(row, 1)?))
}

pub fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|cause| StoreError::Sql(cause.to_string()))
}

/// Leaves out serde's message, which may quote a secret.
pub fn from_json<T: DeserializeOwned>(table: &str, key: impl Display, text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|cause| {
        StoreError::Sql(format!(
            "the row of {key} in the table fnserver.{table} cannot be read: not the expected JSON \
             at column {}",
            cause.column()
        ))
    })
}

pub fn signed(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

type Converted<T> = Result<T, Box<dyn std::error::Error + Sync + Send>>;

impl ToSql for Id {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Converted<IsNull> {
        out.extend_from_slice(&self.to_bytes());
        Ok(IsNull::No)
    }

    fn accepts(kind: &Type) -> bool {
        *kind == Type::BYTEA
    }

    to_sql_checked!();
}

impl FromSql<'_> for Id {
    fn from_sql(_: &Type, raw: &[u8]) -> Converted<Self> {
        Ok(Self::from_bytes(raw.try_into()?))
    }

    fn accepts(kind: &Type) -> bool {
        *kind == Type::BYTEA
    }
}
