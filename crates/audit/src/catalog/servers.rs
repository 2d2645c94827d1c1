//! Servers that hand control to whoever connects, and how each is told to ask for a login.

use crate::model::Invocation;

/// What a command serves without a login. `is_set` says whether the container has a variable.
pub fn without_login(run: &Invocation, is_set: impl Fn(&str) -> bool) -> Option<&'static str> {
    let has = |options: &[&str]| {
        let mut names = run
            .words()
            .map(|word| word.split('=').next().unwrap_or(word));
        names.any(|name| options.contains(&name))
    };
    let is = |option: &str, value: &str| {
        run.option(&[option])
            .is_some_and(|given| given.text == value)
    };
    let mentions = |part: &str| run.words().any(|word| word.contains(part));
    // A word that is only known at run time may be the option that asks for a login.
    let is_whole = run
        .arguments
        .iter()
        .all(|word| word.text.chars().any(|c| c.is_ascii()));
    if has(&["--version", "--help"]) || mentions("127.0.0.1") || mentions("localhost") {
        return None;
    }
    let (is_open, what) = match run.name.as_str() {
        "ttyd" | "gotty" => (
            is_whole && !has(&["-c", "--credential", "-H", "--auth-header"]),
            "a terminal",
        ),
        "code-server" => (is("--auth", "none"), "an editor and its terminal"),
        "openvscode-server" | "code" => (
            has(&["--without-connection-token"]),
            "an editor and its terminal",
        ),
        "jupyter" | "jupyter-lab" | "jupyter-notebook" => (
            run.words().any(|word| word.ends_with(".token=")),
            "a notebook",
        ),
        "x11vnc" => (
            is_whole && !has(&["-rfbauth", "-passwd", "-passwdfile", "-usepw"]),
            "a desktop",
        ),
        "Xvnc" | "Xtigervnc" | "vncserver" | "tigervncserver" => {
            (is("-SecurityTypes", "None"), "a desktop")
        }
        "opencode" => (
            (run.has("serve") || run.has("web"))
                && mentions("0.0.0.0")
                && !is_set("OPENCODE_SERVER_PASSWORD"),
            "an agent",
        ),
        "dockerd" | "dockerd-entrypoint.sh" | "podman" => (
            mentions("tcp:") && !has(&["--tlsverify", "--url"]),
            "a container engine",
        ),
        _ => (
            is("--remote-debugging-address", "0.0.0.0"),
            "control of a browser",
        ),
    };
    is_open.then_some(what)
}
