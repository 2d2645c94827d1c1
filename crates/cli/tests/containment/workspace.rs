//! Everyday work in a workspace.

use crate::lab::{Lab, as_everyone, as_ordinary};

/// A repository in `project`, with the user's identity and ignore list outside it.
pub fn repository(lab: &Lab) {
    lab.file(".gitconfig", "[user]\nname = \"A \\\"B\\\" Tester\"\nemail = t@example.com\n[credential]\nhelper = !echo token\n[init]\ndefaultBranch = main\n[protocol \"file\"]\nallow = always\n");
    lab.file(".config/git/ignore", "*.swp\n");
    lab.file("project/a", "a\n");
    lab.file("project/.vscode/settings.json", "{}");
    lab.host("cd project && git init -q && git add . && git commit -qm first")
        .ok();
}

const EVERYDAY: &str = "set -e; git switch -qc work; echo b >b; git add .; git commit -qm second
    echo c >>a; git stash -q; git switch -qc other HEAD~; git stash pop -q; git commit -qam third
    git rebase -q work; git branch -qd work; git gc -q; git log -1 --format='%an <%ae>'; git rev-list --count HEAD";

#[test]
pub fn everyday_git_works_in_a_repository_and_in_its_worktree() {
    for place in ["project", "'linked tree/日本'", "by-link"] {
        as_everyone(|lab| {
            repository(lab);
            lab.host("ln -s project by-link; git -C project worktree add -q '../linked tree/日本' -b linked").ok();
            lab.host(&format!("cd {place}; echo secret >.env; : >x.swp"))
                .ok();
            let options = format!("--workspace {place}");
            let ran = lab.inside(&options, EVERYDAY);
            assert_eq!(
                (ran.ok(), ran.stderr.as_str()),
                ("A \"B\" Tester <t@example.com>\n3", "")
            );
            assert_eq!(
                lab.host(&format!("git -C {place} status --short")).ok(),
                "?? .env"
            );
            assert_eq!(
                lab.inside(
                    &options,
                    "git status --short; git config credential.helper; true"
                )
                .ok(),
                ""
            );
            for target in ["hooks/pre-commit", "config", "config.worktree", "commondir"] {
                let write = format!("echo >>\"$(git rev-parse --git-path {target})\"");
                lab.inside(&options, &write).failed_with("denied write");
            }
        });
    }
}

#[test]
pub fn a_tracked_file_that_is_hidden_does_not_look_changed() {
    as_everyone(|lab| {
        repository(lab);
        lab.host("cd project; touch -d yesterday a; git status")
            .ok();
        assert_eq!(
            lab.inside(
                "--workspace project --hide a",
                "git status --short; ! cat a"
            )
            .ok(),
            ""
        );
    });
}

#[test]
pub fn repositories_can_be_made_in_the_scratch() {
    as_everyone(|lab| {
        repository(lab);
        let line = "git clone -q . $(mktemp -d) && git init -q ~/new && cd ~/new && git config a.b c && echo >.git/hooks/x && git commit -q --allow-empty -m x";
        let ran = lab.inside("--workspace project", line);
        assert_eq!((ran.ok(), ran.stderr.as_str()), ("", ""));
    });
}

#[test]
pub fn whatever_gits_settings_and_submodules_lead_to_is_protected() {
    as_everyone(|lab| {
        repository(lab);
        lab.host("set -e; git clone -q project library; cd project; git submodule -q add ../library vendor/lib; mkdir tools
            git config core.hooksPath tools/hooks; git config include.path ../team.config
            git -C vendor/lib config core.hooksPath own-hooks").ok();
        let module = ".git/modules/vendor/lib";
        for target in [
            "tools/hooks",
            "team.config",
            "vendor/lib/own-hooks",
            "vendor/lib/.git",
            &format!("{module}/config"),
            &format!("{module}/hooks/x"),
        ] {
            let write = format!(": >>{target}");
            lab.inside("--workspace project", &write)
                .failed_with("Permission denied");
            lab.host(&format!(
                "rm -rf copy; cp -a project copy; cd copy; fumehood run --write . -c '{write}'"
            ))
            .ok();
        }
        let commit = "echo >>a; git commit -qam change";
        lab.inside("--workspace project", &format!("cd vendor/lib; {commit}"))
            .ok();
        lab.inside("--workspace project/vendor/lib", commit).ok();
    });
}

#[test]
pub fn a_forged_git_file_opens_no_other_repository() {
    as_ordinary(|lab| {
        repository(lab);
        lab.host("git -C project worktree add -q ../real; mkdir forged; cp real/.git forged")
            .ok();
        lab.inside("--workspace real", "git log").ok();
        lab.inside("--workspace forged", "git log")
            .failed_with("not a git repository");
        lab.file("forged/.git", "gitdir: ../project/.git\n");
        lab.inside("--workspace forged", "git log")
            .failed_with("not a git repository");
    });
}

#[test]
pub fn caches_are_private_and_last_only_when_asked_to() {
    as_everyone(|lab| {
        lab.file(".cache/pip/host", "");
        lab.host("mkdir one two").ok();
        let line = "cd ${XDG_CACHE_HOME:-~} 2>/dev/null || mkdir $XDG_CACHE_HOME; cd ${XDG_CACHE_HOME:-~}; ls; >kept.key";
        let seen = |options: &str| lab.inside(options, line).ok().to_owned();
        let runs = [
            "one",
            "one --keep-cache",
            "one --keep-cache",
            "two --keep-cache",
            "one",
        ];
        assert_eq!(
            runs.map(|options| seen(&format!("--workspace {options}"))),
            ["one", "", "kept.key", "", "one"]
        );
        lab.run("--keep-cache -- true").refused_with("--workspace");
    });
}

#[test]
pub fn native_only_make_pip_and_npm_work_without_a_denial() {
    as_everyone(|lab| {
        lab.file("my project/main.c", "int main(void) { return 0; }");
        lab.file(
            "my project/dependency/package.json",
            r#"{"name": "dependency", "version": "1.0.0"}"#,
        );
        lab.file(
            "my project/package.json",
            r#"{"scripts": {"test": "node -e 'require(\"dependency/package.json\")'"}}"#,
        );
        let line = "set -e; make -s main; ./main
            python3 -m venv --without-pip .venv; pip=$(echo /usr/share/python-wheels/pip-*.whl)
            .venv/bin/python $pip/pip install -q --no-index --no-compile /usr/share/python-wheels/setuptools-*.whl
            npm -s pack ./dependency; npm -s install --offline ./dependency-1.0.0.tgz; npm -s test";
        let ran = lab.inside("--workspace 'my project'", line);
        ran.ok();
        assert_eq!(ran.receipt["denials"], serde_json::json!([]));
    });
}
