//! The server under test: a new fnserver, or whichever answers at `CONTRACT_URL`.

use std::{env, ops::Deref, time::Duration};

use crate::support::{Api, Builder, Function, Reply, Server, Value, json, unique};

/// Fn frees a container a moment after its reply, and launches another for a call in between.
const FN_RELEASE_TIME: Duration = Duration::from_millis(300);

/// A well-formed id that nothing has.
pub const UNKNOWN_ID: &str = "01ARZ3NDEKTSV4RRFFQ69G5FAV";

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Fn,
    Fnserver,
}

pub struct Target {
    pub kind: Kind,
    api: Api,
    server: Option<Server>,
    /// Begins the name of each app of this test, so that no other app is touched.
    prefix: String,
}

impl Deref for Target {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Target {
    pub async fn new() -> Self {
        Self::reach(Server::builder()).await
    }

    /// Like `new`, but a server that has to be started requires a token.
    pub async fn guarded() -> Self {
        Self::reach(Server::builder().token(&unique("a-token-for-the-test"))).await
    }

    async fn reach(builder: Builder) -> Self {
        let (api, server) = match env::var("CONTRACT_URL") {
            Ok(url) => (Api::at(&url, env::var("CONTRACT_TOKEN").ok()), None),
            Err(_) => {
                let server = builder.start().await;
                (Api::clone(&server), Some(server))
            }
        };
        let kind = match server.is_none() && api.get("/v2/containers").await.status == 404 {
            true => Kind::Fn,
            false => Kind::Fnserver,
        };
        Self {
            kind,
            api,
            server,
            prefix: unique("contract"),
        }
    }

    /// What to expect where the servers deliberately differ.
    pub fn differs<T>(&self, on_fn: T, on_fnserver: T) -> T {
        match self.kind {
            Kind::Fn => on_fn,
            Kind::Fnserver => on_fnserver,
        }
    }

    /// A new name for an app, which `finish` will delete.
    pub fn app_name(&self) -> String {
        unique(&self.prefix)
    }

    pub async fn create_app(&self, mut fields: Value) -> Value {
        fields["name"] = self.app_name().into();
        self.api.create_app(fields).await
    }

    /// Deploys the test function in a new app.
    pub async fn deploy(&self, fields: Value) -> Function {
        let app = self.create_app(json!({})).await;
        self.deploy_in(&app, fields).await
    }

    /// Deploys a function whose calls, if each follows `settle`, all reach one container.
    pub async fn deploy_single(&self, mut fields: Value) -> Function {
        fields["max_containers"] = 1.into();
        fields["idle_timeout"] = 600.into();
        self.deploy(fields).await
    }

    /// Lets the previous call's container become free.
    pub async fn settle(&self) {
        if self.kind == Kind::Fn {
            tokio::time::sleep(FN_RELEASE_TIME).await;
        }
    }

    /// Identifies the process that serves the function now.
    pub async fn instance(&self, function: &Function) -> Value {
        self.settle().await;
        let instance = self.report(function).await["instance"].take();
        self.settle().await;
        instance
    }

    pub async fn finish(self) {
        if let Some(server) = self.server {
            return server.finish().await;
        }
        for app in self.list("/v2/apps").await {
            if text(&app["name"]).starts_with(&self.prefix) {
                self.delete(&path_of("apps", &app)).await.expect(204);
            }
        }
    }
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    match value.as_str() {
        Some(text) => text,
        None => panic!("{value} is not a string"),
    }
}

/// `/v2/{collection}/{id}`
pub fn path_of(collection: &str, resource: &Value) -> String {
    format!("/v2/{collection}/{}", text(&resource["id"]))
}

/// `base`, with the members of `changes` put in.
pub fn with(base: &Value, changes: Value) -> Value {
    let mut members = base.as_object().unwrap().clone();
    members.extend(changes.as_object().unwrap().clone());
    members.into()
}

pub fn names(items: &[Value]) -> Vec<&str> {
    items.iter().map(|item| text(&item["name"])).collect()
}

/// Asserts the status, and that the message begins with Fn's. fnserver may go on to name the cause.
#[track_caller]
pub fn assert_error(reply: &Reply, status: u16, message: &str) {
    let got = reply.message();
    assert!(
        reply.status == status && got.starts_with(message),
        "expected {status} {message:?}, got {} {got:?}",
        reply.status
    );
    assert!(
        reply
            .header("content-type")
            .unwrap()
            .starts_with("application/json")
    );
}

#[track_caller]
pub fn assert_is_id(id: &str) {
    let known = |letter| "0123456789ABCDEFGHJKMNPQRSTVWXYZ".contains(letter);
    assert!(id.len() == 26 && id.chars().all(known), "{id} is no id");
}

/// Asserts the id and the times that the server gives a new resource.
#[track_caller]
pub fn assert_is_new(resource: &Value) {
    assert_is_id(text(&resource["id"]));
    assert_eq!(resource["created_at"], resource["updated_at"]);
    let time = text(&resource["created_at"]);
    time.parse::<jiff::Timestamp>().unwrap();
    let (_, fraction) = time.split_once('.').unwrap();
    let decimals = fraction.chars().take_while(char::is_ascii_digit).count();
    assert_eq!(decimals, 3, "{time}");
}
