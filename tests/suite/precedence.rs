//! A message that is sent again never undoes a later write.

use std::time::Duration;

use bson::{Bson, DateTime, Document, doc};
use eclusa::MessageId;
use eclusa::MessageState::{Dead, Delivered, Pending};
use serde_json::{Value, json};

use crate::fixture::{Plant, at, eventually, expect, merged, on_both_stores, saw, with_probes};
use crate::proxy::{Action, Proxy};

on_both_stores!(a_retry_writes_only_what_no_later_message_has_written);

impl Plant {
    /// Has the destination refuse whatever does not match.
    pub(crate) async fn validate(&self, validator: Document) {
        self.database.create_collection("out").await.ok();
        self.database.run_command(doc! { "collMod": "out", "validator": validator }).await.unwrap();
    }

    pub(crate) async fn ignore_case_in(&self, collection: &str) {
        let create = doc! { "create": collection, "collation": { "locale": "en", "strength": 2 } };
        self.database.run_command(create).await.unwrap();
    }

    /// Sends messages that die on a validator, which is then taken away.
    pub(crate) async fn send_dead(&self, payloads: Vec<Value>) -> Vec<MessageId> {
        let dead = self.count_in(Dead).await + payloads.len();
        self.validate(doc! { "never": true }).await;
        let ids = self.send(payloads).await;
        self.validate(doc! {}).await;
        assert_eq!(self.count_in(Dead).await, dead);
        ids
    }

    /// Gives what the command says of a replay with these further flags.
    fn replay(&self, flags: &str) -> Value {
        self.eclusa.line(format!("message replay --job app/d --json {flags}").trim()).json()
    }

    /// Gives what the command says of a retry with these flags, once its messages are written.
    async fn retry(&self, flags: &str) -> Value {
        let said = self.eclusa.line(&format!("message retry --json {flags}")).json();
        self.runtime.flush("app/d").await.unwrap();
        said
    }
}

fn upsert(keys: Value) -> Value {
    merged(json!({ "mode": "upsert", "keys": "k" }), keys)
}

/// A moment between what was sent so far and what is sent next.
async fn meanwhile() -> jiff::Timestamp {
    tokio::time::sleep(Duration::from_millis(5)).await;
    let now = jiff::Timestamp::now();
    tokio::time::sleep(Duration::from_millis(5)).await;
    now
}

async fn a_retry_writes_only_what_no_later_message_has_written(plant: Plant) {
    plant.delivery(upsert(json!({}))).await;
    let old = [json!({ "k": 1, "v": 500 }), json!({ "k": 2, "v": 500, "unit": "C" })];
    let ids = plant.send_dead([&old[..], &[json!({ "k": 3, "v": 500 })]].concat()).await;
    plant.send([json!({ "k": 1, "v": 7 }), json!({ "k": 2.0, "v": 7 })]).await;

    assert_eq!(plant.retry("--job app/d").await, json!({ "retried": 3, "superseded": 2 }));
    assert_eq!(
        json!(plant.written().await),
        json!([{ "k": 1, "v": 7 }, { "k": 2.0, "v": 7, "unit": "C" }, { "k": 3, "v": 500 }])
    );
    let record = plant.runtime.message(ids[0]).await.unwrap();
    assert_eq!((record.state, record.receipt.unwrap().skipped), (Delivered, 1));
}

#[tokio::test]
async fn every_keyed_mode_keeps_the_later_write() {
    let deep = json!({ "merge": "deep" });
    let cases = [
        (json!({ "mode": "replace" }), json!({ "a": 1 }), json!({ "b": 2 }), json!({ "b": 2 })),
        (json!({ "mode": "update" }), json!({ "a": 1 }), json!({ "a": 2 }), json!({ "a": 2 })),
        (json!({ "coalesce": true }), json!({ "a": 1 }), json!({ "a": 2 }), json!({ "a": 2 })),
        (
            deep.clone(),
            json!({ "a": { "x": 1, "y": 1 } }),
            json!({ "a": { "x": 2 } }),
            json!({ "a": { "x": 2, "y": 1 } }),
        ),
        (deep, json!({ "a": { "x": 1 } }), json!({ "a": null }), json!({ "a": null })),
    ];
    for (keys, old, new, expected) in cases {
        let plant = Plant::new().await;
        let with_key = |fields| merged(json!({ "k": 1 }), fields);
        plant.collection("out").insert_one(doc! { "k": 1 }).await.unwrap();
        plant.delivery(upsert(keys.clone())).await;
        plant.validate(doc! { "a": { "$exists": false } }).await;
        plant.send([with_key(old)]).await;
        plant.validate(doc! {}).await;
        plant.send([with_key(new)]).await;
        assert_eq!(plant.retry("--job app/d").await["superseded"], 1, "{keys}");
        assert_eq!(json!(plant.written().await), json!([with_key(expected)]), "{keys}");
    }
}

#[tokio::test]
async fn a_later_message_counts_whether_it_was_retried_first_or_is_still_pending() {
    let plant = Plant::new().await;
    plant.delivery(upsert(json!({}))).await;
    let ids = plant.send_dead(vec![json!({ "k": 1, "v": 1 }), json!({ "k": 1, "v": 2 })]).await;
    plant.retry(&ids[1].to_string()).await;
    plant.retry(&ids[0].to_string()).await;
    assert_eq!(plant.written().await, [doc! { "k": 1, "v": 2 }]);

    plant.send_dead(vec![json!({ "k": 1, "v": 3 })]).await;
    plant.post([json!({ "k": 1, "v": 4 })]).await;
    plant.retry("--job app/d").await;
    assert_eq!(plant.written().await, [doc! { "k": 1, "v": 4 }]);
}

#[tokio::test]
async fn where_later_writes_are_not_known_a_retry_takes_overwrite() {
    for is_discarded in [true, false] {
        let plant = Plant::new().await;
        plant.delivery(upsert(json!({}))).await;
        let old = plant.send_dead(vec![json!({ "k": 1, "v": 500 })]).await[0];
        if is_discarded {
            let new = plant.send([json!({ "k": 1, "v": 7 })]).await[0];
            plant.eclusa.line(&format!("message discard {new}")).ok();
        } else {
            plant.deliver(r#"{"k": 1, "v": 7}"#).await;
        }
        expect(&plant.runtime.retry(old).await.unwrap_err(), "retry_overwrites", &["--overwrite"]);
        let refused = plant.eclusa.line("message retry --job app/d --json");
        assert_eq!(
            (refused.code, refused.json()),
            (Some(1), json!({ "retried": 0, "refused": 1 }))
        );

        let service = plant.eclusa.serve(&[]);
        let route = format!("/v1/messages/{old}/retry");
        assert_eq!(
            service.client().post(&route, json!({})).expect(409)["code"],
            "retry_overwrites"
        );
        assert_eq!(plant.written().await, [doc! { "k": 1, "v": 7 }]);
        service.client().post(&format!("{route}?overwrite=true"), json!({})).expect(200);
        eventually("it is back", async || saw(plant.count("out", doc! { "v": 500 }).await) == 1)
            .await;
    }
}

#[tokio::test]
async fn an_operator_can_have_the_old_value_back() {
    let plant = Plant::new().await;
    plant.delivery(upsert(json!({}))).await;
    plant.send_dead(vec![json!({ "k": 1, "v": 500 })]).await;
    plant.send([json!({ "k": 1, "v": 7 })]).await;
    assert_eq!(plant.retry("--job app/d --overwrite").await, json!({ "retried": 1 }));
    assert_eq!(plant.written().await, [doc! { "k": 1, "v": 500 }]);
}

#[tokio::test]
async fn a_request_that_outlives_its_connection_is_waited_out() {
    let plant = Plant::new().await;
    plant.delivery(upsert(json!({}))).await;
    let proxy = Proxy::before(&plant, json!({ "timeout_ms": 4000 })).await;
    proxy.next(&["update", "bulkWrite"], 1, || Action::Outlive(Duration::from_secs(3)));
    let _serving = plant.serve();
    for v in [1, 2] {
        plant.post([json!({ "k": 1, "v": v })]).await;
        eventually("it is written", async || saw(plant.count_in(Pending).await) == 0).await;
    }
    eventually("the request has come", async || saw(proxy.outlived()) == 1).await;
    assert_eq!(plant.written().await, [doc! { "k": 1, "v": 2 }]);
}

#[tokio::test]
async fn a_replay_compares_keys_by_the_collation() {
    let plant = Plant::new().await;
    plant.ignore_case_in("out").await;
    plant.delivery(upsert(json!({}))).await;
    plant.send([json!({ "k": "TT-1", "v": "old" }), json!({ "k": "TT-2", "v": "only" })]).await;
    let until = meanwhile().await;
    plant.send([json!({ "k": "tt-1", "v": "new" })]).await;
    let said = plant.replay(&format!("--until {until}"));
    assert_eq!([&said["replayed"], &said["superseded"]], [1, 1], "{said}");
    assert_eq!(plant.count("out", doc! { "v": { "$in": ["new", "only"] } }).await, 2);
}

#[tokio::test]
async fn the_retry_after_a_rollback_keeps_what_was_written_since() {
    let plant = with_probes(&["1.0.0", "1.1.0"]).await;
    plant.delivery(json!({ "keyed": true, "dislikes_fine_in": "1.1.0" })).await;
    plant.swap("1.1.0").await;
    plant.send([json!({ "k": 0, "v": "fine", "w": 1 }), json!({ "k": 0, "v": "new" })]).await;
    let _serving = plant.serve();
    eventually("it is rolled back", async || {
        plant.post([json!({ "k": 1, "v": "fine" })]).await;
        saw(crate::fixture::in_use(&plant).await) == "1.0.0"
    })
    .await;
    eventually("all is written", async || {
        plant.count_in(Pending).await + saw(plant.count_in(Dead).await) == 0
    })
    .await;
    assert_eq!(plant.stored("out").await[0], doc! { "_id": 0, "v": "new", "w": 1 });
}

#[tokio::test]
async fn a_replay_corrects_the_time_that_its_message_has_stored() {
    corrects_the_time(json!({})).await;
    corrects_the_time(json!({ "newer_field": null })).await;
}

async fn corrects_the_time(former_keys: Value) {
    let plant = Plant::new().await;
    let with_zone = |zone| {
        let date = json!({ "from": "{{payload.at}}", "format": "%Y-%m-%d %H:%M", "zone": zone });
        let template = json!({ "k": "{{payload.k}}", "at": { "$date": date } });
        upsert(json!({ "newer_field": "at", "template": template }))
    };
    plant.delivery(merged(with_zone("-03:00"), former_keys)).await;
    let reading = |(k, time)| json!({ "k": k, "at": format!("2024-03-01 {time}") });
    plant
        .send([(1, "08:00"), (1, "08:01"), (2, "08:01"), (2, "08:00"), (3, "08:00")].map(reading))
        .await;
    // Somebody else's newer value stays.
    let other = doc! { "$set": { "at": at(86_400) } };
    plant.collection("out").update_one(doc! { "k": 3 }, other).await.unwrap();

    plant.delivery(with_zone("UTC")).await;
    plant.replay("");
    let expected = [(1, 60), (2, 60), (3, 86_400)].map(|(k, time)| doc! { "k": k, "at": at(time) });
    assert_eq!(plant.written().await, expected);
}

#[tokio::test]
async fn an_item_that_was_refused_supersedes_nothing() {
    let plant = Plant::new().await;
    let with_unit = |unit| {
        let template = json!({ "_id": "{{payload.id}}", "v": "{{payload.v}}", "unit": unit });
        json!({ "mode": "insert-many", "template": template })
    };
    plant.delivery(with_unit("F")).await;
    plant.send([json!([{ "id": 1, "v": "first" }])]).await;
    let until = meanwhile().await;
    plant.send([json!([{ "id": 1, "v": "second" }, { "id": 2, "v": "second" }])]).await;
    plant.delivery(with_unit("C")).await;
    assert_eq!(plant.replay(&format!("--until {until}"))["replayed"], 1);
    assert_eq!(plant.stored("out").await[0], doc! { "_id": 1, "v": "first", "unit": "C" });
}

#[tokio::test]
async fn a_date_in_the_far_future_is_named_and_blocks_nothing() {
    let far = DateTime::parse_rfc3339_str("2099-01-01T00:00:00Z").unwrap();
    let forms: [fn(DateTime) -> Bson; 2] =
        [Bson::from, |time| time.try_to_rfc3339_string().unwrap().into()];
    for form in forms {
        let plant = Plant::new().await;
        plant.collection("out").insert_one(doc! { "k": 2, "at": form(far) }).await.unwrap();
        plant.delivery(upsert(json!({ "newer_field": "at" }))).await;
        let reading = |(k, time)| json!({ "k": k, "at": form(time).into_relaxed_extjson() });
        let ids = plant.send([(1, at(1)), (1, far), (1, at(2)), (2, at(2))].map(reading)).await;
        assert_eq!(plant.count("out", doc! { "at": form(at(2)) }).await, 2);
        let problem = plant.runtime.message(ids[1]).await.unwrap().problem.unwrap();
        expect(&problem, "newer_field_invalid", &["2099", "ahead of the server's clock"]);
    }
}

#[tokio::test]
async fn iso_text_compares_as_a_date_and_a_date_with_its_year_last_is_refused() {
    let plant = Plant::new().await;
    let pairs = [
        ("2026-03-01T08:00:04Z", "2026-03-01T08:00:04.5Z"),
        ("2026-03-01T10:00:00+02:00", "2026-03-01T06:00:00-03:00"),
        ("2026-03-01 08:00:00", "2026-03-01T08:00:00.001"),
        ("20260301T100004Z", "20260301T100004.5Z"),
        ("2026-03-01T11:00:00Z", "2026-03-01T10:00:00,5-03:00"),
        ("2026/03/01 09:59", "2026/03/01 10:00"),
        ("revision a", "revision b"),
    ];
    for coalesce in [false, true] {
        plant.collection("out").drop().await.unwrap();
        plant.delivery(upsert(json!({ "newer_field": "at", "coalesce": coalesce }))).await;
        for (k, (older, newer)) in pairs.into_iter().enumerate() {
            let messages = [(1, older), (1, newer), (2, newer), (2, older)]
                .map(|(order, at)| json!({ "k": format!("{k} {order}"), "at": at }));
            plant.send(messages).await;
            assert_eq!(plant.count("out", doc! { "at": newer }).await, 2, "{newer}");
        }
    }
    for text in ["31/03/2026 08:00:00", "04-01-2026", "1.4.2026 8:00", "23:00 31/03/2026"] {
        let problem = plant.rejection(&json!({ "k": 1, "at": text }).to_string()).await;
        expect(&problem, "newer_field_invalid", &[text, "format"]);
    }
    for text in ["9999-12-31T23:59:59Z", "20990301T100004Z", "2099/03/01 10:00"] {
        let problem = plant.rejection(&json!({ "k": 1, "at": text }).to_string()).await;
        expect(&problem, "newer_field_invalid", &["ahead"]);
    }
}

#[tokio::test]
async fn a_later_message_is_judged_under_the_settings_that_it_was_written_with() {
    let renaming = json!({ "template": { "k": "{{payload.k}}", "v": "{{payload.value}}" } });
    let deleting = json!({ "mode": "delete", "host": { "allow_delete": true } });
    let cases = [
        (renaming, json!({ "k": 1, "value": 7 }), json!([{ "k": 1, "v": 7, "b": 1 }])),
        (json!({ "mode": "replace" }), json!({ "k": 1, "v": 7 }), json!([{ "k": 1, "v": 7 }])),
        (deleting, json!({ "k": 1 }), json!([])),
        (
            json!({ "collection": "other" }),
            json!({ "k": 1, "v": 7 }),
            json!([{ "k": 1, "v": 500, "b": 1 }]),
        ),
    ];
    for (keys, later, expected) in cases {
        let plant = Plant::new().await;
        plant.delivery(upsert(json!({}))).await;
        plant.send([json!({ "k": 1 })]).await;
        plant.send_dead(vec![json!({ "k": 1, "v": 500, "b": 1 })]).await;
        plant.delivery(upsert(keys.clone())).await;
        plant.send([later]).await;
        plant.delivery(upsert(json!({}))).await;
        plant.retry("--job app/d").await;
        assert_eq!(json!(plant.written().await), expected, "{keys}");
    }
}

#[tokio::test]
async fn after_a_change_of_keys_or_an_unknown_write_even_a_guarded_message_is_refused() {
    for is_edited in [true, false] {
        let plant = Plant::new().await;
        plant.delivery(upsert(json!({ "newer_field": "at" }))).await;
        let old = plant.send_dead(vec![json!({ "k": 1, "tag": "a", "at": 1, "v": 500 })]).await[0];
        let later = json!({ "k": 1, "at": 1, "v": 7 });
        if is_edited {
            plant.send([later]).await;
            plant.delivery(upsert(json!({ "newer_field": "at", "keys": "k, tag" }))).await;
        } else {
            plant.deliver(later.to_string()).await;
        }
        expect(&plant.runtime.retry(old).await.unwrap_err(), "retry_overwrites", &[]);
    }
}
