//! From a stream of bytes to a package's files, with nothing kept unless all is well.

use std::{io::Write, pin::pin, sync::Arc};

use agent::budget::{BUDGET, Charge};
use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use super::{
    DEFAULT_FILENAME, PackageError, blocking,
    cache::{FileCache, PackageFiles},
    formats::{self, Format},
    invalid,
};
use crate::{
    error::Error,
    model::{Content, PackageMetadata},
};

/// Bytes gathered for each trip to a thread that may block. A small package makes only one.
const BATCH_BYTES: usize = 512 << 10;
const ARCHIVE_SUFFIXES: [&str; 4] = [".zip", ".tar", ".tar.gz", ".tgz"];

pub struct Received {
    pub files: Arc<PackageFiles>,
    pub size: u64,
}

struct Spool {
    cache: FileCache,
    file: Option<NamedTempFile>,
    hasher: Sha256,
    size: u64,
    batch: Vec<u8>,
    charge: Charge,
}

impl Spool {
    fn new(cache: FileCache) -> Self {
        Self {
            cache,
            file: None,
            hasher: Sha256::new(),
            size: 0,
            batch: Vec::new(),
            charge: BUDGET.empty_charge(),
        }
    }

    async fn add(mut self, chunk: &[u8]) -> Result<Self, Error> {
        let max = self.cache.config().limits.max_bytes;
        self.size += chunk.len() as u64;
        if self.size > max {
            return Err(invalid!("it is larger than {max} bytes (FN_MAX_PACKAGE_SIZE)").into());
        }
        self.batch.extend_from_slice(chunk);
        self.charge.grow_to(self.batch.capacity())?;
        if self.batch.len() < BATCH_BYTES {
            return Ok(self);
        }
        let flushed = blocking(move || {
            self.file = Some(self.flush()?);
            Ok(self)
        });
        Ok(flushed.await?)
    }

    fn flush(&mut self) -> Result<NamedTempFile, PackageError> {
        let mut file = self
            .file
            .take()
            .map_or_else(|| self.cache.scratch_file(), Ok)?;
        file.write_all(&self.batch)?;
        self.hasher.update(&self.batch);
        self.batch.clear();
        Ok(file)
    }
}

impl FileCache {
    /// Checks, unpacks and syncs a package's bytes.
    pub async fn receive<E: From<Error>>(
        &self,
        bytes: impl Stream<Item = Result<Bytes, E>>,
        metadata: &PackageMetadata,
    ) -> Result<Received, E> {
        let (mut bytes, mut spool) = (pin!(bytes), Spool::new(self.clone()));
        loop {
            let Some(chunk) = bytes.try_next().await? else {
                break;
            };
            spool = spool.add(&chunk).await?;
        }
        let (size, metadata) = (spool.size, metadata.clone());
        let files = self.in_turn(move |cache| {
            if size == 0 {
                return Err(invalid!("it is empty"));
            }
            let file = spool.flush()?;
            let sha256 = hex::encode(spool.hasher.finalize());
            let content = identify(&file, sha256, metadata)?;
            cache.keep(file, &content)
        });
        let files = files.await.map_err(Error::from)?;
        Ok(Received { files, size })
    }
}

fn identify(
    file: &NamedTempFile,
    sha256: String,
    metadata: PackageMetadata,
) -> Result<Content, PackageError> {
    if let Some(stated) = metadata.sha256.filter(|stated| *stated != sha256) {
        return Err(invalid!(
            "the checksum is wrong: its sha256 is {sha256}, not {stated}"
        ));
    }
    if let Some(format) = formats::unsupported(file.as_file())? {
        return Err(invalid!(
            "it is compressed with {format}; send a zip, a tar.gz or a tar"
        ));
    }
    let name = metadata.filename.unwrap_or(DEFAULT_FILENAME.to_owned());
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
