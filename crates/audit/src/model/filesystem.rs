//! The files of a container that the project determines: copied in, written by its build, or
//! mounted.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Included, Unbounded};

use super::value::Value;
use crate::source::{Sources, Span, UNKNOWN, range_in};
use crate::syntax::words::is_listed;
use crate::{limits, paths};

#[derive(Clone, Debug)]
pub enum Content {
    /// A file or folder of the project, which need not exist.
    Project(String),
    Written(Vec<Value>),
}

impl Content {
    /// Without blank lines and comments. `None` if the project does not hold the file.
    pub fn lines(&self, sources: &mut Sources) -> Option<Vec<Value>> {
        self.lines_without(|line| line.starts_with('#'), sources)
    }

    /// The same, for a format with comments of its own.
    pub fn lines_without(
        &self,
        is_comment: fn(&str) -> bool,
        sources: &mut Sources,
    ) -> Option<Vec<Value>> {
        let chunks = match self {
            Self::Written(chunks) => chunks.clone(),
            Self::Project(path) => {
                let file = sources.read(path, limits::FILE_BYTES).ok()?;
                vec![Value::known(&file.text, file.span)]
            }
        };
        let mut lines = Vec::new();
        for chunk in chunks {
            // Each line is looked for after the one before, and a miss ends the looking.
            let mut rest = Some(chunk.span);
            let is_verbatim = sources.text(chunk.span) == chunk.text;
            for line in chunk
                .text
                .lines()
                .map(str::trim)
                .filter(|line| !line.is_empty() && !is_comment(line))
            {
                let found = match is_verbatim {
                    true => Some(chunk.span.part(range_in(&chunk.text, line))),
                    false => rest.and_then(|rest| sources.find(rest, line)),
                };
                rest = found.map(|found| Span {
                    start: found.end,
                    ..chunk.span
                });
                lines.push(Value {
                    span: found.unwrap_or(chunk.span),
                    ..chunk.with_text(line)
                });
            }
        }
        Some(lines)
    }
}

#[derive(Clone, Debug)]
struct Mounted {
    target: String,
    source: Option<String>,
    writable: Option<Span>,
}

/// A `chown` or `chmod`, or the same options of `COPY`.
#[derive(Clone, Debug)]
struct Access {
    /// As `chown` takes it, or `None` for everyone.
    owner: Option<String>,
    recursive: bool,
    span: Span,
}

impl Access {
    fn allows(&self, user: &str) -> bool {
        self.owner.as_deref().is_none_or(|owner| {
            // A dot starts the group only if there is no colon, and the whole is no user's name.
            let parts = owner.split_once(':').or(owner.split_once('.'));
            let name = parts.map_or(owner, |(name, _)| name);
            // An owner that only the host knows is the user's own uid.
            owner == user || name == user || name == "1000" || name.contains(['$', UNKNOWN])
        })
    }
}

#[derive(Clone, Debug, Default)]
pub struct FileSystem {
    /// Several folders may be copied to one place; the last is searched first.
    image: BTreeMap<String, Vec<Content>>,
    /// Paths whose first write was an append, so that the base image's content is still there.
    extended: BTreeSet<String>,
    access: BTreeMap<String, Access>,
    mounts: Vec<Mounted>,
}

fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| {
        (path.len() > 1).then(|| paths::parent(path))
    })
}

impl FileSystem {
    /// As the last name of a path, this stands for unknown files at any depth in that folder.
    pub const SOME_FILES: &str = "...";

    pub fn size(&self) -> usize {
        self.image.len() + self.access.len()
    }

    /// `source` is a project path, or `None` for a volume or a folder of the host.
    pub fn mount(&mut self, target: &str, source: Option<&str>, writable: Option<Span>) {
        self.mounts.push(Mounted {
            target: target.to_owned(),
            source: source.map(str::to_owned),
            writable,
        });
    }

    fn mount_of<'a>(&self, path: &'a str) -> Option<(&Mounted, &'a str)> {
        let covering = self
            .mounts
            .iter()
            .filter_map(|mount| Some((mount, paths::below(path, &mount.target)?)));
        covering.max_by_key(|(mount, _)| mount.target.len())
    }

    pub fn copy_folder(&mut self, target: &str, source: &str) {
        self.image
            .entry(target.to_owned())
            .or_default()
            .push(Content::Project(source.to_owned()));
    }

    pub fn put(&mut self, path: &str, content: Content) {
        self.extended.remove(path);
        self.image.insert(path.to_owned(), vec![content]);
    }

    /// Like `put`, for chunks that are added to whatever the base image has there.
    pub fn extend(&mut self, path: &str, chunks: Vec<Value>) {
        self.put(path, Content::Written(chunks));
        self.extended.insert(path.to_owned());
    }

    pub fn was_replaced(&self, path: &str) -> bool {
        self.image.contains_key(path) && !self.extended.contains(path)
    }

    /// What has been written to `path` so far, to add to.
    pub fn written(&mut self, path: &str) -> Option<&mut Vec<Value>> {
        match self.image.get_mut(path)?.last_mut()? {
            Content::Written(chunks) => Some(chunks),
            Content::Project(_) => None,
        }
    }

    pub fn remove(&mut self, pattern: &str) {
        self.image
            .retain(|path, _| !ancestors(path).any(|path| paths::glob_matches(pattern, path)));
    }

    /// A quick test of whether [`Self::get`] could find anything in a folder.
    pub fn may_hold_in(&self, folder: &str) -> bool {
        let mut later = self.image.range::<str, _>((Included(folder), Unbounded));
        later
            .next()
            .is_some_and(|(path, _)| path.starts_with(folder))
            || ancestors(folder).any(|above| self.image.contains_key(above))
            || self
                .mounts
                .iter()
                .any(|mount| paths::overlap(folder, &mount.target))
    }

    pub fn get(&self, path: &str, sources: &Sources) -> Option<Content> {
        if let Some((
            Mounted {
                source: Some(source),
                ..
            },
            rest,
        )) = self.mount_of(path)
        {
            let written = self.image.contains_key(path);
            // A parent folder's mount leads back into the project through the project's name.
            let name = sources
                .root()
                .file_name()
                .and_then(|name| name.to_str())
                .unwrap_or("");
            let path = paths::join(source, rest);
            let path = paths::below(&path, &format!("../{name}")).unwrap_or(&path);
            if sources.exists(path) || !written {
                return Some(Content::Project(path.to_owned()));
            }
        }
        ancestors(path).find_map(|folder| {
            let rest = paths::below(path, folder)?;
            self.image
                .get(folder)?
                .iter()
                .rev()
                .find_map(|content| match content {
                    _ if rest.is_empty() => Some(content.clone()),
                    Content::Project(source) => Some(paths::join(source, rest))
                        .filter(|path| sources.exists(path))
                        .map(Content::Project),
                    Content::Written(_) => None,
                })
        })
    }

    pub fn holds(&self, path: &str, sources: &Sources) -> bool {
        match self.get(path, sources) {
            Some(Content::Project(path)) => sources.exists(&path),
            content => content.is_some(),
        }
    }

    /// Whether every image has this folder, or the build has put something in it.
    pub fn is_folder(&self, path: &str, sources: &Sources) -> bool {
        const SYSTEM: &str = "/ /bin /etc /etc/sudoers.d /home /lib /opt /root /sbin /srv /tmp /usr \
            /usr/bin /usr/lib /usr/local /usr/local/bin /usr/local/lib /usr/local/sbin \
            /usr/local/share /usr/sbin /usr/share /var /var/lib";
        let inside = format!("{path}/");
        let next = self.image.range(inside.clone()..).next();
        is_listed(path, SYSTEM)
            || next.is_some_and(|(next, _)| next.starts_with(&inside))
            || matches!(self.get(path, sources), Some(Content::Project(source)) if sources.is_folder(&source))
    }

    /// The paths that the build put something at.
    pub fn entries(&self) -> impl Iterator<Item = (&str, &Content)> {
        self.image
            .iter()
            .filter_map(|(path, layers)| Some((path.as_str(), layers.last()?)))
    }

    pub fn mount_targets(&self) -> impl Iterator<Item = &str> {
        self.mounts.iter().map(|mount| mount.target.as_str())
    }

    /// What the container's own commands wrote to its files.
    pub fn written_chunks(&self) -> impl Iterator<Item = &Value> {
        self.written_chunks_at(|_| true)
    }

    pub fn written_chunks_at(&self, chosen: impl Fn(&str) -> bool) -> impl Iterator<Item = &Value> {
        let entries = self.entries().filter(move |(path, _)| chosen(path));
        entries.flat_map(|(_, content)| match content {
            Content::Written(chunks) => chunks.as_slice(),
            Content::Project(_) => &[],
        })
    }

    /// The lines of the chosen files, without blank ones and comments.
    pub fn lines(&self, chosen: impl Fn(&str) -> bool, sources: &mut Sources) -> Vec<Value> {
        let contents = self.entries().filter(|(path, _)| chosen(path));
        contents
            .flat_map(|(_, content)| content.lines(sources).unwrap_or_default())
            .collect()
    }

    /// What a copied tree, such as `rootfs/` at `/`, has at `path`: that file, or those of that folder.
    pub fn in_copied_tree(&self, path: &str, sources: &Sources) -> Vec<Content> {
        let Some(Content::Project(source)) = self.get(path, sources) else {
            return Vec::new();
        };
        if !sources.is_folder(&source) {
            return Vec::from_iter(
                (!self.image.contains_key(path)).then_some(Content::Project(source)),
            );
        }
        let names = sources.list(&source).into_iter().take(limits::GLOB_MATCHES);
        names
            .filter(|name| !self.image.contains_key(&paths::join(path, name)))
            .map(|name| Content::Project(paths::join(&source, &name)))
            .collect()
    }

    /// Hands a path to `owner`, or with `None` lets everyone write it.
    pub fn grant(&mut self, path: &str, owner: Option<&str>, recursive: bool, span: Span) {
        if recursive {
            let inside = self
                .access
                .range(path.to_owned()..)
                .map(|(earlier, _)| earlier)
                .take_while(|earlier| earlier.starts_with(path));
            for earlier in inside
                .filter(|earlier| paths::below(earlier, path).is_some())
                .cloned()
                .collect::<Vec<_>>()
            {
                self.access.remove(&earlier);
            }
        }
        let owner = owner.map(str::to_owned);
        self.access.insert(
            path.to_owned(),
            Access {
                owner,
                recursive,
                span,
            },
        );
    }

    /// The folders in which `user` can change some files that are not known.
    pub fn partly_writable_by(&self, user: &str) -> impl Iterator<Item = (&str, Span)> {
        self.access
            .iter()
            .filter(move |(path, access)| {
                paths::name(path) == Self::SOME_FILES && access.allows(user)
            })
            .map(|(path, access)| (paths::parent(path), access.span))
    }

    /// Like `writable_by`, but a path in one of those folders counts too.
    pub fn maybe_writable_by(&self, path: &str, user: &str) -> Option<Span> {
        self.writable_by(path, user).or_else(|| {
            ancestors(path).take(limits::NESTING).find_map(|folder| {
                let access = self.access.get(&paths::join(folder, Self::SOME_FILES))?;
                access.allows(user).then_some(access.span)
            })
        })
    }

    /// What lets the unprivileged `user` change or replace `path`.
    pub fn writable_by(&self, path: &str, user: &str) -> Option<Span> {
        if let Some((mount, _)) = self
            .mount_of(path)
            .filter(|(mount, _)| mount.source.is_some())
        {
            return mount.writable;
        }
        // A volume or a folder of the host that is mounted in a home folder is its user's.
        if let Some((mount, _)) = self.mount_of(path).filter(|_| path.starts_with("/home/")) {
            return mount.writable;
        }
        let allows = |path: &str| {
            let (_, access) = ancestors(path)
                .filter_map(|above| Some((above, self.access.get(above)?)))
                .find(|(above, access)| access.recursive || *above == path)?;
            access.allows(user).then_some(access.span)
        };
        // Whoever can write a folder can replace what is below it.
        ancestors(path).find_map(allows)
    }
}
