//! The table of modules in `docs/architecture.md` is true of the library.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use eclusa_tests::root;

use crate::catalogue::source;

#[test]
fn every_module_is_listed_and_calls_only_those_below_it() {
    let page = fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let table = page.split("| Module | Job |").nth(1).unwrap().split("\n\n").next().unwrap();
    let mut rows = BTreeMap::new();
    for (row, cell) in table.lines().filter_map(|line| line.split('|').nth(1)).enumerate() {
        rows.extend(cell.split('`').skip(1).step_by(2).map(|module| (module, row)));
    }

    let folder = root().join("host/runtime/src");
    let library = fs::read_to_string(folder.join("lib.rs")).unwrap();
    let declared = library.lines().filter_map(|line| line.split_once("mod ")?.1.strip_suffix(';'));
    assert_eq!(BTreeSet::from_iter(declared), rows.keys().copied().collect());

    for (module, row) in &rows {
        let mut code = fs::read_to_string(folder.join(format!("{module}.rs"))).unwrap();
        if folder.join(module).is_dir() {
            code += &source(&folder.join(module));
        }
        for path in code.split("crate::").skip(1) {
            let called = path.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
            let is_below = rows.get(called).is_none_or(|other| other > row);
            assert!(is_below || called == *module, "{module} calls {called}");
        }
    }
}
