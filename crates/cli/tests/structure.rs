//! Imports run one way between the modules of every crate.

#![cfg(test)]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// The auditor's. Each may import only those before it.
const LAYERS: &str = "limits paths source error options syntax model catalog loader shell load osv \
                      analysis rules fix report audit";

/// Each module's path, such as `load::build`, with its code.
fn modules(folder: &Path, prefix: &str, found: &mut BTreeMap<String, String>) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        if path.is_dir() {
            modules(&path, &format!("{prefix}{name}::"), found);
        } else if path.extension().unwrap() == "rs" && !["lib", "main", "tests"].contains(&name) {
            let text = fs::read_to_string(&path).unwrap();
            let lines = text
                .split("#[cfg(test)]")
                .next()
                .unwrap()
                .split_inclusive('\n');
            let code = lines
                .filter(|line| !line.trim_start().starts_with("//"))
                .collect();
            let module = format!("{prefix}{name}");
            found.insert(module.trim_end_matches("::mod").to_owned(), code);
        }
    }
}

/// The modules that one names with `crate::` or `super::`, and its own children.
fn imports<'a>(module: &str, all: &'a BTreeMap<String, String>) -> BTreeSet<&'a str> {
    let parent = |path: &str| {
        path.rsplit_once("::")
            .map_or("", |split| split.0)
            .to_owned()
    };
    let mut named: Vec<_> = all
        .keys()
        .filter(|other| parent(other) == module)
        .cloned()
        .collect();
    for (root, base) in [
        ("crate::", String::new()),
        ("super::", parent(module) + "::"),
    ] {
        for rest in all[module].split(root).skip(1) {
            let end = rest
                .find(|c: char| !c.is_alphanumeric() && !"_:".contains(c))
                .unwrap_or(rest.len());
            let (stem, list) = rest.split_at(end);
            let items = list
                .strip_prefix('{')
                .map_or("", |list| list.split('}').next().unwrap());
            named.extend(
                (items.trim_end().trim_end_matches(','))
                    .split(',')
                    .map(|item| format!("{base}{stem}{}", item.trim())),
            );
        }
    }
    let resolve = |path: String| {
        std::iter::successors(Some(path), |path| (!path.is_empty()).then(|| parent(path)))
            .find_map(|path| Some(all.get_key_value(&path)?.0.as_str()))
    };
    named
        .into_iter()
        .filter_map(resolve)
        .filter(|other| *other != module)
        .collect()
}

type Graph = BTreeMap<String, BTreeSet<String>>;

fn graph(source: &Path) -> Graph {
    let mut all = BTreeMap::new();
    modules(source, "", &mut all);
    let imported = |module| {
        imports(module, &all)
            .into_iter()
            .map(String::from)
            .collect()
    };
    all.keys()
        .map(|module| (module.clone(), imported(module)))
        .collect()
}

/// What is left after taking away, again and again, whatever has no import or no importer.
fn cycles(mut graph: Graph) -> Graph {
    loop {
        let before = graph.clone();
        graph.retain(|module, imported| {
            imported.retain(|other| before.contains_key(other));
            !imported.is_empty() && before.values().any(|others| others.contains(module))
        });
        if graph == before {
            return graph;
        }
    }
}

fn crates() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

#[test]
fn no_crate_has_a_cycle_of_modules() {
    let sources = fs::read_dir(crates())
        .unwrap()
        .map(|it| it.unwrap().path().join("src"));
    let found = sources.map(|source| (cycles(graph(&source)), source));
    let found = Vec::from_iter(found.filter(|(cycles, _)| !cycles.is_empty()));
    assert!(found.is_empty(), "{found:?}");

    let mut spoilt = graph(&crates().join("jail/src"));
    spoilt.get_mut("protocol").unwrap().insert("sandbox".into());
    assert!(cycles(spoilt).contains_key("sandbox::create"));
}

#[test]
fn the_auditors_layers_are_in_order() {
    let graph = graph(&crates().join("audit/src"));
    assert!(graph["rules::privileged"].contains("model"));
    let layer = |module: &str| {
        let top = module.split("::").next().unwrap();
        LAYERS
            .split(' ')
            .position(|layer| layer == top)
            .unwrap_or_else(|| panic!("{top} has no layer"))
    };
    for (module, imported) in &graph {
        for other in imported {
            assert!(layer(other) <= layer(module), "{module} imports {other}");
        }
    }
}
