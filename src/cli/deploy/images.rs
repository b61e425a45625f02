//! Gets images into the server's Docker: through this machine's, if that is the same one, and
//! otherwise through the server.

use std::{process::Stdio, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use drivers::{Docker, DockerConfig, ImageBuilder, Images};
use futures_util::TryStreamExt;
use http::{Method, header::CONTENT_LENGTH};
use reqwest::{Body, RequestBuilder};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};
use tokio_util::io::StreamReader;

use super::{Deployer, archive::Archive};
use crate::{
    api::ImageView,
    cli::{
        client::if_found,
        progress::{Progress, Step},
        project::dockerfile::needs_buildkit,
        variable,
    },
    images::BuildEvent,
};

/// The server bounds each build, but others may be ahead of this one.
const LIMIT: Duration = Duration::from_secs(3 * 3600);

impl Deployer<'_> {
    pub(super) async fn has_image(&self, name: &str) -> Result<bool> {
        if !self.is_current().await? {
            return Ok(self
                .older_servers_docker()
                .await?
                .inspect_image(name)
                .await?
                .is_some());
        }
        Ok(self.find_image(name).await?.is_some())
    }

    pub(super) async fn find_image(&self, name: &str) -> Result<Option<ImageView>> {
        if_found(self.client.read("/v2/images", &[("name", name)]).await)
    }

    pub(super) async fn build_image(
        &self,
        tag: &str,
        dockerfile: &str,
        context: Archive,
    ) -> Result<()> {
        let mut docker = match self.is_current().await? {
            true => self.shared_docker().await,
            false => Some(self.older_servers_docker().await?),
        };
        for name in Docker::local_base_images(dockerfile).collect::<Vec<_>>() {
            ensure!(
                self.has_image(name).await?,
                "the server's machine has no image {name}, and such names are never pulled. \
                 `make images` builds them"
            );
            if let Some(own) = docker
                && own.inspect_image(name).await?.is_none()
            {
                docker = None;
            }
        }
        let mut step = self.progress.step(format_args!("Building {tag}"));
        let built = match (docker, needs_buildkit(dockerfile)) {
            (None, Some((line, word))) => Err(anyhow!(
                "Dockerfile:{line}: {word} needs BuildKit, and the server has only Docker's classic \
                 builder. Build it with `docker build`, name the result with `image:` in func.yaml, \
                 and deploy with --send-image"
            )),
            (Some(_), Some((line, word))) => {
                let built = build_with_buildkit(tag, context, &mut step).await;
                built.with_context(|| format!("Dockerfile:{line}: {word} needs BuildKit"))
            }
            (Some(docker), None) => {
                let mut show = |output: &str| step.show(output);
                let built =
                    docker.build_image(tag, Box::pin(context.into_stream()), None, &mut show);
                built.await.map(drop).map_err(Into::into)
            }
            (None, None) => self.build_on_server(tag, context, &mut step).await,
        };
        if let Err(cause) = built {
            bail!("the build failed: {cause:#}{}", step.unseen_output());
        }
        drop(step);
        // An address on this machine may be a tunnel to another.
        if !self.has_image(tag).await? {
            self.send_image(tag, |_| tag.to_owned()).await?;
        }
        Ok(())
    }

    /// Sends one of this machine's images. `name_for` makes its name on the server from its id.
    pub(super) async fn send_image(
        &self,
        image: &str,
        name_for: impl FnOnce(&str) -> String,
    ) -> Result<String> {
        let docker = self.docker().await?;
        let found = docker.inspect_image(image).await?;
        let id = found
            .with_context(|| format!("this machine has no image {image}"))?
            .id;
        let name = name_for(id.trim_start_matches("sha256:"));
        if !self.has_image(&name).await? {
            let _step = self.progress.step(format_args!("Sending {image}"));
            let archive = Body::wrap_stream(docker.save_image(&id)?);
            let request = self.image_request("load", &name).body(archive);
            let sent = self.client.json::<ImageView>(request).await;
            sent.with_context(|| format!("cannot send {image}"))?;
        }
        Ok(name)
    }

    /// The server pulls what is missing too, with its own policy and credentials.
    pub(super) async fn pull_if_missing(&self, image: &str) {
        let pull = async {
            if self.progress == Progress::Stderr
                && let Some(docker) = self.shared_docker().await
                && docker.inspect_image(image).await?.is_none()
            {
                let _step = self.progress.step(format_args!("Pulling {image}"));
                docker.pull_image(image).await?;
            }
            anyhow::Ok(())
        };
        if let Err(cause) = pull.await {
            (self.progress).warn(format_args!("cannot pull {image} here: {cause:#}"));
        }
    }

    async fn build_on_server(&self, tag: &str, context: Archive, step: &mut Step) -> Result<()> {
        let request = self.image_request("build", tag);
        let request = request.header(CONTENT_LENGTH, context.size);
        let request = request.body(Body::wrap_stream(context.into_stream()));
        let reply = self.client.send(request).await?.bytes_stream();
        let mut lines = StreamReader::new(reply.map_err(std::io::Error::other)).lines();
        while let Some(line) = lines.next_line().await? {
            // A newer server may have other events.
            match serde_json::from_str(&line) {
                Ok(BuildEvent::Output(output)) => step.show(&output),
                Ok(BuildEvent::ImageId(_)) => return Ok(()),
                Ok(BuildEvent::Error(cause)) => bail!(cause),
                Err(_) => {}
            }
        }
        bail!("the server did not say how it ended")
    }

    fn image_request(&self, action: &str, name: &str) -> RequestBuilder {
        let request = (self.client).request(Method::POST, &format!("/v2/images/{action}"));
        request.query(&[("name", name)]).timeout(LIMIT)
    }

    /// The Docker that the server seems to run on, if it answers here. It has the user's own
    /// credentials for registries.
    async fn shared_docker(&self) -> Option<&Docker> {
        let is_shared =
            self.client.is_on_this_machine() || std::env::var_os("DOCKER_HOST").is_some();
        is_shared.then(|| self.docker())?.await.ok()
    }

    async fn older_servers_docker(&self) -> Result<&Docker> {
        ensure!(
            self.shared_docker().await.is_some(),
            "{} is too old to build an image. Upgrade it, or set DOCKER_HOST to its Docker",
            self.client.base()
        );
        self.docker().await
    }

    async fn docker(&self) -> Result<&Docker> {
        let connect = async || {
            let auth = self.registry_auth.clone().or(variable("FN_DOCKER_AUTH")?);
            let config = DockerConfig {
                auth,
                ..Default::default()
            };
            Ok(Docker::connect(config).await?)
        };
        self.docker.get_or_try_init(connect).await
    }
}

/// BuildKit needs a session with its client, which Docker's own command has.
async fn build_with_buildkit(tag: &str, context: Archive, step: &mut Step) -> Result<()> {
    let mut command = Command::new("docker");
    command.args(["build", "--progress=plain", "--tag", tag, "-"]);
    command.env("DOCKER_BUILDKIT", "1").kill_on_drop(true);
    (command.stdin(context.into_file()).stdout(Stdio::null())).stderr(Stdio::piped());
    let mut docker = command.spawn().context("cannot run `docker build`")?;
    let output = docker.stderr.take().context("it has no output")?;
    let mut lines = BufReader::new(output).split(b'\n');
    while let Some(line) = lines.next_segment().await? {
        step.show(&String::from_utf8_lossy(&line));
    }
    let status = docker.wait().await?;
    ensure!(status.success(), "`docker build` failed ({status})");
    Ok(())
}
