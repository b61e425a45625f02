use std::{
    io,
    path::{Path, PathBuf},
};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}: {cause}", path.display())]
    Io {
        action: &'static str,
        path: PathBuf,
        cause: io::Error,
    },
    #[error("{} {problem}; set FN_IOFS_PATH to another directory", path.display())]
    Unsuitable {
        path: PathBuf,
        problem: &'static str,
    },
    #[error("{} is in use by another server of the same installation", .0.display())]
    InUse(PathBuf),
    #[error(
        "cannot mount a tmpfs with FN_IOFS_OPTS='{options}': {cause} \
         (FN_IOFS_TMPFS needs root, and options that tmpfs knows)"
    )]
    Tmpfs { options: String, cause: io::Error },
    #[error("cannot watch for file events: {0} (see the sysctl fs.inotify)")]
    Watch(io::Error),
    #[error("'{0}' is not a plain file name")]
    BadName(String),
    /// The function's fault. The text is fit to show to its caller.
    #[error("{0}")]
    BadSocket(io::Error),
}

pub(crate) trait Context<T> {
    fn context(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn context(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io {
            action,
            path: path.to_owned(),
            cause: cause.into(),
        })
    }
}
