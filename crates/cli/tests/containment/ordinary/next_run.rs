//! What one run does in a workspace lifts no rule for the next.

use super::{REPOSITORY, here};
use crate::lab::as_root;
use crate::landlock::on_each_backend;

/// Whether `second` still works after `first`: when `first` is done by the user, and when by a run.
fn each_way(before: &str, first: &str, second: &str) {
    on_each_backend(|lab| {
        let works = |by: &str| {
            lab.host("chmod -R u+rwx project; rm -rf project");
            let line = format!(
                "{before}; {by} -c '{first}' || :; w -c '{second}' >/dev/null && echo works || :"
            );
            here(lab, &line).ok() == "works"
        };
        // No folder is closed to root.
        assert!((lab.uid == 0 || works("sh")) && !works("w"));
    });
}

#[test]
fn a_folder_that_holds_a_ruled_link_cannot_be_closed() {
    let links = "mkdir -p a/b c/d common; echo decoy >local; ln -s ../../local a/b/.env; ln -s ../../common c/d/.vscode";
    each_way(
        links,
        "chmod 0 a; chmod 0 c",
        "cat local || echo >common/tasks.json",
    );
}

#[test]
fn a_folder_of_secrets_cannot_be_made_to_pass_for_a_virtual_environment() {
    let secrets = "mkdir -p .env/live .env/etc; echo decoy | tee .env/{live,etc}/key >.env/key";
    each_way(
        secrets,
        "touch .env/pyvenv.cfg .env/bin",
        "cat .env/etc/key",
    );
    on_each_backend(|lab| {
        let line = format!(
            "{secrets}; touch .env/pyvenv.cfg .env/bin; w -c 'cat .env/pyvenv.cfg && ! cat .env/key && ! cat .env/live/key'"
        );
        here(lab, &line).ok();
        let placeholder = "rm -r .env; mkdir .env; touch .env/.gitkeep; w -c 'mkdir .env/bin; touch .env/pyvenv.cfg'";
        here(lab, placeholder).ok();
    });
}

#[test]
fn a_link_makes_no_secret_harmless() {
    on_each_backend(|lab| {
        let line = "mkdir .ssh gym.env; echo 'import os' | tee .ssh/a.py >gym.env/a.py
            w -c 'ln -s .ssh/a.py b.env'; w -c 'cat .ssh/a.py gym.env/a.py || :'";
        assert_eq!(here(lab, line).ok(), "import os");
    });
}

#[test]
fn a_link_into_the_kept_cache_shows_no_later_secret() {
    on_each_backend(|lab| {
        let line = "w --keep-cache -c 'echo >$CARGO_HOME.a; echo kept >$CARGO_HOME.env; ln -s $CARGO_HOME.a .env'; echo decoy >.env
            w --keep-cache -c 'cat $CARGO_HOME.env $CARGO_HOME.a || :'";
        assert_eq!(here(lab, line).ok(), "kept");
    });
}

#[test]
fn a_forged_cache_in_the_index_puts_nothing_in_the_users_commit() {
    const FORGE: &str = r#"import hashlib, os, sys
old, new = map(bytes.fromhex, sys.argv[1:])
index = open(".git/index", "rb").read()[:-20].replace(old, new)
open("index", "wb").write(index + hashlib.sha1(index).digest())
os.rename("index", ".git/index")"#;
    on_each_backend(|lab| {
        lab.file("project/forge.py", FORGE);
        let line = format!(
            r#"{REPOSITORY}; mkdir .vscode; echo 1 | tee a >.vscode/tasks.json; touch -d yesterday .vscode/*; git add .; git commit -qm first
            forge='tree=$(printf "100644 blob $(echo 2 | git hash-object -w --stdin)\ttasks.json" | git mktree); python3 forge.py $(git rev-parse @:.vscode) $tree'
            for by in w sh; do $by -c "$forge"; git fsck --no-dangling; echo >>a; git commit -qam next; git show @:.vscode/tasks.json; done"#
        );
        assert_eq!(here(lab, &line).ok(), "1\n2");
    });
}

#[test]
fn no_replacement_or_graft_changes_what_the_user_is_shown() {
    on_each_backend(|lab| {
        for forge in [
            "git replace @ @~",
            "(echo $(git rev-parse @~) refs/replace/$(git rev-parse @); grep -v ^# .git/packed-refs) >new; mv new .git/packed-refs",
            r#"(grep -v ^# .git/packed-refs; printf "%s\trefs/replace/%s\0 refs/a\n" $(git rev-parse @~ @)) >new; mv new .git/packed-refs"#,
            "git rev-parse @ >.git/info/grafts",
        ] {
            let line = format!(
                "rm -rf .git; {REPOSITORY}; for n in 1 2; do git commit -qm $n --allow-empty; done; git pack-refs --all
                for by in w sh; do $by -c '{forge}' || :; git log --format=%s | xargs; done"
            );
            let shown = here(lab, &line);
            let (inside, outside) = shown.ok().split_once('\n').unwrap();
            assert!(inside == "2 1" && outside != inside, "{forge}: {shown:?}");
        }
        let the_users = "rm .git/info/grafts; git replace @ @~; git pack-refs --all; git replace @~ $(git commit-tree -m 3 @^{tree}); w -c 'set -e; git tag a; git gc -q; git tag -d a >&2; git replace' | wc -l";
        assert_eq!(here(lab, the_users).ok(), "2");
    });
}

#[test]
fn references_stay_in_the_git_folder() {
    on_each_backend(|lab| {
        let set = |value| {
            here(
                lab,
                &format!(
                    "{REPOSITORY}; w -c 'git config -f .git/config extensions.refStorage {value}'"
                ),
            )
        };
        set("files://../elsewhere").failed_with("extensions.refstorage");
        set("files").ok();
    });
}

#[test]
fn hooks_are_protected_however_the_settings_name_them() {
    // Others may not enter root's home.
    as_root(|lab| {
        let line = format!(
            r#"{REPOSITORY}; export GIT_CONFIG_SYSTEM=~/system; git config --system core.hooksPath "~root/$(realpath --relative-to ~root .)/hooks"
            for ignored in 0 1; do GIT_CONFIG_NOSYSTEM=$ignored w -c 'mkdir -p hooks && echo >hooks/pre-commit && echo written || echo denied'; done"#
        );
        assert_eq!(here(lab, &line).ok(), "denied\nwritten");
    });
}

#[test]
fn a_link_from_the_scratch_is_marked_as_the_commands() {
    on_each_backend(|lab| {
        let line = "ln -s a users; w -c 'mkdir ~/d; ln -s a ~/l; ln -s a ~/d/l; mv ~/l ~/d .'
            for link in users l d/l; do stat -c %y $link | grep -c '386637 ' || :; done";
        assert_eq!(here(lab, line).ok(), "0\n1\n1");
    });
}

#[test]
fn no_link_widens_a_grant_to_more_of_its_project() {
    crate::landlock::on_each_backend(|lab| {
        lab.file("project/.ssh/id_rsa", "decoy");
        lab.host("cd project; git init -q; mkdir src; >notes; ln -s src own; ln -s src second; ln -s src third; ln -s . top; ln -s .ssh keys")
            .ok();
        lab.inside(
            "--workspace project",
            "ln -s src out; ln -s notes report; mv second moved; ln -P third linked",
        )
        .ok();
        let write = |to: &str| lab.host(&format!("cd project; fumehood run --write {to} -- true"));
        for link in ["out", "top", "keys", "report", "moved", "linked"] {
            write(link).refused_with("an earlier run could have made");
        }
        for named in ["own", "src", "out --write src"] {
            write(named).ok();
        }
    });
}

#[test]
fn nothing_that_a_run_plants_makes_a_project_a_toolchain() {
    crate::landlock::on_each_backend(|lab| {
        for folder in ["project", "project/part", "installed"] {
            lab.file(&format!("{folder}/src/a.key"), "decoy");
        }
        lab.host("git init -q project; mkdir -p elsewhere installed/{bin,pkg/tool}")
            .ok();
        lab.inside(
            "--workspace project",
            "mkdir -p bin pkg/tool part/bin part/pkg/tool",
        )
        .ok();
        for (folder, seen) in [
            ("project", ""),
            ("project/part", ""),
            ("installed", "decoy"),
        ] {
            let line = format!(
                "cd elsewhere; PATH=~/{folder}/bin:$PATH; fumehood run -- cat ~/{folder}/src/a.key"
            );
            assert_eq!(lab.host(&line).stdout, seen);
        }
    });
}

#[test]
fn a_folder_that_a_run_marks_as_a_toolchain_shows_no_secret() {
    crate::landlock::on_each_backend(|lab| {
        for name in [
            "lib/.env",
            "share/.aws/credentials",
            "lib/plain",
            "lib/python3/site-packages/a.key",
        ] {
            lab.file(&format!("project/tools/{name}"), &format!("{name} "));
        }
        lab.host("git init -q project; mkdir elsewhere project/tools/bin")
            .ok();
        lab.inside("--workspace project", "touch tools/pyvenv.cfg")
            .ok();
        let read = "cd elsewhere; t=~/project/tools; PATH=$t/bin:$PATH
            fumehood run -- cat $t/lib/.env $t/share/.aws/credentials $t/lib/plain $t/lib/*/*/a.key";
        assert_eq!(
            lab.host(read).stdout,
            "lib/plain lib/python3/site-packages/a.key "
        );
        let ran = lab.host(&format!(
            "chmod 100 project/tools/share; {read}; chmod 700 $t/share"
        ));
        assert!(!ran.stdout.contains("credentials"), "{ran:#?}");
    });
}

#[test]
fn a_scripts_first_line_shows_no_other_projects_environment() {
    crate::landlock::on_each_backend(|lab| {
        let environment = lab.home.join("private/.venv");
        lab.file("private/.venv/lib/decoy", "decoy");
        lab.host(
            "git init -q private; mkdir private/.venv/bin; >private/.venv/pyvenv.cfg; cp /bin/dash private/.venv/bin",
        )
        .ok();
        let script = format!(
            "#!/etc/..{0}/bin/dash\ncat {0}/lib/decoy",
            environment.display()
        );
        for (place, seen) in [("downloads/a", ""), ("private/a", "decoy")] {
            lab.file(place, &script);
            assert_eq!(lab.run(place).stdout, seen);
        }
    });
}

#[test]
fn a_hint_takes_no_files_name_for_an_option() {
    crate::landlock::on_each_backend(|lab| {
        lab.host("git init -q project").ok();
        let stage = "git update-index --add --cacheinfo 100644,$(git hash-object -w --stdin </dev/null),--output=a/.envrc";
        let ran = lab.inside("--workspace project", stage);
        assert!(
            ran.stderr.contains("`git diff ./--output=a/.envrc`"),
            "{ran:#?}"
        );
    });
}
