//! Whose work a version is, when the user tries patches, moves folders in and makes files again.

use super::{PROJECT, here, on_each_backend, under_review, with_namespaces};

#[test]
fn the_users_own_work_is_not_the_sandboxs_for_having_been_copied() {
    with_namespaces(|lab| {
        under_review(lab);
        let play = "sed -i s/2/mine/ src/a; echo mine >notes; sleep .02; x 'git stash -uq; git stash pop -q'
            sleep .02; touch src/a notes; fumehood diff box; x 'git checkout -q .; git clean -fdq'
            fumehood apply box; grep -h mine src/a notes";
        assert_eq!(here(lab, play).ok(), "applied 0 changes\nmine\nmine");
    });
}

#[test]
fn the_sandbox_can_take_back_a_patch_that_the_user_has_tried() {
    on_each_backend(|lab| {
        under_review(lab);
        let play =
            "x 'sed -i s/2/debug/ src/a; echo n >new'; sleep .02; fumehood diff box | git apply
            fumehood create fork --from box; fumehood diff fork; BOX=fork x 'git checkout -q src; mv new moved'
            fumehood apply fork >/dev/null; git status -s";
        assert_eq!(here(lab, play).ok(), "?? moved");
    });
}

#[test]
fn taking_back_a_tried_patch_waits_again_in_a_fork_whose_parent_undoes() {
    on_each_backend(|lab| {
        under_review(lab);
        let play = "x 'sed -i s/2/debug/ src/a'; sleep .02; fumehood diff box | git apply; fumehood diff box
            x 'git checkout -q src'; fumehood apply box; fumehood create fork --from box; fumehood undo box
            fumehood apply fork; git status -s";
        let said = "applied 1 change\nrestored 1 path\napplied 1 change";
        assert_eq!(here(lab, play).ok(), said);
    });
}

#[test]
fn a_conflict_in_a_folder_that_was_moved_in_outlasts_an_apply_beside_it() {
    on_each_backend(|lab| {
        let drafts = "mkdir drafts; echo mine >drafts/index; sleep .02";
        lab.host(&format!(
            "{PROJECT}; {drafts}; fumehood create box --review"
        ))
        .ok();
        let play = "x 'mkdir manual; echo a | tee manual/index >manual/api'; mv drafts manual
            fumehood apply box manual/api >/dev/null; fumehood apply box";
        here(lab, play).failed_with("too:\n  manual/index\n");
        assert_eq!(here(lab, "cat manual/*").ok(), "a\nmine");
    });
}

#[test]
fn a_removal_that_both_sides_made_does_not_reach_a_new_file() {
    on_each_backend(|lab| {
        under_review(lab);
        let play = "x 'echo 1 >new'; fumehood apply box >/dev/null; rm new; x 'rm -f new'; fumehood apply box
            echo mine >new; fumehood apply box --force; cat new";
        let said = "applied 0 changes\napplied 0 changes\nmine";
        assert_eq!(here(lab, play).ok(), said);
    });
}

#[test]
fn a_folder_that_stays_is_no_change_and_leaves_the_last_apply_to_undo() {
    on_each_backend(|lab| {
        under_review(lab);
        let play = "x 'rm -r docs; echo 10 >>src/a'; fumehood apply box src; rm docs/c; echo mine >docs/own
            fumehood apply box; fumehood undo box; ls docs";
        let said = "applied 1 change\napplied 0 changes\nrestored 1 path\nown";
        assert_eq!(here(lab, play).ok(), said);
    });
}

#[test]
fn a_spared_file_is_named_only_if_the_sandbox_removed_it() {
    with_namespaces(|lab| {
        under_review(lab);
        let spared = |play: &str| {
            let ran = here(lab, &format!("{play}; fumehood diff box --stat"));
            ran.ok();
            let named = ran.stderr.rsplit("removed its path: ").next().unwrap();
            named.split(". Name").next().unwrap().to_owned()
        };
        let play = "echo mine >docs/own; sleep .02; x 'rm -r docs; mkdir docs'; sleep .02; echo >docs/later";
        assert_eq!(spared(play), "docs/own");
        here(lab, "fumehood apply box docs/later").failed_with("no change at docs/later");
        let play = "fumehood apply box docs/own; echo mine >src/deep/own; x 'rm -r src/deep'
            fumehood apply box 2>&1; fumehood undo box";
        assert_eq!(spared(play), "src/deep/own");
    });
}

#[test]
fn a_fork_that_drops_its_parents_attempt_leaves_that_alone_and_one_that_goes_on_does_not_conflict()
{
    on_each_backend(|lab| {
        under_review(lab);
        let play = "x 'sed -i s/2/two/ src/a; echo n >new'; fumehood create on --from box; fumehood diff box >/dev/null
            fumehood create off --from box; BOX=off x 'git checkout -q .; git clean -fdq; echo d >>docs/c'; sleep .02
            fumehood apply box; fumehood apply off; fumehood diff on; BOX=on x 'sed -i s/two/deux/ src/a; echo m >new'
            fumehood apply on; cat new; grep deux src/a";
        let said = "applied 2 changes\napplied 1 change\napplied 2 changes\nm\ndeux";
        assert_eq!(here(lab, play).ok(), said);
    });
}

#[test]
fn a_removal_that_the_user_has_tried_and_taken_back_is_not_forgotten() {
    on_each_backend(|lab| {
        under_review(lab);
        let play =
            "x 'echo d >>docs/c'; fumehood apply box; x 'rm docs/c'; fumehood diff box | git apply
            fumehood diff box; git checkout -q docs; fumehood apply box";
        here(lab, play).failed_with("too:\n  docs/c\n");
    });
}

#[test]
fn a_links_patch_can_be_tried_and_an_ignored_folder_named() {
    on_each_backend(|lab| {
        let start = "ln -s src link; git add link; mkdir build; echo old >build/a; sleep .02";
        lab.host(&format!("{PROJECT}; {start}; fumehood create box --review"))
            .ok();
        let play = "x 'ln -sfn docs link; ln -s link new; echo new >build/a'; fumehood diff box | git apply
            fumehood apply box build; readlink link new; cat build/a";
        assert_eq!(here(lab, play).ok(), "applied 1 change\ndocs\nlink\nnew");
    });
}

#[test]
fn a_version_that_the_user_copies_into_a_file_of_their_own_is_tried_too() {
    on_each_backend(|lab| {
        under_review(lab);
        let play = "sed -i s/1/1/ src/a; sleep .02; x 'sed -i s/5/five/ src/a'; sleep .02; copy=$(x 'cat src/a'); echo \"$copy\" >src/a
            fumehood diff box; x 'sed -i s/five/cinq/ src/a'; fumehood apply box";
        assert_eq!(here(lab, play).ok(), "applied 1 change");
    });
}
