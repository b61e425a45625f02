//! AWS Lambda's protocol: the function's runtime asks a server on its loopback for each event, and
//! posts the result there. Each process has such a server, the Runtime API, to itself.

mod event;
mod extensions;
mod posted;
mod result;
mod routes;
mod runtime_api;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use drivers::Image;
use futures_util::future::BoxFuture;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

pub use self::event::{check_client_context, checked_event};
use self::runtime_api::{Failure, Identity, RuntimeApi};
use super::{Endpoint, ExchangeError, Reply, RequestHead, Start, Startup, reachable};
use crate::{CallError, Code, StartError, call::RequestBody, container::ExitWatch};

/// Of an event, and of a result that is not streamed. It is Lambda's own limit.
pub const MAX_PAYLOAD_BYTES: usize = 6_291_556;
/// One for each extension, and a few for the runtime.
pub const MOST_CONNECTIONS: usize = extensions::MOST + 6;
const DEFAULT_REGION: &str = "us-east-1";
const ACCOUNT: &str = "000000000000";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LambdaFunction {
    /// As AWS's clients name it.
    pub name: String,
    pub version: u32,
}

/// Whether an image runs the entrypoint of AWS's base images, or one of its runtime clients.
pub fn is_built_for(image: &Image) -> bool {
    const PROGRAMS: [&str; 4] = [
        "lambda-entrypoint.sh",
        "awslambdaric",
        "aws-lambda-ric",
        "aws_lambda_ric",
    ];
    let mut names = image.argv.iter().filter_map(|word| word.rsplit('/').next());
    names.any(|name| PROGRAMS.contains(&name))
}

pub struct Starting {
    runtime: Runtime,
    variables: Vec<(&'static str, String)>,
    defaults: Vec<(&'static str, String)>,
    is_in_environment: bool,
}

#[derive(Clone)]
struct Runtime {
    api: Arc<RuntimeApi>,
    max_header_bytes: usize,
    _server: Arc<AbortOnDropHandle<()>>,
}

struct Polling {
    runtime: Runtime,
    exit: ExitWatch,
}

impl Starting {
    pub async fn new(named: &LambdaFunction, start: &Start<'_>) -> Result<Self, StartError> {
        let no_api =
            |cause| StartError::Node(format!("cannot listen for its Runtime API: {cause}"));
        let listener = reachable(start.ports)?.listen().await.map_err(no_api)?;
        let address = listener.local_addr().map_err(no_api)?;
        let (function, LambdaFunction { name, version }) = (start.function, named);
        let regions = ["AWS_REGION", "AWS_DEFAULT_REGION"].map(|it| function.env.get(it));
        let region = regions.into_iter().flatten().next();
        let region = region.map_or(DEFAULT_REGION, String::as_str);
        let mut variables = vec![
            ("AWS_LAMBDA_RUNTIME_API", address.to_string()),
            ("FN_FORMAT", "lambda".into()),
            // The init starts them.
            ("FN_EXTENSIONS_PORT", address.port().to_string()),
        ];
        let handler = match &function.code {
            Code::Package { handler, .. } => Some(handler),
            Code::Image(_) => None,
        };
        variables.extend(handler.map(|it| ("_HANDLER", it.clone())));
        let command = function.command.last().or(start.image.argv.last());
        let identity = Identity {
            name: name.clone(),
            version: version.to_string(),
            handler: handler.or(command).cloned().unwrap_or_default(),
            arn: format!("arn:aws:lambda:{region}:{ACCOUNT}:function:{name}"),
        };
        let stream = format!("[{version}]{:032x}", rand::random::<u128>());
        let mebibytes = function.limits.memory_bytes >> 20;
        let defaults = vec![
            ("AWS_LAMBDA_FUNCTION_NAME", name.clone()),
            ("AWS_LAMBDA_FUNCTION_VERSION", version.to_string()),
            ("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", mebibytes.to_string()),
            ("AWS_LAMBDA_INITIALIZATION_TYPE", "on-demand".into()),
            ("AWS_LAMBDA_LOG_GROUP_NAME", format!("/aws/lambda/{name}")),
            ("AWS_LAMBDA_LOG_STREAM_NAME", stream),
            ("AWS_REGION", region.into()),
            ("AWS_DEFAULT_REGION", region.into()),
            ("LAMBDA_TASK_ROOT", "/var/task".into()),
            ("LAMBDA_RUNTIME_DIR", "/var/runtime".into()),
        ];
        Ok(Self {
            runtime: Runtime::serve(listener, identity, start.config.max_reply_header_bytes),
            variables,
            defaults,
            is_in_environment: handler.is_some(),
        })
    }
}

impl Runtime {
    fn serve(listener: TcpListener, identity: Identity, max_header_bytes: usize) -> Self {
        let api = Arc::new(RuntimeApi::new(identity));
        let server = tokio::spawn(routes::serve(listener, api.clone()));
        Self {
            api,
            max_header_bytes,
            _server: Arc::new(AbortOnDropHandle::new(server)),
        }
    }
}

fn borrowed<'a>(variables: &'a [(&'static str, String)]) -> Vec<(&'a str, &'a str)> {
    variables.iter().map(|it| (it.0, &*it.1)).collect()
}

impl Startup for Starting {
    fn variables(&self) -> Vec<(&str, &str)> {
        borrowed(&self.variables)
    }

    fn defaults(&self) -> Vec<(&str, &str)> {
        borrowed(&self.defaults)
    }

    /// The function is ready once its runtime and its extensions have all asked for an event.
    fn ready(&self, exit: ExitWatch) -> BoxFuture<'_, Result<Box<dyn Endpoint>, StartError>> {
        Box::pin(async {
            let runtime = self.runtime.clone();
            match runtime.api.ready().await {
                Ok(()) => Ok(Box::new(Polling { runtime, exit }) as _),
                Err(Failure { summary, detail }) => Err(StartError::Reported { summary, detail }),
            }
        })
    }

    fn explain(&self, error: StartError) -> StartError {
        match error {
            StartError::Timeout(limit) => StartError::AppNotReady(format!(
                "the function was not ready within its `init_timeout` of {limit:?}: {}",
                self.runtime.api.obstacle()
            )),
            StartError::Died(death) if self.is_in_environment && !death.exit.out_of_memory => {
                StartError::AppFailed(format!(
                    "before its runtime asked for an event, {death}. Only the Python and Node \
                     environments run Lambda's handlers, and one from an older server needs \
                     `fnserver environment update NAME --rebuild`"
                ))
            }
            other => other,
        }
    }
}

impl Endpoint for Polling {
    fn send<'a>(
        &'a self,
        head: &'a RequestHead<'a>,
        body: RequestBody,
    ) -> BoxFuture<'a, Result<Reply, ExchangeError>> {
        Box::pin(async move {
            let api = &self.runtime.api;
            let body = event::read(body).await.map_err(ExchangeError::Refused)?;
            let event = event::of(head, body.clone(), &api.identity);
            let event = event.map_err(ExchangeError::Refused)?;
            let delivered = tokio::select! {
                biased;
                delivered = api.deliver(head, event) => delivered,
                _ = self.exit.clone() => Err("its runtime has ended".into()),
            };
            let unsent = |cause| {
                ExchangeError::NotDelivered(std::io::Error::other(cause), RequestBody::Whole(body))
            };
            let answer = delivered.map_err(unsent)?;
            let answer = tokio::select! {
                biased;
                answer = answer => answer.ok(),
                _ = self.exit.clone() => None,
            };
            let ended = || ExchangeError::Broken("its runtime ended without an answer".into());
            let answer = answer.ok_or_else(ended)??;
            result::reply(head, answer, self.runtime.max_header_bytes).await
        })
    }

    fn work_left(&self) -> Option<BoxFuture<'static, bool>> {
        let (api, exit) = (self.runtime.api.clone(), self.exit.clone());
        Some(Box::pin(async move {
            tokio::select! {
                biased;
                is_done = api.finished() => is_done,
                _ = exit => false,
            }
        }))
    }

    fn announce_stop(&self, within: Duration) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            tokio::select! {
                () = self.runtime.api.shut_down(within) => {}
                _ = self.exit.clone() => {}
            }
        })
    }
}

fn broke_protocol(cause: impl Into<String>) -> ExchangeError {
    ExchangeError::Spoiling(CallError::Protocol(cause.into()))
}
