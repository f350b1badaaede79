//! The steps. Each changes the runtime and the model alike.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;

use eclusa::{Applied, Configuration, MessageFilter, MessageId, MessageRecord, MessageState};
use fastrand::Rng;
use serde_json::{Value, json};

use super::model::{Job, Model, Settings};
use crate::fixture::{Plant, codes, eventually};

/// Work that is in flight may go on for this long after a change.
const IN_FLIGHT: Duration = Duration::from_secs(1);

/// How many of the latest revisions a rollback chooses from.
const RECENT: usize = 6;

#[derive(Clone, Copy, Debug)]
pub(super) enum Step {
    /// A collector's `limit`, or the constant in a delivery's template.
    Number,
    /// Declares a variable as a parameter, or takes that back.
    Parameter,
    /// Adds a line to the watermark's filter, or takes it out.
    Filter,
    /// Adds `deliver_to` to the collector whose messages wait for a reader, or takes it out.
    Route,
    Read,
    Pause,
    Resume,
    Rename,
    RenameInFile,
    LeaveOut,
    /// Saves a job that was left out or deleted.
    BringBack,
    RollBack,
    Delete,
    RetryStranded,
}

impl Step {
    /// A run has some of these rounds, shuffled together.
    pub(super) const ROUND: [Self; 27] = {
        use Step::*;
        [
            Number,
            Number,
            Parameter,
            Parameter,
            Filter,
            Route,
            Route,
            Read,
            Read,
            Pause,
            Pause,
            Pause,
            Resume,
            Resume,
            Rename,
            Rename,
            RenameInFile,
            RenameInFile,
            LeaveOut,
            BringBack,
            BringBack,
            BringBack,
            RollBack,
            RollBack,
            Delete,
            Delete,
            RetryStranded,
        ]
    };
}

pub(super) struct Operator<'a> {
    pub(super) plant: &'a Plant,
    /// The traffic shares it, so no borrow may last across an `await`.
    pub(super) model: &'a RefCell<Model>,
    pub(super) random: Rng,
}

impl Operator<'_> {
    /// Saves every job that is not saved.
    pub(super) async fn start(&mut self) {
        Job::ALL.into_iter().for_each(|job| self.bring_back(job));
        self.apply().await;
    }

    /// Leaves everything running, so that all documents are due.
    pub(super) async fn finish(&mut self) {
        println!("Finish");
        self.start().await;
        self.retry_stranded().await;
        self.model.borrow_mut().paused.clear();
        self.model.borrow_mut().is_paused = false;
        self.edit(Job::Readings, |settings| settings.is_wide = true).await;
        self.edit(Job::Orders, |settings| settings.has_route = true).await;
    }

    /// Does nothing if the step fits no job.
    pub(super) async fn take(&mut self, step: Step) {
        let targets = self.targets(step);
        let Some(target) = self.random.choice(targets) else { return };
        println!("{step:?} {:?}", self.model.borrow().item(target));
        let number = self.random.u32(1..40);
        match (step, target) {
            (Step::Number, Some(job)) => self.edit(job, |settings| settings.number = number).await,
            (Step::Parameter, Some(job)) => {
                self.edit(job, |settings| settings.has_parameter ^= true).await;
            }
            (Step::Filter, Some(job)) => self.edit(job, |settings| settings.is_wide ^= true).await,
            (Step::Route, Some(job)) => self.edit(job, |settings| settings.has_route ^= true).await,
            (Step::Read, _) => self.read(number as usize).await,
            (Step::Pause, _) => self.enable(target, false).await,
            (Step::Resume, _) => self.enable(target, true).await,
            (Step::Rename, _) => self.rename(target, false).await,
            (Step::RenameInFile, _) => self.rename(target, true).await,
            (Step::LeaveOut, Some(job)) => {
                self.model.borrow_mut().leave_out(job);
                self.apply().await;
            }
            (Step::BringBack, Some(job)) => {
                self.bring_back(job.destination());
                self.bring_back(job);
                self.apply().await;
            }
            (Step::RollBack, _) => self.roll_back().await,
            (Step::Delete, _) => self.delete(target).await,
            (Step::RetryStranded, _) => self.retry_stranded().await,
            (_, None) => unreachable!("{step:?} takes a job"),
        }
    }

    /// The jobs that a step fits. `None` stands for the application.
    fn targets(&self, step: Step) -> Vec<Option<Job>> {
        let model = self.model.borrow();
        let is_saved = |job| model.saved.contains_key(&job);
        // A retry is judged against the writes of one delivery, so keyed messages wait for only one deletion.
        let may_delete = |job| job != Job::Latest || !model.stranded.contains_key(&job);
        let fits_job = |job: Job| match step {
            Step::BringBack => !is_saved(job),
            _ if !is_saved(job) => false,
            Step::Number | Step::Rename | Step::RenameInFile => true,
            Step::Parameter => job.is_collector(),
            Step::Filter => job == Job::Readings,
            Step::Route => job == Job::Orders && is_saved(Job::Shipped),
            Step::Read => job == Job::Orders && !model.saved[&job].has_route,
            Step::Pause => !model.paused.contains(&job),
            Step::Resume => model.paused.contains(&job),
            Step::LeaveOut => !model.is_in_use(job),
            Step::Delete => !model.is_in_use(job) && may_delete(job),
            Step::RollBack | Step::RetryStranded => false,
        };
        let fits_application = match step {
            Step::Rename | Step::RollBack | Step::RetryStranded => true,
            Step::Pause => !model.is_paused,
            Step::Resume => model.is_paused,
            Step::Delete => may_delete(Job::Latest),
            _ => false,
        };
        let jobs = Job::ALL.into_iter().filter(|job| fits_job(*job)).map(Some);
        jobs.chain(fits_application.then_some(None)).collect()
    }

    async fn edit(&mut self, job: Job, change: impl FnOnce(&mut Settings)) {
        change(self.model.borrow_mut().saved.get_mut(&job).unwrap());
        self.apply().await;
    }

    fn bring_back(&mut self, job: Job) {
        let mut model = self.model.borrow_mut();
        if let Some(settings) = model.left_out.remove(&job) {
            model.saved.insert(job, settings);
        } else if !model.saved.contains_key(&job) {
            model.create(job, self.random.bool());
        }
    }

    async fn read(&self, most: usize) {
        let (runtime, name) = (&self.plant.runtime, self.model.borrow().name(Job::Orders));
        let messages = runtime.receive(&name, most, Duration::ZERO, None).await.unwrap();
        let ids = Vec::from_iter(messages.iter().map(|message| message.id));
        assert_eq!(runtime.acknowledge(&name, &ids).await.unwrap(), ids.len() as u64);
        for message in messages {
            let payload: Value = message.payload.get().parse().unwrap();
            let number = |field| payload[field].as_i64().unwrap() as i32;
            self.model.borrow_mut().read.push((number("life"), number("n")));
        }
    }

    async fn enable(&mut self, target: Option<Job>, is_enabled: bool) {
        let item = self.model.borrow().item(target);
        let plan = self.plant.runtime.edit(item).enable(is_enabled).await.unwrap();
        assert!(plan.revisions.is_empty(), "{plan:?}");
        self.model.borrow_mut().enable(target, is_enabled);
        self.follow(&plan).await;
    }

    async fn rename(&mut self, target: Option<Job>, is_in_file: bool) {
        let item = self.model.borrow().item(target);
        let name = self.model.borrow_mut().rename(target);
        let plan = if is_in_file {
            self.apply().await
        } else {
            let plan = self.plant.runtime.edit(item).rename(&name).await.unwrap();
            self.follow(&plan).await;
            plan
        };
        assert!(plan.changes.iter().any(|item| item.change == "renamed"), "{plan:?}");
    }

    async fn roll_back(&mut self) {
        let earlier = self.model.borrow().earlier_revisions();
        let Some(&number) = self.random.choice(&earlier[..earlier.len().min(RECENT)]) else {
            return;
        };
        println!("  to {number}");
        let application = self.model.borrow().application.clone();
        let undone = self.plant.runtime.rolling_back(&application).to(number).save().await.unwrap();
        self.model.borrow_mut().roll_back(number);
        self.follow(&undone.applied).await;
    }

    /// An application is made again at once, under the same name.
    async fn delete(&mut self, target: Option<Job>) {
        let item = self.model.borrow().item(target);
        let plan = self.plant.runtime.edit(item).delete().await.unwrap();
        let jobs = target.map_or(Job::ALL.into(), |job| vec![job]);
        self.model.borrow_mut().delete(&jobs);
        if !target.is_some_and(Job::is_collector) {
            tokio::time::sleep(IN_FLIGHT).await;
        }
        let pending = self.pending().await;
        for job in jobs {
            let name = format!("/{}", job.collection());
            let messages = pending.iter().filter(|message| message.job.contains(&name));
            let ids = messages.map(|message| message.message.id);
            self.model.borrow_mut().stranded.entry(job).or_default().extend(ids);
        }
        match target {
            Some(_) => self.follow(&plan).await,
            None => self.start().await,
        }
    }

    /// Each stranded message must still be pending, whatever has taken its job's name.
    async fn retry_stranded(&mut self) {
        for job in Job::ALL {
            let Some((to, ids)) = self.model.borrow_mut().take_stranded(job) else { continue };
            let mut messages = self.pending().await;
            messages.retain(|message| ids.contains(&message.message.id));
            assert_eq!(messages.len(), ids.len(), "stranded messages of {job:?} have gone");
            let mut count = 0;
            for name in BTreeSet::from_iter(messages.into_iter().map(|message| message.job)) {
                println!("  from {name} to {to}");
                let mut filter = MessageFilter::default();
                filter.job = Some(name);
                let retry = self.plant.runtime.retrying().to(to.as_str());
                count += retry.matching(filter).await.unwrap().count;
            }
            assert_eq!(count, ids.len() as u64);
            if job == Job::Latest {
                self.write_keyed(&ids).await;
            }
        }
    }

    /// Has moved messages written before another deletion, after which their retry would be refused.
    async fn write_keyed(&mut self, ids: &BTreeSet<MessageId>) {
        self.enable(None, true).await;
        self.enable(Some(Job::Latest), true).await;
        eventually("the moved messages are written", async || {
            !self.pending().await.iter().any(|message| ids.contains(&message.message.id))
        })
        .await;
    }

    async fn pending(&self) -> Vec<MessageRecord> {
        let mut filter = MessageFilter::default();
        filter.state = Some(MessageState::Pending);
        filter.limit = Some(100_000);
        self.plant.runtime.messages(filter).await.unwrap()
    }

    /// Applies the model as a file.
    async fn apply(&mut self) -> Applied {
        let file = {
            let model = self.model.borrow();
            json!({ "applications": { &model.application: model.definition() } })
        };
        let configuration = Configuration::parse(&file.to_string()).unwrap();
        let plan = self.plant.runtime.apply(&configuration).await.unwrap();
        self.follow(&plan).await;
        plan
    }

    /// Checks that the runtime has saved what the model has, and takes note of the plan.
    async fn follow(&mut self, plan: &Applied) {
        let consequences = plan.changes.iter().flat_map(|item| &item.consequences);
        let said = BTreeSet::from_iter(codes(consequences.chain(&plan.warnings)));
        println!("  revisions {:?}, with {said:?}", plan.revisions);
        let application = self.model.borrow().item(None);
        let mut saved = self.plant.runtime.get(&application).await.unwrap().value;
        saved.as_object_mut().unwrap().retain(|_, value| *value != json!({}));
        assert_eq!(saved, self.model.borrow().definition());

        let has_widened = self.model.borrow_mut().note(plan);
        if has_widened && said.contains("documents_skipped") {
            tokio::time::sleep(IN_FLIGHT).await;
            let mut model = self.model.borrow_mut();
            model.excused_below = model.inserted;
        }
    }
}
