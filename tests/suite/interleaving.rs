//! Whatever the order of inserts, runs and failures, each document is handed over once.

use bson::{Bson, Document, doc};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use crate::fixture::{Plant, SINCE, Unflushable, at};

const REFUSE_PAYLOADS: &str = "CREATE TRIGGER fail BEFORE INSERT ON records
    WHEN new.key LIKE 'blob payloads %' BEGIN SELECT raise(ABORT, 'no'); END";

#[derive(Clone, Debug)]
enum Step {
    /// The clock moves on by `ahead`, and a document comes that is `late` behind it.
    Insert {
        ahead: i64,
        late: i64,
        kind: u8,
        rank: u8,
    },
    Run,
    /// The output fails, so the run never commits.
    FailedOutput,
    /// The store refuses the commit of a run that was to keep its messages there.
    FailedCommit,
}

fn step() -> impl Strategy<Value = Step> {
    let insert = (0..3_i64, 0..=3_i64, 0..4_u8, any::<u8>())
        .prop_map(|(ahead, late, kind, rank)| Step::Insert { ahead, late, kind, rank });
    prop_oneof![
        6 => insert,
        3 => Just(Step::Run),
        1 => Just(Step::FailedOutput),
        1 => Just(Step::FailedCommit),
    ]
}

fn document(n: i32, seconds: i64, kind: u8, rank: u8) -> Document {
    let number = i32::from(rank) * 1000 + n;
    let id = [
        Bson::from(number),
        (f64::from(number) + 0.5).into(),
        number.to_string().into(),
        doc! { "k": number }.into(),
    ];
    doc! { "_id": &id[usize::from(kind)], "n": n, "at": at(seconds) }
}

async fn play(steps: Vec<Step>, limit: u32, overlap: i64, variant: u8) {
    let plant = Plant::new().await;
    let mut clock = 0;
    let mut inserted = 0;
    let mut handed = Vec::new();
    plant.database.create_collection("in").await.unwrap();
    let mut keys = json!({ "filter": SINCE, "limit": limit, "overlap": format!("{overlap}s") });
    match variant {
        0 => {}
        1 => keys["sort"] = json!({ "n": -1 }),
        2 => {
            keys["pipeline"] = format!(
                r#"[{{"$match": {}}}, {{"$unset": "at"}}]"#,
                keys["filter"].take().as_str().unwrap()
            )
            .into()
        }
        _ => {
            (keys["filter"], keys["post_collect"]) =
                (json!({ "done": null }), json!({ "$set": { "done": true } }))
        }
    }
    plant.collector(keys).await;
    let store = rusqlite::Connection::open(plant.eclusa.path("data/eclusa.db")).unwrap();

    for step in steps {
        match step {
            Step::Insert { ahead, late, kind, rank } => {
                clock += ahead;
                plant.insert([document(inserted, clock - late.min(overlap), kind, rank)]).await;
                inserted += 1;
            }
            Step::Run => handed.extend(plant.numbers().await),
            Step::FailedOutput => drop(plant.runtime.collect("app/c").write_to(Unflushable).await),
            Step::FailedCommit => {
                store.execute_batch(REFUSE_PAYLOADS).unwrap();
                assert!(
                    !plant.runtime.collect("app/c").fetch().await.is_ok_and(|run| run.count > 0)
                );
                store.execute_batch("DROP TRIGGER fail").unwrap();
            }
        }
    }
    while let page @ [_, ..] = &plant.numbers().await[..] {
        handed.extend(page);
    }
    handed.sort();
    assert_eq!(handed, Vec::from_iter(0..i64::from(inserted)));
}

proptest! {
    #![proptest_config(Config {
        cases: 40,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 40,
        ..Config::default()
    })]

    #[test]
    fn each_document_is_handed_over_once(
        steps in prop::collection::vec(step(), 10..50),
        limit in 1..5_u32,
        overlap in 0..=3_i64,
        variant in 0..4_u8,
    ) {
        tokio::runtime::Runtime::new().unwrap().block_on(play(steps, limit, overlap, variant));
    }
}
