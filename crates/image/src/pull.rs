//! From a reference to an image in the cache.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::sync::Mutex;
use std::time::SystemTime;

use fumehood_plan::rules::git::read_open;
use fumehood_policy::Rootfs;
use fumehood_store::{Doing, Error, Result};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use serde::{Deserialize, Serialize};

use crate::cache::{Cache, Held, Image, Name};
use crate::config::Config;
use crate::digest::Digest;
use crate::layer::{Layer, Wanted};
use crate::local::Local;
use crate::registry::{self, Registry};
use crate::source::{Blob, Source, fault};
use crate::unpack::{MAX_CLOSED, MAX_LAYER_BYTES};
use crate::unpacker::{Unpacker, Unpackers};

/// With a sandbox's own layers, all must fit in one overlay.
const MAX_LAYERS: usize = 250;
const MAX_IMAGE_BYTES: u64 = 256 << 30;
const MAX_IMAGE_FILES: u64 = 10_000_000;
const LAYERS_AT_ONCE: usize = 3;
const MAX_ACCOUNTS_BYTES: u64 = 1 << 20;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Request {
    pub reference: String,
    /// A stored sandbox keeps the image that it was made with, whatever its reference comes to mean.
    pub pinned: Option<String>,
}

/// The one spelling by which the cache knows a reference.
pub(crate) fn canonical(reference: &str) -> Result<String> {
    match Rootfs::is_path(reference) {
        true => Ok(Local::spelling(reference)),
        false => Ok(registry::parse(reference)?.whole()),
    }
}

/// Asks no registry. An archive or a folder that has changed is not found.
pub fn find(request: &Request) -> Result<Option<Held>> {
    let Some(cache) = Cache::open()? else {
        return Ok(None);
    };
    if let Some(digest) = request.pinned.as_ref().and_then(|it| it.parse().ok()) {
        return cache.hold(&digest);
    }
    let reference = &request.reference;
    let stamp = Rootfs::is_path(reference)
        .then(|| Local::at(reference)?.stamp())
        .transpose()?;
    // Parsing a reference takes as long as starting a sandbox.
    let name = match cache.name(&registry::expand(reference))? {
        None => cache.name(&canonical(reference)?)?,
        found => found,
    };
    name.filter(|it| it.stamp == stamp)
        .map_or(Ok(None), |it| cache.hold(&it.digest))
}

/// Draws its progress on standard error, if that is a terminal. Returns the image's digest.
pub fn pull(request: &Request, unpacker: Unpacker, warnings: &mut Vec<String>) -> Result<String> {
    let (cache, reference) = (Cache::open_or_make()?, &request.reference);
    let lock = cache.lock()?;
    if lock.try_lock().is_ok() {
        cache.clear_partial()?;
    }
    lock.lock_shared().doing("lock the image cache")?;
    let unpackers = Unpackers {
        cache: &cache,
        start: unpacker,
    };
    unpackers.try_one().map_err(|error| {
        if error.kind() == io::ErrorKind::StorageFull {
            let problem = format!("cannot write to the image cache: {error}");
            return Error::refused(problem, "free some space, as with `fumehood image prune`");
        }
        let problem =
            format!("an image is unpacked in a user namespace, and none can be used here: {error}");
        Error::refused(problem, Rootfs::WAYS_FORWARD)
    })?;
    let (source, stamp): (Box<dyn Source>, _) = if Rootfs::is_path(reference) {
        let local = Local::at(reference)?;
        let stamp = local.stamp()?;
        (
            local
                .open(unpackers)
                .doing(format_args!("read {reference}"))?,
            Some(stamp),
        )
    } else {
        (
            Box::new(Registry::find(
                reference,
                request.pinned.as_deref(),
                warnings,
            )?),
            None,
        )
    };
    let (digest, image) =
        unpack_all(&*source, unpackers).doing(format_args!("pull {reference}"))?;
    if let Some(pinned) = request
        .pinned
        .as_ref()
        .filter(|it| **it != digest.to_string())
    {
        let problem =
            format!("the sandbox was made on the image {pinned}, and {reference} is now another");
        return Err(Error::refused(
            problem,
            "put that image back, or make a new sandbox",
        ));
    }
    let name = Name {
        reference: canonical(reference)?,
        digest,
        stamp,
        pulled: SystemTime::now(),
    };
    cache.add(&name, &image, request.pinned.is_none())?;
    Ok(name.digest.to_string())
}

fn unpack_all(source: &dyn Source, unpackers: Unpackers<'_>) -> io::Result<(Digest, Image)> {
    let described = source.describe()?;
    let blobs = &described.layers;
    if blobs.len() > MAX_LAYERS || blobs.iter().any(|it| it.size > Some(MAX_LAYER_BYTES)) {
        return Err(fault(format!(
            "an image has at most {MAX_LAYERS} layers, of {} GiB each",
            MAX_LAYER_BYTES >> 30
        )));
    }
    let config = described
        .config
        .map(|it| Config::parse(&it, blobs.len()))
        .transpose()?
        .unwrap_or_default();
    let bars = MultiProgress::new();
    let mut layers = in_parallel(blobs, |number, blob| {
        let feed = |to: &mut dyn io::Write| {
            let bar = bars.add(bar_for(number, blob));
            source
                .copy(blob, &mut bar.wrap_write(to))
                .inspect(|()| bar.finish())
        };
        let wanted = Wanted {
            source,
            blob,
            diff_id: config.diff_ids().get(number),
            feed: &feed,
        };
        (wanted.bring(unpackers))
            .map_err(|error| fault(format!("the layer {}: {error}", blob.name)))
    })?;
    layers.reverse();
    let shown = layers.iter().position(|it| it.contents.is_opaque);
    layers.truncate(shown.map_or(layers.len(), |last| last + 1));
    // Overlayfs refuses a layer twice, and the upper of the two decides.
    let mut seen = BTreeSet::new();
    layers.retain(|it| seen.insert(it.digest.clone()));

    let accounts = layers
        .iter()
        .find_map(|it| accounts_in(&unpackers.cache.layer(&it.digest)));
    let digest = described
        .digest
        .or(layers.first().map(|it| it.digest.clone()));
    let closed = BTreeSet::from_iter(layers.iter().flat_map(|it| &it.contents.closed));
    let image = Image {
        closed: closed
            .iter()
            .take(MAX_CLOSED)
            .map(|(_, path)| path.into())
            .collect(),
        startup: config.startup(&accounts.unwrap_or_default()),
        bytes: layers
            .iter()
            .fold(0, |sum, it| it.contents.bytes.saturating_add(sum)),
        layers: layers.into_iter().map(|it| it.digest).collect(),
    };
    Ok((digest.ok_or(io::ErrorKind::InvalidData)?, image))
}

fn bar_for(number: usize, blob: &Blob) -> ProgressBar {
    let style = ProgressStyle::with_template(
        "  layer {prefix:>3} {bar:30} {bytes:>11} of {total_bytes:<11} {bytes_per_sec}",
    );
    let bar = blob
        .size
        .map_or_else(ProgressBar::no_length, ProgressBar::new);
    bar.with_style(style.unwrap_or(ProgressStyle::default_bar()))
        .with_prefix((number + 1).to_string())
}

/// The largest start first, and none starts after a failure. The results are in the order of `blobs`.
fn in_parallel(
    blobs: &[Blob],
    bring: impl Fn(usize, &Blob) -> io::Result<Layer> + Sync,
) -> io::Result<Vec<Layer>> {
    let mut waiting = Vec::from_iter(blobs.iter().enumerate());
    waiting.sort_by_key(|(_, blob)| blob.size);
    let shared = Mutex::new((waiting, Vec::<(usize, Layer)>::new()));
    let state = || {
        shared
            .lock()
            .unwrap_or_else(|poisoned| poisoned.into_inner())
    };
    let next = || state().0.pop();
    let record = |number, layer| {
        let done = &mut state().1;
        done.push((number, layer));
        let sum = |of: fn(&Layer) -> u64| {
            done.iter()
                .map(|(_, it)| of(it))
                .fold(0, u64::saturating_add)
        };
        let fits = sum(|it| it.contents.bytes) <= MAX_IMAGE_BYTES
            && sum(|it| it.contents.files) <= MAX_IMAGE_FILES;
        fits.then_some(()).ok_or_else(|| {
            fault(format!(
                "an image has at most {MAX_IMAGE_FILES} files and {} GiB",
                MAX_IMAGE_BYTES >> 30
            ))
        })
    };
    let work = || {
        let worked = std::iter::from_fn(next)
            .try_for_each(|(number, blob)| record(number, bring(number, blob)?));
        worked.inspect_err(|_| state().0.clear())
    };
    std::thread::scope(|scope| {
        let workers =
            [(); LAYERS_AT_ONCE].map(|()| std::thread::Builder::new().spawn_scoped(scope, work));
        workers
            .into_iter()
            .try_for_each(|it| it?.join().unwrap_or(Err(io::ErrorKind::Other.into())))
    })?;
    let mut done = std::mem::take(&mut state().1);
    done.sort_by_key(|(number, _)| *number);
    Ok(done.into_iter().map(|(_, layer)| layer).collect())
}

fn accounts_in(layer: &Path) -> Option<String> {
    let (flags, path) = (
        OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC,
        layer.join("tree/etc/passwd"),
    );
    let file =
        rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS).ok()?;
    Some(String::from_utf8_lossy(&read_open(&file.into(), MAX_ACCOUNTS_BYTES).ok()?).into())
}
