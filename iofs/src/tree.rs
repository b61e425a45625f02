//! Deletes a tree that a function built.
//!
//! `std::fs::remove_dir_all` stops at a read-only folder, and needs a stack frame and a
//! descriptor for each level. This walk holds one directory open at a time.

use std::{
    ffi::{CString, OsStr},
    fs::{self, Permissions},
    io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::{ffi::OsStrExt, fs::PermissionsExt},
    },
    path::{Path, PathBuf},
};

use nix::{
    NixPath,
    dir::Dir,
    errno::Errno,
    fcntl::{AT_FDCWD, OFlag, openat},
    sys::stat::{Mode, fstat},
    unistd::{UnlinkatFlags, unlinkat},
};

/// A directory on the way from the top to the one that is open.
struct Level {
    inode: nix::libc::ino_t,
    /// Those not yet deleted. The walk is inside the last, if it is inside any.
    subdirectories: Vec<CString>,
}

/// Deletes a directory and all below it, following no link. A missing one is no error.
pub(crate) fn remove(path: &Path) -> io::Result<()> {
    let top = match open_directory(AT_FDCWD, path) {
        Err(Errno::ENOENT) => return Ok(()),
        opened => opened?,
    };
    empty(top)?;
    Ok(unless_gone(unlinkat(
        AT_FDCWD,
        path,
        UnlinkatFlags::RemoveDir,
    ))?)
}

fn empty(mut directory: OwnedFd) -> io::Result<()> {
    let mut above = Vec::new();
    let mut level = delete_files(&directory)?;
    loop {
        if let Some(name) = level.subdirectories.last() {
            directory = open_directory(&directory, name.as_c_str())?;
            above.push(std::mem::replace(&mut level, delete_files(&directory)?));
            continue;
        }
        let Some(parent) = above.pop() else {
            return Ok(());
        };
        level = parent;
        directory = open_directory(&directory, "..")?;
        if fstat(&directory)?.st_ino != level.inode {
            return Err(io::Error::other(
                "a folder moved while it was being deleted",
            ));
        }
        if let Some(name) = level.subdirectories.pop() {
            unless_gone(unlinkat(
                &directory,
                name.as_c_str(),
                UnlinkatFlags::RemoveDir,
            ))?;
        }
    }
}

/// Deletes all in one directory but the subdirectories that have something in them.
fn delete_files(directory: &OwnedFd) -> io::Result<Level> {
    let status = fstat(directory)?;
    if status.st_mode & 0o700 != 0o700 {
        // Only the owner may. For anyone else, the steps below say what is denied.
        let _ = fs::set_permissions(path_of(directory), Permissions::from_mode(0o700));
    }
    let flags = OFlag::O_RDONLY | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
    let mut subdirectories = Vec::new();
    for entry in Dir::openat(directory, ".", flags, Mode::empty())? {
        let entry = entry?;
        let name = entry.file_name();
        if name == c"." || name == c".." {
            continue;
        }
        let deleted = match unlinkat(directory, name, UnlinkatFlags::NoRemoveDir) {
            Err(Errno::EISDIR) => unlinkat(directory, name, UnlinkatFlags::RemoveDir),
            deleted => deleted,
        };
        match deleted {
            Err(Errno::ENOTEMPTY | Errno::EEXIST) => subdirectories.push(name.to_owned()),
            deleted => unless_gone(deleted)?,
        }
    }
    Ok(Level {
        inode: status.st_ino,
        subdirectories,
    })
}

fn unless_gone(outcome: nix::Result<()>) -> nix::Result<()> {
    match outcome {
        Err(Errno::ENOENT) => Ok(()),
        other => other,
    }
}

pub(crate) fn open_directory(
    parent: impl std::os::fd::AsFd,
    name: &(impl NixPath + ?Sized),
) -> nix::Result<OwnedFd> {
    let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    openat(parent, name, flags, Mode::empty())
}

/// A path to the very file that is open, whatever has become of its name.
pub(crate) fn path_of(file: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

pub(crate) fn is_bare_name(name: &OsStr) -> bool {
    let name = name.as_bytes();
    !matches!(name, b"" | b"." | b"..") && !name.contains(&b'/')
}
