//! `--review`, `diff`, `apply` and `undo`, as they are meant to be used.

use serde_json::{Value, json};

use super::{PICTURE, PROJECT, here, on_each_backend, under_review, with_namespaces};
use crate::lab::{Lab, as_root};
use crate::landlock::either;
use crate::terminal::Screen;

fn changes(lab: &Lab, fields: &[&str]) -> Value {
    let diff: Value = serde_json::from_str(here(lab, "fumehood diff box --json").ok()).unwrap();
    let row = |change: &Value| Value::from_iter(fields.iter().map(|it| change[it].clone()));
    diff["changes"]
        .as_array()
        .unwrap()
        .iter()
        .map(row)
        .collect()
}

#[test]
fn the_command_may_do_anything_to_its_copy_and_the_project_stays_as_it_is() {
    on_each_backend(|lab| {
        under_review(lab);
        let play = format!(
            r#"{PICTURE}; before=$(picture .; picture .git)
            x 'git status --short; git mv src moved; git config core.pager less; echo x >.git/hooks/pre-push; git commit -qm moved
                git worktree add -q ../tree; cat moved/deep/b; rm -rf docs moved .git; ! cat .env 2>/dev/null; pwd'
            [[ $before = "$(picture .; picture .git)" ]]"#
        );
        let place = either(
            "project",
            ".local/state/fumehood/sandboxes/box/top/scratch/project",
        );
        assert_eq!(
            here(lab, &play).ok(),
            format!("b\n{}", lab.home.join(place).display())
        );
    });
}

#[test]
fn a_file_in_the_place_of_one_with_its_size_and_time_is_a_change() {
    on_each_backend(|lab| {
        let play = r#"set -e; mkdir -p project/{one,two}; cd project; n=0; for name in a b c d same one/x two/x; do echo $((n += 1)) >$name; done
            find -type f -exec touch -d @1000 {} +; fumehood create box --review 2>/dev/null
            fumehood exec box -c 'mv a b; cp -p c d; rm -r two; mv one two'; fumehood create fork --from box 2>/dev/null
            echo mine >same; fumehood apply fork >/dev/null 2>&1; cat b d two/x same"#;
        assert_eq!(lab.host(play).ok(), "1\n3\n6\nmine");
    });
}

#[test]
fn a_diff_shows_each_kind_of_change_with_what_would_run_first() {
    on_each_backend(|lab| {
        under_review(lab);
        let work = r#"x 'mv src/a src/z; echo 10 >>src/z; mv docs/c docs/d; chmod +x src/deep/b; ln -s src/z link; printf "\0" >blob
            mkdir -p build empty .github/workflows .vscode; touch build/1 build/2 a.log; echo run >.github/workflows/ci.yml
            echo {} >.vscode/tasks.json; echo x >.git/hooks/pre-commit; touch .gitignore'"#;
        here(lab, work).ok();
        let rows = changes(lab, &["path", "kind", "from", "insertions", "is_binary"]);
        let added = |path, lines| json!([path, "added", null, lines, false]);
        let wanted = json!([
            added(".git/hooks/pre-commit", 1),
            added(".github/workflows/ci.yml", 1),
            added(".vscode/tasks.json", 1),
            ["src/deep/b", "modified", null, 0, false],
            ["blob", "added", null, 0, true],
            ["docs/d", "renamed", "docs/c", 0, false],
            added("empty", 0),
            added("link", 1),
            ["src/z", "renamed", "src/a", 1, false],
        ]);
        assert_eq!(rows, wanted);
        let patch = here(lab, "fumehood diff box").ok().to_owned();
        for part in [
            "# Would run on the host:\n",
            "old mode 100644\nnew mode 100755",
            "+++ b/src/z\n@@ -7,3 +7,4 @@\n 7\n 8\n 9\n+10\n",
            "3 ignored files",
        ] {
            assert!(patch.contains(part), "{part}: {patch}");
        }
        assert_eq!(
            here(lab, "cd src; fumehood diff box --stat ../build/1").ok(),
            "A build/1  +0 -0\n# 1 change, +0 -0"
        );
    });
}

#[test]
fn apply_brings_what_is_named_or_all_but_the_ignored_and_undo_spares_later_edits() {
    on_each_backend(|lab| {
        under_review(lab);
        here(lab, "x 'echo new | tee -a src/a docs/c n >/dev/null; mkdir build; echo 1 >build/out; echo >.gitignore; echo 2 >a.log'").ok();
        assert_eq!(
            here(lab, "fumehood apply box docs; git status --short").ok(),
            "applied 1 change\n M docs/c"
        );
        here(lab, "fumehood apply box absent").failed_with("no change at absent");
        let ran = here(
            lab,
            "fumehood diff box >/dev/null; x 'echo later >>n'; fumehood apply box; ls",
        );
        assert_eq!(
            ran.ok(),
            "applied 3 changes\nleft out 2 ignored files\ndocs\nn\nsrc"
        );
        assert_eq!(ran.stderr, "fumehood: not shown by the last diff:\n  n\n");
        let ran = here(
            lab,
            "echo mine >>n; fumehood undo box || cat n; git status --short",
        );
        assert_eq!(
            ran.ok(),
            "restored 2 paths\nnew\nlater\nmine\n M docs/c\n?? n"
        );
        assert!(ran.stderr.contains("edited them after the apply:\n  n\n"));
        assert_eq!(
            here(lab, "fumehood apply box build >/dev/null; cat build/out").ok(),
            "1"
        );
        here(lab, "fumehood rm box").failed_with("2 changes");
        here(lab, "fumehood apply box; fumehood rm box").ok();
    });
}

#[test]
fn on_a_terminal_apply_asks_about_what_was_not_seen() {
    with_namespaces(|lab| {
        under_review(lab);
        here(lab, "x 'echo a >new'").ok();
        let mut screen = Screen::open(lab);
        screen.press("fumehood apply box\n", "[y/N] ");
        screen.press("\n", "nothing was applied");
        assert!(!lab.home.join("project/new").exists());
        screen.press(
            "PAGER='sed s/^/paged/' fumehood diff box\n",
            "paged\x1b[32m+a",
        );
        screen.press("fumehood apply box\n", "applied 1 change");
    });
}

#[test]
fn the_users_own_edits_are_merged_or_else_nothing_changes() {
    on_each_backend(|lab| {
        under_review(lab);
        here(
            lab,
            "x 'sed -i s/1/one/ src/a; echo theirs >docs/c; echo new >new; rm -r src/deep'",
        )
        .ok();
        here(
            lab,
            "sed -i s/9/nine/ src/a; echo mine >docs/c; echo mine >src/deep/mine",
        )
        .ok();
        let ran = here(
            lab,
            &format!(
                "{PICTURE}; before=$(picture .); fumehood apply box || [[ $before = $(picture .) ]]"
            ),
        );
        assert!(
            ran.code == 0
                && ran
                    .stderr
                    .contains("changed in the project too:\n  docs/c\n  fix"),
            "{ran:#?}"
        );
        let show = "cat src/a docs/c new src/deep/* | xargs";
        let merged = here(
            lab,
            &format!("git checkout -q docs; fumehood apply box >/dev/null; {show}"),
        );
        assert_eq!(merged.ok(), "one 2 3 4 5 6 7 8 nine theirs new mine");
        let again = here(
            lab,
            &format!(
                "x 'sed -i s/4/four/ src/a; echo 2 >new'; echo 3 >new; fumehood apply box --force >/dev/null; {show}"
            ),
        );
        assert_eq!(again.ok(), "one 2 3 four 5 6 7 8 nine theirs 2 mine");
        assert_eq!(
            here(lab, &format!("fumehood undo box >/dev/null; {show}")).ok(),
            "one 2 3 4 5 6 7 8 nine theirs 3 mine"
        );
    });
}

#[test]
fn commits_come_back_and_the_branch_moves_only_if_they_touch_nothing_withheld() {
    on_each_backend(|lab| {
        under_review(lab);
        let show = "git log --format=%s | xargs; git status --short";
        here(lab, "x 'echo 1 >>docs/c; git commit -qam second; git switch -qc side; git commit -qm third --allow-empty; git switch -q main; echo 2 >>src/a'").ok();
        let listed = here(
            lab,
            "fumehood stop box; fumehood diff box --stat; fumehood ls",
        );
        assert!(
            [" second  (1 path)", " third  (0 paths)", "stopped"]
                .iter()
                .all(|it| listed.ok().contains(it)),
            "{listed:#?}"
        );
        let ran = here(
            lab,
            &format!(
                "fumehood apply box >/dev/null; {show}; git log -1 --format=%s refs/fumehood/box/side; git fsck"
            ),
        );
        assert_eq!(ran.ok(), "second first\n M src/a\nthird");
        assert_eq!(
            here(lab, &format!("fumehood undo box >/dev/null; {show}")).ok(),
            "first"
        );
        here(lab, "x 'echo x >.envrc; git add .; git commit -qm risky; git rm -q .envrc; git commit -qm hides'").ok();
        let ran = here(
            lab,
            &format!(
                "fumehood apply box >/dev/null; {show}; git log -1 --format=%s refs/fumehood/box/main; fumehood rm box"
            ),
        );
        assert_eq!(ran.ok(), "first\n M docs/c\n M src/a\nhides");
        assert!(ran.stderr.contains("a commit touches .envrc"));
    });
}

#[test]
fn the_user_can_commit_and_repack_meanwhile() {
    on_each_backend(|lab| {
        under_review(lab);
        let play = "x 'git log --format=%s; cat docs/c'; echo mine >mine; git add mine; git commit -qm mine; git gc -q --prune=now
            x 'echo 1 >>docs/c; git commit -qam theirs; git fsck --no-dangling && git log --format=%s' | xargs
            fumehood apply box >/dev/null; git log --format=%s | xargs; git status --short";
        let ran = here(lab, play);
        assert_eq!(ran.ok(), "first\nc\ntheirs first\nmine first\n M docs/c");
        assert!(ran.stderr.contains("diverged"));
    });
}

#[test]
fn what_is_written_in_a_folder_that_the_user_has_removed_is_kept() {
    on_each_backend(|lab| {
        under_review(lab);
        let play = "x 'ls docs' >/dev/null; rm -r docs; x 'mkdir -p docs; echo kept >docs/new; cat docs/new'
            x 'ls docs' | grep -x new; fumehood apply box >/dev/null; cat docs/new";
        assert_eq!(here(lab, play).ok(), "kept\nnew\nkept");
    });
}

#[test]
fn a_run_under_review_keeps_a_sandbox_only_if_it_changed_something() {
    on_each_backend(|lab| {
        lab.host(PROJECT).ok();
        assert_eq!(
            here(
                lab,
                "fumehood run --review -c 'git status -s; cat docs/c'; fumehood ls --json"
            )
            .ok(),
            "c\n[]"
        );
        let ran = here(
            lab,
            "fumehood run --review -c 'echo 1 >>docs/c; git commit -qam second; exit 3'",
        );
        let name = ran
            .stderr
            .split_once("kept as ")
            .unwrap()
            .1
            .lines()
            .next()
            .unwrap();
        assert_eq!((ran.code, &*lab.read("project/docs/c")), (3, "c\n"));
        let play = format!(
            "fumehood apply {name} >/dev/null; git log -1 --format=%s; git status -s; fumehood rm {name}"
        );
        assert_eq!(here(lab, &play).ok(), "second");
        here(lab, "fumehood run --review --write docs -- true").refused_with("without review");
    });
}

#[test]
fn where_overlays_are_refused_a_plain_copy_is_at_the_usual_path() {
    as_root(|lab| {
        lab.host(PROJECT).ok();
        let play = r#"set -e; mkdir elsewhere; cd project; mount --bind ~/elsewhere docs; echo mounted >docs/c; trap 'fumehood rm -f box' EXIT
            fumehood create box --review; fumehood exec box -c 'pwd; cat docs/c; ls -A; mv src moved'
            fumehood apply box >/dev/null; cat moved/deep/b"#;
        let ran = lab.host_with(r#"unshare -m bash -c "$1""#, &[play]);
        assert_eq!(
            ran.ok(),
            format!(
                "{}/project\nmounted\n.git\n.gitignore\ndocs\nsrc\nb",
                lab.home.display()
            )
        );
        assert!(ran.stderr.contains("the private copy is a plain one"));
    });
}

#[test]
fn an_apply_that_fills_the_disk_or_is_killed_is_taken_back() {
    as_root(|lab| {
        let play = format!(
            r#"set -e; {PICTURE}; mkdir project; mount -t tmpfs -o size=2m none project; cd project; trap 'fumehood rm -f box' EXIT
            for n in $(seq 300); do echo old >$n; done; fumehood create box --review; before=$(picture .)
            fumehood exec box -c 'sed -i s/old/new/ *; head -c 3M /dev/zero >200'
            ! fumehood apply box; [[ $before = "$(picture .)" ]]; fumehood exec box -c 'echo new >200'
            fumehood apply box & until grep -q new 1; do :; done; kill -KILL $! || :; wait
            fumehood ls >/dev/null; cat * | sort -u | wc -l; ls -A | wc -l"#
        );
        let ran = lab.host_with(r#"unshare -m bash -c "$1""#, &[&play]);
        assert_eq!(
            ran.ok().trim_start_matches("applied 300 changes\n"),
            "1\n300"
        );
        assert!(ran.stderr.contains("No space left"));
    });
}

#[test]
fn apply_leaves_the_index_right_about_what_is_left_out_or_was_just_edited() {
    on_each_backend(|lab| {
        lab.host(PROJECT).ok();
        // The host has a file of that name too. Only its time in the index could tell git of the edit.
        let line = r#"mkdir etc; echo a >etc/passwd; git add etc; git commit -qm second; git sparse-checkout set src docs
            git config core.trustctime false; fumehood create box --review; x 'echo 1 >>src/a; git commit -qam third'
            touch -d @1000 docs/c; git add docs/c; echo d >docs/c; touch -d @1000 docs/c .git/index
            fumehood apply box >/dev/null; git log -1 --format=%s; git status --short"#;
        assert_eq!(here(lab, line).ok(), "third\n M docs/c");
    });
}
