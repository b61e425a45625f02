//! What the function can see of itself, as JSON.

use std::{
    collections::BTreeMap,
    env, fs,
    hash::{BuildHasher, RandomState},
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use crate::http::Request;

static INSTANCE: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(0));
static CALLS: AtomicU64 = AtomicU64::new(0);
static CONNECTIONS: AtomicU64 = AtomicU64::new(0);
static TICKS: AtomicU64 = AtomicU64::new(0);

/// Returns this call's number, from 1.
pub fn count_call() -> u64 {
    CALLS.fetch_add(1, Relaxed) + 1
}

pub fn count_connection() {
    CONNECTIONS.fetch_add(1, Relaxed);
}

pub fn tick(period: Duration) {
    loop {
        thread::sleep(period);
        TICKS.fetch_add(1, Relaxed);
    }
}

pub fn json(request: &Request, call: u64, body_bytes: u64) -> String {
    let mut headers = BTreeMap::<_, Vec<_>>::new();
    for (name, value) in &request.headers {
        headers.entry(name).or_default().push(quote(value));
    }
    let headers = headers.into_iter().map(|(name, all)| (name, array(all)));
    let variables = env::vars().map(|(name, value)| (name, quote(&value)));
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let field = |name: &str| {
        let line = status.lines().find_map(|line| line.strip_prefix(name));
        let value = line.and_then(|line| line.split_whitespace().next());
        value.unwrap_or("null").to_owned()
    };
    object([
        // Random, and the same for as long as the process lives.
        ("instance", quote(&format!("{:016x}", *INSTANCE))),
        ("calls", call.to_string()),
        ("connections", CONNECTIONS.load(Relaxed).to_string()),
        ("ticks", TICKS.load(Relaxed).to_string()),
        ("request_line", quote(&request.line)),
        // Lower-case names, each with a list of values.
        ("headers", object(headers)),
        ("body_bytes", body_bytes.to_string()),
        ("env", object(variables)),
        ("argv", array(env::args().map(|word| quote(&word)))),
        ("cwd", link("/proc/self/cwd")),
        ("network_namespace", link("/proc/self/ns/net")),
        ("pid", field("Pid:")),
        ("uid", field("Uid:")),
        ("gid", field("Gid:")),
        ("capabilities", quote(&field("CapBnd:"))),
        ("no_new_privileges", field("NoNewPrivs:")),
        ("blocked_signals", quote(&field("SigBlk:"))),
        // Soft limits, by their names in /proc/self/limits: "open files", "locked memory"…
        ("limits", limits()),
    ])
}

fn limits() -> String {
    let table = fs::read_to_string("/proc/self/limits").unwrap_or_default();
    object(table.lines().filter_map(|line| {
        let (name, values) = line.strip_prefix("Max ")?.split_once("  ")?;
        let soft: u64 = values.split_whitespace().next()?.parse().ok()?;
        Some((name, soft.to_string()))
    }))
}

fn link(path: &str) -> String {
    quote(&fs::read_link(path).unwrap_or_default().to_string_lossy())
}

fn object(members: impl IntoIterator<Item = (impl AsRef<str>, String)>) -> String {
    let member = |(name, value): (_, String)| format!("{}:{value}", quote(AsRef::as_ref(&name)));
    let members: Vec<_> = members.into_iter().map(member).collect();
    format!("{{{}}}", members.join(","))
}

fn array(items: impl IntoIterator<Item = String>) -> String {
    format!("[{}]", Vec::from_iter(items).join(","))
}

fn quote(text: &str) -> String {
    let escape = |letter: char| match letter {
        '"' | '\\' | '\0'..' ' => format!("\\u{:04x}", letter as u32),
        _ => letter.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
