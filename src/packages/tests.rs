//! Archives and builds' outputs, good and bad, on a real directory.

use std::{
    fs,
    io::{Cursor, Write},
    os::unix::{
        fs::{MetadataExt, PermissionsExt, symlink},
        net::UnixListener,
    },
    path::Path,
    sync::Arc,
};

use flate2::{Compression, write::GzEncoder};
use futures_util::stream;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use tar::EntryType::{self, Char, Directory, Fifo, GNULongName, Link, Regular, Symlink};
use tempfile::TempDir;
use zip::{ZipWriter, write::SimpleFileOptions};

use super::{
    cache::{FileCache, PackageFiles},
    *,
};
use crate::model::{Id, PackageMetadata};

struct Bench {
    home: TempDir,
    cache: FileCache,
}

impl Bench {
    fn new() -> Self {
        let home = TempDir::new().unwrap();
        let inventory = Inventory::open(
            PackagesConfig {
                directory: home.path().join("packages"),
                limits: PackageLimits {
                    max_bytes: 50_000,
                    max_unpacked_bytes: 100_000,
                    max_files: 20,
                },
                fetch_timeout: Duration::MAX,
                grace_period: Duration::MAX,
                build_timeout: Duration::MAX,
                build_memory_bytes: 0,
                build_disk_bytes: None,
                max_concurrent_builds: 1,
            },
            None,
        );
        let cache = inventory.unwrap().cache;
        Self { home, cache }
    }

    async fn receive(&self, bytes: &[u8]) -> Result<Arc<PackageFiles>, Error> {
        let bytes = stream::iter([Ok::<_, Error>(bytes.to_vec().into())]);
        Ok(self
            .cache
            .receive(bytes, &PackageMetadata::default())
            .await?
            .files)
    }

    async fn unpacked(&self, bytes: &[u8], handler: &str) -> Vec<String> {
        let files = self.receive(bytes).await.unwrap();
        listing(&files.directory(handler).await.unwrap())
    }
}

/// The files and links under a directory, marked as by `ls -F`.
fn listing(directory: &Path) -> Vec<String> {
    let mut found = Vec::new();
    for entry in fs::read_dir(directory).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        let metadata = entry.metadata().unwrap();
        match metadata.permissions().mode() & 0o7777 {
            _ if metadata.is_dir() => {
                let inner = listing(&entry.path()).into_iter();
                found.extend(inner.map(|inner| format!("{name}/{inner}")));
            }
            _ if metadata.is_symlink() => found.push(format!("{name}@")),
            0o755 => found.push(format!("{name}*")),
            0o644 => found.push(name),
            mode => found.push(format!("{name} {mode:o}")),
        }
    }
    found.sort();
    found
}

/// Each entry has a file's text or a link's target. Names are written unchecked.
fn tar(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for &(kind, name, text) in entries {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(kind);
        header.set_mode(if name.ends_with("run") { 0o4700 } else { 0o600 });
        let data = match kind {
            Symlink | Link => header.set_link_name_literal(text).map(|()| "").unwrap(),
            _ => text,
        };
        header.set_size(data.len() as u64);
        header.set_cksum();
        archive.append(&header, data.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zip(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for &(kind, name, text) in entries {
        let mode = if name.ends_with("run") { 0o700 } else { 0o600 };
        let options = SimpleFileOptions::default().unix_permissions(mode);
        match kind {
            Directory => archive.add_directory(name, options).unwrap(),
            Symlink => archive.add_symlink(name, text, options).unwrap(),
            _ => {
                archive.start_file(name, options).unwrap();
                archive.write_all(text.as_bytes()).unwrap();
            }
        }
    }
    archive.finish().unwrap().into_inner()
}

const PROJECT: &[(EntryType, &str, &str)] = &[
    (Directory, "./app/", ""),
    (Regular, "app/func.py", "code"),
    (Regular, "app\\lib\\é.py", "code"),
    (Regular, "app/run", "code"),
    (Regular, "app/script", "#!/bin/sh"),
    (Symlink, "app/bin/tool", "../run"),
    (Regular, "__MACOSX/app/._func.py", "junk"),
    (Regular, "._app", "junk"),
    (Regular, ".DS_Store", "junk"),
];

#[tokio::test]
async fn archives_as_people_make_them_unpack_alike() {
    let (bench, plain) = (Bench::new(), tar(PROJECT));
    let padded = [gzip(&plain), vec![0; 999]].concat();
    let in_members = [gzip(&plain[..1536]), gzip(&plain[1536..])].concat();
    for archive in [zip(PROJECT), gzip(&plain), padded, in_members, plain] {
        assert_eq!(
            bench.unpacked(&archive, "func.handler").await,
            ["bin/tool@", "func.py", "lib/é.py", "run*", "script*"]
        );
    }
    let linked = tar(&[(Regular, "a", "code"), (Link, "b", "./a")]);
    assert_eq!(bench.unpacked(&linked, "").await, ["a", "b"]);
    assert_eq!(bench.unpacked(b"one file", "").await, ["func*"]);
}

#[tokio::test]
async fn the_only_folder_stays_when_the_handler_goes_through_it() {
    let bench = Bench::new();
    for (file, handler, seen) in [
        ("shop/orders.py", "orders.run", "orders.py"),
        ("shop/orders.py", "shop.orders.run", "shop/orders.py"),
        ("shop/orders.py", "shopping.run", "orders.py"),
        ("shop/shop.py", "shop.run", "shop.py"),
        ("bin/tool", "bin/tool", "bin/tool"),
    ] {
        let archive = zip(&[(Regular, file, "code")]);
        assert_eq!(bench.unpacked(&archive, handler).await, [seen], "{handler}");
    }
}

#[tokio::test]
async fn a_bad_archive_is_refused_by_its_cause_and_leaves_nothing() {
    let bench = Bench::new();
    let refused = async |bytes: &[u8], cause: &str| {
        let error = bench.receive(bytes).await.err().expect(cause);
        assert!(
            matches!(error, Error::Refused(Refusal::Invalid(_))),
            "{error}"
        );
        assert!(error.to_string().contains(cause), "{cause}: {error}");
        assert_eq!(listing(bench.home.path()), [""; 0], "{cause}");
    };
    let (file, large) = ((Regular, "f", "code"), "0".repeat(60_000));
    let deep = "d/".repeat(30) + "f";
    let in_both: &[(&[_], _)] = &[
        (&[(Regular, "../f", "")], "leaves the package"),
        (&[(Regular, "a\\..\\..\\f", "")], "leaves the package"),
        (&[(Regular, "/f", "")], "leaves the package"),
        (&[(Regular, "C:\\f", "")], "leaves the package"),
        (&[file, (Symlink, "l", "/f")], "may leave"),
        (&[file, (Symlink, "a/l", "../../f")], "may leave"),
        (
            &[file, (Symlink, "a", "."), (Symlink, "l", "a/..")],
            "may leave",
        ),
        (&[(Regular, "a/f", ""), (Symlink, "a/l", "..")], "may leave"),
        (&[(Symlink, "l", "."), (Regular, "l/f", "")], "is inside"),
        (&[(Symlink, "l", "f"), (Regular, "./l", "")], "twice"),
        (&[(Regular, "a/f", ""), (Symlink, "a", ".")], "twice"),
        (&[file, (Regular, "./f", "")], "twice"),
        (&[(Directory, "a/", "")], "no files"),
        (&[(Regular, &deep, "")], "more than 20 files"),
        (
            &[(Regular, "a", &large), (Regular, "._b", &large)],
            "unpacks to more",
        ),
    ];
    for (entries, cause) in in_both {
        refused(&zip(entries), cause).await;
        refused(&gzip(&tar(entries)), cause).await;
    }
    let long_name = "n".repeat(2 << 20);
    let in_tar: &[(&[_], _)] = &[
        (&[(Char, "c", "")], "not a file"),
        (&[(Fifo, "p", "")], "not a file"),
        (&[(Link, "h", "../f")], "leaves the package"),
        (&[(Symlink, "l", "f"), (Link, "h", "l")], "earlier file"),
        (
            &[(Regular, "a", &large), (Link, "b", "a")],
            "unpacks to more",
        ),
        (&[(GNULongName, "n", &long_name[..300]), file], "too long"),
        (
            &[(GNULongName, "n", &long_name), file],
            "header is too large",
        ),
    ];
    for (entries, cause) in in_tar {
        refused(&gzip(&tar(entries)), cause).await;
    }
    for whole in [zip(PROJECT), gzip(&tar(PROJECT))] {
        refused(&whole[..whole.len() / 2], "corrupt").await;
        refused(&whole[..whole.len() - 6], "corrupt").await;
    }
    refused(&tar(PROJECT)[..1536], "cut short").await;
    refused(&gzip(b"no tar"), "corrupt").await;
    refused(large.as_bytes(), "larger than 50000 bytes").await;
    refused(b"", "empty").await;
}

#[tokio::test]
async fn a_mangled_archive_is_never_the_servers_fault() {
    let (bench, mut random) = (Bench::new(), StdRng::seed_from_u64(6));
    for whole in [zip(PROJECT), tar(PROJECT), gzip(&tar(PROJECT))] {
        for _ in 0..60 {
            let mut bytes = whole.clone();
            for _ in 0..3 {
                bytes[random.random_range(0..whole.len())] = random.random();
            }
            if let Err(error) = bench.receive(&bytes).await {
                assert!(
                    matches!(error, Error::Refused(Refusal::Invalid(_))),
                    "{error}"
                );
            }
        }
    }
    bench.cache.sweep().unwrap();
    assert_eq!(listing(bench.home.path()), [""; 0]);
}

#[tokio::test]
async fn a_builds_output_is_checked_like_an_archive() {
    let (bench, work) = (Bench::new(), TempDir::new().unwrap());
    let (output, odd) = (work.path().join("output"), work.path().join("output/odd"));
    let refusal = || {
        output::keep(&bench.cache, &output)
            .err()
            .unwrap()
            .to_string()
    };
    assert!(refusal().contains("$DEPLOY_PKG"));
    symlink(bench.home.path(), &output).unwrap();
    assert!(refusal().contains("$DEPLOY_PKG"));
    fs::remove_file(&output).unwrap();

    let long = "n".repeat(150);
    fs::create_dir_all(output.join("lib")).unwrap();
    assert!(refusal().contains("no files"));
    fs::write(output.join("lib").join(&long), "code").unwrap();
    symlink(bench.home.path(), &odd).unwrap();
    assert!(refusal().contains("may leave"));
    fs::remove_file(&odd).unwrap();
    drop(UnixListener::bind(&odd).unwrap());
    assert!(refusal().contains("not a file"));
    fs::remove_file(&odd).unwrap();
    fs::File::create(&odd).unwrap().set_len(1 << 32).unwrap();
    assert!(refusal().contains("unpacks to more"));
    fs::remove_file(&odd).unwrap();
    assert_eq!(listing(bench.home.path()), [""; 0]);

    symlink(format!("lib/{long}"), &odd).unwrap();
    let files = output::keep(&bench.cache, &output).unwrap();
    let directory = files.directory("").await.unwrap();
    assert_eq!(listing(&directory), [&format!("lib/{long}"), "odd@"]);
    assert_eq!(fs::read(directory.join("odd")).unwrap(), b"code");
}

#[tokio::test]
async fn files_last_while_held_and_unpack_again_from_a_sound_archive() {
    let bench = Bench::new();
    let files = bench.receive(b"kept").await.unwrap();
    drop(bench.receive(b"dropped").await.unwrap());
    bench.cache.sweep().unwrap();
    assert_eq!(listing(bench.home.path()).len(), 3);

    let tree = files.clone().directory("").await.unwrap();
    fs::remove_dir_all(&tree).unwrap();
    files.clone().directory("").await.unwrap();
    assert_eq!(fs::read(tree.join("func")).unwrap(), b"kept");

    fs::remove_dir_all(&tree).unwrap();
    let archives = bench.cache.config().directory.join("archives");
    fs::write(archives.join(&files.content().sha256), "rot").unwrap();
    let error = files.clone().directory("").await.unwrap_err();
    assert!(error.to_string().contains("damaged"), "{error}");
    bench.receive(b"kept").await.unwrap();
    assert_eq!(files.directory("").await.unwrap(), tree);
}

#[tokio::test]
async fn a_tree_that_was_changed_in_any_way_is_unpacked_again() {
    let bench = Bench::new();
    let files = bench.receive(&zip(PROJECT)).await.unwrap();
    let tree = files.clone().directory("").await.unwrap();
    let (whole, root) = (listing(&tree), &bench.cache.config().directory);
    let (file, link) = (tree.join("func.py"), tree.join("bin/tool"));
    let changes: [&dyn Fn() -> io::Result<()>; 9] = [
        &|| fs::remove_file(&file),
        &|| fs::remove_file(&link),
        &|| fs::write(&file, ""),
        &|| {
            fs::write(&file, "edit")?;
            fs::File::open(&file)?.set_modified(std::time::UNIX_EPOCH)
        },
        &|| fs::set_permissions(&file, fs::Permissions::from_mode(0o600)),
        &|| fs::write(tree.join("lib/extra"), "code"),
        &|| fs::remove_dir_all(tree.join("lib")),
        &|| fs::remove_dir_all(root.join("unpacked")),
        &|| fs::remove_dir_all(root.join("scratch")).and(fs::remove_file(&file)),
    ];
    for (number, change) in changes.iter().enumerate() {
        change().unwrap();
        assert_eq!(files.clone().directory("").await.unwrap(), tree);
        assert_eq!(listing(&tree), whole, "change {number}");
        assert_eq!(fs::read(&file).unwrap(), b"code", "change {number}");
    }

    // A container's link to a file is no change.
    let linked = bench.home.path().join("linked");
    fs::hard_link(&file, &linked).unwrap();
    files.directory("").await.unwrap();
    assert_eq!(linked.metadata().unwrap().nlink(), 2);
}

#[tokio::test]
async fn nothing_is_stored_once_the_data_directory_is_gone() {
    let bench = Bench::new();
    fs::remove_dir_all(&bench.cache.config().directory).unwrap();
    assert!(bench.receive(b"code").await.unwrap().is_stored());
    fs::remove_dir_all(bench.home.path()).unwrap();
    let error = bench.receive(b"code").await.err().unwrap();
    assert!(matches!(error, Error::Unavailable(_)), "{error}");
    assert!(!bench.home.path().exists());
}

#[tokio::test]
async fn an_archive_goes_only_once_every_claim_on_it_is_known_to_be_released() {
    let bench = Bench::new();
    let archives = bench.cache.archives();
    let store = async || bench.receive(b"code").await.unwrap().content().clone();
    let sum = store().await.sha256;
    let survives = || {
        bench.cache.sweep().unwrap();
        archives.contains(&sum)
    };
    let (one, other) = (Id::generate(), Id::generate());
    archives.claim(&sum, one).unwrap();
    archives.claim(&sum, other).unwrap();
    archives.release(&sum, one).unwrap();
    assert!(survives());
    archives.release(&sum, other).unwrap();
    assert!(!survives());

    // As a backup restores it, with no claims: it may be any database's.
    store().await;
    fs::remove_dir_all(bench.cache.config().directory.join("claims")).unwrap();
    assert!(survives());
    store().await;
    archives.claim(&sum, one).unwrap();
    archives.release(&sum, one).unwrap();
    assert!(survives());
}
