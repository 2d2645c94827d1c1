//! Imports run one way: between the layers, and between the files of each.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// Each may import only those before it.
const LAYERS: &str = "limits paths source error options syntax model catalog loader shell load osv \
                      analysis rules fix report audit";

/// Each module's path, such as `load::build`, with its code.
fn modules(folder: &Path, prefix: &str, found: &mut BTreeMap<String, String>) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        if path.is_dir() {
            modules(&path, &format!("{prefix}{name}::"), found);
        } else if name != "lib" {
            let text = fs::read_to_string(&path).unwrap();
            let code = text.split("#[cfg(test)]").next().unwrap().to_owned();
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
                .unwrap();
            let (stem, list) = rest.split_at(end);
            let items = list
                .strip_prefix('{')
                .map_or("", |list| list.split('}').next().unwrap());
            named.extend(
                items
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

#[test]
fn imports_run_one_way() {
    let mut all = BTreeMap::new();
    modules(
        &Path::new(env!("CARGO_MANIFEST_DIR")).join("src"),
        "",
        &mut all,
    );
    let mut graph: BTreeMap<_, _> = all
        .keys()
        .map(|module| (module.as_str(), imports(module, &all)))
        .collect();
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
    // Taking away what imports nothing that is left ends with nothing, unless there is a circle.
    while let Some(leaf) = graph
        .iter()
        .find(|(_, imported)| imported.iter().all(|other| !graph.contains_key(other)))
        .map(|(module, _)| *module)
    {
        graph.remove(leaf);
    }
    assert!(graph.is_empty(), "a circle among {:?}", graph.keys());
}
