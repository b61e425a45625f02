//! Which events a watch asks for. The terms are those of `docker events --filter`. No I/O.

use super::wire::Event;
use crate::{DriverError, Result, WatchSubject};

/// The others name an image only by its id, so the server's own could not be told from them.
pub(super) const IMAGE_EVENTS: [&str; 3] = ["pull", "push", "tag"];
/// As many digits of an id as the `docker` command shows.
const SHORT_ID: usize = 12;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Container,
    Image,
    Network,
    Volume,
}

pub(super) struct Filter {
    pub kind: Kind,
    subject: WatchSubject,
}

impl Filter {
    /// The engine itself would take a term that it does not know, or that can match nothing.
    pub fn parse(subject: &WatchSubject) -> Result<Self> {
        let (kind, names): (_, &[&str]) = match subject.kind.as_str() {
            "container" => (Kind::Container, &["event", "container", "image", "label"]),
            "image" => (Kind::Image, &["event", "image", "label"]),
            "network" => (Kind::Network, &["event", "network"]),
            "volume" => (Kind::Volume, &["event", "volume"]),
            other => {
                return Err(DriverError::Invalid(format!(
                    "Docker has no kind {other:?}; it has container, image, network and volume"
                )));
            }
        };
        for term in &subject.filter {
            let problem = match term.split_once('=') {
                Some(("event", action))
                    if kind == Kind::Image && !IMAGE_EVENTS.contains(&action) =>
                {
                    format!("the events of an image are {}", IMAGE_EVENTS.join(", "))
                }
                Some((name, _)) if names.contains(&name) => continue,
                _ => format!("the kind {} takes {}=", subject.kind, names.join("=, ")),
            };
            return Err(DriverError::Invalid(format!(
                "the filter cannot have {term:?}: {problem}"
            )));
        }
        let subject = subject.clone();
        Ok(Self { kind, subject })
    }

    /// Every label must match, and one of the values of each other name.
    pub fn matches(&self, event: &Event) -> bool {
        let is_action = |action: &str| action == event.action || action == event.verb();
        let is_object = |name: &str| {
            name == event.name() || (name.len() >= SHORT_ID && event.actor.id.starts_with(name))
        };
        let image = match self.kind {
            Kind::Image => event.name(),
            _ => event.attribute("image").unwrap_or_default(),
        };
        let has_label = |label: &str| match label.split_once('=') {
            Some((name, value)) => event.attribute(name) == Some(value),
            None => event.attribute(label).is_some(),
        };
        event.kind == self.subject.kind
            && self.allows("event", is_action)
            && self.allows("image", |name| {
                name == image || name == crate::untagged(image)
            })
            && (self.kind == Kind::Image || self.allows(&self.subject.kind, is_object))
            && self.values("label").all(has_label)
    }

    fn allows(&self, name: &str, matches: impl Fn(&str) -> bool) -> bool {
        self.values(name).next().is_none() || self.values(name).any(matches)
    }

    fn values(&self, name: &str) -> impl Iterator<Item = &str> {
        let terms = self.subject.filter.iter();
        terms.filter_map(move |term| term.strip_prefix(name)?.strip_prefix('='))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{super::wire::example, *};

    fn parse(kind: &str, terms: &str) -> Result<Filter> {
        Filter::parse(&WatchSubject {
            kind: kind.into(),
            filter: terms.split_terminator(',').map(String::from).collect(),
        })
    }

    #[test]
    fn every_label_must_match_and_one_value_of_each_other_name() {
        let attributes = json!({"name": "web", "image": "hub:5000/nginx:1", "a": "1", "b": "x=y"});
        let id = "0123456789abcdef";
        let event = example("container", "health_status: healthy", id, attributes);
        for (terms, matches) in [
            ("", true),
            ("event=die", false),
            ("event=die,event=health_status", true),
            ("event=health_status: healthy", true),
            ("event=health_status: unhealthy", false),
            ("container=web,label=a,label=b=x=y", true),
            ("container=we", false),
            ("container=0123456789ab", true),
            ("container=0", false),
            ("label=a=1,label=c", false),
            ("label=a=2", false),
            ("image=hub:5000/nginx", true),
            ("image=hub:5000/nginx:1", true),
            ("image=hub:5000/nginx:2,image=hub", false),
        ] {
            let filter = parse("container", terms).unwrap();
            assert_eq!(filter.matches(&event), matches, "{terms}");
        }
        assert!(!parse("volume", "").unwrap().matches(&event));
        let pull = example("image", "pull", "nginx:1", json!({"name": "nginx"}));
        for terms in ["image=nginx", "image=nginx:1"] {
            assert!(parse("image", terms).unwrap().matches(&pull), "{terms}");
        }
    }

    #[test]
    fn a_kind_or_a_term_that_could_never_match_is_refused() {
        for (kind, terms, part) in [
            ("pods", "", "no kind \"pods\""),
            ("container", "namespace=a", "takes event=, container="),
            ("volume", "label=a", "takes event=, volume="),
            ("image", "event=delete", "are pull, push, tag"),
        ] {
            let refused = parse(kind, terms).err();
            let says = matches!(&refused, Some(DriverError::Invalid(it)) if it.contains(part));
            assert!(says, "{refused:?}");
        }
    }
}
