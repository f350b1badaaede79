//! Through random changes at the source and kills of the host, the copy ends equal to the source.
//!
//! A seed fixes the changes, but not their timing. `ECLUSA_SEEDS=50` is the long mode.

use std::time::Duration;

use bson::doc;
use eclusa_tests::Workload;
use fastrand::Rng;
use serde_json::json;

use super::{MARKER, Mirror};
use crate::fixture::{eventually, saw};

const KILLS: usize = 6;

/// Enough that a kill can come in the middle of the first copy.
const STORED: i32 = 18_000;

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("ECLUSA_SEEDS").map_or(1, |seeds| seeds.parse().unwrap())
}

#[tokio::test]
async fn the_copy_ends_equal_byte_for_byte() {
    for seed in seeds() {
        Box::pin(check(Mirror::new().await, 2 * seed)).await;
    }
}

#[tokio::test]
async fn so_does_a_copy_with_an_origin() {
    for seed in seeds() {
        Box::pin(check(Mirror::new().await.with_origin(), 2 * seed + 1)).await;
    }
}

async fn check(mirror: Mirror, seed: u64) {
    println!("seed {seed}");
    let Mirror { source, copy, eclusa, .. } = &mirror;
    let mut random = Rng::with_seed(seed);
    let mut workload = Workload::start(source.database.clone(), random.fork()).await.unwrap();
    let between = (0..STORED).filter(|n| n % Workload::SPACING != 0);
    source.insert("c0", between.map(|n| doc! { "_id": n, "u": n })).await;
    // After a kill, a delivery waits for this long before it writes again.
    mirror.connect("office", copy, json!({ "timeout_ms": 1500 })).await;
    mirror.save(json!({})).await;

    let mut change = async |most: u32| {
        for _ in 0..random.u32(most / 3..most) {
            workload.step().await.unwrap();
            tokio::time::sleep(Duration::from_millis(random.u64(..10))).await;
        }
    };
    for kill in 0..KILLS {
        let service = eclusa.serve(&[]);
        change(60).await;
        // On a slow machine, each host might otherwise be killed before it has written anything.
        if kill % 2 == 1 {
            source.fill(MARKER, kill as i32..kill as i32 + 1).await;
            let came = async || copy.count(MARKER, doc! { "n": kill as i32 }).await == 1;
            eventually("it has come this far", came).await;
            change(60).await;
        }
        drop(service);
        change(20).await;
    }

    let service = eclusa.serve(&[]);
    mirror.wait_until_equal_but(&[]).await;
    let pending =
        async || mirror.runtime.status("north").await.unwrap().deliveries[0].backlog.pending;
    eventually("the outbox is empty", async || saw(pending().await) == 0).await;
    assert!(service.stop().success());
    assert_eq!(mirror.comparison().differences().await.unwrap(), [].into());
    mirror.expect_none_dead().await;
    assert_eq!(mirror.status().await.stopped, []);
}
