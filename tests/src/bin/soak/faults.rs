//! The faults. Slow ones go one after another, with quick ones and an operator's actions on top of them.
//!
//! One counts only if it is known to have struck.

use std::fs::File;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use bson::doc;
use eclusa_tests::{Outage, Server};
use fastrand::Rng;
use futures_util::future::select_all;
use jiff::Timestamp;
use reqwest::Method;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use crate::changes::Change;
use crate::flows::{TIMEOUT, VERSIONS};
use crate::relay::Mishap;
use crate::site::{Host, Site, json_of};
use crate::{Counts, depot};

/// Long enough for another host to take a job over, wait a timeout, and write newer values.
const PAST_TAKEOVER: Duration = Duration::from_secs(16);

/// How long a fault that never strikes is tried.
pub(crate) const FAULT_TIMEOUT: Duration = Duration::from_secs(300);

/// What the requests hold that are worth a trap: those that write, commit, read and push.
const SIGNS: [&[&str]; 4] = [
    &["insert\0", "bulkWrite\0", "update\0"],
    &["commitTransaction\0", "findAndModify\0", "bulkWrite\0"],
    &["find\0", "aggregate\0", "getMore\0"],
    &["POST /", "insert\0"],
];

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Kill,
    LongPause,
    /// A long one, at a moment when the host waits for the reply to an upsert, and so has none unsent.
    PauseInWrite,
    Partition,
    SourceElection,
    DestinationElection,
    StoreElection,
    StandaloneKill,
    PowerLoss,
    FullDisk,
    ShortPause,
    LostReply,
    LateReply,
    LateRequest,
    ClockJump,
    Swap,
    Retry,
    Replay,
    Change(Change),
}

#[derive(Default)]
pub(crate) struct Injected {
    pub(crate) counts: Counts,
    /// The times at which a host woke, and may have sent a write that escaped its lease.
    pub(crate) escapes: Vec<Range<Timestamp>>,
}

impl Fault {
    fn name(self) -> &'static str {
        match self {
            Self::Kill => "kills",
            Self::LongPause | Self::PauseInWrite => "long pauses",
            Self::Partition => "partitions",
            Self::SourceElection => "source elections",
            Self::DestinationElection => "destination elections",
            Self::StoreElection => "store elections",
            Self::StandaloneKill => "kills of a standalone server",
            Self::PowerLoss => "power losses",
            Self::FullDisk => "full disks",
            Self::ShortPause => "short pauses",
            Self::LostReply => "lost replies",
            Self::LateReply => "late replies",
            Self::LateRequest => "requests that outlived their connection",
            Self::Retry => "retries",
            Self::Replay => "replays",
            Self::ClockJump => "clock jumps",
            Self::Swap => "swaps",
            Self::Change(change) => change.name(),
        }
    }
}

/// Each slow kind gets a two-hundredth of the faults, and twice that if only half the sites have it.
pub(crate) async fn inject(site: &Site, count: usize, random: &mut Rng) -> Result<Injected> {
    use Fault::*;

    let everywhere = [Kill, Partition, SourceElection, DestinationElection, StandaloneKill];
    let own: &[_] = match site.store.is_empty() {
        true => &[LongPause, Kill, Kill, PowerLoss, PowerLoss, FullDisk, FullDisk],
        false => &[LongPause, StoreElection, StoreElection],
    };
    let mut slow = [&everywhere, own].concat().repeat(count.div_ceil(200));
    if !site.store.is_empty() {
        let pauses = slow.iter_mut().filter(|fault| **fault == LongPause);
        pauses.step_by(2).for_each(|fault| *fault = PauseInWrite);
    }
    random.shuffle(&mut slow);
    let kinds = [ShortPause, LateReply, LostReply, ShortPause, LateReply].into_iter().cycle();
    let late = vec![LateRequest; count.div_ceil(25)];
    let mut quick = Vec::from_iter(kinds.take(count.saturating_sub(slow.len() + late.len())));
    random.shuffle(&mut quick);
    let (first, second) = quick.split_at(quick.len() / 2);
    let mut changes = self::Change::ALL.map(Change).repeat(count.div_ceil(50));
    random.shuffle(&mut changes);

    let lanes = tokio::try_join!(
        lane(site, slow, 1500, random.fork()),
        lane(site, first.into(), 60, random.fork()),
        lane(site, second.into(), 60, random.fork()),
        lane(site, late, 12_000, random.fork()),
        lane(site, [Retry, Replay].repeat(count.div_ceil(10)), 400, random.fork()),
        lane(site, vec![ClockJump; count.div_ceil(10)], 2000, random.fork()),
        lane(site, vec![Swap; count.div_ceil(10)], 800, random.fork()),
        lane(site, changes, 400, random.fork()),
    )?;
    let mut all = Injected::default();
    for Injected { counts, escapes } in <[_; 8]>::from(lanes) {
        counts.into_iter().for_each(|(name, count)| *all.counts.entry(name).or_default() += count);
        all.escapes.extend(escapes);
    }
    Ok(all)
}

/// Up to `gap` milliseconds lie between two.
async fn lane(site: &Site, faults: Vec<Fault>, gap: u64, mut random: Rng) -> Result<Injected> {
    let mut injected = Injected::default();
    for fault in faults {
        let deadline = Instant::now() + FAULT_TIMEOUT;
        loop {
            sleep(Duration::from_millis(random.u64(gap / 4..gap))).await;
            if strike(site, fault, &mut random).await? {
                break;
            }
            ensure!(
                Instant::now() < deadline,
                "the flows stand still, so no {} strike",
                fault.name()
            );
        }
        *injected.counts.entry(fault.name()).or_default() += 1;
        if fault == Fault::LongPause && !site.store.is_empty() {
            injected.escapes.push(Timestamp::now()..Timestamp::now() + TIMEOUT);
        }
    }
    Ok(injected)
}

async fn strike(site: &Site, fault: Fault, random: &mut Rng) -> Result<bool> {
    let host = site.any_host(random);
    let long = if site.store.is_empty() { 2 * TIMEOUT } else { PAST_TAKEOVER };
    let brief = Duration::from_millis(random.u64(5..120));
    match fault {
        Fault::Kill => {
            let mut service = host.service.lock().await;
            *service = None;
            *service = Some(host.launch());
        }
        Fault::PowerLoss => return Ok(cut_power(host, brief).await),
        Fault::FullDisk => return fill_disk(site, host, brief * 20).await,
        Fault::LongPause => pause(host, long).await,
        Fault::PauseInWrite => {
            let traps =
                site.hosts.iter().map(|own| own.relay.trap(&["office.state"], Mishap::Late(long)));
            let Ok((true, at, _)) = timeout(long, select_all(traps.map(Box::pin))).await else {
                return Ok(false);
            };
            pause(&site.hosts[at], long).await;
        }
        Fault::Partition => {
            let _standing = host.service.lock().await;
            host.relay.is_partitioned.send_replace(true);
            sleep(long.mul_f64(random.f64())).await;
            host.relay.is_partitioned.send_replace(false);
        }
        Fault::SourceElection => return Ok(elect(site.nodes()[0]).await),
        Fault::DestinationElection => return Ok(elect(site.nodes()[1]).await),
        Fault::StoreElection => return Ok(elect(&site.store).await),
        Fault::StandaloneKill => {
            let mut server = site.standalone.lock().await;
            tokio::task::block_in_place(|| server.restart(brief));
        }
        Fault::LateRequest => {
            let mishap = Mishap::Outlives(TIMEOUT / 4 + brief * 6);
            let traps = site.hosts.iter().map(|own| own.relay.trap(&["depot.latest"], mishap));
            let sprung = timeout(PAST_TAKEOVER, select_all(traps.map(Box::pin))).await;
            return Ok(matches!(sprung, Ok((true, ..))));
        }
        Fault::Retry => {
            depot::refuse_some(site, brief * 4).await;
            sleep(brief * 4).await;
            return Ok(depot::retry(site, host).await.unwrap_or(false));
        }
        Fault::Replay => return Ok(depot::replay(site, host, random).await.unwrap_or(false)),
        // The receiver refuses a signature whose time is five minutes off.
        Fault::ClockJump => host.eclusa.move_clock(random.i64(-280..=280)),
        Fault::Swap => return Ok(swap(site, host, random).await.unwrap_or(false)),
        Fault::Change(change) => return change.make(host, random).await,
        // A host that is starting would end at the first error, and a slow fault is not cut short.
        _ if host.service.try_lock().is_err() => return Ok(false),
        Fault::ShortPause => pause(host, brief).await,
        Fault::LostReply | Fault::LateReply => {
            let mishap =
                if fault == Fault::LostReply { Mishap::Lost } else { Mishap::Late(brief * 4) };
            let trap = host.relay.trap(SIGNS[random.usize(..SIGNS.len())], mishap);
            return Ok(timeout(Duration::from_millis(300), trap).await == Ok(true));
        }
    }
    Ok(true)
}

async fn pause(host: &Host, time: Duration) {
    if let Some(service) = &*host.service.lock().await {
        service.signal("STOP");
        sleep(time).await;
        service.signal("CONT");
    }
}

/// It counts if something that was written is taken back.
async fn cut_power(host: &Host, after: Duration) -> bool {
    let mut service = host.service.lock().await;
    let _no_command = host.commands.lock().await;
    let outage = Outage::begin(&host.eclusa);
    while !outage.is_ready() {
        sleep(Duration::from_millis(10)).await;
    }
    sleep(after).await;
    let has_lost = service.take().is_some_and(|running| outage.strike(running));
    *service = Some(host.launch());
    has_lost
}

async fn fill_disk(site: &Site, host: &Host, time: Duration) -> Result<bool> {
    let ballast = host.eclusa.path("data/ballast");
    std::io::copy(&mut std::io::repeat(1), &mut File::create(&ballast)?).ok();
    let readiness = site.request(host, Method::GET, "/readyz").send().await;
    sleep(time).await;
    std::fs::remove_file(ballast)?;
    Ok(readiness.is_ok_and(|reply| reply.status() == 503))
}

/// The primary steps down at once, so what its secondary lacks can be rolled back.
async fn elect(nodes: &[Server]) -> bool {
    let step_down = doc! { "replSetStepDown": 1, "secondaryCatchUpPeriodSecs": 0, "force": true };
    let mut has_stepped_down = false;
    for node in nodes {
        has_stepped_down = has_stepped_down || node.administer(step_down.clone()).await.is_ok();
    }
    for node in nodes.iter().cycle() {
        if node.is_primary().await {
            break;
        }
        sleep(Duration::from_millis(100)).await;
    }
    has_stepped_down
}

/// It counts if the application was on the other version, which a rollback may also have brought.
async fn swap(site: &Site, host: &Host, random: &mut Rng) -> Result<bool> {
    let application = ["plant", "office"][random.usize(..2)];
    let wish = json!({ "plugin": format!("probe@{}", VERSIONS[random.usize(..VERSIONS.len())]) });
    let reply = site.clients.send(site, host, application, |name| {
        let route = format!("/v1/applications/{name}/plugin");
        site.request(host, Method::PUT, &route).body(wish.to_string())
    });
    Ok(!json_of(reply.await?).await?["swap"].is_null())
}
