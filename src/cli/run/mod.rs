//! `fnserver run`: deploys an image as a web app, and sees that it answers.

mod args;
mod visit;

use std::io::{self, IsTerminal};

use anyhow::{Context, Result, bail};
use serde_json::json;

pub use self::args::Args;
use self::visit::Outcome;
use super::{
    client::Client,
    deploy::{Deployed, Deployer, DidNotStart, Prune},
    filter::Filter,
    local_server,
    logs::Log,
    output::{Output, tell},
    progress::Progress,
    project::{EVERY_PATH, Project},
    replies::{Reply, annotation},
};
use crate::{
    api::{AppView, FunctionView, TriggerView},
    model::{HTTP_ENDPOINT, Protocol},
};

pub async fn run(client: &Client, args: Args, out: Output) -> Result<()> {
    let project = args.project()?;
    if local_server::ping(client).await.is_ok() || !local_server::is_possible(client) {
        return serve(client, &args, &project, out).await;
    }
    // A script must not take the port of a server that is only restarting.
    if !io::stdin().is_terminal() {
        let port = client.url().port().unwrap_or(80);
        let needs_sandbox = args.sandbox.as_deref() == Some("docker");
        bail!(
            "no server answers at {}. Set FN_API_URL, or start one and then run this again:\n  \
             fnserver --port {port}{}",
            client.base(),
            if needs_sandbox {
                " --allow-docker-sandbox"
            } else {
                ""
            },
        );
    }
    let in_the_foreground = async {
        let mut log = Log::open(client, None, Filter::default(), out).await?;
        serve(client, &args, &project, out).await?;
        tell("It is served until Ctrl-C. To serve it for good, start `fnserver` first.");
        log.follow(|app| app == args.app()).await
    };
    local_server::provide(client, "run", in_the_foreground).await
}

async fn serve(client: &Client, args: &Args, project: &Project, out: Output) -> Result<()> {
    let old = predecessor(client, args).await?;
    let mut done = None;
    let mut deployer = Deployer::new(client, Prune::Config, Progress::Stderr);
    deployer.sends_images = args.send_image;
    deployer.has_folders = false;
    let keep = |deployed| {
        done = Some(deployed);
        Ok(())
    };
    deployer.deploy(project, keep).await.map_err(with_flags)?;
    let done = done.context("nothing was deployed")?;
    let url = url_of(&done, args).context("the server gave the trigger no URL")?;

    let step = Progress::Stderr.brief_step(format_args!("Calling {}", done.name));
    let outcome = visit::request_root(client, &args.app(), args.host.as_deref()).await;
    drop(step);
    let status = match outcome? {
        Outcome::Answered(status) => status,
        Outcome::Failed(cause) => bail!(
            "{0} {cause}\nIt stays deployed. Run this again, or `fnserver delete {0}`.",
            done.name
        ),
    };
    tell(format_args!(
        "{}; it answers / with {status}",
        done.describe_change()
    ));
    for volume in old.iter().flat_map(|old| &old.settings.volumes) {
        if !done.function.settings.mounts(&volume.name) {
            let (name, path) = (&volume.name, &volume.path);
            Progress::Stderr.warn(format_args!(
                "it no longer has the volume {name}, which is kept; add --volume {name}:{path}"
            ));
        }
    }
    if let Some(host) = args.host.as_ref().filter(|it| !it.ends_with(".localhost")) {
        tell(format_args!(
            "The DNS record of {host} must point at the server."
        ));
    }
    let mut report = json!(done);
    report["url"] = json!(url);
    out.print(&report, url)
}

/// The function that this updates. It fails if the name or the URL belongs to something else.
async fn predecessor(client: &Client, args: &Args) -> Result<Option<Reply<FunctionView>>> {
    let (app_name, name) = (args.app(), args.name());
    let Some(app) = client.find::<AppView>(&[], &app_name).await? else {
        return Ok(None);
    };
    let filter = [("app_id", &*app.id.to_string())];
    let old = client.find::<FunctionView>(&filter, &name).await?;
    let is_the_same = |image: &str| {
        let was_sent = args.send_image && image.starts_with("localhost/fn-");
        was_sent || drivers::untagged(image) == drivers::untagged(&args.image)
    };
    if let Some(old) = old.as_ref().filter(|_| args.name.is_none())
        && (old.settings.protocol != Protocol::Http || !old.code.image().is_some_and(is_the_same))
    {
        let runs = old.code.image().or(old.code.environment());
        bail!(
            "{app_name}/{name} exists, and runs {}. Give --name with another name, or --name \
             {name} to replace it",
            runs.unwrap_or_default()
        );
    }
    let triggers = client.list::<TriggerView>(&filter).await?;
    let mut rivals = triggers.iter().filter(|view| is_root(view, args));
    if rivals.any(|view| old.as_ref().is_none_or(|old| old.id != view.trigger.fn_id)) {
        bail!("another function of {app_name} has that URL; give another --app or --host");
    }
    Ok(old)
}

fn is_root(TriggerView { trigger, .. }: &TriggerView, args: &Args) -> bool {
    trigger.source == EVERY_PATH && trigger.host == args.host
}

fn url_of(done: &Deployed, args: &Args) -> Option<String> {
    let view = done.triggers.iter().find(|view| is_root(view, args))?;
    let endpoint = annotation(&view.trigger.annotations, HTTP_ENDPOINT)?;
    Some(endpoint.trim_end_matches('*').to_owned())
}

/// The server names settings, and this command has flags for some.
fn with_flags(mut error: anyhow::Error) -> anyhow::Error {
    let flags = [
        ("port", "--port N"),
        ("sandbox", "--sandbox docker"),
        ("memory", "--memory SIZE"),
    ];
    if let Some(DidNotStart { error: cause, .. }) = error.downcast_mut() {
        let mentions = |word| cause.split(|c: char| !c.is_alphabetic()).any(|w| w == word);
        let flags = flags.into_iter().filter(|(word, _)| mentions(*word));
        let flags: Vec<&str> = flags.map(|(_, flag)| flag).collect();
        if !flags.is_empty() {
            *cause += &format!(" (see {})", flags.join(" and "));
        }
    }
    error
}
