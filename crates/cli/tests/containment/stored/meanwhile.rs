//! The user goes on working, and nothing of theirs or of the sandbox's is lost.

use super::{PROJECT, here, on_each_backend, under_review};

#[test]
fn a_stash_counts_as_work_and_comes_back() {
    on_each_backend(|lab| {
        under_review(lab);
        here(lab, "x 'echo kept >docs/c; git stash -q'; fumehood rm box").failed_with("1 change");
        let play = "fumehood apply box >/dev/null; fumehood rm box; git show refs/fumehood/box/+stash:docs/c";
        assert_eq!(here(lab, play).ok(), "kept");
    });
}

#[test]
fn a_file_that_was_not_committed_is_its_own_base() {
    on_each_backend(|lab| {
        lab.host(&format!(
            "{PROJECT}; sed -i s/9/draft/ src/a; fumehood create box --review"
        ))
        .ok();
        let play = "x 'sed -i s/1/one/ src/a'; git checkout -q src/a; fumehood apply box >/dev/null; xargs <src/a";
        assert_eq!(here(lab, play).ok(), "one 2 3 4 5 6 7 8 9");
    });
}

#[test]
fn a_folder_that_the_user_moves_in_stays() {
    on_each_backend(|lab| {
        lab.host(&format!(
            "mkdir notes; echo mine >notes/a; {PROJECT}; fumehood create box --review"
        ))
        .ok();
        let play = "x 'rm -r docs'; sleep .02; mv ~/notes docs/; fumehood apply box >/dev/null; find docs -type f";
        assert_eq!(here(lab, play).ok(), "docs/notes/a");
    });
}

#[test]
fn after_an_undo_another_forks_fix_applies_even_without_git() {
    on_each_backend(|lab| {
        let play = "mkdir -p project/old; cd project; echo 0 | tee a old/b >/dev/null; fumehood create box --review; fumehood create other --from box
            fumehood exec box -c 'echo 1 >a; rm -r old'; fumehood exec other -c 'echo 2 >a; rm -r old'
            { fumehood apply box && fumehood undo box && fumehood apply other; } >/dev/null && cat a && ls";
        assert_eq!(lab.host(play).ok(), "2\na");
    });
}

#[test]
fn a_folder_of_a_repository_has_its_bases_and_its_ignore_rules() {
    on_each_backend(|lab| {
        lab.host(&format!("{PROJECT}; cd src; fumehood create box --review"))
            .ok();
        let play = "cd src; x 'sed -i s/1/one/ a; touch a.log'; sed -i s/9/nine/ a; fumehood apply box >/dev/null; xargs <a; ls | xargs";
        assert_eq!(here(lab, play).ok(), "one 2 3 4 5 6 7 8 nine\na deep");
    });
}

#[test]
fn a_pruned_branch_and_a_name_used_twice_cost_no_commit() {
    on_each_backend(|lab| {
        lab.host(&format!("{PROJECT}; git branch old $(git commit-tree -m old HEAD^{{tree}}); fumehood create box --review")).ok();
        let play = r#"git branch -qD old; git reflog expire --expire=now --all; git gc -q --prune=now
            for subject in one two; do
                x "git switch -qc side; git commit -qm $subject --allow-empty"; fumehood apply box >/dev/null
                fumehood rm box; fumehood create box --review
            done; git log -g --format=%s refs/fumehood/box/side | xargs"#;
        assert_eq!(here(lab, play).ok(), "two one");
    });
}
