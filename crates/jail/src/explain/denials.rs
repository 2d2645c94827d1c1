//! Gathers what a run was refused.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use fumehood_policy::{Denial, Size, shell_word};

use fumehood_plan::view::View;

/// Past this many different ones, denials are only counted.
const MAX_DISTINCT: usize = 1000;

/// Told of each different denial as it happens, up to the number that a receipt lists.
pub type OnDenial = Arc<dyn Fn(&Denial) + Send + Sync>;

#[derive(Default)]
pub struct Denials {
    listed: Vec<Denial>,
    places: HashMap<(String, String), usize>,
    unlisted: u64,
    on_new: Option<OnDenial>,
}

impl Denials {
    pub fn new(on_new: Option<OnDenial>) -> Self {
        Self {
            on_new,
            ..Self::default()
        }
    }

    pub fn add(&mut self, denial: Denial) {
        let key = (denial.operation.clone(), denial.target.clone());
        if let Some(earlier) = self
            .places
            .get(&key)
            .and_then(|place| self.listed.get_mut(*place))
        {
            earlier.count += denial.count;
        } else if self.listed.len() < MAX_DISTINCT {
            self.on_new.iter().for_each(|tell| tell(&denial));
            self.places.insert(key, self.listed.len());
            self.listed.push(denial);
        } else {
            self.unlisted += denial.count;
        }
    }

    pub fn listed(&self) -> &[Denial] {
        &self.listed
    }

    pub fn into_list(mut self) -> Vec<Denial> {
        if self.unlisted > 0 {
            let rule = format!("only the first {MAX_DISTINCT} targets are listed");
            self.listed.push(counted(
                Denial::new(
                    "other",
                    "further targets",
                    rule,
                    "mend those listed, and run again",
                ),
                self.unlisted,
            ));
        }
        self.listed
    }
}

fn counted(mut denial: Denial, count: u64) -> Denial {
    denial.count = count;
    denial
}

pub fn of_tasks(limit: u64, count: u64) -> Denial {
    let (rule, fix) = (
        format!("the limit of {limit} tasks"),
        format!("--tasks {}", limit * 2),
    );
    counted(
        Denial::new("start", "a process or thread", rule, fix),
        count,
    )
}

pub fn of_disk(limit: u64) -> Denial {
    let rule = format!("it is full, at its limit of {}", Size::Bytes(limit));
    Denial::new(
        "write",
        Denial::SCRATCH,
        rule,
        format!("--disk {}", Size::Bytes(limit * 2)),
    )
}

/// The first argument that names a host file which the sandbox did not show: the usual reason why
/// `fumehood run -- node app.js` fails.
pub fn unseen_argument(arguments: &[OsString], view: &View) -> Option<Denial> {
    arguments
        .iter()
        .take(64)
        .map(Path::new)
        .find_map(|argument| {
            let real = argument.canonicalize().ok().filter(|real| real.is_file())?;
            let own = ["/proc", "/dev", "/sys", "/etc"]
                .iter()
                .any(|own| real.starts_with(own))
                || view.may_be_the_images(&real);
            let shown = argument.to_string_lossy();
            (!own && !view.shows(&real)).then(|| {
                let (needed, holds) = if argument.is_relative() {
                    (".".into(), "all of this folder")
                } else {
                    (shell_word(&shown), "it")
                };
                let fix = format!(
                    "--read {needed}, which shows the command {holds}, any credentials included"
                );
                Denial::new("read", shown.clone(), "no grant covers this argument", fix)
            })
        })
}
