//! The paged and the windowed watermark.

use bson::{Bson, DateTime, Uuid, doc};
use futures_util::TryStreamExt;
use mongodb::IndexModel;
use serde_json::{Value, json};

use crate::fixture::{Plant, SINCE, Unflushable, at, codes, expect, numbers, readings, sorted};
use crate::proxy::{Action, Proxy, error};

async fn runs(plant: &Plant, count: usize) -> Vec<Vec<i64>> {
    let mut runs = Vec::new();
    for _ in 0..count {
        runs.push(plant.numbers().await);
    }
    runs
}

fn after_watermark(stages: Value) -> Value {
    let mut pipeline = vec![json!({ "$match": serde_json::from_str::<Value>(SINCE).unwrap() })];
    pipeline.extend(stages.as_array().unwrap().clone());
    pipeline.into()
}

#[tokio::test]
async fn pages_follow_one_another() {
    let plant = Plant::new().await;
    plant.insert(readings(0..5)).await;
    plant.collector(json!({ "filter": SINCE, "limit": 2 })).await;
    let mut seen = Vec::new();
    for _ in 0..4 {
        let (run, _) = plant.run(json!({})).await.unwrap();
        seen.push((run.count, run.more));
    }
    assert_eq!(seen, [(2, true), (2, true), (1, false), (0, false)]);
}

#[tokio::test]
async fn a_tie_of_mixed_id_types_comes_once() {
    let ids = [
        Bson::from(2),
        "b".into(),
        1.5.into(),
        doc! { "k": 1 }.into(),
        Uuid::new().into(),
        bson::oid::ObjectId::new().into(),
        at(0).into(),
    ];
    // With room for one key, the tie has to be resumed from an `_id`.
    for remember in [10_000, 1] {
        let plant = Plant::new().await;
        plant.insert((0..).zip(&ids).map(|(n, id)| doc! { "_id": id, "n": n, "at": at(0) })).await;
        plant.collector(json!({ "filter": SINCE, "limit": 2, "remember": remember })).await;
        let mut all = runs(&plant, 5).await.concat();
        all.sort();
        assert_eq!(all, [0, 1, 2, 3, 4, 5, 6]);
    }
}

#[tokio::test]
async fn a_huge_tie_costs_no_more_as_it_goes() {
    let plant = Plant::new().await;
    plant.insert((0..200_000).map(|n| doc! { "_id": n, "at": at(0) })).await;
    plant
        .collection("in")
        .create_index(IndexModel::builder().keys(doc! { "at": 1, "_id": 1 }).build())
        .await
        .unwrap();
    plant.collector(json!({ "filter": SINCE, "limit": 5000 })).await;
    plant.database.run_command(doc! { "profile": 2 }).await.unwrap();

    let mut next = 0;
    let mut costs = Vec::new();
    for _ in 0..41 {
        let before = DateTime::now();
        for payload in plant.collect().await {
            assert_eq!(payload["_id"], next);
            next += 1;
        }
        let work = [
            doc! { "$match": { "ts": { "$gte": before }, "ns": { "$regex": "in$" } } },
            doc! { "$group": { "_id": 0, "keys": { "$sum": "$keysExamined" } } },
        ];
        let work = plant
            .collection("system.profile")
            .aggregate(work)
            .await
            .unwrap()
            .try_next()
            .await
            .unwrap()
            .unwrap();
        costs.push((
            plant.runtime.checkpoints("app/c").await.unwrap().checkpoints[0].bytes,
            work.get_i32("keys").unwrap(),
        ));
    }
    assert_eq!(next, 200_000);
    let early = costs[5];
    let late = costs[38];
    assert!(
        late.0 < early.0 + 100 && late.1 < 2 * early.1,
        "bytes and index keys of each run: {costs:?}"
    );
}

#[tokio::test]
async fn a_sort_orders_each_run_and_leaves_nothing_out() {
    let plant = Plant::new().await;
    plant.insert(readings(0..5)).await;
    plant.collector(json!({ "filter": SINCE, "sort": { "at": -1 }, "limit": 2 })).await;
    assert_eq!(runs(&plant, 4).await, [vec![1, 0], vec![3, 2], vec![4], vec![]]);
}

#[tokio::test]
async fn a_projection_may_drop_the_watermark_and_the_id() {
    for projection in [json!({ "n": 1, "_id": 0 }), json!({ "at": 0, "_id": 0 })] {
        let plant = Plant::new().await;
        plant.insert(readings(0..3)).await;
        plant.collector(json!({ "filter": SINCE, "projection": projection, "limit": 2 })).await;
        assert_eq!(plant.collect().await, [json!({ "n": 0 }), json!({ "n": 1 })]);
        assert_eq!(plant.collect().await, [json!({ "n": 2 })]);
    }
}

#[tokio::test]
async fn milliseconds_count_and_a_later_twin_still_comes() {
    let plant = Plant::new().await;
    let instant = at(0).saturating_add_millis(250);
    plant.insert([doc! { "_id": 5, "n": 0, "at": instant }]).await;
    plant.collector(json!({ "filter": SINCE.replace("ultimaExecucao", " last_run ") })).await;
    assert_eq!(runs(&plant, 2).await, [vec![0], vec![]]);
    plant.insert([doc! { "_id": 1, "n": 1, "at": instant }]).await;
    assert_eq!(runs(&plant, 2).await, [vec![1], vec![]]);
}

#[tokio::test]
async fn a_late_document_within_the_overlap_comes_once() {
    let plant = Plant::new().await;
    plant.insert(readings(20..23)).await;
    plant.collector(json!({ "filter": SINCE, "overlap": "30s" })).await;
    assert_eq!(plant.numbers().await, [20, 21, 22]);
    plant.insert(readings(12..13)).await;
    assert_eq!(runs(&plant, 2).await, [vec![12], vec![]]);
}

#[tokio::test]
async fn a_wrong_clock_hides_nothing() {
    let plant = Plant::new().await;
    plant
        .insert([
            doc! { "n": 0, "at": DateTime::parse_rfc3339_str("2099-01-01T00:00:00Z").unwrap() },
        ])
        .await;
    plant.collector(json!({ "filter": SINCE })).await;
    assert_eq!(plant.numbers().await, [0]);
    plant.insert([doc! { "n": 1, "at": DateTime::now() }]).await;
    assert_eq!(runs(&plant, 2).await, [vec![1], vec![]]);
}

#[tokio::test]
async fn a_group_sees_its_whole_window() {
    let plant = Plant::new().await;
    plant.insert(readings(0..10)).await;
    plant.collector(json!({
        "pipeline": after_watermark(json!([{ "$group": { "_id": "$tag", "n": { "$sum": 1 } } }])),
        "limit": 4,
    })).await;
    assert_eq!(runs(&plant, 2).await, [vec![10], vec![]]);
    plant.insert([doc! { "at": DateTime::now() }, doc! { "at": DateTime::now() }]).await;
    tokio::time::sleep(std::time::Duration::from_millis(5)).await;
    assert_eq!(runs(&plant, 2).await, [vec![2], vec![]]);
}

#[tokio::test]
async fn a_window_past_the_limit_moves_nothing_until_a_later_start() {
    let plant = Plant::new().await;
    plant.insert(readings(0..10)).await;
    plant
        .collector(json!({
            "pipeline": after_watermark(json!([{ "$group": { "_id": "$n" } }])),
            "limit": 4,
        }))
        .await;
    for _ in 0..2 {
        expect(
            &plant.failure().await,
            "limit_exceeded",
            &["Raise limit", "checkpoint reset app/c --to DATE"],
        );
    }
    plant.eclusa.run(&["checkpoint", "reset", "app/c", "--to", "2024-03-01 08:00:06"]).ok();
    assert_eq!(plant.collect().await.len(), 3);
}

#[tokio::test]
async fn stages_that_drop_documents_are_warned_of() {
    let plant = Plant::new().await;
    for stage in
        [json!({ "$limit": 1 }), json!({ "$skip": 1 }), json!({ "$sample": { "size": 1 } })]
    {
        assert_eq!(
            plant.collector(json!({ "pipeline": after_watermark(json!([stage])) })).await,
            ["watermark_drops"]
        );
    }
}

#[tokio::test]
async fn a_single_message_that_would_be_too_large_takes_a_smaller_page() {
    let plant = Plant::new().await;
    plant.insert(readings(0..10)).await;
    plant.application(json!({ "limits": { "message": 200 } })).await.unwrap();
    plant.collector(json!({ "filter": SINCE, "result": "single" })).await;
    let mut all = Vec::new();
    while let Some(page) = plant.collect().await.pop() {
        assert!(page.to_string().len() <= 200);
        all.extend(numbers(page.as_array().unwrap()));
    }
    assert_eq!(all, Vec::from_iter(0..10));
}

#[tokio::test]
async fn a_watermark_without_its_wrapper_warns_and_follows_text() {
    let plant = Plant::new().await;
    plant.insert(readings(0..1)).await;
    let saved = plant
        .try_collector(json!({ "filter": r#"{"at": {"$gt": "{{ultimaExecucao}}"}}"# }))
        .await
        .unwrap();
    expect(&saved.warnings[0], "watermark_not_date", &[r#"{"$date": "{{ultimaExecucao}}"}"#]);
    for _ in 0..2 {
        assert_eq!(codes(&plant.run(json!({})).await.unwrap().0.warnings), ["watermark_not_date"]);
    }
    plant.insert([doc! { "n": 7, "at": "2024-03-01T08:00:00Z" }]).await;
    assert_eq!(runs(&plant, 2).await, [vec![7], vec![]]);
}

#[tokio::test]
async fn an_empty_first_run_says_what_the_field_holds() {
    for (document, word) in [
        (doc! { "at": "2024-03-01" }, "holds text"),
        (doc! { "at": 5 }, "a number"),
        (doc! { "At": at(0) }, "absent"),
    ] {
        let plant = Plant::new().await;
        plant.insert([document]).await;
        plant.collector(json!({ "filter": SINCE })).await;
        expect(&plant.run(json!({})).await.unwrap().0.warnings[0], "watermark_not_date", &[word]);
    }
}

#[tokio::test]
async fn each_set_of_parameter_values_has_its_own() {
    let plant = Plant::new().await;
    plant
        .insert([
            doc! { "n": 0, "tag": "a", "at": at(9) },
            doc! { "n": 1, "tag": "b", "at": at(1) },
        ])
        .await;
    plant
        .collector(json!({
            "filter": r#"{"tag": "{{tag}}", "at": {"$gt": {"$date": "{{last_run}}"}}}"#,
            "parameters": "tag",
        }))
        .await;
    for (tag, expected) in [("a", vec![0]), ("b", vec![1]), ("a", vec![])] {
        assert_eq!(numbers(&plant.collect_with(json!({ "tag": tag })).await), expected);
    }
}

#[tokio::test]
async fn neither_a_dead_cursor_nor_a_closed_output_moves_it() {
    let plant = Plant::new().await;
    let proxy = Proxy::before(&plant, json!({})).await;
    plant.insert(readings(0..5000)).await;
    plant.collector(json!({ "filter": SINCE, "limit": 9000 })).await;
    proxy.next(&["getMore"], 1, || Action::Cut);
    expect(&plant.failure().await, "server_unreachable", &[]);
    expect(
        &plant.runtime.collect("app/c").write_to(Unflushable).await.unwrap_err(),
        "io_failed",
        &[],
    );
    assert_eq!(plant.runtime.collect("app/c").dry_run(true).fetch().await.unwrap().count, 5000);
    assert_eq!(plant.numbers().await, Vec::from_iter(0..5000));
}

#[tokio::test]
async fn a_checkpoint_is_not_reused_for_other_data() {
    let plant = Plant::new().await;
    plant.insert(readings(0..2)).await;
    let filter = r#"{"line": {"$ne": "{{line}}"}, "at": {"$gt": {"$date": "{{last_run}}"}}}"#;
    for (connection, variable, keys) in [
        (json!({}), "L1", json!({ "filter": filter })),
        (
            json!({ "uri": plant.uri.replace("127.0.0.1", "localhost") }),
            "L1",
            json!({ "filter": filter }),
        ),
        (json!({ "database": "other" }), "L1", json!({ "filter": filter })),
        (json!({}), "L1", json!({ "filter": filter, "collection": "other" })),
        (json!({}), "L1", json!({ "filter": filter.replace("\"at\"", "\"seen\"") })),
        (json!({}), "L2", json!({ "filter": filter })),
    ] {
        plant.connect(connection).await.unwrap();
        plant.application(json!({ "variables": { "line": variable } })).await.unwrap();
        plant.collector(keys).await;
        if plant.runtime.checkpoints("app/c").await.unwrap().checkpoints.is_empty() {
            assert_eq!(plant.numbers().await, [0, 1]);
        } else {
            expect(&plant.failure().await, "checkpoint_mismatch", &["checkpoint reset app/c"]);
        }
    }
    plant.eclusa.run(&["checkpoint", "keep", "app/c"]).ok();
    assert!(plant.numbers().await.is_empty());
    plant.eclusa.run(&["checkpoint", "reset", "app/c"]).ok();
    assert_eq!(plant.numbers().await, [0, 1]);
}

#[tokio::test]
async fn a_descending_sort_leaves_the_newest_value_or_is_warned_of() {
    let plant = Plant::new().await;
    plant.insert((0..3).map(|n| doc! { "tag": "a", "n": n, "at": at(n.into()) })).await;
    let mut keys = json!({ "filter": SINCE, "sort": { "at": -1 }, "deliver_to": ["app/d"] });
    plant.delivery(json!({ "mode": "upsert", "keys": "tag" })).await;
    assert!(plant.collector(keys.clone()).await.is_empty());
    plant.collect().await;
    assert_eq!(plant.count("out", doc! { "n": 2 }).await, 1);
    keys["filter"].take();
    assert!(plant.collector(keys).await.contains(&"oldest_wins".into()));
}

#[tokio::test]
async fn a_server_that_will_not_sort_gets_the_index_named() {
    let plant = Plant::new().await;
    let proxy = Proxy::before(&plant, json!({})).await;
    plant.collector(json!({ "filter": SINCE })).await;
    proxy.next(&["find"], 1, || {
        error(2, "The order by query does not have a corresponding composite index")
    });
    expect(&plant.failure().await, "index_needed", &[r#"createIndex({"at": 1, "_id": 1})"#]);
}

#[tokio::test]
async fn a_second_run_at_once_waits_and_then_is_busy() {
    let plant = Plant::new().await;
    plant.insert(readings(0..3)).await;
    plant.collector(json!({ "filter": SINCE })).await;
    let (first, second) = tokio::join!(plant.numbers(), plant.numbers());
    assert_eq!([first, second].concat(), [0, 1, 2]);

    plant.insert(readings(3..4)).await;
    let (out, mut unread) = tokio::io::duplex(1);
    let other = async {
        tokio::io::AsyncReadExt::read_u8(&mut unread).await.unwrap();
        let busy = plant.eclusa.run(&["collect", "app/c", "--json"]);
        drop(unread);
        busy
    };
    let (_, busy) = tokio::join!(plant.runtime.collect("app/c").write_to(out), other);
    assert_eq!((busy.code, &busy.problems()[0]["code"]), (Some(1), &json!("job_busy")));
}

#[tokio::test]
async fn a_window_that_the_user_must_bound_is_warned_of() {
    let plant = Plant::new().await;
    let mut filter = json!({ "$or": [{ "at": { "$gt": { "$date": "{{last_run}}" } } }] });
    assert_eq!(plant.collector(json!({ "filter": filter })).await, ["watermark_unbounded"]);
    filter["$or"][0]["at"]["$lte"] = json!({ "$date": "{{now}}" });
    assert!(plant.collector(json!({ "filter": filter })).await.is_empty());
}

#[tokio::test]
async fn a_job_with_state_reads_from_the_primary() {
    let plant = Plant::on(crate::fixture::replica_set().await).await;
    plant.insert(readings(0..1)).await;
    // The set has no secondary, so only a read that ignores this preference can succeed.
    let uri = format!("{}/?readPreference=secondary", plant.uri);
    plant.connect(json!({ "uri": uri, "timeout_ms": 2000 })).await.unwrap();
    plant.collector(json!({})).await;
    expect(&plant.failure().await, "server_unreachable", &[]);
    plant.collector(json!({ "filter": SINCE })).await;
    assert_eq!(plant.numbers().await, [0]);
}

#[tokio::test]
async fn a_kept_checkpoint_is_guarded_again_at_once() {
    let plant = Plant::new().await;
    plant.insert(readings(5..7)).await;
    plant.collection("moved").insert_many(readings(5..7)).await.unwrap();
    plant.collection("third").insert_many(readings(0..2)).await.unwrap();
    let point_at =
        async |name: &str| plant.collector(json!({ "filter": SINCE, "collection": name })).await;
    point_at("in").await;
    assert_eq!(plant.numbers().await, [5, 6]);
    for runs_between in [0, 1] {
        point_at("moved").await;
        plant.eclusa.line("checkpoint keep app/c").ok();
        assert!(runs(&plant, runs_between).await.iter().all(Vec::is_empty));
        point_at("third").await;
        expect(&plant.failure().await, "checkpoint_mismatch", &["moved", "third"]);
    }
}

#[tokio::test]
async fn each_row_of_an_unwound_view_comes_once() {
    let plant = Plant::new().await;
    let source = |id: i64| doc! { "_id": id, "at": at(id), "n": [id * 3, id * 3 + 1, id * 3 + 2] };
    plant.insert((0..400_i64).map(source)).await;
    let view = doc! { "create": "rows", "viewOn": "in", "pipeline": [{ "$unwind": "$n" }] };
    plant.database.run_command(view).await.unwrap();
    plant.collector(json!({ "collection": "rows", "filter": SINCE })).await;
    assert_eq!(sorted(&plant.drain().await), Vec::from_iter(0..1200));
    assert!(plant.collect().await.is_empty());
}

#[tokio::test]
async fn a_window_over_the_seconds_of_object_ids_misses_none() {
    let plant = Plant::new().await;
    plant.database.create_collection("in").await.unwrap();
    let made =
        |operator: &str, name| json!({ operator: [{ "$toDate": "$_id" }, { "$date": name }] });
    let window = json!({ "$and": [made("$gt", "{{last_run}}"), made("$lte", "{{now}}")] });
    plant.collector(json!({ "filter": { "$expr": window } })).await;
    let mut came = Vec::new();
    for n in 0..20 {
        // The server makes the `_id`, so that none is on its way while a second ends.
        let upsert = plant.collection("in");
        upsert.update_one(doc! { "n": n }, doc! { "$set": { "n": n } }).upsert(true).await.unwrap();
        came.extend(plant.collect().await);
    }
    tokio::time::sleep(std::time::Duration::from_millis(1100)).await;
    came.extend(plant.collect().await);
    assert_eq!(sorted(&came), Vec::from_iter(0..20));
}
