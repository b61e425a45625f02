//! The extensions that run beside one runtime, and the events that each has yet to take. No I/O.

use std::collections::VecDeque;

use serde::Deserialize;
use serde_json::Value;
use uuid::Uuid;

/// Lambda's own limit.
pub const MOST: usize = 10;
const MAX_NAME_BYTES: usize = 255;

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Subscription {
    Invoke,
    Shutdown,
}

#[derive(Default)]
pub struct Extensions {
    /// How many the init has started. Others run inside the runtime.
    pub started: usize,
    registered: Vec<Extension>,
}

pub struct Extension {
    id: Uuid,
    name: String,
    subscriptions: Vec<Subscription>,
    /// A call's at most, since the next waits for it to be taken, and the last event of all.
    events: VecDeque<Value>,
    has_asked: bool,
    is_asking: bool,
    has_ended: bool,
}

impl Extensions {
    /// `None` if there are too many.
    pub fn register(&mut self, name: &str, mut subscriptions: Vec<Subscription>) -> Option<Uuid> {
        let id = (self.registered.len() < MOST).then(Uuid::now_v7)?;
        subscriptions.dedup();
        self.registered.push(Extension {
            id,
            name: shown(name),
            subscriptions,
            events: VecDeque::new(),
            has_asked: false,
            is_asking: false,
            has_ended: false,
        });
        Some(id)
    }

    pub fn find(&mut self, id: Uuid) -> Option<&mut Extension> {
        self.registered.iter_mut().find(|it| it.id == id)
    }

    pub fn note_end(&mut self, name: &str) {
        let named = self.registered.iter_mut().filter(|it| it.name == name);
        named.for_each(|it| it.has_ended = true);
    }

    pub fn have_registered(&self) -> bool {
        self.registered.len() >= self.started
    }

    /// What keeps them from being ready.
    pub fn obstacle(&self) -> Option<String> {
        if !self.have_registered() {
            let (count, started) = (self.registered.len(), self.started);
            return Some(format!(
                "{count} of the {started} extensions in /opt/extensions registered"
            ));
        }
        let name = &self.registered.iter().find(|it| !it.has_asked)?.name;
        Some(format!("the extension {name} did not ask for an event"))
    }

    pub fn announce(&mut self, kind: Subscription, event: impl Fn() -> Value) {
        let all = self.registered.iter_mut();
        for extension in all.filter(|it| it.subscriptions.contains(&kind)) {
            extension.events.push_back(event());
        }
    }

    pub fn are_waiting(&self) -> bool {
        self.registered.iter().all(Extension::is_idle)
    }

    pub fn have_shut_down(&self) -> bool {
        let is_told = |it: &&Extension| it.subscriptions.contains(&Subscription::Shutdown);
        self.registered
            .iter()
            .filter(is_told)
            .all(Extension::is_idle)
    }
}

impl Extension {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn ask(&mut self) {
        (self.has_asked, self.is_asking) = (true, true);
    }

    pub fn next_event(&mut self) -> Option<Value> {
        let event = self.events.pop_front()?;
        self.is_asking = false;
        Some(event)
    }

    fn is_idle(&self) -> bool {
        self.has_ended || self.is_asking && self.events.is_empty()
    }
}

/// A name that the function chose, as an error may quote it.
pub fn shown(name: &str) -> String {
    name[..name.floor_char_boundary(MAX_NAME_BYTES)].replace(char::is_control, " ")
}
