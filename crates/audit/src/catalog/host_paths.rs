//! What lies at well-known paths of a host. A home folder is written `~`.

use crate::model::{Invocation, Severity};
use crate::paths;
use crate::syntax::words::{contains_any, is_listed};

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
    (".config/cursor/auth.json", "an agent's login and settings"),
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
    (".gradle/gradle.properties", "registry passwords"),
    (".config/hub", "a GitHub token"),
    (".config/containers/auth.json", "registry credentials"),
    (".config/doctl", "DigitalOcean credentials"),
    (".oci", "Oracle Cloud credentials"),
    (".s3cfg", "storage credentials"),
    (".cache/huggingface/token", "a Hugging Face token"),
    (".mcp-auth", "the logins of MCP servers"),
    (".aider.conf.yml", "an agent's login and settings"),
    (".config/sops", "decryption keys"),
    (".config/rclone", "storage credentials"),
    (".config/.wrangler", "a Cloudflare token"),
    (".fly", "a Fly.io token"),
    (".pulumi", "Pulumi tokens"),
    (".databrickscfg", "Databricks tokens"),
    (".modal.toml", "a Modal token"),
    (".kaggle", "a Kaggle token"),
    (".radicle", "Radicle keys"),
    (".config/solana", "wallet keys"),
    (".foundry/keystores", "wallet keys"),
    (".config/stripe", "Stripe keys"),
    (".config/acli", "an Atlassian login"),
    (".sentryclirc", "a Sentry token"),
    (".composer/auth.json", "registry passwords"),
    (".config/composer/auth.json", "registry passwords"),
    (".my.cnf", "database passwords"),
    (".gem/credentials", "registry tokens"),
    (
        ".local/share/atuin",
        "a shell's history, and the key that syncs it",
    ),
    (".mozilla", "a browser's logins"),
    (".config/google-chrome", "a browser's logins"),
    (".config/chromium", "a browser's logins"),
    (".cloudflared", "tunnel credentials"),
    ("Library/Keychains", "the keychain"),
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
    (".pi", "an agent's login and settings"),
    (".kiro", "an agent's login and settings"),
    (".factory", "an agent's login and settings"),
    (".openclaw", "an agent's login and settings"),
    (".config/claude", "an agent's login and settings"),
    (".config/claude-code", "an agent's login and settings"),
    (".config/anthropic", "an agent's login and settings"),
    (".config/goose", "an agent's login and settings"),
    (".local/share/amp", "an agent's login and settings"),
    (".local/share/opencode", "an agent's login and settings"),
];

/// Parts of those folders that hold no secret.
const HARMLESS: &str = "known_hosts authorized_keys CLAUDE.md AGENTS.md commands agents skills \
    plugins hooks rules settings.json keybindings.json config.yml";

/// Parts of `~/.claude` that hold neither a login, settings nor a transcript.
const WITHOUT_SECRETS: &str = "skills hooks commands agents rules output-styles CLAUDE.md \
    keybindings.json statsig stats-cache.json docs plugins";
/// The parts of an agent's folder that record its work, and hold no login.
const TRANSCRIPTS: &str = "sessions archived_sessions projects transcripts history.jsonl todos plans log logs \
    debug file-history paste-cache tasks telemetry";

/// What a host path gives away, and whether that is certain.
pub fn credentials(path: &str, read_only: bool) -> Option<(&'static str, bool)> {
    let inside = paths::below(path, "~").filter(|inside| !inside.is_empty())?;
    if inside.ends_with(".pub") || inside.ends_with("/known_hosts") {
        return None;
    }
    if read_only
        && (is_listed(paths::name(inside), HARMLESS)
            || inside.starts_with(".claude/plugins/")
            || inside.starts_with(".claude/") && inside.ends_with(".sh")
            || inside == ".ssh/config")
    {
        return None;
    }
    // Docker Desktop keeps its socket beside the registry logins.
    if is_engine_socket(path) {
        return None;
    }
    // What can be planted in these is reported as that, and they hold no login.
    let part = paths::below(inside, ".claude").and_then(|rest| rest.split('/').next());
    if part.is_some_and(|part| is_listed(part, WITHOUT_SECRETS)) {
        return None;
    }
    if part.is_some_and(|part| part.ends_with(".md") || part.ends_with(".sh")) {
        return None;
    }
    if part.is_some_and(|part| part.starts_with("settings.")) {
        return Some(("keys in an agent's settings", false));
    }
    if is_transcripts(inside) {
        return Some(("secrets in an agent's transcripts", false));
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
        // The agent keeps no login in a file that the project has made up.
        (Some(_), _) if part.is_some_and(is_sandboxes_part) => None,
        (Some((_, what)), _) => Some((what, true)),
        (None, Some((_, what))) => Some((what, inside == ".config")),
        (None, None) if inside == ".config/opencode" => Some(("a model provider's key", false)),
        (None, None) if inside == ".gitconfig" && !read_only => {
            Some(("settings that make the host's git run commands", false))
        }
        (None, None) => is_telling.then_some(("secrets", false)),
    }
}

/// Whether a path in a home folder is known to hold settings or programs, and no secret.
pub fn is_plain_setting(path: &str) -> bool {
    const PLACES: &str = ".gitconfig .gitignore .gitignore_global .config/git .ssh/config .agents \
        .claude/plugins .inputrc .editorconfig .p10k.zsh .terminfo .config/starship.toml \
        .config/ccstatusline .local/share/claude .local/share/fonts .vimrc .config/nvim .tmux.conf";
    let name = paths::name(path);
    paths::below(path, "~").is_some_and(|inside| {
        PLACES
            .split_whitespace()
            .any(|place| paths::below(inside, place).is_some())
            || is_listed(name, HARMLESS) && !name.ends_with(".json") && !name.ends_with(".yml")
            || name.ends_with(".pub")
            || name.ends_with(".md")
            || contains_any(name, "allowlist whitelist domains")
    })
}

fn is_transcripts(in_home: &str) -> bool {
    let mut parts = in_home.split('/');
    parts
        .next()
        .is_some_and(|top| matches!(top, ".claude" | ".codex" | ".gemini" | ".copilot"))
        && parts
            .next()
            .is_some_and(|part| is_listed(part, TRANSCRIPTS))
}

pub fn is_transcripts_in_container(path: &str) -> bool {
    in_any_home(path).is_some_and(|path| paths::below(&path, "~").is_some_and(is_transcripts))
}

fn is_sandboxes_part(name: &str) -> bool {
    is_sandboxes_own(&paths::join("~", name)) && !name.contains("cred")
}

/// What a path in any user's home folder holds.
pub fn credentials_in_container(path: &str) -> Option<&'static str> {
    // Which logins a container's own `.config` gets is not known.
    credentials(&in_any_home(path).filter(|path| path != "~/.config")?, true)
        .filter(|(_, certain)| *certain)
        .map(|(what, _)| what)
}

/// A container's path, written from `~` if it is in some account's home folder.
pub fn in_any_home(path: &str) -> Option<String> {
    let inside = paths::below(path, "/root")
        .or_else(|| Some(path.strip_prefix("/home/")?.split_once('/')?.1))?;
    Some(paths::join("~", inside))
}

/// Whether an agent takes its permissions and hooks from this path of a container.
pub fn holds_agents_settings(path: &str) -> bool {
    in_any_home(path)
        .and_then(|path| settings_that_run(&path))
        .is_some_and(|what| what.starts_with("an agent's hooks"))
}

/// The name of the variable that is all of `path`, in lower case and without `_`.
fn variable_name(path: &str) -> Option<String> {
    let name = path
        .strip_prefix("${")?
        .strip_suffix('}')
        .filter(|name| !name.contains(['}', '/']))?;
    Some(name.to_ascii_lowercase().replace('_', ""))
}

/// What a mount's source may hold, going by the name of the variable that stands for it.
pub fn credentials_by_name(path: &str) -> Option<&'static str> {
    const NAMES: &[(&str, &str)] = &[
        ("sshdir sshkey sshpath", "SSH keys"),
        ("awsdir awsconfig awscred", "AWS credentials"),
        ("kubeconfig", "Kubernetes credentials"),
        ("gnupg gpgdir signingkey", "signing keys"),
        ("ghconfig", "a GitHub token"),
        (
            "claudeconfig claudejson claudedir codexhome codexdir",
            "an agent's login and settings",
        ),
        ("credential", "secrets"),
    ];
    let name =
        variable_name(path).filter(|name| !is_sandboxes_part(name) && !name.contains("project"))?;
    let is_named = |(parts, _): &&(&str, &str)| contains_any(&name, parts);
    NAMES.iter().find(is_named).map(|(_, what)| *what)
}

pub fn is_home(path: &str) -> bool {
    path == "/root" || paths::parent(path) == "/home"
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
        || variable_name(path)
            .is_some_and(|name| name.contains("dockersock") || name.contains("podmansock"))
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
            "sshauthsock",
            "ssh-auth.sock",
            "/run/host-services",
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
        _ if mentions(&["/run/pcscd"]) => {
            (Severity::Medium, "your smart cards and security tokens")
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
        _ if path.len() == 2 && path.ends_with(':') => {
            (Severity::Medium, "a whole drive of the host")
        }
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
        | "~/Projects" | "~/repos" | "~/dev" | "~/git" | "~/work" | "~/workspace" | "~/Code"
        | "~/Developer" | "~/github" | "~/Development" => {
            (Severity::Medium, "a large part of your home folder")
        }
        _ => return None,
    })
}

/// Whether the host runs what it finds at this path, without being asked to.
pub fn is_run_by_host(path: &str) -> bool {
    const PLACES: &str = ".bashrc .bash_profile .bash_aliases .profile .zshrc .zshenv .zprofile \
    .oh-my-zsh .config/fish .vimrc .config/nvim .tmux.conf .config/autostart \
    .config/systemd .vscode/extensions .local/bin .cargo/bin \
    .local/share/claude .local/share/cursor-agent .opencode/bin .bun/bin \
    .npm-global .config/zsh .zsh .vim .emacs.d dotfiles .dotfiles go/bin \
    Library/LaunchAgents bin";
    paths::below(path, "~").is_some_and(|inside| {
        PLACES
            .split_whitespace()
            .any(|place| paths::below(inside, place).is_some())
    })
}

/// What the host would run if this path were changed, other than start-up files and programs.
pub fn settings_that_run(path: &str) -> Option<&'static str> {
    const PLACES: &[(&str, &str)] = &[
        (
            ".claude/settings.json .claude/hooks .claude/plugins .claude/skills .claude.json .codex/config.toml .gemini/settings.json .cursor/mcp.json .qwen/settings.json .copilot/mcp-config.json .config/opencode .config/goose .config/claude .config/amp .continue/config.yaml .pi/agent .kiro/settings .opencode/plugin",
            "an agent's hooks or MCP servers",
        ),
        (".agents/skills", "an agent's skills and their scripts"),
        (
            ".claude/commands .claude/agents .claude/rules .claude/CLAUDE.md .codex/AGENTS.md .codex/prompts",
            "an agent's instructions",
        ),
        (".gitconfig .config/git", "git's aliases and hooks"),
        (".ssh/config .ssh/authorized_keys", "SSH's `ProxyCommand`"),
        (
            ".aws/config .kube/config .docker/config.json .config/gh/config.yml .gnupg/gpg-agent.conf .npmrc .cargo/config.toml .gradle/init.d .config/containers",
            "a command that a tool's settings name",
        ),
    ];
    let inside = paths::below(path, "~").filter(|inside| !inside.is_empty())?;
    if paths::parent(inside) == ".claude" && inside.ends_with(".sh") {
        return Some("commands for an agent's status line or hooks");
    }
    let overlaps = |place: &str| paths::overlap(place, inside);
    PLACES
        .iter()
        .find(|(places, _)| places.split(' ').any(overlaps))
        .map(|(_, what)| *what)
}

/// Whether the host's tools install or build from what is at this path.
pub fn is_cache(path: &str) -> bool {
    const PLACES: &str = ".cache .npm .pnpm-store .yarn .bun .nvm .cargo .rustup .m2 .gradle .ivy2 .nuget go .pyenv .local .gem .conda Library/Caches";
    let inside = paths::below(path, "~").unwrap_or("");
    let is_own = inside.contains("${")
        || inside.contains("sandbox")
        || inside.starts_with(".local/s")
            && !inside.ends_with("pnpm")
            && !inside.ends_with("mise")
            && !inside.ends_with("uv");
    !is_own
        && PLACES
            .split(' ')
            .any(|place| paths::below(inside, place).is_some())
        || path.starts_with("/nix")
        || path.starts_with("/var/cache")
}

pub fn is_cache_in_container(path: &str) -> bool {
    in_any_home(path).is_some_and(|path| is_cache(&path))
}

/// Whether a folder's name shows that it is kept for a sandbox, and is not the host's own.
pub fn is_sandboxes_own(path: &str) -> bool {
    paths::below(path, "~").is_some_and(|inside| {
        [
            "box",
            "container",
            "docker",
            "jail",
            "cage",
            "-pod",
            "isolat",
            "yolo",
        ]
        .iter()
        .any(|word| inside.contains(word))
    })
}

/// Whether a tool's settings are mounted for the same tool in the container, as is done to share a
/// login.
pub fn is_tools_settings(path: &str, target: &str) -> bool {
    const WITHOUT_LOGIN: &str = "git nvim vim helix fish zsh bash nushell starship.toml tmux zellij mise direnv \
        bat micro nano go htop btop lazygit jj fontconfig pulse ccstatusline ruff uv agents fonts terminfo \
        vscode vscode-server ollama ccache asdf sdkman volta deno fzf tmuxp config opencode";
    let Some(inside) = paths::below(path, "~") else {
        return false;
    };
    // Beside `.config`, files such as `.inputrc` and `.p10k.zsh` outnumber the folders.
    let is_folder = |tool: &&str| {
        !tool.contains(['.', '_'])
            && !["rc", "config", "ignore", "attributes", "message"]
                .iter()
                .any(|ending| tool.ends_with(ending))
            && !is_cache(path)
            && !is_run_by_host(path)
    };
    let tool = inside
        .strip_prefix(".config/")
        .or(inside.strip_prefix('.').filter(is_folder));
    tool.is_some_and(|tool| {
        !tool.is_empty()
            && !tool.contains(['/', '$'])
            && target.ends_with(tool)
            && !is_sandboxes_own(path)
            && !is_listed(tool, WITHOUT_LOGIN)
    })
}

pub fn is_history(path: &str) -> bool {
    paths::below(path, "~").is_some() && paths::name(path).ends_with("_history")
}

/// Paths that hold nothing of the user's.
pub fn is_impersonal(path: &str) -> bool {
    [
        "/dev/null",
        "/etc/localtime",
        "/etc/timezone",
        "/usr/share/zoneinfo",
        "/etc/ssl/certs",
        "/lib/modules",
    ]
    .iter()
    .any(|known| paths::below(path, known).is_some())
}

/// Whether a device is one that containers often get, for graphics, tunnels or mounts.
pub fn is_routine_device(device: &str) -> bool {
    let prefixes = "/dev/dri /dev/nvidia /dev/net/tun /dev/fuse /dev/kfd nvidia.com";
    prefixes.split(' ').any(|prefix| device.starts_with(prefix))
}

/// Whether a device, or a rule for devices, exposes the host's data.
pub fn is_disk(device: &str) -> bool {
    let prefixes = [
        "/dev/sd",
        "/dev/nvme",
        "/dev/vd",
        "/dev/xvd",
        "/dev/mem",
        "/dev/kmem",
        "/dev/mapper",
        "/dev/disk",
        "/dev:",
        "a ",
        "b ",
    ];
    device == "/dev" || prefixes.iter().any(|prefix| device.starts_with(prefix))
}

/// A name such as `login.bak` or `.box-backups`. A plain `backup` may lie in a mounted folder.
fn is_backup(path: &str) -> bool {
    path.split('/')
        .flat_map(|name| name.split(['.', '-', '_']).skip(1))
        .any(|word| is_listed(word, "backup backups bak"))
}

/// The user's credentials that a command on the host reads or copies.
pub fn credentials_read(run: &Invocation) -> Option<&'static str> {
    // The last operand of a copy is where it goes.
    let operands = run.operands().count();
    let sources = match run.name.as_str() {
        "cat" | "tar" | "curl" | "jq" | "base64" => operands,
        "cp" if run.operands().last().is_some_and(|to| is_backup(&to.text)) => 0,
        "cp" | "rsync" | "install" | "ln" => operands.saturating_sub(1),
        "docker" | "podman" if run.has("cp") => operands.saturating_sub(1),
        "gh" if run.has("token") => return Some("a GitHub token"),
        "pass" | "gopass" | "op" | "bw" | "secret-tool"
            if ["show", "read", "get", "lookup"]
                .iter()
                .any(|verb| run.has(verb)) =>
        {
            return Some("a secret from a password manager");
        }
        "gcloud" | "aws" if run.has("print-access-token") || run.has("export-credentials") => {
            return Some("a cloud's credentials");
        }
        "security" if run.has("find-generic-password") => {
            return Some("a password from the keychain");
        }
        _ => 0,
    };
    let folder = run
        .option(&["-C"])
        .filter(|_| run.name == "tar")
        .map(|folder| folder.text)
        .unwrap_or_default();
    run.operands().take(sources).find_map(|path| {
        let is_history = in_any_home(&path.text).is_some_and(|path| is_history(&path));
        credentials_in_container(&paths::join(&folder, &path.text))
            .or(is_history.then_some("a shell's history"))
    })
}
