//! The database's format: creating it, bringing it up to date, and changing its secrets' key.
//!
//! All of it is in the schema `fnserver`, so Fn's tables can stay beside it.

use anyhow::{Context, Result, bail, ensure};

use super::{
    connection::{Connection, Pool, first, pair},
    definitions,
};
use crate::{
    model::Id,
    store::{
        SecretsKey, SecretsKeys,
        adoption::{self, Row, Tables},
        secrets_key::{PROOF, plain, stored},
    },
};

/// Entry N takes a database from format N to N + 1. A released entry never changes.
const MIGRATIONS: &[&str] = &[include_str!("schema.sql")];
pub const FORMAT: i32 = MIGRATIONS.len() as i32;
/// Whoever changes the format, a definition or a token holds it. The number spells "fnsv".
pub const LOCK: &str = "SELECT pg_advisory_xact_lock(1718514550)";

/// All or nothing. Returns the proof of the key, which is how a node finds out that it has changed.
pub async fn prepare(pool: &Pool, keys: &SecretsKeys) -> Result<Option<String>> {
    let mut db = pool.begin().await?;
    db.script(LOCK).await?;
    let found = format(&mut db).await?;
    let adopted = match found {
        0 => read_fns(&mut db).await.context("cannot read Fn's tables")?,
        _ => None,
    };
    let has_schema = "SELECT to_regnamespace('fnserver') IS NOT NULL";
    if !db.one(has_schema, &[], first::<bool>).await? {
        // `IF NOT EXISTS` would need the right to create one, even if it is there.
        db.script("CREATE SCHEMA fnserver").await?;
    }
    for script in &MIGRATIONS[found as usize..] {
        db.script(script).await?;
    }
    if found == 0 {
        let (stamp, issuer_key) = (Id::generate(), rand::random::<[u8; 64]>());
        let insert = "INSERT INTO installation VALUES ($1, $2, $2, $3)";
        (db.execute(insert, &[&FORMAT, &stamp, &&issuer_key[..]])).await?;
    }
    let update = "UPDATE installation SET format = $1";
    db.execute(update, &[&FORMAT]).await?;
    let proof = change_key(&mut db, keys).await?;
    let Some((taken, left)) = adopted.as_ref().map(adoption::read) else {
        db.commit().await?;
        return Ok(proof);
    };
    definitions::insert_all(&mut db, &taken, keys.current.as_ref()).await?;
    // Before the commit, so that no crash can lose the report.
    for reason in left {
        tracing::warn!(%reason, "not adopted from Fn's database");
    }
    db.commit().await?;
    tracing::info!(
        apps = taken.apps.len(),
        functions = taken.functions.len(),
        triggers = taken.triggers.len(),
        "adopted Fn's database, and left its tables as they were"
    );
    Ok(proof)
}

/// 0 for a database that no server has used. It changes nothing.
pub async fn format(db: &mut Connection) -> Result<i32> {
    let exists = "SELECT to_regclass('installation') IS NOT NULL";
    if !db.one(exists, &[], first::<bool>).await? {
        return Ok(0);
    }
    let found = db
        .one("SELECT format FROM installation", &[], first)
        .await?;
    ensure!(
        (1..=FORMAT).contains(&found),
        "it was written by a newer fnserver (format {found}; this one reads up to {FORMAT}), and \
         was left untouched: upgrade fnserver"
    );
    Ok(found)
}

async fn read_fns(db: &mut Connection) -> Result<Option<Tables>> {
    db.script(r#"SET LOCAL search_path = "$user", public"#)
        .await?;
    let visible =
        "SELECT relname::text FROM pg_class WHERE relkind = 'r' AND pg_table_is_visible(oid)";
    let names: Vec<String> = db.all(visible, &[], first).await?;
    let has = |table: &&str| names.iter().any(|name| name == table);
    let mut tables = adoption::MARKS.iter().all(has).then(Tables::default);
    if let Some(tables) = &mut tables {
        for table in adoption::TAKEN.into_iter().filter(has) {
            let select = format!(
                "SELECT array_agg(key), array_agg(coalesce(value, '')) FROM {table} AS whole,
                 json_each_text(to_json(whole)) GROUP BY whole.id ORDER BY whole.id"
            );
            let rows: Vec<(Vec<String>, Vec<String>)> = db.all(&select, &[], pair).await?;
            let row = |(names, values): (Vec<String>, Vec<String>)| {
                Row(names
                    .into_iter()
                    .zip(values.into_iter().map(Vec::from))
                    .collect())
            };
            (tables.rows).insert(table, rows.into_iter().map(row).collect());
        }
        for table in adoption::LEFT.map(|it| it.0).into_iter().filter(has) {
            let count = format!("SELECT count(*) FROM {table}");
            (tables.counts).insert(table, db.one(&count, &[], first).await?);
        }
    }
    db.script("SET LOCAL search_path = fnserver").await?;
    Ok(tables)
}

async fn change_key(db: &mut Connection, keys: &SecretsKeys) -> Result<Option<String>> {
    let select = "SELECT proof FROM installation";
    let proof: Option<String> = db.one(select, &[], first).await?;
    let opens = |key: &&SecretsKey| proof.iter().any(|it| key.open(PROOF, it).is_some());
    let (to, from) = (keys.current.as_ref(), keys.old.as_ref().filter(opens));
    if to.filter(opens).is_some() || (proof.is_none() && to.is_none()) {
        return Ok(proof);
    }
    match (&proof, from) {
        (Some(_), None) if to.is_none() && keys.old.is_none() => {
            bail!("its secrets are encrypted: name its key's file in FN_SECRETS_KEY_FILE")
        }
        (Some(_), None) => bail!(
            "its secrets are encrypted with another key: name that key's file in \
             FN_SECRETS_KEY_FILE, or in FN_OLD_SECRETS_KEY_FILE to change keys"
        ),
        _ => {}
    }
    for table in ["definitions", "files"] {
        let select = format!("SELECT key, secrets FROM {table} WHERE secrets IS NOT NULL");
        let update = format!("UPDATE {table} SET secrets = $2 WHERE key = $1");
        for (key, secrets) in db.all(&select, &[], pair::<String, String>).await? {
            // A row that cannot be read is left for its reader to name.
            if let Some(text) = plain(from, &key, secrets) {
                db.execute(&update, &[&key, &stored(to, &key, text)])
                    .await?;
            }
        }
    }
    let proof = to.map(|key| key.seal(PROOF, ""));
    let update = "UPDATE installation SET proof = $1, stamp = $2";
    db.execute(update, &[&proof, &Id::generate()]).await?;
    match to {
        Some(_) => tracing::info!("secrets are now encrypted with FN_SECRETS_KEY"),
        None => tracing::warn!("secrets are no longer encrypted, since FN_SECRETS_KEY is unset"),
    }
    Ok(proof)
}
