//! Joins the started parts into the routes that serve requests.

use super::{
    auth::{Auth, BrowserGuard},
    bodies::BodyLimits,
    cors::Cors,
    hosts::Hosts,
    parts::Parts,
    redirect::Redirect,
    routes::Routes,
};
use crate::{
    access::Audit,
    api,
    events::Events,
    gateway::{Gateway, Guard},
    invoker::Invoker,
    settings::Settings,
    telemetry::Telemetry,
};

pub struct Services<'a> {
    pub parts: &'a Parts,
    pub invoker: &'a Invoker,
    pub events: &'a Events,
    pub telemetry: &'a Telemetry,
}

impl Services<'_> {
    pub fn routes(
        self,
        settings: &Settings,
        browsers: BrowserGuard,
        https_port: Option<u16>,
    ) -> Routes {
        let Self {
            parts,
            invoker,
            events,
            telemetry,
        } = self;
        let Settings { http, access, .. } = settings;
        let proxies = http.trusted_proxies.clone().unwrap_or_default();
        let guard = Guard::new(parts.access.clone(), proxies.clone());
        let max_depth = settings.calls.max_call_depth;
        Routes {
            gateway: Gateway::new(
                parts.catalog.clone(),
                invoker.clone(),
                events.clone(),
                guard,
                max_depth,
            ),
            catalog: parts.catalog.clone(),
            other_nodes: parts.other_nodes.clone(),
            follower: parts.follower.clone(),
            api: api::router(api::Api {
                access: parts.access.clone(),
                audit: Audit::start(parts.store.clone(), access.audit()),
                catalog: parts.catalog.clone(),
                packages: parts.packages.clone(),
                store: parts.store.clone(),
                agent: parts.agent.clone(),
                events: events.clone(),
                follower: parts.follower.clone(),
                invoker: invoker.clone(),
                volumes: parts.volumes.clone(),
                images: parts.images.clone(),
                telemetry: telemetry.clone(),
                public_url: http.public_url(),
                tls: https_port.is_some(),
            }),
            auth: Auth::new(parts.access.clone(), browsers),
            proxies,
            cors: Cors::new(settings),
            limits: BodyLimits {
                max_bytes: http.max_body_bytes(),
                stall: http.request_body_read_timeout,
            },
            hosts: Hosts::new(parts.catalog.clone(), http.public_host()),
            redirect: https_port.map(|port| Redirect::new(http.public_lb_url.as_ref(), port)),
        }
    }
}
