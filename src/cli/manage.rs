//! `fnserver ps`, `list` and `delete`.

use anyhow::Result;
use serde_json::json;

use super::{
    client::Client,
    names::{self, Found, Name},
    output::{Output, confirm, or_blank, size, table, time},
    replies::{Definition, Reply, annotation},
    volume,
};
use crate::{
    api::{AppView, Containers, FunctionView, TriggerView},
    model::{CanaryState, HTTP_ENDPOINT, RevisionCode, Share, TriggerAuth, TriggerJson},
};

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

pub async fn ps(client: &Client, out: Output) -> Result<()> {
    let node: Reply<Containers> = client.read("/v2/containers", &[]).await?;
    let rows = node.items.iter().map(|container| {
        [
            container.name.clone(),
            container.state.to_string(),
            size(container.memory),
            or_blank(
                (container.saved_memory_bytes > 0).then(|| size(container.saved_memory_bytes)),
            ),
            format!("{}m", container.cpus),
            container.workers.to_string(),
            container.calls.to_string(),
            container.served.to_string(),
            container.id.clone(),
        ]
    });
    let headings = [
        "SERVES",
        "STATE",
        "MEMORY",
        "SAVED",
        "CPU",
        "WORKERS",
        "CALLS",
        "SERVED",
        "CONTAINER",
    ];
    let mut summary = format!(
        "{}\n\nMemory: {} of {}. CPU: {}m of {}m. Calls: {} running, {} waiting.",
        table(headings, rows),
        size(node.memory.used),
        size(node.memory.total),
        node.cpu.used,
        node.cpu.total,
        node.calls.running,
        node.calls.waiting,
    );
    let asleep = node.items.iter().filter(|it| it.state == "asleep").count();
    if asleep > 0 {
        let saved = size(node.items.iter().map(|it| it.saved_memory_bytes).sum());
        summary += &format!("\nAsleep: {asleep}, which saves {saved}.");
    }
    out.print(&node, summary)
}

pub async fn list(client: &Client, app: Option<String>, out: Output) -> Result<()> {
    let mut apps: Vec<Reply<AppView>> = match app {
        Some(app) => vec![names::one(client, &[], &app).await?],
        None => client.list(&[]).await?,
    };
    let (mut rows, mut notes) = (Vec::new(), String::new());
    for app in &mut apps {
        let filter = [("app_id", &*app.id.to_string())];
        let mut functions = client.list::<FunctionView>(&filter).await?;
        let triggers = client.list::<TriggerView>(&filter).await?;
        if functions.is_empty() {
            rows.push([&app.name, "", "(no functions)", "", ""].map(String::from));
        }
        for function in &mut functions {
            let own = triggers.iter().filter(|t| t.trigger.fn_id == function.id);
            let own: Vec<_> = own.collect();
            let described = (own.iter()).map(|t| describe_trigger(t) + &describe_revisions(t));
            let private = function.private.then(|| "(private)".to_owned());
            let described: Vec<String> = private.into_iter().chain(described).collect();
            let name = format!("{}/{}", app.name, function.name);
            // Until the next deploy, since nobody may have been watching.
            if let Some(last) = &function.canary
                && last.state == CanaryState::RolledBack
                && last.reason.is_some()
                && function.revision <= last.revision + 1
            {
                notes += &format!("\n\n{name}: {last}");
            }
            let split = (function.running_canary()).map(|it| describe_split(&it.split()));
            rows.push([
                name,
                split.unwrap_or(function.revision.to_string()),
                runs(&function.code),
                format!("{} MiB", function.settings.memory),
                described.join(", "),
            ]);
            function.add("triggers", own);
        }
        app.add("functions", functions);
    }
    let headings = ["FUNCTION", "REVISION", "RUNS", "MEMORY", "TRIGGERS"];
    out.print(&apps, table(headings, rows) + &notes)
}

/// As in `3 (90%), 4 (10%)`.
fn describe_split(split: &[Share]) -> String {
    let total: f64 = split.iter().map(|share| f64::from(share.weight)).sum();
    let shares = split.iter().map(|share| {
        let revision = (share.revision).map_or("latest".to_owned(), |it| it.to_string());
        let percent = (1000.0 * f64::from(share.weight) / total).round() / 10.0;
        format!("{revision} ({percent}%)")
    });
    shares.collect::<Vec<_>>().join(", ")
}

/// As in ` [revision 3]`, for a trigger that does not just call the latest.
pub fn describe_revisions(TriggerView { trigger, .. }: &TriggerView) -> String {
    match (trigger.revision, &trigger.split[..]) {
        (Some(pin), _) => format!(" [revision {pin}]"),
        (None, []) => String::new(),
        (None, split) => format!(" [revisions {}]", describe_split(split)),
    }
}

/// An HTTP trigger's URL, or another's type and source.
pub fn describe_trigger(TriggerView { trigger, status }: &TriggerView) -> String {
    let (kind, source) = (&trigger.kind, &trigger.source);
    let next_run = status.as_ref().and_then(|status| status.next_run);
    match (annotation(&trigger.annotations, HTTP_ENDPOINT), next_run) {
        (Some(url), _) if trigger.methods.is_empty() => url + &http_notes(trigger),
        (Some(url), _) => format!("{} {url}{}", trigger.methods.join("|"), http_notes(trigger)),
        (None, None) if trigger.filter.is_empty() => format!("{kind} {source}"),
        (None, None) => format!("{kind} {source} ({})", trigger.filter.join(", ")),
        (None, Some(next)) => format!("{kind} {source} (next at {})", time(next)),
    }
}

fn http_notes(trigger: &TriggerJson) -> String {
    let auth = trigger.auth.map(|auth| match auth {
        TriggerAuth::None => "open",
        TriggerAuth::Basic => "password",
        TriggerAuth::Key => "key",
    });
    let rate_limit = trigger.rate_limit.map(String::from);
    let notes = [
        auth,
        rate_limit.as_deref(),
        trigger.r#async.then_some("async"),
    ];
    match Vec::from_iter(notes.into_iter().flatten()).join(", ") {
        none if none.is_empty() => none,
        notes => format!(" ({notes})"),
    }
}

pub fn runs(code: &RevisionCode) -> String {
    or_blank(code.environment().or(code.image()))
}

pub async fn delete(client: &Client, args: DeleteArgs, out: Output) -> Result<()> {
    let name = &args.name;
    let (path, definition, what) = match &args.trigger {
        Some(trigger) => {
            let function = name.find_function(client).await?;
            let [app_id, fn_id] = [function.app_id, function.id].map(|id| id.to_string());
            let filter = [("app_id", app_id.as_str()), ("fn_id", &fn_id)];
            let found = names::one::<TriggerView>(client, &filter, trigger).await?;
            let what = format!("the trigger {trigger} of {name}");
            (found.path(), json!(found), what)
        }
        None => {
            let found = name.find(client).await?;
            if let Found::App(app) = &found {
                volume::refuse_if_any(client, app).await?;
            }
            let what = match name.function {
                Some(_) => format!("the function {name}"),
                None => format!("the app {name} and all its functions"),
            };
            (found.path(), json!(found), what)
        }
    };
    confirm(args.yes, &format!("delete {what}"))?;
    client.delete(&path).await?;
    out.print(&definition, format_args!("Deleted {what}"))
}
