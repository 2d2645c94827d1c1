//! The exact releases that lockfiles name.

use serde::Deserialize;

use crate::catalog::hosts;
use crate::loader::Loader;
use crate::model::{Package, Release};
use crate::paths;
use crate::source::{File, Span, Text, range_in};
use crate::syntax::error::SyntaxError;
use crate::syntax::toml_file::parse_toml;
use crate::syntax::tree::Node;
use crate::syntax::{json, yaml};

const NPM: &str = "npm";
const PYTHON: &str = "PyPI";
/// OSV's name for Cargo's ecosystem; an identifier in its protocol, never an address.
const CARGO: &str = "crates.io";

fn package(ecosystem: &'static str, name: &str, version: &str, span: Span) -> Option<Package> {
    // A package that is installed under another name.
    let real = version
        .strip_prefix("npm:")
        .and_then(|real| real.rsplit_once('@'));
    let (name, version) = real.unwrap_or((name, version));
    // Anything else is a link, a path or a repository.
    let release = Release {
        ecosystem,
        name: name.to_owned(),
        version: version.to_owned(),
    };
    version
        .starts_with(|c: char| c.is_ascii_digit())
        .then_some(Package {
            release,
            span,
            is_private: false,
        })
}

pub fn is_lockfile(name: &str) -> bool {
    let known = [
        "package-lock.json",
        "npm-shrinkwrap.json",
        "pnpm-lock.yaml",
        "yarn.lock",
        "bun.lock",
        "bun.lockb",
        "Cargo.lock",
        "poetry.lock",
        "uv.lock",
        "pdm.lock",
        "Pipfile.lock",
    ];
    known.contains(&name) || name.starts_with("requirements") && name.ends_with(".txt")
}

pub fn packages(loader: &mut Loader, file: &File) -> Vec<Package> {
    let parsed = match paths::name(&file.path) {
        "package-lock.json" | "npm-shrinkwrap.json" => json::parse(file).map(|root| npm(&root)),
        "Pipfile.lock" => json::parse(file).map(|root| pipenv(&root)),
        "bun.lock" => json::parse(file).map(|root| {
            root.entries_of("packages")
                .iter()
                .filter_map(|(_, entry)| {
                    from(
                        entry.items().get(1).and_then(Node::as_str),
                        versioned(&entry.items().first()?.text()?),
                    )
                })
                .collect()
        }),
        "pnpm-lock.yaml" => yaml::parse(file).map(|roots| {
            roots
                .iter()
                .flat_map(|root| root.entries_of("packages"))
                .filter_map(|(key, entry)| {
                    from(
                        entry.at(&["resolution", "tarball"]).and_then(Node::as_str),
                        versioned(key),
                    )
                })
                .collect()
        }),
        "yarn.lock" => Ok(yarn(file)),
        "Cargo.lock" => from_toml(file, CARGO),
        "poetry.lock" | "uv.lock" | "pdm.lock" => from_toml(file, PYTHON),
        "bun.lockb" => {
            loader.gap(
                8,
                file.span.part(0..0),
                "this lockfile is binary, and was not checked",
            );
            Ok(Vec::new())
        }
        _ => Ok(requirements(loader, file)),
    };
    let (private, public): (Vec<_>, _) = loader
        .checked(parsed)
        .unwrap_or_default()
        .into_iter()
        .partition(|package| package.is_private);
    if let Some(first) = private.first() {
        loader.gap(8, first.span, "packages from another registry than the public one were not checked, and their names were not sent");
    }
    public
}

/// Whether `source` is the URL of something other than an ecosystem's public registry.
fn is_private(source: &str) -> bool {
    const PUBLIC: &[&str] = &[
        CARGO,
        "npmjs.org",
        "npmjs.com",
        "yarnpkg.com",
        "pypi.org",
        "pythonhosted.org",
    ];
    let is_public = PUBLIC
        .iter()
        .any(|domain| hosts::is_under(hosts::of_url(source), domain))
        || source.ends_with("github.com/rust-lang/crates.io-index");
    source.contains("://") && !is_public
}

fn from(source: Option<&str>, package: Option<Package>) -> Option<Package> {
    package.map(|package| Package {
        is_private: source.is_some_and(is_private),
        ..package
    })
}

fn npm(root: &Node) -> Vec<Package> {
    let entry = |name: &str, key: &Text, node: &Node| {
        let name = node.get("name").and_then(Node::as_str).unwrap_or(name);
        from(
            node.get("resolved").and_then(Node::as_str),
            package(NPM, name, node.get("version")?.as_str()?, key.span),
        )
    };
    if root.get("packages").is_some() {
        let installed = |(key, node): &(Text, Node)| {
            entry(key.value.rsplit_once("node_modules/")?.1, key, node)
        };
        return root
            .entries_of("packages")
            .iter()
            .filter_map(installed)
            .collect();
    }
    let (mut packages, mut pending) = (Vec::new(), vec![root]);
    while let Some(parent) = pending.pop() {
        for (key, node) in parent.entries_of("dependencies") {
            packages.extend(entry(&key.value, key, node));
            pending.push(node);
        }
    }
    packages
}

/// `name@1.2.3`, or pnpm's older `/name/1.2.3`, with any peers after it.
fn versioned(key: &Text) -> Option<Package> {
    let plain = key.value.trim_start_matches('/').split('(').next()?;
    let scope = if plain.starts_with('@') {
        plain.find('/')? + 1
    } else {
        0
    };
    let (name, version) = plain.split_at_checked(scope + plain.get(scope..)?.find(['@', '/'])?)?;
    package(NPM, name, version.get(1..)?.split('_').next()?, key.span)
}

/// What comes before the `@` that ends a name.
fn name_in(text: &str) -> Option<&str> {
    text.get(..=text.get(1..)?.find('@')?)
}

fn yarn(file: &File) -> Vec<Package> {
    let mut heading = None;
    let mut packages: Vec<Package> = Vec::new();
    for (line, span) in file.lines() {
        if !line.starts_with([' ', '#']) {
            let first = line.trim_start_matches('"');
            let real = first
                .split(',')
                .next()
                .and_then(|one| name_in(one.split_once("@npm:")?.1));
            let name = real.or(name_in(first));
            heading = name
                .filter(|_| !line.contains("@workspace:"))
                .map(|name| (name.to_owned(), span));
        }
        let field = |name: &str| Some(line.strip_prefix(name)?.trim_matches([' ', ':', '"']));
        let Some((name, span)) = &heading else {
            continue;
        };
        packages.extend(field("  version").and_then(|version| package(NPM, name, version, *span)));
        if let Some((source, own)) =
            field("  resolved").zip(packages.last_mut().filter(|last| last.span == *span))
        {
            own.is_private = is_private(source);
        }
    }
    packages
}

fn pipenv(root: &Node) -> Vec<Package> {
    let entries = root
        .entries()
        .iter()
        .flat_map(|(_, section)| section.entries());
    entries
        .filter_map(|(name, node)| {
            let index = node.get("index").and_then(Node::as_str);
            let mut sources = root
                .at(&["_meta", "sources"])
                .map_or(&[][..], Node::items)
                .iter()
                .take(16);
            let source = sources.find(|source| {
                index.is_none() || source.get("name").and_then(Node::as_str) == index
            });
            let version = node.get("version")?.as_str()?.strip_prefix("==")?;
            from(
                source.and_then(|source| source.get("url")?.as_str()),
                package(PYTHON, &name.value, version, name.span),
            )
        })
        .collect()
}

fn from_toml(file: &File, ecosystem: &'static str) -> Result<Vec<Package>, SyntaxError> {
    #[derive(Deserialize)]
    struct Lock {
        #[serde(default)]
        package: Vec<Entry>,
    }
    #[derive(Deserialize)]
    struct Entry {
        name: toml::Spanned<String>,
        version: Option<String>,
        source: Option<toml::Value>,
    }
    // The names of the project's own packages are not sent anywhere.
    let is_published = |entry: &&Entry| match &entry.source {
        None => ecosystem == PYTHON,
        Some(source) => {
            source.get("registry").is_some()
                // Poetry's word for another index.
                || source.get("type").and_then(toml::Value::as_str) == Some("legacy")
                || source
                    .as_str()
                    .is_some_and(|source| !source.starts_with("git+"))
        }
    };
    let lock: Lock = parse_toml(file)?;
    let published = lock.package.iter().filter(is_published);
    Ok(published
        .filter_map(|entry| {
            let source = entry.source.as_ref().and_then(|source| {
                source
                    .get("registry")
                    .or(source.get("url"))
                    .unwrap_or(source)
                    .as_str()
            });
            from(
                source,
                package(
                    ecosystem,
                    entry.name.get_ref(),
                    entry.version.as_ref()?,
                    file.span.part(entry.name.span()),
                ),
            )
        })
        .collect())
}

/// Whether a line brings in a file that is not found as a lockfile itself.
fn is_unread(line: &str) -> bool {
    let named = line
        .strip_prefix("--requirement")
        .or(line.strip_prefix("-r"));
    named.is_some_and(|path| !is_lockfile(paths::name(path.trim_matches([' ', '=']))))
}

fn requirements(loader: &mut Loader, file: &File) -> Vec<Package> {
    let (mut packages, mut unpinned) = (Vec::new(), None);
    for (line, span) in file.lines() {
        let requirement = line.split(['#', ';', '\\']).next().unwrap_or("").trim();
        let span = span.part(range_in(line, requirement));
        match requirement
            .split_once("==")
            .filter(|(_, version)| !version.contains('*'))
        {
            _ if is_unread(requirement) => loader.gap(
                8,
                span,
                "the requirements in this other file were not checked for vulnerabilities",
            ),
            _ if requirement.is_empty() || requirement.starts_with('-') => {}
            Some((name, version)) => packages.extend(package(
                PYTHON,
                name.split('[').next().unwrap_or(name).trim(),
                version
                    .trim_start_matches('=')
                    .split_whitespace()
                    .next()
                    .unwrap_or(""),
                span,
            )),
            None => unpinned = unpinned.or(Some(span)),
        }
    }
    // pip may take any of the names from any of its indexes.
    let names_index = |line: &&str| {
        ["-i ", "--index-url", "--extra-index-url"]
            .iter()
            .any(|option| line.starts_with(option))
    };
    if file
        .text
        .lines()
        .filter(names_index)
        .any(|line| is_private(line.trim_end()))
    {
        packages
            .iter_mut()
            .for_each(|package| package.is_private = true);
    }
    if let Some(span) = unpinned {
        loader.gap(
            8,
            span,
            "requirements without an exact version were not checked for vulnerabilities",
        );
    }
    packages
}
