//! The database, and how long it keeps records.

use std::{
    net::IpAddr,
    path::{self, Path, PathBuf},
    time::Duration,
};

use super::{
    Settings,
    values::{time_limit, unless_zero},
};
use crate::{
    model::parse_duration,
    store::{NODE_FILE, PostgresConfig, PostgresUrl, SecretsKey, SecretsKeys, StoreConfig},
};

#[derive(clap::Args)]
pub struct Storage {
    /// The database: `sqlite3://PATH`, or `postgres://USER:PASSWORD@HOST/NAME` for one that
    /// several nodes share. The default is `fn.db` in the data directory.
    #[arg(long, env = "FN_DB_URL", value_name = "URL", hide_env_values = true)]
    #[arg(value_parser = database)]
    pub db_url: Option<Database>,

    /// The data directory, which is created if need be and belongs to one server. If `FN_DB_URL`
    /// names a SQLite file, it is that file's directory instead.
    #[arg(long, env = "FN_DATA_DIR", value_name = "DIR")]
    #[arg(default_value = "./data", value_parser = |path: &str| path::absolute(path))]
    pub data_dir: PathBuf,

    /// With PostgreSQL: how long a node may be silent before the others take over its work.
    #[arg(long, env = "FN_NODE_LEASE", value_name = "DURATION")]
    #[arg(default_value = "10s", value_parser = lease)]
    pub node_lease: Duration,

    /// With PostgreSQL: the host name or address at which other nodes reach this one's port. By
    /// default it is `FN_HOST`, or else the address from which the node reaches the database.
    #[arg(long, env = "FN_NODE_HOST", value_name = "HOST", value_parser = host)]
    pub node_host: Option<String>,

    /// Encrypt the stored secrets with this key: 32 bytes in hex or base 64. Give it as
    /// `FN_SECRETS_KEY_FILE`, and keep that file out of the data directory.
    #[arg(
        long,
        env = "FN_SECRETS_KEY",
        value_name = "KEY",
        hide_env_values = true
    )]
    pub secrets_key: Option<SecretsKey>,

    /// The key that the secrets had until now. At start they are encrypted with `FN_SECRETS_KEY`
    /// instead, or decrypted if that is not set.
    #[arg(
        long,
        env = "FN_OLD_SECRETS_KEY",
        value_name = "KEY",
        hide_env_values = true
    )]
    pub old_secrets_key: Option<SecretsKey>,

    /// Sync each call's record to disk before its reply ends, so that it survives a power cut as
    /// well as a crash.
    #[arg(long, env = "FN_SYNC_CALLS")]
    pub sync_calls: bool,

    /// How long a call's record and log, and output outside calls, are kept. 0 means no limit.
    #[arg(long, env = "FN_CALL_RETENTION", value_name = "DURATION")]
    #[arg(default_value = "7d", value_parser = time_limit)]
    pub call_retention: Duration,

    /// How many records are kept; the oldest go first. 0 means no limit.
    #[arg(long, env = "FN_MAX_CALL_RECORDS", value_name = "COUNT")]
    #[arg(default_value_t = 1_000_000)]
    pub max_call_records: u64,

    /// The largest archive of a volume that the API sends or takes. It is held in the data
    /// directory meanwhile. 0 means no limit.
    #[arg(long, env = "FN_MAX_VOLUME_ARCHIVE_SIZE", value_name = "BYTES")]
    #[arg(default_value_t = 16 << 30)]
    pub max_volume_archive_size: u64,
}

#[derive(Clone)]
pub enum Database {
    Sqlite(PathBuf),
    Postgres(PostgresUrl),
}

impl Settings {
    pub fn store(&self) -> StoreConfig {
        let (it, bound) = (&self.storage, Some(self.http.host));
        let bound = bound.filter(|host| !host.is_unspecified());
        StoreConfig {
            path: it.file(),
            postgres: it.postgres().map(|url| PostgresConfig {
                url: url.clone(),
                lease: it.node_lease,
                host: (it.node_host.clone()).or(bound.map(|host| host.to_string())),
                port: self.http.port,
                is_tls: false,
            }),
            secrets_keys: SecretsKeys {
                current: it.secrets_key.clone(),
                old: it.old_secrets_key.clone(),
            },
            sync_calls: it.sync_calls,
            has_predecessor: false,
            retention: it.call_retention,
            max_call_records: unless_zero(it.max_call_records).unwrap_or(u64::MAX),
        }
    }
}

impl Storage {
    pub fn max_volume_archive_bytes(&self) -> Option<u64> {
        unless_zero(self.max_volume_archive_size)
    }

    pub fn postgres(&self) -> Option<&PostgresUrl> {
        match &self.db_url {
            Some(Database::Postgres(url)) => Some(url),
            _ => None,
        }
    }

    /// The SQLite file that this server writes.
    pub fn file(&self) -> PathBuf {
        match &self.db_url {
            Some(Database::Sqlite(path)) => path.clone(),
            Some(Database::Postgres(_)) => self.data_dir.join(NODE_FILE),
            None => self.unshared_file(),
        }
    }

    /// The one that it would write with no `FN_DB_URL`.
    pub fn unshared_file(&self) -> PathBuf {
        self.data_dir.join("fn.db")
    }

    pub fn directory(&self) -> &Path {
        match &self.db_url {
            Some(Database::Sqlite(path)) => path.parent().unwrap_or(path),
            _ => &self.data_dir,
        }
    }

    /// Without a password.
    pub fn database_name(&self) -> String {
        (self.postgres()).map_or_else(|| self.file().display().to_string(), ToString::to_string)
    }
}

fn database(url: &str) -> Result<Database, String> {
    match url.split_once("://") {
        Some(("postgres" | "postgresql", _)) => url.parse().map(Database::Postgres),
        Some(("sqlite3" | "sqlite", rest)) => sqlite_path(rest).map(Database::Sqlite),
        _ => Err("expected sqlite3://PATH or postgres://…; no other database is supported".into()),
    }
}

fn sqlite_path(rest: &str) -> Result<PathBuf, String> {
    // What follows `?` are options of Fn's SQLite driver.
    let path = rest.split('?').next().unwrap_or(rest);
    if path.is_empty() || path.ends_with('/') || path.ends_with(":memory:") {
        return Err("expected the path of a file after sqlite3://".to_owned());
    }
    path::absolute(path).map_err(|error| error.to_string())
}

/// A node renews it twice a second, and must be able to miss a few turns.
fn lease(text: &str) -> Result<Duration, &'static str> {
    let lease = parse_duration(text).filter(|it| (2..=3600).contains(&it.as_secs()));
    lease.ok_or("expected a length of time from 2s to 1h")
}

fn host(text: &str) -> Result<String, &'static str> {
    let bare = text.trim_matches(['[', ']']);
    let is_host = bare.parse::<IpAddr>().is_ok() || url::Host::parse(text).is_ok();
    (is_host.then(|| bare.to_owned())).ok_or("expected a host name or an address, with no port")
}
