//! System V shared memory that cannot outlive its maker.

use std::io;
use std::mem::offset_of;

use crate::{checked, raw};

/// It is marked for removal, and so lasts only while this or another process has it attached. Until then
/// Linux lets others attach it by its id.
pub struct Segment {
    pub id: i32,
    address: usize,
}

impl Segment {
    pub fn create(bytes: usize) -> io::Result<Self> {
        // SAFETY: no argument is a pointer.
        let id = checked(unsafe { libc::shmget(libc::IPC_PRIVATE, bytes, 0o600) })?;
        // SAFETY: with a null address the kernel picks a free place, which nothing here reads.
        let address = unsafe { libc::shmat(id, std::ptr::null(), libc::SHM_RDONLY) }.addr();
        let attached = checked(address.cast_signed() as i64);
        // SAFETY: this command ignores its pointer.
        unsafe { libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut()) };
        attached.map(|_| Self { id, address })
    }

    pub fn is_attached_by_others(&self) -> bool {
        let status = self.status(0).unwrap_or_default();
        let count = status
            .get(offset_of!(libc::shmid_ds, shm_nattch)..)
            .and_then(<[u8]>::first_chunk::<8>);
        count.is_some_and(|it| *it != [0; 8])
    }

    /// Its `shmid_ds`, as if it had `key` and this process had not attached it.
    pub fn status(&self, key: i32) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0u8; size_of::<libc::shmid_ds>()];
        // SAFETY: the kernel writes one `shmid_ds`, at any alignment.
        checked(unsafe {
            libc::syscall(
                libc::SYS_shmctl,
                self.id,
                libc::IPC_STAT,
                bytes.as_mut_ptr(),
            )
        })?;
        let offset = offset_of!(libc::shmid_ds, shm_nattch);
        let attached = bytes.get(offset..).and_then(<[u8]>::first_chunk);
        let others = attached.map_or(0, |it| u64::from_ne_bytes(*it).saturating_sub(1));
        raw::set(&mut bytes, offset, &others.to_ne_bytes());
        raw::set(
            &mut bytes,
            offset_of!(libc::ipc_perm, mode),
            &0o600u16.to_ne_bytes(),
        );
        raw::set(&mut bytes, 0, &key.to_ne_bytes());
        Ok(bytes)
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: the address is the one that `shmat` gave, and no reference to that memory exists.
        unsafe { libc::shmdt(std::ptr::without_provenance(self.address)) };
    }
}
