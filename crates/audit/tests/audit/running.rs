//! A running container, from the engine's description.

use fumehood_audit::{Audit, Options};
use serde_json::json;

use crate::project::{Json, Project, ROOT};

const COMPOSE: &str = "services:\n  app:\n    build: .\n    networks: [inner]\n    volumes: ['.:/work:ro']\nnetworks:\n  inner: { internal: true }\n";

fn audit(project: &Project, change: impl Fn(&mut serde_json::Value)) -> Json {
    let root = project.root.canonicalize().unwrap();
    let labels = json!({ "com.docker.compose.service": "app", "com.docker.compose.project.config_files": root.join("compose.yaml") });
    let mut container = json!({
        "Name": "/app-1",
        "Config": { "Image": "app-app", "User": "dev", "Labels": labels, "Env": ["PATH=/bin"] },
        "HostConfig": { "NetworkMode": "app_inner" },
        "NetworkSettings": { "Networks": { "app_inner": {} } },
        "Mounts": [{ "Type": "bind", "Source": root, "Destination": "/work", "RW": false }],
    });
    change(&mut container);
    project.json_of_container(&format!(
        "[{container}]\n[{}]",
        json!({ "Name": "app_inner", "Internal": true })
    ))
}

fn project() -> Project {
    Project::new(&[
        ("compose.yaml", COMPOSE),
        ("Dockerfile", "FROM debian:99\nUSER dev\n"),
    ])
}

#[test]
fn the_engines_settings_decide_and_each_difference_is_shown() {
    let same = audit(&project(), |_| {});
    assert_eq!(same.verdicts(), ["no"; 5]);
    assert_eq!(same.findings("differs-from-files").next(), None);

    let changed = audit(&project(), |container| {
        container["Config"]["User"] = json!("");
        container["Config"]["Env"] = json!(["GH_TOKEN=tiger77"]);
        container["HostConfig"]["Privileged"] = json!(true);
        container["Mounts"][0]["RW"] = json!(true);
        container["NetworkSettings"]["Networks"]["bridge"] = json!({});
    });
    assert_eq!(changed.verdicts(), ["yes"; 5]);
    let messages: Vec<_> = changed
        .findings("differs-from-files")
        .map(|finding| finding["message"].to_string())
        .collect();
    assert_eq!(messages.len(), 4, "{messages:?}");
    for part in [
        "is privileged",
        "can write the host's files at `/work`",
        "has no route out",
        "user is `root`",
    ] {
        assert!(
            messages.iter().any(|message| message.contains(part)),
            "{part}"
        );
    }
    assert!(!changed.0.to_string().contains("tiger77"));
}

#[test]
fn an_image_is_known_only_from_files_that_the_container_is_tied_to() {
    let unrelated = |container: &mut serde_json::Value| container["Config"]["Labels"] = json!({});
    assert_eq!(audit(&project(), unrelated).verdict(ROOT), "unknown");
    assert_eq!(
        audit(&Project::new(&[]), unrelated).verdicts()[..2],
        ["unknown", "no"]
    );
    for description in ["", "[]", "{", "[1]"] {
        assert!(Audit::of_container(&project().root, description, &Options::default()).is_err());
    }
}
