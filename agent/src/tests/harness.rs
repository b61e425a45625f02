//! Starts an agent on the fake driver, and checks at the end that it has left nothing behind.

use std::{
    fs,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
pub use drivers::fake::{Fake, Fault, Operation, Program, Step};
use drivers::{DriverError, SandboxPolicy};
use futures_util::future::BoxFuture;
use http::Request;
use http_body_util::{BodyExt, Full};
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::time::timeout;
pub use tokio::time::{Instant, sleep};

use super::clock::run_paused;
use crate::{
    Agent, Call, CallEnd, CallError, Code, Config, Environment, EnvironmentSpec, FreezerKind,
    Function, FunctionSpec, ImageSpec, Intent, Limits, Package, PullPolicy, QueueConfig, Report,
    Scaling, StartError,
};

pub const MIB: u64 = 1 << 20;
pub const LIMITS: Limits = Limits {
    memory_bytes: 32 * MIB,
    millicpus: 0,
    tmpfs_bytes: 0,
};
pub const SCALING: Scaling = Scaling {
    standby: 0,
    min_containers: 0,
    max_containers: None,
    workers: 1,
    concurrency: 1,
    idle_timeout: secs(60),
    freeze: true,
    sleep: false,
};
/// On the paused clock. A test that is stuck fails at once, when the clock jumps here.
const LONGEST_TEST: Duration = secs(6 * 60 * 60);
const LONGEST_WAIT: Duration = secs(15 * 60);

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub fn disk_full() -> Fault {
    Fault::Fail(DriverError::Failed("no space left on device".into()))
}

/// The ways in which an engine lets an operation down.
pub fn engine_faults() -> [Fault; 3] {
    let away = DriverError::Unreachable("connection refused".into());
    [disk_full(), Fault::Fail(away), Fault::Stall]
}

/// What a test may change before its agent starts.
pub struct Setup {
    pub config: Config,
    pub fake: Fake,
}

pub struct Harness {
    pub agent: Agent,
    pub fake: Fake,
    /// The report of every call that was made with [`Self::recorder`], as they ended.
    pub reports: Arc<Mutex<Vec<Report>>>,
    /// The server's own directory.
    pub root: PathBuf,
    home: TempDir,
    names: AtomicUsize,
}

pub fn run(test: impl AsyncFnOnce(&Harness)) {
    run_with(|_| {}, test);
}

/// The node has room for eight containers of [`LIMITS`].
pub fn run_with(adjust: impl FnOnce(&mut Setup), test: impl AsyncFnOnce(&Harness)) {
    let config = Config {
        max_total_memory_bytes: Some(8 * LIMITS.memory_bytes),
        max_total_millicpus: Some(1000),
        queue: QueueConfig {
            max_waiting: 100,
            max_waiting_per_function: 100,
            timeout: secs(30),
            non_blocking: false,
        },
        predecessors_memory_bytes: None,
        max_descriptors: 1000,
        max_standby: 8,
        max_concurrent_starts: 4,
        freeze_after: Some(Duration::from_millis(50)),
        freezer: FreezerKind::Docker,
        pull_timeout: secs(600),
        init_timeout: secs(5),
        pull_policy: PullPolicy::IfMissing,
        allow_image_volumes: false,
        allow_docker_sandbox: false,
        max_reply_bytes: None,
        max_reply_header_bytes: 64 * 1024,
        max_log_bytes: 1 << 20,
        sandbox: SandboxPolicy::DEFAULT,
        status_image: None,
    };
    let mut setup = Setup {
        config,
        fake: Fake::default(),
    };
    adjust(&mut setup);
    run_paused(async {
        let whole = async {
            let home = tempfile::tempdir().unwrap();
            let config = iofs::Config {
                path: home.path().to_owned(),
                ..iofs::Config::default()
            };
            let root = iofs::Root::open(config, "test").unwrap();
            let harness = Harness {
                root: root.path().to_owned(),
                agent: Agent::start(setup.config, Arc::new(setup.fake.clone()), root)
                    .await
                    .unwrap(),
                fake: setup.fake,
                reports: Arc::default(),
                home,
                names: AtomicUsize::new(0),
            };
            test(&harness).await;
            harness.finish().await;
        };
        timeout(LONGEST_TEST, whole)
            .await
            .expect("the test is stuck");
    });
}

impl Harness {
    /// A local image that runs this program.
    pub fn image(&self, program: Program) -> ImageSpec {
        let reference = self.new_name("image");
        self.fake.add_image(&reference, program);
        ImageSpec {
            reference,
            ..ImageSpec::default()
        }
    }

    /// With a timeout of 30 s, [`LIMITS`] and [`SCALING`].
    pub fn spec(&self, program: Program) -> FunctionSpec {
        let name = self.new_name("function");
        FunctionSpec {
            id: name.clone(),
            scaling: SCALING,
            ..FunctionSpec::internal(&name, self.image(program), LIMITS, secs(30))
        }
    }

    pub fn function(&self, program: Program) -> Function {
        self.agent.register(self.spec(program))
    }

    pub fn environment(&self, runtime: Program, pool_size: u32) -> Environment {
        self.agent.register_environment(EnvironmentSpec {
            name: self.new_name("environment"),
            image: self.image(runtime),
            parking: crate::Parking::Runtime,
            limits: LIMITS,
            pool_size,
            termination_grace: None,
            observer: None,
        })
    }

    /// A function whose package is empty.
    pub fn spec_in(&self, environment: &Environment) -> FunctionSpec {
        let code = Code::Package {
            environment: environment.clone(),
            package: Arc::new(Folder(self.folder())),
            handler: "handler".into(),
        };
        FunctionSpec {
            code,
            ..self.spec(Program::default())
        }
    }

    /// A new, empty one.
    pub fn folder(&self) -> PathBuf {
        let path = self.home.path().join(self.new_name("folder"));
        fs::create_dir(&path).unwrap();
        path
    }

    pub fn recorder(&self) -> Recorder {
        Recorder(self.reports.clone())
    }

    /// Makes a call with an empty body, and reads its whole reply.
    pub async fn call(&self, function: &Function) -> Result<Bytes, CallError> {
        self.send(function, Request::default()).await
    }

    pub async fn send(
        &self,
        function: &Function,
        request: Request<Full<Bytes>>,
    ) -> Result<Bytes, CallError> {
        let call = Call {
            id: self.new_name("call").into(),
            intent: Intent::Invoke,
            request,
            end: self.recorder(),
        };
        let reply = function.call(call).await.map_err(|failure| failure.error)?;
        Ok(reply.into_body().collect().await?.to_bytes())
    }

    pub async fn until(&self, what: &str, holds: impl Fn() -> bool) {
        let began = Instant::now();
        while !holds() {
            assert!(began.elapsed() < LONGEST_WAIT, "waited in vain for {what}");
            sleep(Duration::from_millis(10).max(began.elapsed() / 100)).await;
        }
    }

    pub fn reserved_bytes(&self) -> u64 {
        self.agent.snapshot().used.memory_bytes
    }

    fn new_name(&self, kind: &str) -> String {
        format!("{kind}-{}", self.names.fetch_add(1, Relaxed))
    }

    /// The test has dropped its functions, so their containers must go without a shutdown.
    async fn finish(self) {
        self.fake.heal();
        self.until("every reservation to return", || self.reserved_bytes() == 0)
            .await;
        self.agent.shutdown(secs(120)).await;
        let left = self.fake.containers();
        assert!(left.is_empty(), "containers are left: {left:?}");
        assert!(!self.root.exists(), "the server's directory is left");
    }
}

pub struct Recorder(Arc<Mutex<Vec<Report>>>);

impl CallEnd for Recorder {
    async fn end(self, report: Report) -> Result<(), String> {
        self.0.lock().push(report);
        Ok(())
    }
}

struct Folder(PathBuf);

impl Package for Folder {
    fn directory(&self) -> BoxFuture<'_, Result<PathBuf, StartError>> {
        Box::pin(async { Ok(self.0.clone()) })
    }
}
