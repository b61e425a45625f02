//! Why the database could not be opened, read or written.

use std::{
    fmt::Display,
    path::{Path, PathBuf},
};

/// None is a caller's or a function's fault. Callers see these messages, so they hold no path.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    #[error("the disk that holds the database is full")]
    DiskFull,
    #[error("the database's file cannot be read or written: {0}")]
    Io(String),
    #[error("the database is locked by another process: end that process's transaction")]
    Locked,
    #[error(
        "the database's file {0} was deleted, moved or replaced while the server ran: move it \
         back, or restart the server to use what is in the data directory now"
    )]
    Missing(String),
    #[error(
        "the database is damaged: {0}. Stop the server, and restore a backup into an empty data \
         directory"
    )]
    Damaged(String),
    #[error("the shared database is away: {0}")]
    Away(String),
    #[error(
        "the shared database went away during a commit, which it may or may not have made: {0}"
    )]
    InDoubt(String),
    #[error(
        "another node made a change while this one was stalled, and nothing was changed: try again"
    )]
    Overtaken,
    #[error(
        "another node has changed the shared database's format or its secrets' key: restart this \
         one with the same release and the same key"
    )]
    Outdated,
    #[error("too many writes are waiting for the database")]
    Overloaded,
    #[error("the database is closed")]
    Closed,
    #[error("the server that has taken over says: {0}")]
    Successor(String),
    #[error(
        "the row of {key} in the database's table {table} cannot be read: {cause}. Restore a \
         backup, correct the row with sqlite3, or delete it and all that belongs to it with: \
         PRAGMA foreign_keys = on; DELETE FROM {table} WHERE rowid = {rowid}"
    )]
    BadRow {
        table: &'static str,
        key: String,
        rowid: i64,
        cause: String,
    },
    #[error("a database operation panicked")]
    Panicked,
    #[error("database error: {0}")]
    Sql(String),
}

impl StoreError {
    /// Whether the store is out of service, as opposed to failing at this one operation.
    pub fn is_unavailable(&self) -> bool {
        self.is_lasting()
            || matches!(
                self,
                Self::Overloaded
                    | Self::Closed
                    | Self::Successor(_)
                    | Self::Away(_)
                    | Self::Overtaken
                    | Self::Outdated
            )
    }

    /// Whether the next write would probably fail too.
    pub(super) fn is_lasting(&self) -> bool {
        self.is_disk_fault() || matches!(self, Self::Locked | Self::Missing(_) | Self::Damaged(_))
    }

    pub(super) fn is_disk_fault(&self) -> bool {
        matches!(self, Self::DiskFull | Self::Io(_))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(
        "another fnserver is using the data directory {0}: stop it, or give this one a \
         directory of its own with FN_DATA_DIR or FN_DB_URL"
    )]
    InUse(PathBuf),
    #[error(
        "{path} was written by a newer fnserver (format {found}; this one reads up to \
         {supported}) and was left untouched: upgrade fnserver, or restore an older backup"
    )]
    Newer {
        path: PathBuf,
        found: u32,
        supported: u32,
    },
    #[error(
        "{0} is not a database of fnserver's or of Fn's v2 API, and was left untouched: move it away, or \
         set FN_DB_URL to another file"
    )]
    Foreign(PathBuf),
    #[error(
        "{0}-wal holds the last writes to a database that is no longer at {0}, and was left \
         untouched: put that database back, or move the -wal, -shm and -calls files to where it is \
         now, or delete them if it is not wanted"
    )]
    OrphanedWal(PathBuf),
    #[error(
        "{0} holds the last calls' records of a database that is no longer beside it, and was left \
         untouched: put that database back, or move this file to where it is now, or delete it if \
         it is not wanted"
    )]
    OrphanedJournal(PathBuf),
    #[error(
        "this data directory is a copy of {0}, and only one of them can have its apps' volumes: \
         rename or remove that one, or else restore a `fnserver backup` of it, which copies them"
    )]
    CopyWithVolumes(PathBuf),
    #[error(
        "the secrets in {0} are encrypted, and it was left untouched: name its key's file in \
         FN_SECRETS_KEY_FILE"
    )]
    NoKey(PathBuf),
    #[error(
        "the secrets in {0} are encrypted with another key, and it was left untouched: name that \
         key's file in FN_SECRETS_KEY_FILE, or in FN_OLD_SECRETS_KEY_FILE to change keys"
    )]
    WrongKey(PathBuf),
    #[error("cannot open {path}: {cause}")]
    Failed { path: PathBuf, cause: String },
}

impl OpenError {
    pub(super) fn failed(path: &Path, cause: impl Display) -> Self {
        Self::Failed {
            path: path.to_owned(),
            cause: cause.to_string(),
        }
    }
}
