use super::finding::{Check, Findings, Rule};
use crate::analysis::exposure;
use crate::catalog::{commands, host_paths};
use crate::model::{Container, Hook, Invocation, Phase, Program, Severity};
use crate::source::UNKNOWN;

pub const RULE: Rule = Rule {
    id: "host-command",
    step: 9,
    title: "A hook runs on the host",
    why: "`initializeCommand` runs outside the container, as you, at every start. A script from \
          the project that it calls is run with no sandbox at all.",
    when: "A launcher that runs what the container writes, or takes a Compose file from it, counts \
           too, and so does a server on the host that starts programs. A command that only makes an empty file or folder does not.",
    fix: "Move the work to `onCreateCommand`, or keep it to a short fixed command.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    let trace = &container.machine.trace;
    let script = trace
        .opened()
        .find(|opened| opened.phase == Phase::HOST && opened.executed);
    let on_host = || trace.invocations().filter(|run| run.phase == Phase::HOST);
    let builds = on_host().find(|run| {
        commands::install(run).is_some()
            || matches!(
                run.name.as_str(),
                "make" | "npm" | "npx" | "yarn" | "pnpm" | "just" | "task"
            )
    });
    if let Some(bridge) = exposure::host_bridge(container) {
        let fix = "Let the server run only fixed commands, and none in a folder that the \
                   container can write.";
        findings
            .add_chain(Severity::Medium, &bridge)
            .fix(fix)
            .uncertain_if(true);
    }
    if let Some(hook) = exposure::launcher_hook(container) {
        findings
            .add_chain(Severity::High, &hook)
            .fix("Keep the hook outside the folder that is mounted, or mount it again read-only.");
    }
    if let Some(run) = on_host().find(|run| host_paths::credentials_read(run).is_some()) {
        findings.add(
            Severity::Medium.raised_if(container.has_unconfined_agent()),
            run.span,
            "`initializeCommand` reads credentials on the host",
        );
    }
    if let Some(script) = script {
        let path = script.file.as_ref().map(|file| file.path.as_str());
        let writable = path.and_then(|path| container.can_write(path));
        findings
            .add(
                Severity::Medium.raised_if(writable.is_some() && container.agent.is_some()),
                script.span,
                format!(
                    "`{}` runs on the host at every start",
                    script.name().replace(UNKNOWN, "...")
                ),
            )
            .also(writable, "and the container can edit it");
    } else if let Some(run) = builds {
        findings.add(
            Severity::Medium.raised_if(container.agent.is_some()),
            run.span,
            format!(
                "`{}` runs the project's code on the host at every start",
                run.name
            ),
        );
    } else if let Some(run) = on_host().find(|run| !is_harmless(run) || writes_text(container)) {
        findings.add(
            Severity::Info,
            run.span,
            "`initializeCommand` runs on the host",
        );
    }
}

/// A mount's source has to exist, so projects test for it and make it empty.
fn is_harmless(run: &Invocation) -> bool {
    matches!(
        run.name.as_str(),
        "mkdir" | "touch" | "test" | "[" | "[[" | "true" | ":"
    ) || matches!(run.name.as_str(), "sh" | "bash")
        && run.has("-c")
        && run.remote_code.is_none()
        && run.arguments.iter().all(|word| word.is_known())
}

/// A redirection is no command in the trace, and may fill any file.
fn writes_text(container: &Container) -> bool {
    let redirects = |text: &str| {
        let mut targets = text.split('>').skip(1).map(str::trim_start);
        targets.any(|target| !target.starts_with("/dev/null") && !target.starts_with('&'))
    };
    container.hooks.iter().any(|(hook, program)| {
        *hook == Hook::Initialize
            && match program {
                Program::Shell(code) => redirects(&code.text),
                Program::Exec(words) => words.iter().any(|word| redirects(&word.value)),
            }
    })
}
