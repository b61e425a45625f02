//! Gets a function's code to the server: as a ready image, a built one, or a package.

use std::{
    io,
    path::{Path, PathBuf},
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::TryStreamExt;
use http::{Method, header::CONTENT_LENGTH};
use serde_json::{Value, json};
use tokio::process::Command;

use super::{
    Deployer,
    archive::{Archive, Purpose},
    commit,
    environments::Builds,
    source::{Source, warn_of_dotenv},
};
use crate::{
    api::{PackageStatus, UploadQuery},
    cli::{
        progress::Progress,
        project::{Code, FunctionFile, dockerfile, files, scripts, shown},
        replies::{self, Open, given_fields},
    },
    model::{FunctionInput, Id, PackageKind, image_prefix},
};

const UPLOAD_LIMIT: Duration = Duration::from_secs(3600);
/// The server bounds each build, but others may be ahead of this one.
const BUILD_LIMIT: Duration = Duration::from_secs(3600);

struct ImageBuild {
    /// Each version has its own, so that a rollback finds its image. Under `localhost/`, a missing
    /// one is never pulled from a public registry.
    tag: String,
    dockerfile: String,
    files: Vec<PathBuf>,
    context: Archive,
}

/// What `Deployer::deliver` would send, with the function's other fields.
pub fn plan(app: &str, function: &FunctionFile) -> Result<Value> {
    let names =
        |files: &[PathBuf]| -> Value { files.iter().map(|f| f.to_string_lossy()).collect() };
    let mut plan = json!({ "commands": function.build });
    let mut input = function.input.clone();
    match &function.code {
        Code::Image(image) => input.image = Some(image.clone()),
        Code::Dockerfile | Code::Generated(_) => {
            let build = ImageBuild::of(app, None, function, Progress::Stderr)?;
            plan["docker_build"] = json!({ "files": names(&build.files) });
            if let Code::Generated(dockerfile) = &function.code {
                plan["docker_build"]["dockerfile"] = json!(dockerfile);
            }
            input.image = Some(build.tag);
        }
        Code::Source {
            environment,
            runtime,
            handler,
        } => {
            let source = Source::of(function, *runtime, handler.as_deref(), Progress::Stderr)?;
            let (files, Archive { sha256, size, .. }) = (names(&source.files), source.archive()?);
            let kind = source.kind;
            plan["package"] = json!({"kind": kind, "sha256": sha256, "size": size, "files": files});
            if let Some(files) = &source.dependencies {
                plan["package"]["dependencies"] = names(files);
            }
            input.environment = Some(environment.clone());
            plan["function"] = given_fields(&input);
            // Null shows that the runtime's default is used.
            plan["function"]["handler"] = json!(handler);
            return Ok(plan);
        }
    }
    plan["function"] = given_fields(&input);
    Ok(plan)
}

impl Deployer<'_> {
    /// Returns the function's fields, with those that name the code.
    pub(super) async fn deliver(
        &self,
        app: &str,
        function: &FunctionFile,
    ) -> Result<FunctionInput> {
        let mut input = function.input.clone();
        // First, since the function's `build` may write to its folder.
        if self.has_folders {
            input.commit = commit::of(&function.dir).await?;
        }
        let owner = self.owner(app).await?;
        for command in &function.build {
            self.run_command(command, &function.dir).await?;
        }
        match &function.code {
            Code::Image(image) if self.sends_images => {
                let name_for = |id: &str| image_name(app, owner, function, id);
                input.image = Some(self.send_image(image, name_for).await?);
            }
            Code::Image(image) => {
                self.pull_if_missing(image).await;
                input.image = Some(image.clone());
            }
            Code::Dockerfile | Code::Generated(_) => {
                let build = ImageBuild::of(app, owner, function, self.progress)?;
                (self.build_image(&build.tag, &build.dockerfile, build.context)).await?;
                input.image = Some(build.tag);
            }
            Code::Source {
                environment,
                runtime,
                handler,
            } => {
                let mut source = Source::of(function, *runtime, handler.as_deref(), self.progress)?;
                ensure!(
                    !source.files.is_empty(),
                    "{} has no code, or ignore files leave it all out",
                    shown(&function.dir)
                );
                let (environment, builds) =
                    self.provide_environment(app, environment, function).await?;
                match builds {
                    Builds::Everything if !source.is_packed => source.kind = PackageKind::Source,
                    Builds::Nothing if source.kind == PackageKind::Source => {
                        self.progress.warn(format_args!(
                            "nothing is installed or built, since the environment {environment} \
                             has no --builder-image"
                        ));
                        source.kind = PackageKind::Deployment;
                    }
                    _ => {}
                }
                let mut dependencies = None;
                if builds == Builds::AsStock
                    && self.is_current().await?
                    && let Some(apart) = source.take_dependencies()
                {
                    dependencies = Some(self.upload(&environment, owner, &apart, None).await?);
                }
                let package = self
                    .upload(&environment, owner, &source, dependencies)
                    .await?;
                input.package = Some(package.to_string());
                input.environment = Some(environment);
                input.handler = Some(handler.clone().unwrap_or_default());
            }
        }
        if let (None, Some(image)) = (&input.protocol, &input.image) {
            // What keeps the server from saying will show in the trial, or at the first call.
            let found = self.find_image(image).await.ok().flatten();
            input.protocol = found.and_then(|image| Some(image.protocol?.to_string()));
        }
        Ok(input)
    }

    async fn run_command(&self, command: &str, dir: &Path) -> Result<()> {
        // The command's own output is its progress.
        drop(self.progress.step(format_args!("Running {command}")));
        let mut shell = Command::new("sh");
        shell.args(["-c", command]).current_dir(dir);
        shell.stdin(Stdio::null()).stdout(io::stderr());
        let status = shell.kill_on_drop(true).status().await?;
        ensure!(status.success(), "`{command}` failed ({status})");
        Ok(())
    }

    /// Returns the id of the package, once it is ready. Bytes that the server has keep their id.
    async fn upload(
        &self,
        environment: &str,
        owner: Option<&str>,
        source: &Source,
        lower: Option<Id>,
    ) -> Result<Id> {
        let (kind, archive) = (source.kind, source.archive()?);
        let query = UploadQuery {
            environment: Some(environment.to_owned()),
            app: owner.map(str::to_owned),
            kind: Some(kind),
            sha256: Some(archive.sha256.clone()),
            filename: None,
            dependencies: lower.map(|id| id.to_string()),
        };
        let request = self.client.request(Method::POST, "/v2/packages/upload");
        let request = request.query(&query).header(CONTENT_LENGTH, archive.size);
        let step = self.progress.upload("Uploading", archive.size);
        let bar = step.bar.clone();
        let chunks = (archive.into_stream()).inspect_ok(move |chunk| bar.inc(chunk.len() as u64));
        let request = request.body(reqwest::Body::wrap_stream(chunks));
        let stored = self.client.json(request.timeout(UPLOAD_LIMIT)).await;
        drop(step);
        let stored: replies::Package = stored.context("cannot upload the code")?;
        if stored.status != Open::Known(PackageStatus::Ready) {
            let title = match source.is_only_dependencies {
                true => "Installing dependencies",
                false => "Building the code together with its dependencies",
            };
            self.await_build(stored.id, title).await?;
        }
        Ok(stored.id)
    }

    async fn await_build(&self, id: Id, title: &str) -> Result<()> {
        let mut step = self.progress.step(title);
        let began = Instant::now();
        while began.elapsed() < BUILD_LIMIT {
            let path = format!("/v2/packages/{id}");
            let package: replies::Package = self.client.read(&path, &[]).await?;
            match package.status {
                Open::Known(PackageStatus::Ready) => {
                    drop(step);
                    let log = package.build_log.unwrap_or_default();
                    let warnings = log
                        .lines()
                        .filter_map(|line| line.strip_prefix("Warning: "));
                    warnings.for_each(|warning| self.progress.warn(warning));
                    return Ok(());
                }
                Open::Known(PackageStatus::Failed) => {
                    step.show(&package.build_log.unwrap_or_default());
                    bail!(
                        "the build failed: {}{}",
                        package.error.unwrap_or_default(),
                        step.unseen_output()
                    );
                }
                _ => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
        Err(anyhow!("package {id} is still not built"))
    }
}

impl ImageBuild {
    fn of(
        app: &str,
        owner: Option<&str>,
        function: &FunctionFile,
        progress: Progress,
    ) -> Result<Self> {
        let (dir, mut files) = (&function.dir, files::build_context(&function.dir)?);
        warn_of_dotenv(dir, &files, ".dockerignore", progress);
        for path in files.iter().map(|file| dir.join(file)) {
            if path.is_file() && matches!(scripts::mended(&path), Ok(Some(_))) {
                progress.warn(format_args!(
                    "Linux cannot run {} as it is; save it as UTF-8 with no byte-order mark, and \
                     with LF line ends",
                    shown(&path)
                ));
            }
        }
        let (dockerfile, context) = match &function.code {
            Code::Generated(text) => {
                files.retain(|file| file != Path::new("Dockerfile"));
                (text.clone(), Archive::with_dockerfile(dir, &files, text)?)
            }
            _ => (
                dockerfile::read(dir)?,
                Archive::of_folder(dir, &files, Purpose::BuildContext)?,
            ),
        };
        Ok(Self {
            tag: image_name(app, owner, function, &context.sha256),
            dockerfile,
            files,
            context,
        })
    }
}

fn image_name(app: &str, owner: Option<&str>, function: &FunctionFile, digest: &str) -> String {
    let (prefix, name) = match owner {
        Some(app) => (image_prefix(app), format!("fn-{:.60}", function.name)),
        None => (
            "localhost/".to_owned(),
            format!("fn-{app:.60}-{:.60}", function.name),
        ),
    };
    let name = name.to_lowercase();
    let words = name.split(|c: char| !c.is_ascii_alphanumeric());
    let name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>();
    format!("{prefix}{}:{digest:.16}", name.join("-"))
}
