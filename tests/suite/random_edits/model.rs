//! What is saved and what must arrive, in plain values.

use std::collections::{BTreeMap, BTreeSet};

use eclusa::{Applied, Item, MessageId};
use serde_json::{Value, json};

/// The jobs of the application. Each has a collection of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Job {
    /// A collector with a watermark, which delivers to `History`.
    Readings,
    /// A collector that marks. Its messages wait for a reader, or go to `Shipped`.
    Orders,
    History,
    Shipped,
    /// A delivery that inserts what is posted.
    Posts,
    /// A delivery that upserts what is posted.
    Latest,
}

/// What a revision holds of a job.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Settings {
    /// How many times the job was made anew. A collector puts it in each message.
    pub(super) life: i32,
    /// A collector's `limit`, or the constant in a delivery's template.
    pub(super) number: u32,
    pub(super) has_parameter: bool,
    /// Whether the filter of `Readings` takes the second line too.
    pub(super) is_wide: bool,
    pub(super) has_route: bool,
    pub(super) marks_on_delivery: bool,
}

type Jobs = BTreeMap<Job, Settings>;

#[derive(Default)]
pub(super) struct Model {
    pub(super) application: String,
    pub(super) is_paused: bool,
    pub(super) saved: Jobs,
    pub(super) left_out: Jobs,
    pub(super) names: BTreeMap<Job, String>,
    pub(super) paused: BTreeSet<Job>,
    /// The jobs and their names, in each revision since the last deletion.
    revisions: BTreeMap<u64, (Jobs, BTreeMap<Job, String>)>,
    /// Whether the filter of `Readings` was wide when it was last saved.
    was_wide: bool,
    pub(super) lives: BTreeMap<Job, i32>,
    /// The messages that deletions have left behind, by the job that had them.
    pub(super) stranded: BTreeMap<Job, BTreeSet<MessageId>>,

    /// How many steps have begun.
    pub(super) steps: i32,
    /// The readings and the orders are each numbered from 0 up to this.
    pub(super) inserted: i32,
    /// The same for the messages that each delivery has accepted.
    pub(super) posted: BTreeMap<Job, i32>,
    /// A plan has said that the second line's readings below this number may not come.
    pub(super) excused_below: i32,
    /// The life and the number of each order that a reader has acknowledged.
    pub(super) read: Vec<(i32, i32)>,
}

impl Job {
    /// Each delivery comes before its collector.
    pub(super) const ALL: [Self; 6] =
        [Self::History, Self::Shipped, Self::Posts, Self::Latest, Self::Readings, Self::Orders];

    /// Also the start of each name that the job gets.
    pub(super) fn collection(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub(super) fn is_collector(self) -> bool {
        matches!(self, Self::Readings | Self::Orders)
    }

    pub(super) fn section(self) -> &'static str {
        if self.is_collector() { "collectors" } else { "deliveries" }
    }

    /// The delivery that this job's messages belong to.
    pub(super) fn destination(self) -> Self {
        match self {
            Self::Readings => Self::History,
            Self::Orders => Self::Shipped,
            delivery => delivery,
        }
    }
}

impl Model {
    pub(super) fn new() -> Self {
        let names = Job::ALL.map(|job| (job, job.collection())).into();
        Self { application: "app".into(), names, ..Self::default() }
    }

    /// Adds a job that starts clean.
    pub(super) fn create(&mut self, job: Job, marks_on_delivery: bool) {
        let life = self.lives.entry(job).or_default();
        *life += 1;
        let settings = Settings {
            life: *life,
            number: 1000,
            has_parameter: false,
            is_wide: false,
            has_route: job == Job::Readings,
            marks_on_delivery,
        };
        self.saved.insert(job, settings);
        self.paused.remove(&job);
        if job == Job::Readings {
            self.excused_below = 0;
        }
    }

    pub(super) fn leave_out(&mut self, job: Job) {
        self.left_out.extend(self.saved.remove_entry(&job));
    }

    pub(super) fn delete(&mut self, jobs: &[Job]) {
        for job in jobs {
            self.saved.remove(job);
            self.left_out.remove(job);
        }
        self.revisions.clear();
    }

    pub(super) fn enable(&mut self, job: Option<Job>, is_enabled: bool) {
        match job {
            Some(job) if is_enabled => drop(self.paused.remove(&job)),
            Some(job) => drop(self.paused.insert(job)),
            None => self.is_paused = !is_enabled,
        }
    }

    /// Returns the new name. Each item has two in turn, so former names come into use again.
    pub(super) fn rename(&mut self, job: Option<Job>) -> String {
        let name = job.map_or(&mut self.application, |job| self.names.get_mut(&job).unwrap());
        *name = name.strip_suffix("-b").map_or_else(|| format!("{name}-b"), str::to_owned);
        name.clone()
    }

    /// The revisions whose jobs differ from the saved ones, newest first.
    pub(super) fn earlier_revisions(&self) -> Vec<u64> {
        let differing = self.revisions.iter().filter(|(_, (jobs, _))| *jobs != self.saved);
        differing.map(|(number, _)| *number).rev().collect()
    }

    pub(super) fn roll_back(&mut self, number: u64) {
        let (jobs, names) = self.revisions[&number].clone();
        for job in Job::ALL {
            match jobs.contains_key(&job) {
                true => {
                    self.left_out.remove(&job);
                    self.names.insert(job, names[&job].clone());
                }
                false => self.leave_out(job),
            }
        }
        self.saved = jobs;
    }

    /// Records a save's revision. Says whether the save has widened the filter of `Readings`.
    pub(super) fn note(&mut self, plan: &Applied) -> bool {
        if let Some(number) = plan.revisions.get(&self.application) {
            self.revisions.insert(*number, (self.saved.clone(), self.names.clone()));
        }
        let Some(readings) = self.saved.get(&Job::Readings) else { return false };
        !std::mem::replace(&mut self.was_wide, readings.is_wide) && readings.is_wide
    }

    /// The name of the delivery that can now take a job's stranded messages, and their ids.
    pub(super) fn take_stranded(&mut self, job: Job) -> Option<(String, BTreeSet<MessageId>)> {
        self.saved.get(&job.destination())?;
        Some((self.name(job.destination()), self.stranded.remove(&job)?))
    }

    /// Whether a saved collector delivers to this job, which therefore cannot be removed.
    pub(super) fn is_in_use(&self, job: Job) -> bool {
        self.saved.iter().any(|(other, settings)| settings.has_route && other.destination() == job)
    }

    pub(super) fn name(&self, job: Job) -> String {
        format!("{}/{}", self.application, self.names[&job])
    }

    /// The job, or the application for `None`.
    pub(super) fn item(&self, job: Option<Job>) -> Item {
        match job {
            Some(job) if job.is_collector() => Item::Collector(self.name(job)),
            Some(job) => Item::Delivery(self.name(job)),
            None => Item::Application(self.application.clone()),
        }
    }

    /// The application as a file has it.
    pub(super) fn definition(&self) -> Value {
        let mut application = json!({ "connection": "db", "variables": { "site": "north" } });
        if self.is_paused {
            application["enabled"] = false.into();
        }
        for (job, settings) in &self.saved {
            application[job.section()][&self.names[job]] = self.keys(*job, settings);
        }
        application
    }

    fn keys(&self, job: Job, settings: &Settings) -> Value {
        let Settings { life, number, .. } = settings;
        let template =
            json!({ "n": "{{payload.n}}", "life": "{{payload.life}}", "edition": number });
        let mut keys = match job {
            Job::Readings => {
                let lines = if settings.is_wide { json!([0, 1]) } else { json!([0]) };
                let since = json!({ "$gt": { "$date": "{{last_run}}" } });
                json!({ "filter": { "site": "{{site}}", "line": { "$in": lines }, "at": since } })
            }
            Job::Orders => json!({
                "filter": { "site": "{{site}}", "done": false },
                "post_collect": { "$set": { "done": true } },
                "host": { "mark": if settings.marks_on_delivery { "delivered" } else { "collected" } },
            }),
            Job::History | Job::Shipped | Job::Posts => json!({ "template": template }),
            Job::Latest => json!({
                "mode": "upsert",
                "keys": "_id",
                "template": { "_id": "{{payload.key}}", "n": "{{payload.n}}", "edition": number },
            }),
        };
        keys["collection"] = job.collection().into();
        if job.is_collector() {
            keys["every"] = "100ms".into();
            keys["limit"] = json!(number);
            keys["projection"] = json!({ "n": 1, "life": { "$literal": life } });
            if settings.has_parameter {
                keys["parameters"] = json!(["site"]);
            }
        }
        if settings.has_route {
            keys["deliver_to"] = json!([self.names[&job.destination()]]);
        }
        if self.paused.contains(&job) {
            keys["enabled"] = false.into();
        }
        keys
    }
}
