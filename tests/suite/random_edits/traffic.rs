//! What the users write and post, and the check of what has arrived.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bson::{Document, doc};
use eclusa::{MessageState, Payloads};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::model::{Job, Model};
use crate::fixture::{Plant, at, eventually, saw};

const PACE: Duration = Duration::from_millis(30);

/// The most writes of each kind for one step, so that a slow machine does not get more work.
const PER_STEP: i32 = 4;

/// So many posts in a row share a key, which then gets no more. So a wrong value is never covered up.
const POSTS_OF_KEY: i32 = 5;

/// A message that is refused, since its delivery is gone or has a new name, is posted again.
pub(super) async fn make(plant: &Plant, model: &RefCell<Model>, stop: &CancellationToken) {
    while stop.run_until_cancelled(tokio::time::sleep(PACE)).await.is_some() {
        let n = model.borrow().inserted;
        if n >= model.borrow().steps * PER_STEP {
            continue;
        }
        let document =
            doc! { "n": n, "site": "north", "line": n % 2, "at": at(n.into()), "done": false };
        for job in [Job::Readings, Job::Orders] {
            plant.collection(&job.collection()).insert_one(&document).await.unwrap();
        }
        model.borrow_mut().inserted += 1;

        for job in [Job::Posts, Job::Latest] {
            let n = *model.borrow_mut().posted.entry(job).or_default();
            let name = model.borrow().name(job);
            let payload = json!({ "n": n, "life": 1, "key": n / POSTS_OF_KEY }).to_string();
            match plant.runtime.send(&name, Payloads::Json(&payload), None).await {
                Ok(_) => drop(model.borrow_mut().posted.insert(job, n + 1)),
                Err(problem) => assert_eq!(problem.code(), "not_found", "{problem}"),
            }
        }
    }
}

/// Waits until nothing is missing and nothing is on its way, and fails at the first repeat.
pub(super) async fn check(plant: &Plant, model: &Model) {
    eventually("everything has come", async || {
        let pending = plant.count_in(MessageState::Pending).await;
        let unmarked = plant.count("orders", doc! { "done": false }).await;
        let missing = [
            ("readings", missing_readings(plant, model).await),
            ("orders", missing_orders(plant, model).await),
            ("posts", missing_posts(plant, model).await),
            ("last values", missing_values(plant, model).await),
        ];
        assert_eq!(plant.count_in(MessageState::Dead).await, 0, "messages have died");
        let (pending, unmarked, missing) = saw((pending, unmarked, missing));
        pending == 0 && unmarked == 0 && missing.iter().all(|(_, numbers)| numbers.is_empty())
    })
    .await;
}

/// The collector's last life gives them all. Each earlier one gave the first line's up to some point.
async fn missing_readings(plant: &Plant, model: &Model) -> Vec<i32> {
    let came = arrivals(plant, Job::History, &[]).await;
    let last_life = model.lives[&Job::Readings];
    let is_due = |n: &i32| n % 2 == 0 || *n >= model.excused_below;
    let mut due = BTreeSet::from_iter((0..model.inserted).filter(is_due).map(|n| (last_life, n)));
    for (life, last) in BTreeMap::from_iter(came.iter().copied()) {
        due.extend((0..last).step_by(2).map(|n| (life, n)));
    }
    due.difference(&came).map(|(_, n)| *n).collect()
}

/// An order that was not yet marked when its collector was deleted may come in the next life too.
async fn missing_orders(plant: &Plant, model: &Model) -> Vec<i32> {
    let came = arrivals(plant, Job::Shipped, &model.read).await;
    let came = BTreeSet::from_iter(came.into_iter().map(|(_, n)| n));
    (0..model.inserted).filter(|n| !came.contains(n)).collect()
}

async fn missing_posts(plant: &Plant, model: &Model) -> Vec<i32> {
    let came = arrivals(plant, Job::Posts, &[]).await;
    (0..model.posted[&Job::Posts]).filter(|n| !came.contains(&(1, *n))).collect()
}

async fn missing_values(plant: &Plant, model: &Model) -> Vec<i32> {
    let stored = plant.stored(&Job::Latest.collection()).await;
    let values = BTreeSet::from_iter(stored.iter().map(|document| number(document, "n")));
    let last = BTreeMap::from_iter((0..model.posted[&Job::Latest]).map(|n| (n / POSTS_OF_KEY, n)));
    last.into_values().filter(|n| !values.contains(n)).collect()
}

/// The life and the number of what a delivery has stored or a reader has `read`. None may come twice.
async fn arrivals(plant: &Plant, job: Job, read: &[(i32, i32)]) -> BTreeSet<(i32, i32)> {
    let stored = plant.stored(&job.collection()).await;
    let stored = stored.iter().map(|document| (number(document, "life"), number(document, "n")));
    let mut came = BTreeSet::new();
    let all = stored.chain(read.iter().copied());
    let repeats = Vec::from_iter(all.filter(|arrival| !came.insert(*arrival)));
    assert_eq!(repeats, [], "these lives and numbers came twice to {job:?}");
    came
}

fn number(document: &Document, field: &str) -> i32 {
    document.get_i32(field).unwrap()
}
