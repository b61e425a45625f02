//! Obtains a certificate for each host name and renews it, one order at a time.

mod authority;
mod shared;

use std::{
    cmp::Ordering,
    collections::{BTreeMap, BTreeSet},
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, ensure};
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures_util::future::OptionFuture;
use jiff::Timestamp;
use sha2::{Digest, Sha256};
use tokio::{task::spawn_blocking, time::timeout};

use self::{authority::Authority, shared::SharedCertificates};
use super::{certificate::Certificate, names::Names, stored::write_private};
use crate::{
    catalog::Catalog,
    settings::Settings,
    store::{Lease, Store, StoreError, Taken},
};

/// Let's Encrypt allows a name five failures in an hour, and this makes no more.
const BACK_OFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(60))
    .with_factor(3.0)
    .with_max_delay(LONGEST_DELAY)
    .without_max_times();
const LONGEST_DELAY: Duration = Duration::from_secs(6 * 3600);
const ORDER_TIMEOUT: Duration = Duration::from_secs(180);
/// A timer follows neither the calendar, if the clock is set, nor the operator's files.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);
/// The wait while another node sees to a name, or the shared database is away.
const STANDING_BY: Duration = Duration::from_secs(5);

pub struct Acme {
    authority: Authority,
    names: Arc<Names>,
    /// Holds a file for each name, with its key and its chain.
    directory: PathBuf,
    public_host: Option<String>,
    wanted: BTreeMap<String, Wanted>,
    /// Names the authority.
    place: String,
    shared: Option<SharedCertificates>,
}

struct Wanted {
    certificate: Option<Arc<Certificate>>,
    next_order: Timestamp,
    delays: ExponentialBackoff,
    /// Kept between failures, so that the nodes together fail no more often than one. After some
    /// hours another node gets its turn, since the fault may be this one's.
    lease: Option<Lease>,
}

impl Wanted {
    fn new(certificate: Option<Arc<Certificate>>) -> Self {
        Self {
            next_order: (certificate.as_ref())
                .map_or(Timestamp::UNIX_EPOCH, |it| it.renewal_time()),
            certificate,
            delays: BACK_OFF.build(),
            lease: None,
        }
    }
}

impl Acme {
    pub fn new(settings: &Settings, directory: &Path, names: Arc<Names>) -> anyhow::Result<Self> {
        // Each authority has its own place, so that a trial one's certificates are not served later.
        let url = &settings.tls.acme_directory;
        let digest = hex::encode(&Sha256::digest(url.as_str())[..4]);
        let place = format!("{}-{digest}", url.host_str().unwrap_or_default());
        let directory = directory.join(&place);
        let public_url = settings.http.public_lb_url.as_ref();
        let is_https = public_url.is_some_and(|url| url.scheme() == "https");
        Ok(Self {
            authority: Authority::new(&settings.tls, directory.join("account.json"))?,
            names,
            directory: directory.join("certificates"),
            public_host: (settings.http.public_host())
                .filter(|_| is_https)
                .map(str::to_owned),
            wanted: BTreeMap::new(),
            place,
            shared: None,
        })
    }

    /// A name's certificate is kept until it expires, so that a host which comes back costs no order.
    pub fn open_stored(&mut self, catalog: &Catalog) {
        self.follow(catalog);
        for entry in fs::read_dir(&self.directory)
            .into_iter()
            .flatten()
            .flatten()
        {
            let name = entry.file_name().to_string_lossy().into_owned();
            if !self.wanted.contains_key(&name)
                && self
                    .read(&name)
                    .is_some_and(|it| it.not_after < Timestamp::now())
            {
                let _ = fs::remove_file(entry.path());
            }
        }
    }

    pub async fn keep_current(mut self, catalog: Catalog, store: Store) {
        self.shared = store.shared().map(|database| SharedCertificates {
            database: database.clone(),
            prefix: self.place.clone(),
        });
        let showing = (self.shared.clone()).map(|it| it.show_proofs(self.names.clone()));
        tokio::join!(
            OptionFuture::from(showing),
            self.keep_ordering(catalog, store)
        );
    }

    async fn keep_ordering(mut self, catalog: Catalog, store: Store) {
        let mut changes = catalog.changes();
        let mut of_others = store.shared().map(|database| database.changes());
        loop {
            changes.mark_unchanged();
            self.follow(&catalog);
            // An order tries again, and says why it cannot.
            let _ = self.exchange().await;
            let now = Timestamp::now();
            let needing =
                (self.wanted.iter()).filter(|(name, _)| !self.names.has_file_for(name, now));
            let next = needing.map(|(name, it)| (it.next_order, name)).min();
            match next.map(|(time, name)| (time, name.clone())) {
                Some((time, name)) if time <= now => self.renew(&name, &store).await,
                later => {
                    let wait = later.map(|(time, _)| time.duration_since(now).unsigned_abs());
                    let wait = wait.map_or(LONGEST_SLEEP, |wait| wait.min(LONGEST_SLEEP));
                    let shared = OptionFuture::from(of_others.as_mut().map(|it| it.changed()));
                    tokio::select! {
                        _ = timeout(wait, changes.changed()) => {}
                        Some(_) = shared => {}
                    }
                }
            }
        }
    }

    /// Makes the wanted names those of the triggers and the public URL.
    fn follow(&mut self, catalog: &Catalog) {
        let hosts = catalog.hosts();
        let hosts = hosts
            .iter()
            .map(|host| &**host)
            .chain(self.public_host.as_deref());
        // No authority can reach those.
        let hosts: BTreeSet<_> = hosts
            .filter(|host| host.rsplit('.').next() != Some("localhost"))
            .collect();
        if self.wanted.keys().eq(hosts.iter().copied()) {
            return;
        }
        self.wanted.retain(|name, _| hosts.contains(name.as_str()));
        for host in hosts {
            if !self.wanted.contains_key(host) {
                let wanted = Wanted::new(self.read(host));
                self.wanted.insert(host.to_owned(), wanted);
            }
        }
        self.publish();
    }

    fn publish(&self) {
        let wanted = self.wanted.iter();
        let issued = wanted.filter_map(|(name, it)| Some((name.clone(), it.certificate.clone()?)));
        self.names.set_issued(issued.collect());
    }

    fn read(&self, name: &str) -> Option<Arc<Certificate>> {
        let path = self.directory.join(name);
        let certificate = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return None,
            Err(error) => Err(anyhow::Error::from(error)),
            Ok(pem) => Certificate::from_pem(&pem, &pem).map_err(Into::into),
        };
        let warn = |error: &_| tracing::warn!(file = %path.display(), %error, "cannot use a stored certificate");
        certificate.inspect_err(warn).ok().map(Arc::new)
    }

    /// Leaves this node and the shared database with the later of their certificates for each name.
    async fn exchange(&mut self) -> Result<(), StoreError> {
        let Some(shared) = self.shared.clone() else {
            return Ok(());
        };
        let parse = |pem: &String| Certificate::from_pem(pem.as_bytes(), pem.as_bytes()).ok();
        let mut stored = shared.all().await?;
        for host in Vec::from_iter(self.wanted.keys().cloned()) {
            let (path, pem) = (self.directory.join(&host), stored.remove(&host));
            let own = self.wanted[&host]
                .certificate
                .as_ref()
                .map(|it| it.not_after);
            let theirs = pem.as_ref().and_then(parse);
            match own.cmp(&theirs.as_ref().map(|it| it.not_after)) {
                Ordering::Equal => {}
                Ordering::Greater => {
                    let own_pem = tokio::fs::read_to_string(path).await.ok();
                    // A file that could not be written is older than what is served.
                    if own_pem.as_ref().and_then(parse).map(|it| it.not_after) == own {
                        shared.put(&host, own_pem).await?;
                    }
                }
                Ordering::Less => {
                    self.keep(&host, pem.unwrap_or_default()).await;
                    self.wanted.insert(host, Wanted::new(theirs.map(Arc::new)));
                    self.publish();
                }
            }
        }
        for (host, pem) in stored {
            if parse(&pem).is_none_or(|it| it.not_after < Timestamp::now()) {
                shared.put(&host, None).await?;
            }
        }
        Ok(())
    }

    /// Whether this node is the one to order the name's certificate, and that is still due.
    async fn is_own_turn(&mut self, host: &str, store: &Store) -> Result<bool, StoreError> {
        let Some(wanted) = self.wanted.get_mut(host) else {
            return Ok(false);
        };
        wanted.next_order = Timestamp::now() + STANDING_BY;
        let lease =
            (wanted.lease).get_or_insert_with(|| store.lease(format!("certificate/{host}")));
        let is_taken = lease.take(0).await? == Taken::Yes;
        // A certificate that this brings comes with no lease.
        self.exchange().await?;
        Ok(is_taken && self.wanted[host].lease.is_some())
    }

    async fn renew(&mut self, host: &str, store: &Store) {
        if self.is_own_turn(host, store).await != Ok(true) {
            return;
        }
        let outcome = self.obtain(host).await;
        let Some(wanted) = self.wanted.get_mut(host) else {
            return;
        };
        match outcome {
            Ok(certificate) => {
                let until = certificate.not_after;
                *wanted = Wanted::new(Some(Arc::new(certificate)));
                self.publish();
                tracing::info!(host, %until, "obtained a certificate");
            }
            Err(error) => {
                let delay = wanted.delays.next().unwrap_or(LONGEST_DELAY);
                wanted.next_order = Timestamp::now() + delay;
                wanted.lease.take_if(|_| delay == LONGEST_DELAY);
                let error = format!("{error:#}");
                tracing::warn!(host, error, retry_in = ?delay, "cannot obtain a certificate");
            }
        }
    }

    async fn obtain(&self, host: &str) -> anyhow::Result<Certificate> {
        let shared = self.shared.as_ref();
        let ordered = timeout(
            ORDER_TIMEOUT,
            self.authority.order(host, &self.names, shared),
        )
        .await;
        OptionFuture::from(shared.map(|it| it.withdraw_proof(host))).await;
        let pem = ordered.context("the order took too long")??;
        let certificate = Certificate::from_pem(pem.as_bytes(), pem.as_bytes())?;
        // Taking it would start another order at once, without end.
        ensure!(
            certificate.renewal_time() > Timestamp::now(),
            "the new certificate ends at {}, so it is due for renewal already: check this \
             machine's clock",
            certificate.not_after
        );
        self.keep(host, pem.clone()).await;
        // Before the lease is given back. If it fails, the next exchange makes up for it.
        OptionFuture::from(shared.map(|it| it.put(host, Some(pem)))).await;
        Ok(certificate)
    }

    async fn keep(&self, host: &str, pem: String) {
        let path = self.directory.join(host);
        let written = spawn_blocking(move || write_private(&path, pem.as_bytes())).await;
        if let Err(error) = written.map_err(io::Error::from).flatten() {
            tracing::warn!(host, %error, "cannot store a certificate; it is served until the server stops");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failing_name_is_tried_five_times_in_its_first_hour_and_never_given_up() {
        let attempts = BACK_OFF.build().scan(0, |elapsed, delay| {
            *elapsed += delay.as_secs();
            Some(*elapsed)
        });
        assert_eq!(1 + attempts.take_while(|&second| second < 3600).count(), 5);
        assert_eq!(BACK_OFF.build().nth(1000), Some(LONGEST_DELAY));
    }
}
