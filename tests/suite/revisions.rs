//! Settings and versions are tried, judged and undone together.

use bson::{Document, doc};
use eclusa::MessageState::{Dead, Pending};
use eclusa::{Item, Revision};
use eclusa_tests::Receiver;
use serde_json::{Value, json};

use crate::fixture::{
    Plant, SINCE, codes, eventually, expect, in_use, merged, on_both_stores, readings, saw,
    with_probes,
};
use crate::identity::{apply, file};

on_both_stores!(
    a_wrong_template_is_seen_rolled_back_and_replayed_under_traffic,
    probation_undoes_a_version_with_the_settings_of_its_save,
    settings_that_reject_most_messages_hold_the_queue,
);

fn state(template: Value) -> Value {
    let keys =
        json!({ "collection": "out", "mode": "upsert", "keys": "_id", "template": template });
    json!({ "deliveries": { "d": keys } })
}

fn on_probe(version: &str, keys: Value) -> Value {
    let keys = merged(json!({ "collection": "out", "keyed": true }), keys);
    json!({ "plugin": "probe", "versions": { "probe": version }, "deliveries": { "d": keys } })
}

async fn history(plant: &Plant) -> Vec<Revision> {
    plant.runtime.history("app").await.unwrap()
}

async fn delivery(plant: &Plant) -> Value {
    plant.runtime.get(&Item::Delivery("app/d".into())).await.unwrap().value
}

async fn a_wrong_template_is_seen_rolled_back_and_replayed_under_traffic(plant: Plant) {
    let runtime = &plant.runtime;
    let right = state(json!({ "_id": "{{payload.tag}}", "value": "{{payload.v}}" }));
    let wrong = state(json!({ "_id": "{{payload.tag}}", "value": "{{payload.raw}}", "typo": 1 }));
    apply(&plant, right).await;
    let _serving = plant.serve();
    // Each phase writes some tags last, and some that a later phase writes again.
    let traffic = async |numbers: std::ops::Range<i32>| {
        for n in numbers {
            plant.post([json!({ "tag": n / 4 + n % 3, "v": n, "raw": -n })]).await;
        }
    };
    let drained =
        async || eventually("all came", async || saw(plant.count_in(Pending).await) == 0).await;

    traffic(1..40).await;
    let proposed = file(wrong.clone());
    let (tried, ()) = tokio::join!(runtime.trying(&proposed).compare(), traffic(40..60));
    let tried = tried.unwrap();
    assert!(tried.compared() >= 39 && tried.different() == tried.compared(), "{tried:?}");
    let paths = tried.trials[0].examples[0].fields.iter().map(|field| field.path.as_str());
    assert_eq!(Vec::from_iter(paths), ["update.$set.value", "update.$set.typo"]);
    assert_eq!(history(&plant).await.len(), 2);

    let (applied, ()) = tokio::join!(apply(&plant, wrong), traffic(60..80));
    let bad = applied.revisions["app"];
    traffic(80..120).await;
    drained().await;
    assert!(plant.count("out", doc! { "value": { "$lt": 0 } }).await > 0);

    let (rolled, ()) = tokio::join!(runtime.rolling_back("app").save(), traffic(120..140));
    let rolled = rolled.unwrap();
    assert_eq!((rolled.from, rolled.to), (bad, bad - 1));
    expect(
        &rolled.applied.changes[0].consequences[0],
        "writes_stay",
        &[&format!("--revision {bad}")],
    );
    let (replayed, ()) =
        tokio::join!(runtime.replay("app/d").revision(bad).enqueue(), traffic(140..160));
    let replayed = replayed.unwrap();
    assert_eq!((replayed.refused, replayed.leftover_fields), (0, vec!["typo".to_owned()]));
    drained().await;

    let last = std::collections::BTreeMap::from_iter((1..160).map(|n| (n / 4 + n % 3, n)));
    let value =
        |stored: Document| (stored.get_i32("_id").unwrap(), stored.get_i32("value").unwrap());
    assert!(plant.stored("out").await.into_iter().map(value).eq(last));
}

async fn probation_undoes_a_version_with_the_settings_of_its_save(plant: Plant) {
    let plant = plant.with_probes(&["1.0.0", "2.0.0"]).await;
    apply(&plant, on_probe("1.0.0", json!({ "offset": 273 }))).await;
    let upgrade = on_probe("2.0.0", json!({ "bias": 273, "traps_in": "2.0.0" }));
    apply(&plant, upgrade.clone()).await;
    // Neither a pause nor another plugin's job is a change to this plugin's settings.
    let other = json!({ "plugin": "mongodb", "collection": "other", "enabled": false });
    plant.runtime.edit(Item::Delivery("app/e".into())).put(other.clone()).await.unwrap();

    let id = plant.send([json!({ "k": 1, "v": 100 })]).await[0];
    assert_eq!(plant.stored("out").await, [doc! { "_id": 1, "v": 373 }]);
    assert_eq!(
        delivery(&plant).await,
        json!({ "collection": "out", "keyed": true, "offset": 273 })
    );
    let status = plant.runtime.status("app").await.unwrap();
    assert_eq!((status.plugins["probe"].as_str(), status.deliveries.len()), ("1.0.0", 2));
    expect(&status.swaps[0].warnings[0], "settings_undone", &["app/d", "probe@1.0.0"]);
    assert_eq!(history(&plant).await[0].who, "eclusa");
    assert_eq!(plant.runtime.message(id).await.unwrap().revision, Some(status.revision));

    // The same file brings the version again with its settings, and never those alone.
    apply(&plant, upgrade).await;
    assert_eq!(in_use(&plant).await, "2.0.0");
    plant.eclusa.feed(&["deliver", "app/d"], r#"{"k": 2, "v": 100}"#).ok();
    assert_eq!(plant.count("out", doc! { "v": 373 }).await, 2);
}

#[tokio::test]
async fn a_version_never_gets_settings_that_were_saved_for_another() {
    let plant = with_probes(&["1.0.0", "2.0.0"]).await;
    let roll_back = async || plant.runtime.roll_back("app", None, false).await;
    let first = apply(&plant, on_probe("1.0.0", json!({ "offset": 273 }))).await.revisions["app"];
    apply(&plant, on_probe("2.0.0", json!({ "bias": 273 }))).await;
    assert_eq!(codes(&roll_back().await.unwrap().warnings), ["settings_undone"]);
    assert_eq!(history(&plant).await[0].restores, Some(first));
    plant.send([json!({ "k": 1, "v": 100 })]).await;
    assert_eq!(plant.stored("out").await, [doc! { "_id": 1, "v": 373 }]);

    // Settings that were changed after the swap go back only with the whole revision.
    apply(&plant, on_probe("2.0.0", json!({ "bias": 273 }))).await;
    apply(&plant, on_probe("2.0.0", json!({ "bias": 274 }))).await;
    let refused = roll_back().await.unwrap_err();
    let former = history(&plant).await[2].number;
    expect(&refused, "plugin_incompatible", &["app/d", &format!("rollback app --to {former}")]);
    plant.runtime.rolling_back("app").to(former).save().await.unwrap();
    assert_eq!(
        (in_use(&plant).await.as_str(), &delivery(&plant).await["offset"]),
        ("1.0.0", &json!(273))
    );

    // A file that still asks for a rolled-back version cannot change that plugin's settings.
    let unchanged = on_probe("2.0.0", json!({ "offset": 273 }));
    apply(&plant, unchanged.clone()).await;
    roll_back().await.unwrap();
    assert_eq!(codes(&apply(&plant, unchanged).await.warnings), ["setting_ignored"]);
    let edited = file(on_probe("2.0.0", json!({ "bias": 273 })));
    expect(
        &plant.runtime.apply(&edited).await.unwrap_err(),
        "plugin_incompatible",
        &["rolled back"],
    );
}

async fn settings_that_reject_most_messages_hold_the_queue(plant: Plant) {
    let runtime = &plant.runtime;
    let reading = |n: i32| json!({ "tag": n, "v": n });
    let resume = async |is_enabled| {
        runtime.edit(Item::Delivery("app/d".into())).enable(is_enabled).await.unwrap()
    };
    apply(&plant, state(json!({ "_id": "{{payload.tag}}", "value": "{{payload.v}}" }))).await;
    let misspelt = state(json!({ "_id": "{{payload.tag}}", "value": "{{payload.value}}" }));
    // Resuming after a pause around the edit does not say that it was meant.
    resume(false).await;
    plant
        .runtime
        .edit(Item::Delivery("app/d".into()))
        .put(merged(misspelt["deliveries"]["d"].clone(), json!({ "enabled": false })))
        .await
        .unwrap();
    resume(true).await;

    plant.post((0..30).map(reading)).await;
    let held = runtime.flush("app/d").await.unwrap_err();
    expect(
        &held,
        "settings_reject",
        &["revision 3", "30 of 30", "rollback app --to 2", "resume app/d"],
    );
    let status = runtime.status("app").await.unwrap();
    assert_eq!((status.health.problem, status.revision), (Some(held), 3));
    assert_eq!(plant.count_in(Pending).await, 30);

    runtime.rolling_back("app").save().await.unwrap();
    runtime.flush("app/d").await.unwrap();
    assert_eq!(plant.count("out", doc! {}).await, 30);

    // A minority dies as ever, and so does the rest once a person has said so.
    apply(&plant, misspelt).await;
    plant
        .send(
            (0..40).map(|n| if n % 4 == 0 { reading(n) } else { json!({ "tag": n, "value": n }) }),
        )
        .await;
    assert_eq!(plant.count_in(Dead).await, 10);
    plant.post((0..200).map(reading)).await;
    expect(&runtime.flush("app/d").await.unwrap_err(), "settings_reject", &[]);
    resume(false).await;
    assert_eq!(resume(true).await.warnings, []);
    expect(&runtime.flush("app/d").await.unwrap_err(), "settings_reject", &[]);
    assert_eq!(codes(&resume(true).await.warnings), ["settings_confirmed"]);
    runtime.flush("app/d").await.unwrap();
    assert_eq!(plant.count_in(Dead).await, 210);
}

#[tokio::test]
async fn a_rollback_goes_further_back_each_time_and_leaves_pauses_and_secrets_alone() {
    let plant = Plant::new().await;
    let runtime = &plant.runtime.on_behalf_of("ana");
    let receiver = Receiver::start();
    let webhook = |secret: &str| json!({ "url": receiver.url, "secret": secret });
    let roll_back = || runtime.rolling_back("app");
    expect(&roll_back().save().await.unwrap_err(), "not_found", &["no earlier revision"]);
    plant.try_webhook(webhook("whsec_b2xkLW9sZC1vbGQtb2xkLW9sZC1vbGQtb2xkLW9sZA==")).await.unwrap();
    for collection in ["a", "b"] {
        plant.delivery(json!({ "collection": collection })).await;
    }
    runtime.edit(Item::Delivery("app/d".into())).rename("e").await.unwrap();
    let paused = runtime.edit(Item::Delivery("app/e".into())).enable(false).await.unwrap();
    let rotated = plant.try_webhook(webhook(Receiver::SECRET)).await.unwrap();
    assert!(paused.revisions.is_empty() && rotated.revisions.is_empty());
    let id = runtime.send("app/e", eclusa::Payloads::Json("{}"), None).await.unwrap()[0];

    expect(&roll_back().from(4).save().await.unwrap_err(), "revision_mismatch", &[]);
    expect(&roll_back().to(9).save().await.unwrap_err(), "not_found", &["revision 9"]);
    let planned = roll_back().dry_run(true).save().await.unwrap().applied;
    assert_eq!(planned.changes[0].change, "renamed");
    assert_eq!(codes(&planned.warnings), ["secrets_stay"]);
    for (to, collection) in [(4, "b"), (3, "a")] {
        assert_eq!(roll_back().save().await.unwrap().to, to);
        assert_eq!(delivery(&plant).await, json!({ "collection": collection, "enabled": false }));
    }
    assert_eq!(runtime.message(id).await.unwrap().job, "app/d");
    runtime.send("app/w", eclusa::Payloads::Json(r#"{"n": 1}"#), None).await.unwrap();
    runtime.flush("app/w").await.unwrap();
    assert_eq!(crate::webhooks::taken(&receiver), [1]);

    let last = history(&plant).await.remove(0);
    assert_eq!((last.number, last.who.as_str(), last.restores), (7, "ana", Some(3)));
    let change = &last.changes[0];
    assert_eq!(
        json!([change.before, change.after]),
        json!([{ "collection": "b" }, { "collection": "a" }])
    );
}

#[tokio::test]
async fn revisions_are_bounded_but_keep_what_a_rollback_of_a_version_needs() {
    let plant = with_probes(&["1.0.0", "2.0.0"]).await;
    apply(&plant, on_probe("1.0.0", json!({ "offset": 1 }))).await;
    apply(&plant, on_probe("2.0.0", json!({ "bias": 1 }))).await;
    for seconds in 1..=60 {
        plant.application(json!({ "keep_alive": format!("{seconds}m") })).await.unwrap();
    }
    assert_eq!(history(&plant).await.len(), 52);
    plant.runtime.roll_back("app", None, false).await.unwrap();
    assert_eq!(delivery(&plant).await["offset"], 1);
    assert_eq!(history(&plant).await.len(), 50);
}

#[tokio::test]
async fn a_replay_names_what_stays_and_the_revisions_that_wrote_alike() {
    let plant = Plant::new().await;
    let right = state(json!({ "_id": "{{payload.tag}}", "v": "{{payload.v}}" }));
    let bad = apply(&plant, state(json!({ "_id": "{{payload.v}}", "v": "{{payload.v}}" })))
        .await
        .revisions["app"];
    plant.send([json!({ "tag": "a", "v": 1 })]).await;
    plant.application(json!({ "keep_alive": "1h" })).await.unwrap();
    plant.send([json!({ "tag": "b", "v": 2 })]).await;
    apply(&plant, right).await;

    let replay = |number| plant.runtime.replay("app/d").revision(number).deliver();
    expect(&replay(9).await.unwrap_err(), "not_found", &["revision 9"]);
    let replayed = replay(bad).await.unwrap();
    assert_eq!((replayed.messages, replayed.replayed), (1, 1));
    expect(&replayed.warnings[0], "replay_partial", &["1 writes", "stay"]);
    expect(&replayed.warnings[1], "replay_partial", &[&format!("not chosen: {}", bad + 1)]);
}

#[tokio::test]
async fn a_trial_compares_collectors_destinations_and_connections_and_saves_nothing() {
    let plant = Plant::new().await;
    let jobs = |keys: Value, collection: &str| {
        let collector = merged(json!({ "collection": "in", "filter": SINCE }), keys);
        json!({ "collectors": { "c": collector }, "deliveries": { "d": { "collection": collection } } })
    };
    let counts = async |configuration: eclusa::Configuration| {
        let tried = plant.runtime.trying(&configuration).compare().await.unwrap();
        (tried.compared(), tried.different())
    };
    apply(&plant, jobs(json!({}), "out")).await;
    plant.database.create_collection("in").await.unwrap();
    assert_eq!(counts(file(jobs(json!({}), "out"))).await, (0, 0));

    plant.insert(readings(0..3)).await;
    plant.send([json!({ "n": 1 })]).await;
    assert_eq!(counts(file(jobs(json!({ "limit": 50 }), "out"))).await, (4, 0));
    assert_eq!(counts(file(jobs(json!({ "projection": { "n": 0 } }), "out"))).await, (4, 3));
    assert_eq!(counts(file(jobs(json!({}), "elsewhere"))).await, (4, 1));

    let other = plant.database.client().database(&crate::fixture::unique("other"));
    other.collection::<Document>("in").insert_many(readings(0..2)).await.unwrap();
    let moved = json!({ "connections": { "db": { "uri": plant.uri, "database": other.name() } } });
    assert_eq!(counts(eclusa::Configuration::parse(&moved.to_string()).unwrap()).await, (4, 2));
    assert_eq!(history(&plant).await.len(), 2);
    assert_eq!(plant.numbers().await, [0, 1, 2]);
}

#[tokio::test]
async fn a_rollback_gives_no_job_the_settings_of_a_deleted_namesake_and_resumes_none() {
    let plant = Plant::new().await;
    let edit = || plant.runtime.edit(Item::Delivery("app/d".into()));
    plant
        .delivery(json!({ "mode": "delete", "keys": "_id", "host": { "allow_delete": true } }))
        .await;
    edit().delete().await.unwrap();
    plant.delivery(json!({ "enabled": false })).await;
    let refused = plant.runtime.rolling_back("app").to(2).save().await.unwrap_err();
    expect(&refused, "in_use", &["app/d", "deleted"]);

    apply(&plant, json!({})).await;
    plant.runtime.rolling_back("app").save().await.unwrap();
    assert_eq!(delivery(&plant).await, json!({ "collection": "out", "enabled": false }));
}

#[tokio::test]
async fn a_version_keeps_its_variables_and_one_that_failed_comes_back_only_on_probation() {
    let plant = with_probes(&["1.0.0", "2.0.0"]).await;
    let with_unit = |version, unit| {
        merged(
            on_probe(version, json!({ "traps_in": "2.0.0" })),
            json!({ "variables": { "unit": unit } }),
        )
    };
    let unit = async || {
        let application = plant.runtime.get(&Item::Application("app".into())).await.unwrap();
        application.value["variables"]["unit"].clone()
    };
    apply(&plant, with_unit("1.0.0", "C")).await;
    apply(&plant, with_unit("2.0.0", "K")).await;
    plant.application(json!({ "keep_alive": "1h" })).await.unwrap();
    plant.send([json!({ "k": 1 })]).await;
    assert_eq!((in_use(&plant).await.as_str(), unit().await), ("1.0.0", json!("C")));

    let rolled = plant.runtime.rolling_back("app").save().await.unwrap();
    expect(&rolled.applied.warnings[0], "rollback_at_risk", &["probe@2.0.0", "probation"]);
    plant.send([json!({ "k": 2 })]).await;
    assert_eq!((in_use(&plant).await.as_str(), plant.count_in(Dead).await), ("1.0.0", 0));
}

#[tokio::test]
async fn a_job_that_was_left_out_comes_back_on_its_version() {
    let plant = Plant::new().await;
    let jobs = json!({ "deliveries": { "d": { "plugin": "probe", "collection": "out" } } });
    plant.runtime.add_plugin(eclusa_tests::probe("1.0.0")).await.unwrap();
    apply(&plant, jobs.clone()).await;
    apply(&plant, json!({})).await;
    plant.runtime.add_plugin(eclusa_tests::probe("2.0.0")).await.unwrap();
    apply(&plant, jobs).await;
    assert_eq!(in_use(&plant).await, "1.0.0");
}

#[tokio::test]
async fn a_trial_sees_another_path_of_a_webhook() {
    let plant = Plant::new().await;
    let receiver = plant.webhook(json!({})).await;
    plant.runtime.send("app/w", eclusa::Payloads::Json("{}"), None).await.unwrap();
    for (url, different) in [(receiver.url.clone(), 0), (format!("{}/wrong", receiver.url), 1)] {
        let proposed = file(json!({ "webhooks": { "w": { "url": url } } }));
        let tried = plant.runtime.trying(&proposed).compare().await.unwrap();
        assert_eq!((tried.compared(), tried.different()), (1, different));
    }
}
