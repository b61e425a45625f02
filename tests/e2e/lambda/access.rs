//! Signatures, and who may have a log's tail.

use http::Method;

use super::*;

impl Boto {
    /// Takes the credentials that the command prints with this variable set.
    async fn sign_with(&mut self, server: &Server, variable: &str, value: &str) {
        let mut command = server.command();
        command
            .args(["aws-credentials", "--json"])
            .env(variable, value);
        let made = run(&mut command).await.success();
        assert!(!made.contains(value));
        let made: Value = serde_json::from_str(&made).unwrap();
        self.client = json!({
            "endpoint_url": made["endpoint_url"],
            "aws_access_key_id": made["access_key_id"],
            "aws_secret_access_key": made["secret_access_key"],
        });
    }
}

#[tokio::test]
async fn a_signature_opens_just_what_its_key_or_token_does() {
    let mut server = Server::builder().token("sesame").start().await;
    let app = server
        .create_app(json!({"invoke_key": "a/key,with=signs"}))
        .await;
    let keyed = server.deploy_in(&app, json!({"name": "a+b@c"})).await;
    let private = server.deploy_in(&app, json!({"private": true})).await;
    let open = server.deploy(json!({})).await;
    let mut boto = Boto::at(&server).await;
    let (none, tail) = (|| json!({}), || json!({"LogType": "Tail"}));
    let denied = "AccessDeniedException";

    boto.result(&open, none()).await;
    for (function, arguments) in [(&keyed, none()), (&open, tail())] {
        let reply = boto.invoke(function, none(), arguments).await;
        assert_refused(
            &reply,
            "UnrecognizedClientException",
            "fnserver aws-credentials",
        );
    }

    boto.sign_with(&server, "FN_INVOKE_KEY", "a/key,with=signs")
        .await;
    let reply = boto
        .invoke(&keyed, json!(1), json!({"Qualifier": "$LATEST"}))
        .await;
    assert_eq!(reply["Payload"], "1", "{reply:#}");
    assert_refused(
        &boto.invoke(&private, none(), none()).await,
        denied,
        "private",
    );
    assert_refused(
        &boto.invoke(&keyed, none(), tail()).await,
        denied,
        "may read",
    );
    let reply = boto.invoke(&keyed, json!(1), json!({"tamper": "2"})).await;
    assert_refused(&reply, "InvalidSignatureException", "does not match");
    let id = text(&boto.client["aws_access_key_id"]).to_owned();
    boto.client["aws_secret_access_key"] = "a/key,with=signs".into();
    let reply = boto.invoke(&keyed, none(), none()).await;
    assert_refused(&reply, "InvalidSignatureException", "does not match");

    let path = format!("/2015-03-31/functions/{}/invocations", name_of(&keyed));
    let plain = || server.anonymous(Method::POST, &path);
    let old = format!(
        "AWS4-HMAC-SHA256 Credential={id}/20200101/r/lambda/aws4_request, \
         SignedHeaders=host;x-amz-date, Signature=0"
    );
    let signed = || {
        plain()
            .header("Authorization", &old)
            .header("X-Amz-Date", "20200101T000000Z")
    };
    signed().await.expect_error(403, "Signature expired");
    let widened = signed().header("X-Amz-Log-Type", "Tail");
    widened
        .await
        .expect_error(403, "x-amz-log-type must be signed");
    plain().await.expect_error(403, "invoke key");
    plain().header("Fn-Invoke-Key", &id).await.expect(403);
    let head = signed()
        .header("Fn-Invoke-Key", "sesame")
        .test("Head", 1)
        .await;
    let head = head.expect(200).text();
    assert!(!head.contains(&id) && !head.contains("sesame"), "{head}");
    let unknown = server.post("/v2/aws-credentials", json!({"invoke_key": "typo"}));
    unknown.await.expect_error(400, "has that invoke key");

    let scopes = json!({"scopes": ["invoke", "read"], "apps": [app["name"]]});
    let token = server.create_token(scopes).await;
    boto.sign_with(&server, "FN_API_TOKEN", &token).await;
    server.restart().await;
    boto.client["endpoint_url"] = server.url("").into();
    assert_eq!(boto.invoke(&private, none(), tail()).await["LogResult"], "");
    assert_refused(
        &boto.invoke(&open, none(), tail()).await,
        denied,
        "may read",
    );
    let token = format!(
        "/v2/tokens/{}",
        text(&server.list("/v2/tokens").await[0]["id"])
    );
    server.delete(&token).await.expect(204);
    assert_refused(
        &boto.invoke(&keyed, none(), none()).await,
        denied,
        "invoke key",
    );
    server.finish().await;
}
