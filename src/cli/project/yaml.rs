//! YAML and JSON as a tree whose scalars keep the text that was typed, and their lines.
//!
//! The parser gives either a scalar's type or its text, and only to those who know that it is a
//! scalar. So a first pass finds the tree, within bounds, and a second fills in the text.

use std::{cell::Cell, collections::HashSet, fmt};

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

/// Bounds on the tree once its aliases are expanded.
const MAX_NODES: usize = 20_000;
const MAX_TEXT_BYTES: usize = 2 << 20;
const TOO_LARGE: &str = "the file holds too much, counting what its aliases repeat";
/// The parser's time grows with the square of this.
const MAX_OPEN_BRACKETS: usize = 500;

#[derive(Debug)]
pub struct Problem {
    pub line: usize,
    pub cause: String,
}

#[derive(Clone, Debug)]
pub struct Node {
    /// For a key's value, the key's line.
    pub line: usize,
    pub content: Content,
}

#[derive(Clone, Debug)]
pub enum Content {
    Null,
    Scalar { text: String, typed: Value },
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

pub fn parse(source: &str) -> Result<Node, Problem> {
    check_brackets(source)?;
    let documents = || serde_yaml::Deserializer::from_str(source);
    let budget = Cell::new((MAX_NODES, MAX_TEXT_BYTES));
    let mut found = None;
    for (first, second) in documents().zip(documents()) {
        let mut node = Outline(&budget).deserialize(first)?;
        if matches!(node.content, Content::Null) {
            continue;
        }
        let lines = Lines::new(source);
        Fill(&mut node, &lines).deserialize(second)?;
        if found.is_some() {
            let line = node.first_key_line();
            return Err(problem(line, "a second document begins; expected one"));
        }
        found = Some(node);
    }
    let mut node = found.ok_or_else(|| problem(1, "the file is empty"))?;
    node.merge_keys()?;
    Ok(node)
}

pub fn problem(line: usize, cause: impl fmt::Display) -> Problem {
    let cause = cause.to_string();
    Problem { line, cause }
}

impl From<serde_yaml::Error> for Problem {
    fn from(error: serde_yaml::Error) -> Self {
        problem(error.location().map_or(1, |place| place.line()), error)
    }
}

fn check_brackets(source: &str) -> Result<(), Problem> {
    let (mut line, mut open) = (1, 0_usize);
    for byte in source.bytes() {
        match byte {
            b'\n' => line += 1,
            b'[' | b'{' => open += 1,
            b']' | b'}' => open = open.saturating_sub(1),
            _ => {}
        }
        if open > MAX_OPEN_BRACKETS {
            return Err(problem(line, "brackets are nested too deeply"));
        }
    }
    Ok(())
}

impl Node {
    pub fn to_json(&self) -> Value {
        match &self.content {
            Content::Null => Value::Null,
            Content::Scalar { typed, .. } => typed.clone(),
            Content::List(items) => items.iter().map(Self::to_json).collect(),
            Content::Map(entries) => (entries.iter())
                .map(|(key, value)| (key.clone(), value.to_json()))
                .collect(),
        }
    }

    fn first_key_line(&self) -> usize {
        match &self.content {
            Content::Map(entries) => entries.first().map_or(self.line, |(_, first)| first.line),
            _ => self.line,
        }
    }

    /// Resolves `<<`, and refuses a key that is given twice.
    fn merge_keys(&mut self) -> Result<(), Problem> {
        let entries = match &mut self.content {
            Content::List(items) => return items.iter_mut().try_for_each(Self::merge_keys),
            Content::Map(entries) => entries,
            _ => return Ok(()),
        };
        let (mut keys, mut merged) = (HashSet::new(), Vec::new());
        for (key, mut value) in std::mem::take(entries) {
            value.merge_keys()?;
            match value.content {
                Content::List(maps) if key == "<<" => merged.extend(maps),
                _ if key == "<<" => merged.push(value),
                _ if keys.insert(key.clone()) => entries.push((key, value)),
                _ => return Err(problem(value.line, format!("{key} is given twice"))),
            }
        }
        for map in merged {
            let Content::Map(inherited) = map.content else {
                return Err(problem(
                    map.line,
                    "<< takes keys and values, as in <<: *base",
                ));
            };
            let inherited = inherited.into_iter();
            entries.extend(inherited.filter(|(key, _)| keys.insert(key.clone())));
        }
        Ok(())
    }
}

/// The first pass. It holds the nodes and bytes that may still be made.
#[derive(Clone, Copy)]
struct Outline<'a>(&'a Cell<(usize, usize)>);

impl Outline<'_> {
    fn spend<E: de::Error>(self, text_bytes: usize) -> Result<(), E> {
        let (nodes, bytes) = self.0.get();
        let left = nodes.checked_sub(1).zip(bytes.checked_sub(text_bytes));
        let too_large = || E::custom(TOO_LARGE);
        left.map(|left| self.0.set(left)).ok_or_else(too_large)
    }

    fn scalar<E: de::Error>(self, typed: Value) -> Result<Content, E> {
        self.spend(typed.as_str().map_or(0, str::len))?;
        let text = String::new();
        Ok(Content::Scalar { text, typed })
    }
}

impl<'de> DeserializeSeed<'de> for Outline<'_> {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Node, D::Error> {
        let content = from.deserialize_any(self)?;
        Ok(Node { line: 1, content })
    }
}

macro_rules! scalars {
    ($($visit:ident($value:ident: $type:ty) => $typed:expr,)+) => {$(
        fn $visit<E: de::Error>(self, $value: $type) -> Result<Content, E> {
            self.scalar($typed.into())
        }
    )+};
}

impl<'de> Visitor<'de> for Outline<'_> {
    type Value = Content;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value; quote one that begins with !")
    }

    scalars! {
        visit_bool(value: bool) => value,
        visit_i64(value: i64) => value,
        visit_u64(value: u64) => value,
        visit_i128(value: i128) => value.to_string(),
        visit_u128(value: u128) => value.to_string(),
        visit_f64(value: f64) => value,
        visit_str(value: &str) => value,
    }

    fn visit_unit<E: de::Error>(self) -> Result<Content, E> {
        self.spend(0).map(|()| Content::Null)
    }

    fn visit_none<E: de::Error>(self) -> Result<Content, E> {
        self.visit_unit()
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Content, A::Error> {
        self.spend(0)?;
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(self)? {
            items.push(item);
        }
        Ok(Content::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Content, A::Error> {
        self.spend(0)?;
        let mut entries = Vec::new();
        while let Some(key) = map.next_key::<String>()? {
            self.spend(key.len())?;
            entries.push((key, map.next_value_seed(self)?));
        }
        Ok(Content::Map(entries))
    }
}

/// Finds the line of text that the parser has borrowed from the source.
struct Lines {
    /// The address at which each line begins.
    starts: Vec<usize>,
    /// Stands in for text that had to be unescaped, and so is not borrowed.
    last_seen: Cell<usize>,
    bytes_left: Cell<usize>,
}

impl Lines {
    fn new(source: &str) -> Self {
        Self {
            starts: source
                .split('\n')
                .map(|line| line.as_ptr().addr())
                .collect(),
            last_seen: Cell::new(1),
            bytes_left: Cell::new(MAX_TEXT_BYTES),
        }
    }
}

impl<'de> DeserializeSeed<'de> for &Lines {
    type Value = String;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<String, D::Error> {
        from.deserialize_str(self)
    }
}

impl<'de> Visitor<'de> for &Lines {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("text")
    }

    fn visit_borrowed_str<E: de::Error>(self, text: &'de str) -> Result<String, E> {
        let address = text.as_ptr().addr();
        let line = self.starts.partition_point(|&start| start <= address);
        self.last_seen.set(line.max(1));
        self.visit_str(text)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<String, E> {
        // The first pass could not count the digits of numbers.
        let left = self.bytes_left.get().checked_sub(text.len());
        self.bytes_left
            .set(left.ok_or_else(|| E::custom(TOO_LARGE))?);
        Ok(text.to_owned())
    }
}

/// The second pass.
struct Fill<'a>(&'a mut Node, &'a Lines);

impl<'de> DeserializeSeed<'de> for Fill<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<(), D::Error> {
        let Self(node, lines) = self;
        match &mut node.content {
            Content::Null => drop(from.deserialize_ignored_any(de::IgnoredAny)?),
            Content::Scalar { text, .. } => *text = lines.deserialize(from)?,
            _ => from.deserialize_any(Fill(node, lines))?,
        }
        node.line = lines.last_seen.get();
        node.line = node.first_key_line();
        Ok(())
    }
}

impl<'de> Visitor<'de> for Fill<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("what the first pass found")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        if let Content::List(items) = &mut self.0.content {
            for item in items {
                list.next_element_seed(Fill(item, self.1))?;
            }
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        if let Content::Map(entries) = &mut self.0.content {
            for (_, value) in entries {
                map.next_key_seed(self.1)?;
                let line = self.1.last_seen.get();
                map.next_value_seed(Fill(value, self.1))?;
                value.line = line;
            }
        }
        Ok(())
    }
}
