//! The command lines of Docker, Podman and their kin.

use crate::model::{Invocation, Value};
use crate::syntax::words::is_listed;

const ENGINES: &str = "docker podman nerdctl finch container buildah";

/// Long options of `run`, `exec`, `build` and Compose that take no value.
const SWITCHES: &str = "--privileged --init --rm --rmi --read-only --read-only-tmpfs \
    --publish-all --use-api-socket --interactive --tty --detach --no-healthcheck \
    --oom-kill-disable --sig-proxy --quiet --replace --no-hosts --env-host --http-proxy \
    --tls-verify --passwd --ssh-agent --virtualization --rosetta --no-dns --remove --no-cache \
    --load --push --force-rm --squash --layers --compress --no-deps --service-ports \
    --use-aliases --remove-orphans --build --no-TTY --quiet-pull --internal --attachable --ipv6 \
    --ignore --disable-dns --disable-content-trust --unsetenv-all --help";
const SHORT_SWITCHES: &str = "itdPqT";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Run,
    Build,
    Exec,
    CreateNetwork,
    ConnectNetwork,
    /// `compose run` or `compose exec`.
    InService {
        starts: bool,
    },
}

pub struct Call<'a> {
    pub verb: Verb,
    /// What follows the verb.
    pub words: &'a [Value],
}

pub fn is_engine(program: &str) -> bool {
    is_listed(program.trim_end_matches(".exe"), ENGINES)
        || matches!(
            program,
            "podman-hpc" | "podman-remote" | "udocker" | "nerdctl.lima"
        )
}

fn has_verb(program: &str, arguments: &[Value], verbs: &str) -> bool {
    (is_engine(program) || program.ends_with("-compose") || program == "devcontainer")
        && arguments.iter().any(|word| is_listed(&word.text, verbs))
}

/// Whether a command prints what code in a container chooses. A volume's folder
/// counts too. A detached start prints only an id.
pub fn prints_output(program: &str, arguments: &[Value]) -> bool {
    has_verb(
        program,
        arguments,
        "run exec logs attach export {{.Mountpoint}}",
    ) && !is_detached(arguments)
}

/// Only the options before the image or container are the engine's.
fn is_detached(arguments: &[Value]) -> bool {
    let words = arguments.iter().map(|word| word.text.as_str());
    let mut words = words
        .skip_while(|word| !is_listed(word, "run exec"))
        .skip(1);
    while let Some(option) = words
        .find(|word| !word.is_empty())
        .and_then(|word| word.starts_with('-').then_some(word))
    {
        let mut switches = option
            .chars()
            .skip(1)
            .take_while(|c| SHORT_SWITCHES.contains(*c));
        if is_listed(option, "--detach --detach=true")
            || switches.any(|c| c == 'd') && !option.ends_with("=false")
        {
            return true;
        }
        if takes_value(option) {
            words.next();
        }
    }
    false
}

/// Whether a command is `cp` from a container to the host.
pub fn copies_out(run: &Invocation) -> bool {
    let mut paths = run.operands().skip_while(|word| word.text != "cp").skip(1);
    has_verb(&run.name, &run.arguments, "cp")
        && !run.has("exec")
        && !run.has("run")
        && paths.next().is_some_and(|source| source.text.contains(':'))
}

pub fn is_switch(option: &str) -> bool {
    let is_letters =
        |letters: &str| !letters.is_empty() && letters.chars().all(|c| SHORT_SWITCHES.contains(c));
    is_listed(option, SWITCHES) || option.strip_prefix('-').is_some_and(is_letters)
}

/// Whether an option of `run` leaves the container's reach as it is.
pub fn grants_nothing(option: &str, value: &str) -> bool {
    const FAMILIES: &str = "--cpu --memory --health --log- --stop- --dns --label --blkio --oom- \
        --restart --mac- --network-alias --detach-keys";
    const OTHERS: &str = "-h -l -a -c --hostname --domainname --platform --pull --shm-size --tmpfs \
        --ulimit --expose --attach --cidfile --annotation --storage-opt --group-add --runtime \
        --arch --os --tz --umask --cgroup-parent --ip --ip6";
    is_listed(option, OTHERS)
        || FAMILIES
            .split_whitespace()
            .any(|family| option.starts_with(family))
        || is_listed(value, "false private shareable none auto keep-id")
        || value.starts_with("keep-id:") && !value.contains("uid=0")
}

/// Whether the option's value is the next word.
pub fn takes_value(option: &str) -> bool {
    !is_switch(option)
        && !option.contains(['=', ' '])
        && (option.starts_with("--") || option.len() == 2)
}

/// A cheap test of whether a script could drive a container engine.
pub fn mentions_engine(text: &str) -> bool {
    let names = [
        "docker",
        "podman",
        "nerdctl",
        "buildah",
        "DOCKER",
        "container run",
        "container create",
        "RUNTIME",
        "ENGINE",
        " run --rm",
        " run -it",
    ];
    let verbs = ["run", "build", "exec", "create", "compose"];
    names.iter().any(|name| text.contains(name)) && verbs.iter().any(|verb| text.contains(verb))
        || text.contains("devcontainer up")
}

/// The offset of a command in `line` that plainly starts a container.
pub fn launch_in(line: &str) -> Option<usize> {
    ["docker run ", "podman run "]
        .iter()
        .find_map(|command| line.find(command))
}

/// Whether such a command is the first thing in `line`.
pub fn starts_launch(line: &str) -> bool {
    let before = launch_in(line).and_then(|at| line.get(..at));
    before
        .is_some_and(|before| matches!(before.trim().trim_start_matches('@'), "" | "exec" | "sudo"))
}

pub fn mentions_launch(text: &str) -> bool {
    launch_in(text).is_some()
}

/// A program of unknown name is known by the Compose file that it is given.
pub fn is_compose(program: &str, arguments: &[Value]) -> bool {
    let mut leading = arguments.iter().take(3);
    program.ends_with("-compose")
        || leading.any(|word| word.text == "compose")
        || !program.is_empty()
            && program.chars().all(|c| c == crate::source::UNKNOWN)
            && arguments
                .iter()
                .any(|word| word.text.ends_with(".yml") || word.text.ends_with(".yaml"))
}

pub fn call(run: &Invocation) -> Option<Call<'_>> {
    let is_unknown = !run.name.is_empty() && run.name.chars().all(|c| c == crate::source::UNKNOWN);
    let mut is_compose = matches!(run.name.as_str(), "docker-compose" | "podman-compose");
    if !is_unknown && !is_compose && !is_engine(&run.name) {
        return None;
    }
    let mut words = run.arguments.as_slice();
    loop {
        let (first, rest) = words.split_first()?;
        words = rest;
        let verb = match first.text.as_str() {
            option if option.starts_with('-') => {
                // Compose's own options may come without its name, after a variable.
                is_compose |= matches!(option, "-f" | "-p" | "--project-name" | "--profile");
                words = rest.get(usize::from(takes_value(option))..)?;
                continue;
            }
            "compose" => {
                is_compose = true;
                continue;
            }
            "container" | "image" | "buildx" => continue,
            _ if !first.is_known() => continue,
            verb @ ("run" | "exec") if is_compose => Verb::InService {
                starts: verb == "run",
            },
            _ if is_compose => return None,
            "run" | "create" if run.name != "buildah" => Verb::Run,
            "build" | "bud" => Verb::Build,
            "exec" => Verb::Exec,
            "network" => {
                let (action, rest) = rest.split_first()?;
                words = rest;
                match action.text.as_str() {
                    "create" => Verb::CreateNetwork,
                    "connect" => Verb::ConnectNetwork,
                    _ => return None,
                }
            }
            _ => return None,
        };
        // Many programs have a `run`, so one of unknown name needs an engine's options.
        let is_telling = |word: &Value| {
            matches!(
                word.text.as_str(),
                "--rm"
                    | "-it"
                    | "-v"
                    | "--volume"
                    | "--mount"
                    | "--name"
                    | "-t"
                    | "-u"
                    | "--internal"
            )
        };
        return (!is_unknown || words.iter().any(is_telling)).then_some(Call { verb, words });
    }
}

pub fn starts_services(run: &Invocation) -> bool {
    is_compose(&run.name, &run.arguments) && start_verb(&run.arguments).is_some()
}

/// The place of Compose's `up` or `run`. A profile or a project may have such a name too.
pub fn start_verb(words: &[Value]) -> Option<usize> {
    let before = std::iter::once("").chain(words.iter().map(|word| word.text.as_str()));
    before.zip(words).position(|(before, word)| {
        matches!(word.text.as_str(), "up" | "run")
            && !matches!(before, "--profile" | "-p" | "--project-name")
    })
}
