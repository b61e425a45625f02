//! Who a request comes from, and what they may do. See `docs/access.md`.
//!
//! Every token is in memory, so a check reads no SQL and the very next request sees a revocation.

mod audit;
mod aws;
mod grant;
mod references;
mod routes;

use std::{collections::HashMap, sync::Arc};

use http::{HeaderMap, header::AUTHORIZATION};
use parking_lot::RwLock;
use sha2::{Digest, Sha256};
use tokio::sync::{Mutex, MutexGuard};

pub use self::{
    audit::{Audit, AuditConfig},
    aws::{AwsCredentials, OpenedCredentials},
    grant::Grant,
    routes::{Need, is_public, need_of},
};
use self::{aws::Issuer, grant::Holder};
use crate::{
    catalog::Catalog,
    error::Result,
    model::{Id, Identity, Refusal, Time, Token, TokenInput},
    store::{Store, TokenHash, Turn},
};

/// Lets a person, or a scanner of repositories, tell what a leaked secret is.
const SECRET_PREFIX: &str = "fnt_";
const MAX_TOKENS: usize = 1000;

/// Cheap to clone.
#[derive(Clone)]
pub struct Access(Arc<Shared>);

struct Shared {
    store: Store,
    catalog: Catalog,
    has_api_token: bool,
    is_open: bool,
    issuer: Issuer,
    /// By hash, so the time that a lookup takes says nothing about a secret.
    holders: RwLock<HashMap<TokenHash, Arc<Holder>>>,
    /// Held from reading or writing the store until `holders` agrees with it.
    turn: Mutex<()>,
    /// Comes before the turn among nodes, for which each writer would hold a connection.
    writers: Mutex<()>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unauthenticated {
    #[error("Missing API token: send it as `Authorization: Bearer <token>`")]
    Missing,
    #[error("Invalid API token")]
    Unknown,
    #[error("Invalid API token: it expired at {0}")]
    Expired(Time),
}

impl Access {
    pub async fn load(store: Store, catalog: Catalog, api_token: Option<&str>) -> Result<Self> {
        let named = store.tokens().all().await?.into_iter();
        let mut holders: HashMap<_, _> = named
            .map(|(hash, token)| (hash, Holder::of(token)))
            .collect();
        match api_token {
            Some(secret) => {
                let holder = Holder::built_in(Identity::admin("FN_API_TOKEN"));
                holders.insert(hash(secret), holder);
            }
            None if holders.is_empty() => {}
            None => tracing::warn!("FN_API_TOKEN is not set, so only named tokens are let in"),
        }
        Ok(Self(Arc::new(Shared {
            issuer: Issuer::new(store.tokens().issuer_key().await?),
            store,
            catalog,
            has_api_token: api_token.is_some(),
            is_open: holders.is_empty(),
            holders: RwLock::new(holders),
            turn: Mutex::default(),
            writers: Mutex::default(),
        })))
    }

    /// Whether there was no token of any kind at the start.
    pub fn is_open(&self) -> bool {
        self.0.is_open
    }

    /// Takes in the tokens that other nodes have made and revoked.
    pub async fn catch_up(&self) -> Result<()> {
        let _turn = self.0.turn.lock().await;
        self.read_again().await
    }

    async fn read_again(&self) -> Result<()> {
        let mut stored = HashMap::<_, _>::from_iter(self.0.store.tokens().all().await?);
        let mut holders = self.0.holders.write();
        let is_revoked = |hash: &_, holder: &mut Arc<Holder>| {
            holder.token.is_some() && stored.remove(hash).is_none()
        };
        (holders.extract_if(is_revoked)).for_each(|(_, holder)| holder.revoked.cancel());
        if self.0.is_open && !stored.is_empty() {
            tracing::warn!(
                "another node has made a token, but this one has no FN_API_TOKEN and lets everyone in"
            );
        }
        holders.extend(
            stored
                .into_iter()
                .map(|(hash, token)| (hash, Holder::of(token))),
        );
        Ok(())
    }

    /// Waits until no other request, on any node, is changing the tokens.
    async fn take_turn(&self) -> Result<(Turn, [MutexGuard<'_, ()>; 2])> {
        let writer = self.0.writers.lock().await;
        // In this order, so that waiting for another node holds up no revocation from it.
        let among_nodes = self.0.store.definitions().take_turn().await?;
        let own = self.0.turn.lock().await;
        if among_nodes.is_some() {
            self.read_again().await?;
        }
        Ok((among_nodes, [own, writer]))
    }

    /// What the request's bearer token may do. On a server that has no token, it is always `None`.
    pub fn authenticate(&self, headers: &HeaderMap) -> Option<Grant> {
        self.identify(headers).ok()
    }

    /// [`Self::authenticate`], with the cause of a failure.
    pub fn identify(&self, headers: &HeaderMap) -> Result<Grant, Unauthenticated> {
        let hash = hash(bearer(headers).ok_or(Unauthenticated::Missing)?);
        let holder = self.0.holders.read().get(&hash).cloned();
        let holder = holder.ok_or(Unauthenticated::Unknown)?;
        match holder.identity.expires_at {
            Some(end) if end <= Time::now() => Err(Unauthenticated::Expired(end)),
            _ => Ok(Grant::new(holder, self.0.catalog.clone())),
        }
    }

    /// Leave to do everything, for someone who needs no token.
    pub fn grant_all(&self, name: &str) -> Grant {
        let holder = Holder::built_in(Identity::admin(name));
        Grant::new(holder, self.0.catalog.clone())
    }

    /// In order of name.
    pub fn tokens(&self) -> Vec<Token> {
        let holders = self.0.holders.read();
        let mut all: Vec<_> = holders.values().filter_map(|it| it.token.clone()).collect();
        all.sort_by(|a, b| a.identity.name.cmp(&b.identity.name));
        all
    }

    /// Also returns the secret, which is not kept.
    pub async fn create_token(&self, input: TokenInput, by: &Grant) -> Result<(Token, String)> {
        let token = Token::create(input, by.name())?;
        let secret = format!("{SECRET_PREFIX}{}", hex::encode(rand::random::<[u8; 32]>()));
        let (access, hash) = (self.clone(), hash(&secret));
        // In a task of its own, so that a caller who leaves cannot part the store from memory.
        let adding = tokio::spawn(async move {
            let _turn = access.take_turn().await?;
            access.admit(&token.identity.name)?;
            access.0.store.tokens().add(hash, token.clone()).await?;
            let holder = Holder::of(token.clone());
            access.0.holders.write().insert(hash, holder);
            Ok((token, secret))
        });
        adding.await?
    }

    pub async fn revoke_token(&self, id: Id) -> Result<()> {
        let access = self.clone();
        let removing = tokio::spawn(async move {
            let _turn = access.take_turn().await?;
            let (hash, holder) = access.revocable(id)?;
            access.0.store.tokens().remove(id).await?;
            access.0.holders.write().remove(&hash);
            holder.revoked.cancel();
            Ok(())
        });
        removing.await?
    }

    fn admit(&self, name: &str) -> Result<(), Refusal> {
        let holders = self.0.holders.read();
        let cause = if self.0.is_open {
            "This server has no FN_API_TOKEN, so whoever can connect is an admin, and a token would \
             limit nothing. Start it with FN_API_TOKEN first"
                .to_owned()
        } else if holders.values().any(|it| it.identity.name == name) {
            format!("A token named {name} already exists")
        } else if holders.len() >= MAX_TOKENS {
            format!("The server has {MAX_TOKENS} tokens already: revoke one that is not in use")
        } else {
            return Ok(());
        };
        Err(Refusal::conflict(cause))
    }

    fn revocable(&self, id: Id) -> Result<(TokenHash, Arc<Holder>), Refusal> {
        let holders = self.0.holders.read();
        let has_id = |holder: &Holder| holder.token.as_ref().is_some_and(|token| token.id == id);
        let found = holders.iter().find(|(_, holder)| has_id(holder));
        let (hash, holder) = found.ok_or(Refusal::NotFound("Token not found".into()))?;
        if !self.0.has_api_token && holders.len() == 1 {
            return Err(Refusal::conflict(
                "This is the last token and FN_API_TOKEN is not set, so revoking it would open the \
                 server to everyone. Create another first",
            ));
        }
        Ok((*hash, holder.clone()))
    }
}

fn hash(secret: &str) -> TokenHash {
    Sha256::digest(secret).into()
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, secret) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| secret.trim())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_read_only_as_a_bearer() {
        for (authorization, expected) in [
            ("Bearer sesame", Some("sesame")),
            ("bearer  sesame", Some("sesame")),
            ("Bearer ", Some("")),
            ("Basic sesame", None),
            ("sesame", None),
            ("", None),
        ] {
            let headers = HeaderMap::from_iter([(AUTHORIZATION, authorization.parse().unwrap())]);
            assert_eq!(bearer(&headers), expected, "{authorization:?}");
        }
    }
}
