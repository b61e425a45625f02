//! `/openapi.json`: what the handlers declare, and what holds for all of them.

use std::sync::Arc;

use axum::{
    response::IntoResponse,
    routing::{MethodRouter, get},
};
use serde_json::{Value, json};
use utoipa::openapi::{Info, OpenApi};

use super::{Api, extract::Json, root::VERSION};
use crate::model::{FUNCTION_FIELDS, FieldKind, Protocol, RevisionSettings};

/// One type serves both to create and to update, but creation requires these fields.
const REQUIRED_ON_CREATE: [(&str, &[&str]); 4] = [
    ("/v2/apps", &["name"]),
    ("/v2/fns", &["app_id", "name"]),
    ("/v2/environments", &["name", "image"]),
    (
        "/v2/triggers",
        &["app_id", "fn_id", "name", "type", "source"],
    ),
];

pub fn serve(declared: OpenApi) -> MethodRouter<Api> {
    let description = Arc::new(complete(declared));
    get(async move || Json(&*description).into_response())
}

fn complete(mut declared: OpenApi) -> Value {
    declared.info = Info::new("fnserver", VERSION);
    let mut description = json!(declared);
    description["components"]["securitySchemes"]["token"] = json!({
        "type": "http", "scheme": "bearer", "description": "`FN_API_TOKEN` or a named token, if the server has any",
    });
    description["security"] = json!([{}, {"token": []}]);

    for (path, fields) in REQUIRED_ON_CREATE {
        let body = &mut description["paths"][path]["post"]["requestBody"];
        let schema = &mut body["content"]["application/json"]["schema"];
        let filled = |field: &&'static str| (*field, json!({"type": "string", "minLength": 1}));
        let properties: Value = fields.iter().map(filled).collect();
        *schema = json!({"allOf": [schema, {"required": fields, "properties": properties}]});
    }

    // The dashboard lists a function's settings from the `Settings` schema.
    let schemas = &mut description["components"]["schemas"];
    let defaults_of = |protocol| json!(RevisionSettings::defaults_of(protocol));
    let usual = defaults_of(Protocol::HttpStream);
    let others =
        [Protocol::Http, Protocol::Lambda, Protocol::Fission].map(|it| (it, defaults_of(it)));
    for field in FUNCTION_FIELDS {
        let mut input = schemas["FunctionInput"]["properties"][field.name].clone();
        match field.kind {
            FieldKind::Number(number) => {
                schemas["Settings"]["properties"][field.name]["x-unit"] = json!(number.unit);
                input["minimum"] = json!(0);
                if number.max < u32::MAX {
                    input["maximum"] = json!(number.max);
                }
            }
            FieldKind::Choice(names) => {
                let names = names.iter().map(|name| json!(name));
                input["enum"] = names.chain([Value::Null]).collect();
            }
            FieldKind::Flag => {}
            FieldKind::Text | FieldKind::Words | FieldKind::Volumes | FieldKind::Variables => {
                continue;
            }
        }
        // Not as `default`, which a generated client would send with every update.
        let meaning = input["description"].as_str().unwrap_or_default();
        let usual = &usual[field.name];
        let exception: String = (others.iter())
            .map(|(protocol, defaults)| (protocol, &defaults[field.name]))
            .filter(|(_, own)| *own != usual && field.name != "protocol")
            .map(|(protocol, own)| format!(", or {own} with the protocol `{protocol}`"))
            .collect();
        input["description"] = json!(format!("{meaning} The default is {usual}{exception}."));
        schemas["FunctionInput"]["properties"][field.name] = input;
    }

    let paths = description["paths"].as_object_mut().into_iter();
    let items = paths.flat_map(|paths| paths.values_mut().filter_map(Value::as_object_mut));
    let operations = items.flat_map(|item| item.values_mut());
    for responses in operations.filter_map(|operation| operation.get_mut("responses")) {
        responses["default"] = json!({
            "description": "Access is refused, a limit is broken, or the server is at fault",
            "content": {"application/json": {"schema": {"$ref": "#/components/schemas/ErrorBody"}}},
        });
    }
    description
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_declared_number_is_described_with_its_unit_and_bounds() {
        let description = complete(crate::api::functions::routes().into_openapi());
        let schemas = &description["components"]["schemas"];
        let (shown, taken) = (&schemas["Settings"], &schemas["FunctionInput"]);
        let names: Vec<_> = FUNCTION_FIELDS.iter().map(|field| field.name).collect();
        assert_eq!(shown["required"], json!(names));
        let standby = &shown["properties"]["standby"];
        assert_eq!(standby["x-unit"], "count");
        assert_eq!(standby["default"], 1);
        assert_eq!(standby["description"], "Parked containers kept ready.");
        assert_eq!(taken["properties"]["standby"]["maximum"], 100);
        let sleep = taken["properties"]["sleep"]["description"]
            .as_str()
            .unwrap();
        assert!(sleep.ends_with("The default is false, or true with the protocol `http`."));
        let protocols = json!(["http-stream", "http", "lambda", "fission", null]);
        assert_eq!(taken["properties"]["protocol"]["enum"], protocols);
        assert_eq!(
            schemas["Protocol"]["enum"],
            json!(["http-stream", "http", "lambda", "fission"])
        );
        assert_eq!(taken["required"], Value::Null);
    }
}
