//! A consistent copy, as a tar archive, of a data directory that a server may be writing.

use std::{
    collections::HashSet,
    ffi::OsString,
    fmt::Display,
    fs::{self, File},
    io::{self, BufWriter, Read, Seek, Write},
    path::{Path, PathBuf},
};

use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, types::ValueRef};
use tempfile::NamedTempFile;

use super::{
    directory,
    journal::{self, ring},
    schema, secrets,
    sql::HAS_ID,
};
use crate::model::Id;

/// In the data directory. A file there never changes, and is there before any row names it.
const PACKAGE_FILES: &str = "packages/archives";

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
    #[error("cannot read {database}: {cause}")]
    Unreadable { database: PathBuf, cause: String },
}

impl BackupError {
    fn failed(from: &Path, to: &Path, cause: impl Display) -> Self {
        Self::Failed {
            from: from.into(),
            to: to.into(),
            cause: cause.to_string(),
        }
    }

    fn unreadable(database: &Path, cause: impl Display) -> Self {
        Self::Unreadable {
            database: database.into(),
            cause: cause.to_string(),
        }
    }
}

/// Whose a database is, and what the engine holds for it: its apps' volumes, under its id.
#[derive(Debug)]
pub struct Installation {
    /// A directory that was moved or copied has its old id until a server first opens it.
    pub id: Option<Id>,
    /// Their names, in order.
    pub apps: Vec<String>,
    pub has_encrypted_secrets: bool,
    /// In order of their apps' names, and then their own.
    pub volumes: Vec<StoredVolume>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredVolume {
    pub app_id: Id,
    pub app_name: String,
    pub name: String,
}

impl Installation {
    fn of(db: &Connection) -> rusqlite::Result<Self> {
        let id = format!("SELECT id FROM installation WHERE {HAS_ID}");
        let mut volumes = db.prepare(
            "SELECT apps.id, apps.name, volume.key
             FROM apps, json_each(apps.document, '$.volumes') AS volume ORDER BY 2, 3",
        )?;
        let volumes = volumes.query_map([], |row| {
            Ok(StoredVolume {
                app_id: Id::referred_to(&row.get::<_, String>(0)?),
                app_name: row.get(1)?,
                name: row.get(2)?,
            })
        })?;
        let mut apps = db.prepare("SELECT name FROM apps ORDER BY name")?;
        Ok(Self {
            apps: (apps.query_map([], |row| row.get(0))?).collect::<Result<_, _>>()?,
            has_encrypted_secrets: secrets::proof(db)?.is_some(),
            volumes: volumes.collect::<Result<_, _>>()?,
            id: db.query_row(&id, [], |row| row.get(0)).optional()?,
        })
    }
}

/// One snapshot of a database, with its packages' files and any that are added, in a new, private
/// file. The file appears whole or not at all. Every method blocks, but none holds up the server's
/// writes.
pub struct Backup {
    from: PathBuf,
    to: PathBuf,
    archive: tar::Builder<BufWriter<NamedTempFile>>,
    installation: Installation,
}

impl Backup {
    /// Takes the snapshot.
    pub fn begin(database: &Path, to: &Path) -> Result<Self, BackupError> {
        let db = open(database)?;
        if to.symlink_metadata().is_ok() {
            return Err(BackupError::Exists(to.into()));
        }
        Self::snapshot(&db, database, to).map_err(|cause| BackupError::failed(database, to, cause))
    }

    fn snapshot(db: &Connection, database: &Path, to: &Path) -> io::Result<Self> {
        let draft = || {
            let mut builder = tempfile::Builder::new();
            builder.prefix(".fnserver-backup-");
            builder.tempfile_in(directory::parent(to))
        };
        let snapshot = draft()?;
        let mut archive = tar::Builder::new(BufWriter::new(draft()?));
        let (data, mut copied) = (directory::parent(database), HashSet::new());

        // Before the snapshot for the packages that are deleted meanwhile, and after it for new ones.
        append_packages(&mut archive, data, &mut copied)?;
        let journal = copy_journal(database, to)?;
        let name = ValueRef::Text(snapshot.path().as_os_str().as_encoded_bytes());
        db.execute("VACUUM INTO ?", [name])
            .map_err(io::Error::other)?;
        if let Some(journal) = journal {
            add_journal(snapshot.path(), &journal).map_err(io::Error::other)?;
        }
        append_packages(&mut archive, data, &mut copied)?;
        archive.append_path_with_name(&snapshot, database.file_name().unwrap_or_default())?;

        let installation = Connection::open_with_flags(&snapshot, OpenFlags::SQLITE_OPEN_READ_ONLY)
            .and_then(|snapshot| Installation::of(&snapshot));
        Ok(Self {
            from: database.into(),
            to: to.into(),
            archive,
            installation: installation.map_err(io::Error::other)?,
        })
    }

    /// As the snapshot has it.
    pub fn installation(&self) -> &Installation {
        &self.installation
    }

    /// Adds the whole of `file`, under a relative path.
    pub fn add(&mut self, path: &Path, file: &mut File) -> Result<(), BackupError> {
        file.rewind()
            .and_then(|()| self.archive.append_file(path, file))
            .map_err(|cause| BackupError::failed(&self.from, &self.to, cause))
    }

    /// Gives the file its name, and returns its size in bytes.
    pub fn finish(self) -> Result<u64, BackupError> {
        let persist = || -> io::Result<u64> {
            let whole = self.archive.into_inner()?.into_inner()?;
            whole.as_file().sync_all()?;
            let file = whole.persist_noclobber(&self.to)?;
            directory::sync_parent(&self.to)?;
            Ok(file.metadata()?.len())
        };
        persist().map_err(|cause| BackupError::failed(&self.from, &self.to, cause))
    }
}

fn open(database: &Path) -> Result<Connection, BackupError> {
    if !database.is_file() {
        return Err(BackupError::NoDatabase(database.into()));
    }
    // Writable, so that closing removes the WAL files that it makes when no server is running.
    let db = Connection::open_with_flags(database, OpenFlags::SQLITE_OPEN_READ_WRITE)
        .map_err(|cause| BackupError::unreadable(database, cause))?;
    match schema::application_id(&db) {
        Ok(schema::APPLICATION_ID) => Ok(db),
        Err(cause) if cause.sqlite_error_code() != Some(ErrorCode::NotADatabase) => {
            Err(BackupError::unreadable(database, cause))
        }
        _ => Err(BackupError::NoDatabase(database.into())),
    }
}

/// It must come before the snapshot. Then a record that the server writes over in the journal is
/// one that the snapshot has.
fn copy_journal(database: &Path, to: &Path) -> io::Result<Option<File>> {
    let Some(mut journal) = journal::open_left(database)? else {
        return Ok(None);
    };
    let mut copy = tempfile::tempfile_in(directory::parent(to))?;
    // Not `io::copy` between files, which may clone them and hold up appends while it syncs.
    let mut bytes = Vec::new();
    (&mut journal)
        .take(ring::CAPACITY)
        .read_to_end(&mut bytes)?;
    copy.write_all(&bytes)?;
    Ok(Some(copy))
}

fn add_journal(snapshot: &Path, journal: &File) -> anyhow::Result<()> {
    let snapshot = Connection::open(snapshot)?;
    anyhow::ensure!(
        schema::version(&snapshot)? == schema::VERSION,
        "its journal of calls is in another version's format: back it up with that version"
    );
    Ok(journal::complete_snapshot(&snapshot, journal)?)
}

/// Appends the files that are not among `copied` yet.
fn append_packages(
    archive: &mut tar::Builder<impl Write>,
    data: &Path,
    copied: &mut HashSet<OsString>,
) -> io::Result<()> {
    let Some(entries) = if_found(fs::read_dir(data.join(PACKAGE_FILES)))? else {
        return Ok(());
    };
    for entry in entries {
        let entry = entry?;
        if !copied.contains(&entry.file_name())
            && let Some(mut file) = if_found(File::open(entry.path()))?
        {
            archive.append_file(Path::new(PACKAGE_FILES).join(entry.file_name()), &mut file)?;
            copied.insert(entry.file_name());
        }
    }
    Ok(())
}

fn if_found<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
