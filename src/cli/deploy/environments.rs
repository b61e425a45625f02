//! Sets up a built-in environment on first use, from files that are part of the binary.

use anyhow::{Context, Result, anyhow, bail};
use http::Method;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{Deployer, archive::Archive};
use crate::{
    cli::{
        project::{FunctionFile, Runtime, Variant},
        variable,
    },
    model::{EnvironmentInput, Protocol, image_prefix},
};

const ENVIRONMENTS: &str = "/v2/environments";
const BASE_ARGUMENT: &str = "ARG BASE=";

/// Which code an environment builds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Builds {
    /// What needs it, and dependencies apart from the code.
    AsStock,
    WhatNeedsIt,
    /// As Fission's builders do, whose languages deploy knows nothing of.
    Everything,
    /// It is one of Fission's, and has no builder.
    Nothing,
}

macro_rules! embed {
    ($folder:literal: $($name:literal),+) => {
        &[$(($name, include_str!(concat!("../../../images/", $folder, "/", $name)))),+]
    };
}

/// The Dockerfile comes first.
fn image_files(runtime: Runtime) -> &'static [(&'static str, &'static str)] {
    match runtime {
        Runtime::Python => embed!("env-python":
            "Dockerfile", "aws.py", "fnserver-build", "fnserver_site.py", "loading.py", "replies.py",
            "requirements.txt", "requirements-build.txt", "requirements-lambda.txt",
            "requirements-web.txt",
            "runtime.py", "serving.py", "stopping.py",
            "threads.py", "web.py", "wire.py", "workers.py"),
        Runtime::Node => embed!("env-node":
            "Dockerfile", "fnserver-build", "handler.js", "hooks.js", "lambda.js", "lambda-api.js",
            "loading.js", "replies.js",            "runtime.js", "serving.js", "typescript.js", "web.js"),
        Runtime::Binary => embed!("env-binary":
            "Dockerfile", "calls.py", "fnserver-build", "process.py", "program.py", "runtime.py",
            "wire.py"),
    }
}

impl Deployer<'_> {
    /// An environment that exists is left as it is. A token that is limited to apps may make none for
    /// all to share, and so makes the app its own. Returns the environment's name.
    pub(super) async fn provide_environment(
        &self,
        app: &str,
        name: &str,
        function: &FunctionFile,
    ) -> Result<(String, Builds)> {
        let stock = Runtime::ALL.into_iter().find(|r| r.name() == name);
        let variant = function.variant.clone().or(stock.map(|runtime| Variant {
            runtime,
            version: None,
            debian_packages: Vec::new(),
        }));
        if let Some(found) = self.environment_of(app, name).await? {
            let command = found["build_command"].as_str().unwrap_or_default();
            let builder = found["builder_image"].as_str().filter(|it| !it.is_empty());
            let is_stock = variant.is_some()
                && matches!(command, "" | "fnserver-build")
                && builder.is_none_or(|builder| found["image"] == builder);
            let builds = match (found["protocol"] == Protocol::Fission.to_string(), builder) {
                (true, None) if command.is_empty() => Builds::Nothing,
                (true, _) => Builds::Everything,
                _ if is_stock => Builds::AsStock,
                _ => Builds::WhatNeedsIt,
            };
            return Ok((found["name"].as_str().unwrap_or(name).to_owned(), builds));
        }
        let Some(variant) = variant else {
            bail!(
                "the server has no environment {name:?}; see `fnserver environment create --help`"
            );
        };
        let image = self.variant_image(app, &variant).await;
        let image = image.with_context(|| format!("cannot set up the {name} environment"))?;
        let owner = self.owner(app).await?;
        let name = owner.map_or(name.to_owned(), |app| format!("{app}.{name}"));
        let input = EnvironmentInput {
            name: Some(name.clone()),
            image: Some(image),
            // Few functions share one.
            pool_size: (function.variant.is_some() || owner.is_some()).then_some(1),
            ..Default::default()
        };
        let created = self
            .client
            .write::<IgnoredAny>(Method::POST, ENVIRONMENTS, &input);
        match created.await {
            // Another deploy may have got there first.
            Err(error) if self.find_environment(&name).await?.is_none() => Err(error),
            _ => Ok((name, Builds::AsStock)),
        }
    }

    /// The app's own environment of this name, or else the shared one.
    async fn environment_of(&self, app: &str, name: &str) -> Result<Option<Value>> {
        match self.find_environment(&format!("{app}.{name}")).await? {
            None => self.find_environment(name).await,
            own => Ok(own),
        }
    }

    async fn find_environment(&self, name: &str) -> Result<Option<Value>> {
        let found = self.client.all_pages(ENVIRONMENTS, &[("name", name)]).await;
        found.map(|mut found| found.pop())
    }

    async fn variant_image(&self, app: &str, variant: &Variant) -> Result<String> {
        let (runtime, packages) = (variant.runtime, variant.debian_packages.join(" "));
        let stock = self.environment_of(app, runtime.name()).await?;
        let stock = stock.as_ref().and_then(|stock| stock["image"].as_str());
        let base = match stock.filter(|_| variant.version.is_none()) {
            Some(image) => image.to_owned(),
            None => (self.environment_image(app, runtime, variant.version.as_deref())).await?,
        };
        if packages.is_empty() {
            return Ok(base);
        }
        let dockerfile = format!(
            "FROM {base}\nRUN apt-get update \
             && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends {packages} \
             && rm -rf /var/lib/apt/lists/*\n"
        );
        (self.build_environment(app, runtime, vec![("Dockerfile", dockerfile)])).await
    }

    /// The Dockerfile comes first.
    async fn build_environment(
        &self,
        app: &str,
        runtime: Runtime,
        texts: Vec<(&str, String)>,
    ) -> Result<String> {
        let (_, dockerfile) = texts[0].clone();
        let context = Archive::of_texts(texts)?;
        let owner = self.owner(app).await?;
        let prefix = owner.map_or("localhost/fnserver/".to_owned(), image_prefix);
        let tag = format!("{prefix}env-{}:{:.16}", runtime.name(), context.sha256);
        if !self.has_image(&tag).await? {
            self.build_image(&tag, &dockerfile, context).await?;
        }
        Ok(tag)
    }

    pub async fn environment_image(
        &self,
        app: &str,
        runtime: Runtime,
        version: Option<&str>,
    ) -> Result<String> {
        let repository = format!("fnserver/env-{}", runtime.name());
        let suffix = version.map(|version| format!("_{}", version.replace('.', "_")));
        let setting = format!(
            "FN_{}_BASE{}",
            runtime.name().to_uppercase(),
            suffix.unwrap_or_default()
        );
        let public = version.map(|version| format!("{}:{version}-slim", runtime.name()));
        let base = variable(&setting)?.or(public);
        if base.is_none() && self.has_image(&repository).await? {
            return Ok(repository);
        }
        let files = image_files(runtime).iter();
        let texts: Vec<_> = files
            .map(|&(name, text)| match (name, &base) {
                ("Dockerfile", Some(base)) => (name, with_base(text, base)),
                _ => (name, text.to_owned()),
            })
            .collect();
        let built = self.build_environment(app, runtime, texts).await;
        built.map_err(|error| {
            anyhow!("{error:#}\nIf its base image cannot be pulled, name another in {setting}")
        })
    }
}

fn with_base(dockerfile: &str, base: &str) -> String {
    let lines = dockerfile
        .lines()
        .map(|line| match line.starts_with(BASE_ARGUMENT) {
            true => format!("{BASE_ARGUMENT}{base}\n"),
            false => format!("{line}\n"),
        });
    lines.collect()
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeSet, fs};

    use super::*;

    #[test]
    fn every_file_of_each_image_is_embedded_and_its_base_can_be_replaced() {
        for runtime in Runtime::ALL {
            let folder = format!(
                "{}/images/env-{}",
                env!("CARGO_MANIFEST_DIR"),
                runtime.name()
            );
            let on_disk: BTreeSet<String> = (fs::read_dir(folder).unwrap().map(Result::unwrap))
                .filter(|entry| entry.path().is_file())
                .map(|entry| entry.file_name().into_string().unwrap())
                .filter(|name| name != "debian-packages")
                .collect();
            let files = image_files(runtime);
            let embedded = files.iter().map(|(name, _)| (*name).to_owned());
            assert_eq!(embedded.collect::<BTreeSet<_>>(), on_disk);
            assert!(with_base(files[0].1, "other:1").contains("ARG BASE=other:1\n"));
        }
    }
}
