//! What is hidden and protected inside the grants, worked out on the host before a run.
//!
//! Hiding is a mount over what exists. Protecting is a question that the guard asks of each write.

mod compose;
mod doubt;
mod exempt;
pub mod git;
mod harmless;
mod mask;
mod near_miss;
mod secrets;
mod survey;
mod table;

pub use compose::compose;
pub(crate) use doubt::looks_like_a_key;
pub use exempt::blob_hashes;
pub use mask::{fill_mask, is_blob_of_mask};
pub(crate) use secrets::secrets_in;
pub use table::{Effect, Label, Rules, Source};

#[cfg(test)]
mod tests {
    use super::*;

    /// Few machines can mount a file system that ignores case, so other names stand in for one.
    #[test]
    fn where_case_is_ignored_another_name_for_a_hidden_file_is_hidden() {
        let top = tempfile::tempdir().unwrap();
        let at = |name: &str| top.path().join(name);
        std::fs::create_dir(at("app")).unwrap();
        std::fs::write(at("app/.env"), "").unwrap();
        std::fs::hard_link(at("app/.env"), at(".ENV")).unwrap();
        std::os::unix::fs::symlink("app", at("APP")).unwrap();
        let mut rules = Rules::default();
        rules.hidden.insert(at("app/.env"), 7);
        let seen = |rules: &Rules| (rules.hides(&at(".ENV")), rules.hidden_beneath(&at("APP/")));
        assert_eq!(seen(&rules), (None, None));
        rules.expect_other_spellings();
        assert_eq!(
            (seen(&rules), rules.hides(&at("app"))),
            ((Some(7), Some(7)), None)
        );
    }
}
