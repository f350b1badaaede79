//! Jobs that get in each other's way: a loop that feeds itself, and two collectors with one mark.

use bson::doc;
use eclusa::{Applied, Item, Result};
use serde_json::{Map, Value, json};

use crate::consequences::use_released_plugin;
use crate::fixture::{Plant, SINCE, UNDONE, expect, merged, queue, readings};
use crate::modes::deleting;

/// Saves `app` with a collector `cN` and a delivery `dN` for each pair. Both are on the collection
/// `in` unless they name another.
async fn save(plant: &Plant, pairs: &[(Value, Value)], dry_run: bool) -> Result<Applied> {
    let (mut collectors, mut deliveries) = (Map::new(), Map::new());
    for (n, (collector, delivery)) in pairs.iter().cloned().enumerate() {
        let keys = json!({ "collection": "in", "deliver_to": format!("d{n}") });
        collectors.insert(format!("c{n}"), merged(keys, collector));
        deliveries.insert(format!("d{n}"), merged(json!({ "collection": "in" }), delivery));
    }
    let keys = json!({ "connection": "db", "collectors": collectors, "deliveries": deliveries });
    plant.runtime.edit(Item::Application("app".into())).dry_run(dry_run).put(keys).await
}

async fn outcome(plant: &Plant, pairs: &[(Value, Value)]) -> &'static str {
    match save(plant, pairs, true).await {
        Ok(applied) if applied.warnings.iter().any(|one| one.code() == "delivery_loop") => "warned",
        Ok(_) => "accepted",
        Err(problem) => {
            expect(&problem, "delivery_loop", &["without end", "app/c0 → app/d0"]);
            "refused"
        }
    }
}

async fn with_probe_added() -> Plant {
    let plant = Plant::new().await;
    plant.runtime.add_plugin(eclusa_tests::probe("1.0.0")).await.unwrap();
    plant
}

fn watch(filter: Value) -> Value {
    json!({ "operation": "watch", "every": "1s", "pipeline": [{ "$match": filter }] })
}

fn since(filter: Value) -> Value {
    json!({ "filter": merged(SINCE.parse().unwrap(), filter) })
}

fn without_id(collector: Value) -> Value {
    merged(collector, json!({ "projection": { "_id": 0 } }))
}

fn keyed(mode: &str, keys: Value) -> Value {
    merged(json!({ "mode": mode, "keys": "_id" }), keys)
}

fn of_kind(kind: &str) -> Value {
    json!({ "template": { "kind": kind, "at": "{{payload.at}}" } })
}

#[tokio::test]
async fn a_collector_that_its_own_delivery_would_feed_is_refused() {
    let plant = Plant::new().await;
    let any = || json!({});
    let stamped = json!({ "timestamp_field": "at" });
    let seen = json!({ "template": { "_id": "{{payload.key._id}}" }, "timestamp_field": "seen" });
    let cases = [
        (watch(any()), any()),
        (watch(any()), keyed("update", seen)),
        (without_id(any()), any()),
        (without_id(since(any())), any()),
        (without_id(queue(json!({ "filter": UNDONE }))), any()),
        (since(any()), keyed("upsert", stamped)),
        (since(json!({ "kind": { "$in": ["raw", "sum"] } })), of_kind("sum")),
        (json!({ "pipeline": [{ "$unset": "_id" }] }), any()),
    ];
    for case in cases {
        assert_eq!(outcome(&plant, std::slice::from_ref(&case)).await, "refused", "{case:?}");
    }
}

#[tokio::test]
async fn a_loop_that_plainly_ends_is_accepted() {
    let plant = Plant::new().await;
    let any = || json!({});
    let stamped = |field| json!({ "timestamp_field": field });
    let label = json!({ "_id": "{{payload.key._id}}", "label": "No. {{payload.document.n}}" });
    let seen = json!({ "template": label, "timestamp_field": "seen" });
    let cases = [
        (since(json!({ "kind": "raw" })), of_kind("sum")),
        (since(json!({ "kind": null })), of_kind("sum")),
        (since(any()), json!({ "template": { "n": "{{payload.n}}" } })),
        (since(any()), any()),
        (since(any()), keyed("upsert", stamped("seen"))),
        (watch(json!({ "fullDocument.kind": "raw" })), any()),
        (watch(any()), keyed("update", json!({ "template": label }))),
        (watch(json!({ "operationType": "insert" })), keyed("update", seen)),
        (queue(json!({ "filter": UNDONE })), keyed("upsert", any())),
        (queue(since(UNDONE.parse().unwrap())), keyed("update", stamped("at"))),
        (since(any()), deleting(keyed("delete", any()))),
    ];
    for case in cases {
        assert_eq!(outcome(&plant, std::slice::from_ref(&case)).await, "accepted", "{case:?}");
    }
}

#[tokio::test]
async fn an_accepted_enrichment_comes_to_rest() {
    let plant = Plant::new().await;
    plant.insert(readings(0..3)).await;
    let pair = (since(json!({})), keyed("update", json!({ "timestamp_field": "seen" })));
    save(&plant, &[pair], false).await.unwrap();
    for count in [3, 0, 0] {
        let run = plant.runtime.collect("app/c0").write_to(Vec::new()).await.unwrap();
        assert_eq!(run.count, count);
    }
    assert_eq!(plant.count("in", doc! { "seen": { "$exists": true } }).await, 3);
}

#[tokio::test]
async fn a_loop_that_cannot_be_judged_is_named() {
    let plant = with_probe_added().await;
    let any = || json!({});
    let cases = [
        (watch(any()), json!({ "transformer": "probe" })),
        (since(any()), json!({ "plugin": "probe" })),
        (json!({ "plugin": "probe" }), any()),
        (since(json!({ "kind": "raw" })), of_kind("{{payload.next}}")),
        (queue(json!({ "filter": UNDONE })), keyed("replace", any())),
    ];
    for case in cases {
        assert_eq!(outcome(&plant, std::slice::from_ref(&case)).await, "warned", "{case:?}");
    }
}

#[tokio::test]
async fn a_loop_through_other_jobs_is_judged_as_a_whole() {
    let plant = Plant::new().await;
    let ring = |filters: &[Value]| {
        let on = |n: usize| json!({ "collection": format!("in{}", n % filters.len()) });
        let hop = |(n, filter): (usize, &Value)| {
            (merged(without_id(since(filter.clone())), on(n)), on(n + 1))
        };
        Vec::from_iter(filters.iter().enumerate().map(hop))
    };
    let line = |name| json!({ "line": name });
    assert_eq!(outcome(&plant, &ring(&vec![json!({}); 12])).await, "refused");
    assert_eq!(outcome(&plant, &ring(&vec![json!({}); 12])[1..]).await, "accepted");
    assert_eq!(outcome(&plant, &ring(&[line("L1"), json!({}), line("L1")])).await, "refused");
    let apart = [line("L1"), json!({}), line("L2"), json!({})];
    assert_eq!(outcome(&plant, &ring(&apart)).await, "accepted");

    let step = |from, to| (since(json!({ "kind": from })), of_kind(to));
    assert_eq!(outcome(&plant, &[step("a", "b"), step("b", "c")]).await, "accepted");
    assert_eq!(outcome(&plant, &[step("a", "b"), step("b", "a")]).await, "refused");
}

#[tokio::test]
async fn an_edit_of_a_delivery_or_of_a_connection_cannot_close_a_loop() {
    let plant = Plant::new().await;
    let connect = async |database: &str| {
        let keys = json!({ "uri": plant.uri, "database": database });
        plant.runtime.edit(Item::Connection("far".into())).put(keys).await
    };
    connect("elsewhere").await.unwrap();
    let office = json!({ "connection": "far", "deliveries": { "d": { "collection": "in" } } });
    plant.runtime.edit(Item::Application("office".into())).put(office).await.unwrap();
    plant.delivery(json!({})).await;
    plant.collector(merged(watch(json!({})), json!({ "deliver_to": ["d", "office/d"] }))).await;

    let refusal = plant.try_delivery(json!({ "collection": "in" })).await.unwrap_err();
    expect(&refusal, "delivery_loop", &["app/c → app/d"]);
    assert_eq!(refusal.field(), Some("applications.app.deliveries.d"));
    let refusal = connect(plant.database.name()).await.unwrap_err();
    expect(&refusal, "delivery_loop", &["app/c → office/d"]);
}

#[tokio::test]
async fn a_saved_loop_runs_and_can_be_paused_until_it_is_edited() {
    let plant = Plant::new().await;
    plant.insert(readings(0..1)).await;
    let current = use_released_plugin(&plant).await;
    let job = |keys| merged(without_id(json!({ "deliver_to": "d", "format": "ejson" })), keys);
    plant.delivery(json!({ "collection": "in" })).await;
    plant.collector(job(json!({}))).await;
    plant.application(current).await.unwrap();
    assert_eq!(plant.run(json!({})).await.unwrap().0.count, 1);

    assert!(plant.collector(job(json!({ "every": "1h" }))).await.contains(&"delivery_loop".into()));
    for is_enabled in [false, true] {
        plant.runtime.edit(Item::Collector("app/c".into())).enable(is_enabled).await.unwrap();
    }
    let refusal = plant.try_collector(job(json!({ "limit": 5 }))).await.unwrap_err();
    expect(&refusal, "delivery_loop", &["app/c → app/d"]);
}

/// What saving says of a second collector beside a first, which is in another application.
async fn shared_marks(plant: &Plant, first: Value, second: Value) -> Vec<eclusa::Problem> {
    let first = merged(json!({ "collection": "in" }), first);
    let other = json!({ "connection": "db", "collectors": { "first": first } });
    plant.runtime.edit(Item::Application("other".into())).put(other).await.unwrap();
    let second = merged(json!({ "collection": "in" }), second);
    let edit = plant.runtime.edit(Item::Collector("app/c".into())).dry_run(true);
    let mut warnings = edit.put(second).await.unwrap().warnings;
    warnings.retain(|warning| warning.code() == "post_collect_shared");
    warnings
}

fn undone(filter: Value) -> Value {
    queue(json!({ "filter": merged(UNDONE.parse().unwrap(), filter) }))
}

#[tokio::test]
async fn two_collectors_that_take_the_same_documents_with_one_mark_are_named() {
    let plant = with_probe_added().await;
    let stamp =
        json!({ "filter": { "done": null }, "post_collect": { "$currentDate": { "done": true } } });
    let cases = [
        (undone(json!({})), undone(json!({}))),
        (undone(json!({ "line": "L1" })), undone(json!({}))),
        (undone(json!({ "line": "L1" })), undone(json!({ "line": { "$in": ["L1", "L2"] } }))),
        (undone(json!({ "n": { "$lte": 5 } })), undone(json!({ "n": { "$gte": 5 } }))),
        (stamp.clone(), stamp),
        (queue(json!({ "plugin": "probe" })), undone(json!({}))),
    ];
    for (first, second) in cases {
        let warnings = shared_marks(&plant, first, second.clone()).await;
        assert_eq!(warnings.len(), 1, "{second}");
        expect(&warnings[0], "post_collect_shared", &["app/c and other/first", "\"done\""]);
    }
}

#[tokio::test]
async fn collectors_that_leave_each_other_alone_are_not() {
    let plant = Plant::new().await;
    let job = |filter, update| json!({ "filter": filter, "post_collect": update });
    let stage = |from, to| job(json!({ "state": from }), json!({ "$set": { "state": to } }));
    let reader =
        |name| job(json!({ "by": { "$ne": name } }), json!({ "$addToSet": { "by": name } }));
    let flag = |path: &str| job(json!({ path: null }), json!({ "$set": { path: true, "t": 1 } }));
    let cases = [
        (undone(json!({ "line": "L1" })), undone(json!({ "line": "L2" }))),
        (undone(json!({ "line": "L1" })), undone(json!({ "line": { "$ne": "L1" } }))),
        (undone(json!({ "n": { "$lt": 5 } })), undone(json!({ "n": { "$gte": 5 } }))),
        (undone(json!({ "n": { "$mod": [2, 0] } })), undone(json!({ "n": { "$mod": [2, 1] } }))),
        (undone(json!({})), merged(undone(json!({})), json!({ "collection": "orders" }))),
        (stage("new", "picked"), stage("picked", "sent")),
        (reader("erp"), reader("crm")),
        (flag("sent.erp"), flag("sent.crm")),
    ];
    for (first, second) in cases {
        assert_eq!(shared_marks(&plant, first, second.clone()).await, [], "{second}");
    }
}

#[tokio::test]
async fn many_collectors_that_divide_one_collection_are_compared_correctly() {
    let plant = Plant::new().await;
    let job = |line: i32| merged(undone(json!({ "line": line })), json!({ "collection": "in" }));
    let mut collectors = Map::from_iter((0..300).map(|line| (format!("c{line}"), job(line))));
    collectors.insert("twice".into(), job(7));
    let mut warnings =
        plant.application(json!({ "collectors": collectors })).await.unwrap().warnings;
    warnings.retain(|warning| warning.code() == "post_collect_shared");
    assert_eq!(warnings.len(), 1);
    expect(&warnings[0], "post_collect_shared", &["app/c7 and app/twice"]);
}
