//! The keys that the host sets in a job, and keeps when the job is saved without them.
//!
//! An upgrade sets each key whose default has changed, so that a saved job goes on as before. Giving
//! a signing secret sets `signed`, so that a save without the secret does not end the signing.

use eclusa_config::{Application, BUILT_IN, Section, Table};
use eclusa_core::JobId;
use eclusa_store::{JobIds, KeptKeys, Queue};
use serde_json::{Map, Value};

use super::Draft;

#[derive(Clone, Copy)]
pub(crate) enum KeptKey {
    Format,
    BatchFormat,
    Proxy,
    Signed,
}

impl KeptKey {
    const ALL: [Self; 4] = [Self::Format, Self::BatchFormat, Self::Proxy, Self::Signed];

    fn entry(self) -> (Section, &'static str, Value) {
        match self {
            Self::Format => (Section::Collectors, "format", "simple".into()),
            Self::BatchFormat => (Section::Webhooks, "batch_format", "lines".into()),
            Self::Proxy => (Section::Webhooks, "proxy", false.into()),
            Self::Signed => (Section::Webhooks, "signed", true.into()),
        }
    }

    /// Sets the key in a job that lacks it, and lists it as kept if it then has the host's value.
    pub(crate) fn keep(self, id: &JobId, job: &mut Map<String, Value>, kept: &mut KeptKeys) {
        let (_, key, value) = self.entry();
        if Table::new(job).get(key).is_none() {
            job.insert(key.into(), value.clone());
        }
        kept.extend((job[key] == value).then(|| (id.clone(), key.into())));
    }
}

impl Draft<'_> {
    /// Restores each kept key that the definition leaves out. Returns those that are still kept.
    pub(super) fn keep_keys(
        &self,
        application: &Application,
        definition: &mut Value,
        ids: &JobIds,
    ) -> KeptKeys {
        let mut kept = KeptKeys::new();
        let former = self.stored.applications.get(&application.name).map(|row| &row.kept_keys);
        for (id, name) in former.into_iter().flatten() {
            let Some(key) = KeptKey::ALL.into_iter().find(|key| key.entry().1 == name) else {
                continue;
            };
            let (section, ..) = key.entry();
            let Some(job) = ids.name_of(&Queue { role: section.role(), id: id.clone() }) else {
                continue;
            };
            let jobs = definition.get_mut(section.key());
            match jobs.and_then(|jobs| jobs.get_mut(job)?.as_object_mut()) {
                // The job is left out, and may come back.
                None => drop(kept.insert((id.clone(), name.clone()))),
                Some(job) if has_other_plugin(job) => {}
                Some(job) => key.keep(id, job, &mut kept),
            }
        }
        let signed =
            application.jobs.iter().filter(|job| job.webhook().is_some_and(|it| it.is_signed));
        kept.extend(
            signed.map(|job| (ids.queue(job.role, &job.name).id, KeptKey::Signed.entry().1.into())),
        );
        kept
    }
}

fn has_other_plugin(job: &Map<String, Value>) -> bool {
    job.get("plugin")
        .and_then(Value::as_str)
        .is_some_and(|plugin| !["", BUILT_IN].contains(&plugin))
}
