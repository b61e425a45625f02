//! Finds the directory that the server shares with its containers, and proves that they share it.

use std::{env, path::PathBuf};

use agent::Agent;
use anyhow::Context;
use drivers::Docker;
use tokio_util::sync::CancellationToken;

use crate::settings::Settings;

const LOCAL_ENGINE: &str = "unix:///var/run/docker.sock";

pub async fn locate(settings: &Settings, docker: &Docker) -> anyhow::Result<iofs::Config> {
    let sockets = &settings.sockets;
    let path = (sockets.iofs_path.clone()).unwrap_or_else(|| default_path(settings));
    let docker_path = match &sockets.iofs_docker_path {
        Some(path) if path.starts_with('/') => Some(path.clone()),
        Some(volume) => {
            let found = docker.volume_mountpoint(volume).await;
            Some(found.context("FN_IOFS_DOCKER_PATH is neither an absolute path nor a volume")?)
        }
        None => docker.own_mount_source(&path).await?,
    };
    Ok(iofs::Config {
        path,
        docker_path,
        tmpfs: sockets.iofs_tmpfs,
        tmpfs_options: sockets.iofs_opts.clone().unwrap_or_default(),
    })
}

/// Builds work in this directory, and packages are copied to it, so a disk is better than memory.
fn default_path(settings: &Settings) -> PathBuf {
    let (temporary, data) = (env::temp_dir(), settings.storage.directory());
    // Before the first start, `doctor` judges the place where the data directory will be made.
    let data = std::path::absolute(data).unwrap_or_else(|_| data.to_owned());
    let data = data.ancestors().find(|path| path.exists()).unwrap_or(&data);
    let data_is_better = iofs::is_in_memory(&temporary)
        && !iofs::is_in_memory(data)
        && iofs::allows_programs(data)
        // That setting says where Docker sees the temporary directory.
        && settings.sockets.iofs_docker_path.is_none();
    match data_is_better || !iofs::allows_programs(&temporary) {
        true => data.to_owned(),
        false => temporary,
    }
}

/// The check that a container can answer the server through the directory.
pub struct RoundTrip {
    /// Docker may well see other files than the server does.
    in_doubt: bool,
    advice: String,
}

impl RoundTrip {
    pub fn new(config: &iofs::Config, engine_address: &str) -> Self {
        let here = config.path.display();
        let advice = match &config.docker_path {
            Some(there) => format!(
                "a test container did not answer; check that {there} on Docker's machine \
                 (FN_IOFS_DOCKER_PATH) is mounted at {here} here (FN_IOFS_PATH)"
            ),
            None => format!(
                "a test container did not answer; check that Docker sees {here} (FN_IOFS_PATH), \
                 or give Docker's path for it in FN_IOFS_DOCKER_PATH"
            ),
        };
        Self {
            in_doubt: config.docker_path.is_some() || engine_address != LOCAL_ENGINE,
            advice,
        }
    }

    #[cfg(feature = "kubernetes")]
    pub fn in_a_pod() -> Self {
        Self {
            in_doubt: true,
            advice: "a test pod did not answer; check that the server may create pods, and that \
                     its namespace allows hostPath volumes"
                .to_owned(),
        }
    }

    /// It costs a container's start, so start-up waits for it only when there is doubt.
    pub async fn prove(self, agent: &Agent, stop: &CancellationToken) -> anyhow::Result<()> {
        let (agent, advice) = (agent.clone(), self.advice);
        let proof = async move { agent.check_round_trip().await.context(advice) };
        if self.in_doubt {
            return proof.await;
        }
        tokio::spawn(stop.clone().run_until_cancelled_owned(async {
            if let Err(error) = proof.await {
                tracing::error!("{error:#}");
            }
        }));
        Ok(())
    }
}
