//! Named tokens, and the audit log.

use async_trait::async_trait;

use super::StoreError;
use crate::model::{AuditRecord, Id, Token};

/// The SHA-256 of a token's secret.
pub type TokenHash = [u8; 32];
/// What credentials for AWS's clients are made with: a key for their ids, and one for their secrets.
pub type IssuerKey = [[u8; 32]; 2];

/// Each change survives a loss of power once it has returned.
#[async_trait]
pub trait Tokens: Send + Sync {
    async fn all(&self) -> Result<Vec<(TokenHash, Token)>, StoreError>;

    async fn add(&self, hash: TokenHash, token: Token) -> Result<(), StoreError>;

    async fn remove(&self, id: Id) -> Result<(), StoreError>;

    /// It is random, and never changes.
    async fn issuer_key(&self) -> Result<IssuerKey, StoreError>;
}

/// A write survives a loss of power once any later change to a definition has.
#[async_trait]
pub trait AuditLog: Send + Sync {
    /// Adds a record, or replaces the one with its id. Once polled, the write goes ahead even if the
    /// future is dropped, and comes before any that is begun later.
    async fn put(&self, record: AuditRecord) -> Result<(), StoreError>;

    /// Up to `limit` records, newest first.
    async fn list(&self, filter: AuditFilter, limit: usize)
    -> Result<Vec<AuditRecord>, StoreError>;

    /// Removes some of the records that are older than `oldest` or beyond `most`, and returns whether
    /// there may be more. Room is made among those of the actor who has the most, so that nobody
    /// can push out another's by flooding the log.
    async fn trim(&self, oldest: Id, most: u64) -> Result<bool, StoreError>;
}

#[derive(Clone, Debug, Default)]
pub struct AuditFilter {
    pub actor: Option<String>,
    /// Only records about an app with one of these names.
    pub apps: Option<Vec<String>>,
    /// The last id of the previous page.
    pub before: Option<Id>,
    pub since: Option<Id>,
}
