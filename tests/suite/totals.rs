//! Totals over time: windows that count late rows, and periods.

use bson::{DateTime, Document, doc};
use serde_json::{Value, json};

use crate::fixture::{Plant, at, codes, expect, merged, numbers, replica_set, sorted};

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;

fn ago(seconds: i64) -> DateTime {
    DateTime::now().saturating_add_millis(-1000 * seconds)
}

fn piece(n: i32, at: DateTime) -> Document {
    doc! { "line": "L1", "n": n, "at": at }
}

/// A job that sums `n` by this key.
fn sum_by(key: Value) -> Value {
    let since = json!({ "at": { "$gt": { "$date": "{{last_run}}" } } });
    json!({ "pipeline": [{ "$match": since }, { "$group": { "_id": key, "n": { "$sum": "$n" } } }] })
}

fn by_period(keys: Value) -> Value {
    merged(sum_by(json!({ "$date": "{{period}}" })), keys)
}

/// Each result as `start total`.
async fn totals(plant: &Plant) -> Vec<String> {
    let show = |row: &Value| format!("{} {}", &row["_id"].as_str().unwrap()[5..16], row["n"]);
    plant.collect().await.iter().map(show).collect()
}

#[tokio::test]
async fn a_late_row_is_counted_in_the_next_window() {
    let series = Plant::new().await;
    series
        .database
        .run_command(doc! { "create": "in", "timeseries": { "timeField": "at" } })
        .await
        .unwrap();
    for plant in [Plant::new().await, Plant::on(replica_set().await).await, series] {
        plant.insert([piece(100, ago(60)), piece(40, ago(30))]).await;
        plant.collector(sum_by(json!("$line"))).await;
        assert_eq!(plant.numbers().await, [140]);
        plant.insert([piece(5, ago(6 * HOUR)), piece(2, ago(45))]).await;
        assert_eq!([plant.numbers().await, plant.numbers().await], [vec![7], vec![]]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_row_is_in_one_window_while_writers_are_late() {
    let plant = Plant::new().await;
    // On a busy machine the query of such a window can take longer than the default timeout.
    plant.connect(json!({ "timeout_ms": 120_000 })).await.unwrap();
    // The first window is too large for its query to name each row.
    plant.insert((0..60_000).map(|n| piece(1, ago(HOUR + n % 600)))).await;
    plant.index(doc! { "at": 1, "_id": 1 }).await;
    plant.collector(sum_by(json!(null))).await;
    let (stop, stopped) = tokio::sync::watch::channel(false);
    let write = async {
        let mut count = 60_000;
        while !*stopped.borrow() {
            plant.insert([piece(1, ago([1, 2, HOUR + 300][count as usize % 3]))]).await;
            count += 1;
        }
        count
    };
    let read = async {
        let mut sum = 0;
        for _ in 0..10 {
            sum += plant.numbers().await.iter().sum::<i64>();
        }
        stop.send_replace(true);
        sum
    };
    let (written, sum) = tokio::join!(write, read);
    assert_eq!(sum + numbers(&plant.drain().await).iter().sum::<i64>(), written);
}

#[tokio::test]
async fn more_late_rows_than_the_limit_stop_nothing() {
    let plant = Plant::new().await;
    plant.insert([piece(0, ago(60))]).await;
    plant.collector(merged(sum_by(json!("$n")), json!({ "limit": 3 }))).await;
    plant.collect().await;
    plant.insert((1..9).map(|n| piece(n, ago(HOUR)))).await;
    assert_eq!(sorted(&plant.drain().await), Vec::from_iter(1..9));
}

#[tokio::test]
async fn a_late_row_in_a_group_leaves_newer_state_alone() {
    for period in [json!({}), json!({ "period": "1h" })] {
        let plant = Plant::new().await;
        plant.delivery(json!({ "mode": "upsert", "keys": "_id" })).await;
        let mut job = merged(
            merged(sum_by(json!("$line")), period),
            json!({ "format": "ejson", "deliver_to": "d" }),
        );
        assert_eq!(plant.collector(job.clone()).await, ["oldest_wins"]);
        job["pipeline"][1]["$group"]["newest"] = json!({ "$max": "$at" });
        assert_eq!(plant.collector(job).await, [""; 0]);
        for (n, hours) in [(140, 2), (7, 6)] {
            plant.insert([piece(n, ago(hours * HOUR))]).await;
            assert_eq!(plant.run(json!({})).await.unwrap().0.count, 1);
        }
        assert_eq!(plant.count("out", doc! { "n": 140 }).await, 1);
    }
}

#[tokio::test]
async fn a_row_whose_time_is_corrected_before_its_retry_is_counted_once() {
    let plant = Plant::new().await;
    plant.insert([piece(140, ago(60))]).await;
    plant.collector(sum_by(json!("$line"))).await;
    plant.collect().await;
    plant.insert([piece(7, at(0))]).await;
    assert_eq!(plant.run(json!({})).await.unwrap().0.set_aside, 1);
    plant.update(doc! { "n": 7 }, doc! { "$set": { "at": ago(HOUR) } }).await;
    plant.runtime.retry_set_aside("app/c").await.unwrap();
    assert_eq!([plant.numbers().await, plant.numbers().await], [vec![7], vec![]]);
}

/// They are more than one commit records, and more than one query of a sweep covers.
#[tokio::test]
async fn a_large_window_on_two_dates_counts_no_row_again() {
    let plant = Plant::new().await;
    let [first, closed] = [2 * HOUR, HOUR].map(|age| ago(age).timestamp_millis());
    let row = |n| doc! { "at": DateTime::from_millis(first + n), "closed": DateTime::from_millis(closed + n) };
    plant.insert((0..510_000).map(row)).await;
    let window = json!({ "$gt": { "$date": "{{last_run}}" }, "$lte": { "$date": "{{now}}" } });
    let either = json!({ "$match": { "$or": [{ "at": window }, { "closed": window }] } });
    plant.collector(json!({ "pipeline": [either, { "$count": "n" }] })).await;
    assert_eq!(plant.numbers().await, [510_000]);
    plant.insert([row(-1)]).await;
    assert_eq!(plant.numbers().await, [1]);
}

#[tokio::test]
async fn a_watermark_under_or_or_expr_finds_late_rows_too() {
    let [since, now] = ["{{last_run}}", "{{now}}"].map(|name| json!({ "$date": name }));
    let window = json!({ "$gt": since, "$lte": now });
    let filters = [
        json!({ "$or": [{ "at": window }, { "closed": window }] }),
        json!({ "$expr": { "$and": [{ "$lt": [since, "$at"] }, { "$lte": ["$at", now] }] } }),
    ];
    for filter in filters {
        let plant = Plant::new().await;
        plant.insert([piece(1, ago(60))]).await;
        assert_eq!(plant.collector(json!({ "filter": filter })).await, [""; 0]);
        assert_eq!(plant.numbers().await, [1]);
        plant.insert([piece(2, ago(DAY)), piece(3, ago(1))]).await;
        assert_eq!((sorted(&plant.collect().await), plant.numbers().await), (vec![2, 3], vec![]));
    }
}

#[tokio::test]
async fn a_query_that_cannot_look_back_is_named() {
    let plant = Plant::new().await;
    plant.insert([piece(1, ago(60))]).await;
    let window = json!({ "$gt": { "$date": "{{last_run}}" }, "$lte": { "$date": "{{now}}" } });
    let keys = json!({ "pipeline": [{ "$set": { "t": "$at" } }, { "$match": { "t": window } }] });
    assert_eq!(plant.collector(keys.clone()).await, ["look_back_limited"]);
    expect(&plant.finding("look_back_limited").await, "look_back_limited", &["leading $match"]);
    assert_eq!(plant.collector(merged(keys, json!({ "look_back": "0s" }))).await, [""; 0]);
}

#[tokio::test]
async fn a_row_that_is_too_late_for_any_window_is_named_and_can_be_counted() {
    for (keys, total) in [(sum_by(json!("$line")), 7), (by_period(json!({ "period": "1d" })), 147)]
    {
        let plant = Plant::new().await;
        plant.insert([piece(140, at(0))]).await;
        plant.collector(keys).await;
        assert_eq!(plant.numbers().await, [140]);
        plant.insert([piece(7, at(1))]).await;
        assert_eq!(plant.numbers().await, [0; 0]);
        expect(&plant.trouble().await.unwrap(), "job_incomplete", &["look_back"]);
        plant.runtime.retry_set_aside("app/c").await.unwrap();
        assert_eq!([plant.numbers().await, plant.numbers().await], [vec![total], vec![]]);
    }
}

#[tokio::test]
async fn a_group_by_time_is_refused_with_the_period_that_gives_it_whole() {
    let plant = Plant::new().await;
    let zone = "America/Sao_Paulo";
    let day = sum_by(json!({ "$dateTrunc": { "date": "$at", "unit": "day", "timezone": zone } }));
    let keys = r#"period = "1d", time_zone = "America/Sao_Paulo""#;
    for cutting in
        [json!({}), json!({ "period": "1h", "time_zone": zone }), json!({ "period": "1d" })]
    {
        expect(
            &plant.try_collector(merged(day.clone(), cutting)).await.unwrap_err(),
            "period_needed",
            &[keys],
        );
    }

    plant.delivery(json!({ "mode": "upsert", "keys": "_id" })).await;
    plant
        .collector(merged(day, json!({ "period": "1d", "time_zone": zone, "deliver_to": "d" })))
        .await;
    let time = ago(2 * DAY);
    for n in [140, 7] {
        plant.insert([piece(n, time)]).await;
        plant.collect().await;
    }
    assert_eq!(
        Vec::from_iter(plant.stored("out").await.iter().map(|own| own.get_i32("n").unwrap())),
        [147]
    );
}

#[tokio::test]
async fn shifts_follow_the_time_zone_and_hold_their_start() {
    let plant = Plant::new().await;
    // In São Paulo, 09:00 UTC is 06:00.
    let pieces = [(1, HOUR - 1), (2, HOUR), (4, 9 * HOUR - 1), (8, 9 * HOUR), (16, 3 * DAY)];
    plant.insert(pieces.map(|(n, second)| piece(n, at(second)))).await;
    plant
        .collector(by_period(
            json!({ "period": "0 6,14,22 * * *", "time_zone": "America/Sao_Paulo" }),
        ))
        .await;
    assert_eq!(
        totals(&plant).await,
        ["03-01T01:00 1", "03-01T09:00 6", "03-01T17:00 8", "03-04T01:00 16"]
    );
    assert_eq!(totals(&plant).await, [""; 0]);
}

#[tokio::test]
async fn late_data_gives_its_periods_again_whole() {
    for plant in [Plant::new().await, Plant::on(replica_set().await).await] {
        let [older, newer, empty] = [5, 3, 4].map(|hours| ago(hours * HOUR));
        plant.insert([piece(100, older), piece(40, older), piece(9, newer)]).await;
        plant.collector(by_period(json!({ "period": "1h", "limit": 1 }))).await;
        assert_eq!(numbers(&plant.drain().await), [140, 9]);
        plant.insert([piece(7, older), piece(3, empty)]).await;
        assert_eq!((numbers(&plant.drain().await), plant.numbers().await), (vec![147, 3], vec![]));
    }
}

#[tokio::test]
async fn the_open_period_is_given_whenever_it_changes() {
    let plant = Plant::new().await;
    // No run of this test ends the period.
    let keys = by_period(json!({ "period": "3650d" }));
    plant.insert([piece(140, ago(0))]).await;
    plant.collector(keys.clone()).await;
    assert_eq!(plant.numbers().await, [0; 0]);
    plant.collector(merged(keys, json!({ "open_period": true }))).await;
    assert_eq!([plant.numbers().await, plant.numbers().await], [vec![140], vec![]]);
    plant.insert([piece(7, ago(5))]).await;
    assert_eq!([plant.numbers().await, plant.numbers().await], [vec![147], vec![]]);
}

#[tokio::test]
async fn a_period_that_cannot_work_is_refused_by_its_key() {
    let plant = Plant::new().await;
    let cases = [
        (by_period(json!({ "period": "each shift" })), "c.period"),
        (by_period(json!({ "period": "1h", "time_zone": "Sao Paulo" })), "c.time_zone"),
        (json!({ "period": "1h" }), "needs a watermark"),
        (merged(sum_by(json!(null)), json!({ "open_period": true })), "without period"),
        (merged(sum_by(json!(null)), json!({ "time_zone": "UTC" })), "without cron or period"),
        (merged(sum_by(json!(null)), json!({ "look_back": 7 })), "c.look_back"),
    ];
    for (keys, word) in cases {
        expect(&plant.try_collector(keys).await.unwrap_err(), "config_invalid", &[word]);
    }
    // Without a period, the name is free for a variable.
    plant.application(json!({ "variables": { "period": "L1" } })).await.unwrap();
    assert_eq!(
        codes(&plant.try_collector(sum_by(json!("{{period}}"))).await.unwrap().warnings),
        [""; 0]
    );
}
