//! `fumehood image`, and the image of any other command.

use std::path::Path;
use std::process::ExitCode;

use fumehood_policy::{Policy, Rootfs, printable, printable_json};
use fumehood_runtime::image::{self, Cache, Held, Listed};
use fumehood_runtime::load::resolve_path;
use fumehood_runtime::stored::{Error, Result};
use serde_json::json;

use crate::{print, say, table};

#[derive(clap::Subcommand)]
pub enum Action {
    /// Fetch and unpack an image, even if the cache has one of that name, and print its digest
    #[command(
        after_help = "Examples:\n  fumehood image pull python:3.13\n  fumehood image pull ./saved.tar"
    )]
    Pull {
        #[arg(value_name = "REF", required = true)]
        references: Vec<String>,
    },
    /// List the images in the cache
    #[command(after_help = "Example:\n  fumehood image ls --json")]
    Ls {
        /// Print a list of objects
        #[arg(long)]
        json: bool,
    },
    /// Remove an image, by its reference or the start of its digest
    #[command(after_help = "Example:\n  fumehood image rm python:3.13")]
    Rm {
        #[arg(value_name = "REF", required = true)]
        references: Vec<String>,
    },
    /// Remove the images that have no name and no sandbox
    #[command(after_help = "Example:\n  fumehood image prune --all")]
    Prune {
        /// Those with a name too
        #[arg(long, short)]
        all: bool,
    },
}

/// As it was typed.
pub fn named(written: &str) -> std::result::Result<Rootfs, String> {
    let rootfs = Rootfs::parse(written, |path| resolve_path(Path::new("."), path.as_ref()))?;
    // A project often has a folder that is named like an image, but seldom one that looks like a root.
    let has = |name| Path::new(written).join(name).exists();
    if !Rootfs::is_path(written)
        && (["oci-layout", "bin/sh", "etc/passwd"].into_iter().any(has)
            || Path::new(written).is_file())
    {
        return Err(format!(
            "{written} could be a path or an image in a registry: write ./{written}, or {written}:latest"
        ));
    }
    Ok(rootfs)
}

fn tell(reference: &str) {
    print::err(format_args!("fumehood: pulling {}\n", printable(reference)));
}

/// Keep the result for as long as the policy is used.
pub fn provide(policy: &mut Policy) -> Result<Option<Held>> {
    let mut warnings = Vec::new();
    let held = image::provide(policy, None, Some(&tell), &mut warnings);
    say::warn(&warnings);
    held
}

pub fn run(action: Action) -> ExitCode {
    match action {
        Action::Pull { references } => say::for_each(&references, |written, warnings| {
            let rootfs = named(written).map_err(|error| Error::Refused(printable(&error)))?;
            image::refresh(&rootfs.reference, Some(&tell), warnings)
                .map(|digest| print::out(digest + "\n"))
        }),
        Action::Rm { references } => say::for_each(&references, |named, _| {
            Cache::open()?
                .ok_or_else(|| Error::Refused("there are no images".into()))?
                .remove(named)
        }),
        Action::Ls { json } => say::outcome(1, |_| {
            let listed = Cache::open()?
                .map(|it| it.list())
                .transpose()?
                .unwrap_or_default();
            print::out(if json {
                as_json(&listed)
            } else {
                as_table(&listed)
            });
            Ok(ExitCode::SUCCESS)
        }),
        Action::Prune { all } => say::outcome(1, |_| {
            let freed = Cache::open()?.map_or(Ok(0), |it| it.prune(all))?;
            print::out(format_args!("freed {}\n", say::size(freed)));
            Ok(ExitCode::SUCCESS)
        }),
    }
}

fn as_json(listed: &[Listed]) -> String {
    let object = |it: &Listed| {
        json!({
            "reference": it.reference,
            "digest": it.digest,
            "bytes": it.bytes,
            "pulled": it.pulled.map(|time| humantime::format_rfc3339_seconds(time).to_string()),
            "sandboxes": it.sandboxes,
        })
    };
    printable_json(&serde_json::Value::from_iter(listed.iter().map(object)).to_string()) + "\n"
}

fn as_table(listed: &[Listed]) -> String {
    let cells = |it: &Listed| {
        [
            it.reference.as_deref().map_or("-".into(), printable),
            it.digest.chars().skip("sha256:".len()).take(12).collect(),
            it.pulled.map_or("-".into(), |time| {
                table::age(time.elapsed().unwrap_or_default())
            }),
            say::size(it.bytes),
            it.sandboxes.join(" "),
        ]
    };
    table::of(
        ["REFERENCE", "DIGEST", "AGE", "SIZE", "SANDBOXES"],
        listed.iter().map(cells),
    )
}
