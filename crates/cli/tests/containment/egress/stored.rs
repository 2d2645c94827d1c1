//! The network of a sandbox that lasts: its secrets, and rules that are added from outside.

use super::api::{API, SECRET, User, as_a_user};
use crate::lab::Ran;
use crate::landlock::{either, without_namespaces};
use crate::stored::Tidy;

fn on_each_backend(test: impl Fn(&User) + Sync) {
    let run = || {
        as_a_user(|user| {
            let _tidy = Tidy(user.lab);
            user.lab.host("mkdir project").ok();
            test(user);
        });
    };
    run();
    without_namespaces(run);
}

/// Runs a line in the project, where `x` runs `inside` in the sandbox `box`.
fn here(user: &User, line: &str, inside: &str) -> Ran {
    let start = r#"set -e; cd project; line=$1; x() { fumehood exec box -c "$line"; };"#;
    user.host(&format!("{start} {line}"), inside)
}

#[test]
fn a_stopped_sandbox_asks_for_its_secret_again_and_has_stored_nothing_of_it() {
    on_each_backend(|user| {
        let ask = format!(r#"curl -sS -u "a:$KEY" {API}"#);
        let ran = here(
            user,
            &format!("fumehood create box --review {SECRET}; x; unset KEY; x; fumehood stop box"),
            &ask,
        );
        assert_eq!(ran.ok(), "welcome in 2.0\nwelcome in 2.0");
        here(user, "unset KEY; fumehood diff box; x", &ask).refused_with("KEY is not set");
        assert_eq!(here(user, "x", &ask).ok(), "welcome in 2.0");
        let search = |text: &str| {
            user.lab
                .host(&format!("grep -rlsF -D skip {text} .local"))
                .stdout
        };
        assert_ne!(search("KEY@api.site.test"), "");
        assert_eq!(search(&user.key), "");
    });
}

#[test]
fn allow_widens_a_running_sandbox_by_the_command_that_a_denial_prints() {
    on_each_backend(|user| {
        let line = "curl -sS https://www.site.test && kill -0 $(cat ~/pid)";
        let denied = here(
            user,
            "fumehood create box; fumehood exec box -c 'sleep 200 >/dev/null 2>&1 & echo $! >~/pid'; x",
            line,
        );
        denied.failed_with("fumehood allow box www.site.test");
        let fix = denied
            .stderr
            .lines()
            .find_map(|it| it.strip_prefix("  fix:  "))
            .unwrap();
        assert_eq!(here(user, &format!("{fix}; x"), line).ok(), "page");
        let log = user
            .lab
            .read(".local/state/fumehood/sandboxes/box/allowed.jsonl");
        assert!(log.contains(r#""hosts":["www.site.test"]"#), "{log}");

        let line = "curl -sS https://www.site.test https://other.test";
        let restarted = here(user, "fumehood stop box; x", line);
        restarted.failed_with("fumehood allow box other.test");
        assert_eq!(restarted.stdout, "page\n");
        let socks = "export HTTPS_PROXY=socks5://localhost:1; fumehood create socks";
        here(user, socks, "").ok();
        here(user, "fumehood allow socks www.site.test", "").failed_with("from its next start");
        let far = "HTTPS_PROXY=http://worker:hunter2@203.0.113.80:3128 fumehood create far; fumehood allow far far.site.test";
        assert_eq!(
            here(
                user,
                &format!("{far}; fumehood exec far -- curl -sS https://far.site.test"),
                ""
            )
            .ok(),
            "page"
        );
    });
}

#[test]
fn nothing_inside_can_ask_to_be_widened() {
    on_each_backend(|user| {
        let home = user.lab.home.display();
        // With namespaces, even a grant above the store does not show it.
        let grant = either("..", ".");
        let create = format!(
            "cp $(command -v plain-fumehood || command -v fumehood) inner; fumehood create box --read {grant}; x"
        );
        let ask = format!(
            "HOME={home} XDG_STATE_HOME={home}/.local/state {home}/project/inner allow box www.site.test"
        );
        let ran = here(
            user,
            &create,
            &format!("{ask}; curl -sS https://www.site.test"),
        );
        ran.failed_with("fumehood allow box www.site.test");
        assert_eq!(
            here(user, &format!("{ask}; x"), "curl -sS https://www.site.test").ok(),
            "page"
        );
    });
}
