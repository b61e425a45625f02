//! An app: a named group of functions and triggers, with what they share.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Annotations, AnnotationsPatch, Config, Id, InvokeKey, MAX_NAME_BYTES, Mount, Recipient,
    Refusal, Secrets, SyslogUrl, Time, VariablesPatch, Volume, agrees, given, is_plain_name,
    refusal::require, volume::MAX_VOLUMES_OF_APP,
};

/// The app of a function for which none is named.
pub const DEFAULT_APP: &str = "default";
const SHAPES: [&str; 3] = ["GENERIC_X86", "GENERIC_ARM", "GENERIC_X86_ARM"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct App {
    pub id: Id,
    pub name: String,
    #[serde(default, skip_serializing_if = "Config::is_empty")]
    pub config: Config,
    #[serde(default, skip_serializing_if = "Annotations::is_empty")]
    pub annotations: Annotations,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub syslog_url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notify: Option<Recipient>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shape: Option<String>,
    #[serde(skip)]
    pub secrets: Secrets,
    #[serde(skip)]
    pub invoke_key: Option<InvokeKey>,
    /// By name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub volumes: BTreeMap<String, Volume>,
    pub created_at: Time,
    pub updated_at: Time,
}

/// An app to create, or the changes to one. What an update leaves out stays as it is.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct AppInput {
    /// Not allowed on create. On update, it must be the id in the path.
    pub id: Option<String>,
    /// Required on create, and fixed from then on.
    #[schema(max_length = 255, example = "shop")]
    pub name: Option<String>,
    pub config: Option<VariablesPatch>,
    pub annotations: Option<AnnotationsPatch>,
    /// Where the functions' output is forwarded. `""` clears it.
    pub syslog_url: Option<String>,
    /// Who is told of trouble: a webhook's URL, or the name of one of the app's functions. `""` clears it.
    #[schema(max_length = 2048)]
    pub notify: Option<String>,
    /// `GENERIC_X86`, `GENERIC_ARM` or `GENERIC_X86_ARM`, for Fn's CLI. Ignored on update.
    pub shape: Option<String>,
    pub secrets: Option<VariablesPatch>,
    /// The key that callers must present. `""` clears it.
    #[schema(write_only, max_length = 256)]
    pub invoke_key: Option<String>,
}

impl App {
    pub fn create(input: AppInput) -> Result<Self, Refusal> {
        require!(
            given(input.id).is_none(),
            "App ID cannot be supplied on create"
        );
        let name = input.name.unwrap_or_default();
        require!(!name.is_empty(), "Missing Name");
        require!(
            name.len() <= MAX_NAME_BYTES,
            "App name must be {MAX_NAME_BYTES} characters or less"
        );
        require!(is_plain_name(&name), "Invalid app name");
        let annotations = Annotations::create(input.annotations)?;
        let syslog_url = syslog_url(input.syslog_url.as_deref().unwrap_or_default())?;
        let shape = given(input.shape);
        require!(
            shape.as_deref().is_none_or(|shape| SHAPES.contains(&shape)),
            "Invalid app shape"
        );
        let invoke_key = given(input.invoke_key).map(|key| InvokeKey::new(&key));
        let now = Time::now();
        Ok(Self {
            id: Id::generate(),
            name,
            config: Config::create(input.config)?,
            annotations,
            syslog_url,
            notify: Recipient::of_app(None, input.notify)?,
            shape,
            secrets: Secrets::default().merged(input.secrets)?,
            invoke_key: invoke_key.transpose()?,
            volumes: BTreeMap::new(),
            created_at: now,
            updated_at: now,
        })
    }

    /// The result equals `self` if the input changes nothing.
    pub fn updated(&self, input: AppInput) -> Result<Self, Refusal> {
        require!(
            agrees(input.id, self.id),
            "App ID in path does not match ID in body"
        );
        if given(input.name).is_some_and(|name| name != self.name) {
            return Err(Refusal::conflict("Could not update - name is immutable"));
        }
        let mut app = Self {
            annotations: self.annotations.merged(input.annotations)?,
            config: self.config.merged(input.config)?,
            secrets: self.secrets.merged(input.secrets)?,
            notify: Recipient::of_app(self.notify.as_ref(), input.notify)?,
            ..self.clone()
        };
        // One that stays as it was may have been stored under looser rules.
        if let Some(url) = input.syslog_url
            && Some(&url) != self.syslog_url.as_ref()
        {
            app.syslog_url = syslog_url(&url)?;
        }
        match (input.invoke_key.as_deref(), &self.invoke_key) {
            (None, _) => {}
            (Some(""), _) => app.invoke_key = None,
            (Some(key), Some(old)) if old.accepts(key.as_bytes()) => {}
            (Some(key), _) => app.invoke_key = Some(InvokeKey::new(key)?),
        }
        if app != *self {
            app.updated_at = self.updated_at.next();
        }
        Ok(app)
    }

    pub fn volume(&self, name: &str) -> Result<&Volume, Refusal> {
        match self.volumes.get(name) {
            None => Err(Refusal::NO_VOLUME),
            Some(volume) if volume.is_being_removed => Err(Refusal::conflict(format!(
                "The volume {name:?} is being deleted"
            ))),
            Some(volume) => Ok(volume),
        }
    }

    /// The node that has its volumes, and so runs all its functions.
    pub fn node(&self) -> Option<Id> {
        self.volumes.values().next()?.node
    }

    /// The app with the volumes that `mounts` are the first to name, if there are any. An app's first
    /// volume is on `node`.
    pub fn with_volumes_for(
        &self,
        mounts: &[Mount],
        node: Option<Id>,
    ) -> Result<Option<Self>, Refusal> {
        let mut grown = None;
        for Mount { name, .. } in mounts {
            if self.volumes.contains_key(name) {
                self.volume(name)?;
                continue;
            }
            let volume = Volume {
                created_at: Time::now(),
                node: self.node().or(node),
                is_being_removed: false,
            };
            let volumes = &mut grown.get_or_insert_with(|| self.clone()).volumes;
            volumes.insert(name.clone(), volume);
            require!(
                volumes.len() <= MAX_VOLUMES_OF_APP,
                "An app may have at most {MAX_VOLUMES_OF_APP} volumes: delete one that it no \
                 longer needs"
            );
        }
        Ok(grown)
    }
}

fn syslog_url(text: &str) -> Result<Option<String>, Refusal> {
    let url = text.trim();
    if url.is_empty() {
        return Ok(None);
    }
    url.parse::<SyslogUrl>()?;
    Ok(Some(url.to_owned()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::input;

    fn app() -> App {
        App::create(input(json!({
            "name": "größe_1-a", "config": {"A": "1"}, "syslog_url": "tcp+tls://logs:6514",
            "shape": "GENERIC_ARM", "secrets": {"S": "hunter2"}, "invoke_key": "open-sesame",
            "created_at": "0001-01-01T00:00:00.000Z", "unknown": 1,
        })))
        .unwrap()
    }

    #[test]
    fn bad_apps_get_fns_messages() {
        for (body, message) in [
            (json!({"id": "x"}), "App ID cannot be supplied on create"),
            (json!({"name": ""}), "Missing Name"),
            (
                json!({"name": "a".repeat(256)}),
                "App name must be 255 characters or less",
            ),
            (json!({"name": "a.b"}), "Invalid app name"),
            (json!({"name": "a", "shape": "X"}), "Invalid app shape"),
            (
                json!({"name": "a", "syslog_url": "http://x"}),
                "invalid syslog url: \"http://x\" invalid scheme, only [tcp, udp, unix, \
                 unixgram, tcp+tls] are supported",
            ),
            (
                json!({"name": "a", "syslog_url": "tcp://x:y"}),
                "invalid syslog url: \"tcp://x:y\" invalid port number",
            ),
        ] {
            assert_eq!(App::create(input(body)), Err(Refusal::invalid(message)));
        }
    }

    #[test]
    fn putting_back_what_is_there_changes_nothing() {
        let app = app();
        let same = json!({"secrets": {"S": "hunter2"}, "invoke_key": "open-sesame", "shape": "X"});
        for body in [json!({}), json!(app), same] {
            assert_eq!(app.updated(input(body)).unwrap(), app);
        }
    }

    #[test]
    fn empty_strings_clear() {
        let old = app();
        let body = json!({"syslog_url": "", "invoke_key": "", "secrets": {"S": ""}, "name": ""});
        let new = old.updated(input(body)).unwrap();
        assert_eq!((new.syslog_url, new.invoke_key), (None, None));
        assert_eq!(new.secrets, Secrets::default());
        assert_eq!((new.name, new.config), (old.name, old.config));
        assert!(new.updated_at > old.updated_at);
    }

    #[test]
    fn the_name_and_id_are_fixed() {
        let refusal = |body| app().updated(input(body)).unwrap_err();
        assert!(matches!(
            refusal(json!({"name": "b"})),
            Refusal::Conflict(_)
        ));
        assert!(matches!(refusal(json!({"id": "b"})), Refusal::Invalid(_)));
    }

    #[test]
    fn neither_json_nor_debug_shows_a_secret() {
        let shown = format!("{} {:?}", json!(app()), app());
        for hidden in ["hunter2", "open-sesame", "salt"] {
            assert!(!shown.contains(hidden), "{shown}");
        }
    }
}
