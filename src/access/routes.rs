//! Who may use each management route. One that is not listed here is denied to everyone.

use self::Need::{AnyToken, Checked, Owner, Public, Server};
use crate::model::Scope;

/// Any one of a variant's scopes suffices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Public,
    AnyToken,
    /// The scope for all apps.
    Server(&'static [Scope]),
    /// The scope for the app that owns what the path's first parameter names.
    Owner(&'static [Scope]),
    /// The scope. The handler takes the `Grant`, and with it narrows its list or checks its input.
    Checked(&'static [Scope]),
}

const READ: &[Scope] = &[Scope::Read];
/// Whoever may make an async call may also collect its result.
const READ_OR_INVOKE: &[Scope] = &[Scope::Read, Scope::Invoke];
const INVOKE: &[Scope] = &[Scope::Invoke];
const DEPLOY: &[Scope] = &[Scope::Deploy];
const ADMIN: &[Scope] = &[Scope::Admin];

/// The method, the path, what it needs, and its name in the audit log. With no name, it leaves no
/// record there.
#[rustfmt::skip]
const ROUTES: &[(&str, &str, Need, &str)] = &[
    ("GET",    "/",                                        Public,                ""),
    ("GET",    "/version",                                 Public,                ""),
    ("GET",    "/status",                                  Public,                ""),
    ("GET",    "/openapi.json",                            AnyToken,              ""),
    ("GET",    "/v2/installation",                         AnyToken,              ""),
    ("GET",    "/v2/whoami",                               AnyToken,              ""),
    ("GET",    "/metrics",                                 Server(READ),          ""),
    ("GET",    "/v2/nodes",                                Server(READ),          ""),
    ("GET",    "/v2/containers",                           Checked(READ),         ""),

    ("GET",    "/v2/tokens",                               Server(ADMIN),         ""),
    ("POST",   "/v2/tokens",                               Server(ADMIN),         "token.create"),
    ("DELETE", "/v2/tokens/{token_id}",                    Server(ADMIN),         "token.revoke"),
    ("POST",   "/v2/aws-credentials",                      Checked(INVOKE),       "aws_credentials.create"),
    ("GET",    "/v2/audit",                                Checked(ADMIN),        ""),

    ("GET",    "/v2/apps",                                 Checked(READ),         ""),
    ("POST",   "/v2/apps",                                 Checked(DEPLOY),       "app.create"),
    ("GET",    "/v2/apps/{app_id}",                        Owner(READ),           ""),
    ("PUT",    "/v2/apps/{app_id}",                        Owner(DEPLOY),         "app.update"),
    ("DELETE", "/v2/apps/{app_id}",                        Owner(ADMIN),          "app.delete"),
    ("GET",    "/v2/apps/{app_id}/volumes",                Owner(READ),           ""),
    ("DELETE", "/v2/apps/{app_id}/volumes/{name}",         Owner(ADMIN),          "volume.delete"),
    ("GET",    "/v2/apps/{app_id}/volumes/{name}/archive", Owner(ADMIN),          "volume.export"),
    ("PUT",    "/v2/apps/{app_id}/volumes/{name}/archive", Owner(ADMIN),          "volume.import"),

    ("GET",    "/v2/fns",                                  Checked(READ),         ""),
    ("POST",   "/v2/fns",                                  Checked(DEPLOY),       "function.create"),
    ("GET",    "/v2/fns/{fn_id}",                          Owner(READ),           ""),
    ("PUT",    "/v2/fns/{fn_id}",                          Owner(DEPLOY),         "function.update"),
    ("DELETE", "/v2/fns/{fn_id}",                          Owner(DEPLOY),         "function.delete"),
    ("GET",    "/v2/fns/{fn_id}/output",                   Owner(READ),           ""),
    ("GET",    "/v2/fns/{fn_id}/revisions",                Owner(READ),           ""),
    ("GET",    "/v2/fns/{fn_id}/revisions/{revision}",     Owner(READ),           ""),
    ("POST",   "/v2/fns/{fn_id}/rollback",                 Owner(DEPLOY),         "function.rollback"),
    ("GET",    "/v2/fns/{fn_id}/canary",                   Owner(READ),           ""),
    ("POST",   "/v2/fns/{fn_id}/promote",                  Owner(DEPLOY),         "function.promote"),
    ("POST",   "/v2/trials",                               Checked(DEPLOY),       "trial.run"),

    ("GET",    "/v2/triggers",                             Checked(READ),         ""),
    ("POST",   "/v2/triggers",                             Checked(DEPLOY),       "trigger.create"),
    ("GET",    "/v2/triggers/{trigger_id}",                Owner(READ),           ""),
    ("PUT",    "/v2/triggers/{trigger_id}",                Owner(DEPLOY),         "trigger.update"),
    ("DELETE", "/v2/triggers/{trigger_id}",                Owner(DEPLOY),         "trigger.delete"),

    ("GET",    "/v2/environments",                         Checked(READ),         ""),
    ("POST",   "/v2/environments",                         Checked(DEPLOY),       "environment.create"),
    ("GET",    "/v2/environments/{environment_id}",        Checked(READ),         ""),
    ("PUT",    "/v2/environments/{environment_id}",        Checked(DEPLOY),       "environment.update"),
    ("DELETE", "/v2/environments/{environment_id}",        Checked(DEPLOY),       "environment.delete"),

    ("GET",    "/v2/packages",                             Checked(READ),         ""),
    ("POST",   "/v2/packages",                             Checked(DEPLOY),       "package.create"),
    ("POST",   "/v2/packages/upload",                      Checked(DEPLOY),       "package.create"),
    ("GET",    "/v2/packages/{package_id}",                Checked(READ),         ""),
    ("DELETE", "/v2/packages/{package_id}",                Checked(DEPLOY),       "package.delete"),

    ("GET",    "/v2/images",                               Checked(DEPLOY),       ""),
    ("POST",   "/v2/images/build",                         Checked(DEPLOY),       "image.build"),
    ("POST",   "/v2/images/load",                          Checked(DEPLOY),       "image.load"),

    ("GET",    "/v2/history",                              Checked(READ),         ""),
    ("GET",    "/v2/calls",                                Checked(READ),         ""),
    ("POST",   "/v2/calls/{call_id}/cancel",               Owner(DEPLOY),         "call.cancel"),
    ("GET",    "/v2/calls/{call_id}",                      Owner(READ),           ""),
    ("GET",    "/v2/calls/{call_id}/log",                  Owner(READ),           ""),
    ("GET",    "/v2/fns/{fn_id}/calls",                    Owner(READ),           ""),
    ("GET",    "/v2/fns/{fn_id}/calls/{call_id}",          Owner(READ),           ""),
    ("GET",    "/v2/fns/{fn_id}/calls/{call_id}/log",      Owner(READ),           ""),

    ("GET",    "/v2/async",                                Checked(READ),         ""),
    ("GET",    "/v2/async/{call_id}",                      Owner(READ_OR_INVOKE), ""),
    ("GET",    "/v2/async/{call_id}/request",              Owner(READ),           ""),
    ("GET",    "/v2/async/{call_id}/result",               Owner(READ_OR_INVOKE), ""),
    ("POST",   "/v2/async/{call_id}/replay",               Owner(DEPLOY),         "async.replay"),
    ("DELETE", "/v2/async/{call_id}",                      Owner(DEPLOY),         "async.delete"),
];

/// What a route needs, and its name in the audit log. `template` is such as `/v2/apps/{app_id}`.
pub fn need_of(method: &str, template: &str) -> Option<(Need, &'static str)> {
    let method = if method == "HEAD" { "GET" } else { method };
    let route = ROUTES.iter().find(|it| (it.0, it.1) == (method, template));
    route.map(|&(_, _, need, action)| (need, action))
}

pub fn is_public(path: &str) -> bool {
    // The dashboard's files hold no data: the page asks for the token itself.
    path == "/ui" || path.starts_with("/ui/") || matches!(need_of("GET", path), Some((Public, _)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_change_needs_more_than_read_and_is_audited() {
        for &(method, path, need, action) in ROUTES {
            assert_eq!(need_of(method, path), Some((need, action)), "listed twice");
            let reads = match need {
                Public | AnyToken => true,
                Server(scopes) | Owner(scopes) | Checked(scopes) => scopes.contains(&Scope::Read),
            };
            assert!(method == "GET" || !(reads || action.is_empty()), "{path}");
        }
    }
}
