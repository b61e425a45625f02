//! The key with which secrets are encrypted at rest.

use std::{fmt, str::FromStr, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

/// Names the cipher, and cannot begin JSON.
const PREFIX: &str = "chacha20-poly1305:";

/// The owner of the text that proves a key, which is no definition's id.
pub(super) const PROOF: &str = "proof";

/// Cheap to clone.
#[derive(Clone)]
pub struct SecretsKey(Arc<LessSafeKey>);

#[derive(Clone, Debug, Default)]
pub struct SecretsKeys {
    /// What secrets are to be encrypted with. With none, they are stored as they are.
    pub current: Option<SecretsKey>,
    /// What they may still be encrypted with.
    pub old: Option<SecretsKey>,
}

impl FromStr for SecretsKey {
    type Err = &'static str;

    /// Takes no passphrase, since a stolen database would let one be guessed at leisure.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let bytes = hex::decode(text).or_else(|_| BASE64_STANDARD.decode(text));
        let bytes = <[u8; 32]>::try_from(bytes.unwrap_or_default());
        (bytes.map(Self::from)).or(Err(
            "expected 32 bytes in hex or base 64, as from `openssl rand -hex 32`",
        ))
    }
}

impl From<[u8; 32]> for SecretsKey {
    fn from(bytes: [u8; 32]) -> Self {
        let key = UnboundKey::new(&CHACHA20_POLY1305, &bytes).expect("that is the cipher's length");
        Self(Arc::new(LessSafeKey::new(key)))
    }
}

impl SecretsKey {
    /// The result opens only for the same `owner`, so it cannot be moved to another row.
    pub fn seal_bytes(&self, owner: &str, plain: &[u8]) -> Vec<u8> {
        let nonce: [u8; NONCE_LEN] = rand::random();
        let (unique, mut sealed) = (Nonce::assume_unique_for_key(nonce), Vec::from(plain));
        (self
            .0
            .seal_in_place_append_tag(unique, Aad::from(owner), &mut sealed))
        .expect("secrets are far below the cipher's limit of 256 GiB");
        [&nonce[..], &sealed].concat()
    }

    /// `None` if it was sealed with another key or for another owner, or has been altered.
    pub fn open_bytes(&self, owner: &str, mut sealed: Vec<u8>) -> Option<Vec<u8>> {
        let (nonce, rest) = sealed.split_first_chunk_mut::<NONCE_LEN>()?;
        let nonce = Nonce::assume_unique_for_key(*nonce);
        Some(
            self.0
                .open_in_place(nonce, Aad::from(owner), rest)
                .ok()?
                .to_vec(),
        )
    }

    pub(super) fn seal(&self, owner: &str, text: &str) -> String {
        let sealed = self.seal_bytes(owner, text.as_bytes());
        format!("{PREFIX}{}", BASE64_STANDARD.encode(sealed))
    }

    pub(super) fn open(&self, owner: &str, sealed: &str) -> Option<String> {
        let bytes = BASE64_STANDARD.decode(sealed.strip_prefix(PREFIX)?).ok()?;
        String::from_utf8(self.open_bytes(owner, bytes)?).ok()
    }
}

/// The form in which `text` is stored.
pub(super) fn stored(key: Option<&SecretsKey>, owner: &str, text: String) -> String {
    key.map(|key| key.seal(owner, &text)).unwrap_or(text)
}

/// Undoes [`stored`]. Text that is not encrypted passes, so that a row can be mended by hand.
pub(super) fn plain(key: Option<&SecretsKey>, owner: &str, stored: String) -> Option<String> {
    match stored.starts_with(PREFIX) {
        true => key?.open(owner, &stored),
        false => Some(stored),
    }
}

impl fmt::Debug for SecretsKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SecretsKey").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_key_and_owner_open_what_is_unaltered() {
        let key: SecretsKey = format!("\u{feff}{}\r\n", "Ab".repeat(32)).parse().unwrap();
        let same: SecretsKey = BASE64_STANDARD.encode([0xab; 32]).parse().unwrap();
        let other: SecretsKey = "cd".repeat(32).parse().unwrap();
        let sealed = key.seal("a", "hunter2");
        assert_ne!(sealed, key.seal("a", "hunter2"));
        assert_eq!(same.open("a", &sealed).unwrap(), "hunter2");
        assert_eq!(other.open("a", &sealed), None);
        assert_eq!(key.open("b", &sealed), None);
        for at in 0..sealed.len() {
            let letter = if sealed[at..].starts_with('A') {
                'B'
            } else {
                'A'
            };
            let altered = format!("{}{letter}{}", &sealed[..at], &sealed[at + 1..]);
            assert_eq!(key.open("a", &altered), None, "{at}");
            assert_eq!(key.open("a", &sealed[..at]), None, "{at}");
        }
        for weak in ["", "correct horse battery staple", &"ab".repeat(16)] {
            assert!(weak.parse::<SecretsKey>().is_err(), "{weak}");
        }
    }
}
