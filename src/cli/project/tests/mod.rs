//! Reading func.yaml and app.yaml.

mod code;
mod sent_files;

use std::fs;

use super::*;
use crate::{
    cli::replies::given_fields,
    model::{FieldKind, Unit},
};

const CLEAN: &str = include_str!("../../../../testdata/projects/shop/orders/func.yaml");

fn folder_with(files: &[(&str, &[u8])]) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        let path = root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    root
}

fn load(name: &str, bytes: &[u8]) -> Result<Project> {
    Project::load(folder_with(&[(&format!("f/{name}"), bytes)]).path(), None)
}

fn sent(name: &str, bytes: &[u8]) -> Value {
    let project = load(name, bytes).unwrap();
    assert_eq!(project.warnings, [""; 0]);
    let function = project.functions().next().unwrap();
    let triggers: Value = function.triggers.iter().map(given_fields).collect();
    json!([given_fields(&function.input), triggers])
}

#[test]
fn a_file_means_the_same_however_it_is_typed_or_saved() {
    let config = json!({"PORT": "8080", "RATE": "1.10", "ZIP": "01234", "COUNTRY": "NO",
        "DEBUG": "true", "GREETING": "Grüß dich"});
    let expected = json!([
        {"name": "orders", "memory": 256, "cpus": 500, "timeout": 90, "config": config,
         "annotations": {"owners": ["ada", 7]}},
        [{"name": "order", "type": "http", "source": "/orders/{id}", "methods": ["GET", "PUT"]}],
    ]);
    for (old, new) in [
        ("\n", "\r\n"),
        ("\n", "  # a comment\n"),
        ("schema_version", "\u{feff}---\nschema_version"),
        ("PUT]\n", "PUT]\n---\n"),
        ("256", "\"256\""),
        ("256", "256Mi"),
        ("256", "0.25 GiB"),
        ("0.5", "500m"),
        ("90", "90s"),
        ("90", "1m30s"),
        ("[GET, PUT]", "GET, PUT"),
        (
            "memory: 256",
            "x-base: &base {memory: 256, timeout: 1}\n<<: *base",
        ),
        (
            "config:\n  PORT: 8080",
            "x-port: &port 8080\nconfig:\n  PORT: *port",
        ),
    ] {
        let variant = CLEAN.replace(old, new);
        assert_eq!(sent("func.yml", variant.as_bytes()), expected, "{new:?}");
    }
    for text in [CLEAN.to_owned(), format!("\u{feff}{CLEAN}")] {
        for order in [u16::to_le_bytes, u16::to_be_bytes] {
            let bytes: Vec<u8> = text.encode_utf16().flat_map(order).collect();
            assert_eq!(sent("func.yaml", &bytes), expected);
        }
    }
    let json = br#"{"image":"i","config":{"A":1.10,"B":"\ud83d\ude00 \\ud83d\\ude00 \/"}}"#;
    let config = json!({"A": "1.10", "B": "😀 \\ud83d\\ude00 /"});
    assert_eq!(sent("func.json", json)[0]["config"], config);
}

#[test]
fn every_declared_setting_of_a_function_is_a_key() {
    for field in model::FUNCTION_FIELDS {
        let (written, value) = match field.kind {
            FieldKind::Number(number) if number.unit == Unit::Millicpus => ("64m", json!(64)),
            FieldKind::Number(_) => ("64", json!(64)),
            FieldKind::Flag => ("No", json!(false)),
            FieldKind::Choice(choices) => (choices[1], json!(choices[1])),
            FieldKind::Text => ("/a", json!("/a")),
            FieldKind::Words => ("[a, 1]", json!(["a", "1"])),
            FieldKind::Volumes => ("a:/b", json!([{"name": "a", "path": "/b"}])),
            FieldKind::Variables => ("{A: b}", json!({"A": "b"})),
        };
        let mut text = format!("image: i\n{}: {written}", field.name);
        if !matches!(field.name, "protocol" | "workers") {
            text += "\nprotocol: http";
        }
        assert_eq!(sent("func.yaml", text.as_bytes())[0][field.name], value);
    }
}

#[test]
fn every_func_yaml_in_the_manual_is_accepted() {
    let mut accepted = 0;
    for page in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/docs")).unwrap() {
        let page = page.unwrap().path();
        if page.is_dir() {
            continue;
        }
        for block in fs::read_to_string(&page)
            .unwrap()
            .split("```yaml\n")
            .skip(1)
        {
            let (text, _) = block.split_once("```").unwrap();
            // One is Prometheus's, and one needs the shell's variables.
            if text.starts_with("scrape_configs") || text.contains("${") {
                continue;
            }
            let code = if text.contains("runtime:") || text.contains("environment:") {
                ""
            } else {
                "image: i"
            };
            let project = load("func.yaml", format!("{text}{code}").as_bytes());
            let warnings = project.map(|it| it.warnings).map_err(|e| e.to_string());
            assert_eq!(warnings, Ok(Vec::new()), "{}: {text}", page.display());
            accepted += 1;
        }
    }
    assert!(accepted >= 10, "{accepted}");
}

#[test]
fn a_web_apps_file_means_the_same_in_its_short_and_long_forms() {
    let short = "image: i\nprotocol: HTTP\nsleep: off\ncommand: sh -c 'a && b \"$PORT\"'\n\
        volumes: [data:/data, 'site:/srv:ro']";
    let long = "image: i\nprotocol: http\nsleep: false\ncommand: [sh, -c, a && b \"$PORT\"]\n\
        volumes:\n- {name: data, path: /data}\n- {name: site, path: /srv, read_only: yes}\n\
        triggers: {name: web}";
    let expected = json!([
        {"name": "f", "protocol": "http", "sleep": false,
         "command": ["sh", "-c", "a && b \"$PORT\""],
         "volumes": [{"name": "data", "path": "/data"},
                     {"name": "site", "path": "/srv", "read_only": true}]},
        [{"name": "web", "type": "http", "source": "/*"}],
    ]);
    for text in [short, long] {
        assert_eq!(sent("func.yaml", text.as_bytes()), expected);
    }
    let triggers =
        |list| sent("func.yaml", format!("{short}\ntriggers: {list}").as_bytes())[1].take();
    assert_eq!(triggers("[]"), json!([]));
    assert_eq!(
        triggers("{host: a.test, no_wake: [/up]}"),
        json!([{"name": "f", "type": "http", "source": "/*", "host": "a.test", "no_wake": ["/up"]}])
    );
    let unread = load("func.yaml", b"image: i\ncommand: serve -p $PORT").unwrap();
    assert!(unread.warnings[0].contains(":2: $PORT reaches the program as it is"));
}

#[test]
fn an_error_gives_the_file_line_and_cause() {
    let bomb = (1..30).map(|n| format!("x-{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1));
    let bomb = format!("x-0: &a0 [a]\n{}", bomb.collect::<String>());
    let wide = format!(
        "x-0: &a {}\nx-1: [{}]",
        "1".repeat(99_999),
        "*a,".repeat(999)
    );
    for (text, line, cause) in [
        ("image: i\nmemory: lots", ":2:", "256Mi"),
        ("image: i\n\nmemory: 1000Gi", ":3:", "out of range"),
        ("image: i\ntimeout: 500ms", ":2:", "whole seconds"),
        ("image: i\nimage: j", ":2:", "given twice"),
        ("image: i\n\n\"memor\\x79\": lots", ":3:", "256Mi"),
        ("x-a: &a lots\nimage: i\nmemory: *a", ":3:", "256Mi"),
        ("image: i\na at line 9: 1\ncpus: x", ":3:", "500m"),
        (
            "image: i\nconfig:\n  A: 1\n  B: [1]",
            ":4:",
            "B must be one value",
        ),
        ("image: i\nconfig:\n\tA: 1", ":3:", "not tabs"),
        (
            "image: i\ntriggers:\n- name: t\n  source: t",
            ":3:",
            "trigger t",
        ),
        ("image: i\nsecrets: {KEY: value}", ":2:", "only names"),
        ("image: i\n---\nimage: j", ":3:", "second document"),
        (
            "name: a\nruntime: java17",
            ":2:",
            "add build_image and run_image",
        ),
        ("runtme: python", ":1:", "did you mean runtime?"),
        ("image: i\nsleep: maybe", ":2:", "true or false"),
        ("image: i\ncommand: a 'b", ":2:", "inside quotes"),
        ("image: i\nport: 80", ":2:", "protocol is http"),
        (
            "image: i\nvolumes:\n- a:/a\n- ./b:/b",
            ":4:",
            "never mounted",
        ),
        ("image: i\nvolumes:\n- a: /a", ":3:", "with no space"),
        ("image: i\nvolumes: a:data", ":2:", "absolute"),
        ("volumes: a:/a\nruntime: node", ":1:", "with an image"),
        ("image: i\npreload: true", ":2:", "in an environment"),
        ("# nothing", ":1:", "empty"),
        (&bomb, ":", "aliases"),
        (&wide, ":", "aliases"),
        (&"[".repeat(500_000), ":1:", "nested too deeply"),
        (&"#".repeat(2 << 20), ":1:", "larger than 1 MiB"),
    ] {
        let error = load("func.yaml", text.as_bytes())
            .err()
            .unwrap()
            .to_string();
        let is_located = error.contains(&format!("f/func.yaml{line}"));
        assert!(is_located && error.contains(cause), "{error:.300}");
    }
    let error = load("func.yaml", b"image: i\n# caf\xe9").err().unwrap();
    assert!(error.to_string().contains(":2: this is neither UTF-8"));
    let warnings = load("func.yaml", b"image: i\nmemroy: 1").unwrap().warnings;
    let expected = "func.yaml:2: unknown key \"memroy\" is ignored; did you mean memory?";
    assert!(warnings[0].ends_with(expected), "{warnings:?}");
}

#[test]
fn no_damage_to_a_file_causes_a_panic_or_names_a_line_past_its_end() {
    use rand::{SeedableRng, rngs::StdRng, seq::IndexedRandom};
    let parts = "\n|\n  |: |- |? |[|]|{|}|,|\"|'|&a |*a|<<: |!|#|>|~|\n---\n|é|\\";
    let parts: Vec<&str> = parts.split('|').collect();
    let (mut random, mut refused) = (StdRng::seed_from_u64(7), 0);
    for round in 0..2000 {
        let mut text = CLEAN.to_owned();
        for _ in 0..=round % 3 {
            let places: Vec<usize> = text.char_indices().map(|(place, _)| place).collect();
            let place = *places.choose(&mut random).unwrap();
            text.insert_str(place, parts.choose(&mut random).unwrap());
        }
        let read = |node| FunctionFile::read(&node, Path::new("f"), &mut Vec::new());
        if let Err(Problem { line, .. }) = yaml::parse(&text).and_then(read) {
            assert!((1..=text.lines().count() + 2).contains(&line), "{text}");
            refused += 1;
        }
    }
    assert!((500..1900).contains(&refused), "{refused}");
}

#[test]
fn functions_belong_to_the_nearest_app() {
    let root = folder_with(&[
        ("a/app.yaml", b"name: shop"),
        (
            "a/deep/er/func.yaml",
            b"runtime: node22\nentrypoint: node src/main.js",
        ),
        ("a/node_modules/x/func.yaml", b"image: i"),
        ("b/func.yaml", b"runtime: go"),
        ("b/Dockerfile", b""),
    ]);
    let project = Project::load(root.path(), None).unwrap();
    let names: Vec<&str> = project.apps.iter().map(|app| &*app.name).collect();
    assert_eq!(names, ["shop", "default"]);
    let node = Code::Source {
        environment: "node".into(),
        runtime: Some(Runtime::Node),
        handler: Some("src/main.handler".into()),
    };
    let code: Vec<&Code> = project.functions().map(|f| &f.code).collect();
    assert_eq!(code, [&node, &Code::Dockerfile]);
    let inner = Project::load(&root.path().join("a/deep/er"), None).unwrap();
    assert_eq!(inner.apps[0].name, "shop");
}
