//! The store through its interfaces: one suite on both databases, and what only PostgreSQL has.

mod nodes;
mod opening;
#[path = "../../../tests/e2e/support/ports.rs"]
mod ports;
#[path = "../../../tests/e2e/support/postgres.rs"]
mod server;
mod suite;

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use serde_json::json;
use tempfile::TempDir;

use self::server::PostgresServer;
use super::*;
use crate::model::{
    Amount, App, AsyncCall, AsyncState, Call, CallFilter, CallKind, CallStatus, Function, Payload,
    QueueBounds, Time, input,
};

const BOUNDS: QueueBounds = QueueBounds {
    capacity: Amount {
        calls: 3,
        bytes: 100,
    },
    calls_per_function: 3,
};

fn config(directory: &Path, url: Option<String>) -> StoreConfig {
    StoreConfig {
        path: directory.join(url.as_ref().map_or("fn.db", |_| NODE_FILE)),
        postgres: url.map(|url| PostgresConfig {
            url: url.parse().unwrap(),
            lease: Duration::from_secs(60),
            host: None,
            port: 1,
            is_tls: false,
        }),
        secrets_keys: SecretsKeys::default(),
        sync_calls: false,
        has_predecessor: false,
        retention: Duration::from_secs(86_400),
        max_call_records: 1_000_000,
    }
}

/// A store, and its data directory.
struct Opened {
    store: Store,
    config: StoreConfig,
    _directory: TempDir,
}

impl std::ops::Deref for Opened {
    type Target = Store;

    fn deref(&self) -> &Store {
        &self.store
    }
}

impl Opened {
    async fn on(server: Option<&PostgresServer>) -> Self {
        let directory = TempDir::new().unwrap();
        let config = config(directory.path(), server.map(PostgresServer::url));
        Self {
            store: Self::load(&config).await,
            config,
            _directory: directory,
        }
    }

    async fn load(config: &StoreConfig) -> Store {
        let store = Store::open(config.clone()).await.unwrap();
        store.definitions().load().await.unwrap();
        store
    }

    async fn reopen(&mut self) {
        self.store.close().await;
        self.store = Self::load(&self.config).await;
    }

    /// In an app of its own.
    async fn add_function(&self) -> Arc<Function> {
        let fields = json!({"name": Id::generate(), "secrets": {"S": "hunter2"}});
        let app = Arc::new(App::create(input(fields)).unwrap());
        let fields = json!({"app_id": app.id, "name": "f", "image": "i"});
        let function = Arc::new(Function::create(input(fields), Duration::MAX).unwrap());
        let definitions = self.definitions();
        definitions.changes_of_others().await.unwrap();
        definitions.save_app(app).await.unwrap();
        definitions.save_function(function.clone()).await.unwrap();
        function
    }

    async fn record(&self, function: &Function, status: CallStatus, log: &str) -> Call {
        let call = Call {
            status,
            completed_at: (status != CallStatus::Running).then(Time::now),
            ..Call::new(
                Id::generate(),
                function.app_id,
                function.id,
                1,
                CallKind::Sync,
            )
        };
        let log = Vec::from(log).into();
        self.journal().record(call.clone(), log).await.unwrap();
        call
    }

    async fn listed(&self, filter: CallFilter) -> Vec<Call> {
        self.journal().list(filter, 100).await.unwrap().calls
    }

    async fn submit(&self, function: &Function, key: &str) -> Result<Id, QueueError> {
        let call = AsyncCall {
            idempotency_key: Some(key.into()),
            size: 7,
            ..AsyncCall::new(Id::generate(), function.app_id, function.id, 1)
        };
        self.queue().submit(call, payload("request"), BOUNDS).await
    }

    async fn turn(&self, function: &Function, ended: Vec<Settlement>, limit: usize) -> Claimed {
        let claim = Claim {
            fn_id: function.id,
            latest_revision: 2,
            limit,
        };
        self.queue().settle_and_claim(ended, claim).await.unwrap()
    }
}

fn payload(body: &'static str) -> Payload {
    Payload::from_lines(b"a:1\na:\xff\n", body.into())
}

fn succeeded(mut call: AsyncCall, reply: &'static str) -> Vec<Settlement> {
    let result = Some(call.succeed(payload(reply), false, Time(5)));
    vec![Settlement { call, result }]
}

async fn eventually(what: &str, holds: impl AsyncFn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds().await {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
