//! From a stream of bytes to a package's files, with nothing kept unless all is well.

use std::{io::Write, pin::pin, sync::Arc};

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use super::{DEFAULT_FILENAME, Files, PackageError, Shelf, archive::Format, blocking, invalid};
use crate::{
    http_error::HttpError,
    model::{Content, Label},
};

/// Bytes gathered for each trip to a thread that may block. A small package makes only one.
const BATCH_BYTES: usize = 512 << 10;
const ARCHIVE_SUFFIXES: [&str; 4] = [".zip", ".tar", ".tar.gz", ".tgz"];

pub struct Received {
    pub files: Arc<Files>,
    pub size: u64,
}

#[derive(Default)]
struct Spool {
    file: Option<NamedTempFile>,
    hasher: Sha256,
    batch: Vec<u8>,
}

impl Spool {
    fn flush(&mut self, shelf: &Shelf) -> Result<NamedTempFile, PackageError> {
        let mut file = self.file.take().map_or_else(|| shelf.scratch_file(), Ok)?;
        file.write_all(&self.batch)?;
        self.hasher.update(&self.batch);
        self.batch.clear();
        Ok(file)
    }
}

impl Shelf {
    /// Checks, unpacks and syncs a package's bytes.
    pub async fn receive(
        &self,
        bytes: impl Stream<Item = Result<Bytes, HttpError>>,
        label: Label,
    ) -> Result<Received, HttpError> {
        let max = self.config().limits.max_bytes;
        let (mut bytes, mut spool, mut size) = (pin!(bytes), Spool::default(), 0);
        while let Some(chunk) = bytes.try_next().await? {
            size += chunk.len() as u64;
            if size > max {
                return Err(invalid!("it is larger than {max} bytes (FN_MAX_PACKAGE_SIZE)").into());
            }
            spool.batch.extend_from_slice(&chunk);
            if spool.batch.len() >= BATCH_BYTES {
                let shelf = self.clone();
                let flushed = blocking(move || {
                    spool.file = Some(spool.flush(&shelf)?);
                    Ok(spool)
                });
                spool = flushed.await?;
            }
        }
        if size == 0 {
            return Err(invalid!("it is empty").into());
        }
        let files = self.in_turn(move |shelf| {
            let file = spool.flush(shelf)?;
            let sha256 = hex::encode(spool.hasher.finalize());
            let content = identify(&file, sha256, label)?;
            shelf.keep(file, &content)
        });
        let files = files.await?;
        Ok(Received { files, size })
    }
}

fn identify(file: &NamedTempFile, sha256: String, label: Label) -> Result<Content, PackageError> {
    if let Some(stated) = label.sha256.filter(|stated| *stated != sha256) {
        return Err(invalid!(
            "the checksum is wrong: its sha256 is {sha256}, not {stated}"
        ));
    }
    let name = label.filename.unwrap_or(DEFAULT_FILENAME.to_owned());
    let filename = match Format::of(file.as_file())? {
        Some(_) => None,
        None if ARCHIVE_SUFFIXES.iter().any(|end| name.ends_with(end)) => {
            return Err(invalid!(
                "the archive is corrupt: {name:?} is neither a zip nor a tar"
            ));
        }
        None => Some(name),
    };
    Ok(Content { sha256, filename })
}
