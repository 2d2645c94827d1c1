//! The user goes on working, and nothing of theirs or of the sandbox's is lost.

use super::{PROJECT, here, on_each_backend, under_review, with_namespaces};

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
        let play = "x 'rm -r docs'; sleep .02; mv ~/notes docs/; { fumehood apply box; fumehood apply box; } >/dev/null; find docs -type f";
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

#[test]
fn apply_writes_no_reference_through_another() {
    on_each_backend(|lab| {
        under_review(lab);
        let work = "x 'git commit -qm theirs --allow-empty'; git commit -qm mine --allow-empty";
        here(lab, work).ok();
        let apply = |plant: &str| {
            let play = format!(
                "rm -rf .git/{{,logs/}}refs/fumehood; mkdir -p .git/{{,logs/}}refs/fumehood; {plant}
                x 'git commit -qm more --allow-empty'; fumehood apply box >/dev/null || :; git log -1 --format=%s"
            );
            let ran = here(lab, &play);
            assert_eq!(ran.ok(), "mine", "{plant}");
            ran.stderr
        };
        apply("git symbolic-ref refs/fumehood/box/main refs/heads/main");
        let given = here(lab, "git log -1 --format=%s refs/fumehood/box/main");
        assert_eq!(given.ok(), "more");
        for plant in [
            "ln -s ../heads .git/refs/fumehood/box",
            "ln -s ../heads .git/logs/refs/fumehood/box",
        ] {
            assert!(apply(plant).contains("is a link"), "{plant}");
        }
        let plant = "git update-ref refs/fumehood/box/main main; git symbolic-ref refs/heads/main refs/fumehood/box/main";
        assert!(apply(plant).contains("your branch leads to"));
    });
}

#[test]
fn an_undo_is_an_edit_to_a_sandbox_made_after_the_apply() {
    on_each_backend(|lab| {
        under_review(lab);
        let play = "x 'sed -i s/1/theirs/ src/a'; sed -i s/1/mine/ src/a; fumehood apply --force box >/dev/null
            fumehood create other --review; BOX=other x 'sed -i s/9/nine/ src/a'; sleep .02; fumehood undo box >/dev/null";
        here(lab, play).ok();
        // A second round must not make the first one forgotten.
        let play = "{ fumehood apply --force box; fumehood undo box; fumehood apply other; } >/dev/null; xargs <src/a";
        assert_eq!(here(lab, play).ok(), "mine 2 3 4 5 6 7 8 nine");
    });
}

#[test]
fn diff_shows_what_a_commit_takes_from_the_users_uncommitted_files() {
    on_each_backend(|lab| {
        let play = format!(
            "{PROJECT}; echo decoy-one >>docs/c; echo decoy-two >>src/a; git update-index --assume-unchanged docs/c src/a
            fumehood create box --review"
        );
        lab.host(&play).ok();
        let play = "x 'git update-index --no-assume-unchanged docs/c src/a; sed -i s/1/one/ src/a; echo plain >>src/deep/b
            git commit -qam second'; fumehood diff box";
        let ran = here(lab, play);
        for line in ["\n+decoy-one", "\n+decoy-two", "\n+plain"] {
            assert_eq!(ran.ok().matches(line).count(), 1, "{line}: {ran:#?}");
        }
    });
}

#[test]
fn the_modes_that_the_user_sets_meanwhile_stay() {
    on_each_backend(|lab| {
        let play = format!(
            r"umask 022; {PROJECT}; printf '\0' >blob; git add blob; git commit -qm blob; fumehood create box --review"
        );
        lab.host(&play).ok();
        let play = "x 'echo new | tee -a src/a blob docs/c >/dev/null; chmod 755 docs/c; chmod 750 src/deep'
            chmod 600 src/a blob docs/c; chmod 700 src; fumehood apply box >/dev/null
            stat -c %a src/a blob docs/c src src/deep | xargs; cat src/a blob docs/c | grep -ac new";
        assert_eq!(here(lab, play).ok(), "600 600 700 700 750\n3");
        // The first apply has written in this folder, which is no edit of the user's.
        let play = "x 'chmod 750 docs'; fumehood apply box >/dev/null; stat -c %a docs src | xargs
            chmod 700 docs; fumehood undo box >/dev/null; stat -c %a docs";
        assert_eq!(here(lab, play).ok(), "750 700\n700");
    });
}

#[test]
fn a_new_file_brings_back_the_folders_that_the_user_has_moved_away() {
    on_each_backend(|lab| {
        under_review(lab);
        let play = "x 'echo 1 >src/deep/new'; git mv src lib; fumehood apply box >/dev/null; find src | xargs
            fumehood undo box >/dev/null; ls | xargs";
        assert_eq!(here(lab, play).ok(), "src src/deep src/deep/new\ndocs lib");
        let play = "fumehood apply box >/dev/null; rm -r src; x 'echo 2 >src/deep/next'; fumehood apply box >/dev/null; ls src/deep";
        assert_eq!(here(lab, play).ok(), "next");
        let play = "x 'echo 3 >docs/new'; rm -r docs; echo mine >docs; fumehood apply box";
        here(lab, play).failed_with("too:\n  docs\n");
        let play = "fumehood apply box --force >/dev/null; cat docs/new; fumehood undo box >/dev/null; cat docs";
        assert_eq!(here(lab, play).ok(), "3\nmine");
    });
}

#[test]
fn what_a_parent_undoes_waits_again_in_its_forks() {
    on_each_backend(|lab| {
        under_review(lab);
        let play = "x 'sed -i s/1/one/ src/a; echo 1 >new'; fumehood apply box >/dev/null
            for name in fork busy; do fumehood create $name --from box; done; fumehood create last --from fork
            BOX=busy x 'echo 2 >new'; fumehood apply busy >/dev/null; cat new; fumehood undo busy >/dev/null
            fumehood undo box >/dev/null; fumehood rm -f box; sed -i s/9/nine/ src/a";
        assert_eq!(here(lab, play).ok(), "2");
        for name in ["fork", "busy", "last"] {
            here(lab, &format!("fumehood rm {name}")).failed_with("2 changes");
        }
        let play =
            "fumehood apply last >/dev/null; cat src/a new | xargs; rm new; fumehood rm last";
        assert_eq!(here(lab, play).ok(), "one 2 3 4 5 6 7 8 nine 1");
    });
}

#[test]
fn the_next_command_sees_what_the_user_has_saved_added_or_removed() {
    on_each_backend(|lab| {
        under_review(lab);
        let look = "x 'cat docs/c docs/new 2>/dev/null; ls src' | xargs";
        assert_eq!(here(lab, look).ok(), "c a deep");
        let edit = "sed -i s/c/saved/ docs/c; echo added >docs/new; rm -r src/deep";
        let seen = here(lab, &format!("{edit}; {look}"));
        let has_overlays = here(lab, "x 'stat -fc %T .'").ok() == "overlayfs";
        let expected = if has_overlays {
            "saved added a"
        } else {
            "c a deep"
        };
        assert_eq!(seen.ok(), expected);
    });
}

#[test]
fn a_sandbox_that_builds_on_the_users_edit_is_no_conflict() {
    with_namespaces(|lab| {
        under_review(lab);
        let play = "echo mine >>src/a; x 'echo theirs >>src/a'
            fumehood diff box | grep '^[-+][a-z]'; fumehood apply box >/dev/null; tail -n2 src/a | xargs";
        assert_eq!(here(lab, play).ok(), "+theirs\nmine theirs");
        // Its file is its own by now, so it does not see this edit.
        let play = "echo again >>src/a; x 'sed -i \\$aother src/a'; fumehood apply box";
        here(lab, play).failed_with("too:\n  src/a\n");
    });
}

#[test]
fn an_edit_that_the_user_takes_back_does_not_return() {
    on_each_backend(|lab| {
        under_review(lab);
        let play = "sed -i s/9/debug/ src/a; echo debug >>docs/c; x 'sed -i s/1/one/ src/a docs/c'; git checkout -q src docs
            fumehood apply box; cat src/a docs/c | xargs";
        assert_eq!(
            here(lab, play).ok(),
            "applied 1 change\none 2 3 4 5 6 7 8 9 c"
        );
    });
}

#[test]
fn a_fork_that_builds_on_its_parent_applies_after_it() {
    on_each_backend(|lab| {
        under_review(lab);
        let play = "x 'echo first >>docs/c'; fumehood create fork --from box; BOX=fork x 'echo second >>docs/c'
            { fumehood apply box; fumehood apply fork; } >/dev/null; xargs <docs/c";
        assert_eq!(here(lab, play).ok(), "c first second");
    });
}

#[test]
fn a_file_that_was_moved_to_what_is_left_out_is_not_lost() {
    on_each_backend(|lab| {
        let play = format!(
            "{PROJECT}; for it in one two three; do echo $it >$it; done; echo edited >>src/a; fumehood create box --review"
        );
        lab.host(&play).ok();
        let play = "x 'mkdir build .vscode; mv one docs/c src/a build; mv two .vscode; rm three'; fumehood apply box >/dev/null; ls . docs src/a | xargs";
        let ran = here(lab, play);
        assert_eq!(ran.ok(), "src/a .: docs one src two docs:");
        assert!(
            ran.stderr
                .contains("withheld one: it was moved to build/one"),
            "{ran:#?}"
        );
        assert_eq!(
            here(
                lab,
                "fumehood apply box one build >/dev/null; cat build/one; ls | xargs"
            )
            .ok(),
            "one\nbuild docs src two"
        );
    });
}

#[test]
fn every_stash_comes_back() {
    on_each_backend(|lab| {
        under_review(lab);
        let play = r#"stash() { x "for it in $*; do echo \$it >docs/c; git stash -q; done"; fumehood apply box >/dev/null; }
            stash 1 2; stash 3; fumehood rm box
            git for-each-ref --format='%(refname):docs/c' refs/fumehood | xargs git show | sort | xargs"#;
        assert_eq!(here(lab, play).ok(), "1 2 3");
    });
}

#[test]
fn a_line_that_the_user_has_removed_stays_out() {
    on_each_backend(|lab| {
        lab.host(&format!(
            "{PROJECT}; seq 3 >notes; fumehood create box --review"
        ))
        .ok();
        let play = r"sed -i '1a keep\ndebug' src/a; x 'echo last | tee -a src/a notes >/dev/null'; sed -i /debug/d src/a
            fumehood apply box src >/dev/null; xargs <src/a";
        assert_eq!(here(lab, play).ok(), "1 keep 2 3 4 5 6 7 8 9 last");
        let play = "sed -i 2d notes; x 'sed -i s/last/end/ notes'; fumehood apply box";
        here(lab, play).failed_with("too:\n  notes\n");
    });
}

#[test]
fn what_keeps_an_apply_back_is_named() {
    on_each_backend(|lab| {
        under_review(lab);
        let play =
            "x 'echo 1 >>docs/c; git commit -qam one'; touch .git/index.lock; fumehood apply box";
        assert!(
            here(lab, play)
                .stderr
                .contains("another git holds .git/index.lock")
        );
        assert!(
            here(lab, "fumehood diff box doc")
                .stderr
                .contains("the project has no doc")
        );
        assert_eq!(here(lab, "fumehood diff box src").stderr, "");
        lab.host("fumehood stop box; mv project moved; fumehood rm box")
            .failed_with("box may have changes, which --force would discard");
    });
}

#[test]
fn a_commit_that_differs_only_in_its_line_ends_is_shown_once() {
    on_each_backend(|lab| {
        let play = format!("{PROJECT}; echo 'a eol=crlf' >.gitattributes; git add .; git commit -qm crlf; rm src/a; git checkout -q src
            fumehood create box --review");
        lab.host(&play).ok();
        let play =
            "x 'sed -i s/1/one/ src/a; git commit -qam one'; fumehood diff box | grep -c '^+one'";
        assert_eq!(here(lab, play).ok(), "1");
        let play = r#"x 'echo two >>docs/c; git commit -qam two; sed -i "2s/$/\r/" docs/c'; fumehood diff box | grep -c '^+two'"#;
        assert_eq!(here(lab, play).ok(), "2");
    });
}

#[test]
fn work_that_the_user_has_tried_and_taken_back_still_waits() {
    on_each_backend(|lab| {
        under_review(lab);
        let play = "x 'sed -i s/1/one/ src/a'; fumehood diff box | git apply; sleep .02; x 'sed -i s/9/nine/ src/a'
            git checkout -q .; fumehood apply box >/dev/null; xargs <src/a";
        assert_eq!(here(lab, play).ok(), "one 2 3 4 5 6 7 8 nine");
        let play = "x 'echo parent >>docs/c'; fumehood create fork --from box; fumehood apply box >/dev/null; sleep .02
            BOX=fork x 'sed -i 1ifork docs/c'; { fumehood undo box; fumehood apply fork; } >/dev/null; xargs <docs/c";
        assert_eq!(here(lab, play).ok(), "fork c parent");
    });
}

#[test]
fn a_line_that_the_sandbox_happens_to_have_elsewhere_is_not_the_users_edit() {
    on_each_backend(|lab| {
        under_review(lab);
        let play = r#"x 'printf "other\nend\n" >>src/a'; echo end >>src/a; fumehood apply box"#;
        here(lab, play).failed_with("too:\n  src/a\n");
    });
}

#[test]
fn naming_a_folder_does_not_apply_half_of_a_move() {
    on_each_backend(|lab| {
        lab.host(&format!(
            "{PROJECT}; echo only >docs/own; fumehood create box --review"
        ))
        .ok();
        let play = "x 'mkdir build; mv docs/own build; echo new >docs/new'; fumehood apply box docs >/dev/null; ls docs | xargs";
        assert_eq!(here(lab, play).ok(), "c new own");
        let play = "fumehood apply box docs build >/dev/null; ls docs build | xargs";
        assert_eq!(here(lab, play).ok(), "build: own docs: c new");
    });
}

#[test]
fn the_users_own_stash_is_not_the_sandboxs() {
    on_each_backend(|lab| {
        under_review(lab);
        let play = "echo mine >>src/a; git stash -q; x 'echo theirs >docs/c; git stash -q; git commit -qm work --allow-empty'
            git stash drop -q; git gc -q --prune=now; fumehood stop box; fumehood apply box >/dev/null
            git log -1 --format=%s; git for-each-ref --format='%(refname:lstrip=3)' refs/fumehood | xargs";
        assert_eq!(here(lab, play).ok(), "work\n+stash main");
    });
}

#[test]
fn the_removal_of_what_the_user_has_added_waits_to_be_named() {
    with_namespaces(|lab| {
        under_review(lab);
        let play = "mkdir notes; echo mine | tee new notes/a docs/own >/dev/null; x 'rm -r new notes docs'";
        let shown = here(lab, &format!("{play}; fumehood diff box"));
        assert!(!shown.ok().contains("mine"), "{shown:#?}");
        let ran = here(
            lab,
            "fumehood apply box >/dev/null; ls new notes/* docs/* | xargs",
        );
        assert_eq!(ran.ok(), "docs/own new notes/a");
        for said in [shown.stderr, ran.stderr] {
            assert!(said.contains("its path: docs/own, and 2 more"), "{said}");
        }
        let play = "fumehood apply box new docs/own >/dev/null; ls . notes | xargs
            { fumehood undo box; fumehood apply box; } >/dev/null; cat new; fumehood rm box";
        assert_eq!(here(lab, play).ok(), ".: docs notes src notes: a\nmine");
    });
}

#[test]
fn the_users_work_stays_theirs_when_the_sandbox_has_only_touched_it() {
    with_namespaces(|lab| {
        under_review(lab);
        let play = "echo mine >new; sed -i s/9/mine/ src/a; x 'touch new src/a'; fumehood diff box
            x 'git reset -q --hard; git clean -qf'; fumehood apply box >/dev/null; cat new src/a | grep -c mine";
        assert_eq!(here(lab, play).ok(), "2");
    });
}

#[test]
fn a_folder_that_git_has_made_again_can_be_removed() {
    on_each_backend(|lab| {
        under_review(lab);
        let play = "git rm -rq docs; git stash -q; x 'git mv docs manual'; fumehood apply box >/dev/null; ls | xargs";
        assert_eq!(here(lab, play).ok(), "manual src");
    });
}

#[test]
fn what_both_sides_had_is_the_base_while_the_project_has_it() {
    on_each_backend(|lab| {
        under_review(lab);
        let play = "x 'sed -i s/1/one/ src/a; echo 1 >new; rm docs/c; echo 1 >gone'; sleep .02; fumehood diff box | git apply; fumehood apply box >/dev/null
            x 'git checkout -q .; echo 2 >new; rm gone'; { fumehood apply box; fumehood undo box; fumehood apply box; } >/dev/null
            cat src/a new docs/c | xargs; ls | xargs";
        assert_eq!(here(lab, play).ok(), "1 2 3 4 5 6 7 8 9 2 c\ndocs new src");
        // The user's own return to that version is an edit like any other.
        let play = "echo 1 >new; fumehood apply box >/dev/null; cat new";
        assert_eq!(here(lab, play).ok(), "1");
        let play = "x 'echo more >>src/deep/b'; fumehood diff box src | git apply; fumehood apply box >/dev/null
            git checkout -q src; fumehood apply box >/dev/null; xargs <src/deep/b";
        assert_eq!(here(lab, play).ok(), "b more");
        let play = "x 'sed -i 1ifirst .gitignore'; fumehood diff box .gitignore | git apply; fumehood diff box >/dev/null
            x 'echo last >>.gitignore'; { fumehood apply box; fumehood undo box; git checkout -q .gitignore; fumehood apply box; } >/dev/null
            grep -c st .gitignore";
        assert_eq!(here(lab, play).ok(), "2");
    });
}

#[test]
fn a_move_can_be_applied_in_two_steps() {
    on_each_backend(|lab| {
        lab.host(&format!(
            "{PROJECT}; echo only >docs/own; fumehood create box --review"
        ))
        .ok();
        let play = "x 'mv docs/own src'; { fumehood apply box src; fumehood apply box docs; } >/dev/null; ls docs src | xargs";
        assert_eq!(here(lab, play).ok(), "docs: c src: a deep own");
    });
}

#[test]
fn a_fork_still_has_its_parents_work_once_both_are_undone() {
    on_each_backend(|lab| {
        under_review(lab);
        let play = "x 'echo parent >>docs/c'; fumehood create fork --from box; BOX=fork x 'echo fork >>docs/c'
            for it in 'apply box' 'apply fork' 'undo fork' 'undo box' 'apply fork'; do fumehood $it >/dev/null; done; xargs <docs/c";
        assert_eq!(here(lab, play).ok(), "c parent fork");
    });
}

#[test]
fn a_branch_comes_back_beside_an_earlier_one_that_is_in_its_way() {
    on_each_backend(|lab| {
        under_review(lab);
        let play = r#"x 'git switch -qc start'
            for name in fix fix/typo docs/new docs fix/typo; do
                x "git branch -m $name; git commit -qm $name --allow-empty"; fumehood apply box >/dev/null
            done; git for-each-ref --format='%(refname:lstrip=3)=%(subject)' refs/fumehood | xargs"#;
        assert_eq!(
            here(lab, play).ok(),
            "docs+=docs docs/new=docs/new fix=fix fix+typo+=fix/typo"
        );
    });
}
