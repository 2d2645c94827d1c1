//! Reads from the kernel, inside the started container, what the engine can only promise.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use fumehood_plan::refusal::{Finding, Refusal, confirm};
use fumehood_policy::{Control, ControlReport, State};
use fumehood_sys::files;

use super::gate::{Gate, with_path};
use super::grants::SCRATCH;
use super::spec::Spec;

/// Prints each row of three files, after the file's name.
const READ_PROC: &str = r#"for _file in status mounts net/route; do while IFS= read -r _row; do printf '%s %s\n' "$_file" "$_row"; done <"/proc/self/$_file"; done"#;

pub fn look_around(gate: &mut Gate, spec: &Spec) -> Result<Vec<Finding>, Refusal> {
    let mut lines = READ_PROC.as_bytes().to_vec();
    for (number, (target, mount)) in spec.mounts.iter().enumerate() {
        let test = if mount.writable { "\n[ -w " } else { "\n[ -r " };
        let otherwise = format!(" ] || echo unusable {number}");
        lines.extend(with_path(test, target, &otherwise));
    }
    let answer = gate.run(spec, &lines)?;
    let rows = |name: &str| {
        let rows = answer.lines();
        Vec::from_iter(rows.filter_map(|row| row.strip_prefix(name)?.strip_prefix(' ')))
    };
    let unusable = rows("unusable")
        .into_iter()
        .find_map(|number| spec.mounts.keys().nth(number.parse().ok()?));
    if let Some(path) = unusable {
        let (user, path) = (spec.user_and_group(), path.display());
        return Err(
            Refusal::request(format!("the container's user, {user}, cannot use {path}"))
                .fix("give all the grants one owner, or open them to other users"),
        );
    }

    let status = rows("status").join("\n");
    let shown = |control, key: &str, wanted: &str| {
        let seen = files::word_after(&status, &format!("{key}:")).unwrap_or("missing");
        let said = format!("inside, {key} is {seen}");
        let fix = "use a runtime that applies the container's settings; gVisor needs --oci-seccomp";
        let report = confirm(
            control,
            seen == wanted,
            format_args!("{said}, not {wanted}"),
        );
        (
            control,
            report
                .map(|()| evidence(said))
                .map_err(|refusal| refusal.fix(fix)),
        )
    };
    Ok(vec![
        shown(Control::Identity, "Uid", &spec.user.uid.to_string()),
        shown(Control::Privileges, "CapBnd", "0000000000000000"),
        shown(Control::Privileges, "NoNewPrivs", "1"),
        shown(Control::Syscalls, "Seccomp", "2"),
        (Control::Filesystem, confirm_mounts(spec, &rows("mounts"))),
        (Control::Network, confirm_routes(&rows("net/route"))),
    ])
}

/// More evidence of a mechanism that the engine has named.
fn evidence(text: impl Into<String>) -> ControlReport {
    ControlReport::new(State::Enforced, "", text)
}

fn confirm_routes(rows: &[&str]) -> Result<ControlReport, Refusal> {
    let interfaces = rows.iter().filter_map(|row| row.split_whitespace().next());
    let outward = interfaces.skip(1).any(|interface| interface != "lo");
    confirm(Control::Network, !outward, "the container has a route out")?;
    Ok(evidence("inside, no route leads out"))
}

/// An engine makes only the top of a grant read-only, and not the mounts inside it. It may also
/// mount things that it does not list.
fn confirm_mounts(spec: &Spec, rows: &[&str]) -> Result<ControlReport, Refusal> {
    let control = Control::Filesystem;
    let mut writable = BTreeMap::new();
    for row in rows {
        if let [_, target, _, options, ..] = row.split(' ').collect::<Vec<_>>()[..] {
            let escapes = [
                ("\\040", " "),
                ("\\011", "\t"),
                ("\\012", "\n"),
                ("\\134", "\\"),
            ];
            let target = escapes
                .iter()
                .fold(target.to_owned(), |text, (code, character)| {
                    text.replace(code, character)
                });
            writable.insert(
                PathBuf::from(target),
                !options.split(',').any(|option| option == "ro"),
            );
        }
    }
    confirm(
        control,
        writable.contains_key(Path::new("/")),
        "the container's mounts cannot be read",
    )?;
    for (path, _) in writable.iter().filter(|(_, writable)| **writable) {
        let allowed = match path.ancestors().find_map(|folder| spec.mounts.get(folder)) {
            Some(grant) => grant.writable,
            None => {
                path == Path::new(SCRATCH)
                    || ["/dev", "/proc", "/sys"]
                        .iter()
                        .any(|own| path.starts_with(own))
            }
        };
        confirm(
            control,
            allowed,
            format_args!("{} is mounted writable in the container", path.display()),
        )
        .map_err(|refusal| refusal.fix("if it lies in a --read grant, name it with --read too"))?;
    }
    Ok(evidence(
        "inside, the root and every read grant are mounted read-only",
    ))
}
