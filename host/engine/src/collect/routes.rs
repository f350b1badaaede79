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
            let queues = queues(host, job).await?;
            let forms = forms::of_routes(host, job).await?;
            Ok(Self { queues, forms, mirrors: mirrors::destinations(host, job).await? })
        };
        Box::pin(routes).await
    }
}

async fn queues(host: &Host, job: &Job) -> Result<Vec<Queue>> {
    let mut queues = Vec::new();
    for route in &job.config.routing.deliver_to {
        match host.queue(Role::Delivery, route).await {
            Ok(queue) => queues.push(queue),
            // Every saved route exists, so this job was loaded before the route was renamed.
            Err(missing) if missing.is(Code::NotFound) => {
                host.invalidate_snapshots();
                return Err(problem!("job_disabled-meanwhile", job = job.config.name));
            }
            Err(problem) => return Err(problem),
        }
    }
    Ok(queues)
}

/// Gives a collector's routes the messages that waited for a reader before it had any. Each run
/// does this first, so that the messages keep their order.
pub async fn forward(host: &Host, name: &JobName) -> Result<()> {
    let job = host.job(Role::Collector, name).await?;
    forward_to(host, &job, &queues(host, &job).await?, &Fence::NONE).await
}

pub(super) async fn forward_to(host: &Host, job: &Job, to: &[Queue], fence: &Fence) -> Result<()> {
    if !job.config.routing.deliver_to.is_empty()
        && host.store.outbox.forward(&job.revision(), to, fence).await?
    {
        to.iter().for_each(|queue| host.announce(queue));
    }
    Ok(())
}
