//! The account with a certificate authority, and one order from it.
//!
//! A name is proved by TLS-ALPN-01, on the HTTPS port itself, so no other port need be open.

use std::{fs, io, path::PathBuf, time::Duration};

use anyhow::{Context, bail};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body_util::{BodyExt, Limited};
use instant_acme::{
    Account, AuthorizationStatus, BodyWrapper, BytesResponse, ChallengeType, Error, HttpClient,
    Identifier, NewAccount, NewOrder, Order, OrderStatus, RetryPolicy,
};
use rcgen::{CertificateParams, CustomExtension, KeyPair};
use rustls::{pki_types::PrivateKeyDer, sign::CertifiedKey};
use tokio::task::spawn_blocking;
use url::Url;

use super::shared::SharedCertificates;
use crate::{
    server::tls::{names::Names, provider, stored::write_private},
    settings::Tls,
};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REPLY_BYTES: usize = 1 << 20;
const POLLING: RetryPolicy = RetryPolicy::new().timeout(Duration::from_secs(90));
const NO_SUCH_ACCOUNT: &str = "urn:ietf:params:acme:error:accountDoesNotExist";

pub struct Authority {
    directory: Url,
    email: Option<String>,
    /// Without them, the system's.
    roots: Option<Vec<reqwest::Certificate>>,
    account_file: PathBuf,
}

impl Authority {
    pub fn new(settings: &Tls, account_file: PathBuf) -> anyhow::Result<Self> {
        let read_roots = |path: &PathBuf| {
            let none = || format!("FN_ACME_CA_FILE: no PEM certificate in {}", path.display());
            let pem = fs::read(path).with_context(none)?;
            let roots = reqwest::Certificate::from_pem_bundle(&pem).with_context(none)?;
            (!roots.is_empty()).then_some(roots).with_context(none)
        };
        Ok(Self {
            directory: settings.acme_directory.clone(),
            email: settings.acme_email.clone(),
            roots: settings.acme_ca_file.as_ref().map(read_roots).transpose()?,
            account_file,
        })
    }

    /// Returns a new key and its chain, as PEM.
    pub async fn order(
        &self,
        host: &str,
        names: &Names,
        shared: Option<&SharedCertificates>,
    ) -> anyhow::Result<String> {
        let identifiers = [Identifier::Dns(host.to_owned())];
        let wanted = NewOrder::new(&identifiers);
        let order = match self.account().await?.new_order(&wanted).await {
            // A private authority may have been set up afresh.
            Err(Error::Api(problem)) if problem.r#type.as_deref() == Some(NO_SUCH_ACCOUNT) => {
                self.register().await?.new_order(&wanted).await
            }
            order => order,
        };
        let mut order = order.context("the order was not taken")?;
        validate(&mut order, host, names, shared)
            .await
            .with_context(|| {
                format!("the authority could not check that port 443 of {host} is this server")
            })?;
        let key = order.finalize().await?;
        Ok(key + &order.poll_certificate(&POLLING).await?)
    }

    async fn account(&self) -> anyhow::Result<Account> {
        let unreadable = || format!("cannot read {}", self.account_file.display());
        let stored = match tokio::fs::read(&self.account_file).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return self.register().await,
            stored => stored.with_context(unreadable)?,
        };
        let credentials = serde_json::from_slice(&stored).with_context(unreadable)?;
        let builder = Account::builder_with_http(self.client().await?);
        let account = builder.from_credentials(credentials).await;
        account.with_context(|| format!("cannot use {} (FN_ACME_DIRECTORY)", self.directory))
    }

    async fn register(&self) -> anyhow::Result<Account> {
        let contact = self.email.as_ref().map(|email| format!("mailto:{email}"));
        let contact = contact.as_deref();
        let wanted = NewAccount {
            contact: contact.as_slice(),
            terms_of_service_agreed: true,
            only_return_existing: false,
        };
        let builder = Account::builder_with_http(self.client().await?);
        let created = builder
            .create(&wanted, self.directory.to_string(), None)
            .await;
        let (account, credentials) = created.with_context(|| {
            format!(
                "cannot make an account at {} (FN_ACME_DIRECTORY)",
                self.directory
            )
        })?;
        let (path, json) = (self.account_file.clone(), serde_json::to_vec(&credentials)?);
        let written = spawn_blocking(move || write_private(&path, &json)).await?;
        written.with_context(|| format!("cannot write {}", self.account_file.display()))?;
        Ok(account)
    }

    /// Made for each order, since the system's certificates are large and orders are rare.
    async fn client(&self) -> anyhow::Result<Box<dyn HttpClient>> {
        let mut builder = reqwest::Client::builder()
            .https_only(true)
            .timeout(REQUEST_TIMEOUT);
        if let Some(roots) = self.roots.clone() {
            builder = builder.tls_certs_only(roots);
        }
        Ok(Box::new(Client(spawn_blocking(|| builder.build()).await??)))
    }
}

/// Shows the authority its proof, and waits until it is satisfied.
async fn validate(
    order: &mut Order,
    host: &str,
    names: &Names,
    shared: Option<&SharedCertificates>,
) -> anyhow::Result<()> {
    let mut authorizations = order.authorizations();
    let mut authorization = authorizations
        .next()
        .await
        .context("it named nothing to prove")??;
    // One that passed lately need not be proved again.
    let _shown = if authorization.status == AuthorizationStatus::Pending {
        let challenge = authorization.challenge(ChallengeType::TlsAlpn01);
        let mut challenge = challenge.context("it does not offer TLS-ALPN-01")?;
        let digest = challenge.key_authorization().digest().as_ref().to_vec();
        let shown = names.prove(host, proof(host, &digest)?);
        if let Some(shared) = shared {
            shared.prove(host, &digest).await?;
        }
        challenge.set_ready().await?;
        Some(shown)
    } else {
        None
    };
    let failure = match order.poll_ready(&POLLING).await {
        Ok(OrderStatus::Ready) => return Ok(()),
        Ok(status) => anyhow::anyhow!("the order is {status:?}"),
        Err(error) => error.into(),
    };
    // The challenge has the reason, which the order often lacks.
    if let Some(Ok(mut authorization)) = order.authorizations().next().await
        && let Ok(state) = authorization.refresh().await
        && let Some(problem) = state.challenges.iter().find_map(|it| it.error.as_ref())
    {
        bail!("{problem}");
    }
    Err(failure)
}

/// The certificate that RFC 8737 asks for.
pub fn proof(host: &str, digest: &[u8]) -> anyhow::Result<CertifiedKey> {
    let mut params = CertificateParams::new([host.to_owned()])?;
    params.custom_extensions = vec![CustomExtension::new_acme_identifier(digest)];
    let key = KeyPair::generate()?;
    let certificate = params.self_signed(&key)?.der().clone();
    let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
    // Not `from_der`, whose check refuses the extension.
    let key = provider().key_provider.load_private_key(key)?;
    Ok(CertifiedKey::new(vec![certificate], key))
}

/// Lets the ACME crate use the HTTP client that the server has already.
struct Client(reqwest::Client);

impl HttpClient for Client {
    fn request(
        &self,
        request: http::Request<BodyWrapper<Bytes>>,
    ) -> BoxFuture<'static, Result<BytesResponse, Error>> {
        let client = self.0.clone();
        Box::pin(async move {
            let (head, body) = request.into_parts();
            let Ok(body) = body.collect().await;
            let request = http::Request::from_parts(head, body.to_bytes());
            let sending = async { client.execute(request.try_into()?).await };
            let response = sending.await.map_err(|error| Error::Other(error.into()))?;
            let response = http::Response::from(response);
            Ok(response
                .map(|body| Limited::new(body, MAX_REPLY_BYTES))
                .into())
        })
    }
}
