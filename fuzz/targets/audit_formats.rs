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
    ("run.py", ""),
    ("yarn.lock", ""),
    ("pnpm-lock.yaml", ""),
    ("requirements.txt", ""),
    (".fumehood-audit.toml", ""),
    (".devcontainer.json", ""),
    ("opencode.json", ""),
    ("inspect.json", ""),
    ("baseline.json", ""),
];

libfuzzer_sys::fuzz_target!(|input: &str| {
    let Some((name, text)) = input.split_once('\n') else {
        return;
    };
    if FILES.iter().all(|(path, _)| *path != name) {
        return;
    }
    let project = tempfile::tempdir().unwrap();
    for (path, usual) in FILES {
        let text = if *path == name { text } else { usual };
        // A program is taken for a launcher only if nothing else starts the image.
        if !text.is_empty() && (name, *path) != ("run.py", "compose.yaml") {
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
