//! `fnserver deploy` and `--apply`: makes a server's definitions match a folder.

mod archive;
mod changes;
mod code;
mod commit;
mod definitions;
mod environments;
mod guards;
mod images;
mod plan;
mod report;
mod settings;
mod source;
mod trial;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use axum::Router;
use drivers::Docker;
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::{sync::OnceCell, time::Instant};

pub use self::{
    report::Deployed,
    trial::{DidNotStart, output_ending},
};
use super::{
    canary,
    client::{Client, if_found},
    output::{Closed, Output, say},
    progress::Progress,
    project::{Project, Variables},
    replies::given_fields,
    servers::Choice,
};
use crate::{
    model::{CanaryInput, StartWhich},
    settings::Settings,
};

#[derive(clap::Args)]
pub struct Options {
    /// A function's folder, an app's, or a folder of apps. Deploy also takes a zip for Lambda.
    #[arg(default_value = ".")]
    pub dir: PathBuf,
    /// The app to deploy to. Otherwise it is the nearest app.yaml's, or `default`.
    #[arg(long, value_name = "NAME")]
    pub app: Option<String>,
    /// Also remove these functions' triggers and config that their files do not list.
    #[arg(long)]
    pub prune: bool,
    /// Give a changed function its traffic at once, without first seeing that it starts.
    #[arg(long)]
    no_verify: bool,
    /// Replace ${NAME} and ${NAME:-DEFAULT} in the files' values with your shell's variables.
    #[arg(long)]
    expand: bool,
    /// Send each `image:` from this machine's Docker, so that it needs no registry.
    #[arg(long)]
    send_image: bool,
}

impl Options {
    pub fn project(&self) -> Result<Project> {
        let variables: Variables = |name| std::env::var(name).ok();
        let variables = self.expand.then_some(variables);
        Project::load_expanding(&self.dir, self.app.as_deref(), variables)
    }

    pub fn deployer<'a>(&self, client: &'a Client) -> Deployer<'a> {
        let prune = match self.prune {
            true => Prune::All,
            false => Prune::Nothing,
        };
        let mut deployer = Deployer::new(client, prune, Progress::Stderr);
        deployer.sends_images = self.send_image;
        if self.no_verify {
            deployer.start = StartWhich::None;
        }
        deployer
    }
}

/// What to remove of the config and triggers that the server has, and the project does not list.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Prune {
    Nothing,
    Config,
    All,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: Options,
    /// Print what would be sent. It needs no server, and runs and builds nothing.
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    canary: canary::CanaryOptions,
}

pub async fn run(server: Choice<'_>, args: Args, out: Output) -> Result<()> {
    let (options, as_canary) = (args.options, args.canary.input()?);
    let project = options.project()?;
    if args.dry_run {
        tell_of(&project, Progress::Stderr);
        let plan = plan(&project)?;
        return out.print(&plan, format_args!("{plan:#}"));
    }
    let client = server.client()?;
    let mut all = Vec::new();
    let mut deployer = options.deployer(&client);
    if as_canary.is_some() {
        canary::require_support(&client).await?;
        deployer.canary = as_canary;
    }
    let report = |done: Deployed| {
        let said = (!out.json).then(|| say(done.describe(true)));
        all.push(done);
        match said {
            // The other functions are deployed even if nobody reads about it.
            Some(Err(error)) if !error.is::<Closed>() => Err(error),
            _ => Ok(()),
        }
    };
    deployer.deploy(&project, report).await?;
    let outcome = match args.canary.wait {
        Some(limit) => await_canaries(&client, &mut all, Instant::now() + limit).await,
        None => Ok(()),
    };
    let printed = out.json.then(|| say(json!(all)));
    outcome.and(printed.unwrap_or(Ok(())))
}

/// Each function's canary has an outcome of its own, so one that fails does not end the wait.
async fn await_canaries(client: &Client, all: &mut [Deployed], deadline: Instant) -> Result<()> {
    let waits = all.iter_mut().map(async |done| {
        let outcome = canary::await_outcome(client, &done.name, &mut done.function, deadline).await;
        outcome.err().map(|why| format!("{}: {why:#}", done.name))
    });
    let failures: Vec<String> = join_all(waits).await.into_iter().flatten().collect();
    ensure!(failures.is_empty(), failures.join("\n"));
    Ok(())
}

/// Deploys through the routes of a server that is not listening yet.
pub async fn apply(folder: &Path, routes: Router, settings: &Settings) -> Result<()> {
    let applied = async {
        let project = Project::load(folder, None)?;
        let client = Client::in_process(routes)?;
        let mut deployer = Deployer::new(&client, Prune::Nothing, Progress::ServerLog);
        // One broken function must not keep a server, and all its others, from starting.
        deployer.start = StartWhich::None;
        deployer.registry_auth = settings.images.docker_auth.clone();
        let report = |done: Deployed| {
            let (function, change) = (&done.name, done.change);
            tracing::info!(%function, %change, "applied");
            Ok(())
        };
        deployer.deploy(&project, report).await
    };
    (applied.await).with_context(|| format!("cannot apply {}", folder.display()))
}

fn tell_of(project: &Project, progress: Progress) {
    project.guess.iter().for_each(|guess| progress.note(guess));
    (project.warnings.iter()).for_each(|warning| progress.warn(warning));
}

fn plan(project: &Project) -> Result<Value> {
    let mut apps = Vec::new();
    for app in &project.apps {
        let mut functions = Vec::new();
        for function in &app.functions {
            let mut entry = code::plan(&app.name, function)?;
            entry["triggers"] = function.triggers.iter().map(given_fields).collect();
            entry["secrets"] = json!(function.secrets);
            functions.push(entry);
        }
        let fields = given_fields(&app.input);
        apps.push(json!({"app": fields, "secrets": app.secrets, "functions": functions}));
    }
    let mut plan = Value::from(apps);
    plan.sort_all_objects();
    Ok(plan)
}

pub struct Deployer<'a> {
    client: &'a Client,
    prune: Prune,
    start: StartWhich,
    canary: Option<CanaryInput>,
    progress: Progress,
    registry_auth: Option<String>,
    docker: OnceCell<Docker>,
    installation: OnceCell<Option<Value>>,
    is_limited: OnceCell<bool>,
    /// Whether a function's `image` is one of this machine's.
    pub sends_images: bool,
    /// Whether the functions come from folders, whose commit their revisions should name.
    pub has_folders: bool,
}

impl<'a> Deployer<'a> {
    pub fn new(client: &'a Client, prune: Prune, progress: Progress) -> Self {
        Self {
            client,
            prune,
            start: StartWhich::Changed,
            canary: None,
            progress,
            registry_auth: None,
            docker: OnceCell::new(),
            installation: OnceCell::new(),
            is_limited: OnceCell::new(),
            sends_images: false,
            has_folders: true,
        }
    }

    /// No definition is written until all of them have passed their trial.
    pub async fn deploy(
        &self,
        project: &Project,
        mut report: impl FnMut(Deployed) -> Result<()>,
    ) -> Result<()> {
        tell_of(project, self.progress);
        let mut plans = Vec::new();
        for app in &project.apps {
            plans.push(self.plan(app).await?);
        }
        self.try_out(&mut plans).await?;
        for plan in plans {
            self.write(plan, &mut report).await?;
        }
        Ok(())
    }

    /// The app, if the token has only some. It may then make only what belongs to the app.
    pub async fn owner<'b>(&self, app: &'b str) -> Result<Option<&'b str>> {
        let ask = async || {
            let identity = self.client.identity().await?;
            anyhow::Ok(identity.is_some_and(|it| it.apps.is_some()))
        };
        let is_limited = self.client.has_token() && *self.is_limited.get_or_try_init(ask).await?;
        Ok(is_limited.then_some(app))
    }

    /// Whether the server has trials, images and packages' dependencies. They came with this route.
    async fn is_current(&self) -> Result<bool> {
        let ask = async || if_found(self.client.get("/v2/installation", &[]).await);
        Ok(self.installation.get_or_try_init(ask).await?.is_some())
    }
}
