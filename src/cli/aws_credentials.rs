//! `fnserver aws-credentials`.

use anyhow::Result;
use http::Method;
use serde_json::json;

use super::{client::Client, output::Output, variable};
use crate::access::AwsCredentials;

pub async fn run(client: &Client, out: Output) -> Result<()> {
    let input = json!({"invoke_key": variable("FN_INVOKE_KEY")?});
    let made = client.write::<AwsCredentials>(Method::POST, "/v2/aws-credentials", &input);
    let AwsCredentials {
        access_key_id,
        secret_access_key,
    } = made.await?;
    let variables = [
        ("AWS_ENDPOINT_URL_LAMBDA", client.base()),
        ("AWS_ACCESS_KEY_ID", &access_key_id),
        ("AWS_SECRET_ACCESS_KEY", &secret_access_key),
    ];
    let mut script = String::new();
    for (name, value) in variables {
        script += &format!("export {name}={}\n", shlex::try_quote(value)?);
    }
    // Clients insist on a region, and any will do.
    script += "export AWS_DEFAULT_REGION=\"${AWS_DEFAULT_REGION:-us-east-1}\"";
    let all = json!({
        "endpoint_url": client.base(),
        "access_key_id": access_key_id,
        "secret_access_key": secret_access_key,
    });
    out.print(&all, script)
}
