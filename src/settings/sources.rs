//! Merges flags, variables and `_FILE` variables, and names the setting when a value is bad.

use std::{collections::BTreeMap, error::Error as _, ffi::OsString, fs, path::Path};

use clap::{
    Arg, ArgMatches, Command,
    error::{ContextKind, ErrorKind},
};

pub type Variables = BTreeMap<String, OsString>;

/// Turns each variable into its flag, placed before the real flags so that those win.
pub fn parse(
    declared: &Command,
    flags: impl IntoIterator<Item = OsString>,
    variables: &Variables,
) -> Result<ArgMatches, clap::Error> {
    let mut arguments = vec![OsString::from(declared.get_name())];
    for arg in declared.get_arguments() {
        if let Some(value) = value_of(arg, variables)? {
            let mut argument = OsString::from(format!("{}=", flag(arg)));
            argument.push(value);
            arguments.push(argument);
        }
    }
    arguments.extend(flags);
    declared
        .clone()
        .mut_args(|arg| arg.env(None))
        .args_override_self(true)
        .try_get_matches_from(arguments)
        .map_err(|error| name_the_setting(declared, &error).unwrap_or(error))
}

pub fn variable(arg: &Arg) -> &str {
    let name = arg.get_env().and_then(|name| name.to_str());
    name.unwrap_or_default()
}

pub fn flag(arg: &Arg) -> String {
    format!("--{}", arg.get_long().unwrap_or_default())
}

fn value_of(arg: &Arg, variables: &Variables) -> Result<Option<OsString>, clap::Error> {
    let name = variable(arg);
    // As in Fn, an empty value counts as unset, except that an empty boolean is an error.
    let is_switch = arg.is_require_equals_set();
    if let Some(value) = variables.get(name)
        && (is_switch || !value.is_empty())
    {
        let is_text = value.to_str().is_some();
        return is_text
            .then(|| Some(value.clone()))
            .ok_or_else(|| refusal(format!("{name} is not valid UTF-8")));
    }
    let file = variables.get(&format!("{name}_FILE"));
    let Some(path) = file.filter(|path| !path.is_empty()).map(Path::new) else {
        return Ok(None);
    };
    match fs::read_to_string(path) {
        Ok(text) => Ok(Some(text.trim().into())),
        Err(error) => Err(refusal(format!(
            "{name}_FILE: cannot read {}: {error}",
            path.display()
        ))),
    }
}

/// Clap names only the flag, and repeats the value even if it is a secret.
fn name_the_setting(declared: &Command, error: &clap::Error) -> Option<clap::Error> {
    let usage = error.get(ContextKind::InvalidArg)?.to_string();
    let given = error.get(ContextKind::InvalidValue)?.to_string();
    let named = usage.split([' ', '[', '=']).next()?;
    let arg = declared.get_arguments().find(|arg| flag(arg) == named)?;
    let value = if arg.is_hide_env_values_set() {
        String::new()
    } else {
        format!(" {given:?}")
    };
    let reason = match (error.source(), error.get(ContextKind::ValidValue)) {
        (Some(reason), _) => reason.to_string(),
        (None, Some(choices)) if !choices.to_string().is_empty() => {
            format!("expected one of {choices}")
        }
        (None, _) => "a value is required".to_owned(),
    };
    let name = variable(arg);
    Some(refusal(format!(
        "invalid value{value} for {name} ({named}): {reason}"
    )))
}

fn refusal(message: String) -> clap::Error {
    clap::Error::raw(ErrorKind::ValueValidation, message + "\n")
}
