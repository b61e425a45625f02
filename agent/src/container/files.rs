//! Putting trees of files where a container's user can reach them. Links are copied, never followed.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
};

/// Makes a directory with exactly this mode, whatever the umask.
pub fn create_directory(path: &Path, mode: u32) -> io::Result<()> {
    fs::create_dir(path)?;
    fs::set_permissions(path, Permissions::from_mode(mode))
}

pub fn link_or_copy(from: &Path, to: &Path) -> io::Result<()> {
    fs::hard_link(from, to).or_else(|_| fs::copy(from, to).map(drop))
}

/// For a read-only mount: the files are shared with the original where the filesystem allows.
pub fn link_tree(from: &Path, to: &Path) -> io::Result<()> {
    reproduce(from, to, 0o755, link_or_copy)
}

/// A private copy that any user may change.
pub fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    reproduce(from, to, 0o777, |from, to| {
        fs::copy(from, to)?;
        fs::set_permissions(
            to,
            Permissions::from_mode(fs::metadata(to)?.permissions().mode() | 0o666),
        )
    })
}

fn reproduce(
    from: &Path,
    to: &Path,
    directory_mode: u32,
    file: impl Fn(&Path, &Path) -> io::Result<()>,
) -> io::Result<()> {
    let mut directories = vec![(from.to_owned(), to.to_owned())];
    while let Some((from, to)) = directories.pop() {
        create_directory(&to, directory_mode)?;
        for entry in fs::read_dir(from)? {
            let entry = entry?;
            let (kind, from, to) = (entry.file_type()?, entry.path(), to.join(entry.file_name()));
            if kind.is_dir() {
                directories.push((from, to));
            } else if kind.is_symlink() {
                symlink(fs::read_link(from)?, to)?;
            } else {
                file(&from, &to)?;
            }
        }
    }
    Ok(())
}
