//! The subcommands and their help.

use clap::{Arg, ArgAction, Parser, Subcommand};

use super::{
    audit, backup, calls, canary, config, dead_letter, deploy, environment, init, invoke, key,
    logs, manage, migrate, notify, reload, run, secret, servers, token, volume,
};

pub const TOUR: &str = "\
Commands talk to the server at FN_API_URL (http://127.0.0.1:8080), with the token in FN_API_TOKEN,
or to one that `fnserver server` knows by name.

Examples:
  fnserver run my-site                    Serve a web app's image, asleep until it is called
  fnserver init --runtime python hello    Write a function
  fnserver dev hello                      Run it, and redeploy it on every save
  fnserver invoke default/hello -d Ada    Call it
  fnserver --apply ./apps                 Serve, with a folder's apps deployed";

const JSON_HELP: &str = "Print JSON, for scripts";
const SERVER_HELP: &str = "Talk to the server with this name; see `fnserver server`";

#[derive(Parser)]
#[command(name = "fnserver", max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[arg(long, global = true, help = JSON_HELP)]
    pub json: bool,
    #[arg(long, global = true, value_name = "NAME", help = SERVER_HELP)]
    pub server: Option<String>,
}

pub fn global_flags() -> [Arg; 2] {
    let json = Arg::new("json").long("json").action(ArgAction::SetTrue);
    let server = Arg::new("server").long("server").value_name("NAME");
    [json.help(JSON_HELP), server.help(SERVER_HELP)]
}

/// Whether a line with this first argument is a command, as opposed to the server's settings.
pub fn begins_a_command(first: &str) -> bool {
    !first.starts_with('-') || matches!(first.split('=').next(), Some("--json" | "--server"))
}

macro_rules! examples {
    ($($line:literal),+ $(,)?) => { concat!("Examples:", $("\n  ", $line),+) };
}

#[derive(Subcommand)]
pub enum Command {
    /// Serve a web app from its image, and print its URL. It sleeps while nobody calls it.
    #[command(after_help = examples!(
        "fnserver run notes --volume data:/data --host notes.localhost",
        "fnserver run nginx --sandbox docker",
        "fnserver run python:3 --name files --port 8000 -- python -m http.server",
    ))]
    Run(run::Args),

    /// Write a small working function.
    #[command(after_help = examples!(
        "fnserver init --runtime python hello",
        "fnserver init --runtime docker --name resize",
        "fnserver init --runtime lambda-python orders",
    ))]
    Init(init::Args),

    /// Deploy a function, an app, or a folder of apps.
    #[command(after_help = examples!(
        "fnserver deploy",
        "fnserver deploy --app shop ./orders",
        "fnserver deploy function.zip",
        "fnserver deploy --dry-run",
        "fnserver deploy --canary 10",
        "fnserver deploy --canary 10,50 --every 2m --wait",
    ))]
    Deploy(deploy::Args),

    /// Redeploy on every save and print the logs. Runs a server if none answers.
    #[command(after_help = examples!(
        "fnserver dev",
        "FN_API_URL=http://127.0.0.1:9000 fnserver dev ./shop",
    ))]
    Dev(deploy::Options),

    /// Call a function, with stdin as the body.
    #[command(after_help = examples!(
        "fnserver invoke shop/orders -d '{\"id\": 42}'",
        "fnserver invoke media/thumbnail < photo.jpg > small.jpg",
        "fnserver invoke shop/orders@3 --async < order.json",
    ))]
    Invoke(invoke::Args),

    /// Print what functions wrote, during their calls and outside them.
    #[command(after_help = examples!(
        "fnserver logs shop/orders --follow",
        "fnserver logs shop --since 2h --grep \"order 1042\"",
        "fnserver logs 01MANWMRK0E9Y8T3B6K1V0ZR5C --follow",
    ))]
    Logs(logs::Args),

    /// List running and recent calls, or search for some.
    #[command(after_help = examples!(
        "fnserver calls",
        "fnserver calls shop/orders --status failed --since yesterday",
        "fnserver calls shop --http 5xx --grep timeout -n 100 --json",
    ))]
    Calls(calls::ListArgs),

    /// End a call that is running or waiting. An async call is not tried again.
    #[command(after_help = examples!("fnserver cancel 01MANWMRK0E9Y8T3B6K1V0ZR5C"))]
    Cancel(calls::CancelArgs),

    /// List containers, their states, the memory and CPU that they hold, and what sleep saves.
    #[command(after_help = examples!("fnserver ps"))]
    Ps,

    /// List functions and their triggers.
    #[command(visible_alias = "ls", after_help = examples!("fnserver list", "fnserver list shop"))]
    List {
        /// Only this app's.
        app: Option<String>,
    },

    /// Delete an app, a function or a trigger.
    #[command(after_help = examples!(
        "fnserver delete shop/orders",
        "fnserver delete shop/orders --trigger nightly",
        "fnserver delete shop --yes",
    ))]
    Delete(manage::DeleteArgs),

    /// Give a function's canary all of its calls, or more of them.
    #[command(after_help = examples!(
        "fnserver promote shop/orders",
        "fnserver promote shop/orders --percent 50",
    ))]
    Promote(canary::PromoteArgs),

    /// Make an earlier revision of a function the latest, and end any canary or split.
    #[command(after_help = examples!(
        "fnserver rollback shop/orders",
        "fnserver rollback shop/orders --list",
        "fnserver rollback shop/orders --to 3",
    ))]
    Rollback(canary::RollbackArgs),

    /// List, show, retry and delete the async calls and ticks that failed for good.
    #[command(subcommand, after_help = examples!(
        "fnserver dead-letter list shop",
        "fnserver dead-letter show 01MANWMRK0E9Y8T3B6K1V0ZR5C",
        "fnserver dead-letter retry --all shop/orders",
    ))]
    DeadLetter(dead_letter::Action),

    /// Show or choose who is told of an app's dead letters, failing functions and failed canaries.
    #[command(after_help = examples!(
        "fnserver notify shop https://chat.example.com/hooks/8f3a",
        "fnserver notify shop on-trouble",
        "fnserver notify shop --off",
    ))]
    Notify(notify::Args),

    /// Set, list and delete the variables of an app or a function.
    #[command(subcommand, after_help = examples!(
        "fnserver config set shop REGION=eu LOG_LEVEL=debug",
        "fnserver config list shop/orders",
    ))]
    Config(config::Action),

    /// Set, list and delete the secrets of an app or a function.
    #[command(subcommand, after_help = examples!(
        "fnserver secret set shop DB_PASSWORD",
        "fnserver secret set shop/orders TLS_KEY < key.pem",
        "fnserver secret list shop",
    ))]
    Secret(secret::Action),

    /// List, export, import and delete the volumes in which apps keep their files.
    #[command(subcommand, after_help = examples!(
        "fnserver volume list",
        "fnserver volume export notes/data data.tar",
        "fnserver volume import notes/data data.tar",
        "fnserver volume delete notes/data",
    ))]
    Volume(volume::Action),

    /// List, create, update and delete environments: the runtimes that run code without an image.
    #[command(subcommand, after_help = examples!(
        "fnserver environment create python",
        "fnserver environment update python --pool-size 5 --memory 256m",
        "fnserver environment create ruby --image registry.example.com/env-ruby:3",
        "fnserver environment create fission-python --protocol fission --image ghcr.io/fission/python-env",
    ))]
    Environment(environment::Action),

    /// Create, set and delete the invoke key that an app's callers must present.
    #[command(subcommand, after_help = examples!(
        "fnserver key create shop",
        "fnserver key set shop --yes < key.txt",
    ))]
    Key(key::Action),

    /// Create, list and revoke named tokens, each limited to apps and to what it may do.
    #[command(subcommand, after_help = examples!(
        "fnserver token create shop-ci --scope deploy --app shop",
        "fnserver token create prometheus --scope read",
        "fnserver token revoke shop-ci",
    ))]
    Token(token::Action),

    /// Print variables that point AWS's clients at this server, with credentials that can only invoke.
    /// They stand for the key in FN_INVOKE_KEY, or else for your token.
    #[command(after_help = examples!(
        "eval \"$(fnserver aws-credentials)\"",
        "aws lambda invoke --function-name shop.orders result.json",
    ))]
    AwsCredentials,

    /// List who changed what, newest first.
    #[command(after_help = examples!("fnserver audit", "fnserver audit shop --by shop-ci --since 7d"))]
    Audit(audit::Args),

    /// Remember servers and their tokens by name, and choose the one that commands talk to.
    #[command(subcommand, after_help = examples!(
        "fnserver server add prod https://fn.example.com",
        "fnserver deploy --server prod",
        "fnserver server use prod",
    ))]
    Server(servers::Action),

    /// Check that this machine can run functions, and say how to mend what cannot.
    #[command(after_help = examples!("fnserver doctor", "FN_IOFS_PATH=/srv/iofs fnserver doctor"))]
    Doctor,

    /// Copy the database, packages and volumes to a new file, while the server runs or not.
    #[command(after_help = examples!(
        "fnserver backup monday.tar",
        "fnserver backup --db-url sqlite3:///var/lib/fnserver/fn.db monday.tar",
    ))]
    Backup(backup::Args),

    /// Move a stopped server's SQLite installation into the PostgreSQL database in FN_DB_URL.
    #[command(after_help = examples!(
        "FN_DB_URL=postgres://fn:PASSWORD@db.example.com/fn fnserver migrate",
        "FN_DB_URL_FILE=/etc/fnserver/db-url fnserver migrate /var/lib/fnserver/fn.db",
    ))]
    Migrate(migrate::Args),

    /// Replace the server on this machine with this binary, and drop no call.
    #[command(after_help = examples!(
        "fnserver reload",
        "FN_LOG_LEVEL=debug fnserver reload --new-variables",
    ))]
    Reload(reload::Args),

    /// Print a shell's completion script.
    #[command(after_help = examples!(
        "source <(fnserver completions bash)",
        "fnserver completions fish > ~/.config/fish/completions/fnserver.fish",
    ))]
    Completions { shell: clap_complete::Shell },
}
