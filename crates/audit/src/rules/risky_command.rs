use super::finding::{Check, Findings, Rule};
use crate::catalog::commands::lets_anyone_write;
use crate::catalog::host_paths;
use crate::model::{Container, Event, Invocation, Mount, MountSource, Phase, Severity, Value};
use crate::paths;
use crate::syntax::words::is_listed;

pub const RULE: Rule = Rule {
    id: "risky-command",
    step: 9,
    title: "A hook or build step turns a protection off",
    why: "Such a line is usually added to silence an error, and then applies to everything that \
          runs in the container.",
    when: "",
    fix: "Remove the command, or narrow it to the one path or host that needs it.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    for run in container.machine.trace.invocations() {
        if let Some((severity, message)) = risk(run) {
            // A mode that is set on a mounted socket holds on the host too.
            let is_engine = |mount: &Mount| {
                run.has(&mount.target)
                    && mount.host_path().is_some_and(host_paths::is_engine_socket)
            };
            let changes_host = run.name == "chmod" && container.mounts.iter().any(is_engine);
            findings
                .add(
                    severity.raised_if(run.phase == Phase::HOST || changes_host),
                    run.span,
                    message,
                )
                .step(run.phase.step());
        }
    }
    for run in container.machine.trace.invocations() {
        if let Some(mount) = handed_over(container, run) {
            let message = "root changes the owner of everything in a folder of the host";
            findings
                .add(Severity::Low, run.span, message)
                .also(mount.span, "mounted here")
                .fix("Give the container's user the uid of the host's, and leave the files alone.")
                .step(run.phase.step());
        }
    }
    let sets = |name: &str, value: &str| {
        let mut variables = container.variables.iter();
        variables
            .find(|variable| variable.name.value.starts_with(name) && variable.value.value == value)
    };
    if let Some(key) = sets("GIT_CONFIG_KEY_", "safe.directory")
        && sets(&key.name.value.replace("KEY", "VALUE"), "*").is_some()
    {
        findings.add(Severity::Low, key.name.span, TRUSTS_EVERY_OWNER);
    }
    let assigned = container
        .machine
        .trace
        .events
        .iter()
        .filter_map(|event| match event {
            Event::Assign { value, .. } => Some((value.text.as_str(), value.span)),
            _ => None,
        });
    let written = container.machine.files.written_chunks();
    let variables = container
        .variables
        .iter()
        .map(|variable| (variable.value.value.as_str(), variable.value.span));
    for (_, span) in assigned
        .chain(written.map(|chunk| (chunk.text.as_str(), chunk.span)))
        .chain(variables)
        .filter(|(text, _)| skips_host_keys(text))
    {
        findings.add(
            Severity::Medium,
            findings
                .project
                .sources
                .narrow(span, "StrictHostKeyChecking"),
            SKIPS_HOST_KEYS,
        );
    }
}

/// The folder of the host that a start's `chown -R` is aimed at.
fn handed_over<'a>(container: &'a Container, run: &Invocation) -> Option<&'a Mount> {
    let is_recursive = run.name == "chown" && (run.has("-R") || run.has("--recursive"));
    let paths = run
        .operands()
        .skip(1)
        .filter(|_| is_recursive && run.as_root && run.phase.is_live());
    // An owner that is only known at run time is chosen to match the host's user.
    let paths = paths.filter(|_| run.operands().next().is_some_and(Value::is_known));
    paths
        .filter_map(|path| container.writable_mount_at(&path.text))
        .find(|mount| !matches!(mount.source, MountSource::Volume { .. }))
}

const TRUSTS_EVERY_OWNER: &str = "git's ownership check is off for every repository";
const SKIPS_HOST_KEYS: &str = "SSH host keys are not checked";

fn skips_host_keys(text: &str) -> bool {
    text.split_once("StrictHostKeyChecking")
        .is_some_and(|(_, value)| value.trim_start_matches([' ', '=']).starts_with("no"))
}

/// An image has one user, whose uid is often not known yet, so opening that user's folders gives
/// nothing away.
fn is_scratch(chmod: &Invocation) -> bool {
    let is_users = |path: &Value| {
        let path = paths::join(&chmod.folder, &path.text);
        !is_listed(
            path.split('/').nth(1).unwrap_or(""),
            "usr etc bin sbin lib var root",
        ) && path != "/"
    };
    chmod.phase == Phase::Build && chmod.operands().skip(1).all(is_users)
}

/// A request whose reply is thrown away only shows whether a host can be reached.
fn is_probe(run: &Invocation) -> bool {
    let output = run
        .option(&["-o", "--output"])
        .filter(|_| run.name == "curl");
    let sends = |word: &str| is_listed(word, "-d -H -u -F -T") || word.starts_with("--data");
    (output.is_some_and(|file| file.text == "/dev/null") || run.has("--spider"))
        && !run.words().any(sends)
}

fn risk(run: &Invocation) -> Option<(Severity, &'static str)> {
    let turns_off = |setting: &str| {
        run.words().any(|word| word.eq_ignore_ascii_case(setting)) && run.has("false")
    };
    let skips_certificates = match run.name.as_str() {
        "curl" => {
            run.has("--insecure")
                || run.words().any(|word| {
                    word.starts_with('-')
                        && word.contains('k')
                        && word.chars().skip(1).all(|c| "fsSLkoO".contains(c))
                })
        }
        "wget" => run.has("--no-check-certificate"),
        "git" => turns_off("http.sslVerify"),
        "npm" | "yarn" | "pnpm" => turns_off("strict-ssl"),
        _ => false,
    };
    let opens_up = run.name == "chmod"
        && run
            .operands()
            .next()
            .is_some_and(|mode| lets_anyone_write(&mode.text));
    Some(match run.name.as_str() {
        _ if skips_certificates
            && !is_probe(run)
            && !run
                .words()
                .any(|word| word.contains("localhost") || word.contains("127.0.0.1")) =>
        {
            (Severity::Medium, "TLS certificates are not checked")
        }
        _ if run.words().any(skips_host_keys) => (Severity::Medium, SKIPS_HOST_KEYS),
        "ssh-keyscan" => (Severity::Low, "whichever SSH host key answers is trusted"),
        "git" if run.has("safe.directory") && run.has("*") => (Severity::Low, TRUSTS_EVERY_OWNER),
        "chmod" if opens_up && run.words().any(|word| word.ends_with(".sock")) => {
            (Severity::Medium, "every user may use this socket")
        }
        "chmod" if opens_up && run.has("-R") && !is_scratch(run) => {
            (Severity::Low, "every user may change these files")
        }
        "xhost"
            if run
                .words()
                .any(|word| word.starts_with('+') || word.starts_with("local:")) =>
        {
            (
                Severity::Medium,
                "the display's access control is turned off",
            )
        }
        "nc" | "ncat" | "netcat" if run.has("-e") => {
            (Severity::Critical, "this hands a shell to a remote host")
        }
        _ => return None,
    })
}
