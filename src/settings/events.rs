use crate::events::EventsConfig;

#[derive(clap::Args)]
pub struct Events {}

impl Events {
    pub fn config(&self) -> EventsConfig {
        EventsConfig {}
    }
}
