//! Exports, replaces and deletes volumes. Which volumes exist is the catalog's business, and their
//! files are the engine's.
//!
//! The containers that mount a volume are stopped while its files are copied. So an archive passes
//! through a temporary file, and the copy runs at the speed of the disk and not of a client.

mod archive;

use std::{io, sync::Arc};

use agent::Agent;
use bytes::Bytes;
use drivers::{DriverError, VolumeId};
use futures_util::Stream;
use tokio::{sync::Mutex, task::spawn_blocking};

pub use self::archive::check_archive;
use crate::{
    catalog::Catalog,
    error::{Error, Result},
    model::Id,
    spool::{self, Spools},
};

/// Cheap to clone.
#[derive(Clone)]
pub struct VolumeService {
    catalog: Catalog,
    agent: Agent,
    spools: Spools,
    limit: Option<(u64, &'static str)>,
    /// The engine works on one volume at a time, so an import cannot bring back a deleted one.
    turn: Arc<Mutex<()>>,
}

impl VolumeService {
    pub fn new(
        catalog: Catalog,
        agent: Agent,
        spools: Spools,
        max_archive_bytes: Option<u64>,
    ) -> Self {
        Self {
            catalog,
            agent,
            spools,
            limit: max_archive_bytes.map(|max| (max, "FN_MAX_VOLUME_ARCHIVE_SIZE")),
            turn: Arc::default(),
        }
    }

    /// Returns the length of a tar of the volume's files, and its bytes.
    pub async fn export(
        &self,
        app_id: Id,
        name: &str,
    ) -> Result<(u64, impl Stream<Item = io::Result<Bytes>> + use<>)> {
        self.check_exists(app_id, name)?;
        let mut spool = self.spools.open(self.limit).await?;
        let copying = self.in_turn(app_id, name, async move |service, volume| {
            // Through a pipe, so that the spool's bounds hold while the engine writes.
            let (reader, writer) = io::pipe().map_err(spool::disk_fault)?;
            let filling = spawn_blocking(move || spool.fill_from(reader).map(|()| spool));
            let writer = std::fs::File::from(std::os::fd::OwnedFd::from(writer));
            let exported = service.agent.export_volume(volume, writer.into()).await;
            // A spool that is full closes the pipe, so its error is the cause of the other.
            let spool = filling.await??;
            exported.map_err(engine_fault("read"))?;
            Ok(spool)
        });
        copying.await?.into_stream()
    }

    /// Replaces the volume's files with those of a tar, once all of that has arrived and is sound.
    pub async fn import<E: From<Error>>(
        &self,
        app_id: Id,
        name: &str,
        bytes: impl Stream<Item = Result<Bytes, E>>,
    ) -> Result<(), E> {
        self.check_exists(app_id, name)?;
        let spool = self.spools.open(self.limit).await?.receive(bytes).await?;
        let (spool, ()) = spool.examine(|file| check_archive(file)).await?;
        let replacing = self.in_turn(app_id, name, async move |service, volume| {
            let (file, _place) = spool.into_file()?;
            let imported = service.agent.import_volume(volume, file).await;
            imported.map_err(engine_fault("replace"))
        });
        Ok(replacing.await?)
    }

    /// Deletes a volume that no function uses, with its files.
    pub async fn delete(&self, app_id: Id, name: &str) -> Result<()> {
        self.in_turn(app_id, name, async move |service, volume| {
            let name = volume.name.clone();
            let removal = async {
                let removed = service.agent.remove_volume(volume).await;
                removed.map_err(engine_fault("delete"))
            };
            service.catalog.delete_volume(app_id, &name, removal).await
        })
        .await
    }

    /// Like [`Self::delete`], but leaves the files of a volume that is on another node.
    pub async fn abandon(&self, app_id: Id, name: &str) -> Result<()> {
        if self.catalog.other_node(app_id).is_none() {
            return self.delete(app_id, name).await;
        }
        let (catalog, name) = (self.catalog.clone(), name.to_owned());
        tokio::spawn(async move { catalog.delete_volume(app_id, &name, async { Ok(()) }).await })
            .await?
    }

    fn check_exists(&self, app_id: Id, name: &str) -> Result<()> {
        self.catalog.app(app_id)?.volume(name)?;
        match self.catalog.other_node(app_id) {
            None => Ok(()),
            Some(node) => Err(Error::Unavailable(
                format!("The volume is on the node {node}").into(),
            )),
        }
    }

    /// Once begun, the work has a task of its own, so that a client who leaves cannot cut it short.
    async fn in_turn<T, F>(
        &self,
        app_id: Id,
        name: &str,
        work: impl FnOnce(Self, VolumeId) -> F,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let turn = self.turn.clone().lock_owned().await;
        self.check_exists(app_id, name)?;
        let volume = VolumeId {
            tenant: app_id.to_string(),
            name: name.to_owned(),
        };
        let work = work(self.clone(), volume);
        let task = tokio::spawn(async move {
            let _turn = turn;
            work.await
        });
        task.await?
    }
}

fn engine_fault(verb: &'static str) -> impl Fn(DriverError) -> Error {
    move |cause| Error::Unavailable(format!("Cannot {verb} the volume: {cause}").into())
}
