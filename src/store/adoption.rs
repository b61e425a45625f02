//! Fn's rows, checked by the same rules as a request that creates them.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;

use super::DefinitionSet;
use crate::model::{App, AppInput, Function, FunctionInput, Id, Time, Trigger, TriggerInput};

/// A database that has these tables is Fn's, from any version that has the v2 API.
pub const MARKS: [&str; 3] = ["apps", "fns", "schema_migrations"];
pub const TAKEN: [&str; 3] = ["apps", "fns", "triggers"];
/// Each with what it holds.
pub const LEFT: [(&str, &str); 3] = [
    ("routes", "routes of the v1 API"),
    ("calls", "call records"),
    ("logs", "call logs"),
];

#[derive(Default)]
pub struct Tables {
    /// Of those that are taken, in order of id.
    pub rows: HashMap<&'static str, Vec<Row>>,
    /// Of those that are left.
    pub counts: HashMap<&'static str, i64>,
}

/// Its values as text, by name, since which columns there are depends on the database's history.
pub struct Row(pub HashMap<String, Vec<u8>>);

/// What can be taken, and a line for each thing that cannot.
pub fn read(tables: &Tables) -> (DefinitionSet, Vec<String>) {
    let mut left = Vec::new();
    let mut each = |table: &str, take: &mut dyn FnMut(&Row) -> Result<()>| {
        for row in tables.rows.get(table).into_iter().flatten() {
            if let Err(cause) = take(row) {
                let shown = |column| row.text(column).ok().flatten().unwrap_or_default();
                let (id, name) = (shown("id"), shown("name"));
                left.push(format!("row {id:?} ({name:?}) of {table}: {cause:#}"));
            }
        }
    };

    let mut apps = HashMap::new();
    each("apps", &mut |row| {
        let app = app(row)?;
        apps.insert(app.id, app);
        Ok(())
    });

    let mut functions = HashMap::new();
    each("fns", &mut |row| {
        let function = function(row)?;
        ensure!(apps.contains_key(&function.app_id), "its app is missing");
        functions.insert(function.id, function);
        Ok(())
    });

    // Fn does not check a trigger when it is changed.
    let mut triggers: HashMap<Id, Vec<Trigger>> = HashMap::new();
    each("triggers", &mut |row| {
        let trigger = trigger(row)?;
        let function = functions.get(&trigger.fn_id);
        let function = function.context("its function is missing")?;
        ensure!(
            function.app_id == trigger.app_id,
            "its function belongs to another app"
        );
        let siblings = triggers.entry(trigger.app_id).or_default();
        if let Some(first) = siblings.iter().find(|other| other.collides_with(&trigger)) {
            bail!("trigger {} has the same source", first.id);
        }
        siblings.push(trigger);
        Ok(())
    });

    for (table, what) in LEFT {
        if let Some(count @ 1..) = tables.counts.get(table) {
            left.push(format!("{what} ({count} in {table})"));
        }
    }
    let taken = DefinitionSet {
        apps: apps.into_values().collect(),
        functions: functions.into_values().collect(),
        triggers: triggers.into_values().flatten().collect(),
        ..DefinitionSet::default()
    };
    (taken, left)
}

fn app(row: &Row) -> Result<App> {
    let app = App::create(AppInput {
        name: row.text("name")?,
        config: row.json("config")?,
        annotations: row.json("annotations")?,
        syslog_url: row.text("syslog_url")?,
        shape: row.text("shape")?,
        ..AppInput::default()
    })?;
    let (id, created_at, updated_at) = row.identity()?;
    Ok(App {
        id,
        created_at,
        updated_at,
        ..app
    })
}

fn function(row: &Row) -> Result<Function> {
    let input = FunctionInput {
        app_id: row.text("app_id")?,
        name: row.text("name")?,
        image: row.text("image")?,
        memory: row.number("memory")?,
        timeout: row.number("timeout")?,
        idle_timeout: row.number("idle_timeout")?,
        config: row.json("config")?,
        annotations: row.json("annotations")?,
        ..FunctionInput::default()
    };
    // Fn has held the timeout to its own limit already.
    let mut function = Function::create(input, Duration::MAX)?;
    (function.id, function.created_at, function.updated_at) = row.identity()?;
    function.shape = row.text("shape")?;
    for revision in function.revisions.values_mut() {
        Arc::make_mut(revision).created_at = function.updated_at;
    }
    Ok(function)
}

fn trigger(row: &Row) -> Result<Trigger> {
    let trigger = Trigger::create(TriggerInput {
        name: row.text("name")?,
        app_id: row.text("app_id")?,
        fn_id: row.text("fn_id")?,
        kind: row.text("type")?,
        source: row.text("source")?,
        annotations: row.json("annotations")?,
        ..TriggerInput::default()
    })?;
    let (id, created_at, updated_at) = row.identity()?;
    Ok(Trigger {
        id,
        created_at,
        updated_at,
        ..trigger
    })
}

impl Row {
    /// `None` if the column is missing, null or empty.
    fn text(&self, column: &str) -> Result<Option<String>> {
        let bytes = self.0.get(column).filter(|bytes| !bytes.is_empty());
        let text = bytes.cloned().map(String::from_utf8).transpose();
        text.with_context(|| format!("{column} is not UTF-8"))
    }

    fn number(&self, column: &str) -> Result<Option<i64>> {
        let number = self.text(column)?.map(|text| text.parse()).transpose();
        number.with_context(|| format!("{column} is not a whole number"))
    }

    fn json<T: DeserializeOwned>(&self, column: &str) -> Result<Option<T>> {
        let text = self.text(column)?.filter(|text| !text.trim().is_empty());
        let value = text.map_or(Ok(None), |text| serde_json::from_str(&text));
        value.with_context(|| format!("{column} is not valid"))
    }

    /// The id, and the times of creation and update. An id knows when it was made.
    fn identity(&self) -> Result<(Id, Time, Time)> {
        let id: Id = self.text("id")?.unwrap_or_default().parse()?;
        let time = |column| {
            let time: Time = self.text(column).ok()??.parse().ok()?;
            time.is_set().then_some(time)
        };
        let created_at = time("created_at").unwrap_or(Time(id.unix_millis().cast_signed()));
        Ok((id, created_at, time("updated_at").unwrap_or(created_at)))
    }
}
