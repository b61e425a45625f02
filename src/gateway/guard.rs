//! Who may call, and how often. A request that is refused here has no id and no record.

use std::time::Instant;

use http::HeaderMap;

use super::{
    Peer, TrustedProxies,
    basic::Passwords,
    keys::{self, Needed},
    rate::{Account, Limiter},
};
use crate::{
    access::Access,
    catalog::{Route, Target},
    http_error::HttpError,
    model::TriggerAuth,
};

pub struct Guard {
    pub(super) access: Access,
    proxies: TrustedProxies,
    rates: Limiter,
    passwords: Passwords,
}

impl Guard {
    pub fn new(access: Access, proxies: TrustedProxies) -> Self {
        Self {
            access,
            proxies,
            rates: Limiter::default(),
            passwords: Passwords::default(),
        }
    }

    pub fn admit_to_invoke(&self, headers: &mut HeaderMap, to: &Target) -> Result<(), HttpError> {
        keys::take(headers, Needed::to_invoke(to), to, &self.access)
    }

    /// Checks all but Basic authentication, which takes [`Self::sign_in`] next.
    pub fn admit_to_trigger(
        &self,
        headers: &mut HeaderMap,
        route: &Route,
        peer: Peer,
    ) -> Result<(), HttpError> {
        if let Some(limit) = route.rate_limit {
            let client = self.proxies.client(peer, headers);
            let account = Account::of_requests(route.trigger_id, limit, client);
            self.rates.take(account, Instant::now()).map_err(|wait| {
                let message = format!("Too many requests: each client may send {limit}");
                HttpError::too_many(message, wait)
            })?;
        }
        let needed = match route.auth {
            None => Needed::by_app_of(&route.target),
            Some(TriggerAuth::Key) => Needed::Key,
            Some(TriggerAuth::None | TriggerAuth::Basic) => Needed::Nothing,
        };
        keys::take(headers, needed, &route.target, &self.access)
    }

    /// Returns the user's name.
    pub async fn sign_in(
        &self,
        headers: &mut HeaderMap,
        route: &Route,
        peer: Peer,
    ) -> Result<String, HttpError> {
        let client = self.proxies.client(peer, headers);
        self.passwords.sign_in(headers, route, client).await
    }
}
