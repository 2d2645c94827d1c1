//! A folder that is a root as it is. It is copied, so that later changes to it reach no sandbox.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use fumehood_sys::files;
use rustix::fs::{CWD, Dir, OFlags};
use tar::{Builder, EntryType, Header, HeaderMode};

use crate::source::{Blob, Description, Source, fault};

const MAX_DEPTH: usize = 200;

pub struct Tree(File);

pub struct Found<'a> {
    pub path: &'a Path,
    pub metadata: &'a Metadata,
    /// The entry itself, and not what a link leads to.
    handle: &'a File,
}

type Visit<'a> = &'a mut dyn FnMut(Found<'_>) -> io::Result<()>;

impl Tree {
    pub fn at(real: &Path) -> io::Result<Self> {
        Ok(Self(files::open_without_links(CWD, real)?.into()))
    }

    /// In the order of the names. It follows no link, and enters no other file system.
    pub fn walk(&self, visit: Visit<'_>) -> io::Result<()> {
        walk(&self.0, Path::new(""), visit)
    }
}

fn with_path(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("/{}: {error}", path.display()))
}

fn walk(folder: &File, at: &Path, visit: Visit<'_>) -> io::Result<()> {
    if at.iter().count() > MAX_DEPTH {
        return Err(fault(format!(
            "its folders nest more than {MAX_DEPTH} deep"
        )));
    }
    let listed = Dir::new(files::open(folder, ".", OFlags::RDONLY).map_err(with_path(at))?)?;
    let mut names = listed
        .map(|it| Ok(it?.file_name().to_owned()))
        .collect::<io::Result<Vec<_>>>()?;
    names.sort();
    let device = folder.metadata()?.dev();
    for name in names
        .iter()
        .filter(|it| ![c".", c".."].contains(&it.as_c_str()))
    {
        let path = at.join(OsStr::from_bytes(name.as_bytes()));
        let handle = File::from(files::open(folder, name, OFlags::PATH | OFlags::NOFOLLOW)?);
        let metadata = handle.metadata()?;
        visit(Found {
            path: &path,
            metadata: &metadata,
            handle: &handle,
        })
        .map_err(with_path(&path))?;
        if metadata.is_dir() && metadata.dev() == device {
            walk(&handle, &path, visit)?;
        }
    }
    Ok(())
}

/// `linked` has the first path of each file that has several.
fn append(
    archive: &mut Builder<impl Write>,
    found: Found<'_>,
    linked: &mut HashMap<u64, PathBuf>,
) -> io::Result<()> {
    let (
        Found {
            path,
            metadata,
            handle,
        },
        mut header,
    ) = (found, Header::new_gnu());
    header.set_metadata_in_mode(metadata, HeaderMode::Complete);
    let kind = metadata.file_type();
    if kind.is_symlink() {
        let target = rustix::fs::readlinkat(handle, "", Vec::new())?;
        return archive.append_link(&mut header, path, OsStr::from_bytes(target.as_bytes()));
    }
    if !kind.is_file() {
        if kind.is_dir() || kind.is_fifo() {
            archive.append_data(&mut header, path, io::empty())?;
        }
        return Ok(());
    }
    if let Some(first) = linked.get(&metadata.ino()) {
        header.set_entry_type(EntryType::Link);
        header.set_size(0);
        return archive.append_link(&mut header, path, first);
    }
    linked.extend((metadata.nlink() > 1).then(|| (metadata.ino(), path.into())));
    let file = File::open(format!(
        "/proc/self/fd/{}",
        std::os::fd::AsRawFd::as_raw_fd(handle)
    ))?;
    // The archive stays whole if the file changes meanwhile.
    archive.append_data(
        &mut header,
        path,
        file.chain(io::repeat(0)).take(metadata.len()),
    )
}

impl Source for Tree {
    fn describe(&self) -> io::Result<Description> {
        let whole = Blob {
            name: "of its files".into(),
            digest: None,
            size: None,
        };
        Ok(Description {
            digest: None,
            config: None,
            layers: vec![whole],
        })
    }

    fn copy(&self, _: &Blob, to: &mut dyn Write) -> io::Result<()> {
        let (mut archive, mut linked) = (
            Builder::new(io::BufWriter::with_capacity(256 << 10, to)),
            HashMap::new(),
        );
        self.walk(&mut |found| append(&mut archive, found, &mut linked))?;
        archive.into_inner()?.flush()
    }
}
