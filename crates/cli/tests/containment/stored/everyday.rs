//! What users do next, after a denial, a patch or an `apply`.

use super::{here, on_each_backend, under_review};

#[test]
fn work_that_was_reset_away_comes_back_even_after_a_second_apply() {
    on_each_backend(|lab| {
        under_review(lab);
        let play = "x 'echo z >>src/a; git commit -qam z; echo w >>docs/c'; fumehood apply box; git reset -q --hard HEAD~";
        here(lab, play).ok();
        let again = here(lab, "fumehood apply box >/dev/null; git status -s");
        assert!(
            again.ok().is_empty() && again.stderr.contains("run `fumehood undo box` and then"),
            "{again:?}"
        );
        let recover = "fumehood undo box >&2; fumehood apply box >&2; git log -1 --format=%s; tail -qn1 src/a docs/c";
        assert_eq!(here(lab, recover).ok(), "z\nz\nw");
        let more = here(
            lab,
            "git reset -q --hard HEAD~; x 'echo n >new'; fumehood apply box >/dev/null; git status -s",
        );
        assert!(
            more.ok() == "?? new"
                && more.stderr.contains("moved it back")
                && !more.stderr.contains("undo"),
            "{more:?}"
        );
    });
}

#[test]
fn git_makes_no_wrong_file_of_a_patch() {
    on_each_backend(|lab| {
        under_review(lab);
        let play = "x 'mkdir empty; echo a >plain'; fumehood diff box | tee ../patch | git apply
            cat plain; ls -d empty 2>/dev/null || grep empty ../patch";
        assert_eq!(here(lab, play).ok(), "a\n# empty: new folder");
        let play = r#"x 'printf "a\r\n" >w.bat'; fumehood diff box w.bat | git apply || ls w.bat 2>/dev/null || echo refused"#;
        assert_eq!(here(lab, play).ok(), "refused");
        let play = r#"x 'mkdir odd; echo a >odd/$(printf "a\r")'; fumehood diff box odd | git apply || ls odd 2>/dev/null || echo refused"#;
        assert_eq!(here(lab, play).ok(), "refused");
    });
}

#[test]
fn an_option_that_needs_a_new_sandbox_is_never_passed_over() {
    on_each_backend(|lab| {
        under_review(lab);
        let note = "give that option to `fumehood create`";
        here(
            lab,
            "fumehood create small --file-size 1k; BOX=small x 'exec head -c 5k /dev/zero >a'",
        )
        .failed_with(note);
        let late = here(lab, "fumehood exec box --timeout 0.1s -- sleep 60");
        assert!(
            late.stderr.contains("--timeout none") && !late.stderr.contains(note),
            "{late:?}"
        );
        here(lab, "fumehood create fork --from small --memory 1g")
            .failed_with("leave out the other options");
        here(lab, "fumehood create fork --from small").ok();
    });
}

#[test]
fn a_stash_lists_each_path_once_and_a_moved_project_is_named_plainly() {
    on_each_backend(|lab| {
        under_review(lab);
        let listed = here(lab, "x 'echo w >>docs/c; git stash -q'; fumehood diff box");
        assert_eq!(listed.ok().matches("docs/c").count(), 1, "{listed:?}");
        let moved = here(lab, "fumehood stop box; cd; mv project moved; fumehood ls");
        assert!(
            moved.stderr.contains("; fix: if you have moved it"),
            "{moved:?}"
        );
    });
}
