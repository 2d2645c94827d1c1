//! Languages, as data: a file's name, and the commands that compile and run it.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::OnceLock;

use fumehood_policy::{MAX_POLICY_BYTES, closest, toml_problem};
use serde::Deserialize;

use super::{java, paths};
use crate::task::{Data, Dialect, Error};

/// How the name ends that Piston gives to a file that has none.
const UNNAMED: &str = ".code";

/// A command with at least its program.
#[derive(Debug, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct Words(pub Vec<String>);

impl TryFrom<Vec<String>> for Words {
    type Error = &'static str;

    fn try_from(words: Vec<String>) -> Result<Self, Self::Error> {
        match words.first() {
            Some(program) if !program.is_empty() && !program.contains(' ') => Ok(Self(words)),
            _ => Err(
                "a command is a list of words that starts with its program, as in [\"ruby\", \"{file}\"]",
            ),
        }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(untagged, expecting = "a text, or a list of texts")]
enum Signs {
    One(String),
    Any(Vec<String>),
    #[default]
    #[serde(skip)]
    None,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Language {
    #[serde(default)]
    pub aliases: Vec<String>,
    pub file: String,
    /// If a line of the code starts with this, the word after it names the file.
    named_after: Option<String>,
    pub compile: Option<Words>,
    /// What the compiler makes that the program needs.
    #[serde(default = "everything")]
    pub keep: Vec<String>,
    pub run: Words,
    pub version: Option<Words>,
    /// Variables for `run`.
    #[serde(default)]
    env: BTreeMap<String, String>,
    /// What the runtime says on standard error when it is refused memory.
    #[serde(default)]
    out_of_memory: Signs,
    #[serde(default)]
    graded: Variant,
    #[serde(default)]
    piston: Variant,
    #[serde(default)]
    fusion: Variant,
    /// A program of its commands that is not installed.
    #[serde(skip)]
    lacks: Option<String>,
    /// `None` once its version command has failed.
    #[serde(skip)]
    pub found_version: OnceLock<Option<semver::Version>>,
}

/// What differs for one kind of request. With `run` alone there is no compiler.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Variant {
    /// These come before other languages' names.
    aliases: Vec<String>,
    compile: Option<Words>,
    run: Option<Words>,
    /// By name, to put beside the code.
    files: BTreeMap<String, String>,
}

pub struct Commands<'a> {
    pub language: &'a Language,
    pub compile: Option<&'a Words>,
    pub run: &'a Words,
}

pub struct Names {
    /// The code's.
    pub file: String,
    class: Option<String>,
}

/// A program's limits, in bytes.
#[derive(Clone, Copy)]
pub struct Sizes {
    pub memory: u64,
    pub stack: u64,
}

impl Sizes {
    /// A runtime needs some memory beside its heap, and must meet the end of its stack before the
    /// kernel's limits do, so that the program can catch that.
    fn fill_in(self, text: &str) -> String {
        let heap = (self.memory / 2).max(self.memory.saturating_sub((48 << 20) + self.memory / 32));
        let stack = (self.memory / 3 * 2).min(self.stack / 8 * 7).min(1 << 30);
        text.replace("{heap_mb}", &(heap >> 20).to_string())
            .replace("{stack_kb}", &(stack >> 10).to_string())
    }
}

fn folder_of(path: &str) -> Option<&Path> {
    Path::new(path).parent()
}

fn everything() -> Vec<String> {
    vec!["*".into()]
}

#[derive(Debug)]
pub struct Languages(BTreeMap<String, Language>);

impl Languages {
    /// The built-in ones, and those of the operator's file, which replace any of the same name.
    pub fn load(file: Option<&Path>) -> Result<Self, String> {
        let mut all = parse(include_str!("languages.toml"))?;
        if let Some(path) = file {
            let text = fumehood_plan::planted::read_text(path, MAX_POLICY_BYTES);
            let own = text
                .map_err(|error| error.to_string())
                .and_then(|text| parse(&text));
            all.extend(own.map_err(|error| format!("{}: {error}", path.display()))?);
        }
        Ok(Self(all))
    }

    pub(super) fn look_for_programs(&mut self, search_path: &std::ffi::OsStr) {
        let is_program = |path: &Path| {
            (path.metadata()).is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
        };
        for language in self.0.values_mut() {
            let commands = language.compile.iter().chain([&language.run]);
            language.lacks = (commands.filter_map(|words| words.0.first()))
                .filter(|program| !program.starts_with(['.', '{']))
                .find(|program| {
                    !std::env::split_paths(search_path).any(|at| is_program(&at.join(program)))
                })
                .cloned();
        }
    }

    /// Has a language run by another program.
    pub(super) fn replace_program(&mut self, language: &str, program: String) {
        let run = self.0.get_mut(language).map(|it| &mut it.run.0);
        if let Some(first) = run.and_then(|words| words.first_mut()) {
            *first = program;
        }
    }

    /// Whether a command of the operator's starts with this word.
    pub(super) fn have_program(&self, word: &str) -> bool {
        self.0.values().any(|language| {
            let variants = [&language.graded, &language.piston, &language.fusion];
            let others = variants.into_iter().flat_map(|it| [&it.compile, &it.run]);
            let optional = others.chain([&language.compile, &language.version]);
            let mut commands = optional.flatten().chain([&language.run]);
            commands.any(|words| words.0.first().is_some_and(|it| it == word))
        })
    }

    pub(crate) fn installed(&self) -> impl Iterator<Item = (&str, &Language)> {
        let all = self
            .0
            .iter()
            .map(|(name, language)| (name.as_str(), language));
        all.filter(|(_, language)| language.lacks.is_none())
    }

    pub(super) fn find(&self, asked: &str, dialect: Dialect) -> Result<(&str, &Language), Error> {
        let asked: String = asked.trim().to_lowercase().chars().take(100).collect();
        let by_alias = || self.0.iter().find(|(_, it)| it.aliases.contains(&asked));
        let names = || self.installed().map(|(name, _)| name);
        let is_called_so = |it: &Language| {
            it.variant(dialect)
                .is_some_and(|it| it.aliases.contains(&asked))
        };
        let in_dialect = self.0.iter().find(|(_, it)| is_called_so(it));
        let problem = match in_dialect
            .or(self.0.get_key_value(&asked))
            .or_else(by_alias)
        {
            Some((
                name,
                Language {
                    lacks: Some(program),
                    ..
                },
            )) => {
                format!("{name} needs {program}, which is not installed here")
            }
            Some((name, language)) => return Ok((name, language)),
            None => match closest(&asked, names()) {
                Some(meant) => format!("no language is named {asked:?}: did you mean {meant:?}?"),
                None => format!(
                    "no language is named {asked:?}: use {}",
                    Vec::from_iter(names()).join(", ")
                ),
            },
        };
        Err(Error::Invalid(problem))
    }
}

fn parse(text: &str) -> Result<BTreeMap<String, Language>, String> {
    let table: BTreeMap<String, Language> =
        toml::from_str(text).map_err(|error| toml_problem(text, &error))?;
    let checked = |(name, mut language): (String, Language)| {
        language.file =
            paths::relative(&language.file).map_err(|error| format!("{name}: {error}"))?;
        language
            .aliases
            .iter_mut()
            .for_each(|alias| *alias = alias.to_lowercase());
        Ok((name.to_lowercase(), language))
    };
    table.into_iter().map(checked).collect()
}

impl Language {
    fn extension(&self) -> &str {
        self.file
            .rfind('.')
            .and_then(|dot| self.file.get(dot..))
            .unwrap_or_default()
    }

    fn variant(&self, dialect: Dialect) -> Option<&Variant> {
        match dialect {
            Dialect::Native => None,
            Dialect::Graded => Some(&self.graded),
            Dialect::Piston => Some(&self.piston),
            Dialect::Fusion => Some(&self.fusion),
        }
    }

    fn sources<'a>(&self, files: &'a BTreeMap<String, Data>) -> impl Iterator<Item = &'a String> {
        files.keys().filter(|path| path.ends_with(self.extension()))
    }

    pub fn commands(&self, dialect: Dialect, files: &BTreeMap<String, Data>) -> Commands<'_> {
        let (compile, run) = match self
            .variant(dialect)
            .map(|it| (it.compile.as_ref(), it.run.as_ref()))
        {
            Some((Some(compile), run)) => (Some(compile), run.unwrap_or(&self.run)),
            // Only the compiler would find any other source.
            Some((None, Some(run)))
                if self.compile.is_none() || self.sources(files).count() <= 1 =>
            {
                (None, run)
            }
            _ => (self.compile.as_ref(), &self.run),
        };
        Commands {
            language: self,
            compile,
            run,
        }
    }

    pub fn own_files(&self, dialect: Dialect) -> impl Iterator<Item = (String, Data)> {
        let files = self.variant(dialect).into_iter().flat_map(|it| &it.files);
        files.map(|(name, text)| (name.clone(), text.clone().into()))
    }

    /// A traceback indents the source that it quotes, and a program's own error may end in the same words.
    pub fn says_out_of_memory(&self, printed: &str) -> bool {
        let signs = match &self.out_of_memory {
            Signs::One(sign) => std::slice::from_ref(sign),
            Signs::Any(signs) => signs,
            Signs::None => &[],
        };
        let has = |line: &str, sign: &String| {
            let mut before = line
                .match_indices(sign)
                .filter_map(|(at, _)| line.get(..at));
            before.any(|it| !it.ends_with(char::is_alphanumeric))
        };
        let mut lines = printed.lines().filter(|it| !it.starts_with("    "));
        lines.any(|line| signs.iter().any(|sign| has(line, sign)))
    }

    /// Whether its code can have any name, and makes no other file.
    pub fn is_named_freely(&self) -> bool {
        self.compile.is_none() && self.named_after.is_none() && self.extension() != ".java"
    }

    pub fn is_unnamed(&self, path: &str, dialect: Dialect) -> bool {
        dialect == Dialect::Piston && path.ends_with(UNNAMED)
    }

    /// Piston compiles each file that has no name, and C++ under its other extensions too.
    pub fn name_of_other(&self, path: String, dialect: Dialect) -> String {
        let is_cpp = (dialect, self.extension()) == (Dialect::Piston, ".cpp")
            && [".cc", ".cxx"].iter().any(|it| path.ends_with(it));
        match self.piston.compile.is_some() && (is_cpp || self.is_unnamed(&path, dialect)) {
            true => path + self.extension(),
            false => path,
        }
    }

    /// A compiler goes by the extension, so a name that was asked for is given it.
    pub fn names_for(
        &self,
        code: &str,
        asked: Option<String>,
        dialect: Dialect,
        others: &BTreeMap<String, Data>,
    ) -> Result<Names, Error> {
        let extension = self.extension();
        let (public, class) = match (extension == ".java").then(|| java::classes(code)) {
            Some(classes) => (classes.public, classes.main),
            None => (None, None),
        };
        let declared = self.named_after.as_deref().and_then(|start| {
            let rest = code.lines().find_map(|line| line.strip_prefix(start))?;
            let mut words = rest.split(|it: char| !it.is_alphanumeric() && it != '_');
            words.find(|word| !word.is_empty())
        });
        let file = match (declared.map(String::from).or(public), asked) {
            (None, Some(name)) if self.compile.is_none() || name.ends_with(extension) => name,
            (Some(stem), _) | (None, Some(stem)) => stem + extension,
            // These clients do not know the usual name, and may have given it to another file.
            (None, None) if matches!(dialect, Dialect::Piston | Dialect::Fusion) => {
                let numbered = (1..).map(|number| format!("code{number}_{}", self.file));
                let mut names = [self.file.clone()].into_iter().chain(numbered);
                names
                    .find(|name| !others.contains_key(name))
                    .unwrap_or_default()
            }
            (None, None) => self.file.clone(),
        };
        Ok(Names {
            file: paths::relative(&file)?,
            class,
        })
    }

    /// Fills in the names and the sizes. `{sources}` is every file with the language's extension, and
    /// `{siblings}` those of them in the code's own folder.
    pub fn expand(
        &self,
        words: &Words,
        names: &Names,
        sizes: Sizes,
        files: &BTreeMap<String, Data>,
    ) -> Vec<String> {
        let never_an_option = |path: &str| {
            format!(
                "{}{path}",
                if path.starts_with(['-', '@']) {
                    "./"
                } else {
                    ""
                }
            )
        };
        let name = names.file.rsplit('/').next().unwrap_or(&names.file);
        let stem = name.strip_suffix(self.extension()).unwrap_or(name);
        let expand = |word: &String| match word.as_str() {
            "{sources}" | "{siblings}" => self
                .sources(files)
                .filter(|path| word == "{sources}" || folder_of(path) == folder_of(&names.file))
                .map(|path| never_an_option(path))
                .collect(),
            _ => vec![
                (sizes.fill_in(word))
                    .replace("{class}", names.class.as_deref().unwrap_or(stem))
                    .replace("{stem}", stem)
                    .replace("{file}", &never_an_option(&names.file)),
            ],
        };
        words.0.iter().flat_map(expand).collect()
    }

    pub fn variables(&self, sizes: Sizes) -> BTreeMap<String, String> {
        (self.env.iter())
            .map(|(name, value)| (name.clone(), sizes.fill_in(value)))
            .collect()
    }
}
