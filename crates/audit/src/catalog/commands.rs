//! What well-known programs mean for a container.

use crate::model::Invocation;

/// Run as root with arguments of the caller's choice, these run any code or write any file.
pub fn gives_root(program: &str) -> bool {
    const PROGRAMS: &[&str] = &[
        "sh", "bash", "zsh", "dash", "su", "env", "python", "python3", "node", "perl", "ruby",
        "apt", "apt-get", "dpkg", "apk", "dnf", "yum", "pip", "pip3", "npm", "npx", "gem", "make",
        "git", "vi", "vim", "nano", "less", "find", "awk", "sed", "tee", "cp", "mv", "dd", "tar",
        "rsync", "install", "chmod", "chown", "mount", "docker", "curl", "wget",
    ];
    PROGRAMS.contains(&program)
}

pub fn changes_firewall(program: &str) -> bool {
    program.starts_with("iptables")
        || program.starts_with("ip6tables")
        || matches!(program, "ipset" | "nft" | "ufw" | "firewall-cmd")
}

pub fn checks_integrity(run: &Invocation) -> bool {
    match run.name.as_str() {
        "sha256sum" | "sha512sum" | "sha384sum" | "shasum" | "gpgv" | "cosign" | "minisign" => true,
        "gpg" => run.has("--verify"),
        _ => false,
    }
}

/// A package manager's call that installs something.
pub struct Install<'a> {
    /// Empty when the project's own manifest is installed.
    pub packages: Vec<&'a str>,
    /// Installed as a tool, where no lockfile records the version.
    pub unlocked: bool,
}

pub fn install(run: &Invocation) -> Option<Install<'_>> {
    const VALUED: &[&str] = &[
        "-r",
        "--requirement",
        "-c",
        "--constraint",
        "-e",
        "--editable",
        "-t",
        "--target",
        "--prefix",
        "--root",
        "--python",
        "-i",
        "--index-url",
        "--extra-index-url",
        "-f",
        "--find-links",
        "--features",
        "--registry",
        "--cache",
        "--cache-dir",
        "--timeout",
        "--with",
        "--from",
        "--only-binary",
        "--no-binary",
        "--trusted-host",
        "--upgrade-strategy",
        "-m",
    ];
    let mut words = Vec::new();
    let mut arguments = run.words();
    while let Some(word) = arguments.next() {
        if VALUED.contains(&word) {
            arguments.next();
        } else if !word.starts_with('-') {
            words.push(word);
        }
    }
    let tool = if run.name.starts_with("pip") && run.name != "pipx" && run.name != "pipenv"
        || run.name.starts_with("python") && run.has("pip")
    {
        "pip"
    } else {
        &run.name
    };
    let pinned_by_option = ["--version", "--vers", "-v", "--rev", "--tag", "--path"]
        .iter()
        .any(|option| run.option(&[option]).is_some());
    let (packages, unlocked) = match (tool, words.as_slice()) {
        ("npm" | "pnpm" | "bun", ["install" | "i" | "ci" | "add", rest @ ..]) => {
            (rest, run.has("-g") || run.has("--global"))
        }
        ("yarn", ["global", "add", rest @ ..])
        | ("uv", ["tool" | "pip", "install", rest @ ..])
        | ("pip" | "pipx" | "go", ["install", rest @ ..]) => (rest, true),
        ("cargo" | "gem", ["install" | "binstall", rest @ ..]) => (rest, !pinned_by_option),
        ("yarn" | "bundle", rest @ []) if !run.has("--version") => (rest, false),
        (
            "yarn" | "bundle" | "poetry" | "pipenv" | "composer" | "pdm" | "uv",
            ["install" | "sync" | "add", rest @ ..],
        ) => (rest, false),
        _ => return None,
    };
    Some(Install {
        packages: packages.to_vec(),
        unlocked,
    })
}

/// Whether a `chmod` mode gives others write access.
pub fn lets_anyone_write(mode: &str) -> bool {
    match u32::from_str_radix(mode, 8) {
        Ok(bits) => bits & 0o002 != 0 && bits & 0o1000 == 0,
        Err(_) => mode
            .split(',')
            .filter_map(|clause| clause.split_once(['+', '=']))
            .any(|(who, rights)| who.contains(['a', 'o']) && rights.contains('w')),
    }
}
