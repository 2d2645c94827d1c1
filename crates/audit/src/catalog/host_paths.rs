//! What lies at well-known paths of a host. A home folder is written `~`.

use crate::model::Severity;
use crate::paths;

/// Relative to a home folder.
const CREDENTIALS: &[(&str, &str)] = &[
    (".ssh", "SSH keys"),
    (".gnupg", "GPG keys"),
    (".aws", "AWS credentials"),
    (".azure", "Azure credentials"),
    (".config/gcloud", "Google Cloud credentials"),
    (".kube", "Kubernetes credentials"),
    (".docker", "registry credentials"),
    (".config/gh", "a GitHub token"),
    (".config/glab-cli", "a GitLab token"),
    (".config/github-copilot", "a GitHub token"),
    (".config/op", "password manager sessions"),
    (".git-credentials", "git passwords"),
    (".netrc", "passwords"),
    (".npmrc", "registry tokens"),
    (".pypirc", "registry tokens"),
    (".cargo/credentials.toml", "registry tokens"),
    (".m2/settings.xml", "registry passwords"),
    (".terraform.d", "Terraform tokens"),
    (".vault-token", "a Vault token"),
    (".pgpass", "database passwords"),
    (".password-store", "passwords"),
    (".local/share/keyrings", "the keyring"),
    (".claude", "an agent's login and settings"),
    (".claude.json", "an agent's login and settings"),
    (".codex", "an agent's login and settings"),
    (".gemini", "an agent's login and settings"),
    (".copilot", "an agent's login and settings"),
    (".cursor", "an agent's login and settings"),
    (".qwen", "an agent's login and settings"),
    (".vibe", "an agent's login and settings"),
    (".continue", "an agent's login and settings"),
    (".config/goose", "an agent's login and settings"),
    (".local/share/amp", "an agent's login and settings"),
    (".local/share/opencode", "an agent's login and settings"),
];

/// Parts of those folders that hold no secret.
const HARMLESS: &[&str] = &[
    "known_hosts",
    "authorized_keys",
    "CLAUDE.md",
    "AGENTS.md",
    "commands",
    "agents",
    "skills",
    "plugins",
    "hooks",
    "rules",
    "settings.json",
];

/// What a host path gives away, and whether that is certain.
pub fn credentials(path: &str, read_only: bool) -> Option<(&'static str, bool)> {
    let inside = paths::below(path, "~").filter(|inside| !inside.is_empty())?;
    if read_only
        && (HARMLESS.contains(&paths::name(inside))
            || inside.ends_with(".pub")
            || inside == ".ssh/config")
    {
        return None;
    }
    let known = CREDENTIALS
        .iter()
        .find(|(place, _)| paths::below(inside, place).is_some());
    let holder = || {
        CREDENTIALS
            .iter()
            .find(|(place, _)| paths::below(place, inside).is_some())
    };
    let is_telling = inside.split(['/', '.', '-', '_']).any(|word| {
        [
            "env",
            "secret",
            "secrets",
            "credentials",
            "token",
            "tokens",
            "keys",
            "pem",
        ]
        .contains(&word)
    });
    match (known, holder()) {
        (Some((_, what)), _) => Some((what, true)),
        (None, Some((_, what))) => Some((what, inside == ".config")),
        (None, None) if inside == ".gitconfig" && !read_only => {
            Some(("settings that make the host's git run commands", false))
        }
        (None, None) => is_telling.then_some(("secrets", false)),
    }
}

/// What a path in any user's home folder holds.
pub fn credentials_in_container(path: &str) -> Option<&'static str> {
    let inside = paths::below(path, "/root")
        .or_else(|| Some(path.strip_prefix("/home/")?.split_once('/')?.1))?;
    credentials(&paths::join("~", inside), true)
        .filter(|(_, certain)| *certain)
        .map(|(what, _)| what)
}

pub fn is_engine_socket(path: &str) -> bool {
    let name = paths::name(path);
    [
        "docker.sock",
        "docker.sock.raw",
        "docker.raw.sock",
        "podman.sock",
        "containerd.sock",
        "crio.sock",
        "docker_engine",
    ]
    .contains(&name)
        || matches!(path, "/run" | "/var/run")
}

pub fn socket(path: &str) -> Option<(Severity, &'static str)> {
    let path = path
        .strip_prefix("/var")
        .filter(|rest| rest.starts_with("/run"))
        .unwrap_or(path);
    let in_session = paths::below(path, "${XDG_RUNTIME_DIR}").or_else(|| {
        Some(
            paths::below(path, "/run/user")?
                .split_once('/')
                .map_or("", |(_, rest)| rest),
        )
    });
    let mentions = |words: &[&str]| {
        words
            .iter()
            .any(|word| path.to_ascii_lowercase().contains(word))
    };
    Some(match in_session {
        _ if is_engine_socket(path) => return None,
        Some("" | "bus" | "systemd") => (
            Severity::Critical,
            "your session bus, which starts programs on the host and opens your keyring",
        ),
        _ if mentions(&[".x11-unix", "xauthority"]) => (
            Severity::High,
            "your X11 display: the screen, and every key that you type",
        ),
        _ if path.starts_with("/run/dbus")
            || path.starts_with("/run/systemd")
            || path.starts_with("/run/libvirt") =>
        {
            (Severity::High, "control of the host's services")
        }
        _ if mentions(&[
            "ssh_auth_sock",
            "ssh-auth.sock",
            "ssh-agent",
            "gpg-agent",
            "agent.sock",
        ]) =>
        {
            (
                Severity::Medium,
                "the use of your keys, through their agent",
            )
        }
        _ if mentions(&["/mnt/wslg", "wayland", "pulse", "pipewire"]) => {
            (Severity::Medium, "your display or microphone")
        }
        _ => return None,
    })
}

pub fn broad(path: &str) -> Option<(Severity, &'static str)> {
    Some(match path {
        "/" | "/mnt/c" | "C:" => (Severity::Critical, "the host's whole disk"),
        "~" | "/home" | "/Users" => (
            Severity::Critical,
            "your home folder, with every key and token in it",
        ),
        "/etc" | "/usr" | "/boot" | "/var" | "/var/lib" | "/var/lib/docker" | "/proc" | "/sys"
        | "/dev" => (Severity::High, "a system folder of the host"),
        "/tmp" | "/mnt" | "/media" | "/opt" | "/Volumes" => (
            Severity::Medium,
            "a folder that the host's other programs use",
        ),
        "~/.cache" => (
            Severity::Medium,
            "the caches that the host's tools install from",
        ),
        "~/Documents" | "~/Desktop" | "~/Downloads" | "~/code" | "~/src" | "~/projects"
        | "~/Projects" | "~/repos" | "~/dev" => {
            (Severity::Medium, "a large part of your home folder")
        }
        _ => return None,
    })
}

/// Whether the host runs what it finds at this path, without being asked to.
pub fn is_run_by_host(path: &str) -> bool {
    const PLACES: &[&str] = &[
        ".bashrc",
        ".bash_profile",
        ".bash_aliases",
        ".profile",
        ".zshrc",
        ".zshenv",
        ".zprofile",
        ".oh-my-zsh",
        ".config/fish",
        ".vimrc",
        ".config/nvim",
        ".tmux.conf",
        ".config/autostart",
        ".config/systemd",
        ".vscode/extensions",
        ".local/bin",
        ".cargo/bin",
        "bin",
    ];
    paths::below(path, "~").is_some_and(|inside| PLACES.contains(&inside))
}
