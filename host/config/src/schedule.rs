use std::time::Duration;

use eclusa_core::{Result, problem};
use jiff::Timestamp;

use crate::calendar::{self, Calendar};
use crate::{Table, Under};

#[derive(Clone, Debug, PartialEq)]
pub enum Schedule {
    Every(Duration),
    Cron(Calendar),
}

impl Schedule {
    /// Also returns the job's `time_zone`, which its plugin may use too.
    pub(crate) fn read(table: &mut Table) -> Result<(Option<Self>, Option<String>)> {
        let every = table.duration("every")?;
        let cron = table.text("cron")?;
        let name = table.text("time_zone")?;
        let zone = calendar::zone(name.unwrap_or("UTC")).under("time_zone")?;
        let schedule = match (every, cron) {
            (Some(_), Some(_)) => {
                Err(problem!("config_invalid-both", name = "every", other = "cron"))
            }
            (None, Some(cron)) => Calendar::cron(cron, zone).map(|cron| Some(Self::Cron(cron))),
            (every, None) => Ok(every.map(Self::Every)),
        };
        Ok((schedule.under("cron")?, name.map(Into::into)))
    }

    /// The first tick after a run that began at `last`. A past tick stands for all missed ticks.
    pub fn after(&self, last: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Every(interval) => last.checked_add(*interval).ok(),
            Self::Cron(calendar) => calendar.after(last),
        }
    }
}
