//! Which rules of a policy a container can keep. Any other refuses the run.

use fumehood_plan::refusal::Refusal;
use fumehood_policy::Policy;

/// The policy is taken apart whole, so that a new kind of rule does not compile until it is either
/// kept by this backend or listed in `beyond`.
pub fn check(policy: &Policy) -> Result<(), Refusal> {
    let Policy {
        preset: _,
        backend: _,
        image: _,
        runtime: _,
        // A policy that has one never comes to this backend.
        rootfs: _,
        seccomp: _,
        waive: _,
        // These say how the namespaces backend gets a uid and a cgroup. The engine provides both.
        subordinate_uid: _,
        systemd_scope: _,
        read: _,
        write: _,
        env: _,
        limits: _,
        file: _,
        // A log inside a grant is refused with the grants.
        log: _,
        workspace: _,
        hide,
        mask,
        process,
        protect,
        symlinks,
        // It is made before any backend is chosen.
        scan: _,
        keep_cache,
        explain,
        network,
    } = policy;
    // Whether the policy asks for it, what it is, and why a container cannot keep it.
    let whole = "a container is shown a folder whole, or not at all";
    let beyond = [
        (
            policy.has_agent_patterns() || *keep_cache,
            "a workspace or the agent policy",
            whole,
        ),
        (!hide.is_empty(), "--hide", whole),
        (!mask.is_empty(), "--mask", whole),
        (!protect.is_empty(), "--protect", whole),
        (
            process.allow_ptrace,
            "--allow-ptrace",
            "no guard keeps its tracers from becoming unkillable",
        ),
        (
            process.grace().is_some(),
            "--grace",
            "an engine cannot signal a whole tree",
        ),
        (
            process.stack.is_some_and(|it| it.0.is_none()),
            "--stack none",
            "its limits are read back as numbers",
        ),
        (
            process.is_root(),
            "--user root",
            "root in a container is root on the host",
        ),
        (!symlinks, "`symlinks = false`", whole),
        (
            *explain,
            "--explain or `policy learn`",
            "an engine does not say what it denied",
        ),
        (
            network.needs_gate() || !network.sockets.is_empty(),
            "network rules",
            "its container has no network",
        ),
    ];
    match beyond.into_iter().find(|(asked, ..)| *asked) {
        Some((_, rule, why)) => Err(Refusal::request(format!(
            "the docker backend cannot enforce {rule}: {why}"
        ))
        .fix("use --backend auto, with no --image")),
        None => Ok(()),
    }
}
