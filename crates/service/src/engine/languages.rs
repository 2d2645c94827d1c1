//! Languages, as data: a file's name, and the commands that compile and run it.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::OnceLock;

use fumehood_policy::{MAX_POLICY_BYTES, closest};
use serde::Deserialize;

use crate::task::Error;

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
    /// A program of its commands that is not installed.
    #[serde(skip)]
    lacks: Option<String>,
    /// `None` once its version command has failed.
    #[serde(skip)]
    pub found_version: OnceLock<Option<semver::Version>>,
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

    pub(crate) fn installed(&self) -> impl Iterator<Item = (&str, &Language)> {
        let all = self
            .0
            .iter()
            .map(|(name, language)| (name.as_str(), language));
        all.filter(|(_, language)| language.lacks.is_none())
    }

    pub(super) fn find(&self, asked: &str) -> Result<(&str, &Language), Error> {
        let asked: String = asked.trim().to_lowercase().chars().take(100).collect();
        let by_alias = || self.0.iter().find(|(_, it)| it.aliases.contains(&asked));
        let names = || self.installed().map(|(name, _)| name);
        let problem = match self.0.get_key_value(&asked).or_else(by_alias) {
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
    let table: BTreeMap<String, Language> = toml::from_str(text).map_err(|error| {
        let before = error
            .span()
            .and_then(|span| text.get(..span.start))
            .unwrap_or_default();
        format!(
            "line {}: {}",
            before.matches('\n').count() + 1,
            error.message()
        )
    })?;
    let checked = |(name, mut language): (String, Language)| {
        language.file =
            super::paths::relative(&language.file).map_err(|error| format!("{name}: {error}"))?;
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

    /// A compiler goes by the extension, so a name that was asked for is given it.
    pub fn file_for(&self, code: &str, asked: Option<&str>) -> String {
        let declared = self.named_after.as_deref().and_then(|start| {
            let rest = code.lines().find_map(|line| line.strip_prefix(start))?;
            let mut words = rest.split(|it: char| !it.is_alphanumeric() && it != '_');
            words.find(|word| !word.is_empty())
        });
        match (declared, asked) {
            (None, Some(name)) if self.compile.is_none() || name.ends_with(self.extension()) => {
                name.into()
            }
            (Some(stem), _) | (None, Some(stem)) => format!("{stem}{}", self.extension()),
            (None, None) => self.file.clone(),
        }
    }

    /// Fills in `{file}`, `{stem}`, and `{sources}`: every file with the language's extension.
    pub fn expand<'a>(
        &self,
        words: &Words,
        file: &str,
        all: impl Iterator<Item = &'a String> + Clone,
    ) -> Vec<String> {
        let never_an_option =
            |path: &str| format!("{}{path}", if path.starts_with('-') { "./" } else { "" });
        let name = file.rsplit('/').next().unwrap_or(file);
        let stem = name.strip_suffix(self.extension()).unwrap_or(name);
        let expand = |word: &String| match word.as_str() {
            "{sources}" => {
                let sources = all.clone().filter(|path| path.ends_with(self.extension()));
                sources.map(|path| never_an_option(path)).collect()
            }
            _ => vec![
                word.replace("{stem}", stem)
                    .replace("{file}", &never_an_option(file)),
            ],
        };
        words.0.iter().flat_map(expand).collect()
    }
}
