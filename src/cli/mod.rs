//! The command line. With no subcommand, the binary is the server.

mod audit;
mod aws_credentials;
mod backup;
mod calls;
mod canary;
mod client;
mod commands;
mod config;
mod dead_letter;
mod deploy;
mod dev;
mod doctor;
mod environment;
mod filter;
mod init;
mod invoke;
mod key;
mod local_server;
mod logs;
mod manage;
mod migrate;
mod names;
mod notify;
mod output;
mod progress;
mod project;
mod reload;
mod replies;
mod run;
mod secret;
mod servers;
mod token;
mod volume;
mod watch;

use std::{
    env,
    ffi::OsString,
    fs,
    io::{self, Write},
    process::ExitCode,
};

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};

use self::{
    commands::{Cli, Command},
    output::Output,
    servers::Choice,
};
use crate::{server, settings};

pub fn main() -> ExitCode {
    let arguments: Vec<OsString> = env::args_os().skip(1).collect();
    let first = arguments.first().map(|first| first.to_string_lossy());
    match first.as_deref() {
        Some("help") if arguments.len() == 1 => show_help(&["--help".into()]),
        // The server's settings are not read here, so a bad one cannot stop a client.
        Some(first) if commands::begins_a_command(first) => return run(Cli::parse()),
        _ => show_help(&arguments),
    }
    let settings = settings::Settings::read(arguments).unwrap_or_else(|error| {
        server::reload::report_failure(&error);
        error.exit()
    });
    // Before the old server gives anything up.
    if let Some(folder) = settings
        .apply
        .as_ref()
        .filter(|_| server::reload::has_predecessor())
        && let Err(error) = project::Project::load(folder, None)
    {
        server::reload::report_failure(error);
        return ExitCode::FAILURE;
    }
    server::run(&settings, async |api| match &settings.apply {
        Some(folder) => deploy::apply(folder, api, &settings).await,
        None => Ok(()),
    })
}

/// The subcommands and the server's settings together, for help and completions.
fn everything() -> clap::Command {
    let settings = settings::declarations();
    let (about, notes) = (settings.get_about(), settings.get_after_help());
    let about = about.cloned().unwrap_or_default();
    let notes = format!(
        "{}\n\n{}",
        notes.cloned().unwrap_or_default(),
        commands::TOUR
    );
    Command::augment_subcommands(settings)
        .mut_subcommands(|command| command.args(commands::global_flags()))
        .about(about)
        .long_about(None)
        .override_usage("fnserver [OPTIONS]     Run the server\n       fnserver <COMMAND>")
        .after_help(notes)
}

/// Exits if the arguments ask for help or the version.
fn show_help(arguments: &[OsString]) {
    let line = [OsString::from("fnserver")].into_iter();
    if let Err(help) = everything().try_get_matches_from(line.chain(arguments.iter().cloned()))
        && !help.use_stderr()
    {
        help.exit();
    }
}

fn run(cli: Cli) -> ExitCode {
    server::install_provider();
    let outcome = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .context("cannot start")
        .and_then(|runtime| {
            let (server, out) = (Choice(cli.server.as_deref()), Output { json: cli.json });
            let outcome = runtime.block_on(dispatch(cli.command, server, out));
            // A read of stdin may never end.
            runtime.shutdown_background();
            outcome
        });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<output::Closed>() => ExitCode::SUCCESS,
        Err(error) => {
            output::tell(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

async fn dispatch(command: Command, server: Choice<'_>, out: Output) -> Result<()> {
    let client = || server.client();
    match command {
        Command::Run(args) => run::run(&client()?, args, out).await,
        Command::Init(args) => init::run(args, out),
        Command::Deploy(args) => deploy::run(server, args, out).await,
        Command::Dev(args) => dev::run(&server.explicit_client()?, args, out).await,
        Command::Invoke(args) => invoke::run(&client()?, args, out).await,
        Command::Logs(args) => logs::run(&client()?, args, out).await,
        Command::Calls(args) => calls::list(&client()?, args, out).await,
        Command::Cancel(args) => calls::cancel(&client()?, args, out).await,
        Command::Ps => manage::ps(&client()?, out).await,
        Command::List { app } => manage::list(&client()?, app, out).await,
        Command::Delete(args) => manage::delete(&client()?, args, out).await,
        Command::Promote(args) => canary::promote(&client()?, args, out).await,
        Command::Rollback(args) => canary::rollback(&client()?, args, out).await,
        Command::DeadLetter(action) => dead_letter::run(&client()?, action, out).await,
        Command::Notify(args) => notify::run(&client()?, args, out).await,
        Command::Secret(action) => secret::run(&client()?, action, out).await,
        Command::Volume(action) => volume::run(&client()?, action, out).await,
        Command::Token(action) => token::run(&client()?, action, out).await,
        Command::AwsCredentials => aws_credentials::run(&client()?, out).await,
        Command::Audit(args) => audit::run(&client()?, args, out).await,
        Command::Config(action) => config::run(&client()?, action, out).await,
        Command::Key(action) => key::run(&client()?, action, out).await,
        Command::Environment(action) => environment::run(&client()?, action, out).await,
        Command::Server(action) => servers::run(server, action, out).await,
        Command::Doctor => doctor::run(server, out).await,
        Command::Backup(args) => backup::run(server, args, out).await,
        Command::Migrate(args) => migrate::run(args, out).await,
        Command::Reload(args) => reload::run(args, out).await,
        Command::Completions { shell } => {
            // The generator panics if a write fails.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut everything(), "fnserver", &mut script);
            output::written(io::stdout().write_all(&script))
        }
    }
}

/// A variable, or the text of the file that `<name>_FILE` names, as for the server's settings.
fn variable(name: &str) -> Result<Option<String>> {
    let set = |name: &str| env::var_os(name).filter(|value| !value.is_empty());
    if let Some(value) = set(name) {
        let text = value.into_string().ok();
        return text.map(Some).context(format!("{name} is not valid UTF-8"));
    }
    let Some(path) = set(&format!("{name}_FILE")) else {
        return Ok(None);
    };
    let unreadable = || format!("{name}_FILE: cannot read {}", path.display());
    let bytes = fs::read(&path).with_context(unreadable)?;
    let text = project::text::decode(&bytes).with_context(unreadable)?;
    Ok(Some(text.trim().to_owned()))
}
