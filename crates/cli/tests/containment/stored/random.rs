//! Random operations in a private copy, against the same done directly. `SEQUENCES` sets how many are
//! tried, and `SEED` the first.

use std::env;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::{PICTURE, on_each_backend};

/// Few seeds make a link that is withheld, so these are always tried.
const WITH_CHAINED_LINKS: [u64; 2] = [117, 124];

fn path() -> impl Strategy<Value = String> {
    prop::collection::vec(select(&["a", "b", "c"][..]), 1..4).prop_map(|names| names.join("/"))
}

/// How much of a folder is copied into itself depends on the order in which the file system lists it.
fn copy(from: &str, to: &str) -> String {
    match to.starts_with(from) {
        true => ":".into(),
        false => format!("cp -rT {from} {to}"),
    }
}

fn operations(most: usize) -> impl Strategy<Value = String> {
    let one = prop_oneof![
        3 => (path(), 0..9).prop_map(|(path, line)| format!("mkdir -p $(dirname {path}); echo {line} >>{path}")),
        2 => path().prop_map(|path| format!("mkdir -p {path}")),
        2 => path().prop_map(|path| format!("rm -rf {path}")),
        3 => (path(), path()).prop_map(|(from, to)| format!("mv -T {from} {to}")),
        1 => (path(), path()).prop_map(|(from, to)| copy(&from, &to)),
        1 => (path(), path()).prop_map(|(target, link)| format!("ln -sT {target} {link}")),
        1 => (path(), select(&["700", "755", "750"][..])).prop_map(|(path, mode)| format!("chmod {mode} {path}")),
        1 => path().prop_map(|path| format!("truncate -cs 1 {path}")),
    ];
    prop::collection::vec(one, most / 2..most)
        .prop_map(|all| format!("({}; :) 2>/dev/null", all.join("; ")))
}

/// `expected`, in the project, is the picture of `../direct` but for what `apply` withholds: a new link
/// that passes through a new link. In such a link's place the project keeps what it has.
const MODEL: &str = r#"links() { (cd ../direct; find . -type l -printf '%p %i %C@\n' | sort); }
    expected() {
        rm -rf ../expected; cp -a ../direct ../expected
        new=$(comm -13 <(echo "$first_links") <(links) | cut -d' ' -f1)
        for link in $new; do for passed in $new; do
            [[ ${link%/*}/$(readlink ../direct/$link) = $passed/* ]] || continue
            rm -rf ../expected/$link; find . -path $link -prune -exec cp -aT {} ../expected/{} ';'
        done; done
        picture ../expected
    }"#;

/// The first line makes the project. After each of the others comes a stop, a fork or an apply.
const PLAY: &str = r#"set -e; rm -rf project direct; mkdir project; cd project; sh -c "$1"; shift; cp -a . ../direct
    first_links=$(links)
    same() { [[ $2 = "$(picture .)" ]] || { echo "$1 differs:"; diff <(echo "$2") <(picture .); exit; }; }
    apply() {
        first=$(picture .); wanted=$(expected); fumehood apply $box >/dev/null; same apply "$wanted"
        [[ $first != "$(picture .)" ]] || return 0
        fumehood undo $box >/dev/null; same undo "$first"; fumehood apply $box >/dev/null; same again "$wanted"
    }
    box=box; fumehood create $box --review
    while (($#)); do
        fumehood exec $box -c "$1"; (cd ../direct; sh -c "$1")
        case $2 in
            stop) fumehood stop $box ;;
            *fork) [[ $2 = fork ]] || fumehood stop $box; fumehood create ${box}f --from $box; fumehood rm -f $box; box+=f ;;
            apply) apply ;;
        esac
        shift 2
    done
    apply; [[ $wanted = "$(picture ../direct)" ]] || force=-f; fumehood rm $force $box"#;

#[test]
fn native_only_apply_gives_the_tree_that_working_directly_would_and_undo_the_first() {
    let number = |name, usual| env::var(name).map_or(usual, |text| text.parse::<u64>().unwrap());
    on_each_backend(|lab| {
        let first = number("SEED", 1) + u64::from(lab.uid != 0) * 1_000_000;
        for seed in (first..first + number("SEQUENCES", 6)).chain(WITH_CHAINED_LINKS) {
            let mut runner = TestRunner::new(Config {
                rng_seed: RngSeed::Fixed(seed),
                ..Config::default()
            });
            let round = (
                operations(12),
                select(&["stop", "fork", "stopped-fork", "apply"][..]),
            );
            let sequence = (operations(24), prop::collection::vec(round, 2..5));
            let (project, rounds) = sequence.new_tree(&mut runner).unwrap().current();
            let rounds = rounds.iter().flat_map(|(line, then)| [line.as_str(), then]);
            let arguments = Vec::from_iter([project.as_str()].into_iter().chain(rounds));
            let ran = lab.host_with(&format!("{PICTURE}\n{MODEL}\n{PLAY}"), &arguments);
            assert!(
                ran.code == 0 && ran.stdout.is_empty(),
                "seed {seed}: {arguments:#?}\n{}\n{}",
                ran.stdout,
                ran.stderr
            );
        }
    });
}
