//! Certificates and proofs in the shared database. An authority, like a client, may reach any node.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::time::sleep;

use super::authority::proof;
use crate::{
    server::tls::names::Names,
    store::{Postgres, StoreError},
};

/// Every node has heard of a change by then.
const SPREAD: Duration = Duration::from_millis(1500);

#[derive(Clone)]
pub struct SharedCertificates {
    pub database: Arc<Postgres>,
    /// Each authority has its own.
    pub prefix: String,
}

impl SharedCertificates {
    /// The key and the chain of each name, as PEM.
    pub async fn all(&self) -> Result<BTreeMap<String, String>, StoreError> {
        (self.database.files(&self.name("certificates", ""))).await
    }

    pub async fn put(&self, host: &str, pem: Option<String>) -> Result<(), StoreError> {
        (self
            .database
            .put_file(&self.name("certificates", host), pem))
        .await
    }

    /// Returns once every node shows the proof with this digest.
    pub async fn prove(&self, host: &str, digest: &[u8]) -> Result<(), StoreError> {
        let name = self.name("proofs", host);
        (self.database.put_file(&name, Some(hex::encode(digest)))).await?;
        sleep(SPREAD).await;
        Ok(())
    }

    /// One that is left behind proves nothing to anyone, and the next order replaces it.
    pub async fn withdraw_proof(&self, host: &str) {
        let _ = self
            .database
            .put_file(&self.name("proofs", host), None)
            .await;
    }

    /// Never ends.
    pub async fn show_proofs(self, names: Arc<Names>) {
        let mut changes = self.database.changes();
        loop {
            if let Ok(digests) = self.database.files(&self.name("proofs", "")).await {
                let proofs = digests.into_iter().filter_map(|(host, digest)| {
                    let proof = proof(&host, &hex::decode(digest).ok()?).ok()?;
                    Some((host, Arc::new(proof)))
                });
                names.set_shared_proofs(proofs.collect());
            }
            let _ = changes.changed().await;
        }
    }

    fn name(&self, kind: &str, host: &str) -> String {
        format!("{}/{kind}/{host}", self.prefix)
    }
}
