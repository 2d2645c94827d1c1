//! Files that the host runs sooner or later, though no rule protects them, since projects must change them.

use std::path::Path;

use fumehood_policy::{Matcher, Pattern, Tier};

use super::version::Version;

const KINDS: &[(&str, &str)] = &[
    (
        "continuous integration runs it",
        "**/.github/workflows **/.github/actions .gitlab-ci.yml .circleci .buildkite .travis.yml .drone.yml \
         .woodpecker* .ci Jenkinsfile* azure-pipelines*.y*ml bitbucket-pipelines.yml .forgejo .gitea",
    ),
    (
        "a build or an install runs it, or what it names",
        "Makefile* makefile GNUmakefile *.mk justfile Justfile Taskfile.y*ml CMakeLists.txt *.cmake meson.build \
         configure configure.ac build.rs Cargo.toml **/.cargo rust-toolchain* package.json .yarnrc* .yarn .npmrc \
         .pnpmfile.cjs binding.gyp *.config.js *.config.cjs *.config.mjs *.config.ts setup.py setup.cfg \
         pyproject.toml requirements*.txt tox.ini noxfile.py Gemfile Rakefile *.gemspec pom.xml .mvn mvnw \
         *.gradle *.gradle.kts gradlew gradle-wrapper.* go.mod composer.json *.csproj *.props *.targets \
         build.zig BUILD BUILD.bazel *.bzl .bazelrc *.nix Dockerfile* Containerfile *compose*.y*ml install.sh",
    ),
    (
        "Python runs it unasked",
        "conftest.py sitecustomize.py usercustomize.py *.pth",
    ),
    (
        "git or a shell takes settings from it",
        ".gitattributes .env .env.* .tool-versions .python-version",
    ),
];

pub struct Risks(Matcher);

impl Risks {
    pub fn new() -> Self {
        let mut matcher = Matcher::new(false);
        for (label, (_, patterns)) in KINDS.iter().enumerate() {
            for pattern in patterns
                .split_whitespace()
                .filter_map(|it| it.parse::<Pattern>().ok())
            {
                matcher.add(Tier::Default, Path::new("/"), Some(&pattern), Some(label));
            }
        }
        Self(matcher)
    }

    pub fn of(
        &self,
        path: &Path,
        old: Option<&Version>,
        new: Option<&Version>,
    ) -> Option<&'static str> {
        let runs = |it: Option<&Version>| matches!(it, Some(Version::File { mode, .. }) if mode & 0o111 != 0);
        let named = self
            .0
            .label_at(&Path::new("/").join(path))
            .and_then(|it| KINDS.get(it));
        match (runs(old), runs(new)) {
            _ if new.is_none_or(Version::is_folder) => None,
            _ if named.is_some() => named.map(|(why, _)| *why),
            (false, true) => Some("it is a new executable"),
            (true, true) => Some("it is an executable"),
            (_, false) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pattern_is_valid_and_matches_at_any_depth() {
        for text in KINDS.iter().flat_map(|(_, it)| it.split_whitespace()) {
            assert!(text.parse::<Pattern>().is_ok(), "{text}");
        }
        let (risks, file) = (Risks::new(), Version::of_bytes(0o644, b""));
        let is_risky = |path: &str| risks.of(path.as_ref(), None, Some(&file)).is_some();
        assert!(
            [
                ".github/workflows/a.yml",
                "a/b/Makefile",
                "a/.cargo/config.toml"
            ]
            .into_iter()
            .all(is_risky)
        );
        assert!(
            !["src/main.rs", ".github/README.md"]
                .into_iter()
                .any(is_risky)
        );
    }
}
