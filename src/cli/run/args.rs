//! The arguments of `run`, which are Docker's where they can be.

use std::{collections::BTreeMap, env};

use anyhow::{Context, Result, anyhow, bail};
use serde_json::json;

use crate::{
    cli::project::{FunctionFile, Project, units, volume},
    model::{Mount, Unit, host_name},
};

#[derive(clap::Args)]
pub struct Args {
    /// An image that serves HTTP.
    pub(super) image: String,
    /// The port on which the app listens. By default, the image's one EXPOSE, or else 8080.
    #[arg(short, long, value_parser = port)]
    port: Option<u16>,
    /// Serve it at the root of this host name, and not under /t/APP/.
    #[arg(long, value_name = "NAME", value_parser = host)]
    pub(super) host: Option<String>,
    /// Keep the files under PATH in a volume. Repeat it for more.
    #[arg(short, long = "volume", value_name = "NAME:PATH[:ro]", value_parser = volume::parse)]
    volumes: Vec<Mount>,
    /// Set a variable. With only a name, it takes its value from this shell.
    #[arg(short = 'e', long = "env", value_name = "NAME=VALUE", value_parser = variable)]
    variables: Vec<(String, String)>,
    /// The most memory that it may use, as in 512m or 1g.
    #[arg(short, long, value_name = "SIZE", value_parser = mebibytes)]
    memory: Option<u64>,
    /// `docker` runs it as Docker would: as the image's user, with a writable root.
    #[arg(long, value_parser = ["default", "docker"])]
    pub(super) sandbox: Option<String>,
    /// The function's name. By default it is the image's.
    #[arg(long)]
    pub(super) name: Option<String>,
    /// The app's name. By default it is the function's.
    #[arg(long, value_name = "NAME")]
    app: Option<String>,
    /// Send the image from this machine's Docker, so that it needs no registry.
    #[arg(long)]
    pub(super) send_image: bool,
    #[command(flatten)]
    habits: Habits,
    /// What to run in place of the image's CMD.
    #[arg(trailing_var_arg = true)]
    command: Vec<String>,
}

/// Flags of `docker run` that have nothing to do here.
#[derive(clap::Args)]
struct Habits {
    #[arg(short, long, hide = true)]
    detach: bool,
    #[arg(short, long, hide = true)]
    interactive: bool,
    #[arg(short, long, hide = true)]
    tty: bool,
    #[arg(long, hide = true)]
    rm: bool,
    #[arg(long, hide = true)]
    restart: Option<String>,
}

impl Args {
    pub(super) fn name(&self) -> String {
        self.name.clone().unwrap_or_else(|| {
            let last = drivers::untagged(&self.image).rsplit('/').next();
            last.unwrap_or_default().replace('.', "-")
        })
    }

    pub(super) fn app(&self) -> String {
        self.app.clone().unwrap_or_else(|| self.name())
    }

    pub(super) fn project(&self) -> Result<Project> {
        let (app, name, habits) = (self.app(), self.name(), &self.habits);
        let mut warnings = Vec::new();
        if habits.interactive || habits.tty {
            warnings.push(format!(
                "an app has no terminal; see `fnserver logs {app} --follow`"
            ));
        }
        if habits.rm {
            warnings.push(format!(
                "--rm is ignored; `fnserver delete {app}` removes it"
            ));
        }
        let mut config: BTreeMap<_, _> = self.variables.iter().cloned().collect();
        // To the API, an empty value means "delete".
        for (key, _) in config.extract_if(.., |_, value| value.is_empty()) {
            warnings.push(format!("{key} has no value, so it is not set"));
        }
        // Each is given even if it is the default, which the function may not have now.
        let settings = json!({
            "port": self.port.unwrap_or(0),
            "command": self.command,
            "volumes": self.volumes,
            "sandbox": self.sandbox.as_deref().unwrap_or("default"),
            "memory": self.memory,
            "config": config,
        });
        let function = FunctionFile::web_app(&name, &self.image, settings, self.host.as_deref())?;
        Project::of(&app, function, warnings)
    }
}

fn port(text: &str) -> Result<u16> {
    let text = text.strip_suffix("/tcp").unwrap_or(text);
    if let Some((_, inside)) = text.rsplit_once(':') {
        bail!(
            "no port of this machine is taken, since the app is reached through the server's. Give \
             only the one on which the app listens: --port {inside}"
        );
    }
    let port = text.parse().ok().filter(|port| *port > 0);
    port.context("expected a TCP port, from 1 to 65535")
}

fn host(text: &str) -> Result<String> {
    Ok(host_name(text)?)
}

fn variable(text: &str) -> Result<(String, String)> {
    let (name, value) = match text.split_once('=') {
        Some((name, value)) => (name, value.to_owned()),
        None => (
            text,
            env::var(text).context("expected NAME=VALUE, or a variable that is set")?,
        ),
    };
    Ok((name.to_owned(), value))
}

fn mebibytes(text: &str) -> Result<u64> {
    units::read(Unit::Mebibytes, text).map_err(|wanted| anyhow!("expected {wanted}"))
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use rand::{SeedableRng, rngs::StdRng, seq::IndexedRandom};
    use serde_json::Value;

    use crate::cli::{
        commands::{Cli, Command},
        replies::given_fields,
    };

    /// The app, the function and the trigger that a command line means.
    fn meaning(line: &str) -> anyhow::Result<(String, Value, Value)> {
        let words = ["fnserver", "run"].into_iter().chain(line.split(' '));
        let Command::Run(args) = Cli::try_parse_from(words)?.command else {
            unreachable!()
        };
        let app = args.project()?.apps.remove(0);
        let (function, trigger) = (&app.functions[0].input, &app.functions[0].triggers[0]);
        Ok((
            app.name.clone(),
            given_fields(function),
            given_fields(trigger),
        ))
    }

    #[test]
    fn an_image_gives_its_name_to_an_app_of_its_own() {
        let digest = format!("host:5000/team/a.b:1@sha256:{}", "0a".repeat(32));
        for (line, app, name) in [
            ("nginx", "nginx", "nginx"),
            ("host:5000/notes", "notes", "notes"),
            (&digest, "a-b", "a-b"),
            ("nginx:1 --name blog", "blog", "blog"),
            ("nginx --app shop", "shop", "nginx"),
        ] {
            let meant = meaning(line).unwrap();
            assert_eq!((&*meant.0, &meant.1["name"]), (app, &name.into()));
        }
    }

    #[test]
    fn a_line_for_docker_means_the_same_or_says_what_to_write() {
        let line = "-d --restart always -p 80/tcp -m 1g -e A=b=c -v d:/d:ro --host A.test i";
        for command in [" python -m http.server", " -- python -m http.server"] {
            let (_, function, trigger) = meaning(&format!("{line}{command}")).unwrap();
            let expected = serde_json::json!({
                "name": "i", "image": "i", "protocol": "http", "port": 80, "memory": 1024,
                "sandbox": "default", "command": ["python", "-m", "http.server"],
                "config": {"A": "b=c"}, "volumes": [{"name": "d", "path": "/d", "read_only": true}],
            });
            assert_eq!(function, expected);
            assert_eq!([&trigger["host"], &trigger["source"]], ["a.test", "/*"]);
        }
        for (line, advice) in [
            ("i -p 8080:80", "--port 80"),
            ("i -p 127.0.0.1:8080:81/tcp", "--port 81"),
            ("i -p 0", "from 1 to 65535"),
            ("i -v ./site:/x", "as in data:/x"),
            ("i -v /srv/site:/x:ro", "never mounted"),
            ("i -v /x", "needs a name"),
            ("i -v d:/x:z", "NAME:PATH:ro"),
            ("i -e FNSERVER_NEVER_SET", "NAME=VALUE"),
            ("i -m lots", "256Mi"),
            ("i --app a/b", "letters, digits"),
            ("Nginx", "lower-case"),
        ] {
            let error = meaning(line).unwrap_err().to_string();
            assert!(error.contains(advice), "{line}: {error}");
        }
    }

    #[test]
    fn no_value_causes_a_panic() {
        let parts = ["a", "é", "8", ":", "/", "/", "=", ".", "@", "ro", "\0", ""];
        let (mut random, mut taken) = (StdRng::seed_from_u64(1), 0);
        for flag in ["", "i -p", "i -v", "i -e", "i --host="].repeat(100) {
            let value: String = (0..4)
                .map(|_| *parts.choose(&mut random).unwrap())
                .collect();
            taken += usize::from(meaning(&format!("{flag}{value}")).is_ok());
        }
        assert!((10..400).contains(&taken), "{taken}");
    }
}
