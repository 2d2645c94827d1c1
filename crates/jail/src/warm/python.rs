//! How a Python is made a template, and what it is asked.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use fumehood_plan::executable::find_executable;
use fumehood_plan::paths::trace;
use fumehood_plan::planted::Projects;
use fumehood_plan::refusal::Refusal;
use fumehood_plan::view::NewFile;
use fumehood_plan::{Plan, environment};
use fumehood_policy::Backend;

/// What each job's Python runs first. A cold one imports it as `sitecustomize`.
pub const JOB_START: &str = include_str!("job_start.py");
/// Asks for a fork in the pid namespace that comes after its socket.
pub const ENTER: &[u8] = b"e";
/// Asks for a fork whose parent makes a list of calls before it, and one after.
pub const BEGET: &[u8] = b"b";

pub fn check(plan: &Plan) -> Result<(), Refusal> {
    let obstacle = if plan.view.has_writable_grant() {
        "a job could leave code in a write grant for the template to import"
    } else if plan.network.intercepted().next().is_some() {
        "each job has a certificate authority of its own, which the template's imports would not know"
    } else if plan.profile.is_some() {
        "a seccomp profile binds a program from its start"
    } else if plan.backend == Backend::Namespaces && plan.traps.any() {
        // Landlock lets the guard read the memory of init's own descendants, and of no other process.
        "the guard, which this policy needs, can serve only what init starts itself"
    } else if plan.backend == Backend::Landlock
        && (!plan.is_self_contained() || plan.traps.explains)
    {
        "no guard would apply the policy's patterns to the template's imports, or explain them"
    } else {
        return Ok(());
    };
    Err(Refusal::request(obstacle))
}

/// On the host a template has no guard, and so has the network. That is too much for code that an earlier
/// run could have left, unless the operator vouches for it by preloading from it.
pub fn check_origin(plan: &Plan, preload: &[String]) -> Result<(), Refusal> {
    let (projects, python) = (Projects::of(&plan.policy), executable(plan));
    let libraries =
        std::env::split_paths(value_of(plan, "PYTHONPATH")).filter(|it| it.is_absolute());
    let places = libraries
        .map(|folder| folder.join("site.py"))
        .chain([python]);
    let mut places =
        places.flat_map(|path| [trace(&path).map_or(path.clone(), |(real, _)| real), path]);
    match places.find(|path| preload.is_empty() && projects.hold_a_program(path)) {
        Some(path) => Err(Refusal::request(format!(
            "{} is in a project or a virtual environment, which a sandbox could have written; --preload trusts it",
            path.parent().unwrap_or(&path).display()
        ))),
        None => Ok(()),
    }
}

fn variables(plan: &Plan) -> impl Iterator<Item = (&OsStr, &OsStr)> {
    plan.environment.iter().map(|it| environment::split(it))
}

fn value_of<'a>(plan: &'a Plan, wanted: &str) -> &'a OsStr {
    let found = variables(plan).find(|(name, _)| *name == wanted);
    found.unwrap_or_default().1
}

fn executable(plan: &Plan) -> PathBuf {
    let name = plan.words.first().cloned().unwrap_or_default();
    let search_path = Vec::from_iter(std::env::split_paths(value_of(plan, "PATH")));
    find_executable(&name, &search_path).unwrap_or_else(|| name.into())
}

fn folder(plan: &Plan) -> PathBuf {
    plan.view.scratch.join("template")
}

pub fn files(plan: &Plan, preload: &[String]) -> [NewFile; 3] {
    [
        NewFile::new(folder(plan).join("job_start.py"), JOB_START),
        NewFile::new(
            folder(plan).join("sitecustomize.py"),
            include_str!("template.py"),
        ),
        NewFile::new(folder(plan).join("preload"), preload.join("\n")),
    ]
}

/// The very command line of a cold job. The template takes over while `site` is imported, and a
/// fork returns from there to an interpreter that is about to run the script.
pub fn interpreter(plan: &Plan) -> Command {
    let (variables, value_of) = (|| variables(plan), |name| value_of(plan, name));
    let name = plan.words.first().cloned().unwrap_or_default();
    let mut command = Command::new(executable(plan));
    command.arg0(name).args(plan.words.iter().skip(1));
    command.env_clear().envs(variables());
    let mut search_path = OsString::from(folder(plan));
    if !value_of("PYTHONPATH").is_empty() {
        search_path.extend([OsStr::new(":"), value_of("PYTHONPATH")]);
    }
    command.env("PYTHONPATH", search_path);
    command
}
