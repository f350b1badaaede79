//! Claiming, settling and offering, on a store with nothing else around it.

use std::time::Duration;

use eclusa_config::Section;
use eclusa_core::message::Message;
use eclusa_core::{JobId, JobName, Role, problem};
use serde_json::json;
use tempfile::TempDir;

use super::*;
use crate::{ApplicationRow, AuditEvent, Change, MessageScan, Selection, Store, StoreLocation};

const ANY: ClaimRequest = ClaimRequest {
    after: 0,
    later_than: 0,
    min_messages: 1,
    batches: 1,
    bytes: usize::MAX,
    keeps_time: true,
};
const HOUR: Duration = Duration::from_secs(3600);

struct Outbox {
    store: Arc<Store>,
    queue: Queue,
    _folder: TempDir,
}

impl Outbox {
    async fn of(role: Role, payloads: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let place = StoreLocation { folder: folder.path(), uri: None, build: "test" };
        let (store, _) = Store::open(place).await.unwrap();
        let name: JobName = "app/job".parse().unwrap();
        let job = json!({ "job": { "collection": "c" } });
        let definition = json!({ "connection": "db", Section::of(role).key(): job });
        let mut row = ApplicationRow { definition, ..Default::default() };
        row.ids.insert(role, &name.job, JobId::new(&name));
        let queue = row.queue(role, &name);
        let change = Change { applications: vec![("app".into(), Some(row))], ..Default::default() };
        store.definitions.save(change, &Fence::NONE).await.unwrap();
        let outbox = Self { store, queue, _folder: folder };
        outbox.add(payloads).await;
        outbox
    }

    /// Each character is a payload.
    async fn add(&self, payloads: &str) {
        let lines = Lines::new(payloads.chars().flat_map(|digit| [digit, '\n']).collect()).into();
        let sent = vec![(lines, None)];
        let added =
            self.store.outbox.enqueue(vec![self.queue.clone()], None, sent, u64::MAX, &Fence::NONE);
        added.await.unwrap().remove(0).unwrap();
    }

    fn job(&self) -> JobRevision {
        JobRevision { queue: self.queue.clone(), name: JobName::default(), revision: 1 }
    }

    async fn claim(&self) -> Option<Claim> {
        match self.store.outbox.claim(&self.job(), ANY, &Fence::NONE).await.unwrap() {
            Claimed::Batch(claim, _) => Some(*claim),
            Claimed::Nothing | Claimed::Needs { .. } => None,
        }
    }

    /// The first messages get these receipts.
    async fn settle(&self, claim: &Claim, receipts: &[Receipt], in_doubt: bool) {
        let settlement = Settlement {
            ids: claim.ids.clone(),
            receipts: receipts.iter().map(|r| Some((r.clone(), Arc::default()))).collect(),
            now: claim.now,
            in_doubt,
            ..Settlement::default()
        };
        self.store.outbox.settle(&self.queue, settlement, &Fence::NONE).await.unwrap();
    }

    async fn offer(&self, most: usize, visibility: Duration) -> Vec<Message> {
        self.store.outbox.offer(&self.queue, most, visibility).await.unwrap()
    }
}

fn payloads(claim: &Claim) -> String {
    claim.payloads.shown().collect()
}

fn offered(messages: &[Message]) -> Vec<(&str, u32)> {
    messages.iter().map(|message| (message.payload.get(), message.attempts.unwrap())).collect()
}

#[tokio::test]
async fn a_claim_that_is_never_settled_comes_again_alone_as_it_was_and_in_doubt() {
    let outbox = Outbox::of(Role::Delivery, "12").await;
    let first = outbox.claim().await.unwrap();
    assert_eq!((first.in_doubt_at, first.attempts), (None, 1));
    outbox.add("3").await;
    let again = outbox.claim().await.unwrap();
    assert_eq!((&again.ids, again.now, again.attempts), (&first.ids, first.now, 2));
    assert!(again.in_doubt_at.is_some());
}

#[tokio::test]
async fn what_has_no_receipt_stays_pending_and_is_in_doubt_only_if_the_settlement_says_so() {
    for (in_doubt, next) in [(false, "34"), (true, "3")] {
        let outbox = Outbox::of(Role::Delivery, "123").await;
        let first = outbox.claim().await.unwrap();
        let receipts = [Receipt::default(), Receipt::failed(problem!("payload_invalid-table"))];
        outbox.settle(&first, &receipts, in_doubt).await;
        outbox.add("4").await;

        let second = outbox.claim().await.unwrap();
        assert_eq!(payloads(&second), next);
        assert_eq!(second.in_doubt_at.is_some(), in_doubt);
        assert!(!second.follows_success);
        outbox.settle(&second, &vec![Receipt::default(); next.len()], false).await;
        assert_eq!(outbox.claim().await.as_ref().map(payloads), in_doubt.then(|| "4".into()));
    }
}

fn audit_event() -> AuditEvent {
    AuditEvent::new("test", "message.retry")
}

#[tokio::test]
async fn a_message_that_is_failed_in_doubt_is_retried_in_doubt_whatever_its_neighbours_did() {
    let outbox = Outbox::of(Role::Delivery, "12").await;
    let first = outbox.claim().await.unwrap();
    outbox.settle(&first, &[], true).await;
    outbox.store.outbox.fail(first.ids[0], audit_event(), &Fence::NONE).await.unwrap();
    outbox.settle(&outbox.claim().await.unwrap(), &[Receipt::default()], false).await;

    outbox.store.outbox.retry(first.ids[0], Default::default(), audit_event()).await.unwrap();
    let again = outbox.claim().await.unwrap();
    assert_eq!((payloads(&again), again.now), ("1".into(), first.now));
    assert!(again.in_doubt_at.is_some());
}

#[tokio::test]
async fn one_that_was_stored_in_part_is_too_though_a_neighbour_was_in_flight() {
    let outbox = Outbox::of(Role::Delivery, "12").await;
    let first = outbox.claim().await.unwrap();
    let mut in_part = Receipt::failed(problem!("payload_invalid-table"));
    in_part.inserted = 1;
    outbox.settle(&first, &[in_part], false).await;
    let neighbour = outbox.claim().await.unwrap();
    outbox.store.outbox.retry(first.ids[0], Default::default(), audit_event()).await.unwrap();
    outbox.settle(&neighbour, &[Receipt::default()], false).await;
    assert!(outbox.claim().await.unwrap().in_doubt_at.is_some());
}

#[tokio::test]
async fn a_batch_that_the_caller_has_no_room_for_is_not_claimed() {
    let outbox = Outbox::of(Role::Delivery, "12").await;
    let too_small = ClaimRequest { bytes: 1, ..ANY };
    let claimed = outbox.store.outbox.claim(&outbox.job(), too_small, &Fence::NONE).await;
    assert!(matches!(claimed, Ok(Claimed::Needs { bytes: 2.. })));
    assert_eq!(outbox.claim().await.unwrap().in_doubt_at, None);
}

#[tokio::test]
async fn each_offer_hides_its_own_messages_for_its_own_time() {
    let outbox = Outbox::of(Role::Collector, "123").await;
    let held = outbox.offer(1, HOUR).await;
    assert_eq!(offered(&held), [("1", 1)]);
    assert_eq!(offered(&outbox.offer(1, Duration::ZERO).await), [("2", 1)]);
    assert_eq!(offered(&outbox.offer(9, HOUR).await), [("2", 2), ("3", 1)]);
    assert!(outbox.offer(9, HOUR).await.is_empty());

    outbox.store.outbox.give_back(&outbox.queue, &[held[0].id], Duration::ZERO).await.unwrap();
    assert_eq!(offered(&outbox.offer(9, Duration::ZERO).await), [("1", 2)]);
    assert_eq!(outbox.store.outbox.acknowledge(&outbox.queue, &[held[0].id; 2]).await, Ok(1));
    assert!(outbox.offer(9, HOUR).await.is_empty());
}

#[tokio::test]
async fn a_pass_goes_on_past_a_page_of_another_queue_of_the_same_name() {
    let mut outbox = Outbox::of(Role::Delivery, "1").await;
    let mut pass = MessageScan::new(outbox.queue.clone(), Selection::default());
    outbox.queue.role = Role::Collector;
    for _ in 0..Lines::BATCH {
        outbox.add("2").await;
    }
    let page = outbox.store.outbox.next_page(&mut pass).await.unwrap().unwrap();
    assert_eq!(payloads(&page.batch), "1");
}

#[test]
fn the_items_of_a_huge_batch_get_distinct_ids() {
    let batch = Claim::new(Lines::new("{}\n".repeat(70_000)), Fence::NONE);
    let ids = batch.ids.iter().flat_map(|id| {
        [0, 1].map(|index| eclusa_core::message::Items::new(*id, 0).object_id(index))
    });
    assert_eq!(std::collections::HashSet::<_>::from_iter(ids).len(), 140_000);
}
