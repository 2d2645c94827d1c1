//! What the hosts on an allowlist are for.

/// Domains under which anyone can receive data. The first match wins.
const SHARED: &[(&str, &str)] = &[
    ("storage.googleapis.com", "cloud storage"),
    (
        "www.googleapis.com",
        "Google APIs, cloud storage among them",
    ),
    ("amazonaws.com", "AWS customers' services"),
    ("cloudfront.net", "a shared CDN"),
    ("core.windows.net", "Azure storage"),
    ("azurewebsites.net", "hosted sites"),
    ("azureedge.net", "a shared CDN"),
    ("fastly.net", "a shared CDN"),
    ("akamaized.net", "a shared CDN"),
    ("azurefd.net", "a shared CDN"),
    ("b-cdn.net", "a shared CDN"),
    ("workers.dev", "hosted functions"),
    ("pages.dev", "hosted sites"),
    ("r2.dev", "cloud storage"),
    ("r2.cloudflarestorage.com", "cloud storage"),
    ("vercel.app", "hosted sites"),
    ("netlify.app", "hosted sites"),
    ("herokuapp.com", "hosted sites"),
    ("appspot.com", "hosted sites"),
    ("run.app", "hosted functions"),
    ("supabase.co", "hosted databases"),
    ("firebaseio.com", "hosted databases"),
    ("github.io", "hosted sites"),
    ("ngrok.io", "tunnels"),
    ("ngrok-free.app", "tunnels"),
    ("trycloudflare.com", "tunnels"),
    ("pastebin.com", "pasted text"),
    ("webhook.site", "request capture"),
    ("discord.com", "chat webhooks"),
    ("hooks.slack.com", "chat webhooks"),
    ("api.telegram.org", "chat bots"),
    ("dropbox.com", "file sharing"),
];

const CODE_HOSTS: &str = "github.com gitlab.com bitbucket.org codeberg.org huggingface.co \
    registry.npmjs.org upload.pypi.org githubusercontent.com sentry.io";

/// By one label of the name, in order of precedence.
const PURPOSES: &[(&[&str], &str)] = &[
    (
        &[
            "statsig",
            "sentry",
            "datadoghq",
            "segment",
            "posthog",
            "telemetry",
            "growthbook",
        ],
        "telemetry and error reports",
    ),
    (
        &[
            "anthropic",
            "claude",
            "openai",
            "chatgpt",
            "generativelanguage",
            "openrouter",
            "mistral",
            "githubcopilot",
            "cursor",
        ],
        "a model provider",
    ),
    (
        &["npmjs", "yarnpkg", "nodejs", "jsr", "bun"],
        "JavaScript packages",
    ),
    (
        &[
            "pypi",
            "pythonhosted",
            "python",
            "astral",
            "anaconda",
            "conda",
        ],
        "Python packages",
    ),
    (&["crates", "rust-lang", "rustup"], "Rust packages"),
    (&["golang", "go"], "Go modules"),
    (
        &[
            "rubygems",
            "maven",
            "gradle",
            "nuget",
            "packagist",
            "hex",
            "pub",
        ],
        "language packages",
    ),
    (
        &["debian", "ubuntu", "alpinelinux", "fedoraproject"],
        "system packages",
    ),
    (
        &["docker", "ghcr", "quay", "gcr", "mcr"],
        "container images",
    ),
    (
        &[
            "visualstudio",
            "vscode",
            "vsassets",
            "vscode-cdn",
            "open-vsx",
            "jetbrains",
        ],
        "the editor and its extensions",
    ),
    (
        &[
            "github",
            "githubusercontent",
            "githubassets",
            "gitlab",
            "bitbucket",
            "codeberg",
        ],
        "code hosting",
    ),
    (&["huggingface"], "model hosting"),
    (&["playwright"], "test browsers"),
    (
        &["jsdelivr", "unpkg", "cdnjs", "gstatic"],
        "a CDN for libraries",
    ),
    (
        &["docs", "readthedocs", "stackoverflow", "mozilla"],
        "documentation",
    ),
    (
        &[
            "googleapis",
            "google",
            "azure",
            "microsoft",
            "microsoftonline",
            "cloudflare",
        ],
        "a cloud provider",
    ),
];

pub fn is_under(host: &str, domain: &str) -> bool {
    host.strip_suffix(domain)
        .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

/// What strangers can keep at this host's addresses.
pub fn shared_hosting(host: &str) -> Option<&'static str> {
    SHARED
        .iter()
        .find(|(domain, _)| is_under(host, domain))
        .map(|(_, what)| *what)
}

/// The same, for an entry that admits every name under `domain`.
pub fn shared_below(domain: &str) -> Option<&'static str> {
    const BY_ACCOUNT: &[(&str, &str)] = &[
        ("ingest.sentry.io", "error reports"),
        ("script.google.com", "hosted scripts"),
        ("elasticbeanstalk.com", "hosted sites"),
    ];
    SHARED
        .iter()
        .chain(BY_ACCOUNT)
        .find(|(shared, _)| is_under(shared, domain))
        .map(|(_, what)| *what)
}

pub fn is_code_host(host: &str) -> bool {
    CODE_HOSTS
        .split_whitespace()
        .any(|domain| is_under(host, domain))
}

pub fn is_above_code_host(domain: &str) -> bool {
    CODE_HOSTS
        .split_whitespace()
        .any(|host| is_under(host, domain))
}

pub fn purpose(host: &str) -> Option<&'static str> {
    let known = PURPOSES
        .iter()
        .find(|(labels, _)| host.split('.').any(|label| labels.contains(&label)));
    let purpose = known.map(|(_, purpose)| *purpose);
    if host.starts_with("vscode.") {
        purpose
    } else {
        shared_hosting(host).or(purpose)
    }
}

/// A URL's host, without credentials or port.
pub fn of_url(url: &str) -> &str {
    let authority = url
        .split_once("://")
        .map_or(url, |(_, rest)| rest)
        .split('/')
        .next()
        .unwrap_or("");
    authority
        .rsplit('@')
        .next()
        .unwrap_or("")
        .split(':')
        .next()
        .unwrap_or("")
}

pub fn is_metadata(host: &str) -> bool {
    host.starts_with("169.254.169.254") || host == "metadata.google.internal"
}

/// Whether a domain has so many services under it that nobody knows what they all accept.
pub fn is_sprawling(domain: &str) -> bool {
    shared_below(domain).is_some()
        || [
            "microsoft.com",
            "azure.com",
            "visualstudio.com",
            "cloudflare.com",
            "apple.com",
            "amazon.com",
        ]
        .contains(&domain)
}
