//! The server around the calls: settings, logs, the listener, the door, starting and stopping.

mod clients;
mod container;
mod cors;
mod door;
mod lifecycle;
mod logs;
mod settings;
mod tls;
mod wire;
