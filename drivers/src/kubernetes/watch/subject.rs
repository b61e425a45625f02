//! What a watch's kind and filter mean to Kubernetes.

use serde_json::Value;

use crate::{
    DriverError, EngineEvent, Result, WatchSubject,
    kubernetes::{
        api::{Api, found, items, text},
        manifest::is_name,
    },
    spec::INSTALLATION_LABEL,
};

const ACTIONS: [&str; 3] = ["added", "modified", "deleted"];
/// The object was added or modified at a time that Kubernetes no longer has the history of.
pub(super) const RESYNCED: &str = "resynced";

pub(super) struct Subject {
    /// Of the collection.
    pub path: String,
    filter: Filter,
}

#[derive(Default)]
struct Filter {
    namespace: Option<String>,
    labels: String,
    fields: String,
    /// Empty means all.
    actions: Vec<String>,
}

impl Subject {
    pub async fn resolve(api: &Api, subject: &WatchSubject) -> Result<Self> {
        let (kind, mut filter) = (&subject.kind, Filter::parse(&subject.filter)?);
        let (plural, group) = kind.split_once('.').unwrap_or((kind, ""));
        let served = match is_name(kind) && (group.is_empty() || is_name(group)) {
            true => discover(api, plural, group).await?,
            false => None,
        };
        let Some((base, resource)) = served else {
            return Err(DriverError::Invalid(format!(
                "Kubernetes has no kind {kind:?}. Give the plural and the group that `kubectl \
                 api-resources -o name` shows, such as pods or deployments.apps"
            )));
        };
        let refuse = |cause| Err(DriverError::Invalid(format!("{kind} {cause}")));
        if !items(&resource["verbs"]).any(|verb| verb == "watch") {
            return refuse("cannot be watched");
        }
        let path = match &filter.namespace {
            Some(_) if resource["namespaced"] != true => return refuse("are in no namespace"),
            Some(namespace) => format!("{base}/namespaces/{namespace}/{plural}"),
            None => format!("{base}/{plural}"),
        };
        // Every node's pods have this label, each with its own value.
        if (plural, group) == ("pods", "") {
            append(&mut filter.labels, &format!("!{INSTALLATION_LABEL}"));
        }
        Ok(Self { path, filter })
    }

    pub fn selectors(&self) -> [(&str, &str); 2] {
        let Filter { labels, fields, .. } = &self.filter;
        [("labelSelector", labels), ("fieldSelector", fields)]
    }

    /// `None` if the filter leaves it out.
    pub fn event(&self, action: &str, mut object: Value) -> Option<EngineEvent> {
        let wanted = &self.filter.actions;
        let fits = |it: &String| it == action || (action == RESYNCED && it != "deleted");
        if !(wanted.is_empty() || wanted.iter().any(fits)) || is_about_own_pod(&object) {
            return None;
        }
        let metadata = object.get_mut("metadata")?.as_object_mut()?;
        // Bookkeeping, and often the larger half.
        metadata.shift_remove("managedFields");
        let parts = ["namespace", "name"].map(|field| metadata.get(field).map(text));
        Some(EngineEvent {
            action: action.to_owned(),
            name: Vec::from_iter(parts.into_iter().flatten()).join("/"),
            body: object.to_string().into_bytes(),
        })
    }
}

impl Filter {
    fn parse(terms: &[String]) -> Result<Self> {
        let mut filter = Self::default();
        for term in terms {
            let refuse = |cause| Err(DriverError::Invalid(format!("the filter {term:?} {cause}")));
            match term.split_once('=').unwrap_or_default() {
                ("namespace", _) if filter.namespace.is_some() => {
                    return refuse("names a second namespace");
                }
                ("namespace", name) if is_name(name) => filter.namespace = Some(name.to_owned()),
                ("namespace", _) => return refuse("has no valid namespace"),
                ("label" | "field", "") => return refuse("has no selector"),
                ("label", selector) => append(&mut filter.labels, selector),
                ("field", selector) => append(&mut filter.fields, selector),
                ("event", it) if ACTIONS.contains(&it) => filter.actions.push(it.to_owned()),
                ("event", _) => return refuse("must name added, modified or deleted"),
                _ => return refuse("must begin with namespace=, label=, field= or event="),
            }
        }
        Ok(filter)
    }
}

fn append(selectors: &mut String, selector: &str) {
    if !selectors.is_empty() {
        selectors.push(',');
    }
    selectors.push_str(selector);
}

/// The path of the most preferred version that serves the kind, and what that says of it.
async fn discover(api: &Api, plural: &str, group: &str) -> Result<Option<(String, Value)>> {
    const ACTION: &str = "list its kinds";
    let mut bases = vec!["/api/v1".to_owned()];
    if !group.is_empty() {
        let about = found(api.get(ACTION, &format!("/apis/{group}")).await)?.unwrap_or_default();
        let versions = items(&about["versions"]).map(|it| text(&it["groupVersion"]));
        bases = versions.map(|it| format!("/apis/{it}")).collect();
    }
    for base in bases {
        let served = api.get(ACTION, &base).await?;
        if let Some(resource) = items(&served["resources"]).find(|it| it["name"] == plural) {
            return Ok(Some((base, resource.clone())));
        }
    }
    Ok(None)
}

/// An `Event` has no labels of its subject, only its name. To report those of the servers' own pods
/// would let a function's start call it again.
fn is_about_own_pod(object: &Value) -> bool {
    ["involvedObject", "regarding"].into_iter().any(|field| {
        let id = text(&object[field]["name"]).strip_prefix("fnserver-");
        object[field]["kind"] == "Pod"
            && id.is_some_and(|id| id.len() == 32 && id.bytes().all(|it| it.is_ascii_hexdigit()))
    })
}
