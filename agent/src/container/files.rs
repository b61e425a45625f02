//! Putting trees of files where a container's user can reach them. Links are copied, never followed.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
    path::Path,
};

use tokio::task::spawn_blocking;

use crate::StartError;

const SELINUX_LABEL: &str = "security.selinux";

/// Runs work on a container's directory on a thread that may block.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, StartError> {
    spawn_blocking(work)
        .await
        .map_err(io::Error::from)
        .flatten()
        .map_err(StartError::directory)
}

/// Makes a directory with exactly this mode, whatever the umask.
pub fn create_directory(path: &Path, mode: u32) -> io::Result<()> {
    fs::create_dir(path)?;
    fs::set_permissions(path, Permissions::from_mode(mode))
}

/// Writes a file that any user may read, and none may change.
pub fn write_for_all(path: &Path, text: &str) -> io::Result<()> {
    fs::write(path, text)?;
    fs::set_permissions(path, Permissions::from_mode(0o444))
}

pub fn link_or_copy(from: &Path, to: &Path) -> io::Result<()> {
    fs::hard_link(from, to).or_else(|_| fs::copy(from, to).map(drop))
}

/// For a read-only mount: the files are shared with the original where the filesystem allows.
/// Returns how many entries there were.
pub fn link_tree(from: &Path, to: &Path) -> io::Result<usize> {
    share_tree(from, to, SELINUX_LABEL)
}

/// Whether a container that may read the one may also read the other.
pub fn have_one_label(one: &Path, other: &Path) -> bool {
    label_of(one, SELINUX_LABEL) == label_of(other, SELINUX_LABEL)
}

fn label_of(path: &Path, label: &str) -> Option<Vec<u8>> {
    xattr::get(path, label).ok().flatten()
}

/// Moves into `upper` each entry of `lower` that it lacks. It goes deeper only into directories that
/// both have, so it takes no time for each file.
pub fn move_under(lower: &Path, upper: &Path) -> io::Result<()> {
    for entry in fs::read_dir(lower)?.collect::<io::Result<Vec<_>>>()? {
        let upper = upper.join(entry.file_name());
        match upper.symlink_metadata() {
            Err(_) => fs::rename(entry.path(), upper)?,
            Ok(own) if own.is_dir() && entry.file_type()?.is_dir() => {
                move_under(&entry.path(), &upper)?;
            }
            Ok(_) => {}
        }
    }
    Ok(())
}

/// What a tree that is being changed takes of the disk, as far as it can be read.
pub fn disk_usage(root: &Path) -> u64 {
    /// So that empty files count too.
    const LEAST_BYTES: u64 = 512;
    let (mut total, mut directories) = (0, vec![root.to_owned()]);
    while let Some(directory) = directories.pop() {
        for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
            let Ok(found) = entry.metadata() else {
                continue;
            };
            let sharers = if found.is_dir() { 1 } else { found.nlink() };
            total += (found.blocks() * 512 / sharers.max(1)).max(LEAST_BYTES);
            directories.extend(found.is_dir().then(|| entry.path()));
        }
    }
    total
}

/// The engine labels a mount for its container only as that starts. A copy that is made later
/// inherits the label, but a link keeps the original's, which the container may not read.
fn share_tree(from: &Path, to: &Path, label: &str) -> io::Result<usize> {
    match label_of(from, label) == to.parent().and_then(|parent| label_of(parent, label)) {
        true => reproduce(from, to, 0o755, link_or_copy),
        false => reproduce(from, to, 0o755, |from, to| fs::copy(from, to).map(drop)),
    }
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
    .map(drop)
}

fn reproduce(
    from: &Path,
    to: &Path,
    directory_mode: u32,
    file: impl Fn(&Path, &Path) -> io::Result<()>,
) -> io::Result<usize> {
    let (mut count, mut directories) = (0, vec![(from.to_owned(), to.to_owned())]);
    while let Some((from, to)) = directories.pop() {
        create_directory(&to, directory_mode)?;
        for entry in fs::read_dir(from)? {
            let entry = entry?;
            count += 1;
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
    Ok(count)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lower_tree_shows_wherever_the_upper_has_nothing() {
        let home = tempfile::tempdir().unwrap();
        for name in [
            "lower/only/a",
            "lower/both/b",
            "lower/same",
            "upper/both/c",
            "upper/same",
        ] {
            let path = home.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, name).unwrap();
        }
        let (lower, upper) = (home.path().join("lower"), home.path().join("upper"));

        move_under(&lower, &upper).unwrap();

        let seen = ["only/a", "both/b", "both/c", "same"];
        let seen = seen.map(|name| fs::read_to_string(upper.join(name)).unwrap());
        assert_eq!(
            seen,
            ["lower/only/a", "lower/both/b", "upper/both/c", "upper/same"]
        );
    }

    #[test]
    fn files_are_linked_only_into_a_directory_with_their_own_label() {
        // Beside the test's program, since a tmpfs may have no attributes for users.
        let program = std::env::current_exe().unwrap();
        let home = tempfile::tempdir_in(program.parent().unwrap()).unwrap();
        let (package, mount) = (home.path().join("package"), home.path().join("mount"));
        fs::create_dir(&package).unwrap();
        fs::create_dir(&mount).unwrap();
        fs::write(package.join("file"), "code").unwrap();
        let is_linked = |name: &str| {
            share_tree(&package, &mount.join(name), "user.label").unwrap();
            let shared = mount.join(name).join("file");
            assert_eq!(fs::read(&shared).unwrap(), b"code");
            fs::metadata(shared).unwrap().nlink() > 1
        };

        assert!(is_linked("unlabelled"));
        xattr::set(&package, "user.label", b"var_lib_t").unwrap();
        xattr::set(&mount, "user.label", b"container_file_t").unwrap();
        assert!(!is_linked("relabelled"));
        xattr::set(&package, "user.label", b"container_file_t").unwrap();
        assert!(is_linked("alike"));
    }
}
