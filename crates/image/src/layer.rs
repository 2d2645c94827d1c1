//! Brings one layer into the cache, by way of an unpacker.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use fumehood_store::{json, random_id};
use fumehood_sys::channel::Fd;
use fumehood_sys::folders;

use crate::cache::Cache;
use crate::digest::{Digest, Hashed};
use crate::source::{Blob, Source, fault};
use crate::unpack::{Contents, MAX_LAYER_BYTES, Order};

/// Gives the command for a fresh process that obeys the order.
pub type Unpacker = fn(Order) -> io::Result<Command>;
/// Writes a layer, as its source has it.
pub type Feed<'a> = &'a dyn Fn(&mut dyn Write) -> io::Result<()>;

const PIPE_BYTES: usize = 1 << 20;
const MAX_ANSWER_BYTES: u64 = 256 << 10;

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

    /// Whether an unpacker can be confined here.
    pub(crate) fn try_unpacking(&self, unpacker: Unpacker) -> io::Result<()> {
        let nothing = Blob {
            name: String::new(),
            digest: None,
            size: None,
        };
        self.in_a_draft(|draft| unpack(unpacker, draft, &nothing, &|_| Ok(())).map(drop))
    }

    fn in_a_draft<T>(&self, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
        let draft = self
            .folder("partial")
            .join(random_id().map_err(io::Error::other)?);
        let acted = fs::create_dir_all(draft.join("tree")).and_then(|()| act(&draft));
        let _ = folders::remove(&draft);
        acted
    }

    /// Call it with the lock. `feed` writes what `source` has for the blob.
    pub(crate) fn bring(
        &self,
        unpacker: Unpacker,
        blob: &Blob,
        diff_id: Option<&Digest>,
        source: &dyn Source,
        feed: Feed<'_>,
    ) -> io::Result<Layer> {
        let known = blob.digest.as_ref().or(diff_id);
        // Another pull may be at work on the same one.
        let turn = known
            .map(|it| File::create(self.folder("partial").join(it.hex()).with_extension("lock")));
        let _turn = turn
            .map(|file| file.and_then(|it| it.lock().map(|()| it)))
            .transpose()?;
        let is_as_listed = |layer: Layer| match diff_id.filter(|it| **it != layer.contents.diff_id)
        {
            Some(diff_id) => Err(fault(format!(
                "its contents do not have the digest {diff_id}, which the configuration lists"
            ))),
            None => Ok(layer),
        };
        // To know a digest is not to have the layer, which may be a private image's.
        let mark = |it: &Layer| {
            Some(self.layer(&it.digest).join(format!(
                "from-{}",
                Digest::of(source.server()?.as_bytes()).hex()
            )))
        };
        let layer = match known.and_then(|it| self.cached(it)) {
            Some(layer) if mark(&layer).is_some_and(|it| it.exists()) && source.offers(blob) => {
                return is_as_listed(layer);
            }
            Some(layer) if digest_of(blob, feed, io::sink())? == layer.digest => {
                is_as_listed(layer)?
            }
            _ => self.in_a_draft(|draft| {
                let layer = is_as_listed(unpack(unpacker, draft, blob, feed)?)?;
                self.install(draft, &layer).map(|()| layer)
            })?,
        };
        mark(&layer).map(File::create).transpose().map(|_| layer)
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

fn unpack(unpacker: Unpacker, draft: &Path, blob: &Blob, feed: Feed<'_>) -> io::Result<Layer> {
    let (input, pipe) = io::pipe()?;
    let _ = rustix::pipe::fcntl_setpipe_size(&pipe, PIPE_BYTES);
    let order = Order {
        folder: draft.join("tree"),
        input: Fd(input.into()),
    };
    let child = unpacker(order)?
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    match (digest_of(blob, feed, pipe), answer_of(child)) {
        (Err(error), answer) if error.kind() == io::ErrorKind::BrokenPipe => answer.and(Err(error)),
        (digest, answer) => Ok(Layer {
            digest: digest?,
            contents: answer?,
        }),
    }
}

/// Passes a layer on. The digest that names it is taken here, where nothing parses it.
fn digest_of(blob: &Blob, feed: Feed<'_>, to: impl Write) -> io::Result<Digest> {
    let most = blob.size.unwrap_or(MAX_LAYER_BYTES);
    let mut sink = Bounded(Hashed::new(to, blob.digest.as_ref()), most);
    feed(&mut sink)?;
    let digest = sink.0.digest();
    match blob.digest.as_ref().is_none_or(|it| *it == digest) {
        true => Ok(digest),
        false => Err(fault("what came does not have that digest")),
    }
}

fn answer_of(mut child: Child) -> io::Result<Contents> {
    let mut text = Vec::new();
    let read = child
        .stdout
        .take()
        .map(|it| it.take(MAX_ANSWER_BYTES).read_to_end(&mut text));
    // Nothing may write to the layer from here on.
    let _ = child.kill();
    child.wait().and(read.transpose())?;
    let answer = serde_json::from_slice::<Result<Contents, String>>(&text);
    answer
        .unwrap_or(Err("its unpacker died, perhaps for want of memory".into()))
        .map_err(fault)
}
