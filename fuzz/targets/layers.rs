//! Unpacking a layer, on a small tmpfs that is one thread's root. It needs root.
//!
//! Each line is an entry: its kind, two bytes of mode, a name, and after `|` a link's target or the contents.
#![no_main]
#![allow(dead_code)]

#[path = "../../crates/image/src/digest.rs"]
mod digest;
#[path = "../../crates/image/src/unpack/entries.rs"]
mod entries;
#[path = "../../crates/image/src/source.rs"]
mod source;

use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use rustix::mount::{MountFlags, MountPropagationFlags};
use rustix::thread::UnshareFlags;

static MOUNT_POINT: LazyLock<PathBuf> = LazyLock::new(std::env::temp_dir);

fn archive(lines: &[u8]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for line in lines.split(|it| *it == b'\n') {
        let [kind, high, low, rest @ ..] = line else {
            continue;
        };
        let mut parts = rest.splitn(2, |it| *it == b'|');
        let (name, more) = (parts.next().unwrap(), parts.next().unwrap_or_default());
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(tar::EntryType::new(*kind));
        header.set_mode(u16::from_be_bytes([*high, *low]).into());
        let fields = header.as_old_mut();
        for (field, bytes) in [(&mut fields.name, name), (&mut fields.linkname, more)] {
            field.iter_mut().zip(bytes).for_each(|(to, it)| *to = *it);
        }
        let contents = if b"12".contains(kind) { &[] } else { more };
        header.set_size(contents.len() as u64);
        header.set_cksum();
        builder.append(&header, contents).unwrap();
    }
    builder.into_inner().unwrap()
}

fn enter_an_empty_root() {
    fumehood_sys::process::unshare(UnshareFlags::NEWNS.bits().cast_signed()).unwrap();
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    rustix::mount::mount_change("/", private).unwrap();
    rustix::mount::mount("", &*MOUNT_POINT, "tmpfs", MountFlags::NODEV, c"size=16m").unwrap();
    std::os::unix::fs::chroot(&*MOUNT_POINT).unwrap();
    std::env::set_current_dir("/").unwrap();
}

fn check(folder: &Path) {
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let found = entry.metadata().unwrap();
        assert!(found.mode() & 0o6000 == 0 && found.rdev() == 0);
        assert!(!found.file_type().is_block_device());
        if found.is_dir() {
            check(&entry.path());
        }
    }
}

libfuzzer_sys::fuzz_target!(|lines: &[u8]| {
    let archive = archive(lines);
    let unpack = move || {
        enter_an_empty_root();
        let _ = entries::unpack(&archive[..]);
        check(Path::new("/"));
    };
    std::thread::spawn(unpack).join().unwrap();
});
