//! A server that lasts as long as a command, for someone who has started none.

use std::{
    env,
    path::PathBuf,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use http::Method;
use nix::{
    sys::{
        prctl,
        signal::{Signal, kill},
    },
    unistd::Pid,
};
use tokio::{
    process::{Child, Command},
    signal::unix::{SignalKind, signal},
};

use super::{client::Client, output::tell, variable};

const START_LIMIT: Duration = Duration::from_secs(120);

/// Does `work` until it ends or is interrupted. If no server answers, one runs meanwhile, with its
/// data in the user's directory named `data`.
pub async fn provide(
    client: &Client,
    data: &str,
    work: impl Future<Output = Result<()>>,
) -> Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut server = None;
    let work = async {
        if let Err(silence) = ping(client).await {
            if !is_possible(client) {
                return Err(silence);
            }
            await_start(client, server.insert(start_server(client, data)?)).await?;
        }
        work.await
    };
    let outcome = tokio::select! {
        outcome = work => outcome,
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    };
    if let Some(mut server) = server {
        // Each further Ctrl-C is passed on, and tells the server not to wait for open calls.
        while let Some(pid) = server.id() {
            kill(Pid::from_raw(pid.cast_signed()), Signal::SIGTERM)?;
            tokio::select! {
                exit = server.wait() => drop(exit?),
                _ = interrupt.recv() => {}
            }
        }
    }
    outcome
}

/// Whether a server started here would answer at the client's address.
pub fn is_possible(client: &Client) -> bool {
    // A named one may be a tunnel that is down.
    client.is_on_this_machine() && client.url().scheme() == "http" && !client.is_named()
}

pub async fn ping(client: &Client) -> Result<()> {
    let request = client.request(Method::GET, "/version");
    client.exchange(request).await.map(drop)
}

fn start_server(client: &Client, data: &str) -> Result<Child> {
    let url = client.url();
    let mut command = Command::new(env::current_exe()?);
    command.arg(format!("--host={}", url.host_str().unwrap_or_default()));
    command.arg(format!("--port={}", url.port().unwrap_or(80)));
    if variable("FN_LOG_LEVEL")?.is_none() {
        command.arg("--log-level=warn");
    }
    if variable("FN_ALLOW_DOCKER_SANDBOX")?.is_none() {
        command.arg("--allow-docker-sandbox");
    }
    let mut notice = format!("Starting a server at {}", client.base());
    if variable("FN_DB_URL")?
        .or(variable("FN_DATA_DIR")?)
        .is_none()
    {
        let directory = data_directory(data)?;
        notice += &format!(", with its data in {}", directory.display());
        command.arg(format!("--db-url=sqlite3://{}/fn.db", directory.display()));
    }
    tell(notice);
    // In a group of its own it gets one signal for each Ctrl-C, from this process.
    command.stdin(Stdio::null()).process_group(0);
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(prctl::set_pdeathsig(Signal::SIGTERM)?)) };
    command.spawn().context("cannot start a server")
}

/// Outside any project, and the same each time, so that secrets, records and volumes are kept.
fn data_directory(data: &str) -> Result<PathBuf> {
    let state = env::var_os("XDG_STATE_HOME").filter(|path| !path.is_empty());
    let state = (state.map(PathBuf::from))
        .or_else(|| Some(env::home_dir()?.join(".local/state")))
        .context("there is no home directory; set FN_DB_URL")?;
    Ok(state.join("fnserver").join(data))
}

async fn await_start(client: &Client, server: &mut Child) -> Result<()> {
    let began = Instant::now();
    while ping(client).await.is_err() {
        if server.try_wait()?.is_some() || began.elapsed() > START_LIMIT {
            bail!("the server did not start; `fnserver doctor` may say why");
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}
