//! Volumes, as directories of the node that pods mount by `hostPath`.

use std::{
    collections::{HashMap, hash_map::Entry},
    fs::{self, DirBuilder, File},
    io::{self, BufReader, BufWriter, ErrorKind, Seek, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use async_trait::async_trait;
use tar::{EntryType, Header};
use tokio::task::spawn_blocking;

use super::{Kubernetes, Node, api::items};
use crate::{DriverError, Result, VolumeId, Volumes, spec::INSTALLATION_LABEL};

/// The directory that holds every entry of an archive.
const ARCHIVE_ROOT: &str = "volume";

pub(super) fn path_on_node(node: &Node, volume: &VolumeId) -> Result<String> {
    Ok(format!("{}/{}", node.volumes_on_node, folder(volume)?))
}

fn folder(volume: &VolumeId) -> Result<String> {
    let name = format!("{}-{}", volume.tenant, volume.name);
    let is_safe = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    match name.chars().all(is_safe) && !name.starts_with('.') {
        true => Ok(name),
        false => Err(DriverError::Invalid(format!(
            "{name:?} is not a valid volume name"
        ))),
    }
}

#[async_trait]
impl Volumes for Kubernetes {
    async fn create_volume(&self, volume: &VolumeId) -> Result<bool> {
        self.on_disk("make", volume, create).await
    }

    async fn remove_volume(&self, volume: &VolumeId) -> Result<()> {
        self.check_unmounted(volume).await?;
        self.on_disk("remove", volume, |path| {
            delete(&staging(path))?;
            delete(path)
        })
        .await
    }

    async fn export_volume(&self, volume: &VolumeId, to: tokio::fs::File) -> Result<()> {
        // A function could put a link in the place of a directory that is being read.
        self.check_unmounted(volume).await?;
        let to = to.into_std().await;
        self.on_disk("export", volume, |path| {
            create(path)?;
            pack(path, to)
        })
        .await
    }

    async fn import_volume(&self, volume: &VolumeId, from: tokio::fs::File) -> Result<()> {
        self.check_unmounted(volume).await?;
        let from = from.into_std().await;
        self.on_disk("import", volume, |path| {
            let staging = staging(path);
            delete(&staging)?;
            let replaced = unpack(from, &staging).and_then(|()| {
                delete(path)?;
                fs::rename(staging.join(ARCHIVE_ROOT), path)
            });
            replaced.and(delete(&staging))
        })
        .await
    }
}

impl Kubernetes {
    async fn on_disk<T: Send + 'static>(
        &self,
        action: &str,
        volume: &VolumeId,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let parent = self.node.config.volumes_directory.clone();
        let path = parent.join(folder(volume)?);
        let done = spawn_blocking(move || {
            // What functions write is kept from the node's other users.
            (DirBuilder::new().recursive(true).mode(0o700)).create(parent)?;
            work(&path)
        });
        let done = done.await.map_err(io::Error::from).flatten();
        done.map_err(|error| DriverError::Failed(format!("cannot {action} the volume: {error}")))
    }

    async fn check_unmounted(&self, volume: &VolumeId) -> Result<()> {
        let (node, path) = (&self.node, path_on_node(&self.node, volume)?);
        let labels = format!("{INSTALLATION_LABEL}={}", node.config.installation);
        let users = node.api.pick_pods(&labels, |pod| {
            let has_it = items(&pod["spec"]["volumes"]).any(|it| it["hostPath"]["path"] == path);
            has_it.then(|| pod["metadata"]["name"].to_string())
        });
        match users.await?.first() {
            Some(pod) => Err(DriverError::Failed(format!("the pod {pod} has the volume"))),
            None => Ok(()),
        }
    }
}

/// Where an import is unpacked, so that one that fails leaves the volume as it was.
fn staging(volume: &Path) -> PathBuf {
    let name = volume.file_name().unwrap_or_default();
    volume.with_file_name(format!(".{}", name.display()))
}

fn create(path: &Path) -> io::Result<bool> {
    match fs::create_dir(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        made => made
            .and_then(|()| fs::set_permissions(path, fs::Permissions::from_mode(0o755)))
            .map(|()| true),
    }
}

fn delete(path: &Path) -> io::Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

fn unpack(mut from: File, staging: &Path) -> io::Result<()> {
    from.rewind()?;
    fs::create_dir(staging)?;
    create(&staging.join(ARCHIVE_ROOT))?;
    let mut archive = tar::Archive::new(BufReader::new(from));
    archive.set_preserve_permissions(true);
    archive.set_preserve_ownerships(true);
    archive.unpack(staging)?;
    match fs::symlink_metadata(staging.join(ARCHIVE_ROOT))?.is_dir() {
        true => Ok(()),
        false => Err(io::Error::other("the archive's top is not a directory")),
    }
}

/// Links are kept as links. Sockets and FIFOs hold nothing, and are left out.
fn pack(volume: &Path, to: File) -> io::Result<()> {
    let mut archive = tar::Builder::new(BufWriter::new(to));
    let mut pending = vec![(volume.to_owned(), PathBuf::from(ARCHIVE_ROOT))];
    let mut first_names = HashMap::<_, PathBuf>::new();
    while let Some((path, name)) = pending.pop() {
        let found = fs::symlink_metadata(&path)?;
        let mut header = Header::new_gnu();
        header.set_metadata(&found);
        if found.is_dir() {
            archive.append_data(&mut header, &name, io::empty())?;
            for entry in fs::read_dir(&path)? {
                let entry = entry?;
                pending.push((entry.path(), name.join(entry.file_name())));
            }
        } else if found.is_symlink() {
            archive.append_link(&mut header, &name, fs::read_link(&path)?)?;
        } else if found.is_file() {
            match first_names.entry(found.ino()) {
                Entry::Occupied(first) => {
                    header.set_entry_type(EntryType::Link);
                    header.set_size(0);
                    archive.append_link(&mut header, &name, first.get())?;
                    continue;
                }
                Entry::Vacant(new) if found.nlink() > 1 => _ = new.insert(name.clone()),
                Entry::Vacant(_) => {}
            }
            archive.append_data(&mut header, &name, File::open(&path)?)?;
        }
    }
    archive.into_inner()?.flush()
}

#[cfg(test)]
mod tests {
    use std::os::unix::{fs::symlink, net::UnixListener};

    use super::*;

    #[test]
    fn a_copy_keeps_links_and_modes_and_follows_nothing() {
        let home = tempfile::tempdir().unwrap();
        let (volume, copy) = (home.path().join("a"), home.path().join("b"));
        fs::create_dir_all(volume.join("deep")).unwrap();
        fs::write(volume.join("deep/file"), "rows").unwrap();
        fs::set_permissions(volume.join("deep"), fs::Permissions::from_mode(0o710)).unwrap();
        fs::hard_link(volume.join("deep/file"), volume.join("same")).unwrap();
        symlink(home.path(), volume.join("out")).unwrap();
        let _socket = UnixListener::bind(volume.join("socket")).unwrap();
        let archive = tempfile::tempfile().unwrap();

        pack(&volume, archive.try_clone().unwrap()).unwrap();
        unpack(archive, &copy).unwrap();

        let copy = copy.join(ARCHIVE_ROOT);
        let about = |name| fs::symlink_metadata(copy.join(name)).unwrap();
        assert_eq!(fs::read(copy.join("same")).unwrap(), b"rows");
        assert_eq!(about("same").ino(), about("deep/file").ino());
        assert_eq!(about("deep").mode() & 0o777, 0o710);
        assert_eq!(fs::read_link(copy.join("out")).unwrap(), home.path());
        assert_eq!(fs::read_dir(copy).unwrap().count(), 3);
    }
}
