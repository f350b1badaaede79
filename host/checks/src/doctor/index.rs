//! Checks whether an index serves a query, and suggests one if none does.

use std::sync::{Arc, LazyLock};

use bson::{Bson, Document};
use eclusa_core::extended_json::relaxed;
use eclusa_core::server::Indexing;
use eclusa_core::{Problem, Result, problem};
use eclusa_mongo::{Database, Index};
use eclusa_sandbox::Search;
use serde_json::{Map, Value, json};

/// An index's paths, each with its direction.
type Keys = Map<String, Value>;

/// The indexes that the collection lacks, each with the command that creates it.
pub(super) async fn check(
    database: &Arc<Database>,
    collection: &str,
    kind: Option<&str>,
    searches: &[Search],
) -> Result<Vec<Problem>> {
    let indexing = database.server().await?.indexing();
    let all_lacking = |indexes: &[Index]| {
        let all = searches.iter().flat_map(|search| lacking(search, indexes, indexing));
        let mut all = Vec::from_iter(all);
        all.dedup();
        all
    };
    let indexes = match kind {
        Some("collection") if !all_lacking(&[Index::on_id()]).is_empty() => {
            database.indexes(collection).await?
        }
        Some("collection") | None => vec![Index::on_id()],
        // The indexes of a view or a time series belong to the underlying collection.
        Some(_) => return Ok(Vec::new()),
    };
    let name = json!(database.connection.database);
    let target = format!("db.getSiblingDB({name}).getCollection({})", json!(collection));
    let advise = |keys: Keys| {
        let (entry, call) = remedy(&keys, &indexes);
        problem!(entry, name = collection, command = format!("{target}.{call}")).with("keys", keys)
    };
    Ok(all_lacking(&indexes).into_iter().map(advise).collect())
}

/// The problem's entry, and the mongosh call that fixes it. A new index needs an explicit name if
/// an index with the same keys already has the default name.
fn remedy(keys: &Keys, indexes: &[Index]) -> (&'static str, String) {
    let alike = Vec::from_iter(indexes.iter().filter(|index| has_keys(index, keys, 1)));
    let is_plain = |index: &&&Index| {
        index.partial_filter_expression.is_empty() && index.collation == *collation(indexes)
    };
    let keys = json!(keys);
    match (alike.iter().filter(is_plain).find(|index| index.hidden), alike.last()) {
        (Some(hidden), _) => {
            ("index_needed-hidden", format!("unhideIndex({})", json!(hidden.name)))
        }
        (None, Some(other)) => {
            let options = json!({ "name": format!("{}_whole", other.name) });
            ("index_needed-unfit", format!("createIndex({keys}, {options})"))
        }
        (None, None) => ("index_needed-advice", format!("createIndex({keys})")),
    }
}

fn lacking(search: &Search, indexes: &[Index], indexing: Indexing) -> Vec<Keys> {
    let usable = indexes.iter().filter(|index| is_usable(index, search, collation(indexes)));
    let usable = Vec::from_iter(usable);
    match indexing {
        Indexing::Compound => Vec::from_iter(lacking_compound(search, &usable)),
        Indexing::Separate => lacking_separate(search, &usable),
    }
}

/// The collection's default collation, which every query uses. The `_id` index always has it.
fn collation(indexes: &[Index]) -> &Document {
    static SIMPLE: LazyLock<Document> = LazyLock::new(Document::new);
    indexes.iter().find(|index| index.name == "_id_").map_or(&SIMPLE, |index| &index.collation)
}

/// The server uses a partial index only if the index holds every result of the query.
fn is_usable(index: &Index, search: &Search, collation: &Document) -> bool {
    let condition = Bson::from(&index.partial_filter_expression).into_relaxed_extjson();
    let known = Vec::from_iter(search.implies.iter().filter_map(relaxed));
    !index.hidden && index.collation == *collation && is_implied(&condition, &known)
}

/// Whether every document that meets all of `known` meets `filter`. Only identical conditions and
/// `$exists` are recognised, so the answer can be a wrong no but never a wrong yes.
fn is_implied(filter: &Value, known: &[Value]) -> bool {
    let plain = |test: &Value| test.get("$eq").unwrap_or(test).clone();
    filter.as_object().into_iter().flatten().all(|(path, test)| {
        let mut branches = test.as_array().into_iter().flatten();
        let mut tests = known.iter().filter_map(|condition| condition.get(path)).map(plain);
        match path.as_str() {
            "$and" => branches.all(|branch| is_implied(branch, known)),
            "$or" => branches.any(|branch| is_implied(branch, known)),
            _ if *test == json!({ "$exists": true }) => {
                tests.any(|given| given == *test || !given.is_null() && !given.is_object())
            }
            _ => tests.any(|given| !given.is_null() && given == plain(test)),
        }
    })
}

/// One index for the sort, and one for each compared path, unless narrowing by one is enough.
fn lacking_separate(search: &Search, indexes: &[&Index]) -> Vec<Keys> {
    let single = |path: &String| Keys::from_iter([(path.clone(), 1.into())]);
    let is_served = |keys: &Keys| {
        let by_wildcard = |index: &&Index| {
            let root = index.key.keys().next().and_then(|key| key.strip_suffix("$**"));
            keys.len() == 1
                && root.is_some_and(|root| keys.keys().all(|path| path.starts_with(root)))
        };
        indexes.iter().any(|index| {
            has_keys(index, keys, 1) || has_keys(index, keys, -1) || by_wildcard(index)
        })
    };
    let sort = Keys::from_iter(search.sort.iter().map(|(path, way)| (path.clone(), (*way).into())));
    let mut filters = Vec::from_iter(search.equal.iter().chain(&search.range).map(single));
    let needs_all =
        search.whole && sort.is_empty() && !search.equal.iter().any(|path| path == "_id");
    if !needs_all && (!sort.is_empty() || filters.iter().any(is_served)) {
        filters.clear();
    }
    filters.truncate(if needs_all { usize::MAX } else { 1 });
    [sort].into_iter().chain(filters).filter(|keys| !keys.is_empty() && !is_served(keys)).collect()
}

/// Whether the index has exactly these keys, with their directions multiplied by `way`.
fn has_keys(index: &Index, keys: &Keys, way: i8) -> bool {
    let actual =
        index.key.iter().map(|(path, kind)| (path, direction(kind).map(|sign| sign * way)));
    actual.eq(keys.iter().map(|(path, way)| (path, way.as_i64().map(|way| way.signum() as i8))))
}

/// The keys of a new index (equalities, the sort, then ranges), unless one of `indexes` serves.
fn lacking_compound(search: &Search, indexes: &[&Index]) -> Option<Keys> {
    let [equal, range] =
        [&search.equal, &search.range].map(|paths| paths.iter().map(|path| (path, &1)));
    let mut keys = Keys::new();
    for (path, direction) in equal.chain(&search.sort).chain(range) {
        keys.entry(path).or_insert((*direction).into());
    }
    let is_served = keys.is_empty() || indexes.iter().any(|index| serves(index, search));
    (!is_served).then_some(keys)
}

fn serves(index: &Index, search: &Search) -> bool {
    let keys = Vec::from_iter(&index.key);
    let is_pinned = |(path, kind): &&(&String, &Bson)| {
        search.equal.contains(path)
            && (direction(kind).is_some() || kind.as_str() == Some("hashed"))
    };
    let (pinned, rest) = keys.split_at(keys.iter().take_while(is_pinned).count());

    let sort = Vec::from_iter(search.sort.iter().filter(|(path, _)| !search.equal.contains(path)));
    let is_unique = index.is_unique() || index.key == Index::on_id().key;
    let follows = |way: i8| {
        let agree = |((path, kind), (wanted, sign)): (&(&String, &Bson), &(&String, &i8))| {
            path == wanted && direction(kind) == Some(sign.signum() * way)
        };
        rest.len() >= sort.len() && rest.iter().zip(&sort).all(agree)
    };
    let sorts = !sort.is_empty() && (follows(1) || follows(-1));
    // A sparse index cannot answer `$ne` or `$exists: false`.
    let narrows = |(path, kind): &(&String, &Bson)| {
        search.range.contains(path) && direction(kind).is_some() && !index.is_sparse()
    };
    match search.whole {
        _ if sorts || is_unique && rest.is_empty() => true,
        true => sort.is_empty() && pinned.len() == search.equal.len(),
        false => !pinned.is_empty() || rest.first().is_some_and(narrows),
    }
}

fn direction(kind: &Bson) -> Option<i8> {
    let number =
        kind.as_f64().or(kind.as_i32().map(f64::from)).or(kind.as_i64().map(|n| n as f64))?;
    Some(if number < 0.0 { -1 } else { 1 })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn advice(search: &Value, index: Value) -> Option<String> {
        let indexes = [Index::on_id(), serde_json::from_value(index).unwrap()];
        let search = serde_json::from_value(search.clone()).unwrap();
        lacking(&search, &indexes, Indexing::Compound).pop().map(|keys| json!(keys).to_string())
    }

    #[test]
    fn a_partial_index_serves_only_a_query_that_stays_within_it() {
        let search =
            json!({ "equal": ["state"], "implies": [{ "state": "new" }, { "owner": null }] });
        let serves = |condition| {
            let index = json!({ "key": { "state": 1 }, "partialFilterExpression": condition });
            advice(&search, index).is_none()
        };
        assert!(serves(json!({ "state": { "$eq": "new" } })));
        assert!(serves(json!({ "state": { "$exists": true } })));
        assert!(serves(json!({ "$or": [{ "state": "old" }, { "state": "new" }] })));
        assert!(!serves(json!({ "state": "old" })));
        assert!(!serves(json!({ "owner": { "$exists": true } })));
        assert!(!serves(json!({ "$and": [{ "state": "new" }, { "line": "L1" }] })));
    }

    #[test]
    fn where_indexes_are_separate_a_sort_needs_exactly_its_own() {
        let advice = |search: Value, key: Value| {
            let indexes = [Index::on_id(), serde_json::from_value(json!({ "key": key })).unwrap()];
            let search = serde_json::from_value(search).unwrap();
            json!(lacking(&search, &indexes, Indexing::Separate)).to_string()
        };
        let paged = || json!({ "equal": ["tag"], "sort": { "at": 1, "_id": 1 }, "whole": true });
        assert_eq!(advice(paged(), json!({ "at": -1, "_id": -1 })), "[]");
        for unfit in [json!({ "tag": 1, "at": 1, "_id": 1 }), json!({ "$**": 1 })] {
            assert_eq!(advice(paged(), unfit), r#"[{"at":1,"_id":1}]"#);
        }
        let keyed = || json!({ "equal": ["line", "tag"], "whole": true });
        assert_eq!(advice(keyed(), json!({ "line": 1 })), r#"[{"tag":1}]"#);
        assert_eq!(advice(keyed(), json!({ "$**": 1 })), "[]");
    }

    #[test]
    fn a_watermark_needs_its_whole_order() {
        let search = json!({ "equal": ["tag"], "sort": { "at": 1, "_id": 1 }, "whole": true });
        for key in
            [json!({ "at": -1, "_id": -1.0 }), json!({ "tag": -1, "at": 1, "_id": 1, "n": 1 })]
        {
            assert_eq!(advice(&search, json!({ "key": key })), None);
        }
        let unfit = [
            json!({ "key": { "at": 1 } }),
            json!({ "key": { "at": 1, "_id": -1 } }),
            json!({ "key": { "line": 1, "at": 1, "_id": 1 } }),
            json!({ "key": { "at": 1, "_id": 1 }, "hidden": true }),
            json!({ "key": { "at": 1, "_id": 1 }, "partialFilterExpression": { "line": "L1" } }),
        ];
        for index in unfit {
            assert_eq!(advice(&search, index).unwrap(), r#"{"tag":1,"at":1,"_id":1}"#);
        }
    }

    #[test]
    fn keys_need_all_to_be_covered_or_some_to_be_unique() {
        let search = json!({ "equal": ["line", "tag"], "whole": true });
        assert_eq!(advice(&search, json!({ "key": { "tag": "hashed", "line": 1 } })), None);
        assert_eq!(advice(&search, json!({ "key": { "tag": 1 }, "unique": true })), None);
        assert_eq!(
            advice(&search, json!({ "key": { "tag": 1 } })).unwrap(),
            r#"{"line":1,"tag":1}"#
        );
        assert_eq!(
            advice(
                &json!({ "equal": ["tag", "_id"], "whole": true }),
                json!({ "key": { "n": 1 } })
            ),
            None
        );
    }

    #[test]
    fn a_filter_takes_any_index_that_helps() {
        let search = json!({ "equal": ["tag"], "range": ["n"] });
        assert_eq!(advice(&search, json!({ "key": { "n": -1 } })), None);
        assert!(advice(&search, json!({ "key": { "n": 1 }, "sparse": true })).is_some());
        assert_eq!(
            advice(&search, json!({ "key": { "tag": "text" } })).unwrap(),
            r#"{"tag":1,"n":1}"#
        );
    }
}
