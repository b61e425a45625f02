//! Brings the stored secrets under the key that the server was given, at start.

use std::path::Path;

use rusqlite::{Connection, OptionalExtension, Result};

use super::{OpenError, StoreError, schema};
use crate::store::secrets_key::{PROOF, SecretsKey, SecretsKeys, plain, stored};

/// The key that the secrets are encrypted with now, if any. It changes no byte of any file.
pub fn key_in_use<'a>(
    path: &Path,
    keys: &'a SecretsKeys,
) -> Result<Option<&'a SecretsKey>, OpenError> {
    let proof = schema::open_untouched(path).and_then(|db| proof(&db));
    let Some(proof) = proof.map_err(|cause| OpenError::failed(path, cause))? else {
        return Ok(None);
    };
    let mut given = [&keys.current, &keys.old].into_iter().flatten();
    match given.find(|key| key.open(PROOF, &proof).is_some()) {
        None if keys.current.is_none() && keys.old.is_none() => Err(OpenError::NoKey(path.into())),
        None => Err(OpenError::WrongKey(path.into())),
        found => Ok(found),
    }
}

/// `None` unless the secrets are encrypted.
pub fn proof(db: &Connection) -> Result<Option<String>> {
    let table = "SELECT 1 FROM sqlite_schema WHERE name = 'secrets_key'";
    if !db.prepare(table)?.exists([])? {
        return Ok(None);
    }
    let proof = db.query_row("SELECT proof FROM secrets_key", [], |row| row.get(0));
    Ok(proof.optional()?.flatten())
}

/// Each step is whole or undone, and the next start finishes what a crash has left.
pub fn change_key(
    db: &Connection,
    from: Option<&SecretsKey>,
    to: Option<&SecretsKey>,
) -> Result<(), StoreError> {
    let is_settled = match (proof(db)?, to) {
        (Some(proof), Some(key)) => key.open(PROOF, &proof).is_some(),
        (proof, key) => proof.is_none() && key.is_none(),
    };
    if !is_settled {
        db.execute_batch("BEGIN IMMEDIATE")?;
        rewrite(db, from, to)?;
        db.execute_batch("COMMIT")?;
        match to {
            Some(_) => tracing::info!("secrets are now encrypted with FN_SECRETS_KEY"),
            None => {
                tracing::warn!("secrets are no longer encrypted, since FN_SECRETS_KEY is unset")
            }
        }
    }
    let unfinished = "SELECT 1 FROM secrets_key WHERE needs_scrub";
    if db.prepare(unfinished)?.exists([])? {
        scrub(db)?;
    }
    Ok(())
}

fn rewrite(db: &Connection, from: Option<&SecretsKey>, to: Option<&SecretsKey>) -> Result<()> {
    for table in ["apps", "functions"] {
        let rows: Vec<(String, String)> = db
            .prepare(&format!("SELECT id, secrets FROM {table}"))?
            .query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?
            .collect::<Result<_>>()?;
        let mut update = db.prepare(&format!("UPDATE {table} SET secrets = ? WHERE id = ?"))?;
        for (id, secrets) in rows {
            // A row that cannot be read is left for the catalog to name.
            if let Some(text) = plain(from, &id, secrets) {
                update.execute([stored(to, &id, text), id])?;
            }
        }
    }
    db.execute("DELETE FROM secrets_key", [])?;
    let proof = to.map(|key| key.seal(PROOF, ""));
    db.execute(
        "INSERT INTO secrets_key VALUES (?, ?)",
        (proof, to.is_some()),
    )?;
    Ok(())
}

/// Any free page, any gap in a page and the WAL may hold secrets as they once were, even those that
/// were deleted long ago. Only writing the whole file anew removes them all.
fn scrub(db: &Connection) -> Result<(), StoreError> {
    tracing::info!("rewriting the database, so that no earlier form of a secret is left in it");
    // In memory, the copy would take as much as the database.
    db.execute_batch("PRAGMA temp_store = file; VACUUM; PRAGMA temp_store = memory")?;
    if db.query_row("PRAGMA wal_checkpoint(truncate)", [], |busy| busy.get(0))? {
        return Err(StoreError::Locked);
    }
    db.execute("UPDATE secrets_key SET needs_scrub = 0", [])?;
    Ok(())
}
