//! The contents that Git LFS keeps beside a sandbox's commits.

use super::{here, on_each_backend, under_review};

/// `keep TEXT [CONTENTS]` stores an object as Git LFS does, under the hash of the text.
const KEEP: &str = r#"keep() { id=$(echo $1 | sha256sum | cut -c1-64); folder=.git/lfs/objects/$(echo $id | sed -E "s|(..)(..).*|\1/\2|")
    mkdir -p $folder; echo ${2:-$1} >$folder/$id; }"#;
const KEPT: &str = "find .git/lfs -type f -exec cat {} + | sort | xargs";

#[test]
fn objects_come_back_with_the_commits_if_they_match_their_names() {
    on_each_backend(|lab| {
        under_review(lab);
        let play = format!(
            "x '{KEEP}; keep one; keep two; keep three forged; echo other >.git/lfs/objects/a; git commit -qm a --allow-empty'
            fumehood apply box >/dev/null; fumehood undo box >/dev/null; fumehood rm box; {KEPT}"
        );
        let ran = here(lab, &play);
        assert_eq!(ran.ok(), "one two");
        assert!(ran.stderr.contains("1 of Git LFS's files"), "{ran:?}");
    });
}

#[test]
fn no_object_is_written_through_a_link() {
    on_each_backend(|lab| {
        under_review(lab);
        let play = format!(
            "x '{KEEP}; keep one; git commit -qm a --allow-empty'; mkdir ../decoy; ln -s ../../decoy .git/lfs
            fumehood apply box >/dev/null; ls -A ../decoy"
        );
        let ran = here(lab, &play);
        assert!(
            ran.ok().is_empty() && ran.stderr.contains("1 of Git LFS's files"),
            "{ran:?}"
        );
    });
}
