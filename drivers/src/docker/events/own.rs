//! Tells the events that any installation causes, so that no function can set itself off. An event
//! that may be a server's counts as one. No I/O.

use std::collections::HashSet;

use super::{filter::IMAGE_EVENTS, wire::Event};
use crate::{
    Image,
    docker::{holds, replies::ListedContainer, sandbox::INSTALLATION_LABEL},
};

const IMAGE_PREFIXES: [&str; 3] = [holds::PREFIX, "localhost/fn-", "localhost/fnserver/"];
const INSTALLATION_ID_LENGTH: usize = 26;

#[derive(Default)]
pub(super) struct OwnObjects {
    /// The ids of those that exist, since a network's event has nothing else of its container.
    containers: HashSet<String>,
}

impl OwnObjects {
    pub fn add_listed(&mut self, listed: Vec<ListedContainer>) {
        let own = listed.into_iter().filter(|container| {
            let name = container.names.iter().flatten().next();
            let name = name.map_or("", |name| name.trim_start_matches('/'));
            (container.labels.as_ref()).is_some_and(|it| it.contains_key(INSTALLATION_LABEL))
                || is_build_step(name, container.image.as_deref())
        });
        self.containers.extend(own.map(|container| container.id));
    }

    pub fn learn(&mut self, event: &Event) {
        if event.kind == "container" && is_own_container(event) {
            self.containers.insert(event.actor.id.clone());
        }
    }

    /// Takes each event in turn, and says whether it is a server's own.
    pub fn follow(&mut self, event: &Event) -> bool {
        self.learn(event);
        match event.kind.as_str() {
            // Podman's word is `remove`.
            "container" if matches!(event.verb(), "destroy" | "remove") => {
                self.containers.remove(&event.actor.id)
            }
            "container" => is_own_container(event),
            "network" => {
                (event.attribute("container")).is_some_and(|id| self.containers.contains(id))
            }
            "volume" => is_own_volume(&event.actor.id),
            "image" => !IMAGE_EVENTS.contains(&event.verb()) || is_own_image(event.name()),
            _ => false,
        }
    }
}

fn is_own_container(event: &Event) -> bool {
    event.attribute(INSTALLATION_LABEL).is_some()
        || is_build_step(event.name(), event.attribute("image"))
}

/// A build cannot label its containers. They have a name that the engine made up, such as
/// `happy_turing`, and their image's id in place of its name, or no image after `FROM scratch`.
fn is_build_step(name: &str, image: Option<&str>) -> bool {
    let is_word = |word: &str| !word.is_empty() && word.bytes().all(|it| it.is_ascii_lowercase());
    let words = name.trim_end_matches(|c: char| c.is_ascii_digit());
    (words.split_once('_')).is_some_and(|(first, second)| is_word(first) && is_word(second))
        && image.is_none_or(|image| image.is_empty() || image.starts_with("sha256:"))
}

/// A volume's event has no labels. An anonymous one, which an image's `VOLUME` makes, has events
/// before its container does.
fn is_own_volume(name: &str) -> bool {
    let installation = name
        .strip_prefix("fnserver-")
        .and_then(|it| it.split_once('-'));
    installation.is_some_and(|(id, _)| id.len() == INSTALLATION_ID_LENGTH)
        || (name.len() == 64 && name.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

fn is_own_image(name: &str) -> bool {
    IMAGE_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) || Image::is_built_locally(name)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{super::wire::example, *};

    #[test]
    fn a_servers_containers_and_all_that_they_cause_are_its_own() {
        let ours = || json!({"name": "fnserver-1", INSTALLATION_LABEL: "any"});
        let named = |name, image| json!({"name": name, "image": image});
        let joined = |id| json!({"name": "bridge", "container": id});
        let tag = |name| json!({"name": name});
        let (anonymous, none) = ("0a".repeat(32), || json!({}));
        let volume = "fnserver-01MB63QA68EYFTABZKBFEGJ6EJ-app-posts";
        let mut own = OwnObjects::default();
        for (kind, action, id, attributes, is_own) in [
            ("container", "create", "a", ours(), true),
            (
                "container",
                "create",
                "b",
                named("happy_turing2", "sha256:0"),
                true,
            ),
            (
                "container",
                "create",
                "c",
                named("happy_turing", "nginx"),
                false,
            ),
            ("container", "create", "d", named("web", "sha256:0"), false),
            ("network", "connect", "n", joined("a"), true),
            ("network", "connect", "n", joined("b"), true),
            ("network", "connect", "n", joined("c"), false),
            ("network", "create", "n", tag("shop"), false),
            ("container", "destroy", "a", ours(), true),
            (
                "container",
                "destroy",
                "c",
                named("happy_turing", "nginx"),
                false,
            ),
            ("volume", "create", volume, none(), true),
            ("volume", "create", &anonymous, none(), true),
            ("volume", "create", "fnserver-data", none(), false),
            (
                "image",
                "tag",
                "sha256:0",
                tag("localhost/fnserver-pinned/a:0"),
                true,
            ),
            (
                "image",
                "tag",
                "sha256:0",
                tag("localhost/fn-apps/a/b:0"),
                true,
            ),
            ("image", "untag", "sha256:0", tag("sha256:0"), true),
            ("image", "tag", "sha256:0", tag("shop:2"), false),
        ] {
            let event = example(kind, action, id, attributes);
            assert_eq!(own.follow(&event), is_own, "{kind} {action} {id}");
        }
        assert_eq!(own.containers, ["b".to_owned()].into());
    }
}
