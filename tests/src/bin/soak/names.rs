//! The names of applications and jobs, which change, and the clients that must keep up with them.
//!
//! The rest of this program calls each item by its *first name*, which it has in [`crate::flows`].

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde_json::Value;

use crate::site::{Host, Site, json_of};

/// A rename adds this to a name or takes it away, so former names come into use again.
const SUFFIX: &str = "-renamed";

/// The tables of an application that hold jobs.
const SECTIONS: [&str; 3] = ["collectors", "deliveries", "webhooks"];

/// Nobody tells the clients of a rename. They use a name until it is refused.
#[derive(Default)]
pub(crate) struct Clients {
    /// By first name, the name that they last found.
    known: Mutex<HashMap<String, String>>,
    outdated: AtomicUsize,
}

impl Clients {
    /// How many requests were refused because their item had a new name.
    pub(crate) fn outdated(&self) -> usize {
        self.outdated.load(Ordering::Relaxed)
    }

    /// Sends the request that `build` makes of an item's last known name. If the host does not know
    /// that name, or the token no longer covers it, the present name is looked up for the next request.
    pub(crate) async fn send(
        &self,
        site: &Site,
        host: &Host,
        item: &str,
        build: impl FnOnce(&str) -> RequestBuilder,
    ) -> Result<Response> {
        let used = self.known.lock().unwrap().get(item).cloned().unwrap_or_else(|| item.into());
        let reply = build(&used).send().await?;
        if [StatusCode::NOT_FOUND, StatusCode::FORBIDDEN].contains(&reply.status()) {
            let saved =
                json_of(site.request(host, Method::GET, "/v1/export").send().await?).await?;
            let present = present(&saved["applications"], item)?;
            self.outdated.fetch_add(usize::from(present != used), Ordering::Relaxed);
            self.known.lock().unwrap().insert(item.into(), present);
        }
        Ok(reply)
    }
}

pub(crate) fn first(name: &str) -> String {
    name.replace(SUFFIX, "")
}

/// The name that a rename gives. A job stays in its application.
pub(crate) fn next(name: &str) -> String {
    name.strip_suffix(SUFFIX).map_or_else(|| format!("{name}{SUFFIX}"), str::to_owned)
}

/// The route of a delivery.
pub(crate) fn route(delivery: &str) -> String {
    format!("/v1/applications/{}", delivery.replace('/', "/deliveries/"))
}

pub(crate) fn of_applications(applications: &Value) -> Vec<String> {
    applications.as_object().into_iter().flat_map(|all| all.keys().cloned()).collect()
}

/// Each job's section, and its name as `application/job`.
pub(crate) fn of_jobs(applications: &Value) -> Vec<(&'static str, String)> {
    let mut jobs = Vec::new();
    for application in of_applications(applications) {
        for section in SECTIONS {
            let names = applications[&application][section].as_object().into_iter().flatten();
            jobs.extend(names.map(|(job, _)| (section, format!("{application}/{job}"))));
        }
    }
    jobs
}

fn present(applications: &Value, item: &str) -> Result<String> {
    let jobs = of_jobs(applications).into_iter().map(|(_, name)| name);
    let mut all = jobs.chain(of_applications(applications));
    all.find(|name| first(name) == item).with_context(|| format!("{item} is gone"))
}
