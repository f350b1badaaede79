//! The mirrors that a collector feeds. Its plugin makes a new copy when one of them is new to it.

mod database;
mod loops;
mod loss;

use std::sync::Arc;
use std::time::Duration;

use bson::RawDocumentBuf;
use eclusa_core::{JobName, Result, Role};
use eclusa_sandbox::Capability;
use jiff::Timestamp;
use sha2::{Digest, Sha256};

pub use self::database::MirrorProgress;
pub(crate) use self::loops::Readers;
use self::loss::Sighting;
use super::{Run, record};
use crate::application::{Host, Job};
use crate::destination::Sink;

/// The bytes of a digest that are kept. A checkpoint holds one digest for each mirror.
const DIGEST_BYTES: usize = 12;

/// A digest of each mirror that the collector feeds, and of the collection that it writes to. A rename does
/// not change it, and the loss of that collection does.
///
/// Fails if the mirrors lead back to the collector's source. Also fails if a delivery cannot be
/// loaded: to leave it out would cause a new copy once it loads again.
pub(super) async fn destinations(host: &Host, collector: &Job) -> Result<Vec<String>> {
    // A preview runs a job that is not saved, and must store nothing.
    let is_saved = collector.revision().revision > 0;
    if is_saved {
        expect_no_loop(host, collector).await?;
    }
    let mut digests = Vec::new();
    if !collector.step.has(Capability::Copies) {
        return Ok(digests);
    }
    for route in &host.routes(&collector.config).await? {
        let Some(mirror) = mirror(host, route).await? else { continue };
        let address = mirror.database.connection.address();
        let mut place = format!("{} {address}/{}", mirror.id, mirror.config.collection);
        place.extend(mirror.step.origin().map(|origin| format!(" {origin}")));
        let id = Sighting::id(&collector.id, &place);
        let mut sighting = Sighting::load(host, &id).await?;
        // An operator may pause the delivery in order to work on its collection.
        if is_saved && mirror.config.enabled {
            sighting = sighting.renew(host, id, &mirror).await?;
        }
        digests.push(digest(&(place + &sighting.last_loss)));
    }
    Ok(digests)
}

/// What the collector of a database mirror is told of its copy. `None` for any other collector.
pub(super) async fn copy_of_database(
    host: &Host,
    collector: &Job,
) -> Result<Option<RawDocumentBuf>> {
    let route =
        collector.config.routing.deliver_to.first().filter(|_| collector.config.is_of_mirror());
    let Some(route) = route else { return Ok(None) };
    database::destination(host, collector, &*host.sink(route).await?).await.map(Some)
}

fn digest(text: &str) -> String {
    Sha256::digest(text)[..DIGEST_BYTES].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The run has not begun, so a loop is recorded here for the job's status.
async fn expect_no_loop(host: &Host, collector: &Job) -> Result<()> {
    let Some(problem) = loops::find(host, collector).await? else { return Ok(()) };
    let run = Run { stopped: Some(problem.clone()), ..Run::default() };
    let job = (&collector.id, &collector.config.name);
    record(host, job, &run, (Timestamp::now(), Duration::ZERO), false, None).await;
    Err(problem)
}

/// The route's delivery, if it is a mirror.
async fn mirror(host: &Host, route: &JobName) -> Result<Option<Arc<Job<Sink>>>> {
    let application = host.application(&route.application).await?;
    if !application.job(Role::Delivery, route)?.uses_database() {
        return Ok(None);
    }
    Ok(Some(host.sink(route).await?).filter(|delivery| delivery.step.has(Capability::Mirror)))
}
