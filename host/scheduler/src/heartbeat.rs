//! Shows other processes that the service is alive, and whether it has the right key.

use std::sync::Arc;
use std::time::Duration;

use eclusa_checks::key::{KeyFaults, KeyIdCache};
use eclusa_core::Result;
use eclusa_engine::application::Host;
use eclusa_store::Heartbeat;
use jiff::{SignedDuration, Timestamp};

use crate::timer::{FailureLog, Timer};

/// A change of the key, or a step of the clock, is in the heartbeat within this time.
pub const HEARTBEAT_DELAY: Duration = Duration::from_secs(1);

/// How often the heartbeat is written while nothing changes.
const INTERVAL: SignedDuration = SignedDuration::from_secs(10);

pub(crate) async fn run(host: Arc<Host>, timer: Timer) -> Option<()> {
    let ids = KeyIdCache::default();
    let mut written = None;
    let mut failures = FailureLog::default();
    loop {
        failures.note("heartbeat", beat(&host, &ids, &mut written).await.err().as_ref());
        if timer.sleep(HEARTBEAT_DELAY).await.is_none() {
            return host.store.status.set_heartbeat(None).await.ok();
        }
    }
}

async fn beat(
    host: &Host,
    ids: &KeyIdCache,
    written: &mut Option<(Timestamp, KeyFaults)>,
) -> Result<()> {
    let key_faults = ids.load(host).await?.faults(&host.key);
    let at = Timestamp::now();
    let is_current = written.as_ref().is_some_and(|(written_at, faults)| {
        at.duration_since(*written_at).abs() < INTERVAL && *faults == key_faults
    });
    if !is_current {
        let heartbeat = Heartbeat { at, key_faults: key_faults.clone() };
        host.store.status.set_heartbeat(Some(heartbeat)).await?;
        *written = Some((at, key_faults));
    }
    Ok(())
}
