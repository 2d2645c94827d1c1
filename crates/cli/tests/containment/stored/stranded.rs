//! What cannot come back is named, and is not discarded unasked.

use super::{PROJECT, here, on_each_backend};

#[test]
fn work_that_git_keeps_elsewhere_is_named_and_keeps_its_sandbox() {
    on_each_backend(|lab| {
        let more = "git tag old; git tag -am a older; git branch side; git init -q inner; git -C inner commit -qm a --allow-empty
            echo inner >>.git/info/exclude; sleep .02";
        lab.host(&format!("{PROJECT}; {more}")).ok();
        let conflict = "echo a >docs/c; git commit -qam a; git switch -q side; echo b >docs/c; git commit -qam b; ! git rebase main";
        for (work, undone, named) in [
            ("git tag -am a new", "git tag -d new", "refs/tags/new"),
            (
                "git tag new; git pack-refs --all",
                "git tag -d new",
                "refs/tags/new",
            ),
            (
                "git notes add -m a",
                "git update-ref -d refs/notes/commits",
                "refs/notes/commits",
            ),
            (
                "git worktree add -q --detach ~/w",
                "git worktree remove ~/w",
                "another worktree",
            ),
            (
                "mkdir -p .git/annex; echo a >.git/annex/a",
                "rm .git/annex/a",
                ".git/annex",
            ),
            (
                "git -C inner branch new",
                "git -C inner branch -d new; git -C inner status",
                "inner/.git",
            ),
            (
                "git branch $(printf %0200d 0) $(git commit-tree -m a HEAD^{tree})",
                "git branch -D $(printf %0200d 0)",
                "refs/heads/000",
            ),
            (conflict, "git rebase --abort", "in the middle"),
        ] {
            let told = here(
                lab,
                &format!("fumehood create box --review; x '{work}'; fumehood apply box"),
            );
            assert!(
                told.code == 0 && told.stderr.contains(named),
                "{work}: {told:?}"
            );
            here(lab, "fumehood rm box").failed_with("that the project does not");
            let quiet = here(
                lab,
                &format!(
                    "x '{undone}' >/dev/null 2>&1; fumehood apply box --force; fumehood rm box"
                ),
            );
            assert!(
                quiet.code == 0 && !quiet.stderr.contains(named),
                "{undone}: {quiet:?}"
            );
        }
    });
}

#[test]
fn work_in_a_worktree_or_a_repository_that_the_project_had_is_named() {
    on_each_backend(|lab| {
        let more = "git worktree add -q --detach tree; git init -q inner; git -C inner commit -qm a --allow-empty
            git init -q --bare inner/.git/modules/part; echo /tree >>.git/info/exclude; echo /inner >>.git/info/exclude; sleep .02";
        lab.host(&format!("{PROJECT}; {more}")).ok();
        for (work, named) in [
            ("git -C tree status; git -C inner status", None),
            (
                "git commit-tree -m a HEAD^{tree} >.git/worktrees/tree/HEAD",
                Some("another worktree"),
            ),
            (
                "git rev-parse HEAD >.git/worktrees/tree/MERGE_HEAD",
                Some("another worktree"),
            ),
            (
                "git -C inner rev-parse HEAD >inner/.git/MERGE_HEAD",
                Some("inner/.git"),
            ),
            (
                "git rev-parse HEAD >inner/.git/modules/part/refs/tags/a",
                Some("inner/.git"),
            ),
        ] {
            let play = format!(
                "fumehood create box --review; x '{work}'; fumehood diff box; fumehood rm --force box"
            );
            let told = here(lab, &play);
            let said = told.stdout.clone() + &told.stderr;
            let is_right = named.map_or(!said.contains("brought back"), |it| said.contains(it));
            assert!(told.code == 0 && is_right, "{work}: {told:?}");
        }
    });
}

#[test]
fn an_untracked_file_that_lives_on_in_an_ignored_one_is_not_removed() {
    on_each_backend(|lab| {
        let more = "echo a | tee notes other data.log data.log-wal >/dev/null; sleep .02; fumehood create box --review";
        lab.host(&format!("{PROJECT}; {more}")).ok();
        let play = "x 'mkdir build; mv notes build; echo b >>build/notes; echo unlike >build/other; echo b >>data.log; rm other *-wal'
            fumehood apply box >/dev/null; ls | xargs";
        assert_eq!(here(lab, play).ok(), "data.log data.log-wal docs notes src");
    });
}

#[test]
fn a_reference_of_an_earlier_sandbox_is_not_replaced_in_silence() {
    on_each_backend(|lab| {
        lab.host(PROJECT).ok();
        let apply = |start: &str, subject: &str| {
            let ran = here(
                lab,
                &format!("{start} x 'git commit -qm {subject} --allow-empty'; fumehood apply box"),
            );
            (
                ran.code,
                ran.stderr
                    .contains("refs/fumehood/box/fix was an earlier sandbox's"),
            )
        };
        let create = "fumehood create box --review; x 'git switch -qc fix';";
        assert_eq!([apply(create, "a"), apply("", "b")], [(0, false); 2]);
        assert_eq!(apply(&format!("fumehood rm box; {create}"), "c"), (0, true));
    });
}
