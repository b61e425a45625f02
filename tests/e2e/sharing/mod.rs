//! Nodes that share PostgreSQL. They share this machine's Docker too, but no containers or volumes.

mod code;
mod definitions;
mod events;
mod volumes;

use crate::support::*;

struct Pair {
    database: PostgresServer,
    one: Server,
    other: Server,
}

impl Pair {
    async fn start(settings: Builder) -> Self {
        let database = PostgresServer::start().await;
        let node = settings
            .env("FN_DB_URL", database.url())
            .env("FN_NODE_LEASE", "4s");
        let (one, other) = tokio::join!(node.clone().start(), node.start());
        Self {
            database,
            one,
            other,
        }
    }

    /// Deploys through the first node, and returns once the other knows.
    async fn deploy(&self, fields: Value) -> Function {
        let function = self.one.deploy(fields).await;
        self.other.read(&function.path()).await;
        function
    }

    async fn finish(self) {
        self.other.finish().await;
        self.one.finish().await;
    }
}
