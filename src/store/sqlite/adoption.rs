//! Taking over a database that Fn wrote.
//!
//! The new database is built beside Fn's and renamed over it last, so a crash at any point
//! leaves either Fn's file or a whole new one.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use rusqlite::{Connection, types::ValueRef};

use super::{
    definitions,
    directory::{OWNER_ONLY, sync_parent, with_suffix},
    schema,
};
use crate::store::{
    DefinitionSet,
    adoption::{self, Row, Tables},
};

/// Returns what it could not take, each with the reason, having logged that too.
pub fn adopt(path: &Path) -> Result<Vec<String>> {
    let theirs = Connection::open(path)?;
    // Leaves the whole database in its main file, whatever a crash of Fn's left beside it.
    let settled = theirs.execute_batch("PRAGMA journal_mode = delete");
    settled.context("Fn's database is in use or damaged")?;
    let (taken, left) = adoption::read(&tables(&theirs).context("cannot read Fn's database")?);
    drop(theirs);

    let ours = with_suffix(path, ".new");
    build(&ours, &taken).context("cannot convert Fn's database")?;
    let backup = keep_copy(path).context("cannot keep a copy of Fn's database")?;
    // Before the rename, so that no crash can lose the report.
    for reason in &left {
        tracing::warn!(%reason, backup = %backup.display(), "not adopted from Fn's database");
    }
    fs::rename(&ours, path)?;
    sync_parent(path)?;
    tracing::info!(
        apps = taken.apps.len(),
        functions = taken.functions.len(),
        triggers = taken.triggers.len(),
        backup = %backup.display(),
        "adopted Fn's database"
    );
    Ok(left)
}

fn tables(db: &Connection) -> rusqlite::Result<Tables> {
    let mut tables = Tables::default();
    for table in adoption::TAKEN {
        if db.table_exists(None::<&str>, table)? {
            let mut select = db.prepare(&format!("SELECT * FROM {table} ORDER BY id"))?;
            let rows = select.query_map([], row)?.collect::<Result<_, _>>()?;
            tables.rows.insert(table, rows);
        }
    }
    for (table, _) in adoption::LEFT {
        if db.table_exists(None::<&str>, table)? {
            let count = db.query_row(&format!("SELECT count(*) FROM {table}"), [], |it| it.get(0));
            tables.counts.insert(table, count?);
        }
    }
    Ok(tables)
}

fn row(row: &rusqlite::Row) -> rusqlite::Result<Row> {
    let value = |name: &str| {
        let text = match row.get_ref(name)? {
            ValueRef::Null => Vec::new(),
            ValueRef::Integer(number) => number.to_string().into(),
            ValueRef::Real(number) => number.to_string().into(),
            // Go's driver stores some text as blobs.
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => bytes.into(),
        };
        Ok((name.to_owned(), text))
    };
    let names = row.as_ref().column_names();
    names.map(value).collect::<Result<_, _>>().map(Row)
}

fn build(path: &Path, taken: &DefinitionSet) -> Result<()> {
    let file = create_private(path)?;
    let db = Connection::open(path)?;
    db.pragma_update(None, "page_size", schema::PAGE_BYTES)?;
    db.execute_batch("PRAGMA journal_mode = off; BEGIN")?;
    schema::migrate(&db)?;
    for app in &taken.apps {
        definitions::save_app(&db, app, None)?;
    }
    for function in &taken.functions {
        definitions::save_function(&db, function, None)?;
    }
    for trigger in &taken.triggers {
        definitions::save_trigger(&db, trigger)?;
    }
    db.execute_batch("COMMIT")?;
    Ok(file.sync_all()?)
}

/// Copies the file to the first free name of `.fn-backup`, `.fn-backup.2` and so on.
fn keep_copy(path: &Path) -> io::Result<PathBuf> {
    let partial = with_suffix(path, ".copying");
    let mut copy = create_private(&partial)?;
    io::copy(&mut File::open(path)?, &mut copy)?;
    copy.sync_all()?;
    let (mut name, mut number) = (with_suffix(path, ".fn-backup"), 1);
    while name.symlink_metadata().is_ok() {
        number += 1;
        name = with_suffix(path, &format!(".fn-backup.{number}"));
    }
    fs::rename(partial, &name)?;
    sync_parent(&name)?;
    Ok(name)
}

/// Replaces what an interrupted attempt left.
fn create_private(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.write(true).create(true).truncate(true);
    options.mode(OWNER_ONLY).open(path)
}
