//! The filter that leaves out of a change stream each update that writes only certain paths.

use std::collections::BTreeMap;

use bson::{Bson, Document, bson, doc};

pub(super) fn filter(paths: &[String]) -> Document {
    let paths = Vec::from_iter(paths.iter().map(String::as_str));
    let listed = |name: &str| doc! { "$ifNull": [format!("$updateDescription.{name}"), []] };
    let is_ignored = doc! { "$and": [
        { "$eq": ["$operationType", "update"] },
        has_only("$updateDescription.updatedFields", &paths),
        all(listed("removedFields"), is_within("$$this", &paths)),
        all(listed("truncatedArrays"), is_within("$$this.field", &paths)),
    ] };
    doc! { "$expr": { "$not": [is_ignored] } }
}

/// Whether `object` is one, and has nothing but these paths. Its names may be paths themselves. An
/// update that creates the parent of a path reports that parent, with the rest inside it.
fn has_only(object: &str, paths: &[&str]) -> Bson {
    let mut parents = BTreeMap::<_, Vec<_>>::new();
    for path in paths {
        for (dot, _) in path.match_indices('.') {
            parents.entry(&path[..dot]).or_default().push(&path[dot + 1..]);
        }
    }
    let is_parent = |(parent, rest): (&&str, &Vec<&str>)| bson!({ "$and": [{ "$eq": ["$$this.k", { "$literal": *parent }] }, has_only("$$this.v", rest)] });
    let is_listed =
        Vec::from_iter(parents.iter().map(is_parent).chain([is_within("$$this.k", paths)]));
    let has_only_listed = all(doc! { "$objectToArray": object }, bson!({ "$or": is_listed }));
    bson!({ "$cond": [{ "$eq": [{ "$type": object }, "object"] }, has_only_listed, false] })
}

fn is_within(name: &str, paths: &[&str]) -> Bson {
    let begins_with = |path: &&str| {
        let operands = bson!([{ "$concat": [name, "."] }, { "$literal": format!("{path}.") }]);
        bson!({ "$eq": [{ "$indexOfBytes": operands }, 0] })
    };
    bson!({ "$or": Vec::from_iter(paths.iter().map(begins_with)) })
}

fn all(array: Document, test: Bson) -> Bson {
    bson!({ "$allElementsTrue": [{ "$map": { "input": array, "in": test } }] })
}
