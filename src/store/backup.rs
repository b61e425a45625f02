//! A consistent copy of a database that a server may be writing.

use std::{
    fmt::Display,
    path::{Path, PathBuf},
};

use rusqlite::{Connection, ErrorCode, OpenFlags, types::ValueRef};

use super::{directory, schema};

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error("there is no fnserver database at {0}")]
    NoDatabase(PathBuf),
    #[error("{0} already exists")]
    Exists(PathBuf),
    #[error("cannot back up {from} to {to}: {cause}")]
    Failed {
        from: PathBuf,
        to: PathBuf,
        cause: String,
    },
}

/// Writes one snapshot of `database` to the new, private file `to`, and returns its size in
/// bytes. The file appears whole or not at all. Blocks, but does not hold up the server's writes.
pub fn backup(database: &Path, to: &Path) -> Result<u64, BackupError> {
    if !database.is_file() {
        return Err(BackupError::NoDatabase(database.into()));
    }
    if to.symlink_metadata().is_ok() {
        return Err(BackupError::Exists(to.into()));
    }
    let failed = |cause: &dyn Display| BackupError::Failed {
        from: database.into(),
        to: to.into(),
        cause: cause.to_string(),
    };

    // Writable, so that closing removes the WAL files that it makes when no server is running.
    let db = Connection::open_with_flags(database, OpenFlags::SQLITE_OPEN_READ_WRITE)
        .map_err(|cause| failed(&cause))?;
    match schema::application_id(&db) {
        Ok(schema::APPLICATION_ID) => {}
        Err(cause) if cause.sqlite_error_code() != Some(ErrorCode::NotADatabase) => {
            return Err(failed(&cause));
        }
        _ => return Err(BackupError::NoDatabase(database.into())),
    }

    let copy = tempfile::Builder::new()
        .prefix(".fnserver-backup-")
        .tempfile_in(directory::parent(to))
        .map_err(|cause| failed(&cause))?;
    let name = ValueRef::Text(copy.path().as_os_str().as_encoded_bytes());
    db.execute("VACUUM INTO ?", [name])
        .map_err(|cause| failed(&cause))?;
    let publish = || -> std::io::Result<u64> {
        copy.as_file().sync_all()?;
        let file = copy.persist_noclobber(to)?;
        directory::sync_parent(to)?;
        Ok(file.metadata()?.len())
    };
    publish().map_err(|cause| failed(&cause))
}
