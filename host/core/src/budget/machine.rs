use std::fs;
use std::path::Path;

/// The memory size to assume if the system does not report it.
const ASSUMED: u64 = 8 << 30;

/// The machine's memory, or the lowest limit of this process's control groups if that is less.
pub(super) fn memory() -> u64 {
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    limits(Path::new("/sys/fs/cgroup"), &groups).fold(installed().unwrap_or(ASSUMED), u64::min)
}

/// `groups` has a line `number:controllers:path` per hierarchy. Version 2 names no controller.
fn limits<'a>(root: &'a Path, groups: &'a str) -> impl Iterator<Item = u64> + 'a {
    let files =
        groups.lines().filter_map(|line| match line.split_once(':')?.1.split_once(":/")? {
            ("", group) => Some((root.to_owned(), Path::new(group), "memory.max")),
            ("memory", group) => {
                Some((root.join("memory"), Path::new(group), "memory.limit_in_bytes"))
            }
            _ => None,
        });
    files.flat_map(|(mount, group, file)| {
        let read =
            move |group| fs::read_to_string(mount.join(group).join(file)).ok()?.trim().parse().ok();
        group.ancestors().filter_map(read)
    })
}

fn installed() -> Option<u64> {
    let meminfo = fs::read_to_string("/proc/meminfo").ok()?;
    let kibibytes = meminfo.strip_prefix("MemTotal:")?.split_whitespace().next()?;
    Some(kibibytes.parse::<u64>().ok()? << 10)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_group_above_the_process_counts_in_both_versions() {
        let root = tempfile::tempdir().unwrap();
        let files = [
            ("system.slice/eclusa.service/memory.max", "max\n"),
            ("system.slice/memory.max", "2000\n"),
            ("memory/memory.limit_in_bytes", "1000\n"),
        ];
        for (path, text) in files.map(|(path, text)| (root.path().join(path), text)) {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let groups = "0::/system.slice/eclusa.service\n3:cpu:/\n4:memory:/docker/a1\n";
        assert_eq!(Vec::from_iter(limits(root.path(), groups)), [2000, 1000]);
    }
}
