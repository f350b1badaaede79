//! Stands in for four calls of the C library, in a process that has it in `LD_PRELOAD`.
#![cfg(target_os = "linux")]

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{env, fs};

use libc::{
    AF_INET, c_int, c_long, clockid_t, sockaddr, sockaddr_in, socklen_t, syscall, timespec,
};

/// Connections to 127.0.0.1 go to the same port of the address in `PRELOAD_ROUTE` instead.
///
/// # Safety
///
/// As for `connect(2)`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn connect(socket: c_int, to: *const sockaddr, size: socklen_t) -> c_int {
    let route = env::var("PRELOAD_ROUTE").ok().and_then(|own| own.parse::<Ipv4Addr>().ok());
    // SAFETY: the caller gives an address, and one of this family is a `sockaddr_in`.
    let given =
        unsafe { (c_int::from((*to).sa_family) == AF_INET).then(|| *to.cast::<sockaddr_in>()) };
    let diverted = given.zip(route).and_then(|(mut address, route)| {
        let host = std::mem::replace(&mut address.sin_addr.s_addr, route.to_bits().to_be());
        (u32::from_be(host) == Ipv4Addr::LOCALHOST.to_bits()).then_some(address)
    });
    let to = diverted.as_ref().map_or(to, |address| std::ptr::from_ref(address).cast());
    // SAFETY: `to` is the caller's address or a live copy of it, so it has `size` bytes.
    unsafe { syscall(libc::SYS_connect, socket, to, size) as c_int }
}

/// The wall clock is moved by as many seconds as the symbolic link `PRELOAD_CLOCK` names.
///
/// # Safety
///
/// As for `clock_gettime(2)`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clock_gettime(clock: clockid_t, time: *mut timespec) -> c_int {
    // SAFETY: the caller gives room for a time.
    let status = unsafe { syscall(libc::SYS_clock_gettime, clock, time) as c_int };
    if status == 0 && clock == libc::CLOCK_REALTIME {
        // SAFETY: the call has just filled it.
        unsafe { (*time).tv_sec += clock_offset().unwrap_or(0) };
    }
    status
}

/// It allocates nothing, since an allocator may read the clock.
fn clock_offset() -> Option<i64> {
    let mut target = [0_u8; 24];
    // SAFETY: both names end with a zero, and the buffer has the length that is given.
    let length = unsafe {
        let link = NonNull::new(libc::getenv(c"PRELOAD_CLOCK".as_ptr()))?;
        libc::readlink(link.as_ptr(), target.as_mut_ptr().cast(), target.len())
    };
    str::from_utf8(target.get(..usize::try_from(length).ok()?)?).ok()?.parse().ok()
}

/// While the folder `PRELOAD_SYNCED` exists, its file `log` is SQLite's log as of the last sync.
///
/// The process is killed at the sync whose number, from 0, is in `PRELOAD_KILL_AT`.
#[unsafe(no_mangle)]
pub extern "C" fn fsync(file: c_int) -> c_int {
    sync(libc::SYS_fsync, file)
}

/// As [`fsync`].
#[unsafe(no_mangle)]
pub extern "C" fn fdatasync(file: c_int) -> c_int {
    sync(libc::SYS_fdatasync, file)
}

fn sync(call: c_long, file: c_int) -> c_int {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    if env::var("PRELOAD_KILL_AT") == Ok(COUNT.fetch_add(1, Ordering::Relaxed).to_string()) {
        // SAFETY: it takes no pointer.
        unsafe { libc::raise(libc::SIGKILL) };
    }
    if let Some(folder) = env::var_os("PRELOAD_SYNCED").map(PathBuf::from)
        && let Ok(path) = fs::read_link(format!("/proc/self/fd/{file}"))
        && path.ends_with("eclusa.db-wal")
        && fs::copy(path, folder.join("next")).is_ok()
    {
        fs::rename(folder.join("next"), folder.join("log")).ok();
    }
    // SAFETY: both calls take a descriptor alone, and refuse one that is not open.
    unsafe { syscall(call, file) as c_int }
}
