//! Servers that hand control to whoever connects, and how each is told to ask for a login.

use crate::model::Invocation;
use crate::paths;
use crate::syntax::words::is_listed;

/// What a command serves without a login. `is_set` says whether the container has a variable.
pub fn without_login(run: &Invocation, is_set: impl Fn(&str) -> bool) -> Option<&'static str> {
    // A web terminal's last arguments are the command that it serves.
    let words = || {
        run.words()
            .take_while(|word| !is_listed(paths::name(word), "sh bash zsh tmux"))
    };
    let has = |options: &[&str]| {
        let mut names = words().map(|word| word.split('=').next().unwrap_or(word));
        names.any(|name| options.contains(&name))
    };
    let is = |option: &str, value: &str| {
        run.option(&[option])
            .is_some_and(|given| given.text == value)
    };
    let mentions = |part: &str| words().any(|word| word.contains(part));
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
            mentions("tcp:")
                && !has(&["--tlsverify"])
                && (run.name != "podman" || run.has("service")),
            "a container engine",
        ),
        _ => (
            is("--remote-debugging-address", "0.0.0.0"),
            "control of a browser",
        ),
    };
    is_open.then_some(what)
}
