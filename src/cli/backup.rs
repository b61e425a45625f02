//! `fnserver backup`.

use std::{
    fs::{File, TryLockError},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use drivers::{Docker, DockerConfig, VolumeId, Volumes};
use serde_json::json;

use super::{
    client::Client,
    output::{Output, size},
    progress::Progress,
    servers::Choice,
    volume,
};
use crate::{
    api::InstallationView,
    model::Id,
    server::volume_to_restore,
    settings::{EngineKind, Settings},
    store::{Backup, StoredVolume},
};

#[derive(clap::Args)]
pub struct Args {
    /// The file to write, which must not exist.
    file: PathBuf,
    /// The database. By default it is the server's: FN_DB_URL, or ./data/fn.db.
    #[arg(long, value_name = "URL")]
    db_url: Option<String>,
}

pub async fn run(server: Choice<'_>, args: Args, out: Output) -> Result<()> {
    if let Some(client) = server.client().ok().filter(|it| !it.is_on_this_machine()) {
        Progress::Stderr.warn(format_args!(
            "this copies a data directory on this machine. To back up {}, run it on that server's",
            client.base()
        ));
    }
    let flag = args.db_url.map(|url| format!("--db-url={url}").into());
    let settings = Settings::read(flag).unwrap_or_else(|error| error.exit());
    ensure!(
        settings.storage.postgres().is_none(),
        "FN_DB_URL names PostgreSQL. Back it up with `pg_dump --schema fnserver`, and each volume \
         with `fnserver volume export`"
    );
    let mut backup = Backup::begin(&settings.storage.file(), &args.file)?;
    let volumes = add_volumes(server, &mut backup, &settings, &args.file).await;
    let volumes = volumes.context("no backup was written, since it would lack the volumes")?;
    let installation = backup.installation();
    let (id, apps) = (installation.id, installation.apps.clone());
    let is_encrypted = installation.has_encrypted_secrets;
    let bytes = backup.finish()?;
    let file = args.file.to_string_lossy();
    let mut summary = format!("Wrote {file} ({})", size(bytes));
    if !volumes.is_empty() {
        summary += &format!(", with the volumes {}", volumes.join(", "));
    }
    let database = settings.storage.database_name();
    let host = nix::unistd::gethostname().unwrap_or_default();
    let host = host.to_string_lossy();
    summary += &format!(
        "\nIt is a copy of {database} on {host}, which has {}.",
        listed(&apps)
    );
    if is_encrypted {
        summary +=
            "\nIts secrets are encrypted, and the key is not in it. Keep a copy of that too.";
    }
    let report = json!({
        "file": file, "bytes": bytes, "volumes": volumes, "database": database, "host": host,
        "installation": id, "apps": apps, "secrets_encrypted": is_encrypted,
    });
    out.print(&report, summary)
}

fn listed(apps: &[String]) -> String {
    const SHOWN: usize = 10;
    match apps.len() {
        0 => "no apps".to_owned(),
        1 => format!("the app {}", apps[0]),
        2..=SHOWN => format!("the apps {}", apps.join(", ")),
        count => format!(
            "the apps {} and {} more",
            apps[..SHOWN].join(", "),
            count - SHOWN
        ),
    }
}

/// Returns their names.
async fn add_volumes(
    server: Choice<'_>,
    backup: &mut Backup,
    settings: &Settings,
    to: &Path,
) -> Result<Vec<String>> {
    let (volumes, mut added) = (backup.installation().volumes.clone(), Vec::new());
    if volumes.is_empty() {
        return Ok(added);
    }
    let installation = (backup.installation().id).context("the database names no installation")?;
    let source = Source::find(server, settings, installation).await?;
    for volume in volumes {
        let name = format!("{}/{}", volume.app_name, volume.name);
        let path = volume_to_restore(&volume.app_name, &volume.name);
        // In a backup that was unpacked and not yet started, this file is still the volume.
        let pending = settings.storage.directory().join(&path);
        let archive = match pending.exists() {
            true => File::open(pending).map(Some).map_err(Into::into),
            false => source.export(&volume, &name, to).await,
        };
        if let Some(mut archive) = archive.with_context(|| name.clone())? {
            backup.add(&path, &mut archive)?;
            added.push(name);
        }
    }
    Ok(added)
}

/// Where volumes can be read while nothing writes to them.
enum Source {
    /// It stops the containers that have a volume.
    Server(Client),
    Docker {
        docker: Box<Docker>,
        /// The data directory, locked so that no server starts meanwhile.
        _lock: File,
    },
}

impl Source {
    async fn find(server: Choice<'_>, settings: &Settings, installation: Id) -> Result<Self> {
        let database = settings.storage.file().canonicalize()?;
        let directory = database.parent().unwrap_or(&database);
        let lock = File::open(directory)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                let server = Self::server(server, installation).await;
                server.with_context(|| {
                    format!(
                        "a server runs on {}, and must be asked for them: set FN_API_URL and \
                         FN_API_TOKEN to reach it, or stop it",
                        directory.display()
                    )
                })
            }
            Err(TryLockError::Error(cause)) => Err(cause).context("cannot lock the data directory"),
            Ok(()) if settings.engine.engine == EngineKind::Kubernetes => {
                anyhow::bail!("on Kubernetes, only a running server can copy them")
            }
            Ok(()) => {
                let config = DockerConfig {
                    load_file: None,
                    image_clean_max_bytes: 0,
                    pulled_images_file: None,
                    ..settings.docker(installation.to_string(), Id::generate().to_string())
                };
                let docker = Box::new(Docker::connect(config).await?);
                Ok(Self::Docker {
                    docker,
                    _lock: lock,
                })
            }
        }
    }

    async fn server(server: Choice<'_>, installation: Id) -> Result<Self> {
        let client = server.client()?;
        // A server on a copy of the directory has the same apps, and other volumes.
        let found: InstallationView = client.read("/v2/installation", &[]).await?;
        ensure!(
            found.id == installation,
            "{} is another server",
            client.base()
        );
        Ok(Self::Server(client))
    }

    /// The archive, on the disk of the file `beside`. `None` if the volume was never made.
    async fn export(
        &self,
        volume: &StoredVolume,
        name: &str,
        beside: &Path,
    ) -> Result<Option<File>> {
        let _step = Progress::Stderr.step(format_args!("Copying the volume {name}"));
        let mut file = volume::draft_beside(beside)?.into_file();
        match self {
            Self::Server(client) => {
                volume::download(client, volume.app_id, &volume.name, &mut file).await?;
            }
            Self::Docker { docker, .. } => {
                let id = VolumeId {
                    tenant: volume.app_id.to_string(),
                    name: volume.name.clone(),
                };
                if docker.create_volume(&id).await? {
                    docker.remove_volume(&id).await?;
                    Progress::Stderr.warn(format_args!(
                        "the Docker at {} has no volume {name}. If its app has ever run, set \
                         DOCKER_HOST as the server does, and back up again",
                        docker.describe().address
                    ));
                    return Ok(None);
                }
                docker.export_volume(&id, file.try_clone()?.into()).await?;
            }
        }
        Ok(Some(file))
    }
}
