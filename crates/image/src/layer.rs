//! Brings one layer into the cache, by way of an unpacker.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use fumehood_store::json;
use fumehood_sys::folders;

use crate::cache::Cache;
use crate::digest::{Digest, Hashed};
use crate::source::{Blob, Source, fault};
use crate::unpack::{Contents, MAX_LAYER_BYTES, Task};
use crate::unpacker::Unpackers;

/// One layer of an image.
pub struct Wanted<'a> {
    pub source: &'a dyn Source,
    pub blob: &'a Blob,
    /// The digest of its contents, if the configuration lists one.
    pub diff_id: Option<&'a Digest>,
    /// Writes what the source has for the blob.
    pub feed: &'a dyn Fn(&mut dyn Write) -> io::Result<()>,
}

#[derive(Clone)]
pub struct Layer {
    pub digest: Digest,
    pub contents: Contents,
}

/// Takes no more than was announced.
struct Bounded<W>(Hashed<W>, u64);

impl<W: Write> Write for Bounded<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.bytes + bytes.len() as u64 > self.1 {
            return Err(fault("it is longer than its manifest says"));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Cache {
    fn cached(&self, digest: &Digest) -> Option<Layer> {
        let contents = json::read(&self.layer(digest).join("contents")).ok()??;
        Some(Layer {
            digest: digest.clone(),
            contents,
        })
    }

    /// The file that says that this source has sent the layer. A local one has none.
    fn mark(&self, layer: &Layer, source: &dyn Source) -> Option<PathBuf> {
        let server = Digest::of(source.server()?.as_bytes());
        Some(
            self.layer(&layer.digest)
                .join(format!("from-{}", server.hex())),
        )
    }

    fn install(&self, draft: &Path, layer: &Layer) -> io::Result<()> {
        let place = self.layer(&layer.digest);
        fs::write(draft.join("contents"), serde_json::to_vec(&layer.contents)?)?;
        // After a loss of power, a layer that is in place must be whole.
        rustix::fs::syncfs(File::open(draft)?)?;
        match fs::rename(draft, &place) {
            Err(_) if self.cached(&layer.digest).is_some() => Ok(()),
            // Its removal was cut short.
            Err(_) => folders::remove(&place).and_then(|()| fs::rename(draft, place)),
            renamed => renamed,
        }
    }
}

impl Wanted<'_> {
    /// Call it with the cache's lock.
    pub fn bring(&self, unpackers: Unpackers<'_>) -> io::Result<Layer> {
        let (cache, known) = (unpackers.cache, self.blob.digest.as_ref().or(self.diff_id));
        // Another pull may be at work on the same one.
        let turn = known.map(|it| {
            File::create(
                cache
                    .folder("partial")
                    .join(it.hex())
                    .with_extension("lock"),
            )
        });
        let _turn = turn
            .map(|file| file.and_then(|it| it.lock().map(|()| it)))
            .transpose()?;
        // To know a digest is not to have the layer, which may be a private image's.
        let mark = |it: &Layer| cache.mark(it, self.source);
        let layer = match known.and_then(|it| cache.cached(it)) {
            Some(layer)
                if mark(&layer).is_some_and(|it| it.exists()) && self.source.offers(self.blob) =>
            {
                return self.as_listed(layer);
            }
            Some(layer) if self.pass_on(io::sink())? == layer.digest => self.as_listed(layer)?,
            _ => unpackers.in_a_draft(|draft| {
                let (digest, contents) =
                    unpackers.ask(draft, Task::Unpack, |to| self.pass_on(to))?;
                let layer = self.as_listed(Layer { digest, contents })?;
                cache.install(draft, &layer).map(|()| layer)
            })?,
        };
        mark(&layer).map(File::create).transpose().map(|_| layer)
    }

    fn as_listed(&self, layer: Layer) -> io::Result<Layer> {
        match self.diff_id.filter(|it| **it != layer.contents.diff_id) {
            Some(diff_id) => Err(fault(format!(
                "its contents do not have the digest {diff_id}, which the configuration lists"
            ))),
            None => Ok(layer),
        }
    }

    /// Returns the digest that names the layer. That is taken here, where nothing parses it.
    fn pass_on(&self, to: impl Write) -> io::Result<Digest> {
        let Blob {
            digest: named,
            size,
            ..
        } = self.blob;
        let mut sink = Bounded(
            Hashed::new(to, named.as_ref()),
            size.unwrap_or(MAX_LAYER_BYTES),
        );
        (self.feed)(&mut sink)?;
        let digest = sink.0.digest();
        match named.as_ref().is_none_or(|it| *it == digest) {
            true => Ok(digest),
            false => Err(fault("what came does not have that digest")),
        }
    }
}
