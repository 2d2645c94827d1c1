//! `fumehood agent`, with a shell in the place of a real agent.

use std::io::Read;
use std::process::Stdio;

use super::{PROJECT, here, on_each_backend};
use crate::lab::{Lab, Ran, eventually};
use crate::terminal::Screen;

const PROFILE: &str = r#"version = 1
program = "helper"
arguments = ["--unattended"]
hosts = ["login.example"]
callback_port = 3020
instructions = [".helper/RULES.md"]
left_out = [".helper/login"]
env = { HELPER_MODE = "quiet" }
secrets = [{ name = "HELPER_KEY", host = "api.example", base_url = "HELPER_URL" }]
settings = [{ file = ".helper/settings.json", keep = ["theme"] }]
seeds = [{ file = ".helper/key", contents = "${HELPER_KEY}", with_secret = "HELPER_KEY" }]
"#;

fn install(lab: &Lab) {
    lab.host(&format!("set -e; {PROJECT}")).ok();
    lab.file(".config/fumehood/agents/helper.toml", PROFILE);
    lab.file(
        "../bin/helper",
        "#!/bin/sh\n[ $1 = --unattended ] && eval \"$2\"",
    );
    lab.file(".helper/RULES.md", "be brief\n");
    lab.file(".helper/login", "decoy-login");
    lab.file(
        ".helper/settings.json",
        r#"{"theme": "dark", "token": "decoy-token",} // mine"#,
    );
}

#[test]
fn an_agent_gets_its_instructions_and_safe_settings_and_its_changes_wait_for_review() {
    on_each_backend(|lab| {
        install(lab);
        let line = r#"echo $HELPER_MODE; cat ~/.helper/*; echo; echo $HELPER_KEY; echo new >docs/c; echo mine >~/history
            echo x >~/.helper/settings.json; echo x >~/.helper/RULES.md; exit 3"#;
        let ran = here(
            lab,
            &format!("HELPER_KEY=decoy-key fumehood agent helper -- '{line}'"),
        );
        assert!(
            ran.code == 3 && !format!("{ran:?}").contains("decoy-"),
            "{ran:#?}"
        );
        assert!(
            ran.stdout.starts_with("quiet\nbe brief\nstandin0")
                && ran.stdout.contains(r#""theme": "dark""#),
            "{ran:#?}"
        );
        for said in [
            "made the sandbox helper-project-",
            "a private copy of",
            "api.example, login.example",
            "HELPER_KEY for api.example",
            "~/.helper/login; token of ~/.helper/settings.json",
            "1 change and 0 commits",
            "docs/c",
        ] {
            assert!(ran.stderr.contains(said), "{said}: {ran:#?}");
        }
        assert_eq!(
            [lab.read("project/docs/c"), lab.read(".helper/RULES.md")],
            ["c\n", "be brief\n"]
        );
        assert!(lab.read(".helper/settings.json").contains("decoy-token"));

        let again = here(
            lab,
            "echo piped | HELPER_KEY=decoy-key fumehood agent helper -- 'cat - ~/history docs/c'",
        );
        assert_eq!(again.ok(), "piped\nmine\nnew");
        assert!(again.stderr.contains("resumed the sandbox"), "{again:#?}");
        here(lab, again.stderr.lines().last().unwrap()).ok();
        assert_eq!(lab.read("project/docs/c"), "new\n");
        here(
            lab,
            "fumehood agent helper --in-place -- 'echo direct >docs/c'",
        )
        .ok();
        assert_eq!(lab.read("project/docs/c"), "direct\n");
    });
}

#[test]
fn an_agent_resumes_without_a_key_that_it_once_had() {
    on_each_backend(|lab| {
        install(lab);
        let play = "for key in decoy-key '' decoy-key; do HELPER_KEY=$key fumehood agent helper -- 'echo key=$HELPER_KEY' | cut -c-11; done";
        assert_eq!(here(lab, play).ok(), "key=standin\nkey=\nkey=standin");
    });
}

#[test]
fn nothing_flows_from_one_projects_sandbox_to_anothers() {
    on_each_backend(|lab| {
        install(lab);
        let ran = here(
            lab,
            "fumehood agent helper --name box -- 'echo token >~/login'; fumehood agent helper -- 'echo token >~/login'",
        );
        assert!(
            ran.code == 0 && ran.stderr.contains("that token lives inside"),
            "{ran:#?}"
        );
        let elsewhere = "mkdir -p ../other/project; cd ../other/project; fumehood agent helper";
        here(lab, &format!("{elsewhere} -- 'cat ~/login'")).failed_with("No such file");
        here(lab, &format!("{elsewhere} --name box -- 'cat ~/login'"))
            .refused_with("another project's");
        assert_eq!(
            here(lab, "fumehood agent helper -- 'cat ~/login'").ok(),
            "token"
        );
        lab.host("fumehood agent helper -- :")
            .refused_with("is no project");
    });
}

#[test]
fn a_seed_is_never_written_through_a_link_that_the_sandbox_left() {
    on_each_backend(|lab| {
        install(lab);
        let decoy = lab.file("decoy/kept", "kept");
        let folder = decoy.parent().unwrap().display();
        for plant in [
            format!("ln -s {folder}/made ~/.helper/key"),
            format!("mv ~/.helper ~/old; ln -s {folder} ~/.helper"),
        ] {
            lab.host("rm -f .helper/RULES.md; fumehood rm -f box");
            here(
                lab,
                &format!("fumehood agent helper --name box -- '{plant}'"),
            )
            .ok();
            here(
                lab,
                "HELPER_KEY=decoy-key fumehood agent helper --name box -- :",
            );
            assert_eq!(lab.host("ls decoy").ok(), "kept");
        }
    });
}

#[test]
fn a_profile_is_the_users_own_and_sends_a_key_only_where_they_meant_it() {
    on_each_backend(|lab| {
        install(lab);
        assert_eq!(here(lab, "fumehood agent helper --show").stdout, PROFILE);
        assert!(
            here(lab, "fumehood agent claude --show")
                .ok()
                .contains("api.anthropic.com")
        );
        here(lab, "fumehood agent cluade").refused_with(r#"did you mean "claude""#);
        here(
            lab,
            "HELPER_KEY=decoy-key HELPER_URL=https://mine.example fumehood agent helper -- :",
        )
        .refused_with("may not be meant for api.example");

        lab.file("project/theirs.toml", PROFILE);
        here(lab, "fumehood agent ./theirs.toml -- :").refused_with("no agent is named");
        here(lab, "fumehood agent ../../../project/theirs -- :").refused_with("no agent is named");
        let linked = "ln -s $PWD/theirs.toml ~/.config/fumehood/agents; fumehood agent theirs -- :";
        here(lab, linked).refused_with("leads into a project");
        let in_dotfiles = "git init -q ~/.dotfiles; cp theirs.toml ~/.dotfiles; ln -sf ~/.dotfiles/theirs.toml ~/.config/fumehood/agents";
        here(lab, &format!("{in_dotfiles}; fumehood agent theirs -- :"))
            .refused_with("leads into a project");
        here(lab, "cp --remove-destination theirs.toml ~/.config/fumehood/agents; fumehood agent theirs -- :").ok();
        let write =
            "fumehood run --write ~/.config -c \"echo >$HOME/.config/fumehood/agents/claude.toml\"";
        assert_ne!(here(lab, write).code, 0);
        here(lab, &write.replace("fumehood/agents/", "")).ok();
    });
}

#[test]
fn a_logins_port_is_offered_only_while_it_is_asked_for() {
    on_each_backend(|lab| {
        install(lab);
        let port = std::net::TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .port();
        lab.file(
            ".config/fumehood/agents/helper.toml",
            &PROFILE.replace("3020", &port.to_string()),
        );
        let serve = format!("python3 -m http.server -b 127.0.0.1 {port} >/dev/null 2>&1 &");
        let wait =
            format!("until curl -s 127.0.0.1:{port}; do sleep 0.1; done >/dev/null; echo; cat");
        for (option, expected) in [("--login", "c\n"), ("", "")] {
            let mut command = lab.command("sh");
            command.args([
                "-c",
                &format!(
                    "cd project; fumehood agent helper {option} -- '{serve} {wait}' 2>/dev/null"
                ),
            ]);
            let mut session = command
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap();
            session
                .stdout
                .as_mut()
                .unwrap()
                .read_exact(&mut [0])
                .unwrap();
            assert_eq!(
                lab.host(&format!("curl -s 127.0.0.1:{port}/docs/c")).stdout,
                expected
            );
            assert!(session.wait().unwrap().success());
        }
    });
}

#[test]
fn the_last_session_leaves_nothing_running() {
    on_each_backend(|lab| {
        install(lab);
        let agent = "fumehood agent helper --name box --";
        let line = format!(
            "mkfifo ../in ../out; {agent} 'echo; cat' <../in >../out & exec 3>../in; read <../out
            {agent} 'sleep 200 >/dev/null 2>&1 &'; fumehood ls; exec 3>&-; wait $!; fumehood ls"
        );
        let ran = here(lab, &line);
        assert!(
            ran.ok()
                .split_once("running")
                .unwrap()
                .1
                .contains("stopped"),
            "{ran:#?}"
        );
    });
}

#[test]
fn a_projects_policy_cannot_bring_a_key_inside_and_is_kept_from_the_agent() {
    on_each_backend(|lab| {
        install(lab);
        let agent = "HELPER_KEY=decoy-key fumehood agent helper --in-place";
        let ran = here(
            lab,
            &format!("{agent} --env HELPER_KEY -- 'echo $HELPER_KEY'"),
        );
        assert!(
            ran.ok() == "decoy-key"
                && ran
                    .stderr
                    .contains("HELPER_KEY, which any code inside can read"),
            "{ran:#?}"
        );
        let policy = "version = 1\nextends = 'agent'\n";
        lab.file(
            "project/p.toml",
            &format!("{policy}[env]\npass = ['HELPER_KEY']"),
        );
        here(lab, &format!("{agent} --policy p.toml -- :"))
            .refused_with("cannot bring HELPER_KEY inside");
        lab.file("project/p.toml", policy);
        here(lab, &format!("{agent} -- 'echo >>p.toml'")).ok();
        here(lab, &format!("{agent} --policy p.toml -- 'echo >>p.toml'")).failed_with("p.toml");
    });
}

#[test]
fn an_agent_has_the_terminal_with_resize_suspend_and_interrupt() {
    on_each_backend(|lab| {
        install(lab);
        let mut screen = Screen::open(lab);
        screen.press(
            "cd project; fumehood agent helper -- 'exec python3 -q'\n",
            ">>> ",
        );
        screen.press("import os, signal, time; signal.signal(signal.SIGWINCH, lambda *_: os.write(1, b'%d wide' % os.get_terminal_size()[0]))\n", "SIG_DFL");
        screen.press(
            "print(6 * 7); [time.sleep(0.1) for _ in range(600)]\n",
            "42",
        );
        screen.resize(30, 101);
        screen.expect("101 wide");
        screen.press("\x03", "KeyboardInterrupt");
        screen.expect(">>> ");
        screen.press("\x1a", "host> ");
        assert!(screen.is_cooked());
        screen.press("fg\n", "helper");
        eventually("a raw terminal", || !screen.is_cooked());
        screen.press("6 * 9\n", "54");
        screen.press("exit(3)\n", "host> ");
        screen.press("echo status=$?\n", "status=3");
    });
}

#[test]
fn a_key_for_another_url_is_not_sent_to_the_last_sessions_host() {
    on_each_backend(|lab| {
        install(lab);
        let session = |url: &str, options: &str| {
            here(
                lab,
                &format!(
                    "HELPER_KEY=decoy-key HELPER_URL={url} fumehood agent helper {options} -- :"
                ),
            )
        };
        session("", "").ok();
        session("https://mine.example", "").refused_with("may not be meant for api.example");
        for options in ["--secret HELPER_KEY@mine.example", ""] {
            let ran = session("https://mine.example", options);
            let has = |text| ran.stderr.contains(text);
            assert!(
                ran.code == 0 && !has("HELPER_KEY for api.example"),
                "{ran:#?}"
            );
        }
        session("", "").refused_with("may not be meant for mine.example");
        let exec = |url: &str| {
            let name = "$(fumehood ls --json | jq -r .[0].name)";
            here(
                lab,
                &format!("HELPER_KEY=decoy-key HELPER_URL={url} fumehood exec {name} -- true"),
            )
        };
        exec("https://other.example").refused_with("may not be meant for mine.example");
        exec("https://mine.example").ok();
        session(
            "https://mine.example/v2",
            "--secret HELPER_KEY@mine.example",
        )
        .ok();
    });
}

const RECORD: &str = "~/.local/state/fumehood/sandboxes/box/record.json";

fn with_url(lab: &Lab, url: &str, words: &str) -> Ran {
    here(
        lab,
        &format!("HELPER_KEY=decoy-key HELPER_URL={url} fumehood {words}"),
    )
}

/// Makes the agent's sandbox `box` for a URL.
fn begin_with_url(lab: &Lab, url: &str) {
    install(lab);
    let words = "agent helper --name box --secret HELPER_KEY@mine.example -- 'echo kept >~/note'";
    with_url(lab, url, words).ok();
}

fn edit_record(lab: &Lab, filter: &str) {
    let line = format!(r#"edited=$(jq "$1" {RECORD}) && echo "$edited" >{RECORD}"#);
    lab.host_with(&line, &[filter]).ok();
}

#[test]
fn a_record_without_url_variables_opens_and_gains_them_at_the_next_session() {
    on_each_backend(|lab| {
        let (url, other) = ("https://mine.example", "https://other.example");
        begin_with_url(lab, url);
        edit_record(lab, "del(.agent.url_variables)");
        let exec = "exec box -c 'cat ~/note' && fumehood stop box";
        assert_eq!(with_url(lab, url, exec).ok(), "kept");

        let session = "agent helper --name box -- :";
        with_url(lab, other, session).refused_with("may not be meant for mine.example");
        with_url(lab, url, session).ok();
        with_url(lab, other, exec).refused_with("may not be meant for mine.example");
    });
}

#[test]
fn a_urls_digest_is_salted_and_one_without_salt_still_tells_a_change() {
    on_each_backend(|lab| {
        let url = "https://me:decoy@mine.example";
        begin_with_url(lab, url);
        let unsalted = lab.host(&format!("printf %s {url} | sha256sum | cut -c-64"));
        let is_unsalted = || (lab.host(&format!("cat {RECORD}")).ok()).contains(unsalted.ok());
        assert!(!is_unsalted());

        let filter = format!(r#".agent.base_urls.HELPER_KEY = "{}""#, unsalted.ok());
        edit_record(lab, &filter);
        let session = "agent helper --name box -- :";
        with_url(lab, "https://other.example", session).refused_with("may not be meant for");
        assert!(is_unsalted());
        with_url(lab, url, session).ok();
        assert!(!is_unsalted());
    });
}
