//! Named volumes. The engine reads and writes their files, so the server needs no access to them.

use std::{io, pin::pin, time::Duration};

use async_trait::async_trait;
use bollard::{
    models::VolumeCreateRequest,
    query_parameters::{
        CreateContainerOptions, DownloadFromContainerOptions, RemoveVolumeOptions,
        UploadToContainerOptions,
    },
};
use futures_util::TryStreamExt;
use tokio::{
    fs::File,
    io::{AsyncSeekExt, AsyncWriteExt},
};
use tokio_util::io::ReaderStream;

use super::{
    Docker, DockerConfig, api, removal,
    sandbox::{self, INSTALLATION_LABEL},
};
use crate::{
    ContainerSpec, DriverError, Images, Network, Result, SandboxPolicy, VolumeId, VolumeMount,
    Volumes,
};

const MOUNT: &str = "/volume";
/// The engine says nothing until it has unpacked a whole archive.
const IMPORT_LIMIT: Duration = Duration::from_secs(60 * 60);

pub(super) fn engine_name(config: &DockerConfig, volume: &VolumeId) -> String {
    let VolumeId { tenant, name } = volume;
    format!("fnserver-{}-{tenant}-{name}", config.installation)
}

#[async_trait]
impl Volumes for Docker {
    async fn create_volume(&self, volume: &VolumeId) -> Result<bool> {
        let name = self.volume_name(volume)?;
        let request = self.client.inspect_volume(&name);
        if api::found(api::call("inspect_volume", api::QUERY_LIMIT, request).await)?.is_some() {
            return Ok(false);
        }
        let label = (INSTALLATION_LABEL.into(), self.config.installation.clone());
        let request = self.client.create_volume(VolumeCreateRequest {
            name: Some(name),
            labels: Some([label].into()),
            ..Default::default()
        });
        api::call("create_volume", api::CHANGE_LIMIT, request).await?;
        Ok(true)
    }

    async fn remove_volume(&self, volume: &VolumeId) -> Result<()> {
        let name = self.volume_name(volume)?;
        removal::remove_once(&self.client, &self.archive_container(volume)).await?;
        let request = (self.client).remove_volume(&name, None::<RemoveVolumeOptions>);
        api::found(api::call("remove_volume", api::CHANGE_LIMIT, request).await)?;
        Ok(())
    }

    async fn export_volume(&self, volume: &VolumeId, mut to: File) -> Result<()> {
        let container = self.archive_container(volume);
        self.with_mounted(volume, &container, async {
            let options = DownloadFromContainerOptions { path: MOUNT.into() };
            let mut archive =
                pin!((self.client).download_from_container(&container, Some(options)));
            while let Some(bytes) =
                api::call("export", api::CHANGE_LIMIT, archive.try_next()).await?
            {
                to.write_all(&bytes).await.map_err(file_failed)?;
            }
            to.flush().await.map_err(file_failed)
        })
        .await
    }

    async fn import_volume(&self, volume: &VolumeId, mut from: File) -> Result<()> {
        from.rewind().await.map_err(file_failed)?;
        self.remove_volume(volume).await?;
        let container = self.archive_container(volume);
        self.with_mounted(volume, &container, async {
            let options = UploadToContainerOptions {
                path: "/".into(),
                ..Default::default()
            };
            let archive = bollard::body_try_stream(ReaderStream::with_capacity(from, 256 << 10));
            let request = (self.client).upload_to_container(&container, Some(options), archive);
            Ok(api::call("import", IMPORT_LIMIT, request).await?)
        })
        .await
    }
}

impl Docker {
    fn volume_name(&self, volume: &VolumeId) -> Result<String> {
        let name = engine_name(&self.config, volume);
        api::path_safe("volume name", &name)?;
        Ok(name)
    }

    /// Always the same for one volume, so that one which was left behind can be found.
    fn archive_container(&self, volume: &VolumeId) -> String {
        engine_name(&self.config, volume) + "-archive"
    }

    /// The engine reaches a volume's files only through a container. This one is never started.
    async fn with_mounted(
        &self,
        volume: &VolumeId,
        container: &str,
        work: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        self.create_volume(volume).await?;
        let spec = ContainerSpec {
            name: container.to_owned(),
            image_id: self.empty_image().await?.id,
            argv: vec!["/none".into()],
            workdir: None,
            env: Vec::new(),
            labels: vec![("fnserver.role".into(), "job".into())],
            memory_bytes: 0,
            millicpus: 0,
            tmpfs_bytes: 0,
            mounts: Vec::new(),
            volumes: vec![VolumeMount {
                volume: volume.clone(),
                target: MOUNT.into(),
                read_only: false,
                seeded: false,
            }],
            network: Network::None,
            sandbox: SandboxPolicy::DEFAULT.as_docker_runs(),
            tenant: None,
            call_waits: false,
        };
        let body = sandbox::create_body(&self.config, &self.engine, &spec, Some("none"));
        let options = CreateContainerOptions {
            name: Some(spec.name),
            ..Default::default()
        };
        removal::remove_once(&self.client, container).await?;
        let request = self.client.create_container(Some(options), body);
        let outcome = match api::call("create", api::CHANGE_LIMIT, request).await {
            Ok(_) => work.await,
            Err(error) => Err(error.into()),
        };
        let removed = removal::remove_once(&self.client, container).await;
        outcome.and(removed.map(drop).map_err(Into::into))
    }
}

fn file_failed(error: io::Error) -> DriverError {
    DriverError::Failed(format!("cannot use the archive's file: {error}"))
}
