//! Which of a private copy's changes may reach the project: those that a workspace would have allowed.

use std::path::{Component, Path, PathBuf};

use fumehood_policy::Policy;

use crate::environment::HostEnvironment;
use crate::paths::trace;
use crate::planted::Projects;
use crate::refusal::Refusal;
use crate::rules::git::Reach;
use crate::rules::{self, Rules};
use crate::view::View;

/// Takes paths from the top of the project.
pub struct Judge {
    rules: Rules,
    view: View,
    allows_links: bool,
}

impl Judge {
    /// `project` is the real path of the policy's workspace.
    pub fn new(policy: &Policy, project: &Path) -> Result<Self, Refusal> {
        let (mut view, projects) = (View::default(), Projects::of(policy));
        view.grant_all(policy, &projects)?;
        view.grant_named(&projects, project, true, &[])?;
        Ok(Self {
            rules: rules::compose(policy, &view, &HostEnvironment::read(), project.into())?.0,
            allows_links: policy.symlinks,
            view,
        })
    }

    pub fn hides(&self, path: &Path) -> bool {
        self.rules.hides(&self.rules.project.join(path)).is_some()
    }

    /// Why nothing may be put at a path, or taken from it.
    pub fn objection(&self, path: &Path) -> Option<String> {
        let real = self.rules.project.join(path);
        if self.hides(path) {
            return Some("the project has a hidden file there".into());
        }
        if !self.view.is_writable(&real) {
            return Some("the policy grants it only for reading".into());
        }
        let git = self.rules.git.as_ref();
        let in_git_folder = git.filter(|git| git.place(&real).is_some());
        let named = git.filter(|git| git.reach_of_programs(&real) == Some(Reach::Within));
        let label = (self.rules.protected.label_at(&real))
            .or(in_git_folder.map(|git| git.labels.folder))
            .or(named.map(|git| git.labels.named));
        self.explain(label)
    }

    /// The same for a symbolic link. `is_new_link` knows the others that the project may come to have.
    pub fn objection_to_link(
        &self,
        path: &Path,
        target: &Path,
        is_new_link: impl Fn(&Path) -> bool,
    ) -> Option<String> {
        if !self.allows_links {
            return Some("the policy allows no symbolic link".into());
        }
        let (project, matcher) = (&self.rules.project, &self.rules.protected);
        let (real, git) = (project.join(path), self.rules.git.as_ref());
        let position = matcher.at(&real);
        let on_the_way = git.filter(|git| git.reach_of_programs(&real).is_some());
        let redirects = (position.is_on_the_way)
            .then(|| {
                matcher
                    .label_named_beneath(&position)
                    .or(matcher.label_beneath(&position))
            })
            .flatten()
            .or(on_the_way.map(|git| git.labels.named));
        // The user's own links may lead on from there.
        let reached = destination(project, path, target).and_then(|inside| {
            let (real, _) = trace(&project.join(&inside)).ok()?;
            Some([real.strip_prefix(project).ok()?.into(), inside])
        });
        // The user may put a secret there later.
        let has_a_secrets_name = |real: &Path| self.rules.secret_names.label_at(real).is_some();
        let is_barred = |stop: &PathBuf| {
            let real = project.join(stop);
            self.rules.hidden_beneath(&real).is_some()
                || (self.view.is_writable(&real) && self.objection(stop).is_some())
                || self.hides(stop)
                || has_a_secrets_name(&real)
        };
        match reached {
            None => Some("it is a link that leaves the project".into()),
            Some([_, inside]) if inside.ancestors().skip(1).any(is_new_link) => {
                Some("it is a link that leads through another new link".into())
            }
            Some(stops) if stops.iter().any(is_barred) => {
                Some("it is a link to what is hidden or protected".into())
            }
            Some(_) if has_a_secrets_name(&real) => {
                Some("it is a link with the name of a secret".into())
            }
            Some(_) => self.explain(redirects),
        }
    }

    fn explain(&self, label: Option<usize>) -> Option<String> {
        let why = self.rules.labels.get(label?).map_or("", |label| label.why);
        Some(
            if why.is_empty() {
                "the policy protects it"
            } else {
                why
            }
            .into(),
        )
    }
}

/// `None` if a link leaves the project, or could be made to. A `..` after a name could, since that name
/// may become a link later.
fn destination(project: &Path, link: &Path, target: &Path) -> Option<PathBuf> {
    let (mut reached, rest) = match target.strip_prefix(project) {
        Ok(rest) => (PathBuf::new(), rest),
        Err(_) => (link.parent()?.to_owned(), target),
    };
    let mut has_descended = false;
    for part in rest.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if !has_descended && reached.pop() => {}
            Component::Normal(name) => {
                has_descended = true;
                reached.push(name);
            }
            _ => return None,
        }
    }
    Some(reached)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_stays_only_if_no_later_link_could_lead_it_out() {
        let leads =
            |link: &str, target: &str| destination("/p".as_ref(), link.as_ref(), target.as_ref());
        for (link, target, inside) in [
            ("a/l", "../b", "b"),
            ("l", "./a/b", "a/b"),
            ("a/l", "/p/b", "b"),
        ] {
            assert_eq!(leads(link, target), Some(inside.into()));
        }
        for (link, target) in [
            ("l", ".."),
            ("a/l", "../../p"),
            ("l", "a/../b"),
            ("l", "/p/../x"),
            ("l", "/px"),
        ] {
            assert_eq!(leads(link, target), None, "{target}");
        }
    }
}
