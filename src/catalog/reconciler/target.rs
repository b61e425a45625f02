//! One revision of a function, as the agent knows it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use agent::{
    Code, FissionFunction, FunctionSpec, HttpApp, Limits, Observer, Scaling, lambda::LambdaFunction,
};

use super::pulls::{OnPulled, PullObserver, PulledFor};
use crate::{
    catalog::{CatalogConfig, Tally},
    model::{App, DEFAULT_APP, Function, Id, Protocol, Revision, Sandbox},
    store::{OutputWriter, Store},
    syslog::Forwarder,
};

/// One revision of a function, ready to be called. It still works after an update or a delete.
pub struct Target {
    pub app_id: Id,
    pub fn_id: Id,
    pub revision: u32,
    pub function: agent::Function,
    /// Tells this registration with the agent from others of the same revision.
    pub(super) registration: Id,
    pub(super) basis: Basis,
}

/// What a target is made from.
pub(super) struct Basis {
    pub app: Arc<App>,
    pub function: Arc<Function>,
    pub revision: Arc<Revision>,
    /// The registration of its environment's pool.
    pub pool: Option<Id>,
    pub role: RevisionRole,
    pub other_node: Option<Id>,
    pub tally: Arc<Tally>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RevisionRole {
    /// Or a canary's stable revision. Keeps its standby and its minimum containers, and may sleep.
    Latest,
    /// An older revision that a trigger names. Keeps its standby, and may sleep.
    Pinned,
    /// Has containers only once it is called.
    History,
}

impl Target {
    pub fn tally(&self) -> &Arc<Tally> {
        &self.basis.tally
    }

    /// The node that has its app's volumes, and so runs it, unless that is this one.
    pub fn other_node(&self) -> Option<Id> {
        self.basis.other_node
    }

    pub fn is_private(&self) -> bool {
        self.basis.function.private
    }

    pub fn requires_key(&self) -> bool {
        self.basis.app.invoke_key.is_some()
    }

    /// Any key is accepted if the app requires none.
    pub fn accepts_key(&self, key: &[u8]) -> bool {
        let required = self.basis.app.invoke_key.as_ref();
        required.is_none_or(|required| required.accepts(key))
    }

    pub(super) fn new(basis: Basis, function: agent::Function, registration: Id) -> Arc<Self> {
        Arc::new(Self {
            app_id: basis.app.id,
            fn_id: basis.function.id,
            revision: basis.revision.number,
            function,
            registration,
            basis,
        })
    }
}

impl Basis {
    fn env(&self) -> BTreeMap<String, String> {
        let settings = &self.revision.settings;
        let own = [
            ("FN_APP_ID", self.app.id.to_string()),
            ("FN_FN_ID", self.function.id.to_string()),
            ("FN_APP_NAME", self.app.name.clone()),
            ("FN_FN_NAME", self.function.name.clone()),
            ("FN_MEMORY", settings.memory.to_string()),
            ("FN_TYPE", "sync".to_owned()),
        ];
        let mut env = BTreeMap::new();
        if settings.protocol == Protocol::Http {
            // Knative's, by which frameworks tell that they are deployed.
            let (name, number) = (&self.function.name, self.revision.number);
            env.insert("K_SERVICE".into(), name.clone());
            env.insert("K_CONFIGURATION".into(), name.clone());
            env.insert("K_REVISION".into(), format!("{name}-{number:05}"));
        }
        env.extend(self.app.config.values().clone());
        env.extend(settings.config.values().clone());
        env.extend(own.map(|(name, value)| (name.to_owned(), value)));
        if self.revision.code.package().is_some() {
            env.insert("FN_CONCURRENCY".into(), settings.concurrency.to_string());
            if settings.workers > 1 {
                env.insert("FN_PRELOAD".into(), settings.preload.to_string());
            }
        }
        env
    }

    fn secrets(&self) -> BTreeMap<String, String> {
        let mut secrets = self.app.secrets.expose().clone();
        secrets.extend(self.function.secrets.expose().clone());
        secrets
    }

    /// Standby and minimum containers.
    fn kept_ready(&self) -> (u32, u32) {
        let settings = &self.revision.settings;
        match self.role {
            _ if self.other_node.is_some() => (0, 0),
            RevisionRole::Latest => (settings.standby, settings.min_containers),
            RevisionRole::Pinned => (settings.standby, 0),
            RevisionRole::History => (0, 0),
        }
    }

    fn sleeps(&self) -> bool {
        self.revision.settings.sleep && self.role != RevisionRole::History
    }

    fn protocol(&self) -> agent::Protocol {
        let (app, name, settings) = (&self.app.name, &self.function.name, &self.revision.settings);
        match settings.protocol {
            Protocol::HttpStream => agent::Protocol::HttpStream,
            Protocol::Http => agent::Protocol::Http(HttpApp {
                port: u16::try_from(settings.port).ok().filter(|&port| port != 0),
                ready_path: Some(settings.ready_path.clone()).filter(|path| !path.is_empty()),
            }),
            Protocol::Lambda => agent::Protocol::Lambda(LambdaFunction {
                name: match app == DEFAULT_APP && !name.contains('.') {
                    true => name.clone(),
                    false => format!("{app}.{name}"),
                },
                version: self.revision.number,
            }),
            Protocol::Fission => agent::Protocol::Fission(FissionFunction {
                namespace: app.clone(),
                name: name.clone(),
                revision: self.revision.number,
            }),
        }
    }

    /// Whether containers made from `old`, of the same revision, serve for this too.
    pub fn can_reuse(&self, old: &Self) -> bool {
        let dropped_out = self.role == RevisionRole::History && old.role != RevisionRole::History;
        !dropped_out
            && self.other_node == old.other_node
            && self.pool == old.pool
            && self.kept_ready() == old.kept_ready()
            && self.sleeps() == old.sleeps()
            && self.app.syslog_url == old.app.syslog_url
            && (self.app.config == old.app.config || self.env() == old.env())
            && self.secrets() == old.secrets()
    }

    /// Whether the target runs just this, though its revision may never have been stored. `pulled`
    /// is the image that it has found since it was registered.
    pub fn is_served_by(&self, target: &Target, pulled: Option<&str>) -> bool {
        let (own, other) = (&self.revision, &target.basis.revision);
        let [own_code, other_code] = [own, other].map(|revision| {
            let mut code = revision.code.clone();
            code.pin(pulled);
            code
        });
        (own.number, own_code, &own.settings) == (other.number, other_code, &other.settings)
            && self.can_reuse(&target.basis)
    }

    pub fn spec(
        &self,
        code: Code,
        max_timeout: Duration,
        observer: Arc<dyn Observer>,
    ) -> FunctionSpec {
        let settings = &self.revision.settings;
        let seconds = |count: u32| Duration::from_secs(count.into());
        let nonzero = |count: u32| (count > 0).then_some(count);
        let (standby, min_containers) = self.kept_ready();
        let volumes = settings.volumes.iter().map(|mount| agent::Volume {
            name: mount.name.clone(),
            path: mount.path.clone(),
            read_only: mount.read_only,
        });
        FunctionSpec {
            id: self.function.id.to_string(),
            name: format!("{}/{}", self.app.name, self.function.name),
            tenant: self.app.id.to_string(),
            code,
            protocol: self.protocol(),
            command: settings.command.clone(),
            volumes: volumes.collect(),
            docker_sandbox: settings.sandbox == Sandbox::Docker,
            env: self.env(),
            secrets: self.secrets(),
            limits: Limits {
                memory_bytes: u64::from(settings.memory) << 20,
                millicpus: settings.cpus.into(),
                tmpfs_bytes: u64::from(settings.tmpfs_size) << 20,
            },
            // The ceiling may have been lowered since the revision was made.
            timeout: seconds(settings.timeout).min(max_timeout),
            init_timeout: nonzero(settings.init_timeout).map(seconds),
            stream_timeout: nonzero(settings.stream_timeout).map(seconds),
            stop_timeout: seconds(settings.stop_timeout),
            scaling: Scaling {
                standby,
                min_containers,
                max_containers: nonzero(settings.max_containers),
                workers: settings.workers,
                concurrency: settings.concurrency,
                idle_timeout: seconds(settings.idle_timeout),
                freeze: settings.freeze,
                sleep: self.sleeps(),
            },
            observer: Some(observer),
        }
    }
}

/// A target that a trial has registered.
pub struct Tried {
    pub target: Arc<Target>,
    pub(super) observer: Arc<TargetObserver>,
}

impl Tried {
    pub(super) fn serves(&self, basis: &Basis) -> bool {
        basis.is_served_by(&self.target, self.observer.pulls.image_id())
    }

    pub(super) fn take_over(self, basis: Basis) -> Arc<Target> {
        // There was no revision to pin when the agent said so.
        if let Some(id) = self.observer.pulls.image_id() {
            self.observer.image_resolved(id);
        }
        let Target {
            function,
            registration,
            ..
        } = &*self.target;
        Target::new(basis, function.clone(), *registration)
    }
}

pub(super) struct TargetObserver {
    forwarder: Forwarder,
    output: OutputWriter,
    pub pulls: PullObserver,
}

impl TargetObserver {
    pub fn new(basis: &Basis, store: &Store, config: CatalogConfig, on_pulled: OnPulled) -> Self {
        let (app, fn_id) = (&basis.app, basis.function.id);
        let syslog_url = app.syslog_url.as_deref();
        let image = basis.revision.code.image().unwrap_or_default();
        Self {
            forwarder: Forwarder::new(syslog_url, app.id, fn_id, config.debug_user_logs),
            output: store.output_writer(fn_id, basis.revision.number),
            pulls: PullObserver::new(PulledFor::Function(fn_id), image, on_pulled),
        }
    }
}

impl Observer for TargetObserver {
    fn output(&self, call_id: Option<&str>, bytes: &[u8]) {
        self.forwarder.output(call_id, bytes);
    }

    fn output_outside_calls(&self, bytes: &[u8]) {
        self.output.write(bytes);
    }

    fn image_resolved(&self, id: &str) {
        self.pulls.image_resolved(id);
    }
}
