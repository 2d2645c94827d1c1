//! Compares what is written today with what the release wrote.

use std::path::{Path, PathBuf};

use serde_json::Value;

/// Keys whose values programs rely on. Of the others only the type is promised.
const EXACT: &[&str] = &[
    "base64",
    "code",
    "event",
    "exit_code",
    "kind",
    "limit",
    "name",
    "operation",
    "ready",
    "return_code",
    "signal",
    "stage",
    "status",
    "stderr",
    "stdout",
    "type",
];

pub fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/released")
        .join(name)
}

pub fn read(name: &str) -> String {
    std::fs::read_to_string(path("stored").join(name)).unwrap()
}

/// The rows of a table: a status, a stored file if any, and the rest of the line.
pub fn rows(table: &str) -> impl Iterator<Item = (i32, Option<&str>, &str)> {
    let lines = table.lines();
    (lines.filter(|line| !line.is_empty() && !line.starts_with('#'))).map(|line| {
        let (status, rest) = line.split_once(' ').unwrap();
        let (name, rest) = rest.split_once(' ').unwrap();
        (status.parse().unwrap(), (name != "-").then_some(name), rest)
    })
}

/// A JSON document, or JSON Lines, as a list.
fn documents(text: &str) -> Value {
    let each = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    each.map(Result::unwrap).collect()
}

/// Says where `now` lacks something that `then` had.
fn loss(then: &Value, now: &Value, key: &str) -> Option<String> {
    match (then, now) {
        (Value::Object(then), Value::Object(now)) => then.iter().find_map(|(key, then)| {
            let lost = now
                .get(key)
                .map_or(Some(" is gone".into()), |now| loss(then, now, key));
            Some(format!(".{key}{}", lost?))
        }),
        // Some element of today's must stand for each one of then.
        (Value::Array(then), Value::Array(now)) => then.iter().find_map(|then| {
            let losses: Option<Vec<_>> = now.iter().map(|now| loss(then, now, key)).collect();
            Some(format!("[{}]", losses?.join(", ")))
        }),
        _ if EXACT.contains(&key) && then != now => Some(format!(" was {then}, and is {now}")),
        _ if std::mem::discriminant(then) != std::mem::discriminant(now) => {
            Some(format!(" was like {then}, and is {now}"))
        }
        _ => None,
    }
}

#[track_caller]
pub fn assert_kept(name: &str, now: &str) {
    let then = read(name);
    let lost = if name.ends_with(".toml") {
        loss_of_policy(&then, now)
    } else {
        loss(&documents(&then), &documents(now), "")
    };
    assert_eq!(lost, None, "{name}, which is now:\n{now}");
}

/// Every setting must keep its value. Comments are for people.
fn loss_of_policy(then: &str, now: &str) -> Option<String> {
    let is_setting = |line: &&str| !line.starts_with('#');
    let mut settings = then.lines().filter(is_setting);
    let lost = settings.find(|setting| !now.lines().any(|line| line == *setting));
    lost.map(Into::into)
}

#[test]
fn an_addition_is_no_loss_but_a_removal_or_a_change_is() {
    let lost = |now| {
        loss(
            &documents(r#"{"kind": "a", "list": [{"n": 1}]}"#),
            &documents(now),
            "",
        )
    };
    assert_eq!(
        lost(r#"{"kind": "a", "list": [{}, {"n": 2}], "new": 0}"#),
        None
    );
    for now in [
        r#"{"kind": "b", "list": [{"n": 1}]}"#,
        r#"{"kind": "a", "list": [{"n": "1"}]}"#,
        r#"{"kind": "a", "list": []}"#,
        r#"{"kind": "a"}"#,
    ] {
        assert!(lost(now).is_some(), "{now}");
    }
}
