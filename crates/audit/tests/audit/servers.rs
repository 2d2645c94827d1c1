//! Servers that ask for no login.

use crate::project::Project;

fn reported(command: &str) -> usize {
    let dockerfile = format!("FROM node:99\nCMD {command}\n");
    let compose = "services:\n  box:\n    build: .\n";
    let report = Project::new(&[("Dockerfile", &dockerfile), ("compose.yaml", compose)]).json();
    report.of("unauthenticated-service").len()
}

#[test]
fn the_options_of_a_terminals_command_are_not_the_terminals() {
    assert_eq!(reported("ttyd -W bash -c 'curl localhost'"), 1);
    assert_eq!(reported("ttyd -W -c me:word bash"), 0);
    assert_eq!(reported("ttyd -i 127.0.0.1 bash"), 0);
}

#[test]
fn a_client_of_an_engine_serves_nothing() {
    assert_eq!(reported("podman run -e TARGET=tcp://db:1 app"), 0);
    assert_eq!(reported("podman system service tcp://0.0.0.0:2375"), 1);
}
