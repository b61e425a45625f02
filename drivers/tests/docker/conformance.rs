//! What the agent relies on, asked of every driver.

use std::{
    io::{Read, Seek},
    sync::Arc,
};

use fnserver_drivers::{
    Container, ContainerSpec, DockerConfig, Driver, DriverError, Exit, PullFailure, VolumeId,
    VolumeMount,
    fake::{Fake, Program, Step},
};
use parking_lot::Mutex;

use crate::support::*;

/// What a container's program does.
#[derive(Clone, Copy)]
enum Does {
    Nothing,
    Exit(i64),
    RunOutOfMemory,
}

impl Does {
    /// The variable that makes the test function do it.
    fn setting(self) -> String {
        match self {
            Does::Nothing => "TEST_NEVER_LISTEN=1".to_owned(),
            Does::Exit(code) => format!("TEST_START_EXIT={code}"),
            Does::RunOutOfMemory => "TEST_START_ALLOCATE=200".to_owned(),
        }
    }
}

/// A driver, and a view of its engine that does not go through it.
trait Subject {
    /// A driver for a new run of the one installation.
    async fn start(&self) -> Arc<dyn Driver>;
    fn spec(&self, does: Does) -> ContainerSpec;
    fn exists(&self, name: &str) -> bool;
    fn memory_limit(&self, name: &str) -> u64;
}

struct OnDocker(DockerConfig, Mutex<Vec<Finally>>);

impl Subject for OnDocker {
    async fn start(&self) -> Arc<dyn Driver> {
        Arc::new(
            connect(DockerConfig {
                run: unique(),
                ..self.0.clone()
            })
            .await,
        )
    }

    fn spec(&self, does: Does) -> ContainerSpec {
        let spec = spec(&TEST_IMAGE, &[&does.setting()]);
        self.1.lock().push(finally(&["rm", "--force", &spec.name]));
        spec
    }

    fn exists(&self, name: &str) -> bool {
        exists(name)
    }

    fn memory_limit(&self, name: &str) -> u64 {
        inspect(name)["HostConfig"]["Memory"].as_u64().unwrap()
    }
}

#[cfg(feature = "kubernetes")]
impl Subject for crate::cluster::Installation {
    async fn start(&self) -> Arc<dyn Driver> {
        Arc::new(self.connect().await)
    }

    fn spec(&self, does: Does) -> ContainerSpec {
        spec(&crate::cluster::test_image(), &[&does.setting()])
    }

    fn exists(&self, name: &str) -> bool {
        crate::cluster::pod(name).is_some()
    }

    fn memory_limit(&self, name: &str) -> u64 {
        let pod = crate::cluster::pod(name).unwrap();
        let limit = &pod["spec"]["containers"][0]["resources"]["limits"]["memory"];
        limit.as_str().unwrap().parse().unwrap()
    }
}

#[derive(Default)]
struct OnFake(Mutex<Fake>);

impl Subject for OnFake {
    async fn start(&self) -> Arc<dyn Driver> {
        let mut fake = self.0.lock();
        *fake = fake.next_run();
        Arc::new(fake.clone())
    }

    fn spec(&self, does: Does) -> ContainerSpec {
        let step = match does {
            Does::Nothing => Step::Hang,
            Does::Exit(code) => Step::Exit(code),
            Does::RunOutOfMemory => Step::RunOutOfMemory,
        };
        let image = unique();
        self.0
            .lock()
            .add_image(&image, Program::starting_with([step]));
        spec(&image, &[])
    }

    fn exists(&self, name: &str) -> bool {
        self.0
            .lock()
            .containers()
            .iter()
            .any(|seen| seen.spec.name == name)
    }

    fn memory_limit(&self, name: &str) -> u64 {
        let mut all = self.0.lock().containers().into_iter();
        all.find(|seen| seen.spec.name == name)
            .unwrap()
            .spec
            .memory_bytes
    }
}

macro_rules! on_every_driver {
    ($($case:ident),* $(,)?) => {$(
        mod $case {
            use super::*;

            #[tokio::test]
            async fn docker() {
                soon(super::$case(OnDocker(config(), Mutex::default()))).await;
            }

            #[cfg(feature = "kubernetes")]
            #[tokio::test]
            #[ignore = "needs the cluster of `make test-kubernetes`"]
            async fn kubernetes() {
                soon(super::$case(crate::cluster::Installation::new())).await;
            }

            #[tokio::test]
            async fn fake() {
                soon(super::$case(OnFake::default())).await;
            }
        }
    )*};
}

on_every_driver!(
    an_image_is_found_by_name_and_by_id_or_said_to_be_absent,
    an_exit_tells_its_code_and_whether_memory_ran_out,
    a_container_is_measured_resized_thawed_and_removed_while_frozen,
    a_removal_does_not_overtake_the_launch,
    a_sweep_takes_earlier_runs_frozen_or_not_and_spares_this_one,
    a_volume_keeps_what_was_imported_last_and_cannot_go_while_mounted,
);

async fn running(driver: &dyn Driver, spec: &ContainerSpec) -> Arc<dyn Container> {
    let container = driver.launch(spec.clone());
    container.started().await.unwrap();
    container
}

async fn an_image_is_found_by_name_and_by_id_or_said_to_be_absent(subject: impl Subject) {
    let (driver, spec) = (subject.start().await, subject.spec(Does::Nothing));
    driver.ping().await.unwrap();
    let image = driver.inspect_image(&spec.image_id).await.unwrap().unwrap();
    assert_eq!(image.argv, ["/function"]);
    assert_eq!(driver.inspect_image(&image.id).await, Ok(Some(image)));

    let empty = driver.empty_image().await.unwrap();
    assert!(empty.argv.is_empty());
    assert_eq!(driver.empty_image().await, Ok(empty));

    let absent = unique();
    assert_eq!(driver.inspect_image(&absent).await, Ok(None));
    let container = driver.launch(ContainerSpec {
        image_id: absent.clone(),
        ..spec
    });
    assert_eq!(
        container.started().await,
        Err(DriverError::NoSuchImage(absent))
    );
    container.remove().await;
    let pulled = driver.pull_image("Not An Image").await;
    assert!(
        matches!(
            pulled,
            Err(DriverError::Pull {
                kind: PullFailure::InvalidName,
                ..
            })
        ),
        "{pulled:?}"
    );
}

async fn an_exit_tells_its_code_and_whether_memory_ran_out(subject: impl Subject) {
    let driver = subject.start().await;
    for (does, code, out_of_memory) in [
        (Does::Exit(0), 0, false),
        (Does::Exit(137), 137, false),
        (Does::RunOutOfMemory, 137, true),
    ] {
        let spec = subject.spec(does);
        let container = running(&*driver, &spec).await;
        assert_eq!(
            container.wait().await,
            Exit {
                code: Some(code),
                out_of_memory
            }
        );
        assert!(subject.exists(&spec.name), "only a removal removes it");
        container.remove().await;
    }
}

async fn a_container_is_measured_resized_thawed_and_removed_while_frozen(subject: impl Subject) {
    let (driver, spec) = (subject.start().await, subject.spec(Does::Nothing));
    let container = running(&*driver, &spec).await;
    assert!(
        container
            .usage()
            .cpu_time
            .is_some_and(|time| !time.is_zero())
    );
    container.resize(allowance(64 * MIB, 0)).await.unwrap();
    assert_eq!(subject.memory_limit(&spec.name), 64 * MIB);
    for frozen in [true, false, true] {
        container.set_frozen(frozen).await.unwrap();
    }
    let (exit, ()) = tokio::join!(container.wait(), container.remove());
    assert!(!exit.out_of_memory);
    assert!(!subject.exists(&spec.name));
    container.remove().await;
}

async fn a_removal_does_not_overtake_the_launch(subject: impl Subject) {
    let (driver, spec) = (subject.start().await, subject.spec(Does::Nothing));
    let container = driver.launch(spec.clone());
    container.remove().await;
    let _ = container.started().await;
    assert!(!subject.exists(&spec.name));
}

async fn a_sweep_takes_earlier_runs_frozen_or_not_and_spares_this_one(subject: impl Subject) {
    let specs = [Does::Nothing, Does::Exit(0), Does::Nothing].map(|does| subject.spec(does));
    let crashed = subject.start().await;
    running(&*crashed, &specs[0])
        .await
        .set_frozen(true)
        .await
        .unwrap();
    running(&*crashed, &specs[1]).await.wait().await;
    let driver = subject.start().await;
    running(&*driver, &specs[2]).await;

    assert_eq!(driver.sweep().await, Ok(2));
    assert_eq!(
        specs.map(|spec| subject.exists(&spec.name)),
        [false, false, true]
    );
}

async fn a_volume_keeps_what_was_imported_last_and_cannot_go_while_mounted(subject: impl Subject) {
    let driver = subject.start().await;
    let volume = VolumeId {
        tenant: unique(),
        name: "data".into(),
    };
    assert_eq!(driver.create_volume(&volume).await, Ok(true));
    assert_eq!(driver.create_volume(&volume).await, Ok(false));
    for name in ["volume/old", "volume/new"] {
        let mut archive = tar::Builder::new(tempfile::tempfile().unwrap());
        let mut header = tar::Header::new_gnu();
        header.set_size(4);
        header.set_mode(0o640);
        header.set_uid(1000);
        header.set_gid(1000);
        let appended = archive.append_data(&mut header, name, &b"rows"[..]);
        let archive = appended.and(archive.into_inner()).unwrap();
        driver.import_volume(&volume, archive.into()).await.unwrap();
    }

    let mut spec = subject.spec(Does::Nothing);
    spec.volumes.push(VolumeMount {
        volume: volume.clone(),
        target: "/data".into(),
        read_only: false,
        seeded: false,
    });
    let container = running(&*driver, &spec).await;
    assert!(driver.remove_volume(&volume).await.is_err());
    container.remove().await;

    let mut exported = tempfile::tempfile().unwrap();
    let copy = exported.try_clone().unwrap();
    driver.export_volume(&volume, copy.into()).await.unwrap();
    exported.rewind().unwrap();
    let mut files = Vec::new();
    for entry in tar::Archive::new(exported).entries().unwrap() {
        let (mut entry, mut text) = (entry.unwrap(), String::new());
        entry.read_to_string(&mut text).unwrap();
        let (header, path) = (entry.header(), entry.path().unwrap());
        if header.entry_type().is_file() {
            let (owner, mode) = (header.uid().unwrap(), header.mode().unwrap() & 0o777);
            files.push(format!("{} {owner} {mode:o} {text}", path.display()));
        }
    }
    assert_eq!(files, ["volume/new 1000 640 rows"]);

    for _ in 0..2 {
        driver.remove_volume(&volume).await.unwrap();
    }
    assert_eq!(driver.create_volume(&volume).await, Ok(true));
    driver.remove_volume(&volume).await.unwrap();
}
