//! The deliveries that a collector gives its messages to.

use eclusa_core::{Code, Fence, JobName, Result, Role, problem};
use eclusa_store::Queue;

use super::forms::{self, Form};
use super::mirrors;
use crate::application::{Host, Job};

pub(super) struct Routes {
    pub(super) queues: Vec<Queue>,
    /// One for each queue.
    pub(super) forms: Vec<Form>,
    /// The destinations of the mirrors among them.
    pub(super) mirrors: Vec<String>,
}

impl Routes {
    pub(super) async fn of(host: &Host, job: &Job) -> Result<Self> {
        let routes = async {
            let (names, queues): (Vec<_>, _) = targets(host, job).await?.into_iter().unzip();
            let forms = forms::of_routes(host, job, &names).await?;
            Ok(Self { queues, forms, mirrors: mirrors::destinations(host, job).await? })
        };
        Box::pin(routes).await
    }
}

/// The jobs in `deliver_to`, and those that get a copy of their messages.
async fn targets(host: &Host, job: &Job) -> Result<Vec<(JobName, Queue)>> {
    match host.with_copies(&job.config.routing.deliver_to).await {
        // Every saved route exists, so a job was loaded before its route was renamed.
        Err(missing) if missing.is(Code::NotFound) => {
            host.invalidate_snapshots();
            Err(problem!("job_disabled-meanwhile", job = job.config.name))
        }
        found => found,
    }
}

/// Gives a collector's routes the messages that waited for a reader before it had any. Each run
/// does this first, so that the messages keep their order.
pub async fn forward(host: &Host, name: &JobName) -> Result<()> {
    let job = host.job(Role::Collector, name).await?;
    let queues = Vec::from_iter(targets(host, &job).await?.into_iter().map(|(_, queue)| queue));
    forward_to(host, &job, &queues, &Fence::NONE).await
}

pub(super) async fn forward_to(host: &Host, job: &Job, to: &[Queue], fence: &Fence) -> Result<()> {
    if !job.config.routing.deliver_to.is_empty()
        && host.store.outbox.forward(&job.revision(), to, fence).await?
    {
        to.iter().for_each(|queue| host.announce(queue));
    }
    Ok(())
}
