//! The Landlock backend, which `auto` must choose where namespaces are blocked.

mod host;
mod shared;

use std::cell::Cell;
use std::fs;

use crate::lab::Lab;

thread_local!(pub static IS_CHOSEN: Cell<bool> = const { Cell::new(false) });

/// In every lab that `test` opens, fumehood is refused `unshare`, as in a default container.
pub fn without_namespaces(test: impl Fn()) {
    IS_CHOSEN.set(true);
    test();
    IS_CHOSEN.set(false);
}

pub fn on_each_backend(test: impl Fn(&Lab)) {
    crate::lab::as_everyone(&test);
    without_namespaces(|| crate::lab::as_everyone(&test));
}

fn as_everyone(test: impl Fn(&Lab)) {
    without_namespaces(|| {
        crate::lab::as_root(&test);
        crate::lab::as_ordinary(&test);
    });
}

/// What a test expects with namespaces, or else without them.
pub fn either<T>(with_namespaces: T, without: T) -> T {
    if IS_CHOSEN.get() {
        without
    } else {
        with_namespaces
    }
}

/// The error for a write that no grant allows.
pub fn unwritable() -> &'static str {
    either("Read-only", "Permission denied")
}

/// The error for a read that no grant allows.
pub fn unreadable() -> &'static str {
    either("No such file", "Permission denied")
}

pub fn equip(lab: &Lab) {
    if IS_CHOSEN.get() {
        fs::rename(lab.bin().join("fumehood"), lab.bin().join("plain-fumehood")).unwrap();
        let blocked = format!("probe fail {} any {}", libc::SYS_unshare, libc::EPERM);
        lab.file(
            "../bin/fumehood",
            &format!("#!/bin/sh\nexec {blocked} plain-fumehood \"$@\""),
        );
    }
}
