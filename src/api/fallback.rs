//! The replies to requests that no route takes.

use std::sync::Arc;

use axum::{
    Router,
    response::{IntoResponse, Response},
};
use http::{Method, StatusCode, Uri, header};

use super::Api;
use crate::http_error::HttpError;

/// `paths` are the routes' templates, such as `/v2/apps/{app_id}`.
pub fn add(router: Router<Api>, paths: Arc<[String]>) -> Router<Api> {
    router
        .method_not_allowed_fallback(async |method: Method, uri: Uri| {
            HttpError::method_not_allowed(&method, uri.path())
        })
        .fallback(async move |method: Method, uri: Uri| unknown_path(&paths, &method, &uri))
}

/// A known path with a stray trailing slash is redirected, and anything else is not found.
fn unknown_path(paths: &[String], method: &Method, uri: &Uri) -> Response {
    let is_known = |path: &&str| paths.iter().any(|known| fits(known, path));
    let Some(path) = uri.path().strip_suffix('/').filter(is_known) else {
        let message = format!("Path not found: {method} {}", uri.path());
        return HttpError::not_found(message).into_response();
    };
    let location = match uri.query() {
        Some(query) => format!("{path}?{query}"),
        None => path.to_owned(),
    };
    let status = match *method {
        Method::GET => StatusCode::MOVED_PERMANENTLY,
        _ => StatusCode::TEMPORARY_REDIRECT,
    };
    (status, [(header::LOCATION, location)]).into_response()
}

fn fits(template: &str, path: &str) -> bool {
    let mut segments = path.split('/');
    let each_fits = template.split('/').all(|wanted| {
        let fits =
            |segment: &str| segment == wanted || wanted.starts_with('{') && !segment.is_empty();
        segments.next().is_some_and(fits)
    });
    each_fits && segments.next().is_none()
}
