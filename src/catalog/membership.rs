//! What a function takes from its environment, and what that asks of it.

use super::index::Index;
use crate::model::{Environment, FunctionInput, Id, Protocol, Refusal, RevisionCode};

/// The name of the function's environment, once the input has been applied.
fn environment_after<'a>(input: &'a FunctionInput, current: Option<&'a str>) -> Option<&'a str> {
    let stays = input.image.as_deref().is_none_or(str::is_empty);
    let named = input.environment.as_deref().filter(|name| !name.is_empty());
    named.or(current.filter(|_| stays))
}

/// A function that joins an environment, or resets its limits in one, takes the limits that it does
/// not give from there.
pub fn inherit_limits(index: &Index, input: &mut FunctionInput, current: Option<&str>) {
    let name = environment_after(input, current);
    let Some(environment) = name.and_then(|name| index.environments.get(name)) else {
        return;
    };
    let joins = name != current;
    if joins || input.resets("memory") {
        let memory = input.memory.filter(|&memory| memory != 0);
        input.memory = memory.or(Some(environment.memory.into()));
    }
    if joins || input.resets("cpus") {
        input.cpus = input.cpus.or(Some(environment.cpus.into()));
    }
}

/// A function has its environment's protocol, if that has one, and loses it as it leaves.
pub fn inherit_protocol(index: &Index, input: &mut FunctionInput, current: Option<&str>) {
    let protocol_of = |name: Option<&str>| index.environments.get(name?)?.protocol;
    let left = protocol_of(current).map(|_| Protocol::HttpStream);
    let inherited = protocol_of(environment_after(input, current)).or(left);
    if input.protocol.as_deref().is_none_or(str::is_empty) {
        input.protocol = inherited.map(|it| it.to_string());
    }
}

pub fn check_package(
    index: &Index,
    app_id: Id,
    code: &RevisionCode,
    protocol: Protocol,
) -> Result<(), Refusal> {
    let (Some(name), Some(id)) = (code.environment(), code.package()) else {
        return Ok(());
    };
    match index.environment_named(name)?.protocol {
        Some(own) if own != protocol => {
            return Err(Refusal::invalid(format!(
                "The functions of environment {name:?} have the protocol {own}, not {protocol}"
            )));
        }
        None if protocol == Protocol::Fission => {
            return Err(Refusal::invalid(format!(
                "Environment {name:?} was not created with the protocol fission"
            )));
        }
        _ => {}
    }
    if let Some(owner) = Environment::owner(name)
        && owner != index.app(app_id)?.app.name
    {
        return Err(Refusal::invalid(format!(
            "Environment {name:?} is only for the app {owner}"
        )));
    }
    match &index.package(id)?.environment {
        own if own == name => Ok(()),
        own => Err(Refusal::invalid(format!(
            "Package {id} belongs to environment {own:?}, not to {name:?}"
        ))),
    }
}
