use super::*;
use crate::policy::PRESETS;
use crate::units::{Count, Cpus, Size};

const STORED_VERSION_1: &str = r#"version = 1
extends = "strict"
waive = ["cpu"]
[files]
read = ["/data"]
write = ["/out"]
[env]
pass = ["TOKEN"]
set = { MODE = "test" }
[limits]
memory = "512m"
tasks = 64
cpus = 0.5
timeout = "none"
"#;

fn load(text: &str) -> Result<Policy, FileError> {
    Policy::from_toml(text, &|path| match path {
        "/missing" => Err("/missing does not exist".into()),
        _ => Ok(path.into()),
    })
}

#[test]
fn a_stored_version_1_policy_changes_only_what_it_names() {
    let mut expected = Policy::strict();
    expected.waive.insert(Control::Cpu);
    expected.read.push("/data".into());
    expected.write.push("/out".into());
    expected.env.insert("TOKEN".into(), None);
    expected.env.insert("MODE".into(), Some("test".into()));
    expected.limits.memory = Some(Size::mebibytes(512));
    expected.limits.tasks = Some(Count(64));
    expected.limits.cpus = Some(Cpus(0.5));
    expected.limits.timeout = None;
    assert_eq!(load(STORED_VERSION_1), Ok(expected));
}

#[test]
fn a_byte_order_mark_and_crlf_change_nothing() {
    let saved = format!("\u{feff}{}", STORED_VERSION_1.replace('\n', "\r\n"));
    assert_eq!(load(&saved), load(STORED_VERSION_1));
}

#[test]
fn what_is_shown_loads_as_the_same_policy() {
    let presets = PRESETS.iter().map(|name| Policy::preset(name).unwrap());
    for policy in presets.chain([load(STORED_VERSION_1).unwrap()]) {
        assert_eq!(load(&policy.to_toml().unwrap()), Ok(policy));
    }
}

#[test]
fn each_fault_has_a_position_and_a_way_out() {
    for (body, expected) in [
        (
            "[limits]\nmemroy = 1",
            "3:1: unknown key \"memroy\": did you mean \"memory\"?",
        ),
        (
            "[limits]\ncpu-time = 1",
            "3:1: unknown key \"cpu-time\": did you mean \"cpu_time\"?",
        ),
        (
            "[limits]\nmemory = \"12x\"",
            "3:10: \"12x\" is not a size: write 512k",
        ),
        (
            "[limits]\nmemory = 256",
            "2:1: a memory limit of 256 bytes is below the least",
        ),
        ("[limits]\ntasks = true", "3:9: a limit is a number"),
        (
            "network = true",
            "2:11: invalid type: boolean `true`, expected a table of keys",
        ),
        (
            "[files]\nread = \".\"",
            "3:8: invalid type: string \".\", expected a list, in square",
        ),
        (
            "[env]\nset = [\"A=1\"]",
            "3:7: invalid type: list, expected a table of keys",
        ),
        (
            "[network]\nhost_ports = [0]",
            "3:15: invalid value: integer `0`, expected a port",
        ),
        ("scan = true", "2:8: expected a name, in quotes"),
        (
            "extends = \"strct\"",
            "2:11: no policy is named \"strct\": did you mean \"strict\"?",
        ),
        (
            "waive = [\"netwrk\"]",
            "2:10: unknown name \"netwrk\": did you mean \"network\"?",
        ),
        (
            "[files]\nread = [\"/a\", \"/missing\"]",
            "3:15: /missing does not exist",
        ),
        (
            "[env]\npass = [\"A=b\"]",
            "3:9: \"A=b\" is not a variable's name",
        ),
    ] {
        let error = load(&format!("version = 1\n{body}"))
            .unwrap_err()
            .to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn another_version_is_refused_before_its_keys_are_judged() {
    let error = load("version = 2\nnew_key = 1").unwrap_err();
    assert!(error.message.contains("upgrade fumehood"), "{error}");
    assert!(load("").unwrap_err().message.contains("version is missing"));
}

#[test]
fn deep_nesting_is_an_error() {
    assert!(load(&format!("version = 1\nwaive = {}", "[".repeat(100_000))).is_err());
}

#[test]
fn the_published_schema_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/policy.schema.json");
    let schema = serde_json::to_value(schemars::schema_for!(PolicyFile)).unwrap();
    if std::env::var_os("UPDATE_SCHEMA").is_some() {
        std::fs::write(path, format!("{schema:#}\n")).unwrap();
    }
    let published: serde_json::Value =
        serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    assert_eq!(published, schema, "run this test with UPDATE_SCHEMA=1");
}
