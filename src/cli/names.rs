//! `APP` and `APP/FN`, and the definitions that they name.

use std::{convert::Infallible, fmt, str::FromStr};

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::{client::Client, output::text};

#[derive(Clone)]
pub struct Name {
    pub app: String,
    pub function: Option<String>,
}

/// An app or a function, as the server has it.
pub struct Found {
    /// Its route in the API.
    pub path: String,
    pub definition: Value,
}

impl FromStr for Name {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        let (app, function) = match text.split_once('/') {
            // `shop/$UNSET` must not come to mean the whole app.
            Some((app, function)) => (app, Some(function.to_owned())),
            None => (text, None),
        };
        let app = app.to_owned();
        Ok(Self { app, function })
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.function {
            Some(function) => write!(f, "{}/{function}", self.app),
            None => f.write_str(&self.app),
        }
    }
}

impl Name {
    pub fn require_function(&self) -> Result<&str> {
        let missing = || format!("name a function as APP/FN, not {self}; see `fnserver list`");
        self.function.as_deref().with_context(missing)
    }

    pub async fn find(&self, client: &Client) -> Result<Found> {
        let mut found = one(client, "app", "/v2/apps", &[], &self.app).await?;
        if let Some(function) = &self.function {
            let app_id = text(&found.definition["id"]);
            found = one(
                client,
                "function",
                "/v2/fns",
                &[("app_id", &app_id)],
                function,
            )
            .await?;
        }
        Ok(found)
    }
}

/// The item of a list that has this name. The error suggests the nearest one.
pub async fn one(
    client: &Client,
    kind: &str,
    list: &str,
    filter: &[(&str, &str)],
    name: &str,
) -> Result<Found> {
    if let Some(definition) = client.find(list, filter, name).await? {
        let path = format!("{list}/{}", text(&definition["id"]));
        return Ok(Found { path, definition });
    }
    let all = client.list(list, filter).await?;
    let names = all.iter().filter_map(|item| item["name"].as_str());
    match nearest(name, names) {
        Some(meant) => bail!("there is no {kind} {name:?}; did you mean {meant:?}?"),
        None => bail!("there is no {kind} {name:?}; see `fnserver list`"),
    }
}

/// The known name that `typed` most likely misspells.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let likeness = |name: &str| strsim::jaro_winkler(&typed, &name.to_lowercase());
    let scored = known.into_iter().map(|name| (likeness(name), name));
    let (score, name) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (score > 0.75).then_some(name)
}
