use std::{
    fs::{self, File, Permissions},
    io::ErrorKind,
    os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink},
    path::Path,
};

use fnserver_iofs::{Config, Error, Root, allows_programs};
use nix::{
    fcntl::{OFlag, openat},
    sys::stat::{Mode, mkdirat},
    unistd::{Uid, geteuid, setfsuid},
};

use crate::{config, new_root};

const NOBODY: u32 = 65534;

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().mode() & 0o7777
}

fn is_empty(path: &Path) -> bool {
    fs::read_dir(path).unwrap().next().is_none()
}

/// Runs `work` without root's power over files, whoever runs the tests.
fn as_ordinary_user(parent: &Path, work: impl FnOnce() + Send) {
    std::thread::scope(|scope| {
        scope.spawn(|| {
            if geteuid().is_root() {
                fs::set_permissions(parent, Permissions::from_mode(0o777)).unwrap();
                setfsuid(Uid::from_raw(NOBODY));
            }
            work();
        });
    });
}

#[test]
fn the_root_is_private_and_a_container_gets_what_it_needs() {
    let (parent, root) = new_root();
    let dir = root.create("a").unwrap();
    root.install("init", b"old").unwrap();
    let program = root.install("init", b"new").unwrap();

    assert_eq!(fs::read(&program).unwrap(), b"new");
    let modes = [root.path(), dir.socket_dir(), dir.control_dir(), &program].map(mode);
    assert_eq!(modes, [0o700, 0o777, 0o755, 0o555]);
    assert!(root.create("a").is_err());
    assert!(dir.socket_dir().exists());
    assert!(matches!(root.create("../b"), Err(Error::BadName(_))));

    root.close().unwrap();
    root.close().unwrap();
    assert!(is_empty(parent.path()));
}

#[test]
fn paths_are_translated_for_the_engine() {
    let parent = tempfile::tempdir().unwrap();
    let open = |docker_path: &str| {
        let docker_path = Some(docker_path.to_owned());
        Root::open(
            Config {
                docker_path,
                ..config(parent.path())
            },
            "one",
        )
    };
    assert!(open("/a:b").unwrap_err().to_string().contains("':'"));
    let root = open("/host/").unwrap();
    assert_eq!(root.engine_path(root.path()), "/host/fnserver-one");
    let dir = root.create("a").unwrap();
    assert_eq!(
        root.engine_path(dir.socket_dir()),
        "/host/fnserver-one/a/socket"
    );
}

#[test]
fn a_root_that_is_taken_linked_or_missing_is_refused() {
    let (parent, root) = new_root();
    let refusal = |path: &Path, id| Root::open(config(path), id).unwrap_err().to_string();
    assert!(refusal(parent.path(), "one").contains("in use"));
    assert!(root.path().exists());

    symlink(root.path(), parent.path().join("fnserver-two")).unwrap();
    assert!(refusal(parent.path(), "two").contains("is a link"));
    assert!(refusal(&parent.path().join("missing"), "one").contains("FN_IOFS_PATH"));

    // Only root can give a directory away.
    if geteuid().is_root() {
        let foreign = parent.path().join("fnserver-three");
        fs::create_dir(&foreign).unwrap();
        chown(&foreign, Some(NOBODY), None).unwrap();
        assert!(refusal(parent.path(), "three").contains("another user"));
    }
}

#[test]
fn the_next_run_finds_what_was_left_and_a_failed_start_leaves_nothing() {
    let (parent, root) = new_root();
    let old = root.create("old").unwrap();
    drop(root);

    let root = Root::open(config(parent.path()), "one").unwrap();
    root.install("init", b"").unwrap();
    let new = root.create("new").unwrap();
    let leftovers = root.leftovers().unwrap();
    assert_eq!(
        Vec::from_iter(leftovers.iter().map(|dir| dir.path())),
        [old.path()]
    );
    leftovers[0].remove().unwrap();
    assert!(root.leftovers().unwrap().is_empty());

    new.remove().unwrap();
    drop(root);
    assert!(is_empty(parent.path()));
}

#[test]
fn removal_follows_no_link_and_gets_through_locked_and_deep_folders() {
    let (_parent, root) = new_root();
    let outside = tempfile::tempdir().unwrap();
    fs::write(outside.path().join("keep"), "").unwrap();
    let dir = root.create("a").unwrap();
    fs::set_permissions(dir.path(), Permissions::from_mode(0o777)).unwrap();

    as_ordinary_user(root.path(), || {
        symlink(outside.path(), dir.socket_dir().join("link")).unwrap();
        for (name, mode) in [("read-only", 0o500), ("closed", 0)] {
            let folder = dir.socket_dir().join(name);
            fs::create_dir_all(folder.join("inner")).unwrap();
            fs::write(folder.join("inner/file"), "").unwrap();
            fs::set_permissions(folder, Permissions::from_mode(mode)).unwrap();
        }
        // Past both PATH_MAX and the usual limit on open files.
        let mut level = File::open(dir.socket_dir()).unwrap();
        for _ in 0..2500 {
            mkdirat(&level, "d", Mode::S_IRWXU).unwrap();
            level = openat(&level, "d", OFlag::O_RDONLY, Mode::empty())
                .unwrap()
                .into();
        }
        dir.remove().unwrap();
        dir.remove().unwrap();
    });
    assert!(!dir.path().exists());
    assert!(outside.path().join("keep").exists());

    // Only root can make another user's files.
    if geteuid().is_root() {
        let dir = root.create("b").unwrap();
        fs::create_dir_all(dir.socket_dir().join("foreign/inner")).unwrap();
        as_ordinary_user(root.path(), || {
            assert_eq!(
                dir.remove().unwrap_err().kind(),
                ErrorKind::PermissionDenied
            );
        });
    }
}

#[test]
fn a_tmpfs_is_mounted_for_root_and_backed_out_on_failure() {
    let parent = tempfile::tempdir().unwrap();
    let open = |options: &str| {
        let tmpfs_options = options.to_owned();
        Root::open(
            Config {
                tmpfs: true,
                tmpfs_options,
                ..config(parent.path())
            },
            "one",
        )
    };
    assert!(
        open("nonsense=1")
            .unwrap_err()
            .to_string()
            .contains("FN_IOFS_OPTS='nonsense=1'")
    );
    assert!(is_empty(parent.path()));
    if !geteuid().is_root() {
        assert!(open("").unwrap_err().to_string().contains("needs root"));
        return;
    }

    let root = open("size=64k").unwrap();
    let dir = root.create("a").unwrap();
    let full = fs::write(dir.socket_dir().join("big"), [0; 100_000]).unwrap_err();
    assert_eq!(full.kind(), ErrorKind::StorageFull);
    assert_eq!(mode(dir.socket_dir()), 0o777);
    assert!(!allows_programs(dir.socket_dir()));
    let refusal = Root::open(config(dir.socket_dir()), "two")
        .unwrap_err()
        .to_string();
    assert!(
        refusal.contains("noexec") && refusal.contains("FN_IOFS_PATH"),
        "{refusal}"
    );

    // A later run unmounts it, even with the setting off.
    drop(root);
    Root::open(config(parent.path()), "one")
        .unwrap()
        .close()
        .unwrap();
    assert!(is_empty(parent.path()));
}
