//! Gives the scheduler's notifier the same health that `status` shows.

use eclusa_config::Application;
use eclusa_core::{JobName, Result, Role};
use eclusa_scheduler::{Monitor, Observed, Reading};

use crate::{Health, Runtime};

impl Runtime {
    pub(crate) fn monitor(&self) -> Monitor {
        let runtime = self.clone();
        let observe = move || {
            let runtime = runtime.clone();
            Box::pin(async move { runtime.observe().await }) as _
        };
        Monitor { language: self.language, observe: Box::new(observe) }
    }

    async fn observe(&self) -> Result<Vec<Observed>> {
        let context = self.health_context().await?;
        let mut all = Vec::new();
        for (name, row) in &context.stored.applications {
            let read = Application::read(name, &row.definition).ok();
            let Some(Application { notify, .. }) = read.filter(|it| !it.notify.is_empty()) else {
                continue;
            };
            let status = self.status_of(name, &context).await?;
            let observed = |role, job: &String, health| {
                let job = JobName::new(name, job);
                (row.queue(role, &job), job, reading(health))
            };
            let collectors = status.collectors.iter();
            let sinks = status.deliveries.iter().chain(&status.webhooks);
            let jobs = (collectors.map(|job| observed(Role::Collector, &job.name, &job.health)))
                .chain(sinks.map(|job| observed(Role::Delivery, &job.name, &job.health)));
            let (application, health) = (name.clone(), reading(&status.health));
            all.push(Observed { application, notify, health, jobs: jobs.collect() });
        }
        Ok(all)
    }
}

fn reading(health: &Health) -> Reading {
    match &health.problem {
        Some(problem) => Reading::Wrong(problem.clone()),
        None if health.is_working() => Reading::Working,
        None => Reading::NotChecked,
    }
}
