//! A folder of one user's that later runs trust, so that no sandbox or other user may have made it.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use fumehood_plan::environment::HostEnvironment;
use fumehood_plan::planted::Projects;
use fumehood_plan::presence;
use fumehood_policy::shell_word;

use crate::error::{Doing, Error, Result};
use crate::json;

/// The set-user-id bit means nothing on a folder, is not inherited, and is one that no sandbox can set.
const SEAL: u32 = 0o4000;

pub struct Sealed {
    pub noun: &'static str,
    /// It moves the folder.
    pub variable: &'static str,
    /// The first is the one in use.
    pub places: fn(&HostEnvironment) -> Vec<PathBuf>,
    pub version: u64,
    pub folders: &'static [&'static str],
}

impl Sealed {
    /// `None` if the environment names no folder for it.
    fn place(&self) -> Result<Option<PathBuf>> {
        let Some(named) = (self.places)(&HostEnvironment::read()).into_iter().next() else {
            return Ok(None);
        };
        let resolved = Projects::default()
            .resolve(&named)
            .doing(format_args!("reach {}", named.display()))?;
        let real =
            resolved.map_err(|planted| planted.refusal(format_args!("open the {}", self.noun)))?;
        Ok(Some(real))
    }

    /// Returns its real path, or `None` if this user has none yet.
    pub fn open(&self) -> Result<Option<PathBuf>> {
        let (Some(root), Self { noun, variable, .. }) = (self.place()?, self) else {
            return Ok(None);
        };
        let shown = root.to_string_lossy();
        let metadata = match root.symlink_metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            found => found.doing(format_args!("examine {shown}"))?,
        };
        let own = rustix::process::geteuid().as_raw();
        if metadata.uid() != own || metadata.mode() & 0o077 != 0 {
            let problem = format!("the {noun} {shown} is not this user's alone");
            let fix = format!(
                "set {variable}, or if you trust what is in it, make it yours with mode 700: {}",
                shell_word(&shown)
            );
            return Err(Error::refused(problem, fix));
        }
        // Whoever can write to a folder above could put another in its place.
        let is_open =
            |it: fs::Metadata| ![0, own, 65534].contains(&it.uid()) || it.mode() & 0o1002 == 0o002;
        if let Some(folder) = root.ancestors().find(|it| it.metadata().is_ok_and(is_open)) {
            let problem = format!(
                "another user could replace the {noun}, since {} is theirs to change",
                folder.display()
            );
            return Err(Error::refused(
                problem,
                format!("set {variable} to a folder of your own"),
            ));
        }
        // Another command may have sealed and filled it meanwhile.
        let is_sealed = || root.metadata().is_ok_and(|it| it.mode() & SEAL != 0);
        if metadata.mode() & SEAL == 0
            && fs::read_dir(&root).is_ok_and(|mut it| it.next().is_some())
            && !is_sealed()
        {
            let problem =
                format!("fumehood did not make the {noun} {shown}, and a sandbox may have");
            let fix = format!(
                "remove it, or if it is a copy of your own: chmod u+s {}",
                shell_word(&shown)
            );
            return Err(Error::refused(problem, fix));
        }
        match json::read::<u64>(&root.join("version"))? {
            Some(version) if version != self.version => {
                let problem = format!(
                    "the {noun} {shown} has format {version}, and this fumehood reads only {}",
                    self.version
                );
                Err(Error::refused(problem, "upgrade fumehood"))
            }
            version => Ok(version
                .filter(|_| metadata.mode() & SEAL != 0 || is_sealed())
                .map(|_| root.clone())),
        }
    }

    pub fn open_or_make(&self) -> Result<PathBuf> {
        if let Some(root) = self.open()? {
            return Ok(root);
        }
        let Self { noun, variable, .. } = self;
        let root = self.place()?.ok_or_else(|| {
            Error::refused(
                format!("there is no folder to keep the {noun} in"),
                format!("set {variable}"),
            )
        })?;
        let make = |path: &Path| {
            let made = DirBuilder::new().recursive(true).mode(0o700).create(path);
            made.doing(format_args!("make {}", path.display()))
        };
        make(&root)?;
        let making = File::open(&root)
            .and_then(|it| it.lock().map(|()| it))
            .doing(format_args!("lock the {noun}"))?;
        if self.open()?.is_none() {
            if presence::would_be_seen(&root) {
                let _ = fs::remove_dir(&root);
                let problem = format!(
                    "a running sandbox would see the {noun} at {}",
                    root.display()
                );
                return Err(Error::refused(
                    problem,
                    format!("wait until it has ended, or set {variable}"),
                ));
            }
            (making.set_permissions(fs::Permissions::from_mode(SEAL | 0o700)))
                .doing(format_args!("seal the {noun}"))?;
            self.folders
                .iter()
                .try_for_each(|name| make(&root.join(name)))?;
            json::write(&root.join("version"), &self.version, true)?;
        }
        Ok(root)
    }
}
