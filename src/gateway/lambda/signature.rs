//! AWS's Signature Version 4, which is checked by signing the request again.

use std::time::SystemTime;

use aws_credential_types::Credentials;
use aws_sigv4::{
    http_request::{SignableBody, SignableRequest, SigningSettings, sign},
    sign::v4::SigningParams,
};
use http::{HeaderMap, header::AUTHORIZATION, request::Parts};
use jiff::{SignedDuration, Timestamp, civil::DateTime, tz::Offset};
use subtle::ConstantTimeEq;

use super::errors::AwsError;

const SCHEME: &str = "AWS4-HMAC-SHA256 ";
const DATE: &str = "x-amz-date";
const OPTIONS: [&str; 3] = [
    "x-amz-invocation-type",
    "x-amz-log-type",
    "x-amz-client-context",
];
/// For so long, someone who has seen a request can send it again.
const MOST_SKEW: SignedDuration = SignedDuration::from_mins(5);

pub struct Signature {
    pub access_key_id: String,
    region: String,
    signed_headers: Vec<String>,
    time: Timestamp,
    value: String,
}

impl Signature {
    /// `None` if the request is not signed.
    pub fn of(headers: &HeaderMap) -> Result<Option<Self>, AwsError> {
        let text = |name| headers.get(name)?.to_str().ok();
        let Some(fields) = text(AUTHORIZATION.as_str()).and_then(|it| it.strip_prefix(SCHEME))
        else {
            return Ok(None);
        };
        let signature = Self::parse(fields, text(DATE).unwrap_or_default()).ok_or_else(|| {
            let message = "Authorization needs a Credential for the service lambda, a Signature, \
                           and SignedHeaders that include Host and X-Amz-Date";
            AwsError::forbidden("IncompleteSignature", message)
        })?;
        // Otherwise whoever has seen a request could send it again, and ask for more.
        let is_unsigned = |name: &&str| {
            headers.contains_key(*name) && !signature.signed_headers.iter().any(|it| it == name)
        };
        match OPTIONS.into_iter().find(is_unsigned) {
            Some(name) => Err(AwsError::forbidden(
                "IncompleteSignature",
                format!("{name} must be signed"),
            )),
            None => Ok(Some(signature)),
        }
    }

    fn parse(fields: &str, date: &str) -> Option<Self> {
        let field = |name| {
            fields
                .split(',')
                .find_map(|it| it.trim().strip_prefix(name))
        };
        let scope: Vec<_> = field("Credential=")?.rsplitn(5, '/').collect();
        let ["aws4_request", "lambda", region, _, access_key_id] = scope[..] else {
            return None;
        };
        let mut signed_headers: Vec<String> = field("SignedHeaders=")?
            .split(';')
            .map(Into::into)
            .collect();
        signed_headers.sort();
        signed_headers.dedup();
        let time = DateTime::strptime("%Y%m%dT%H%M%SZ", date).ok()?;
        let is_signed = |name: &str| signed_headers.iter().any(|it| it == name);
        (is_signed("host") && is_signed(DATE)).then_some(Self {
            access_key_id: access_key_id.into(),
            region: region.into(),
            time: Offset::UTC.to_timestamp(time).ok()?,
            value: field("Signature=")?.into(),
            signed_headers,
        })
    }

    pub fn verify(&self, head: &Parts, body: &[u8], secret: &str) -> Result<(), AwsError> {
        let now = Timestamp::now();
        let message = if now.duration_since(self.time).abs() > MOST_SKEW {
            format!(
                "Signature expired: it is from {}, and the server's time is {now:.0}",
                self.time
            )
        } else if self
            .expected(head, body, secret)
            .is_some_and(|it| it.as_bytes().ct_eq(self.value.as_bytes()).into())
        {
            return Ok(());
        } else {
            "The signature does not match. Check the secret access key, and that no proxy changes \
             the request's host, path or body"
                .into()
        };
        Err(AwsError::forbidden("InvalidSignature", message))
    }

    fn expected(&self, head: &Parts, body: &[u8], secret: &str) -> Option<String> {
        let identity = Credentials::new(&self.access_key_id, secret, None, None, "fnserver").into();
        // The client has chosen which headers count.
        let mut settings = SigningSettings::default();
        settings.excluded_headers = None;
        let parameters = SigningParams::builder()
            .identity(&identity)
            .region(&self.region)
            .name("lambda")
            .time(SystemTime::try_from(self.time).ok()?)
            .settings(settings);
        let mut headers = Vec::new();
        for name in &self.signed_headers {
            for value in head.headers.get_all(name) {
                headers.push((&**name, str::from_utf8(value.as_bytes()).ok()?));
            }
        }
        let (method, target) = (head.method.as_str(), head.uri.to_string());
        let request = SignableRequest::new(
            method,
            target,
            headers.into_iter(),
            SignableBody::Bytes(body),
        );
        let signed = sign(request.ok()?, &parameters.build().ok()?.into()).ok()?;
        Some(signed.signature().to_owned())
    }
}

/// The function must not get what would let it send the request again, or anything of AWS's.
pub fn remove(headers: &mut HeaderMap) {
    let is_signed = |it: &http::HeaderValue| it.as_bytes().starts_with(b"AWS4-");
    if headers.get_all(AUTHORIZATION).iter().any(is_signed) {
        headers.remove(AUTHORIZATION);
    }
    headers.remove("x-amz-security-token");
}

#[cfg(test)]
mod tests {
    use http::Request;
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    const FIELDS: &str = "Credential=ID/20260101/eu-west-1/lambda/aws4_request, \
                          SignedHeaders=host;x-amz-date, Signature=00";

    #[test]
    fn no_damaged_header_gives_a_panic_or_a_signature_that_passes() {
        let date = Timestamp::now().strftime("%Y%m%dT%H%M%SZ").to_string();
        assert_eq!(Signature::parse(FIELDS, &date).unwrap().region, "eu-west-1");
        let words = ["/", ",", ";", "=", " ", "é", "\0", "9999", "host;", "-"];
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..2000 {
            let mut parts = [FIELDS.to_owned(), date.clone()];
            let part = &mut parts[random.random_range(0..2)];
            let from = random.random_range(0..part.len());
            let to = part.len().min(from + random.random_range(0..4));
            part.replace_range(from..to, words[random.random_range(0..words.len())]);
            let request = Request::post("/a%FF?b=%FF&c").header("host", "h");
            let head = request.header(DATE, &date).body(()).unwrap().into_parts().0;
            if let Some(signature) = Signature::parse(&parts[0], &parts[1]) {
                signature.verify(&head, b"", "secret").unwrap_err();
            }
        }
    }
}
