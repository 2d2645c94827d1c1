//! Each of the auditor's own parsers. The input's first line names a file of this project, and the
//! rest replaces that file.
#![no_main]

use fumehood_audit::{Audit, Format, Options};

const COMPOSE: &str = "services:
  claude:
    build: .
    cap_add: [NET_ADMIN]
    env_file: .env
";

const DOCKERFILE: &str = "FROM debian:13
COPY sudoers /etc/sudoers.d/
COPY squid.conf /etc/squid/
COPY tinyproxy.conf dnsmasq.conf /etc/
COPY start.sh rules.nft list /
ENTRYPOINT sh /start.sh
USER dev
";

const FILES: &[(&str, &str)] = &[
    ("compose.yaml", COMPOSE),
    ("Dockerfile", DOCKERFILE),
    ("start.sh", "sudo nft -f /rules.nft"),
    ("tinyproxy.conf", "Filter /list\nFilterDefaultDeny Yes"),
    ("list", "^a\\.org$"),
    (".env", ""),
    ("sudoers", ""),
    ("rules.nft", ""),
    ("squid.conf", ""),
    ("dnsmasq.conf", ""),
    ("run.sh", ""),
    ("Makefile", ""),
    ("justfile", ""),
    ("run.fish", ""),
    ("run.ps1", ""),
    ("run.bat", ""),
    ("run.py", ""),
    ("run.js", ""),
    ("run.go", ""),
    ("run.rs", ""),
    ("run.rb", ""),
    ("mounts.py", ""),
    ("box.yaml", ""),
    ("Dockerfile.in", ""),
    ("yarn.lock", ""),
    ("pnpm-lock.yaml", ""),
    ("requirements.txt", ""),
    (".fumehood-audit.toml", ""),
    (".devcontainer.json", ""),
    ("opencode.json", ""),
    ("inspect.json", ""),
    ("baseline.json", ""),
];

/// Files that are read only if a program is the launcher.
const OF_PROGRAMS: &str =
    "run.ps1 run.bat run.py run.js run.go run.rs run.rb mounts.py box.yaml Dockerfile.in";
/// Starts the container if the input is a file that such a program reads.
const PROGRAM: &str = "call(['docker', 'run', '-v', '/a:/a', load('box.yaml').mounts])";

libfuzzer_sys::fuzz_target!(|input: &str| {
    let Some((name, text)) = input.split_once('\n') else {
        return;
    };
    if FILES.iter().all(|(path, _)| *path != name) {
        return;
    }
    let project = tempfile::tempdir().unwrap();
    let is_of_program = OF_PROGRAMS.split(' ').any(|path| path == name);
    for (path, usual) in FILES {
        let text = match *path {
            _ if *path == name => text,
            // A program is taken for a launcher only if nothing else starts the image.
            "compose.yaml" if is_of_program => "",
            // A Windows script is read only for an agent's image.
            "Dockerfile" if matches!(name, "run.ps1" | "run.bat") => {
                "FROM node\nRUN npm i @openai/codex"
            }
            "Dockerfile" if name == "Dockerfile.in" => "",
            "run.py" if is_of_program && !name.starts_with("run.") => PROGRAM,
            _ => usual,
        };
        if !text.is_empty() {
            std::fs::write(project.path().join(path), text).unwrap();
        }
    }
    // Lockfiles are read only for a look-up, which this address fails before any connection.
    let is_lockfile = name.contains("lock") || name == "requirements.txt";
    let options = Options {
        osv_url: is_lockfile.then(|| "not a URL".to_owned()),
        ..Options::default()
    };
    let root = project.path();
    let audit = match name {
        "inspect.json" => Audit::of_container(root, text, &options),
        "baseline.json" => {
            Audit::of(root, &options).and_then(|audit| audit.with_baseline(&root.join(name)))
        }
        _ => Audit::of(root, &options),
    };
    if let Ok(audit) = audit {
        let report = audit.report().render(Format::Text { colour: false });
        let policy = audit.policy().unwrap_or_default();
        assert!(!report.contains('\x1b') && !policy.contains('\x1b'));
    }
});
