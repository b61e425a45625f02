//! `fnserver environment`.

use anyhow::{Context, Result, bail, ensure};

use super::{
    client::Client,
    deploy::{Deployer, Prune},
    names,
    output::{Output, confirm, or_blank, table},
    progress::Progress,
    project::{Runtime, units},
    replies::{Definition, Reply},
};
use crate::{
    api::EnvironmentView,
    model::{EnvironmentInput, Unit},
};

#[derive(clap::Subcommand)]
pub enum Action {
    /// List environments, and how full their pools are.
    #[command(visible_alias = "ls")]
    List,
    /// Create an environment. With no --image, python, node and binary are built from this program.
    Create(Fields),
    /// Change an environment, and look its image up afresh.
    Update {
        #[command(flatten)]
        fields: Fields,
        /// Build python, node or binary again from this program, as after an upgrade.
        #[arg(long, conflicts_with = "image")]
        rebuild: bool,
    },
    /// Delete an environment that no function uses, with its packages.
    Delete {
        name: String,
        /// Do not ask first.
        #[arg(short, long)]
        yes: bool,
    },
}

#[derive(clap::Args)]
pub struct Fields {
    /// All apps share it, unless it is APP.NAME.
    name: String,
    /// An image whose entrypoint is the runtime.
    #[arg(long)]
    image: Option<String>,
    /// Say that the image is one of Fission's.
    #[arg(long, value_parser = ["fission"], requires = "image")]
    protocol: Option<String>,
    /// Fission's version of the environment: 1, 2 or 3. By default, 3.
    #[arg(long, value_name = "NUMBER", requires = "protocol")]
    version: Option<u32>,
    /// Generic containers kept ready.
    #[arg(long, value_name = "COUNT")]
    pool_size: Option<u32>,
    /// For each container, as in 512m or 1g.
    #[arg(short, long, value_name = "SIZE", value_parser = |text: &str| amount(Unit::Mebibytes, text))]
    memory: Option<i64>,
    /// For each container, as in 2, 0.5 or 500m. 0 sets no limit.
    #[arg(long, value_name = "CPUS", value_parser = |text: &str| amount(Unit::Millicpus, text))]
    cpus: Option<i64>,
    /// Where source is built. By default, in the environment's own image.
    #[arg(long, value_name = "IMAGE")]
    builder_image: Option<String>,
    /// What builds source. By default fnserver-build, or for Fission build.
    #[arg(long, value_name = "COMMAND")]
    build_command: Option<String>,
    /// if-missing, always or never. By default, the server's.
    #[arg(long, value_name = "POLICY")]
    pull_policy: Option<String>,
    /// How long a replaced container may spend on its calls. 0 lets them finish.
    #[arg(long, value_name = "DURATION", value_parser = |text: &str| amount(Unit::Seconds, text))]
    termination_grace_period: Option<i64>,
}

fn amount(unit: Unit, text: &str) -> Result<i64, String> {
    let amount = units::read(unit, text).map_err(|expected| format!("expected {expected}"))?;
    Ok(amount.try_into().unwrap_or(i64::MAX))
}

pub async fn run(client: &Client, action: Action, out: Output) -> Result<()> {
    let find = async |name| names::one::<EnvironmentView>(client, &[], name).await;
    match &action {
        Action::List => list(client, out).await,
        Action::Create(fields) => {
            let name = &fields.name;
            // Before a build is spent on it.
            let existing = client.find::<EnvironmentView>(&[], name).await?;
            ensure!(
                existing.is_none(),
                "the environment {name} exists; change it with `fnserver environment update`"
            );
            let input = fields.input(client, fields.image.is_none()).await?;
            let created = client.save::<EnvironmentView>(None, &input).await?;
            if input.protocol.is_some() && created.environment.protocol.is_none() {
                client.delete(&created.path()).await?;
                bail!("{} is too old to run Fission's images", client.base());
            }
            out.print(&created, summary("Created", &created))
        }
        Action::Update { fields, rebuild } => {
            let old = find(&fields.name).await?;
            let input = fields.input(client, *rebuild).await?;
            let updated = client.save(Some(&*old), &input).await?;
            out.print(&updated, summary("Updated", &updated))
        }
        Action::Delete { name, yes } => {
            let found = find(name).await?;
            let what = format!("the environment {name} and its packages");
            confirm(*yes, &format!("delete {what}"))?;
            client.delete(&found.path()).await?;
            out.print(&found, format_args!("Deleted {what}"))
        }
    }
}

impl Fields {
    async fn input(&self, client: &Client, builds: bool) -> Result<EnvironmentInput> {
        let mut image = self.image.clone();
        if builds {
            let (app, name) = self.name.split_once('.').unwrap_or(("", &self.name));
            let runtime = Runtime::ALL.into_iter().find(|it| it.name() == name);
            let runtime =
                runtime.context("only python, node and binary are built in; give --image")?;
            let deployer = Deployer::new(client, Prune::Nothing, Progress::Stderr);
            ensure!(
                deployer.owner(app).await? != Some(""),
                "this token is limited to apps, so name an app's own environment, as APP.{name}"
            );
            image = Some(deployer.environment_image(app, runtime, None).await?);
        }
        Ok(EnvironmentInput {
            name: Some(self.name.clone()),
            image,
            protocol: self.protocol.clone(),
            version: self.version.map(i64::from),
            pool_size: self.pool_size.map(i64::from),
            memory: self.memory,
            cpus: self.cpus,
            builder_image: self.builder_image.clone(),
            build_command: self.build_command.clone(),
            pull_policy: self.pull_policy.clone(),
            termination_grace_period: self.termination_grace_period,
            ..Default::default()
        })
    }
}

fn summary(verb: &str, EnvironmentView { environment, .. }: &EnvironmentView) -> String {
    let (name, image, size) = (&environment.name, &environment.image, environment.pool_size);
    format!("{verb} the environment {name}, with the image {image} and a pool of {size}")
}

async fn list(client: &Client, out: Output) -> Result<()> {
    let all: Vec<Reply<EnvironmentView>> = client.list(&[]).await?;
    let rows = all.iter().map(|it| {
        [
            it.environment.name.clone(),
            it.environment.image.clone(),
            format!("{} MiB", it.environment.memory),
            format!("{} of {}", it.status.ready, it.status.target),
            or_blank(it.status.reason.as_ref()),
        ]
    });
    let headings = ["ENVIRONMENT", "IMAGE", "MEMORY", "READY", "TROUBLE"];
    out.print(&all, table(headings, rows))
}
