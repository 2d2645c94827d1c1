//! A request of `/v1/run`, in a sandbox that lasts.

use std::path::Path;
use std::sync::Arc;

use fumehood_policy::LimitChanges;

use super::child::{Child, Command, Input};
use super::fault::{Kind, Result};
use super::lease::random;
use super::sandbox::{InUse, Sandbox};
use crate::budget::Held;
use crate::engine::{Engine, Live, Printed, Recipe};
use crate::task::{Done, Stage, Stages, Task};

const BYTES_OF_A_CHUNK: usize = 64;

/// The code's own file or folder, which goes when the request does.
struct OwnFiles(Arc<Sandbox>, String);

impl Drop for OwnFiles {
    fn drop(&mut self) {
        let (sandbox, path) = (self.0.clone(), std::mem::take(&mut self.1));
        if let Ok(runtime) = tokio::runtime::Handle::try_current()
            && !path.is_empty()
        {
            runtime.spawn(async move { sandbox.files.remove(&path).await });
        }
    }
}

impl InUse {
    /// `held` counts its output.
    async fn stage(
        &self,
        command: Command,
        limits: LimitChanges,
        live: Option<Live>,
        held: &mut Held,
    ) -> Result<Stage> {
        let mut child = Child::spawn(&self.supervisor, self.prepare(command, limits)?).await?;
        let mut printed = Printed::new(live);
        while let Some(piece) = child.output.next().await {
            let full = || {
                Kind::Full.because("the server holds too much output, and has ended the command")
            };
            held.grow(piece.bytes.len() + BYTES_OF_A_CHUNK)
                .ok_or_else(full)?;
            printed.add(piece.is_error, &piece.bytes, false);
        }
        Ok(Stage {
            output: printed.finish(),
            receipt: child.control.wait().await?,
        })
    }

    /// Dropping the future kills the command.
    pub async fn run(&self, engine: &Engine, task: Task, live: Option<Live>) -> Result<Done> {
        if task.grading.is_some() {
            return Err(Kind::Invalid
                .because("each of `cases` needs a fresh sandbox: send them to /v1/run"));
        }
        let (limits, compile_limits) = (task.limits, task.compile_limits);
        self.supervisor.policy_for_a_command(limits)?;
        let own_name = format!("run_{}", random(8)?);
        let (cwd, stdin) = (task.cwd.clone(), task.stdin.0.clone());
        let recipe = Recipe::new(&engine.sandboxes, task, &own_name, self.limits())?;
        let mut own = OwnFiles(self.sandbox(), recipe.own_path.clone());
        // Output and fetched files are counted to the end, since each later step can be slow.
        let mut printed = self.account.open();
        let _fetched;
        let mut work = String::new();
        if let Some((first, _)) = recipe.files.first().cloned() {
            let written = self.files.write_all(recipe.files).await?;
            let start = written.first().and_then(|it| it.path.strip_suffix(&first));
            work = start.unwrap_or_default().into();
        }
        let folder = Path::new(&work)
            .join(&recipe.folder)
            .to_string_lossy()
            .into_owned();
        let compile = match recipe.compile {
            Some(words) => {
                let cwd = Some(folder.clone());
                Some(
                    self.stage(
                        Command {
                            words,
                            cwd,
                            ..Command::default()
                        },
                        compile_limits,
                        None,
                        &mut printed,
                    )
                    .await?,
                )
            }
            None => None,
        };
        let mut done = match compile {
            Some(stage) if !stage.receipt.outcome.success() => {
                Done::new(Stages::NotCompiled(stage))
            }
            compile => {
                let place = |(word, is_own): (String, bool)| match is_own {
                    true => format!(
                        "{}/{}",
                        folder.trim_end_matches('/'),
                        word.trim_start_matches("./")
                    ),
                    false => word,
                };
                let mut env = recipe.variables;
                env.retain(|name, _| !self.lease.env.contains_key(name));
                let command = Command {
                    words: recipe.words.into_iter().map(place).collect(),
                    cwd,
                    env,
                    input: Input::Holding(stdin),
                    ..Command::default()
                };
                let run = self.stage(command, limits, live, &mut printed).await?;
                Done::new(Stages::Ran {
                    compile: compile.map(Box::new),
                    run,
                })
            }
        };
        if !recipe.fetch.is_empty() && done.run().is_some() {
            let but = Some(own.1.clone())
                .filter(|it| !it.is_empty())
                .unwrap_or(own_name);
            let (all, held) = self.files.fetch(recipe.fetch, but).await?;
            _fetched = held;
            for (path, fetched) in all {
                match fetched {
                    Ok(data) => drop(done.files.insert(path, data)),
                    Err(why) => drop(done.skipped.insert(path, why)),
                }
            }
        }
        if !own.1.is_empty() {
            let _ = self.files.remove(&own.1).await;
            own.1.clear();
        }
        Ok(done)
    }
}
