use std::path::Path;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;

fn matcher(patterns: &[&str], ignores_case: bool) -> Matcher {
    let mut matcher = Matcher::new(ignores_case);
    for pattern in patterns.iter().map(|text| text.parse::<Pattern>().unwrap()) {
        matcher.add(
            Tier::Chosen,
            Path::new("/p"),
            Some(&pattern),
            (!pattern.lifts).then_some(0),
        );
    }
    matcher
}

fn holds(patterns: &[&str], path: &str) -> bool {
    let matcher = matcher(patterns, false);
    matcher
        .label(&matcher.at(&Path::new("/p").join(path)))
        .is_some()
}

#[test]
fn a_name_matches_at_any_depth_and_a_path_only_from_its_start() {
    assert!(holds(&["*.key"], "a/b/.c.key") && holds(&["build/"], "a/build/b"));
    assert!(holds(&["a/b"], "a/b/c") && !holds(&["a/b"], "x/a/b") && !holds(&["./a"], "x/a"));
    assert!(holds(&["a/**"], "a/b") && !holds(&["a/**"], "a"));
    assert!(!holds(&["p"], "a"));
}

#[test]
fn the_last_match_decides() {
    let patterns = [".git", "!**/.git/*", "**/.git/hooks"];
    assert!(
        holds(&patterns, ".git")
            && holds(&patterns, ".git/hooks/x")
            && !holds(&patterns, ".git/index")
    );
}

#[test]
fn case_is_ignored_only_where_the_file_system_ignores_it() {
    for (ignores_case, path) in [
        (true, "/p/.VSCode"),
        (true, "/P/.v\u{17f}code"),
        (true, "/p/A.KEY"),
        (false, "/p/.VSCode"),
    ] {
        let matcher = matcher(&[".vscode", "*.Key"], ignores_case);
        assert_eq!(
            matcher.label(&matcher.at(Path::new(path))).is_some(),
            ignores_case,
            "{path}"
        );
    }
}

#[test]
fn the_text_for_a_path_matches_that_path_alone() {
    let text = Pattern::text_for(Path::new("/p/[id]/a*{b,c}"), Path::new("/p"));
    assert!(holds(&[&text], "[id]/a*{b,c}") && !holds(&[&text], "i/a*{b,c}"));
}

#[test]
fn what_would_silently_match_nothing_is_refused() {
    for text in ["", "!", "/", "../a", "*.{a,b}", "a\\b", "[a", "a**b"] {
        assert!(text.parse::<Pattern>().is_err(), "{text}");
    }
}

fn by_backtracking(parts: &[&str], names: &[&str]) -> bool {
    match (parts, names) {
        ([], _) => true,
        (_, []) => false,
        (["**", rest @ ..], [_, deeper @ ..]) => {
            by_backtracking(rest, names) || by_backtracking(parts, deeper)
        }
        ([part, rest @ ..], [name, deeper @ ..]) => {
            (*part == "*" || part == name) && by_backtracking(rest, deeper)
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn the_shortcut_for_files_decides_as_a_full_step_does(
        patterns in vec("!?[aé.]{0,3}[*?]?[aé]{0,3}x?", 1..6),
        name in "[aé.]{0,4}[aéx]",
    ) {
        let mut matcher = Matcher::new(false);
        for (label, pattern) in patterns.iter().filter_map(|text| text.parse::<Pattern>().ok()).enumerate() {
            matcher.add(Tier::Chosen, Path::new("/p"), Some(&pattern), (!pattern.lifts).then_some(label));
        }
        let folder = matcher.at(Path::new("/p/deeper"));
        let [quick, full] = [Matcher::step_to_file, Matcher::step].map(|step| matcher.label(&step(&matcher, &folder, name.as_ref())));
        prop_assert_eq!(quick, full);
    }

    #[test]
    fn stepping_agrees_with_backtracking(
        mut parts in vec(select(["a", "b", "*", "**"].as_slice()), 0..6),
        last in select(["a", "b"].as_slice()),
        names in vec(select(["a", "b", "c"].as_slice()), 0..8),
    ) {
        parts.push(last);
        prop_assert_eq!(holds(&[&format!("./{}", parts.join("/"))], &names.join("/")), by_backtracking(&parts, &names));
    }
}
