//! Archives to and from the shared database, through which other nodes get them.

use std::{fs::File, io, sync::Arc};

use tokio_util::io::StreamReader;

use super::{
    PackagesConfig,
    archives::{Archives, LocalArchives},
};
use crate::{
    model::Content,
    store::{Postgres, package_blob},
};

/// For a directory that no server has open. Returns false if the archive is not there.
pub async fn share_archive(
    config: &PackagesConfig,
    database: &Postgres,
    content: &Content,
) -> io::Result<bool> {
    upload(
        &LocalArchives::open(config.directory.clone())?,
        database,
        content,
    )
    .await
}

pub(super) async fn upload(
    archives: &dyn Archives,
    database: &Postgres,
    content: &Content,
) -> io::Result<bool> {
    let name = package_blob(&content.sha256);
    if !database.keep_blob(&name).await.map_err(io::Error::other)? {
        let Some(file) = archives.open(&content.sha256)? else {
            return Ok(false);
        };
        database
            .put_blob(&name, tokio::fs::File::from(file))
            .await?;
    }
    Ok(true)
}

/// Returns false if the database has no such archive.
pub(super) async fn download(
    database: &Arc<Postgres>,
    content: &Content,
    into: File,
) -> io::Result<bool> {
    let blob = database.blob(&package_blob(&content.sha256)).await;
    let Some(chunks) = blob.map_err(io::Error::other)? else {
        return Ok(false);
    };
    tokio::io::copy_buf(
        &mut StreamReader::new(chunks),
        &mut tokio::fs::File::from(into),
    )
    .await?;
    Ok(true)
}
