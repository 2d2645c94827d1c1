//! Secrets that stay out without stopping the program.

use super::{REPOSITORY, here};
use crate::landlock::on_each_backend;

#[test]
fn a_masked_file_opens_and_shows_nothing_by_any_route() {
    on_each_backend(|lab| {
        let line = r#"mkdir keys; echo TOKEN=decoy | tee .env keys/a >/dev/null; ln .env hard; ln -s .env soft; echo plain >a
            read_all='cat .env keys/a hard soft /dev/stdin <.env && cp -r . ~/copy && tar c . | tar x -C ~/copy && cat ~/copy/.env ~/copy/a'
            w --mask .env --mask keys -c "$read_all" | tr -d '\n'; echo; w --mask @secrets -c 'wc -c <.env'
            w --hide '!.env' -c "$read_all" | grep -c decoy"#;
        let ran = here(lab, line);
        assert_eq!((ran.ok(), ran.stderr.as_str()), ("plain\n12\n6", ""));
    });
}

#[test]
fn a_mask_is_never_written_over_the_real_file() {
    on_each_backend(|lab| {
        let attempts = "cp .env blank; cp blank .env; mv blank .env; cat .env >.env; truncate -s 0 .env; sed -i d .env; rm .env
            (echo a >/proc/self/fd/3; chmod 600 /proc/self/fd/3) 3<.env; cp -r sub sub2; mv sub old; mv sub2 sub; cp -r sub2/. sub
            git add -A; git add -f .env; git add --renormalize .; git commit -qam inside; :";
        let line = format!(
            r#"{REPOSITORY}; mkdir sub; echo TOKEN=decoy | tee .env sub/tracked >/dev/null; touch -d '1 hour ago' sub/tracked; git add sub; git commit -qm first
            check() {{ cat .env sub/tracked; git show HEAD:sub/tracked; git ls-files .env; }}
            mkdir -p ~/.config; w --read ~/.config --mask .env --mask tracked -c '{attempts}' >/dev/null 2>&1; check
            trap 'fumehood rm -f box' EXIT; git add -A . ':!.env'; fumehood create box --review --mask .env --mask tracked >/dev/null 2>&1
            fumehood exec box -c '{attempts}' >/dev/null 2>&1; fumehood apply box --force >/dev/null 2>&1 || :; cat .env sub/tracked
            w --hide '!.env' -c 'echo twin >.env'; cat .env"#
        );
        assert_eq!(here(lab, &line).ok(), "TOKEN=decoy\n".repeat(5) + "twin");
    });
}

#[test]
fn what_is_harmless_is_spared_and_what_is_doubtful_is_not() {
    on_each_backend(|lab| {
        let (spared, hidden) = (
            [
                (".npmrc", "save-exact=true"),
                ("gym.env/grid.py", "import os"),
            ],
            [
                ("a/.npmrc", "_authToken=decoy"),
                ("b/.env/production", "decoy"),
                (".ssh/notes.txt", "decoy"),
            ],
        );
        let mut names = String::new();
        for (name, text) in spared.iter().chain(&hidden) {
            lab.file(&format!("project/{name}"), &format!("{text}\n"));
            names += &format!(" {name}");
        }
        let ran = here(lab, &format!("w -c 'cat {names} 2>/dev/null || :'"));
        assert_eq!(ran.ok(), "save-exact=true\nimport os");
        let append = "-c 'echo script-shell=./a >>.npmrc'";
        here(lab, &format!("w {append}")).failed_with("a package manager would obey it");
        here(lab, &format!("w --protect '!.npmrc' {append}")).ok();
    });
}

#[test]
fn npm_does_not_go_without_its_settings_in_silence() {
    on_each_backend(|lab| {
        let start = r"echo unknown=a >.npmrc; printf '#!/bin/sh\ncat .npmrc 2>/dev/null || :' >npm; chmod +x npm";
        let hidden = here(lab, &format!("{start}; w -- ./npm"));
        let (_, fix) = hidden.stderr.split_once("credential, add ").unwrap();
        let shown = here(lab, &format!("w {} -- ./npm", fix.trim()));
        assert_eq!(
            (hidden.ok(), shown.ok(), &*shown.stderr),
            ("", "unknown=a", "")
        );
        here(
            lab,
            &format!("w {} -c 'echo script-shell=./a >>.npmrc'", fix.trim()),
        )
        .failed_with("denied write");
        assert_eq!(here(lab, "w -- true").stderr, "");
    });
}

#[test]
fn the_default_set_can_be_named_under_any_preset() {
    on_each_backend(|lab| {
        let line = r#"echo decoy >.env; echo example >.env.example; r() { fumehood run --read . "$@" -c 'cat .env* 2>/dev/null | xargs'; }
            r; r --hide @secrets; r --policy strict --hide @secrets; r --hide @secrets --hide '!.env'; r --policy agent --hide '!@secrets'
            printf 'version = 1\n[files]\nhide = ["@secrets"]\n' >../p.toml; r --policy ../p.toml"#;
        let both = "decoy example";
        assert_eq!(
            here(lab, line).ok(),
            [both, "example", "example", both, both, "example"].join("\n")
        );
    });
}

#[test]
fn a_watch_on_a_hidden_file_succeeds_and_never_fires() {
    const WATCH: &str = r#"import ctypes, os, struct, sys
libc = ctypes.CDLL(None); queue = libc.inotify_init1(os.O_NONBLOCK)
names = {libc.inotify_add_watch(queue, it.encode(), 2): it for it in (".env", "a")}
print(min(names) > 0, flush=True); sys.stdin.readline()
print(*sorted({names[it[0]] for it in struct.iter_unpack("4I", os.read(queue, 4096))}))"#;
    on_each_backend(|lab| {
        lab.file("project/watch.py", WATCH);
        let seen = |by| {
            let line = format!(
                r#"echo KEY=decoy | tee .env >a; coproc {{ {by} python3 watch.py; }}; exec 7<&$COPROC 8>&${{COPROC[1]}}
                read -u 7; echo $REPLY; echo | tee -a .env >>a; echo >&8; cat <&7"#
            );
            here(lab, &line).ok().to_owned()
        };
        assert_eq!(["w --", ""].map(seen), ["True\na", "True\n.env a"]);
    });
}
