//! Packages' archives and images, in chunks, and what each image's name has stood for.
//!
//! A blob is written without a transaction, so that a slow source holds no lock, and gets its name last.

use std::{io, pin::pin, sync::Arc};

use drivers::ByteStream;
use futures_util::{StreamExt, stream};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::{
    Postgres,
    connection::{Result, Values, first, pair},
};
use crate::{model::Id, store::StoreError};

const CHUNK_BYTES: u64 = 1 << 20;

pub fn package_blob(sha256: &str) -> String {
    format!("package/{sha256}")
}

pub fn image_blob(id: &str) -> String {
    format!("image/{id}")
}

impl Postgres {
    /// Whether it is there. If so, it stays for another hour, or for as long as a definition needs it.
    pub async fn keep_blob(&self, name: &str) -> Result<bool> {
        let renew = "UPDATE blobs SET wanted_at = now() WHERE name = $1";
        Ok(self.pool.get().await?.execute(renew, &[&name]).await? == 1)
    }

    /// A name stands for its content, so a blob that has it already is kept.
    pub async fn put_blob(&self, name: &str, source: impl AsyncRead) -> io::Result<()> {
        let (id, mut source, mut chunks) = (Id::generate(), pin!(source), 0_i32);
        self.write("INSERT INTO blobs VALUES ($1)", &[&id]).await?;
        loop {
            let mut chunk = Vec::new();
            if (source.as_mut().take(CHUNK_BYTES).read_to_end(&mut chunk)).await? == 0 {
                break;
            }
            let insert = "INSERT INTO blob_chunks VALUES ($1, $2, $3)";
            self.write(insert, &[&id, &chunks, &chunk]).await?;
            chunks += 1;
        }
        let name_it = "UPDATE blobs SET name = $2, chunks = $3, wanted_at = now()
                       WHERE id = $1 AND wanted_at > now() - interval '55 minutes'";
        match self.write(name_it, &[&id, &name, &chunks]).await {
            Ok(1) => Ok(()),
            _ if self.keep_blob(name).await.unwrap_or(false) => Ok(()),
            Ok(_) => Err(io::Error::other("it took nearly an hour to store")),
            Err(cause) => Err(cause),
        }
    }

    async fn write(&self, sql: &str, values: Values<'_>) -> io::Result<u64> {
        let written = async { self.pool.get().await?.execute(sql, values).await };
        written.await.map_err(io::Error::other)
    }

    pub async fn blob(self: &Arc<Self>, name: &str) -> Result<Option<ByteStream>> {
        let select = "SELECT id, chunks FROM blobs WHERE name = $1";
        let found = (self
            .pool
            .get()
            .await?
            .optional(select, &[&name], pair::<Id, i32>))
        .await?;
        let this = self.clone();
        Ok(found.map(move |(id, chunks)| {
            let read = stream::iter(0..chunks).then(move |number| this.clone().chunk(id, number));
            read.map(|chunk| chunk.map(Into::into).map_err(io::Error::other))
                .boxed()
        }))
    }

    async fn chunk(self: Arc<Self>, blob: Id, number: i32) -> Result<Vec<u8>> {
        let select = "SELECT bytes FROM blob_chunks WHERE blob = $1 AND number = $2";
        let found = (self
            .pool
            .get()
            .await?
            .optional(select, &[&blob, &number], first))
        .await?;
        found.ok_or(StoreError::Sql(
            "it was deleted while it was being read".into(),
        ))
    }

    /// `source` is a name that pulls this very image. Without one, the image should be a blob.
    pub async fn name_image(&self, name: &str, id: &str, source: Option<&str>) -> Result<()> {
        let put = "INSERT INTO images VALUES ($1, $2, $3) ON CONFLICT (name, id)
                   DO UPDATE SET source = coalesce($3, images.source), wanted_at = now()";
        (self
            .pool
            .get()
            .await?
            .execute(put, &[&name, &id, &source])
            .await)
            .map(drop)
    }

    /// The id that the name last stood for, if no registry has that image.
    pub async fn image_named(&self, name: &str) -> Result<Option<String>> {
        let select = "SELECT id, source IS NULL FROM images WHERE name = $1
                      ORDER BY wanted_at DESC LIMIT 1";
        let last = self
            .pool
            .get()
            .await?
            .optional(select, &[&name], pair)
            .await?;
        Ok(last.and_then(|(id, is_blob): (String, bool)| is_blob.then_some(id)))
    }

    pub async fn image_source(&self, name: &str, id: &str) -> Result<Option<String>> {
        let select = "SELECT source FROM images WHERE name = $1 AND id = $2";
        let source = self
            .pool
            .get()
            .await?
            .optional(select, &[&name, &id], first)
            .await?;
        Ok(source.flatten())
    }
}
