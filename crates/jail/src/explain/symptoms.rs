//! Finds the likely cause of a failure in what the command last printed, where the kernel refused
//! something and told nobody else. The words are the command's own, so they only choose among hints that
//! the plan or the host bears out.

use std::ffi::OsString;
use std::path::Path;

use fumehood_guard::{Event, NEEDS_NAMESPACES, Operation};
use fumehood_plan::environment::HostEnvironment;
use fumehood_plan::executable::{has_carriage_return, start_of};
use fumehood_plan::rules::git::Repository;
use fumehood_plan::{Plan, packages};
use fumehood_policy::{Backend, Denial, path_word, shell_word};
use rustix::fs::Access;

const MAX_OF_A_KIND: usize = 3;

fn has_any(line: &str, words: &[&str]) -> bool {
    words.iter().any(|word| line.contains(word))
}

/// `program` is the first word of the command.
pub fn find(plan: &Plan, printed: &str, program: &Path) -> Vec<Event> {
    let lower = printed.to_lowercase();
    let says = |subjects: &[&str], faults: &[&str]| {
        lower
            .lines()
            .any(|line| has_any(line, subjects) && has_any(line, faults))
    };
    let refused = [
        "not permitted",
        "denied",
        "failed",
        "could not",
        "no permission",
        "does not work",
        "cannot",
    ];
    let mut events = Vec::from_iter(hidden_files(plan, printed).take(MAX_OF_A_KIND));
    let was_stopped = says(&["ptrace", "could not trace"], &refused) || program.ends_with("py-spy");
    if was_stopped && !plan.policy.process.allow_ptrace {
        events.push(Event::Denied(of_ptrace()));
    }
    if says(&["bwrap:", "unshare", " namespace"], &refused) || says(&["no usable sandbox"], &[""]) {
        events.push(Event::Denied(of_namespaces()));
    }
    if says(
        &[
            "refused",
            "couldn't connect",
            "could not connect",
            "failed to connect",
        ],
        &[""],
    ) {
        events.extend(
            ports_in(&lower)
                .into_iter()
                .take(MAX_OF_A_KIND)
                .map(Event::HostPort),
        );
    }
    if plan.backend == Backend::Namespaces && says(&["ownership", "chown"], &["invalid argument"]) {
        let rule = "the sandbox has one user, and no file can be given to another";
        let fix = "--user root, with which chown succeeds and does nothing";
        events.push(Event::Denied(Denial::new("call", "chown", rule, fix)));
    }
    if plan.backend != Backend::Landlock {
        return events;
    }
    // Most programs try it and carry on, but Ruby's net/http does not.
    if complained_of(printed).any(|it| it == "/etc/resolv.conf") {
        let fix = "--read /etc/resolv.conf, which shows this host's name servers and domains";
        events.push(Event::Denied(Denial::new(
            "read",
            "/etc/resolv.conf",
            "no grant covers it",
            fix,
        )));
    }
    if says(&["/dev/shm/"], &["no such file"]) {
        let rule = "without namespaces, what is made in /dev/shm can be opened there only as shared memory";
        events.push(Event::Denied(Denial::new("read", "/dev/shm", rule, "have it use $TMPDIR; or --write /dev/shm, which shares that folder with the host's programs")));
    }
    if lower.contains("couldntreadcurrentdirectory") {
        let rule = "Bun lists every folder above the project, and those are the host's";
        let fix = format!("start the script with `npm run`; or {NEEDS_NAMESPACES}");
        events.push(Event::Denied(Denial::new("read", "/", rule, fix)));
    }
    events
}

/// The causes that take a look at the host, with more rights than the command had.
pub fn find_on_the_host(plan: &Plan, printed: &str, words: &[OsString]) -> Vec<Event> {
    let script = script_from_windows(plan, printed, words);
    let mut events = Vec::from_iter(script.map(Event::Denied));
    if printed.to_lowercase().contains("not a git repository") {
        events.extend(repository_above(plan).map(Event::Denied));
    }
    if printed.contains("Required package missing from disk") {
        let cache = HostEnvironment::read().in_home(packages::YARN_CACHE);
        events.extend(cache.map(|it| Event::Missing {
            operation: Operation::Read,
            path: it.into(),
        }));
    }
    if plan.backend == Backend::Landlock {
        events.extend(ungranted_files(plan, printed).take(MAX_OF_A_KIND));
        let of_pnpm = [
            "ERR_PNPM_UNEXPECTED_STORE",
            "ERR_PNPM_ABORTED_REMOVE_MODULES_DIR",
        ];
        let store = has_any(printed, &of_pnpm).then(|| pnpm_store(plan));
        events.extend(store.flatten().map(Event::Denied));
    }
    events
}

fn pnpm_store(plan: &Plan) -> Option<Denial> {
    let store = packages::pnpm_store(&HostEnvironment::read())?;
    store
        .canonicalize()
        .ok()
        .filter(|it| !plan.view.is_writable(it))?;
    let store = store.to_string_lossy();
    let rule = "without namespaces, the sandbox's own store cannot have this path";
    let fix = format!(
        "--write {}, which lets the command change the packages of your other projects",
        shell_word(&store)
    );
    Some(Denial::new("write", store, rule, fix))
}

pub fn could_not_fork(printed: &str) -> bool {
    let faults = [
        "annot fork",
        "an't fork",
        "an't start new thread",
        "fork: Resource temporarily",
        "fork: retry",
    ];
    // Git says that it "cannot fork to run" a filter whose program is missing.
    (printed.lines()).any(|line| has_any(line, &faults) && !line.contains("fork to run"))
}

pub fn of_ptrace() -> Denial {
    Denial::new("call", "ptrace", "the system call filter", "--allow-ptrace")
}

pub fn of_namespaces() -> Denial {
    let rule = "no sandbox or container can be made inside this one";
    let fix = "turn the program's own sandbox off, as with Chromium's --no-sandbox: this one confines it already";
    Denial::new("call", "unshare", rule, fix)
}

pub fn of_line_endings(script: &str) -> Denial {
    let rule = "its lines end in a carriage return, which the kernel and the shell take for a part of a word";
    let fix = format!(
        "give it Unix line endings: sed -i 's/\\r$//' {}",
        path_word(script)
    );
    Denial::new("execute", script, rule, fix)
}

/// A shell names the script before a colon. `env` names only the interpreter, so then any word of the
/// command or of its output may be the script.
fn script_from_windows(plan: &Plan, printed: &str, words: &[OsString]) -> Option<Denial> {
    let faults = [
        "not found",
        "bad interpreter",
        "\r: ",
        "\\r'",
        "llegal option",
        "invalid option",
        "yntax error",
    ];
    let lines = printed.split('\n').filter(|line| has_any(line, &faults));
    let is_of_env = |line: &str| line.contains("env: ") && has_any(line, &["\r", "\\r"]);
    let texts = (words.iter().filter_map(|it| it.to_str()))
        .chain(printed.lines().rev())
        .take(100);
    let texts = printed.split('\n').any(is_of_env).then_some(texts);
    let is_a_break = |it: char| it.is_whitespace() || ";&|()".contains(it);
    let guesses = texts
        .into_iter()
        .flatten()
        .flat_map(|text| [text].into_iter().chain(text.split(is_a_break)));
    let named = lines.flat_map(|line| line.split(": "));
    // A guess could as well be an image, which the fix would ruin.
    let mut names = (named.take(100).map(|it| (it, &b""[..])))
        .chain(guesses.take(100).map(|it| (it, &b"#!"[..])));
    names.find_map(|(name, start)| {
        let path = plan.directory.join(name);
        if let Some(copy) = plan.view.files.iter().find(|file| file.path == path) {
            let own_name = path.file_name()?.to_string_lossy();
            return (copy.contents.starts_with(start) && copy.contents.contains(&b'\r'))
                .then(|| of_line_endings(&own_name));
        }
        let real = path.canonicalize().ok().filter(|it| it.is_file())?;
        let is_readable = plan.view.is_granted(&real) && plan.rules.hides(&real).is_none();
        (is_readable && start_of(&real, 2).starts_with(start) && has_carriage_return(&real))
            .then(|| of_line_endings(name))
    })
}

/// The words of the lines that complain of a permission.
fn complained_of(printed: &str) -> impl Iterator<Item = &str> {
    let complains = |line: &&str| {
        has_any(
            &line.to_lowercase(),
            &["permission denied", "eacces", "accessdenied"],
        )
    };
    let is_in_a_name = |it: char| it.is_alphanumeric() || "._-/".contains(it);
    let complaints = printed.lines().filter(complains).take(20);
    let words = complaints.flat_map(move |line| line.split(move |it| !is_in_a_name(it)));
    words.filter(|word| !word.is_empty()).take(500)
}

/// With Landlock alone, the kernel refuses to read what no grant covers.
fn ungranted_files<'a>(plan: &'a Plan, printed: &'a str) -> impl Iterator<Item = Event> + 'a {
    let paths = complained_of(printed).map(Path::new);
    let paths = paths.filter(|it| it.is_absolute() && !it.starts_with("/proc"));
    let real = paths.filter_map(|it| it.canonicalize().ok());
    let readable =
        real.filter(|it| !plan.view.shows(it) && rustix::fs::access(it, Access::READ_OK).is_ok());
    // One file of these is of no use without the rest.
    let is_whole =
        |it: &&Path| it.ends_with(packages::YARN_CACHE) || it.join("pyvenv.cfg").exists();
    readable.map(move |path| Event::Missing {
        // .NET opens this in order to keep its locks there.
        operation: match path.ends_with(".dotnet/shm") {
            true => Operation::Write,
            false => Operation::Read,
        },
        path: path.ancestors().find(is_whole).unwrap_or(&path).into(),
    })
}

fn hidden_files<'a>(plan: &'a Plan, printed: &'a str) -> impl Iterator<Item = Event> + 'a {
    complained_of(printed).filter_map(|word| {
        let named = Path::new(word.trim_start_matches("./"));
        let mut hidden = plan.rules.hidden.iter();
        // The word may name a file in a hidden folder.
        let is_named = |path: &Path| {
            named
                .ancestors()
                .any(|it| it.file_name().is_some() && path.ends_with(it))
        };
        let (path, label) = hidden.find(|(path, _)| is_named(path) && !plan.rules.opens(path))?;
        Some(Event::Ruled {
            operation: Operation::Read,
            path: path.into(),
            label: *label,
            why: None,
        })
    })
}

/// Those that follow a name for loopback, as in `localhost:80`, `localhost port 80` or `('::1', 80)`.
fn ports_in(text: &str) -> Vec<u16> {
    let after = ["localhost", "127.0.0.1", "::1"]
        .into_iter()
        .flat_map(|host| text.split(host).skip(1));
    let port = |rest: &str| {
        let (gap, rest) = rest.split_at_checked(rest.find(|it: char| it.is_ascii_digit())?)?;
        let digits = rest.split(|it: char| !it.is_ascii_digit()).next()?;
        digits
            .parse()
            .ok()
            .filter(|_| gap.len() <= 10 && !gap.contains('\n'))
    };
    let mut ports = Vec::from_iter(after.filter_map(port));
    ports.sort_unstable();
    ports.dedup();
    ports
}

fn repository_above(plan: &Plan) -> Option<Denial> {
    let project = Some(&plan.rules.project).filter(|_| plan.policy.workspace.is_some())?;
    let top = project
        .ancestors()
        .find(|it| Repository::of_tree(it).is_some())?;
    let [top, start] =
        [Some(top).filter(|it| !plan.view.shows(it))?, project].map(|it| it.to_string_lossy());
    let fix = format!(
        "--workspace {} --cwd {}, which lets the command edit the whole repository",
        shell_word(&top),
        shell_word(&start)
    );
    Some(Denial::new(
        "read",
        format!("{top}/.git"),
        "the repository is above the workspace",
        fix,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_found_however_a_client_words_it() {
        for text in [
            "failed to connect to 127.0.0.1 port 5432 after 0 ms",
            "connect econnrefused ::1:5432",
            "dial tcp [::1]:5432: connect",
            "server at \"localhost\" (127.0.0.1), port 5432 failed",
            "host='localhost', port=5432): max retries",
        ] {
            assert!(ports_in(text).contains(&5432), "{text}");
        }
        assert_eq!(
            ports_in("localhost refused the connection 3 times"),
            [0u16; 0]
        );
    }
}
