//! Dev container features: who publishes them, and what the official ones add to a container.

use crate::paths;
use crate::syntax::words::is_listed;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Publisher {
    /// The Dev Container specification's maintainers.
    Official,
    /// A short id from before features were published to registries.
    Legacy,
    Local,
    /// The company that makes the tool.
    Vendor,
    Community,
    Individual,
}

pub fn publisher(id: &str) -> Publisher {
    const VENDORS: &str = "anthropics azure microsoft github dotnet tailscale pulumi dapr \
        hashicorp nvidia 1password jetbrains";
    let id = id.to_ascii_lowercase();
    match id.split('/').collect::<Vec<_>>().as_slice() {
        ["." | "..", ..] => Publisher::Local,
        [_] => Publisher::Legacy,
        ["ghcr.io", "devcontainers", ..] => Publisher::Official,
        [
            "ghcr.io",
            "devcontainers-extra" | "devcontainers-contrib" | "devcontainers-community",
            ..,
        ] => Publisher::Community,
        ["ghcr.io", owner, ..] if is_listed(owner, VENDORS) => Publisher::Vendor,
        _ => Publisher::Individual,
    }
}

/// The id's last part, without its tag or digest.
pub fn short_name(id: &str) -> &str {
    paths::name(id).split([':', '@']).next().unwrap_or(id)
}

pub fn tag(id: &str) -> Option<&str> {
    paths::name(id).split_once([':', '@']).map(|(_, tag)| tag)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    Privileged,
    DockerSocket,
    Ptrace,
    NoSeccomp,
    Sudo,
}

/// By name alone: copies of these features in other collections need the same privileges.
pub fn effects(name: &str) -> &'static [Effect] {
    match name {
        "docker-in-docker" => &[Effect::Privileged],
        "docker-outside-of-docker" | "docker-from-docker" => &[Effect::DockerSocket],
        "go" | "golang" | "rust" => &[Effect::Ptrace, Effect::NoSeccomp],
        "common-utils" | "common" => &[Effect::Sudo],
        _ => &[],
    }
}
