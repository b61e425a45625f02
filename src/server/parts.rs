//! Starts the store, the agent and the catalog. If one fails, those before it are stopped.

use std::{sync::Arc, time::Duration};

use agent::Agent;
use anyhow::Context;
use tokio_util::sync::CancellationToken;

use super::{engine, reload::OldNode};
use crate::{
    access::Access,
    catalog::{Catalog, CatalogConfig, SharedImages},
    follower::Follower,
    gateway::OtherNodes,
    images::ImageService,
    packages::{Inventory, PackageService},
    settings::Settings,
    spool::Spools,
    store::{Store, StoreConfig},
    volumes::VolumeService,
};

pub struct Parts {
    pub store: Store,
    pub agent: Agent,
    pub catalog: Catalog,
    pub access: Access,
    pub packages: PackageService,
    pub images: ImageService,
    pub volumes: VolumeService,
    pub watch: Arc<dyn drivers::Watch>,
    /// These two are there if the database is shared.
    pub follower: Option<Arc<Follower>>,
    pub other_nodes: Option<Arc<OtherNodes>>,
}

impl Parts {
    /// Gives `None`, with nothing left running, if `stop` is cancelled meanwhile.
    pub async fn start(
        settings: &Settings,
        old_node: Option<OldNode>,
        port: u16,
        is_tls: bool,
        stop: &CancellationToken,
    ) -> anyhow::Result<Option<Self>> {
        let mut config = StoreConfig {
            has_predecessor: old_node.is_some(),
            ..settings.store()
        };
        if let Some(postgres) = &mut config.postgres {
            (postgres.port, postgres.is_tls) = (port, is_tls);
            let unmoved = settings.storage.unshared_file();
            if unmoved.exists() && !config.path.exists() {
                let file = unmoved.display();
                tracing::warn!(%file, "this database is not used: `fnserver migrate` moves it to PostgreSQL");
            }
        }
        let store = Store::open(config).await?;
        let started = Self::start_agent(settings, old_node, &store, stop).await;
        if !matches!(started, Ok(Some(_))) {
            store.close().await;
        }
        started
    }

    async fn start_agent(
        settings: &Settings,
        old_node: Option<OldNode>,
        store: &Store,
        stop: &CancellationToken,
    ) -> anyhow::Result<Option<Self>> {
        let installation = store.installation_id().to_string();
        let connecting = stop.run_until_cancelled(engine::connect(settings, &installation));
        let Some(connected) = connecting.await.transpose()? else {
            return Ok(None);
        };
        let (engine, round_trip) = (connected.engine, connected.round_trip);
        let root = iofs::Root::open(connected.iofs, &installation)?;
        // Their claims on volumes would not meet.
        anyhow::ensure!(
            old_node
                .as_ref()
                .is_none_or(|old| old.directory == root.path()),
            "a new FN_IOFS_PATH takes a restart"
        );
        let node = agent::Config {
            predecessors_memory_bytes: old_node.map(|old| old.memory_bytes),
            ..settings.agent()
        };
        // Not cancelled halfway, since only a whole agent can be shut down.
        let agent = Agent::start(node, engine.clone(), root).await?;
        let rest = async {
            round_trip.prove(&agent, stop).await?;
            super::restore::volumes(settings.storage.directory(), store, &agent).await?;
            let config = CatalogConfig {
                max_timeout: settings.calls.max_timeout,
                debug_user_logs: !settings.logging.disable_debug_user_logs,
                allow_docker_sandbox: settings.containers.allow_docker_sandbox,
            };
            let packages = settings.packages.config(settings.storage.directory());
            let failure = format!("cannot open {}", packages.directory.display());
            let shared = store.shared().cloned();
            let shared_images = (shared.clone()).map(|it| SharedImages::new(it, engine.clone()));
            if let Some(supply) = shared_images.clone() {
                agent.take_images_from(supply);
            }
            let inventory =
                tokio::task::spawn_blocking(|| Inventory::open(packages, shared)).await?;
            let inventory = Arc::new(inventory.context(failure)?);
            let catalog = Catalog::load(
                store.clone(),
                agent.clone(),
                inventory.clone(),
                shared_images.clone(),
                config,
            );
            let catalog = catalog.await?;
            let spools = Spools::new(settings.storage.directory().to_owned());
            let (images, largest) = (
                settings.packages.images(),
                settings.storage.max_volume_archive_bytes(),
            );
            let api_token = settings.access.api_token.as_deref();
            let access = Access::load(store.clone(), catalog.clone(), api_token).await?;
            let (shared, key) = (store.shared().cloned(), store.tokens().issuer_key().await?);
            Ok(Self {
                other_nodes: (shared.clone()).map(|it| Arc::new(OtherNodes::new(it, &key))),
                follower: shared.map(|it| Follower::start(it, catalog.clone(), access.clone())),
                access,
                watch: engine.clone(),
                images: ImageService::new(
                    engine,
                    agent.clone(),
                    shared_images,
                    spools.clone(),
                    images,
                ),
                volumes: VolumeService::new(catalog.clone(), agent.clone(), spools, largest),
                packages: PackageService::start(
                    catalog.clone(),
                    agent.clone(),
                    inventory,
                    store.clone(),
                )
                .await,
                catalog,
                store: store.clone(),
                agent: agent.clone(),
            })
        };
        let started = stop.run_until_cancelled(rest).await.transpose();
        if !matches!(started, Ok(Some(_))) {
            agent.shutdown(Duration::ZERO).await;
        }
        started
    }
}
