//! The part of a driver that takes images in without a registry. The agent needs none of it.

use std::io;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;

use crate::{Image, Images, Result};

pub type ByteStream = BoxStream<'static, io::Result<Bytes>>;

#[async_trait]
pub trait ImageBuilder: Images {
    /// Builds from a tar archive that has a `Dockerfile` at its top. Dropping this stops the build.
    /// `on_progress` gets the builder's output, with its line ends.
    async fn build_image(
        &self,
        tag: &str,
        context: ByteStream,
        memory_bytes: Option<u64>,
        on_progress: &mut (dyn for<'a> FnMut(&'a str) + Send),
    ) -> Result<Image>;

    /// Loads an archive from `docker save`, and returns the first of these `ids` that it had, which gets the tag.
    async fn load_image(
        &self,
        tag: Option<&str>,
        archive: ByteStream,
        ids: &[String],
    ) -> Result<Image>;

    /// As `docker save` writes it. An image that is named by its id is saved with no names.
    fn save_image(&self, id: &str) -> Result<ByteStream>;
}
