//! `func.yaml`.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Runtime, Variant,
    fields::{Reader, Warnings},
    fn_build, folder_name, volume,
    yaml::{Problem, YamlNode, problem},
};
use crate::model::{
    self, FUNCTION_FIELDS, FieldKind, FunctionInput, Id, OptionForm, Protocol, TriggerInput,
    TriggerKind, TriggerOptions, Unit,
};

/// The keys besides the function's settings.
const OTHER_KEYS: &str = "name runtime image environment handler entrypoint cmd build build_image run_image annotations \
    private secrets triggers archive runtime_version debian_packages";
/// Fn's keys that change nothing here.
const IDLE_KEYS: &str = "schema_version version content_type type \
    format expects signing_details deploy tests path";
const TRIGGER_KEYS: [&str; 4] = ["name", "type", "source", "annotations"];
/// The source of a web app's trigger.
pub const EVERY_PATH: &str = "/*";

pub struct FunctionFile {
    pub name: String,
    pub dir: PathBuf,
    pub code: Code,
    /// What its environment is made from, if the server lacks it.
    pub variant: Option<Variant>,
    /// A zip or a tar that is sent as it is, in place of the folder.
    pub archive: Option<PathBuf>,
    /// Shell commands to run in `dir` first.
    pub build: Vec<String>,
    /// Without its code and secrets.
    pub input: FunctionInput,
    /// The names of the secrets that it needs.
    pub secrets: Vec<String>,
    pub triggers: Vec<TriggerInput>,
}

#[derive(Debug, PartialEq)]
pub enum Code {
    Image(String),
    Dockerfile,
    /// The text of a Dockerfile that the folder lacks.
    Generated(String),
    Source {
        environment: String,
        /// Absent if the file names only an environment of the user's own.
        runtime: Option<Runtime>,
        handler: Option<String>,
    },
}

impl FunctionFile {
    /// What a file with this name, image and `settings` would mean.
    pub fn web_app(
        name: &str,
        image: &str,
        mut settings: Value,
        host: Option<&str>,
    ) -> anyhow::Result<Self> {
        settings["name"] = name.into();
        settings["protocol"] = Protocol::Http.to_string().into();
        settings["image"] = image.into();
        let code = Code::Image(image.to_owned());
        Ok(Self {
            name: name.to_owned(),
            dir: PathBuf::new(),
            input: checked_function(&settings, &code)?,
            code,
            variant: None,
            archive: None,
            build: Vec::new(),
            secrets: Vec::new(),
            triggers: vec![web_trigger(host)?],
        })
    }

    pub(super) fn read(
        node: &YamlNode,
        dir: &Path,
        warnings: &mut Warnings,
    ) -> Result<Self, Problem> {
        let others = OTHER_KEYS.split(' ').chain(IDLE_KEYS.split(' '));
        let settings = FUNCTION_FIELDS.iter().map(|field| field.name);
        let known: Vec<&str> = others.chain(settings).collect();
        let mut reader = Reader::new(node, &known, warnings)?;
        let name = (reader.text("name")?).map_or_else(|| folder_name(dir), str::to_owned);
        let mut code = read_code(&mut reader, dir)?;
        let stock = match &code {
            Code::Source {
                environment,
                runtime,
                ..
            } => runtime.filter(|runtime| runtime.name() == environment),
            _ => None,
        };
        let variant = Variant::read(&reader, stock)?;
        if let (Code::Source { environment, .. }, Some(variant)) = (&mut code, &variant) {
            *environment = variant.name();
        }
        let archive = reader.text("archive")?.map(|name| dir.join(name));
        if archive.is_some() && !matches!(code, Code::Source { .. }) {
            return Err(reader.problem("archive", "archive needs a runtime, in place of an image"));
        }
        let key = match code {
            Code::Source { .. } => "environment",
            _ => "image",
        };
        checked_function(&json!({"name": "f"}), &code)
            .map_err(|cause| reader.problem(key, cause))?;

        let mut fields = json!({ "name": name });
        let mut input = checked_function(&fields, &code).map_err(|cause| {
            reader.problem(
                "name",
                format!("{cause}: {name:?}; use ASCII letters, digits, _ and -"),
            )
        })?;

        let mut parts = Vec::new();
        for field in FUNCTION_FIELDS {
            let value = match field.kind {
                FieldKind::Number(number) => reader.amount(field.name, number.unit)?,
                FieldKind::Flag => reader.flag(field.name)?,
                FieldKind::Choice(_) => (reader.text(field.name)?).map(|t| t.to_lowercase().into()),
                FieldKind::Text => reader.text(field.name)?.map(Value::from),
                FieldKind::Words => reader.command(field.name)?,
                FieldKind::Volumes => volume::read_all(&mut reader, field.name)?,
                FieldKind::Variables => reader.variables(field.name)?,
            };
            parts.push((field.name, value));
        }
        parts.push(("private", reader.flag("private")?));
        parts.push(("annotations", reader.annotations()?));
        for (key, value) in parts {
            if let Some(value) = value {
                fields[key] = value;
                input =
                    checked_function(&fields, &code).map_err(|cause| reader.problem(key, cause))?;
            }
        }
        if reader.get("path").is_some() {
            reader.warn(
                "path",
                "path is ignored; give it as an http trigger's source",
            );
        }
        let is_web_app = fields["protocol"] == Protocol::Http.to_string();
        let mut triggers: Vec<TriggerInput> = Vec::new();
        if is_web_app && reader.get("triggers").is_none() {
            triggers.push(web_trigger(None).map_err(|cause| reader.problem("protocol", cause))?);
        }
        for node in reader.list("triggers") {
            let trigger = read_trigger(node, &name, is_web_app, reader.warnings)?;
            if triggers.iter().any(|other| other.name == trigger.name) {
                let cause = format!("two triggers have the name {}", json!(trigger.name));
                return Err(problem(node.line, cause));
            }
            triggers.push(trigger);
        }
        Ok(Self {
            name,
            dir: dir.to_owned(),
            code,
            variant,
            archive,
            build: reader.texts("build")?,
            input,
            secrets: reader.secret_names()?,
            triggers,
        })
    }
}

fn read_code(reader: &mut Reader, dir: &Path) -> Result<Code, Problem> {
    let environment = reader.text("environment")?;
    if let Some(image) = reader.text("image")? {
        if environment.is_some() {
            return Err(reader.problem("image", "give an image or an environment, not both"));
        }
        return Ok(Code::Image(image.to_owned()));
    }
    if environment.is_none() && reader.get("archive").is_none() && dir.join("Dockerfile").is_file()
    {
        return Ok(Code::Dockerfile);
    }
    if environment.is_none()
        && let Some(dockerfile) = fn_build::dockerfile(reader, dir)?
    {
        return Ok(Code::Generated(dockerfile));
    }
    let runtime = reader.text("runtime")?.map(Runtime::from_func_yaml);
    let runtime = (runtime.transpose()).map_err(|cause| reader.problem("runtime", cause))?;
    let Some(environment) = environment.or(runtime.map(Runtime::name)) else {
        let advice = "nothing says how to run this: add `runtime: python` (or node, or binary), \
            an `image:`, or a Dockerfile";
        return Err(reader.problem("runtime", advice));
    };
    if let Some(image) = reader.text("run_image")?
        && !image.contains("fnproject/")
    {
        let cause = format!("run_image is ignored; to run on {image}, add a Dockerfile");
        reader.warn("run_image", cause);
    }
    let runtime = runtime.or(Runtime::from_func_yaml(environment).ok());
    let handler = match (reader.text("handler")?, reader.text("entrypoint")?) {
        (Some(handler), _) => Some(handler.to_owned()),
        (None, None) => None,
        (None, Some(entrypoint)) => {
            let advice = "this entrypoint names no handler; replace it with `handler:`, or add a \
                Dockerfile";
            let handler = runtime.and_then(|runtime| runtime.handler_in(entrypoint));
            Some(handler.ok_or_else(|| reader.problem("entrypoint", advice))?)
        }
    };
    Ok(Code::Source {
        environment: environment.to_owned(),
        runtime,
        handler,
    })
}

fn web_trigger(host: Option<&str>) -> anyhow::Result<TriggerInput> {
    let kind = TriggerKind::Http.name();
    checked_trigger(&json!({"name": "web", "type": kind, "source": EVERY_PATH, "host": host}))
}

fn read_trigger(
    node: &YamlNode,
    function: &str,
    is_web_app: bool,
    warnings: &mut Warnings,
) -> Result<TriggerInput, Problem> {
    let options = TriggerOptions::ALL.iter().map(|option| option.name);
    let known: Vec<&str> = options.chain(TRIGGER_KEYS).collect();
    let mut reader = Reader::new(node, &known, warnings)?;
    let kind = reader.text("type")?.unwrap_or(TriggerKind::Http.name());
    let kind = kind.to_lowercase();
    if kind.parse::<TriggerKind>().is_err() {
        let names: Vec<&str> = TriggerKind::ALL.iter().map(|kind| kind.name()).collect();
        let (last, others) = names.split_last().expect("there are kinds");
        let others = others.join(", ");
        let cause = format!("the type {kind:?} is not one of {others} and {last}");
        return Err(reader.problem("type", cause));
    }
    let name = reader.text("name")?.unwrap_or(function);
    let mut trigger = json!({"name": name, "type": kind});
    if is_web_app && kind == TriggerKind::Http.name() {
        trigger["source"] = EVERY_PATH.into();
    }
    let mut parts = vec![
        ("source", reader.text("source")?.map(Value::from)),
        ("annotations", reader.annotations()?),
    ];
    for option in TriggerOptions::ALL {
        parts.push((option.name, read_option(&reader, option.name, option.form)?));
    }
    for (key, value) in parts {
        if let Some(value) = value {
            trigger[key] = value;
        }
    }
    checked_trigger(&trigger)
        .map_err(|cause| problem(node.line, format!("trigger {name}: {cause}")))
}

fn read_option(reader: &Reader, key: &str, form: OptionForm) -> Result<Option<Value>, Problem> {
    Ok(match form {
        OptionForm::Text => reader.text(key)?.map(Value::from),
        OptionForm::Verbatim => reader.verbatim(key)?.map(Value::from),
        OptionForm::Count => reader.amount(key, Unit::Count)?,
        OptionForm::Flag => reader.flag(key)?,
        OptionForm::List => {
            let items = reader.texts(key)?;
            (!items.is_empty()).then(|| items.into())
        }
        OptionForm::Words | OptionForm::Users => {
            let items = reader.texts(key);
            let only_names = |items: &Vec<String>| !items.concat().contains(':');
            if matches!(form, OptionForm::Users) && !items.as_ref().is_ok_and(only_names) {
                let advice = "deploy takes the password of ann from FN_PASSWORD_ANN";
                let cause = format!("{key} takes only names, as in [ann]; {advice}");
                return Err(reader.problem(key, cause));
            }
            let items = items?;
            let words = items.iter().flat_map(|item| item.split(','));
            (!items.is_empty()).then(|| words.map(str::trim).collect())
        }
    })
}

/// The server's own rules, applied here where the line is known.
fn checked_function(fields: &Value, code: &Code) -> anyhow::Result<FunctionInput> {
    let input = FunctionInput::deserialize(fields)?;
    let mut whole = input.clone();
    whole.app_id = Some("-".into());
    // Some settings are only for images, and some only for environments.
    match code {
        Code::Image(image) => whole.image = Some(image.clone()),
        Code::Dockerfile | Code::Generated(_) => whole.image = Some("i".into()),
        Code::Source { environment, .. } => {
            whole.environment = Some(environment.clone());
            whole.package = Some(Id::generate().to_string());
        }
    }
    model::Function::create(whole, Duration::MAX)?;
    Ok(input)
}

fn checked_trigger(fields: &Value) -> anyhow::Result<TriggerInput> {
    let input = TriggerInput::deserialize(fields)?;
    let mut whole = input.clone();
    (whole.app_id, whole.fn_id) = (Some("-".into()), Some("-".into()));
    model::Trigger::create(whole)?;
    Ok(input)
}
