//! The archives that deploy sends. Those that it makes are tars, and depend only on their files' names, bytes and executable bits.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Read, Seek, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use bytes::Bytes;
use futures_util::Stream;
use sha2::{Digest, Sha256};
use tar::{EntryType, Header};
use tokio_util::io::ReaderStream;

use crate::cli::project::scripts;

/// 1980-01-02. Python's packaging tools cannot zip a file from before 1980.
const MODIFIED: u64 = 315_619_200;

pub struct Archive {
    file: File,
    pub sha256: String,
    pub size: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Links are followed, and scripts are put in the form that Linux runs.
    Package,
    /// Everything stays as it is, as for `docker build`.
    BuildContext,
}

type Builder = tar::Builder<Hashing>;

impl Archive {
    pub fn of_folder(root: &Path, paths: &[PathBuf], purpose: Purpose) -> Result<Self> {
        Self::finish(Self::begin_with(root, paths, purpose)?)
    }

    /// One that the user has made. It is copied, since it could change between its hash and its upload.
    pub fn of_file(path: &Path) -> Result<Self> {
        let mut copy = Hashing::new()?;
        let copied = File::open(path).and_then(|mut file| io::copy(&mut file, &mut copy));
        copied.with_context(|| format!("cannot read {}", path.display()))?;
        copy.finish()
    }

    /// The build context of a folder that has no Dockerfile of its own.
    pub fn with_dockerfile(root: &Path, paths: &[PathBuf], text: &str) -> Result<Self> {
        let mut builder = Self::begin_with(root, paths, Purpose::BuildContext)?;
        let mut header = header(EntryType::Regular, 0o644, text.len() as u64);
        builder.append_data(&mut header, "Dockerfile", text.as_bytes())?;
        Self::finish(builder)
    }

    /// The files are all executable.
    pub fn of_texts<'a>(files: impl IntoIterator<Item = (&'a str, String)>) -> Result<Self> {
        let mut builder = Self::begin()?;
        for (name, text) in files {
            let mut header = header(EntryType::Regular, 0o755, text.len() as u64);
            builder.append_data(&mut header, name, text.as_bytes())?;
        }
        Self::finish(builder)
    }

    pub fn into_file(self) -> File {
        self.file
    }

    pub fn into_stream(self) -> impl Stream<Item = io::Result<Bytes>> + Send + 'static {
        ReaderStream::with_capacity(tokio::fs::File::from_std(self.file), 256 << 10)
    }

    fn begin() -> Result<Builder> {
        Ok(Builder::new(Hashing::new()?))
    }

    fn begin_with(root: &Path, paths: &[PathBuf], purpose: Purpose) -> Result<Builder> {
        let mut builder = Self::begin()?;
        for path in paths {
            let full = root.join(path);
            let added = add(&mut builder, &full, path, purpose);
            added.with_context(|| format!("cannot pack {}", full.display()))?;
        }
        Ok(builder)
    }

    fn finish(builder: Builder) -> Result<Self> {
        builder.into_inner()?.finish()
    }
}

fn add(builder: &mut Builder, full: &Path, name: &Path, purpose: Purpose) -> io::Result<()> {
    if purpose == Purpose::BuildContext && full.is_symlink() {
        let mut header = header(EntryType::Symlink, 0o777, 0);
        return builder.append_link(&mut header, name, fs::read_link(full)?);
    }
    if full.is_dir() {
        let mut header = header(EntryType::Directory, 0o755, 0);
        return builder.append_data(&mut header, name, io::empty());
    }
    let file = File::open(full)?;
    let metadata = file.metadata()?;
    // Functions run as another user, who must be able to read everything.
    let is_program = metadata.permissions().mode() & 0o111 != 0;
    let mode = if is_program { 0o755 } else { 0o644 };
    if purpose == Purpose::Package
        && let Some(script) = scripts::mended(full)?
    {
        let mut header = header(EntryType::Regular, mode, script.len() as u64);
        return builder.append_data(&mut header, name, script.as_bytes());
    }
    let mut header = header(EntryType::Regular, mode, metadata.len());
    let mut content = file.take(metadata.len());
    builder.append_data(&mut header, name, &mut content)?;
    match content.limit() {
        0 => Ok(()),
        _ => Err(io::Error::other("it changed while it was being read")),
    }
}

fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(MODIFIED);
    header
}

struct Hashing(BufWriter<File>, Sha256);

impl Hashing {
    fn new() -> Result<Self> {
        let file = tempfile::tempfile().context("cannot make a temporary file")?;
        Ok(Self(BufWriter::new(file), Sha256::new()))
    }

    fn finish(self) -> Result<Archive> {
        let mut file = self.0.into_inner()?;
        let size = file.stream_position()?;
        file.rewind()?;
        let sha256 = hex::encode(self.1.finalize());
        Ok(Archive { file, sha256, size })
    }
}

impl Write for Hashing {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.0.write(bytes)?;
        self.1.update(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
