//! Makes `docs/settings.md` from the declarations.

use std::{fmt::Write, fs};

use clap::Arg;

use super::{declarations, sources::variable, unused::IGNORED};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/settings.md");
const REGENERATE: &str = "UPDATE_DOCS=1 cargo test --lib settings::reference";

const INTRODUCTION: &str = "\
# Settings

Each setting is a variable and a flag of the same name: `FN_MAX_PIDS=64` or `--max-pids 64`. The
flag wins. To read a value from a file, put the file's path in the variable's name plus `_FILE`, as
in `FN_API_TOKEN_FILE`. A bad value stops start-up, and the error names the setting. An empty
variable counts as unset, except that an empty `BOOL` is an error.

| Value | Format |
|---|---|
| `BOOL` | `true`, `True`, `TRUE`, `t`, `T` or `1`, and likewise for false. The bare flag means true |
| `DURATION` | Whole seconds, or numbers with units: `500ms`, `2m5s`, `7d` |
| `MS` | Whole milliseconds. A negative number means never |
| `BYTES`, `COUNT` | A whole number, with no suffix |

Docker is found as the `docker` command finds it, through `DOCKER_HOST` and its companions.
[Kubernetes](kubernetes.md#what-it-cannot-do) refuses some of the settings for containers and images.
";

const IGNORED_INTRODUCTION: &str = "
## Variables of Fn's that have no effect

The server warns at start about each of these that is set, and about any other `FN_` variable whose
name is close to a setting's.

| Variables | Why |
|---|---|
";

fn page() -> Result<String, std::fmt::Error> {
    let mut page = format!("<!-- Generated from src/settings by: {REGENERATE} -->\n\n");
    page += INTRODUCTION;
    let declared = declarations();
    let settings: Vec<&Arg> = declared.get_arguments().collect();
    for topic in settings.chunk_by(|a, b| a.get_help_heading() == b.get_help_heading()) {
        writeln!(page, "\n## {}\n", topic[0].get_help_heading().unwrap())?;
        page += "| Variable | Value | Default | Meaning |\n|---|---|---|---|\n";
        for setting in topic {
            page += &row(setting);
        }
    }
    page += IGNORED_INTRODUCTION;
    for (names, reason) in IGNORED {
        let (first, rest) = reason.split_at(1);
        let (names, first) = (names.join("`, `"), first.to_uppercase());
        writeln!(page, "| `{names}` | {first}{rest} |")?;
    }
    Ok(page)
}

fn row(setting: &Arg) -> String {
    let choices = setting.get_possible_values();
    let choices: Vec<&str> = choices.iter().map(|choice| choice.get_name()).collect();
    let value = match choices[..] {
        [] => setting.get_value_names().unwrap()[0].to_string(),
        _ => choices.join("`, `"),
    };
    let default = match setting.get_default_values() {
        [default] => format!("`{}`", default.to_string_lossy()),
        _ => String::new(),
    };
    let (name, help) = (variable(setting), setting.get_help().unwrap());
    format!("| `{name}` | `{value}` | {default} | {help} |\n")
}

#[test]
fn the_reference_page_is_current() {
    let current = page().unwrap();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PAGE, &current).unwrap();
    }
    assert!(
        fs::read_to_string(PAGE).is_ok_and(|stored| stored == current),
        "docs/settings.md is stale. Regenerate it with: {REGENERATE}"
    );
}
