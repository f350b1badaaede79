//! Divides the data folder's disk between the database and its write-ahead log.
//!
//! A log that has filled the disk can never be copied into the database and truncated. So new
//! messages are refused while there is still space for that copy, and for settling old messages.

use std::fs;

use rusqlite::Connection;

/// The space that is always kept for writes that add no messages.
const MARGIN: u64 = 1 << 20;

/// The log is copied into the database at this size, if the disk allows. Each copy waits for the
/// disk twice.
const LONGEST_LOG: u64 = 32 << 20;
const SHORTEST_LOG: u64 = 256 << 10;

/// The space kept for the log, as the database never shrinks. On a small disk it is one eighth.
const LOG_RESERVE: u64 = 128 << 20;

/// The disk's usage, in bytes.
#[derive(Clone, Copy)]
pub struct Disk {
    /// The size of the two files, plus the free space.
    space: u64,
    pub(super) log: u64,
    /// The size of the database once the whole log is copied in, and the part that is in use.
    pages: u64,
    live: u64,
}

impl Disk {
    /// Returns `None` if the system does not report the sizes.
    pub(super) fn measure(connection: &Connection) -> Option<Self> {
        let path = connection.path()?;
        let size = |path: &str| fs::metadata(path).map_or(0, |file| file.len());
        let ask = |pragma| {
            let answer = connection.prepare_cached(pragma).ok()?.query_row([], |row| row.get(0));
            answer.ok().map(i64::unsigned_abs)
        };
        let log = size(&format!("{path}-wal"));
        let page = ask("PRAGMA page_size")?;
        let pages = ask("PRAGMA page_count")? * page;
        let live = pages.saturating_sub(ask("PRAGMA freelist_count")? * page);
        Some(Self { space: free(path)?.saturating_add(size(path) + log), log, pages, live })
    }

    pub(super) fn log_limit(self) -> u64 {
        1 << (self.space.saturating_sub(self.pages) / 4).clamp(SHORTEST_LOG, LONGEST_LOG).ilog2()
    }

    /// Whether this many bytes of messages fit, first in the log and then in the database.
    pub fn takes(self, bytes: u64) -> bool {
        let bytes = (bytes + bytes / 8).max(MARGIN);
        let log = self.log.max(self.log_limit()) + bytes;
        let needed = match self.live + bytes {
            grown if grown > self.pages => grown + log.max(LOG_RESERVE.min(self.space / 8)),
            _ => self.pages + log,
        };
        needed + MARGIN <= self.space
    }

    /// The space that is neither in use nor kept for the log.
    pub fn unused(self) -> u64 {
        self.space.saturating_sub(self.live + self.log.max(self.log_limit()))
    }
}

#[cfg(unix)]
fn free(path: &str) -> Option<u64> {
    let disk = rustix::fs::statvfs(path).ok().filter(|disk| disk.f_blocks > 0)?;
    let blocks = if rustix::process::geteuid().is_root() { disk.f_bfree } else { disk.f_bavail };
    Some(blocks.saturating_mul(disk.f_frsize))
}

#[cfg(not(unix))]
fn free(_: &str) -> Option<u64> {
    None
}

/// The name of a folder's file system, if other machines may share it.
pub(super) fn network_file_system(folder: &std::path::Path) -> Option<&'static str> {
    #[cfg(target_os = "linux")]
    return named(rustix::fs::statfs(folder).ok()?.f_type as u32);
    #[cfg(not(target_os = "linux"))]
    None
}

/// Maps the magic numbers of `statfs(2)`. FUSE may be local, but there is no way to tell.
fn named(magic: u32) -> Option<&'static str> {
    Some(match magic {
        0x6969 => "NFS",
        0x517B | 0xFF53_4D42 | 0xFE53_4D42 => "SMB",
        0x00C3_6400 => "Ceph",
        0x0102_1997 => "9P",
        0x5346_414F | 0x6B41_4653 => "AFS",
        0x0116_1970 => "GFS2",
        0x7461_636F => "OCFS2",
        0x0BD0_0BD0 => "Lustre",
        0x6573_5546 => "FUSE",
        _ => return None,
    })
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_network_file_system_is_told_from_a_local_one() {
        assert_eq!(named(rustix::fs::NFS_SUPER_MAGIC as u32), Some("NFS"));
        assert_eq!(network_file_system("/proc".as_ref()), None);
    }
}
