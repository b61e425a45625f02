//! `fnserver ps`, `list`, `delete` and `rollback`.

use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{
    client::Client,
    names::{self, Name},
    output::{Output, items, size, table, tell, text, time},
};
use crate::model::HTTP_ENDPOINT;

#[derive(clap::Args)]
pub struct DeleteArgs {
    /// An app goes with its functions and call records; a function with its triggers and revisions.
    #[arg(value_name = "APP[/FN]")]
    name: Name,
    /// Delete only this trigger of the function.
    #[arg(long, value_name = "NAME")]
    trigger: Option<String>,
    /// Do not ask first.
    #[arg(short, long)]
    yes: bool,
}

#[derive(clap::Args)]
pub struct RollbackArgs {
    #[arg(value_name = "APP/FN")]
    name: Name,
    /// The revision to restore. By default, the one before the latest.
    #[arg(long, value_name = "REVISION")]
    to: Option<u32>,
    /// List the revisions, and change nothing.
    #[arg(long, conflicts_with = "to")]
    list: bool,
}

pub async fn ps(client: &Client, out: Output) -> Result<()> {
    let node = client.get("/v2/containers", &[]).await?;
    let bytes = |value: &Value| size(value.as_u64().unwrap_or(0));
    let rows = items(&node["items"]).iter().map(|container| {
        let [id, name, state, cpus, calls, served] =
            ["id", "name", "state", "cpus", "calls", "served"].map(|key| text(&container[key]));
        let memory = bytes(&container["memory"]);
        [name, state, memory, cpus + "m", calls, served, id]
    });
    let headings = [
        "SERVES",
        "STATE",
        "MEMORY",
        "CPU",
        "CALLS",
        "SERVED",
        "CONTAINER",
    ];
    let (memory, cpu, calls) = (&node["memory"], &node["cpu"], &node["calls"]);
    let summary = format!(
        "{}\n\nMemory: {} of {}. CPU: {}m of {}m. Calls: {} running, {} waiting.",
        table(headings, rows),
        bytes(&memory["used"]),
        bytes(&memory["total"]),
        cpu["used"],
        cpu["total"],
        calls["running"],
        calls["waiting"],
    );
    out.print(&node, summary)
}

pub async fn list(client: &Client, app: Option<String>, out: Output) -> Result<()> {
    let mut apps = match app {
        Some(app) => vec![
            names::one(client, "app", "/v2/apps", &[], &app)
                .await?
                .definition,
        ],
        None => client.list("/v2/apps", &[]).await?,
    };
    let mut rows = Vec::new();
    for app in &mut apps {
        let (id, app_name) = (text(&app["id"]), text(&app["name"]));
        let mut functions = client.list("/v2/fns", &[("app_id", &id)]).await?;
        let triggers = client.list("/v2/triggers", &[("app_id", &id)]).await?;
        if functions.is_empty() {
            rows.push([&app_name, "", "(no functions)", "", ""].map(String::from));
        }
        for function in &mut functions {
            let own = triggers.iter().filter(|t| t["fn_id"] == function["id"]);
            let described: Vec<String> = own.clone().map(describe_trigger).collect();
            rows.push([
                format!("{app_name}/{}", text(&function["name"])),
                text(&function["revision"]),
                code(function),
                format!("{} MiB", function["memory"]),
                described.join(", "),
            ]);
            function["triggers"] = own.cloned().collect();
        }
        app["functions"] = functions.into();
    }
    let headings = ["FUNCTION", "REVISION", "RUNS", "MEMORY", "TRIGGERS"];
    out.print(&apps.into(), table(headings, rows))
}

/// An HTTP trigger's URL, or another's type and source.
pub fn describe_trigger(trigger: &Value) -> String {
    let (kind, source) = (text(&trigger["type"]), text(&trigger["source"]));
    let methods: Vec<String> = items(&trigger["methods"]).iter().map(text).collect();
    let next_run = time(&trigger["status"]["next_run"]);
    match trigger["annotations"][HTTP_ENDPOINT].as_str() {
        Some(url) if methods.is_empty() => url.to_owned(),
        Some(url) => format!("{} {url}", methods.join("|")),
        None if next_run.is_empty() => format!("{kind} {source}"),
        None => format!("{kind} {source} (next at {next_run})"),
    }
}

fn code(function: &Value) -> String {
    match function["environment"].as_str() {
        Some(environment) => environment.to_owned(),
        None => text(&function["image"]),
    }
}

pub async fn delete(client: &Client, args: DeleteArgs, out: Output) -> Result<()> {
    let name = &args.name;
    let mut found = name.find(client).await?;
    let what = match (&args.trigger, &name.function) {
        (Some(trigger), _) => {
            name.require_function()?;
            let [app_id, fn_id] = ["app_id", "id"].map(|key| text(&found.definition[key]));
            let filter = [("app_id", app_id.as_str()), ("fn_id", &fn_id)];
            found = names::one(client, "trigger", "/v2/triggers", &filter, trigger).await?;
            format!("the trigger {trigger} of {name}")
        }
        (None, Some(_)) => format!("the function {name}"),
        (None, None) => format!("the app {name} and all its functions"),
    };
    if !args.yes {
        ensure!(io::stdin().is_terminal(), "add --yes to delete {what}");
        tell(format_args!("Delete {what}? [y/N]"));
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        let agreed = matches!(answer.trim().to_lowercase().as_str(), "y" | "yes");
        ensure!(agreed, "nothing was deleted");
    }
    client.delete(&found.path).await?;
    out.print(&found.definition, format_args!("Deleted {what}"))
}

pub async fn rollback(client: &Client, args: RollbackArgs, out: Output) -> Result<()> {
    let name = &args.name;
    name.require_function()?;
    let path = name.find(client).await?.path;
    if args.list {
        let revisions = client.list(&format!("{path}/revisions"), &[]).await?;
        let rows = revisions.iter().map(|revision| {
            let [number, package, restored] =
                ["revision", "package", "restored_from"].map(|key| text(&revision[key]));
            let created = time(&revision["created_at"]);
            [number, created, code(revision), package, restored]
        });
        let table = table(["REVISION", "TIME", "RUNS", "PACKAGE", "RESTORES"], rows);
        return out.print(&revisions.into(), table);
    }
    let choice = json!({ "revision": args.to });
    let function = client.post(&format!("{path}/rollback"), &choice).await?;
    let now = &function["revision"];
    let from = &client.get(&format!("{path}/revisions/{now}"), &[]).await?["restored_from"];
    let summary = format!("{name} is at revision {now}, a copy of revision {from}");
    out.print(&function, summary)
}
