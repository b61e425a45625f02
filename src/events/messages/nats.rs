//! NATS JetStream as a broker: one connection, and a durable pull consumer for each trigger.

use std::{collections::HashSet, error::Error as _, fmt, str::FromStr, sync::Arc, time::Duration};

use anyhow::{Context as _, Result, anyhow, bail};
use async_nats::{
    Client, ConnectOptions, Event,
    jetstream::{
        self, AckKind, ErrorCode,
        consumer::{AckPolicy, PullConsumer, pull},
        context::GetStreamByNameErrorKind,
        message::Acker,
        stream::{ConsumerError, ConsumerErrorKind},
    },
};
use async_trait::async_trait;
use futures_util::{StreamExt, stream::BoxStream};
use http::{HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;
use sha2::{Digest, Sha256};
use tokio::sync::{OnceCell, watch};
use url::Url;

use super::broker::{Broker, Message, MessageTrigger, Receipt, Rejected, Subscription, Verdict};
use crate::model::Payload;

/// How long the broker waits to hear of a message before it delivers it again: three extensions.
const ACK_WAIT: Duration = Duration::from_secs(10);
/// A message that waits for its retry counts as unacknowledged, and at this many the broker sends
/// no new ones. Its default, 1,000, would let a few failing messages a second hold up all others.
const MAX_ACK_PENDING: i64 = 100_000;
const PULL_LIFETIME: Duration = Duration::from_secs(30);
/// A broker that misses a few pings counts as down.
const PING_INTERVAL: Duration = Duration::from_secs(5);
/// Room in a published message for the headers that a trigger adds.
const HEADER_BYTES: usize = 4096;
const MAX_HEADERS: usize = 100;

/// A broker's URL. It displays without its credentials.
#[derive(Clone)]
pub struct NatsUrl {
    address: Url,
    user: String,
    password: Option<String>,
}

impl FromStr for NatsUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let expected = "expected nats://HOST[:PORT] or tls://HOST[:PORT], with USER:PASSWORD@ or \
                        TOKEN@ before the host if need be";
        let mut address = Url::parse(text).map_err(|_| expected)?;
        let decode = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let (user, password) = (decode(address.username()), address.password().map(decode));
        let cleared = address.set_username("").and(address.set_password(None));
        // An unescaped `/`, `?` or `#` in a password would leave part of it in the address.
        let is_bare = matches!(address.path(), "" | "/") && !address.as_str().contains(['?', '#']);
        if cleared.is_err() || !is_bare || !matches!(address.scheme(), "nats" | "tls") {
            return Err(expected);
        }
        Ok(Self {
            address,
            user,
            password,
        })
    }
}

impl fmt::Display for NatsUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}

pub struct Nats {
    url: NatsUrl,
    /// Connected when a trigger first needs it. From then on it reconnects by itself.
    client: OnceCell<Client>,
    /// Whether the connection has been lost.
    down: watch::Sender<bool>,
}

impl Nats {
    pub fn new(url: NatsUrl) -> Self {
        Self {
            url,
            client: OnceCell::new(),
            down: watch::Sender::new(false),
        }
    }

    async fn jetstream(&self) -> Result<jetstream::Context> {
        let client = self.client.get_or_try_init(|| self.connect()).await?;
        match self.outage() {
            Some(outage) => bail!(outage),
            None => Ok(jetstream::new(client.clone())),
        }
    }

    async fn connect(&self) -> Result<Client> {
        let NatsUrl { user, password, .. } = self.url.clone();
        let options = match password {
            Some(password) => ConnectOptions::with_user_and_password(user, password),
            None if user.is_empty() => ConnectOptions::new(),
            None => ConnectOptions::with_token(user),
        };
        let down = self.down.clone();
        let options = options.name("fnserver").ping_interval(PING_INTERVAL);
        let options = options.event_callback(move |event| {
            match event {
                Event::Connected => drop(down.send_if_modified(std::mem::take)),
                Event::Disconnected => drop(down.send_replace(true)),
                Event::ServerError(cause) => tracing::warn!(%cause, "the broker sent an error"),
                _ => {}
            }
            async {}
        });
        let connected = options.connect(self.url.address.as_str()).await;
        connected.map_err(|cause| anyhow!("cannot connect to the broker at {}: {cause}", self.url))
    }
}

#[async_trait]
impl Broker for Nats {
    async fn subscribe(&self, trigger: &MessageTrigger) -> Result<Arc<dyn Subscription>> {
        let jetstream = self.jetstream().await?;
        let source = &trigger.source;
        let stream = stream_of(&jetstream, source).await?;
        let stream = stream.with_context(|| format!("no JetStream stream holds {source:?}"))?;
        let mut config = pull::Config {
            durable_name: Some(consumer_name(trigger)),
            filter_subject: source.clone(),
            ack_policy: AckPolicy::Explicit,
            ack_wait: ACK_WAIT,
            max_ack_pending: MAX_ACK_PENDING,
            ..Default::default()
        };
        // This also updates a consumer that exists.
        let consumer = loop {
            let made = (jetstream.create_consumer_on_stream(config.clone(), &stream)).await;
            match made.as_ref().err().and_then(ack_pending_limit) {
                Some(limit) if limit < config.max_ack_pending => config.max_ack_pending = limit,
                _ => break made,
            }
        };
        let consumer = consumer.map_err(|cause| anyhow!("cannot consume {stream}: {cause}"))?;
        let mut stored = HashSet::new();
        let options = &trigger.options;
        for subject in options
            .response_subject
            .iter()
            .chain(&options.error_subject)
        {
            let stream = stream_of(&jetstream, subject).await?;
            stored.extend(stream.map(|_| subject.clone()));
        }
        Ok(Arc::new(Consumer {
            jetstream,
            consumer,
            stored,
            down: self.down.clone(),
        }))
    }

    async fn unsubscribe(&self, trigger: &MessageTrigger) -> Result<()> {
        let jetstream = self.jetstream().await?;
        if let Some(stream) = stream_of(&jetstream, &trigger.source).await? {
            let name = consumer_name(trigger);
            let deleted = jetstream.delete_consumer_from_stream(&name, stream).await;
            // Another node may have been first.
            let is_gone = |cause: &ConsumerError| matches!(cause.kind(), ConsumerErrorKind::JetStream(it) if it.error_code() == ErrorCode::CONSUMER_NOT_FOUND);
            if let Some(cause) = deleted.err().filter(|cause| !is_gone(cause)) {
                bail!("cannot delete {name}: {cause}");
            }
        }
        Ok(())
    }

    fn outage(&self) -> Option<String> {
        let down = *self.down.borrow();
        down.then(|| format!("the broker at {} is down; reconnecting", self.url))
    }
}

/// Another source is another consumer, which starts from the beginning of its stream.
fn consumer_name(trigger: &MessageTrigger) -> String {
    let source = hex::encode(&Sha256::digest(&trigger.source)[..4]);
    format!("fnserver-{}-{source}", trigger.id)
}

/// The operator's limit, if that is why a consumer was refused. Only the error's text gives it.
fn ack_pending_limit(error: &ConsumerError) -> Option<i64> {
    let ConsumerErrorKind::JetStream(error) = error.kind() else {
        return None;
    };
    let text = error.to_string();
    let named = text.split(' ').find_map(|word| word.parse().ok());
    // With 0, the broker chooses.
    (error.error_code() == ErrorCode::CONSUMER_MAX_PENDING_ACK_EXCESS).then(|| named.unwrap_or(0))
}

async fn stream_of(jetstream: &jetstream::Context, subject: &str) -> Result<Option<String>> {
    match jetstream.stream_by_subject(subject).await {
        Ok(name) => Ok(Some(name)),
        Err(cause) if cause.kind() == GetStreamByNameErrorKind::NotFound => Ok(None),
        Err(cause) => bail!("cannot list the broker's streams (is JetStream on?): {cause}"),
    }
}

struct Consumer {
    jetstream: jetstream::Context,
    consumer: PullConsumer,
    /// The response and error subjects that a stream holds, and so acknowledges.
    stored: HashSet<String>,
    down: watch::Sender<bool>,
}

#[async_trait]
impl Subscription for Consumer {
    async fn pull(&self, most: usize) -> Result<BoxStream<'static, Result<Message>>> {
        // A broker that restarts forgets the request.
        let mut down = self.down.subscribe();
        let lost = async move {
            if !*down.borrow_and_update() {
                let _ = down.changed().await;
            }
        };
        let most = match self.consumer.cached_info().config.max_batch.try_into() {
            Ok(limit @ 1..) => most.min(limit),
            _ => most,
        };
        let request = self.consumer.batch().max_messages(most);
        let batch = request.expires(PULL_LIFETIME).messages().await?;
        let messages = batch.map(|found| receive(found.map_err(anyhow::Error::from_boxed)?));
        Ok(messages.take_until(lost).boxed())
    }

    async fn publish(&self, subject: &str, key: &str, payload: &Payload) -> Result<()> {
        let mut headers = async_nats::HeaderMap::new();
        headers.insert(async_nats::header::NATS_MESSAGE_ID, key);
        for (name, value) in &payload.headers {
            headers.append(name.as_str(), &*String::from_utf8_lossy(value.as_bytes()));
        }
        let (to, body) = (subject.to_owned(), payload.body.clone());
        if self.stored.contains(subject) {
            let sent = self.jetstream.publish_with_headers(to, headers, body);
            if let Err(error) = sent.await?.await {
                let answer = error
                    .source()
                    .and_then(|cause| cause.downcast_ref::<jetstream::Error>());
                return Err(match answer {
                    Some(answer) => Rejected(answer.to_string()).into(),
                    None => error.into(),
                });
            }
        } else {
            let client = self.jetstream.client();
            client.publish_with_headers(to, headers, body).await?;
        }
        Ok(())
    }

    fn max_message_bytes(&self) -> usize {
        self.jetstream.client().server_info().max_payload
    }

    fn max_body_bytes(&self) -> usize {
        self.max_message_bytes().saturating_sub(HEADER_BYTES)
    }
}

fn receive(message: jetstream::Message) -> Result<Message> {
    let info = message.info().map_err(anyhow::Error::from_boxed)?;
    // The time tells apart the messages of a stream that was deleted and made again.
    let published = info.published.unix_timestamp_nanos();
    let id = format!("{}:{}:{published}", info.stream, info.stream_sequence);
    let delivery = info.delivered.try_into().unwrap_or(u32::MAX);
    let backlog = info.pending.try_into().unwrap_or(usize::MAX);
    let (message, acker) = message.split();
    let named = message.headers.iter().flat_map(|headers| headers.iter());
    let headers = named
        .flat_map(|(name, values)| values.iter().map(move |value| (name, value)))
        .filter_map(|(name, value)| {
            let name = HeaderName::try_from(name.to_string()).ok()?;
            Some((name, HeaderValue::try_from(value.as_str()).ok()?))
        });
    Ok(Message {
        id,
        subject: message.subject.to_string(),
        delivery,
        backlog,
        payload: Payload {
            headers: headers.take(MAX_HEADERS).collect(),
            body: message.payload,
        },
        receipt: Box::new(acker),
    })
}

#[async_trait]
impl Receipt for Acker {
    async fn extend(&self) -> Result<()> {
        let sent = self.ack_with(AckKind::Progress).await;
        sent.map_err(anyhow::Error::from_boxed)
    }

    async fn settle(&self, verdict: Verdict) -> Result<()> {
        let kind = match verdict {
            Verdict::Done => AckKind::Ack,
            Verdict::RetryAfter(delay) => AckKind::Nak(Some(delay)),
            Verdict::GiveUp => AckKind::Term,
        };
        let confirmed = self.double_ack_with(kind).await;
        confirmed.map_err(anyhow::Error::from_boxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_never_shows_its_credentials() {
        let url: NatsUrl = "nats://me:s%40fe@broker:4222".parse().unwrap();
        assert_eq!(url.to_string(), "nats://broker:4222");
        assert_eq!((&*url.user, url.password.as_deref()), ("me", Some("s@fe")));
        for bad in ["broker:4222", "http://broker", "nats://", "nats://me:1/2@b"] {
            assert!(bad.parse::<NatsUrl>().is_err(), "{bad}");
        }
    }
}
