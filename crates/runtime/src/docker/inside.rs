//! Reads from the kernel, inside the started container, what the engine can only promise.

use fumehood_plan::refusal::{Finding, Refusal, confirm};
use fumehood_policy::{Control, ControlReport, State};
use fumehood_sys::files;

use super::flavor::SUBSCRIPTIONS;
use super::gate::{Gate, with_path};
use super::limits;
use super::mounts::Mounts;
use super::spec::Spec;

/// Prints each row of the files that this kernel has, after the file's name.
const READ_PROC: &str = r#"for _file in status mounts net/dev net/route net/ipv6_route; do [ ! -r "/proc/self/$_file" ] || while IFS= read -r _row; do printf '%s %s\n' "$_file" "$_row"; done <"/proc/self/$_file"; done"#;

/// Prints the first row of each limit of the container's cgroup. In v1 that is at the top of each
/// hierarchy. In v2 it is at the path that the kernel gives, which is `/` in a cgroup namespace.
const READ_CGROUP: &str = r#"while IFS=: read -r _ _file _row; do [ -n "$_file" ] || _own=$_row; done </proc/self/cgroup; for _file in "$_own/memory.max" "$_own/pids.max" "$_own/cpu.max" memory/memory.limit_in_bytes pids/pids.max cpu/cpu.cfs_quota_us; do [ -r "/sys/fs/cgroup/$_file" ] && read -r _row <"/sys/fs/cgroup/$_file" && echo "${_file##*/} $_row"; done"#;
const OWN_KERNEL_FIX: &str = "gVisor neither shows no_new_privs nor can run our filter, and has a wall of its own instead: give it --waive privileges,syscalls, and no --oci-seccomp";

/// A runtime with a kernel of its own keeps its limits outside that, and so they are not read here.
pub fn look_around(
    gate: &mut Gate,
    spec: &Spec,
    shares_the_kernel: bool,
) -> Result<Vec<Finding>, Refusal> {
    let subscriptions = format!(
        r#"for _file in {SUBSCRIPTIONS}/*; do [ ! -e "$_file" ] || echo subscription shown; done"#
    );
    let mut lines = [READ_PROC, READ_CGROUP, &subscriptions]
        .join("\n")
        .into_bytes();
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
        let fix = match key {
            "NoNewPrivs" | "Seccomp" if !shares_the_kernel => OWN_KERNEL_FIX,
            _ => "use a runtime that applies the container's settings",
        };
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
    let mounts = Mounts::parse(&rows("mounts"));
    let read_only = mounts.confirm_grants(spec, !rows("subscription").is_empty());
    let mut findings = vec![
        shown(
            Control::Identity,
            "Uid",
            &spec.user_inside().uid.to_string(),
        ),
        shown(Control::Privileges, "CapBnd", "0000000000000000"),
        shown(Control::Privileges, "NoNewPrivs", "1"),
        shown(Control::Syscalls, "Seccomp", "2"),
        (Control::Filesystem, read_only.map(evidence)),
        (
            Control::Network,
            confirm_routes(["net/dev", "net/route", "net/ipv6_route"].map(rows)),
        ),
    ];
    if spec.ceilings.disk.is_some() {
        let found = if shares_the_kernel || spec.flavor.is_podman() {
            mounts.confirm_room(spec).map(evidence)
        } else {
            let unseen = ["the number of files, which count only as memory"];
            (mounts.confirm_sizes(spec)).map(|it| evidence(it).missing(unseen))
        };
        findings.push((Control::Disk, found));
    }
    if shares_the_kernel {
        findings.extend(limits::confirm(spec, "inside", |name| {
            rows(name).first().map(|row| (*row).into())
        }));
    }
    Ok(findings)
}

/// More evidence of a mechanism that the engine has named.
fn evidence(text: impl Into<String>) -> ControlReport {
    ControlReport::new(State::Enforced, "", text)
}

/// With no route at all the tables are empty, so the list of interfaces shows that they could be read.
fn confirm_routes([interfaces, v4, v6]: [Vec<&str>; 3]) -> Result<ControlReport, Refusal> {
    let is_read = (interfaces.iter()).any(|row| row.trim_start().starts_with("lo:"));
    confirm(
        Control::Network,
        is_read,
        "the container's network cannot be read",
    )?;
    let of_v4 = v4.iter().skip(1).map(|row| row.split_whitespace().next());
    let of_v6 = v6.iter().map(|row| row.split_whitespace().next_back());
    let outward = of_v4.chain(of_v6).any(|interface| interface != Some("lo"));
    confirm(Control::Network, !outward, "the container has a route out")?;
    Ok(evidence("inside, no route leads out"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_network_is_closed_only_if_it_was_read_and_has_no_route_of_either_version() {
        let holds = |interfaces: &[&str], v4: &[&str], v6: &[&str]| {
            confirm_routes([interfaces, v4, v6].map(Vec::from)).is_ok()
        };
        let (loopback, header) = (["   lo: 0 0"], "Iface\tDestination");
        assert!(holds(&loopback, &[], &[]) && holds(&loopback, &[header], &["00 80 00200001 lo"]));
        assert!(!holds(&[], &[], &[]));
        assert!(!holds(&loopback, &[header, "eth0\t00000000"], &[]));
        assert!(!holds(&loopback, &[header], &["00 00 00000003 eth0"]));
    }
}
