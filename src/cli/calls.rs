//! `fnserver calls` and `fnserver logs`.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use anyhow::Result;
use bytes::Bytes;
use http::{Method, header::ACCEPT};
use serde_json::Value;

use super::{
    client::{Client, Refused, if_found},
    names::Name,
    output::{Output, Relay, items, say, table, tell, text, time},
};
use crate::model::Id;

const ALL_CALLS: &str = "/v2/calls";
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// Long enough for a server to restart.
const OUTAGE_LIMIT: Duration = Duration::from_secs(60);
/// The API cannot filter by app, so an app's calls are sought among this many of the newest.
const MAX_SEARCHED_CALLS: usize = 10_000;

#[derive(clap::Args)]
pub struct ListArgs {
    /// Only this app's or this function's.
    #[arg(value_name = "APP[/FN]")]
    name: Option<Name>,
    /// How many calls to show.
    #[arg(short = 'n', long, value_name = "COUNT", default_value_t = 20)]
    limit: usize,
}

#[derive(clap::Args)]
pub struct LogsArgs {
    /// Only this app's, this function's or this call's.
    #[arg(value_name = "APP[/FN] | CALL")]
    name: Option<Name>,
    /// How many past calls to show.
    #[arg(short = 'n', long, value_name = "COUNT", default_value_t = 10)]
    limit: usize,
    /// Go on printing each call as it ends.
    #[arg(short, long)]
    follow: bool,
}

pub async fn list(client: &Client, args: ListArgs, out: Output) -> Result<()> {
    let mut feed = Feed::of(client, args.name).await?;
    let calls = feed.recent(args.limit).await?;
    let rows = calls.iter().map(|call| {
        let [id, function, status, start, error] =
            ["id", "function", "status", "start", "error"].map(|field| text(&call[field]));
        let (when, error) = (time(&call["created_at"]), format!("{error:.80}"));
        [id, when, function, status, start, took(call), error]
    });
    let headings = [
        "CALL", "TIME", "FUNCTION", "STATUS", "START", "TOOK", "ERROR",
    ];
    let table = table(headings, rows);
    out.print(&calls.into(), table)
}

pub async fn logs(client: &Client, args: LogsArgs, out: Output) -> Result<()> {
    let given = args.name.as_ref().map(Name::to_string);
    if let Some(id) = given.filter(|given| given.parse::<Id>().is_ok()) {
        return log_of_one(client, &id, args.follow, out).await;
    }
    let mut feed = Feed::of(client, args.name).await?;
    // Taken first, so that no call falls between the past and the future.
    let cursor = feed.now().await?;
    let mut past = feed.recent(args.limit).await?;
    past.retain(has_ended);
    for call in past.iter().rev() {
        feed.print(call.clone(), out).await?;
    }
    if !args.follow {
        return Ok(());
    }
    let is_new = |call: &Value| past.iter().all(|shown| shown["id"] != call["id"]);
    feed.follow(cursor, is_new, out).await
}

async fn log_of_one(client: &Client, id: &str, wait: bool, out: Output) -> Result<()> {
    let mut call = loop {
        let call = client.get(&format!("{ALL_CALLS}/{id}"), &[]).await?;
        if !wait || has_ended(&call) {
            break call;
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    };
    let log = log_of(client, id).await?;
    if out.json {
        call["log"] = String::from_utf8_lossy(&log).into();
        return say(call);
    }
    let mut relay = Relay::new();
    relay.write(&log)?;
    relay.finish()
}

fn has_ended(call: &Value) -> bool {
    call["status"] != "queued" && call["status"] != "running"
}

/// Empty if the call wrote nothing, or its log has been removed.
pub async fn log_of(client: &Client, id: &str) -> Result<Bytes> {
    let request = client.request(Method::GET, &format!("{ALL_CALLS}/{id}/log"));
    match if_found(client.send(request.header(ACCEPT, "text/plain")).await)? {
        Some(response) => Ok(response.bytes().await?),
        None => Ok(Bytes::new()),
    }
}

/// The calls of everything, an app or a function. Each gains a `function`, as `APP/FN`.
pub struct Feed<'a> {
    client: &'a Client,
    path: String,
    app_id: Option<Value>,
    /// By function id.
    names: HashMap<String, String>,
}

impl<'a> Feed<'a> {
    pub async fn of(client: &'a Client, name: Option<Name>) -> Result<Self> {
        let (mut path, mut app_id) = (ALL_CALLS.to_owned(), None);
        if let Some(name) = name {
            let found = name.find(client).await?;
            match name.function {
                Some(_) => path = found.path + "/calls",
                None => app_id = Some(found.definition["id"].clone()),
            }
        }
        Ok(Self {
            client,
            path,
            app_id,
            names: HashMap::new(),
        })
    }

    pub async fn now(&self) -> Result<String> {
        let page = self.ended_after("now").await?;
        Ok(text(&page["next_cursor"]))
    }

    /// Prints the wanted calls as they end, until something fails.
    pub async fn follow(
        &mut self,
        mut cursor: String,
        wanted: impl Fn(&Value) -> bool,
        out: Output,
    ) -> Result<()> {
        let mut silent_since = None;
        loop {
            let page = match self.ended_after(&cursor).await {
                Ok(page) => page,
                Err(error) => {
                    let since = silent_since.get_or_insert_with(|| {
                        tell("warning: the server does not answer");
                        Instant::now()
                    });
                    if error.is::<Refused>() || since.elapsed() > OUTAGE_LIMIT {
                        return Err(error);
                    }
                    tokio::time::sleep(POLL_INTERVAL).await;
                    continue;
                }
            };
            silent_since = None;
            cursor = text(&page["next_cursor"]);
            let calls = items(&page["items"]);
            for call in self.select(calls.to_vec()).await? {
                if wanted(&call) {
                    self.print(call, out).await?;
                }
            }
            if calls.is_empty() {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        }
    }

    async fn ended_after(&self, cursor: &str) -> Result<Value> {
        let query = [("ended_after", cursor), ("per_page", "100")];
        self.client.get(&self.path, &query).await
    }

    /// Newest first.
    async fn recent(&mut self, limit: usize) -> Result<Vec<Value>> {
        let (mut calls, mut searched, mut cursor) = (Vec::new(), 0, Some(String::new()));
        while let Some(current) = cursor
            && calls.len() < limit
            && searched < limit.max(MAX_SEARCHED_CALLS)
        {
            let (page, next) = self.client.page(&self.path, &[], &current).await?;
            searched += page.len();
            calls.extend(self.select(page).await?);
            cursor = next;
        }
        calls.truncate(limit);
        Ok(calls)
    }

    async fn select(&mut self, mut calls: Vec<Value>) -> Result<Vec<Value>> {
        if let Some(app_id) = &self.app_id {
            calls.retain(|call| call["app_id"] == *app_id);
        }
        for call in &mut calls {
            let id = text(&call["fn_id"]);
            if !self.names.contains_key(&id) {
                let app = self.name_of("apps", &call["app_id"]).await?;
                let function = self.name_of("fns", &call["fn_id"]).await?;
                self.names.insert(id.clone(), format!("{app}/{function}"));
            }
            call["function"] = self.names[&id].clone().into();
        }
        Ok(calls)
    }

    async fn name_of(&self, list: &str, id: &Value) -> Result<String> {
        let path = format!("/v2/{list}/{}", text(id));
        let found = if_found(self.client.get(&path, &[]).await)?;
        Ok(found.map_or("(deleted)".into(), |found| text(&found["name"])))
    }

    async fn print(&self, mut call: Value, out: Output) -> Result<()> {
        let [id, function, status] = ["id", "function", "status"].map(|field| text(&call[field]));
        let log = log_of(self.client, &id).await?;
        let log = String::from_utf8_lossy(&log);
        let (when, took) = (time(&call["created_at"]), took(&call));
        let mut lines = format!("{when} {function} {id} {status} {took}");
        if let Some(error) = call["error"].as_str() {
            lines += &format!(": {}", error.replace('\n', "\n  "));
        }
        // Indented, so that nothing a function writes can pass for a call's heading.
        lines.extend(log.lines().map(|line| format!("\n  {line}")));
        call["log"] = log.into();
        out.print(&call, lines)
    }
}

fn took(call: &Value) -> String {
    let parts = ["queue_us", "startup_us", "run_us"].map(|part| call[part].as_u64().unwrap_or(0));
    format!("{:.1?}", Duration::from_micros(parts.iter().sum()))
}
