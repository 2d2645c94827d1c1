//! The user's own tools, files, paths and git settings.

use super::{PNPM, REPOSITORY, here};
use crate::lab::as_everyone;
use crate::landlock::{either, on_each_backend};

const TOOLS: &str = r#"mkdir -p ~/.local/bin; cd ~/.local; PATH=$PWD/bin:$PATH
    tool() { mkdir -p $(dirname $1); printf '%s\n' "$2" "$3" >$1; chmod +x $1; }
    v=$PWD/share/uv/tools/a; python3 -m venv --without-pip $v; tool $v/bin/a '#!'$v/bin/python 'print("uv")'; ln -s $v/bin/a bin
    tool lib/node_modules/b/cli.js '#!/bin/sh' 'echo npm'; ln -s ../lib/node_modules/b/cli.js bin/b
    site=$(python3 -m site --user-site || :); tool $site/c.py 'print("pip")'; tool $site/c-1.dist-info/RECORD ../../../bin/c,sha256=,1
    tool bin/c '#!/usr/bin/python3' 'import c'; cp /bin/echo bin/d
    tool bin/own '#!/bin/sh' 'echo decoy'; tool ~/notes/linked '#!/bin/sh' 'echo decoy'; ln -s ~/notes/linked bin
    mkdir -p etc share/uv/credentials; echo decoy | tee $v/uv-receipt.toml etc/npmrc share/uv/credentials/a >/dev/null; cd ~/project"#;

#[test]
fn installed_tools_run_in_a_workspace_without_what_lies_beside_them() {
    on_each_backend(|lab| {
        let hook =
            "printf '#!/bin/sh\\na && c\\n' >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit";
        let beside = "~/.local/{bin/own,bin/linked,etc/npmrc,share/uv/credentials/a,share/uv/tools/a/uv-receipt.toml}";
        let line = format!(
            r#"{TOOLS}; {REPOSITORY}; {hook}
            w -c 'a; b; c; d compiled; git commit -q --allow-empty -m a 2>&1'
            fumehood run -- c; fumehood run -c 'a || echo unseen' 2>/dev/null
            cat {beside} | grep -c decoy; w -- sh -c 'cat "$@" | grep -c decoy || :' sh {beside} 2>/dev/null"#
        );
        assert_eq!(
            here(lab, &line).ok(),
            "uv\nnpm\npip\ncompiled\nuv\npip\npip\nunseen\n5\n0"
        );
    });
}

#[test]
fn a_grant_beneath_the_home_is_found_under_the_tilde() {
    on_each_backend(|lab| {
        for name in [".ssh/config", ".ssh/id_decoy", "dotfiles/pip/pip.conf"] {
            lab.file(name, &format!("{name}\n"));
        }
        let line = "mkdir ~/.config; ln -s ~/dotfiles/pip ~/.config; echo project >a
            w --read ~/.ssh/config --read ~/.config/pip -c 'cat ~/.ssh/* ~/.config/pip/pip.conf ~/project/a
                echo own >~/.ssh/known_hosts; ! echo 2>/dev/null >>~/.ssh/config; git config --global a.b c' 2>/dev/null
            w -c 'ls -A ~/.ssh ~/.config/pip 2>/dev/null || echo none'; ls ~/.ssh
            fumehood run --read ~ -c 'cat ~/dotfiles/pip/pip.conf; mkdir -p ~/.cache/a ~/.config/own'";
        let pip = "dotfiles/pip/pip.conf";
        assert_eq!(
            here(lab, line).ok(),
            format!(".ssh/config\n{pip}\nproject\nnone\nconfig\nid_decoy\n{pip}")
        );
    });
}

#[test]
fn a_link_in_a_stored_home_does_not_lead_its_next_start_astray() {
    on_each_backend(|lab| {
        lab.file(".config/a/b", "granted");
        let line = r#"mkdir ~/decoy; trap 'fumehood rm -f box' EXIT; fumehood create box --read ~/.config/a --write ~/decoy >/dev/null 2>&1
            fumehood exec box -c "cat ~/.config/a/b; rm -r ~/.config; ln -s $HOME/decoy ~/.config"
            fumehood stop box; fumehood exec box -- true; ls -A ~/decoy"#;
        assert_eq!(here(lab, line).ok(), "granted");
    });
}

#[test]
fn the_current_folder_keeps_the_path_that_it_was_reached_by() {
    on_each_backend(|lab| {
        let line = r#"mkdir -p sub; echo a >sub/a; ln -s project ~/link; cd ~/link/sub; p='pwd; cat "$PWD"/a "$PWD"/sub/a 2>/dev/null || :'
            w -c "$p"; fumehood run --workspace .. -c "$p"; fumehood run --read ~/project -c "$p"; w -c 'pwd -P'"#;
        let home = lab.home.display();
        let sub = format!("{home}/link/sub\na");
        assert_eq!(
            here(lab, line).ok(),
            format!("{sub}\n{home}/link\na\n{sub}\n{home}/project/sub")
        );
    });
}

#[test]
fn git_settings_are_carried_over_or_named_and_no_filter_is_skipped() {
    on_each_backend(|lab| {
        let start = format!(
            r#"{REPOSITORY}; set_() {{ git config --global "$@"; }}; echo 'a filter=up' >.gitattributes; echo lower >a
            set_ filter.up.clean 'tr a-z A-Z'; set_ filter.up.required true; set_ alias.staged 'show :a'
            set_ url./nowhere/.insteadOf short:; set_ push.autoSetupRemote true; set_ credential.helper '!echo password=decoy'"#
        );
        let ran = here(
            lab,
            &format!(
                "{start}; w -c 'git add a; git staged; git ls-remote --get-url short:a; git config push.autoSetupRemote'"
            ),
        );
        assert_eq!(
            (ran.ok(), ran.stderr.as_str()),
            ("LOWER\n/nowhere/a\ntrue", "")
        );

        let secrets = r#"git config --global url.https://me:decoy@a.example/.insteadOf a:; git config --global commit.gpgSign true
            git config --global http.extraHeader 'Authorization: decoy'; git config --global alias.up '!curl -u me:decoy localhost'
            printf '#!/bin/sh\ngit commit -qm a; git config -l\n' >save; chmod +x save"#;
        let ran = here(lab, &format!("{secrets}; w -- ./save"));
        let named = "git ran without your alias.up, commit.gpgsign, url.*.insteadof:";
        assert!(
            ran.stderr.contains(named) && !(ran.stdout.clone() + &ran.stderr).contains("decoy"),
            "{ran:?}"
        );
        assert_eq!(here(lab, "w -- true").stderr, "");

        for clean in ["~/missing-inside", "sed s/a/b/ # token=decoy"] {
            lab.file("missing-inside", "#!/bin/sh\ncat");
            let line = format!(
                "git config --global filter.up.clean \"$(eval echo '{clean}') # {clean}\"; echo more >>a; w -- git add a"
            );
            here(lab, &line).failed_with("clean filter 'up' failed");
            here(lab, "git add a").ok();
        }
    });
}

#[test]
fn a_required_filter_is_named_where_no_settings_are_carried_over() {
    on_each_backend(|lab| {
        let run = "fumehood run --write . -c 'git add a; git show :a'";
        let start = format!(
            "{REPOSITORY}; echo 'a filter=up' >.gitattributes; echo lower >a; git config --global filter.b.required false"
        );
        assert_eq!(here(lab, &format!("{start}; {run}")).stderr, "");
        let filter = "git config --global filter.up.clean 'tr a-z A-Z'; git config --global filter.up.required true";
        let skipped = here(lab, &format!("{filter}; {run}"));
        assert!(
            skipped.ok() == "lower"
                && skipped
                    .stderr
                    .contains("required filters (up): --workspace"),
            "{skipped:?}"
        );
        for options in ["--workspace .", "--write . --read ~/.gitconfig"] {
            let ran = here(
                lab,
                &format!("echo lower >a; {}", run.replace("--write .", options)),
            );
            assert_eq!((ran.ok(), ran.stderr.as_str()), ("LOWER", ""));
        }
    });
}

#[test]
fn the_files_that_granted_git_settings_lack_are_named() {
    on_each_backend(|lab| {
        let start = format!(
            "{REPOSITORY}; echo '*.log' >~/ignored; touch a.log b; git config -f ~/work user.email work@example.com
            git config --global core.excludesFile '~/ignored'; git config --global include.path '~/work'"
        );
        let run = "w --read ~/.gitconfig $more -c 'git status -s; git config user.email'";
        let lacking = here(lab, &format!("{start}; {run}"));
        assert_eq!(lacking.ok(), "?? a.log\n?? b\na@example.com");
        let (_, more) = lacking.stderr.trim().split_once("names: add ").unwrap();
        let whole = here(lab, &format!("more='{more}'; {run}"));
        assert_eq!((whole.ok(), &*whole.stderr), ("?? b\nwork@example.com", ""));
    });
}

#[test]
fn the_command_has_an_account_whose_home_is_its_own() {
    on_each_backend(|lab| {
        let line = r#"whoami; [ "$(getent passwd $(id -u) | cut -d: -f6)" = ~ ] || python3 -c 'import os, pwd; assert pwd.getpwuid(os.getuid()).pw_dir == os.environ["HOME"]'
            id -gn >/dev/null && ssh-keygen -q -t ed25519 -N '' -f ~/key && cut -c-11 ~/key.pub; stat -c %U /usr"#;
        assert_eq!(
            lab.inside("", line).ok(),
            format!("sandbox\nssh-ed25519\n{}", either("nobody", "root"))
        );
    });
}

#[test]
fn pnpm_finds_an_empty_store_at_the_path_of_the_users() {
    as_everyone(|lab| {
        let line = format!("{PNPM}; w -- ./pnpm; w --review -- ./pnpm; ls $store");
        assert_eq!(here(lab, &line).ok(), "v10\nv10\npackage");
    });
}

#[test]
fn a_folder_in_a_toolchain_stays_on_the_path_wherever_it_stands() {
    on_each_backend(|lab| {
        let line = r#"mkdir -p ~/env/{conda-meta,bin,lib/tool,etc}; cp /bin/echo ~/env/lib/tool/a; cp /bin/echo ~/env/etc/b
            PATH=~/env/etc:~/env/lib/tool:~/env/bin:$PATH fumehood run -c 'a found; b found 2>/dev/null || echo unseen'"#;
        assert_eq!(here(lab, line).ok(), "found\nunseen");
    });
}

#[test]
fn a_first_install_inside_records_paths_that_hold_outside() {
    as_everyone(|lab| {
        let line = r#"show='cat ~/.yarnrc.yml ~/.config/pnpm/rc 2>/dev/null || echo none'; w -c "$show"; touch package.json .pnp.cjs
            w -c "$show; mkdir -p $HOME/.local/share/pnpm/store/v10"; ls ~/.local/share/pnpm 2>/dev/null || echo none"#;
        let store = format!(
            "store-dir=\"{}/.local/share/pnpm/store\"",
            lab.home.display()
        );
        assert_eq!(
            here(lab, line).ok(),
            format!("none\nenableGlobalCache: false\n{store}\nnone")
        );
    });
}

#[test]
fn an_environment_that_a_file_points_to_is_named_and_not_shown() {
    on_each_backend(|lab| {
        let settings = lab.file("venvs/a/pyvenv.cfg", "shown");
        let (folder, settings) = (settings.parent().unwrap().display(), settings.display());
        for (pointer, named) in [(".venv", ""), (".pdm-python", "/bin/python")] {
            let run = |options: &str| {
                here(
                    lab,
                    &format!(
                        "rm -f .venv; echo {folder}{named} >{pointer}; w {options} -- cat {settings}"
                    ),
                )
            };
            run("").failed_with(&format!("add --read {folder}\n"));
            let granted = run(&format!("--read {folder}"));
            assert_eq!((granted.ok(), granted.stderr.as_str()), ("shown", ""));
        }
    });
}

#[test]
fn pnpms_settings_take_the_place_of_no_grant() {
    on_each_backend(|lab| {
        let line = "touch package.json; mkdir -p ~/.cache ~/.config/pnpm; echo own >~/.config/pnpm/config.yaml
            w --write ~/.cache -c 'mkdir ~/.cache/new'; ls ~/.cache | grep new
            w --read ~/.config/pnpm/config.yaml -c 'cat ~/.config/pnpm/config.yaml'";
        assert_eq!(here(lab, line).ok(), "new\nown");
    });
}

#[test]
fn a_link_in_a_granted_home_shows_no_names_and_stops_no_run() {
    on_each_backend(|lab| {
        let line = r#"touch package.json; mkdir -p ~/home/{.local/share,.tool} ~/private; touch ~/private/decoy ~/home/.tool/own
            ln -s ~/private ~/home/.link; ln -s /proc ~/home/.local/share/pnpm
            HOME=~/home w -- true; HOME=/dev/null w -- true
            HOME=~/home w --read ~/home -c 'ls ~/.link/ 2>/dev/null | grep -c decoy; ls ~/.tool'"#;
        assert_eq!(here(lab, line).ok(), "0\nown");
    });
}
