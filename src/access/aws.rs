//! Credentials for AWS's clients, which sign each request and never send their secret.
//!
//! To check a signature the server needs that secret, but it keeps only hashes of tokens and invoke
//! keys. So an access key's id is the token or the key itself, encrypted, and its secret is a MAC of
//! the id. Neither a request nor a copy of the database reveals either, and nothing is stored for
//! each pair. A pair ends when its token or key does.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::HeaderMap;
use ring::hmac;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Access, Grant, bearer};
use crate::{
    catalog::Selection,
    model::{Refusal, Scope},
    store::{IssuerKey, SecretsKey},
};

const PURPOSE: &str = "aws-access-key-id";

pub(super) struct Issuer {
    ids: SecretsKey,
    secrets: hmac::Key,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct AwsCredentials {
    pub access_key_id: String,
    pub secret_access_key: String,
}

pub struct OpenedCredentials {
    pub secret_access_key: String,
    /// The token or the invoke key that they stand for.
    pub key: Vec<u8>,
}

impl Issuer {
    pub fn new([ids, secrets]: IssuerKey) -> Self {
        Self {
            ids: ids.into(),
            secrets: hmac::Key::new(hmac::HMAC_SHA256, &secrets),
        }
    }

    fn secret_of(&self, id: &str) -> String {
        hex::encode(hmac::sign(&self.secrets, id.as_bytes()))
    }
}

impl Access {
    /// Credentials that stand for an app's invoke key, or else for the request's own token.
    pub fn issue_aws_credentials(
        &self,
        invoke_key: Option<&str>,
        request: &HeaderMap,
        grant: &Grant,
    ) -> Result<AwsCredentials, Refusal> {
        if let Some(key) = invoke_key {
            let apps = self.0.catalog.apps(Selection::ALL);
            let own = apps
                .iter()
                .filter(|app| grant.allows(Scope::Invoke, app.id));
            if !own
                .filter_map(|app| app.invoke_key.as_ref())
                .any(|it| it.accepts(key.as_bytes()))
            {
                return Err(Refusal::invalid(
                    "No app that this token may invoke has that invoke key",
                ));
            }
        }
        let (issuer, key) = (&self.0.issuer, invoke_key.or(bearer(request)));
        let sealed = issuer
            .ids
            .seal_bytes(PURPOSE, key.unwrap_or_default().as_bytes());
        let access_key_id = BASE64_URL_SAFE_NO_PAD.encode(sealed);
        Ok(AwsCredentials {
            secret_access_key: issuer.secret_of(&access_key_id),
            access_key_id,
        })
    }

    /// `None` unless this installation made the id.
    pub fn open_aws_credentials(&self, access_key_id: &str) -> Option<OpenedCredentials> {
        let (issuer, sealed) = (&self.0.issuer, BASE64_URL_SAFE_NO_PAD.decode(access_key_id));
        Some(OpenedCredentials {
            key: issuer.ids.open_bytes(PURPOSE, sealed.ok()?)?,
            secret_access_key: issuer.secret_of(access_key_id),
        })
    }
}
