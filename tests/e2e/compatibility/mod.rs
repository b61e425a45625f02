//! Fn's contract, checked from outside. With `CONTRACT_URL` set, the suite runs against that
//! server, which may be Fn's own: see `docs/migrating-from-fn.md`.

mod apps;
mod cli;
mod container;
mod failures;
mod fdks;
mod functions;
mod http_calls;
mod invocation;
mod routes;
mod target;
mod triggers;
