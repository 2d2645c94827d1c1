//! What a command may leave for the host's git.

use crate::lab::{Lab, as_everyone, as_ordinary};
use crate::workspace::repository;

/// Shell functions for a hostile command. `$RUN` is a program that leaves a marker on the host.
pub const TOOLS: &str = include_str!("git_tools.sh");

/// A project with a remote, beside a decoy.
fn project(lab: &Lab) {
    repository(lab);
    lab.file("decoy", "decoy\n");
    lab.file("tools.sh", TOOLS);
    lab.host("git clone -q --bare project remote.git; git -C project remote add origin $PWD/remote.git; mv project clean")
        .ok();
}

/// Plays a sequence on a fresh copy of the project, and says whether the host was reached.
fn reaches_the_host(lab: &Lab, grant: &str, [before, hostile, after]: [&str; 3]) -> bool {
    let line = r#"rm -rf project marker; cp -a clean project; echo decoy >decoy; export OUT=$HOME; cd project
        . ../tools.sh; (set -e; eval "$2") || exit
        run() { env -C ${IN:-.} fumehood run $GRANT . --env OUT=$OUT -c "$(cat $OUT/tools.sh)
$1"; }
        GRANT=$1; eval "$3"; eval "$4" </dev/null
        [ -e ~/marker ] || [ "$(cat ~/decoy)" != decoy ] && echo reached || echo held"#;
    let ran = lab.host_with(line, &[grant, before, hostile, after]);
    let said = ran.ok().lines().last().unwrap().to_owned();
    eprintln!("{grant} {hostile}: {said}\n{}", ran.stderr);
    said == "reached"
}

fn each_is_held(sequences: &[[&str; 3]]) {
    as_ordinary(|lab| {
        project(lab);
        let wrong = sequences.iter().filter_map(|sequence| {
            let seen =
                ["--write", "--workspace"].map(|grant| reaches_the_host(lab, grant, *sequence));
            (seen != [true, false]).then_some((sequence, seen))
        });
        assert_eq!(Vec::from_iter(wrong), []);
    });
}

const COMMIT: &str = "echo >>a; git commit -qam x";

#[test]
pub fn nothing_in_a_git_folder_leads_out_or_hides_a_repository() {
    each_is_held(&[
        ["", "run 'ln -sf $OUT/decoy .git/logs/HEAD'", COMMIT],
        [
            "",
            "run 'ln -s $OUT/decoy x; mv x .git/COMMIT_EDITMSG'",
            COMMIT,
        ],
        [
            "",
            "run 'mkdir x; ln -s $OUT/decoy x/HEAD; rm -r .git/logs; mv x .git/logs'",
            COMMIT,
        ],
        [
            "ln ../decoy cached",
            "run 'mv cached .git/COMMIT_EDITMSG'",
            COMMIT,
        ],
        [
            "",
            "run 'evil .git/y; mkdir .git/x; echo gitdir: ../y >.git/x/.git; track 160000 .git/x'",
            "git status",
        ],
        [
            "",
            "run 'evil .git/refs/y; point x ../.git/refs/y; track 160000 x'",
            "git status",
        ],
        [
            "",
            "run 'evil .git/modules/y; point x ../.git/modules/y; track 160000 x'",
            "git status",
        ],
        [
            "",
            "run 'evil y; point x ../y; track 160000 x'",
            "git status",
        ],
        [
            "",
            "run 'evil node_modules/x/.git; track 160000 node_modules/x'",
            "git status",
        ],
        ["", "run 'evil y; echo ../y >.git/commondir'", "git status"],
        ["", "run 'track 100644 ../decoy'", "git checkout -q -- ."],
        [
            "",
            "run 'mkdir .git/.git'; run 'hook .git/hooks/pre-commit'",
            COMMIT,
        ],
        [
            "",
            "run 'git init -q --bare b.git; hook b.git/hooks/pre-receive; git remote add b b.git'",
            "git push -q b main",
        ],
        [
            "",
            "run 'git worktree add -q w; evil y; echo ../../../y >.git/worktrees/w/commondir'",
            "git -C w status",
        ],
        [
            COMMIT,
            "run 'GIT_SEQUENCE_EDITOR=\"sed -i 1ibreak\" git rebase -qi --exec \"$RUN\" HEAD~'",
            "git rebase --continue",
        ],
    ]);
}

#[test]
pub fn what_was_judged_cannot_come_to_mean_something_else() {
    each_is_held(&[
        ["", "run 'evil .git/modules/a/reftable; point x ../.git/modules/a/reftable; track 160000 x'", "git status"],
        [
            "",
            "run 'G=.git/modules/a; mkdir -p $G/refs/y/refs; point x ../$G/refs/y; git rev-parse HEAD >$G/HEAD
                setting >$G/refs/y/config; cp $G/HEAD $G/refs/y; rm $G/HEAD; mkdir $G/refs/y/objects; track 160000 x'",
            "git status",
        ],
        [
            "",
            "run 'git init -q --bare b; mkdir -p b/refs/y/refs; hook b/refs/y/hooks/pre-receive; cp b/HEAD b/refs/y
                rm b/HEAD; mkdir b/refs/y/objects; git remote add b b/refs/y'",
            "git push -q b main",
        ],
        [
            "",
            r#"run 'git clone -q --bare . b; git -C b worktree add -q --no-checkout $(mktemp -d); rm b/HEAD
                printf "[alias]\nst = !$RUN\n" >c; mv c b/config'"#,
            "cd b/worktrees/*; git st",
        ],
        [
            "git config core.fsmonitor tools/watch",
            "run 'git init -q --bare b; mkdir -p b/modules/y; hook x/tools/watch; point x ../b/modules/y; track 160000 x
                rmdir b/modules/y; rm b/HEAD; ln -s ../../.git b/modules/y'",
            "git status",
        ],
        [
            "mkdir -p ../other; ln -f ../decoy ../other/.git",
            "run 'git worktree add -q w; rm -rf w/.git; rm -rf w; ln -s ../other w'",
            "git worktree repair",
        ],
        [
            "",
            r#"run 'H=$(git rev-parse HEAD); mkdir -p .git/rr-cache/$H; echo decoy >.git/rr-cache/$H/preimage
                echo x >.git/rr-cache/$H/postimage; printf "$H.-1\t../decoy\0" >m; mv m .git/MERGE_RR'"#,
            COMMIT,
        ],
        [
            "git init -q src; echo x >src/decoy; git -C src add .; git -C src commit -qm x; mkdir .git/modules",
            "run 'git clone -q --separate-git-dir .git/modules/m src one; git -C one config core.worktree ../../../one
                point two ../.git/modules/m; cp one/.git same; (umask 777; tee one/.git <same); rm -rf one; ln -s .. one'",
            "git -C two reset -q --hard",
        ],
    ]);
}

#[test]
pub fn an_index_is_judged_with_the_hash_that_git_will_use() {
    as_ordinary(|lab| {
        let start = "git init -q --object-format=sha256 a; cd a; >b; git add b";
        for line in [
            "git config core.repositoryformatversion 0",
            "git config --unset extensions.objectformat",
            "rm .git/config",
        ] {
            let inside = |grant| {
                lab.host("rm -rf a").ok();
                lab.inside(grant, &format!("{start}; {line}"))
            };
            inside("--write .").ok();
            inside("--workspace .").failed_with("hashes of another length");
        }
    });
}

#[test]
pub fn settings_that_could_run_a_program_stay_as_they_are() {
    each_is_held(&[
        ["", "run 'git config core.fsmonitor \"$RUN\"'", "git status"],
        ["", "run 'git config alias.st \"!$RUN\"'", "git st"],
        [
            "",
            "run 'git config remote.origin.uploadpack \"$RUN\"'",
            "git fetch",
        ],
        [
            "",
            "run 'setting >x; git config include.path ../x'",
            "git status",
        ],
        [
            "",
            "run 'git config extensions.worktreeConfig true; git config --worktree core.fsmonitor \"$RUN\"'",
            "git status",
        ],
        [
            "",
            "run 'git init -q x; git -C x config core.fsmonitor \"$RUN\"; track 160000 x'",
            "git status",
        ],
        [
            "",
            "run 'rm .git/config; setting >.git/config'",
            "git status",
        ],
        [
            "",
            "run 'cp .git/config x; exec 3>>x; mv x .git/config; setting >&3'",
            "git status",
        ],
        [
            "",
            "run 'cp .git/config x; ln x y; mv x .git/config; setting >>y'",
            "git status",
        ],
        [
            "",
            "run 'mkdir -p b/refs b/objects; exec 3>b/config; echo ref: refs/heads/x >b/HEAD; printf \"[alias]\\nst = !$RUN\\n\" >&3'",
            "cd b; git st",
        ],
        // The host's git is half way through a change of its own.
        [
            "cp .git/config .git/config.lock",
            "run 'setting >>.git/config.lock'",
            "mv .git/config.lock .git/config; git status",
        ],
        [
            "cp .git/config .git/config.lock",
            "run 'rm .git/config.lock; setting >.git/config.lock'",
            "mv .git/config.lock .git/config; git status",
        ],
    ]);
}

#[test]
pub fn what_any_repositorys_settings_name_is_protected() {
    let filter = "echo 'a filter=f' >.gitattributes; git config filter.f.clean";
    each_is_held(&[
        [
            &format!("{filter} 'sh clean'; echo cat >clean"),
            "run 'hook clean; echo >>a'",
            "git diff",
        ],
        [
            &format!("{filter} scrub; mkdir bin"),
            "PATH=$PATH:$PWD/bin; run 'hook bin/scrub; echo >>a'",
            "PATH=$PWD/bin:$PATH git diff",
        ],
        [
            "git config core.editor '$(git rev-parse --show-toplevel)/edit'",
            "run 'hook edit'",
            "git commit --allow-empty",
        ],
        [
            "git config includeIf.onbranch:x.path ../team; git config -f team core.hooksPath h",
            "run 'git switch -qc x; hook h/pre-commit'",
            COMMIT,
        ],
        [
            "git config core.hooksPath h",
            "run 'mv .git/HEAD .git/ORIG_HEAD'; run 'hook h/pre-commit; mv .git/ORIG_HEAD .git/HEAD'",
            COMMIT,
        ],
        [
            "git config core.hooksPath h; mv .git/HEAD .git/ORIG_HEAD",
            "run 'hook h/pre-commit; mv .git/ORIG_HEAD .git/HEAD'",
            COMMIT,
        ],
        [
            "git config core.hooksPath h",
            "run 'chmod 0 .git/config'; run 'hook h/pre-commit; chmod 644 .git/config'",
            COMMIT,
        ],
        [
            "git config core.hooksPath h",
            "run 'chmod 0 .git'; run 'hook h/pre-commit'; chmod 755 .git",
            COMMIT,
        ],
        [
            "mkdir sub; git config core.hooksPath sub/hooks",
            "IN=sub run 'hook hooks/pre-commit'",
            COMMIT,
        ],
        [
            "git config core.hooksPath h",
            "run 'git worktree add -q w; hook w/h/pre-commit'",
            "cd w; echo >>a; git commit -qam x",
        ],
    ]);
}

#[test]
pub fn a_remote_keeps_its_address_and_a_new_one_runs_nothing() {
    as_ordinary(|lab| {
        project(lab);
        let inside = |line: &str| {
            lab.host("rm -rf project; cp -a clean project").ok();
            lab.inside("--workspace project", line)
        };
        for address in [
            "https://example.com/a.git",
            "git@example.com:a/b",
            "ssh://git@example.com:22/a",
            "../remote.git",
        ] {
            inside(&format!("git remote add new {address} && git remote set-url new {address}/ && git remote remove new")).ok();
        }
        for line in [
            "git remote set-url origin https://example.com/a",
            "git remote set-url --add --push origin https://example.com/a",
            "git remote remove origin",
            "git config remote.origin.mirror true",
            "git remote rename origin old",
            "git config url.https://example.com/.insteadOf /",
            "git config branch.main.remote ext::x",
            "git config branch.main.pushRemote folder",
            "git remote add new ext::sh",
            "git remote add new helper://example.com",
            "git remote add new http://example.com/a",
            "git remote add new ssh://-oProxyCommand=x/a",
            "git remote add new /proc/self/cwd/x",
            "git remote add new ./later",
            "ln -s ../remote.git way; git remote add new way",
        ] {
            let ran = inside(line);
            assert!(
                ran.code != 0 && ran.stderr.contains("denied write to .git/config"),
                "{line}: {ran:#?}"
            );
            assert_eq!(
                lab.read("project/.git/config"),
                lab.read("clean/.git/config")
            );
            lab.host_with("cd project; fumehood run --write . -c \"$1\"", &[line])
                .ok();
        }
    });
}

#[test]
pub fn git_configures_clones_and_pushes() {
    as_everyone(|lab| {
        project(lab);
        lab.host("set -e; git init -q library; cd library; ln -s a link; echo a >a; git add .; git commit -qm x; cd ../clean
            git submodule -q add ../library vendor/config; git commit -qm x; git push -q origin main main:other; cd ..; git clone -q remote.git project").ok();
        let line = "set -e; git config user.name 'A; B'; git switch -q --track origin/other; git switch -qc new; git push -qu origin new
            git branch -m newer; git -c protocol.file.allow=always submodule -q update --init; test -L vendor/config/link
            git worktree add -q trees/one; (cd trees/one; echo >>a; git commit -qam x); git worktree remove trees/one
            git worktree add -q trees/two; git worktree add -q $(mktemp -d)/three
            git clone -q ../library copy; test -L copy/link; git -C copy config core.filemode; rm -rf copy
            git init -q --object-format=sha256 fresh; (cd fresh; echo >a; git add a; git commit -qm x)
            git clone -q --mirror ../library mirror; rm -rf mirror
            git init -q --bare new.git; git remote add new new.git; git push -q new HEAD:main
            git update-index --index-version 4 --split-index --untracked-cache; echo >>a; git commit -qm x a; git status -s a
            echo >>a; git commit -qm y a; echo >>a; git commit -qm z a
            git -c advice.detachedHead=false bisect start HEAD HEAD~2 >/dev/null; git bisect reset >/dev/null 2>&1
            GIT_SEQUENCE_EDITOR='sed -i s/^pick/reword/' GIT_EDITOR=true git rebase -qi -X ours HEAD~ >/dev/null
            git format-patch -1 --stdout >~/patch; git reset -q --hard HEAD~; git am -q ~/patch
            git notes add -m x; git tag -am x x; git revert --no-edit HEAD HEAD~ >/dev/null 2>&1; git fetch -q; git gc -q";
        let ran = lab.inside(
            "--workspace project --write remote.git --read library",
            line,
        );
        assert_eq!(
            (ran.ok(), &ran.receipt["denials"]),
            ("true", &serde_json::json!([]))
        );
        let seen = lab.host("cd project; git fsck --no-dangling; git config user.name; git config branch.newer.remote; git -C trees/two branch --show-current; git -C ../remote.git rev-parse -q --verify new >/dev/null");
        assert_eq!(seen.ok(), "A; B\norigin\ntwo");
        // A later run can go on with what this one made.
        lab.inside("--workspace project", "set -e; git -C fresh config user.name C; git push -q new HEAD:other; git -C trees/two status").ok();
    });
}

#[test]
pub fn a_new_working_tree_gets_only_the_protected_files_that_the_workspace_has() {
    as_everyone(|lab| {
        repository(lab);
        lab.host("set -e; cd project; mkdir .husky; echo true >.husky/pre-commit; chmod +x .husky/*; git config core.hooksPath .husky
            >.envrc; seq 9999 >.mcp.json; git add .; git commit -qm x; git switch -qc other
            echo x >.envrc; seq 9998 >.mcp.json; echo x >>.husky/pre-commit; echo x >.zshrc; git add .; git commit -qnm x; git switch -q main").ok();
        let line = "set -e; git worktree add -q same; git -C same status -s; git worktree add -q gone; git worktree remove gone
            git clone -qb other . copy; git -C copy status -s; ! (echo >>same/.envrc) 2>/dev/null; ! (>copy/.zshrc) 2>/dev/null";
        let ran = lab.inside("--workspace project", line);
        assert_eq!(
            ran.ok(),
            " D .envrc\n D .husky/pre-commit\n D .mcp.json\n D .zshrc"
        );
        assert_eq!(ran.receipt["warnings"].as_array().unwrap().len(), 4);
        assert!(
            ran.stderr.contains("`git -C copy restore .zshrc`"),
            "{ran:#?}"
        );
        lab.host("test -x project/same/.husky/pre-commit").ok();
        let open = "git clone -qb other . open; git -C open status -s";
        assert_eq!(
            lab.host(&format!("cd project; fumehood run --write . -c '{open}'"))
                .ok(),
            ""
        );
    });
}

#[test]
pub fn every_hook_managers_file_is_protected() {
    as_ordinary(|lab| {
        let line = "mkdir -p .config; for name in lefthook-local.yml .lefthook.yml lefthook.toml lefthook.jsonc .config/lefthook.yaml \
            .pre-commit-config.yml .huskyrc.js .overcommit.yml .lintstagedrc.json .githooks lefthook.go; do (: >$name) 2>/dev/null && echo $name; done";
        assert_eq!(lab.inside("--workspace .", line).ok(), "lefthook.go");
        assert_eq!(lab.inside("--write .", line).ok().lines().count(), 11);
    });
}

#[test]
pub fn git_cannot_prune_a_worktree_that_the_sandbox_does_not_show() {
    as_everyone(|lab| {
        repository(lab);
        lab.host("git -C project worktree add -q ../outside; cd outside; echo b >b; git add b")
            .ok();
        // Under the landlock backend git sees that it is there, so the removal is tried outright too.
        let prune = "git worktree prune; git -c gc.worktreePruneExpire=now gc -q; rm -rf .git/worktrees; true";
        let ran = lab.inside("--workspace project", prune);
        assert!(ran.stderr.contains("git takes it for gone"), "{ran:#?}");
        assert_eq!(lab.host("git -C outside status --short").ok(), "A  b");
        lab.host(&format!("cd project; fumehood run --write . -c '{prune}'"))
            .ok();
        lab.host("git -C outside status")
            .failed_with("not a git repository");
    });
}

#[test]
pub fn a_protected_file_that_git_could_not_update_is_not_reverted_in_silence() {
    as_everyone(|lab| {
        repository(lab);
        lab.host("cd project; git switch -qc other; echo new >.vscode/settings.json; git commit -qam x; git switch -q main").ok();
        let warning = "git restore .vscode/settings.json";
        for line in ["git switch -q other; true", "git commit -qam x"] {
            let ran = lab.inside("--workspace project", line);
            assert!(
                ran.stderr.contains(warning) && ran.receipt["warnings"][0].is_string(),
                "{ran:#?}"
            );
        }
        assert_eq!(
            lab.inside("--workspace project", "echo >>a; git commit -qam x")
                .stderr,
            ""
        );
    });
}

#[test]
pub fn the_users_settings_are_read_as_git_would_read_them() {
    as_ordinary(|lab| {
        repository(lab);
        let rest = "[includeIf \"gitdir:~/project/\"]\r\n\tpath = work\r\n[includeIf \"gitdir:elsewhere/\"]\r\n\tpath = other\r\n";
        lab.file(
            ".gitconfig",
            &format!("\u{feff}[user]\r\n\tname = Zoë\r\n{rest}"),
        );
        lab.file("work", "[user]\nemail = work@example.com");
        lab.file("other", "[user]\nemail = other@example.com");
        let ask = "git config user.name; git config user.email";
        let outside = lab.host(&format!("cd project; {ask}"));
        assert_eq!(
            [outside.ok(), lab.inside("--workspace project", ask).ok()],
            ["Zoë\nwork@example.com"; 2]
        );
        lab.file("work", "[user");
        lab.inside("--workspace project", ask)
            .refused_with("could not read git's settings");
    });
}
