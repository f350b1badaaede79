//! Keeps each application's `notify` pointing at deliveries and webhooks that exist.

use std::collections::BTreeSet;

use eclusa_config::Application;
use eclusa_core::{JobName, Result, not_found, problem};
use serde_json::Value;

use super::identity::replaced;
use super::{Draft, bad_reference};

impl Draft<'_> {
    /// `before` and `after` are all deliveries and webhooks, without this change and with it.
    pub(super) fn check_notify(
        &self,
        name: &str,
        definition: &Value,
        [before, after]: [&BTreeSet<JobName>; 2],
    ) -> Result<()> {
        for target in Application::read(name, definition)?.notify {
            let owner = self.stored.applications.get(&target.application);
            let problem = match (before.contains(&target), after.contains(&target)) {
                (true, false) => problem!("in_use-notify", name = target, application = name),
                (_, false) => bad_reference(not_found("delivery", &target.to_string(), after)),
                _ if owner.is_some_and(|row| row.destination.is_some()) => {
                    problem!("config_invalid-mirror_route", name = target)
                }
                _ => continue,
            };
            return Err(problem.under("notify").under(&Application::field(name, definition)));
        }
        Ok(())
    }
}

/// Replaces the jobs in `notify` for which `replace` gives another. It gets each position and name.
pub(super) fn retarget(
    name: &str,
    definition: &mut Value,
    replace: impl Fn(usize, &JobName) -> Option<JobName>,
) {
    let Ok(Application { notify, .. }) = Application::read(name, definition) else { return };
    if let Some(list) = replaced(name, &notify, replace) {
        definition["notify"] = list;
    }
}
