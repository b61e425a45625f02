//! The file's format: telling whose it is, and bringing it up to date.

use std::{
    fs::File,
    io,
    os::unix::{ffi::OsStrExt, fs::FileExt},
    path::{Path, PathBuf},
};

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::{Connection, ErrorCode, OpenFlags, Result, config::DbConfig};

use super::{OpenError, directory::with_suffix, journal::ring};
use crate::store::adoption;

/// "fnsv", in the header field that SQLite keeps for the purpose.
pub const APPLICATION_ID: i32 = 0x666e_7376;

/// A commit copies each page that it touched to the WAL. Half of SQLite's default takes the same
/// CPU time and writes about 40% less; a quarter would not fit a record with a long error.
pub const PAGE_BYTES: u32 = 2048;

/// Entry N takes a database from format N to N + 1. A released entry never changes.
const MIGRATIONS: &[&[&str]] = &[
    &[
        include_str!("definitions/schema.sql"),
        include_str!("installation.sql"),
        include_str!("journal/schema.sql"),
        include_str!("definitions/packages.sql"),
        include_str!("queue/schema.sql"),
    ],
    &[
        include_str!("journal/shared_blocks.sql"),
        include_str!("journal/requests.sql"),
        include_str!("journal/callers.sql"),
        include_str!("journal/position.sql"),
        include_str!("journal/notable.sql"),
        include_str!("journal/history.sql"),
        include_str!("output/schema.sql"),
        include_str!("access/schema.sql"),
        include_str!("queue/triggers.sql"),
    ],
    &[include_str!("access/issuer_key.sql")],
];

pub const VERSION: u32 = MIGRATIONS.len() as u32;

/// What a file that the server accepts can hold.
pub enum Contents {
    Nothing,
    Ours,
    /// The Fn Project's, from any version that has the v2 API.
    Fns,
}

/// Finds out what the file holds, without changing a byte or creating a file.
pub fn inspect(path: &Path) -> Result<Contents, OpenError> {
    // SQLite would delete such a WAL, or apply it to a database that it does not belong to.
    let has_content = |file: PathBuf| file.metadata().is_ok_and(|it| it.len() > 0);
    if has_content(with_suffix(path, "-wal")) && !may_have_wal(path) {
        return Err(OpenError::OrphanedWal(path.into()));
    }
    if has_content(ring::path(path)) && !may_have_wal(path) {
        return Err(OpenError::OrphanedJournal(ring::path(path)));
    }
    match path.metadata() {
        Ok(metadata) if !metadata.is_file() => return Err(OpenError::Foreign(path.into())),
        Ok(metadata) if metadata.len() == 0 => return Ok(Contents::Nothing),
        // SQLite takes a file of one byte for an empty database.
        Ok(metadata) if metadata.len() == 1 => return Err(OpenError::Foreign(path.into())),
        Ok(_) => {}
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Contents::Nothing),
        Err(cause) => return Err(OpenError::failed(path, cause)),
    }
    let read = || -> Result<_> {
        let db = open_untouched(path)?;
        let mut names = db.prepare("SELECT name FROM sqlite_schema")?;
        let names = names.query_map([], |row| row.get(0))?;
        let names = names.collect::<Result<Vec<String>>>()?;
        Ok((application_id(&db)?, version(&db)?, names))
    };
    match read() {
        Ok((APPLICATION_ID, 1..=VERSION, _)) => Ok(Contents::Ours),
        Ok((APPLICATION_ID, found @ 1.., _)) => Err(OpenError::Newer {
            path: path.into(),
            found,
            supported: VERSION,
        }),
        Ok((0, 0, names)) if names.is_empty() => Ok(Contents::Nothing),
        Ok((0, 0, names))
            if adoption::MARKS
                .iter()
                .all(|table| names.iter().any(|name| name == table)) =>
        {
            Ok(Contents::Fns)
        }
        Err(cause) if cause.sqlite_error_code() != Some(ErrorCode::NotADatabase) => {
            Err(OpenError::failed(path, cause))
        }
        _ => Err(OpenError::Foreign(path.into())),
    }
}

/// False if the file is missing or empty, or is not in WAL mode, as one from a backup is not.
pub fn may_have_wal(path: &Path) -> bool {
    /// The header's "file format write version", which is 2 in WAL mode.
    const MODE_OFFSET: u64 = 18;
    let mut mode = [0];
    match File::open(path).and_then(|file| file.read_exact_at(&mut mode, MODE_OFFSET)) {
        Ok(()) => mode != [1],
        Err(cause) => {
            ![io::ErrorKind::NotFound, io::ErrorKind::UnexpectedEof].contains(&cause.kind())
        }
    }
}

/// An ordinary read-only connection would leave `-wal` and `-shm` files behind.
pub fn open_untouched(path: &Path) -> Result<Connection> {
    let name = percent_encode(path.as_os_str().as_bytes(), NON_ALPHANUMERIC);
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    if !with_suffix(path, "-wal").exists() {
        return Connection::open_with_flags(format!("file:{name}?immutable=1"), flags);
    }
    // After a crash the latest header is in the WAL, which `immutable` ignores. In exclusive
    // mode SQLite keeps the WAL's index in memory.
    let db = Connection::open_with_flags(format!("file:{name}?vfs=unix-none"), flags)?;
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    db.pragma_update(None, "locking_mode", "exclusive")?;
    Ok(db)
}

/// Applies the migrations that the database lacks, inside the caller's transaction.
pub fn migrate(db: &Connection) -> Result<()> {
    let found = version(db)?;
    if found >= VERSION {
        return Ok(());
    }
    for script in MIGRATIONS[found as usize..].iter().copied().flatten() {
        db.execute_batch(script)?;
    }
    db.pragma_update(None, "application_id", APPLICATION_ID)?;
    db.pragma_update(None, "user_version", VERSION)
}

pub fn application_id(db: &Connection) -> Result<i32> {
    db.pragma_query_value(None, "application_id", |row| row.get(0))
}

pub fn version(db: &Connection) -> Result<u32> {
    db.pragma_query_value(None, "user_version", |row| row.get(0))
        .map(i32::cast_unsigned)
}
