//! Checks that each object in a pack has the name that the pack's index gives it.
//!
//! Git believes an index. A fault in a reader here would end init, so this one only returns errors.

use std::io::{self, BufReader, Read, Seek, SeekFrom};

use flate2::bufread::ZlibDecoder;
use gix_index::hash::{Hasher, Kind, ObjectId};

/// For the objects that deltas are made from, together.
const MAX_HELD_BYTES: usize = 2 << 30;
const INDEX_START: &[u8] = b"\xfftOc\0\0\0\x02";
/// Of a pack, and of a reverse index.
const HEADER_BYTES: u64 = 12;

fn invalid(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}

fn cut_short() -> io::Error {
    invalid("it is cut short")
}

fn finish(hasher: Hasher) -> io::Result<ObjectId> {
    hasher.try_finalize().map_err(io::Error::other)
}

/// Hashes `start`, and then all that `rest` gives. Also returns the length of that.
pub fn hash(kind: Kind, start: &[u8], rest: impl Read) -> io::Result<(ObjectId, u64)> {
    let mut writer = gix_index::hash::io::Write::new(io::sink(), kind);
    writer.hash.update(start);
    let length = io::copy(&mut { rest }, &mut writer)?;
    Ok((finish(writer.hash)?, length))
}

/// The checksum that a file ends with, and how many bytes it covers.
fn trailer(kind: Kind, file: &mut (impl Read + Seek)) -> io::Result<(Vec<u8>, u64)> {
    let mut trailer = vec![0; kind.len_in_bytes()];
    let covered = file.seek(SeekFrom::End(-(trailer.len() as i64)))?;
    file.read_exact(&mut trailer)?;
    Ok((trailer, covered))
}

/// Returns the checksum that a pack or an index ends with.
pub fn verify_checksum(kind: Kind, mut file: impl Read + Seek) -> io::Result<ObjectId> {
    let (trailer, covered) = trailer(kind, &mut file)?;
    file.rewind()?;
    let (checksum, _) = hash(kind, &[], file.take(covered))?;
    (checksum.as_bytes() == trailer)
        .then_some(checksum)
        .ok_or_else(|| invalid("its checksum is wrong"))
}

/// The index's checksum, which covers the pack's. The pack's must be known to be true.
pub fn checksum_of_pair(
    kind: Kind,
    index: &[u8],
    pack: &mut (impl Read + Seek),
) -> io::Result<ObjectId> {
    let own = verify_checksum(kind, io::Cursor::new(index))?;
    (index.ends_with(&[&trailer(kind, pack)?.0, own.as_bytes()].concat()))
        .then_some(own)
        .ok_or_else(|| invalid("the index is that of another pack"))
}

/// What an index says, in the order of the names.
struct Index<'a> {
    names: Vec<&'a [u8]>,
    offsets: Vec<u64>,
}

impl<'a> Index<'a> {
    fn read(bytes: &'a [u8], kind: Kind) -> io::Result<Self> {
        Self::parse(bytes, kind).ok_or_else(|| invalid("it is no index of version 2"))
    }

    fn parse(bytes: &'a [u8], kind: Kind) -> Option<Self> {
        let (fan_out, rest) = bytes
            .strip_prefix(INDEX_START)?
            .split_first_chunk::<1024>()?;
        let count = u32::from_be_bytes(*fan_out.last_chunk()?) as usize;
        let (names, rest) = rest.split_at_checked(count * kind.len_in_bytes())?;
        let (small, large) = rest.get(count * 4..)?.split_at_checked(count * 4)?;
        let offset = |small: &[u8; 4]| match u32::from_be_bytes(*small) {
            offset @ ..0x8000_0000 => Some(offset.into()),
            marked => (large.as_chunks().0.get((marked & 0x7fff_ffff) as usize))
                .map(|large| u64::from_be_bytes(*large)),
        };
        let names = Vec::from_iter(names.chunks(kind.len_in_bytes()));
        let offsets = small
            .as_chunks()
            .0
            .iter()
            .map(offset)
            .collect::<Option<_>>()?;
        (fan_out.as_chunks::<4>().0.is_sorted() && names.is_sorted())
            .then_some(Self { names, offsets })
    }
}

/// A repack finds a delta's base through the reverse index, and does not hash the result.
pub fn verify_reverse(kind: Kind, index: &[u8], reverse: &[u8]) -> io::Result<()> {
    let offsets = Index::read(index, kind)?.offsets;
    let positions = reverse
        .get(HEADER_BYTES as usize..)
        .unwrap_or_default()
        .as_chunks()
        .0;
    let listed = (positions.iter().take(offsets.len()))
        .filter_map(|position| offsets.get(u32::from_be_bytes(*position) as usize));
    (listed.clone().count() == offsets.len() && listed.is_sorted_by(|first, second| first < second))
        .then_some(())
        .ok_or_else(|| invalid("the reverse index is not in the order of the pack"))
}

enum Stored {
    Whole(&'static str),
    DeltaOfOffset(u64),
    DeltaOfName(Vec<u8>),
}

fn byte(from: &mut impl Read) -> io::Result<u8> {
    let mut byte = [0];
    from.read_exact(&mut byte)?;
    Ok(u8::from_be_bytes(byte))
}

/// Seven bits to a byte, lowest first.
fn size(from: &mut impl Read) -> io::Result<u64> {
    let mut size = 0;
    for shift in (0..49).step_by(7) {
        let next = byte(from)?;
        size |= u64::from(next & 0x7f) << shift;
        if next < 0x80 {
            return Ok(size);
        }
    }
    Err(invalid("a size is too large"))
}

/// Seven bits to a byte, highest first, and each further byte adds one.
fn distance(from: &mut impl Read) -> io::Result<u64> {
    let mut distance = 0;
    for _ in 0..7 {
        let next = byte(from)?;
        distance = distance << 7 | u64::from(next & 0x7f);
        if next < 0x80 {
            return Ok(distance);
        }
        distance += 1;
    }
    Err(invalid("an offset is too large"))
}

struct Pack<R> {
    reader: BufReader<R>,
    kind: Kind,
}

impl<R: Read + Seek> Pack<R> {
    /// Reads an entry's header, and stops at its data, of the size that is returned.
    fn go_to(&mut self, offset: u64) -> io::Result<(Stored, u64)> {
        let reader = &mut self.reader;
        let from_here = (offset.checked_signed_diff(reader.stream_position()?))
            .filter(|_| offset >= HEADER_BYTES)
            .ok_or_else(|| invalid("an offset is outside the pack"))?;
        reader.seek_relative(from_here)?;
        let first = byte(reader)?;
        let higher = if first < 0x80 { 0 } else { size(reader)? };
        let stored = match first >> 4 & 7 {
            1 => Stored::Whole("commit"),
            2 => Stored::Whole("tree"),
            3 => Stored::Whole("blob"),
            4 => Stored::Whole("tag"),
            6 => Stored::DeltaOfOffset(offset.saturating_sub(distance(reader)?)),
            7 => {
                let mut name = vec![0; self.kind.len_in_bytes()];
                reader.read_exact(&mut name)?;
                Stored::DeltaOfName(name)
            }
            _ => return Err(invalid("an entry is of no known kind")),
        };
        Ok((stored, higher << 4 | u64::from(first & 0xf)))
    }

    fn data(&mut self, size: u64, room: usize) -> io::Result<Vec<u8>> {
        let mut data = reserve(size, room)?;
        ZlibDecoder::new(&mut self.reader)
            .take(size + 1)
            .read_to_end(&mut data)?;
        (data.len() as u64 == size)
            .then_some(data)
            .ok_or_else(cut_short)
    }
}

fn reserve(size: u64, room: usize) -> io::Result<Vec<u8>> {
    let size = (usize::try_from(size).ok().filter(|size| *size <= room))
        .ok_or_else(|| invalid("its deltas need more than 2 GiB at once"))?;
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(size)?;
    Ok(bytes)
}

fn apply(base: &[u8], mut delta: &[u8], room: usize) -> io::Result<Vec<u8>> {
    let misfit = || invalid("a delta does not fit its base");
    let (base_size, wanted) = (size(&mut delta)?, size(&mut delta)?);
    let mut result = reserve(wanted, room)?;
    while let Ok(step) = byte(&mut delta) {
        let piece = if step < 0x80 {
            delta.split_off(..usize::from(step)).filter(|_| step != 0)
        } else {
            // Each low bit of the step says whether one byte of the offset or length follows.
            let mut both = 0;
            for bit in (0..7).filter(|bit| step >> bit & 1 == 1) {
                both |= usize::from(byte(&mut delta)?) << (8 * bit);
            }
            let length = Some(both >> 32).filter(|it| *it != 0).unwrap_or(0x10000);
            base.get(both & 0xffff_ffff..)
                .and_then(|it| it.get(..length))
        };
        let fits = |piece: &&[u8]| (result.len() + piece.len()) as u64 <= wanted;
        result.extend(piece.filter(fits).ok_or_else(misfit)?);
    }
    (base.len() as u64 == base_size && result.len() as u64 == wanted)
        .then_some(result)
        .ok_or_else(misfit)
}

/// One entry of the index, with those that are deltas of it.
struct Object<'a> {
    name: &'a [u8],
    offset: u64,
    deltas: Vec<usize>,
}

impl Object<'_> {
    fn confirm(&self, kind: Kind, what: &str, size: u64, data: impl Read) -> io::Result<()> {
        let (name, length) = hash(
            kind,
            format!("{what} {size}\0").as_bytes(),
            data.take(size + 1),
        )?;
        (name.as_bytes() == self.name && length == size)
            .then_some(())
            .ok_or_else(|| invalid("an object does not have the contents that its name stands for"))
    }
}

pub fn verify(kind: Kind, index: &[u8], pack: impl Read + Seek) -> io::Result<()> {
    let index = Index::read(index, kind)?;
    let mut objects = Vec::from_iter((index.names.iter().zip(&index.offsets)).map(
        |(name, offset)| Object {
            name,
            offset: *offset,
            deltas: Vec::new(),
        },
    ));
    objects.sort_unstable_by_key(|object| object.offset);
    if !objects.is_sorted_by(|first, second| first.offset < second.offset) {
        return Err(invalid("two objects are in one place"));
    }
    let reader = BufReader::new(pack);
    let mut pack = Pack { reader, kind };

    let mut whole = Vec::new();
    for (at, offset) in Vec::from_iter(objects.iter().map(|it| it.offset))
        .into_iter()
        .enumerate()
    {
        let base = match pack.go_to(offset)?.0 {
            Stored::Whole(what) => {
                whole.push((at, what));
                continue;
            }
            Stored::DeltaOfOffset(base) => Some(base),
            Stored::DeltaOfName(name) => (index.names.binary_search(&name.as_slice()).ok())
                .and_then(|found| index.offsets.get(found).copied()),
        };
        let base = base.and_then(|base| objects.binary_search_by_key(&base, |it| it.offset).ok());
        (base.and_then(|base| objects.get_mut(base)))
            .ok_or_else(|| invalid("a delta's base is not in the pack"))?
            .deltas
            .push(at);
    }
    let mut confirmed = 0;
    for (at, what) in whole {
        confirmed += confirm_family(&mut pack, &objects, at, what)?;
    }
    (confirmed == objects.len())
        .then_some(())
        .ok_or_else(|| invalid("its deltas form a circle"))
}

/// Confirms a whole object and all that are made from it, and counts them.
fn confirm_family(
    pack: &mut Pack<impl Read + Seek>,
    objects: &[Object<'_>],
    first: usize,
    what: &str,
) -> io::Result<usize> {
    let object = |at: usize| objects.get(at).ok_or_else(cut_short);
    let first = object(first)?;
    let (_, size) = pack.go_to(first.offset)?;
    if first.deltas.is_empty() {
        return first
            .confirm(pack.kind, what, size, ZlibDecoder::new(&mut pack.reader))
            .map(|()| 1);
    }
    let data = pack.data(size, MAX_HELD_BYTES)?;
    first.confirm(pack.kind, what, size, &*data)?;
    let (mut confirmed, mut room) = (1, MAX_HELD_BYTES - data.len());
    let mut bases = vec![(data, first.deltas.as_slice())];
    while let Some((base, deltas)) = bases.pop() {
        let Some((next, later)) = deltas.split_first() else {
            room += base.len();
            continue;
        };
        let next = object(*next)?;
        let (_, size) = pack.go_to(next.offset)?;
        let delta = pack.data(size, room)?;
        let data = apply(&base, &delta, room - delta.len())?;
        next.confirm(pack.kind, what, data.len() as u64, &*data)?;
        confirmed += 1;
        room -= data.len();
        // A chain then holds only two objects at a time.
        if later.is_empty() {
            room += base.len();
        } else {
            bases.push((base, later));
        }
        bases.push((data, &next.deltas));
    }
    Ok(confirmed)
}

#[cfg(test)]
mod tests {
    use std::io::{Cursor, Write};

    use flate2::write::ZlibEncoder;

    use super::*;

    const WHOLE: &[u8] = b"\x33";
    /// Copies the base's three bytes, and adds one.
    const DELTA: &[u8] = b"\x03\x04\x90\x03\x01d";

    fn name(blob: &str) -> Vec<u8> {
        let object = format!("blob {}\0{blob}", blob.len());
        hash(Kind::Sha1, object.as_bytes(), io::empty())
            .unwrap()
            .0
            .as_bytes()
            .into()
    }

    fn delta_of(blob: &str) -> Vec<u8> {
        [b"\x76".to_vec(), name(blob)].concat()
    }

    /// Each entry is the blob that the index names it as, its header and its data.
    fn built(entries: &[(&str, &[u8], &[u8])]) -> (Vec<u8>, Vec<u8>) {
        let (mut pack, mut listed) = (vec![0; 12], Vec::new());
        for (blob, header, data) in entries {
            listed.push((name(blob), (pack.len() as u32).to_be_bytes()));
            pack.extend(*header);
            let mut encoder = ZlibEncoder::new(&mut pack, Default::default());
            encoder.write_all(data).unwrap();
        }
        listed.sort();
        let (names, offsets): (Vec<_>, Vec<_>) = listed.into_iter().unzip();
        let fan_out = (entries.len() as u32).to_be_bytes().repeat(256);
        let sums = vec![0; entries.len() * 4];
        (
            [
                INDEX_START,
                &fan_out,
                &names.concat(),
                &sums,
                &offsets.concat(),
            ]
            .concat(),
            pack,
        )
    }

    fn verdict(entries: &[(&str, &[u8], &[u8])]) -> String {
        let (index, pack) = built(entries);
        verify(Kind::Sha1, &index, Cursor::new(pack))
            .map_or_else(|it| it.to_string(), |()| "true".into())
    }

    #[test]
    fn a_delta_is_confirmed_only_if_it_gives_the_named_object() {
        let base = ("abc", WHOLE, &b"abc"[..]);
        let (of_base, of_itself, of_another) = (delta_of("abc"), delta_of("abcd"), delta_of("x"));
        for (delta, expected) in [
            (("abcd", &*of_base, DELTA), "true"),
            (("abce", &of_base, DELTA), "its name stands for"),
            (("abcd", &of_itself, DELTA), "circle"),
            (("abcd", &of_another, DELTA), "not in the pack"),
            (("abcd", b"\x66\x01", DELTA), "not in the pack"),
            (("abcd", &of_base, b"\x03\x04\x90\x04\x01d"), "does not fit"),
            (("abcd", &of_base, b"\x03\xff\xff\xff\xff\x7f"), "2 GiB"),
        ] {
            let found = verdict(&[delta, base]);
            assert!(found.contains(expected), "{expected}: {found}");
        }
    }

    #[test]
    fn a_reverse_index_lists_every_object_once_and_in_order() {
        let (index, _) = built(&[("abc", WHOLE, b"abc"), ("xyz", WHOLE, b"xyz")]);
        let first = u32::from(name("abc") > name("xyz"));
        let is_true = |positions: &[u32]| {
            let words = [0; 3]
                .iter()
                .chain(positions)
                .flat_map(|it| it.to_be_bytes());
            verify_reverse(Kind::Sha1, &index, &Vec::from_iter(words)).is_ok()
        };
        assert!(is_true(&[first, 1 - first]));
        for wrong in [
            &[1 - first, first][..],
            &[first, first],
            &[first],
            &[first, 2],
        ] {
            assert!(!is_true(wrong), "{wrong:?}");
        }
    }
}
