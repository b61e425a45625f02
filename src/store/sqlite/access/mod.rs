//! Tokens as rows. They are read once, at start.

mod audit;

use async_trait::async_trait;
use rusqlite::{Row, params};

use super::{
    Sqlite,
    definitions::{delete, load, to_json},
};
use crate::{
    model::{Id, Token},
    store::{IssuerKey, StoreError, TokenHash, Tokens},
};

#[async_trait]
impl Tokens for Sqlite {
    async fn all(&self) -> Result<Vec<(TokenHash, Token)>, StoreError> {
        let token = |row: &Row| Ok((row.get("sha256")?, load::document(row)?));
        self.read(move |db| load::each(db, "tokens", "name", token))
            .await
    }

    async fn add(&self, hash: TokenHash, token: Token) -> Result<(), StoreError> {
        self.define(move |db| {
            let (id, name) = (token.id.to_string(), &token.identity.name);
            let values = params![id, name, hash, to_json(&token)?];
            db.execute("INSERT INTO tokens VALUES (?, ?, ?, ?)", values)?;
            Ok(())
        })
        .await
    }

    async fn remove(&self, id: Id) -> Result<(), StoreError> {
        self.define(move |db| delete(db, "tokens", id)).await
    }

    async fn issuer_key(&self) -> Result<IssuerKey, StoreError> {
        let key = |row: &Row| Ok([row.get("ids")?, row.get("secrets")?]);
        self.read(move |db| Ok(db.query_row("SELECT * FROM issuer_key", [], key)?))
            .await
    }
}
