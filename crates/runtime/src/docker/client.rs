//! Finds the `docker` command, or else `podman`. It runs outside the walls, so `PATH`, which often leads into a
//! project's own folders, is not asked.

use std::path::{Path, PathBuf};
use std::process::Command;

use fumehood_plan::executable::{SYSTEM_FOLDERS, find_in_system, is_executable};
use fumehood_plan::planted::Projects;
use fumehood_plan::refusal::Refusal;
use fumehood_plan::view::View;
use fumehood_policy::Policy;

const VARIABLE: &str = "FUMEHOOD_DOCKER";

pub fn path() -> PathBuf {
    let chosen = std::env::var_os(VARIABLE).map(PathBuf::from);
    let installed = || ["docker", "podman"].into_iter().find_map(find_in_system);
    chosen
        .or_else(installed)
        .unwrap_or("/usr/bin/docker".into())
}

pub fn command(program: &Path) -> Command {
    let mut command = Command::new(program);
    // It looks there for ssh and credential helpers.
    command.env("PATH", SYSTEM_FOLDERS);
    command
}

pub fn check(policy: &Policy, view: &View) -> Result<(), Refusal> {
    let path = path();
    let shown = path.display();
    let real =
        (path.is_absolute() && is_executable(&path)).then(|| Projects::of(policy).resolve(&path));
    match real {
        Some(Ok(Err(planted))) => Err(planted.refusal(format_args!("run {shown}"))),
        Some(Ok(Ok(real))) if view.is_writable(&real) || view.is_writable(&path) => {
            Err(Refusal::request(format!(
                "the command could replace {shown}, which runs outside the sandbox"
            ))
            .fix("drop the write grant that holds it"))
        }
        Some(Ok(Ok(_))) => Ok(()),
        _ => Err(Refusal::request(format!(
            "there is no `docker` command at {shown}, and PATH is not searched for one"
        ))
        .fix(format!(
            "install Docker, or Podman; set {VARIABLE} to its absolute path; or use --backend auto"
        ))),
    }
}
