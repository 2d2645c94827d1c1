//! Images that are files: an OCI layout or a `docker save`, as a folder or an archive, or a bare tree.

mod layout;
mod tree;

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fumehood_plan::environment::HostEnvironment;
use fumehood_plan::planted::Projects;
use fumehood_plan::storage;
use fumehood_policy::Rootfs;
use fumehood_store::{Doing, Error, Result};

use self::layout::Layout;
use self::tree::Tree;
use crate::digest::{Digest, Hashed};
use crate::source::{Source, from_the_root};
use crate::unpacker::Unpackers;

pub struct Local {
    real: PathBuf,
    /// One of several images.
    named: Option<String>,
}

impl Local {
    pub fn spelling(reference: &str) -> String {
        let (path, named) = Rootfs::split_path(reference);
        let path =
            from_the_root(fumehood_plan::planted::absolute(path.as_ref()).unwrap_or(path.into()));
        format!(
            "{}{}",
            path.display(),
            named.map(|it| format!("#{it}")).unwrap_or_default()
        )
    }

    pub fn at(reference: &str) -> Result<Self> {
        let (path, named) = Rootfs::split_path(reference);
        let resolved = Projects::default()
            .resolve(path.as_ref())
            .doing(format_args!("reach {path}"))?;
        let real =
            resolved.map_err(|planted| planted.refusal(format_args!("read the image {path}")))?;
        // No pattern would hide what is in it.
        let host = HostEnvironment::read();
        let mut private = storage::real_stores(&host).into_iter().chain(host.home);
        if let Some(held) = private.find(|it| it.starts_with(&real)) {
            let problem = format!("{path} holds {}, and so is no image", held.display());
            return Err(Error::refused(
                problem,
                "name the folder that has the image's /bin or index.json",
            ));
        }
        Ok(Self {
            real,
            named: named.map(Into::into),
        })
    }

    /// The file that says what is in it, if it is not a bare folder.
    fn contents(&self) -> Option<PathBuf> {
        match self.real.is_dir() {
            true => layout::index_in(&self.real),
            false => Some(self.real.clone()),
        }
    }

    /// It changes whenever the image does.
    pub fn stamp(&self) -> Result<Digest> {
        let mut stamp = Hashed::new(io::sink(), None);
        let mut add = |name: &Path, it: &std::fs::Metadata| {
            let times = [it.mtime(), it.mtime_nsec(), it.ctime(), it.ctime_nsec()];
            io::Write::write_all(
                &mut stamp,
                format!("{name:?} {} {} {times:?}\n", it.ino(), it.len()).as_bytes(),
            )
        };
        let stamped = match self.contents() {
            Some(file) => file.metadata().and_then(|it| add(&file, &it)),
            None => Tree::at(&self.real)
                .and_then(|tree| tree.walk(&mut |found| add(found.path, found.metadata))),
        };
        stamped.doing(format_args!("read {}", self.real.display()))?;
        Ok(stamp.digest())
    }

    pub fn open(self, unpackers: Unpackers<'_>) -> io::Result<Box<dyn Source>> {
        Ok(match self.contents() {
            Some(_) => Box::new(Layout::open(&self.real, self.named, unpackers)?),
            None => Box::new(Tree::at(&self.real)?),
        })
    }
}
