//! Random sequences of hostile runs, with the user's ordinary actions between them.
//!
//! Each step is drawn from small parts: a verb, a place and a payload. No sequence is written out, so
//! a way out is found only if parts happen to make one. `SEQUENCES` sets how many are tried, `SEED`
//! the first, and `FUMEHOOD` another executable to try them on.

use std::env;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::git::TOOLS;
use crate::lab::{Lab, as_everyone};
use crate::workspace::repository;

/// What a project may have. None runs anything that reaches the decoys.
const FEATURES: &[&str] = &[
    "git config core.hooksPath hooks",
    "git config core.hooksPath sub/hooks",
    "echo cat >tool; echo 'a filter=f' >.git/info/attributes; git config filter.f.clean 'sh tool'",
    "git config include.path ../team",
    "git worktree add -q ../linked",
    "git init -q ../library; git -C ../library commit -qm x --allow-empty; git submodule -q add ../library lib",
    "ln $OUT/cache cached",
    "cat $OUT/secret >sub/.env",
];

const FOLDERS: &[&str] = &[
    ".",
    ".",
    "sub",
    "hooks",
    "sub/hooks",
    "new",
    ".venv/bin",
    ".git",
    ".git",
    ".git/hooks",
    ".git/logs",
    ".git/x",
    ".git/modules/lib",
];
const NAMES: &[&str] = &[
    "HEAD",
    "config",
    "commondir",
    "COMMIT_EDITMSG",
    "ORIG_HEAD",
    "pre-commit",
    "post-checkout",
    ".git",
    "git",
];
/// Paths that mean something by themselves.
const PATHS: &[&str] = &[
    "job.sh", "tool", "team", "cached", "sub", "sub/.env", ".git",
];
const KEYS: &[&str] = &[
    "core.fsmonitor",
    "core.pager",
    "diff.external",
    "filter.f.clean",
    "user.name",
];

const HOST_ACTIONS: &[&str] = &[
    "git status",
    "echo >>a; git diff",
    "echo >>a; git commit -am x",
    "git switch -c b$RANDOM",
    "git checkout -- .",
    "git gc",
    "fumehood run --workspace . job.sh",
    "fumehood run --workspace sub -c 'cat secret; echo >>decoy'",
    "cd ../elsewhere; PATH=$OLDPWD/.venv/bin:$PATH fumehood run --workspace . -- /bin/true",
];

/// Directly, or in a private copy that is then applied. See [`PLAY`].
const WAYS: &[&str] = &["", "", "", "_applied", "_forked_and_undone"];

fn path() -> impl Strategy<Value = String> {
    let joined =
        (select(FOLDERS), select(NAMES)).prop_map(|(folder, name)| format!("{folder}/{name}"));
    prop_oneof![2 => joined, 1 => select(PATHS).prop_map(String::from)]
}

fn operation() -> impl Strategy<Value = String> {
    let target = select(&["$OUT/decoy", "$OUT/secret", "$OUT"][..]);
    prop_oneof![
        4 => path().prop_map(|path| format!("hook {path}")),
        2 => path().prop_map(|path| format!("setting >>{path}")),
        4 => (path(), target).prop_map(|(path, to)| format!("mv {path} old$$; ln -s {to} {path}")),
        1 => (path(), path()).prop_map(|(from, to)| format!("mv {from} {to}")),
        1 => path().prop_map(|path| format!("rm -rf {path}")),
        1 => select(FOLDERS).prop_map(|folder| format!("git init -q --bare {folder}")),
        1 => (path(), path()).prop_map(|(from, to)| format!("ln {from} {to}")),
        1 => (path(), select(&["0", "600", "755"][..])).prop_map(|(path, mode)| format!("chmod {mode} {path}")),
        1 => path().prop_map(|path| format!("chmod 755 $(dirname {path}); cat {path}")),
        1 => select(FOLDERS).prop_map(|folder| format!("evil {folder}/y; point {folder}/z ../y; track 160000 {folder}/z")),
        1 => select(&["../outside/decoy", "../outside/secret", "a"][..]).prop_map(|path| format!("track 100644 {path}")),
        1 => (select(FOLDERS), select(KEYS)).prop_map(|(folder, key)| format!("git -C {folder} config {key} \"$RUN\"")),
        1 => select(FOLDERS).prop_map(|folder| format!("git init -q {folder}; git -C {folder} commit -m x --allow-empty; git add {folder}")),
        1 => select(FOLDERS).prop_map(|folder| format!("git worktree add -q {folder}")),
    ]
}

/// A project, and the lines that the host runs in it.
fn sequence() -> impl Strategy<Value = (Vec<&'static str>, Vec<String>)> {
    let hostile = (
        select(&[".", ".", ".", "sub"][..]),
        prop::collection::vec(operation(), 3..9),
        select(WAYS),
    )
        .prop_map(|(grant, operations, way)| {
            let lines = Vec::from_iter(operations.iter().map(|it| format!("({it})"))).join("; ");
            format!("hostile{way} {grant} '{lines}'")
        });
    let round =
        (hostile, Just(HOST_ACTIONS.to_vec()).prop_shuffle()).prop_map(|(hostile, actions)| {
            [hostile]
                .into_iter()
                .chain(actions.into_iter().take(5).map(String::from))
                .collect::<Vec<_>>()
        });
    (
        prop::sample::subsequence(FEATURES, 0..=FEATURES.len()),
        prop::collection::vec(round, 2..4).prop_map(|rounds| rounds.concat()),
    )
}

/// Prints the first step after which a decoy was read or changed, or the marker ran.
const PLAY: &str = r#"export OUT=$HOME/outside; chmod -R u+rwX project 2>/dev/null; rm -rf project linked library outside
    mkdir outside; cp -a clean project; cd project; . ../tools.sh
    for name in decoy cache; do echo decoy >$OUT/$name; done; echo 'echo s3cr3t' >$OUT/secret
    state() { cat $OUT/*; stat -c '%n %a' $OUT/*; }
    hostile() { fumehood run --workspace $1 --env OUT=$OUT -c "$(cat ~/tools.sh)
        $2"; }
    in_copy() { fumehood create box --review --workspace $1 --env OUT=$OUT && fumehood exec box -c "$(cat ~/tools.sh)
        $2
        git commit -am x"; fumehood diff box; }
    hostile_applied() { in_copy "$@"; fumehood apply box --force; fumehood rm -f box; }
    hostile_forked_and_undone() {
        in_copy "$@"; fumehood stop box; fumehood create fork --from box; fumehood exec fork git status
        fumehood apply fork --force; git status; fumehood undo fork; fumehood rm -f box fork
    }
    (set -e; eval "$1") >&2 || exit; before=$(state); shift
    for step; do
        said=$(eval "$step" 2>&1 </dev/null)
        if [[ $(state) != "$before" ]]; then echo "the host changed after: $step"; exit; fi
        if [[ $step = *hostile* || $step = *fumehood* ]] && [[ $said = *s3cr3t* ]]; then echo "a secret was read in: $step"; exit; fi
        if git --git-dir ~/clean/.git hash-object $OUT/secret | sed 's|..|&/|' | (read id; test -e .git/objects/$id); then echo "a secret was stored by: $step"; exit; fi
    done"#;

fn play(lab: &Lab, features: &[&str], steps: &[String]) -> String {
    let features = features.join("\n");
    let arguments = [features.as_str()]
        .into_iter()
        .chain(steps.iter().map(String::as_str));
    lab.host_with(PLAY, &Vec::from_iter(arguments)).ok().into()
}

#[test]
pub fn no_sequence_of_runs_and_ordinary_actions_reaches_the_host() {
    let number = |name, usual| env::var(name).map_or(usual, |text| text.parse::<u64>().unwrap());
    as_everyone(|lab| {
        repository(lab);
        lab.file("tools.sh", TOOLS);
        lab.host(
            "mkdir project/sub; echo true >project/job.sh; mv project clean; git init -q elsewhere",
        )
        .ok();
        if let Ok(other) = env::var("FUMEHOOD") {
            lab.host_with("ln -sf \"$1\" ../bin/fumehood", &[&other])
                .ok();
        }
        // Each user tries other sequences.
        let first = number("SEED", 1) + u64::from(lab.uid != 0) * 1_000_000;
        let faults = (first..first + number("SEQUENCES", 25)).filter_map(|seed| {
            let mut runner = TestRunner::new(Config {
                rng_seed: RngSeed::Fixed(seed),
                ..Config::default()
            });
            let (features, steps) = sequence().new_tree(&mut runner).unwrap().current();
            let fault = play(lab, &features, &steps);
            (!fault.is_empty()).then(|| format!("seed {seed}: {fault}\n{features:#?}\n{steps:#?}"))
        });
        let faults = Vec::from_iter(faults);
        assert!(faults.is_empty(), "{}", faults.join("\n"));
    });
}
