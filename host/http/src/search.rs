//! Lists, searches, exports, retries and discards the outbox messages that match a filter.

use std::num::NonZero;

use eclusa::{
    Cause, Discarded, ExportedCases, Found, MessageFilter, MessageRecord, MessageState, Problem,
    Result, Retried, Scope,
};
use eclusa_core::problem;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::access::Caller;
use crate::messages::Discarding;
use crate::reply::{ApiResult, Json};
use crate::request::{Object, Path, Query, parse_time};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Filter {
    /// Only those of this `application/job`.
    job: Option<String>,
    /// Only those in this state.
    #[param(inline)]
    state: Option<MessageState>,
    /// Only those older than this message: the last of the page before, or its `next`.
    before: Option<String>,
    /// How many at most, up to 1,000; by default 50.
    limit: Option<u32>,
    /// Only those whose payload holds this text, in the same letter case.
    text: Option<String>,
    /// Only those that this collector made, as `application/job`.
    source: Option<String>,
    /// Only those whose problem has this code.
    code: Option<String>,
    /// Only those since a time, or since a span of time ago, such as `24h`.
    since: Option<String>,
    /// Only those from before a time.
    until: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Retrying {
    /// Make every check, and change nothing.
    #[serde(default)]
    dry_run: bool,
    /// Write each message whole, even over what later ones have written. A `newer_field` still holds.
    #[serde(default)]
    overwrite: bool,
    /// Move the pending and dead messages of a removed job to this delivery, as `application/job`.
    to: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct UsedPlugin {
    #[param(example = "plant")]
    application: String,
    /// Its name, without a version.
    #[param(example = "mongodb")]
    plugin: String,
}

/// The keys are those of a search, and `id` for one message.
#[derive(Default, PartialEq, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Conditions {
    id: Option<String>,
    job: Option<String>,
    /// By default `dead`.
    state: Option<MessageState>,
    text: Option<String>,
    source: Option<String>,
    code: Option<String>,
    since: Option<String>,
    until: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Page {
    /// Newest first. Only an empty page is the last.
    messages: Vec<MessageRecord>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Causes {
    /// The commonest first.
    causes: Vec<Cause>,
}

#[derive(Default, Serialize, ToSchema)]
pub(crate) struct MessageCount {
    /// How many messages it concerned.
    count: u64,
    /// After a discard, any documents that waited for them and are marked all the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<u64>)]
    marked: Option<NonZero<u64>>,
    /// Any that stay unmarked, and so are collected again.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<u64>)]
    collected_again: Option<NonZero<u64>>,
    /// Any of a retry that later messages have written over. They write only what none of those has.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<u64>)]
    superseded: Option<NonZero<u64>>,
    /// Any that a retry leaves out of `count`, since they could undo a later write.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<u64>)]
    refused: Option<NonZero<u64>>,
    /// Why a retry leaves those or, from a dry run with `overwrite`, what it would write over.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<Problem>,
}

impl From<u64> for MessageCount {
    fn from(count: u64) -> Self {
        Self { count, ..Self::default() }
    }
}

impl Conditions {
    fn filter(self, caller: &Caller) -> Result<MessageFilter> {
        let Self { id, job, state, text, source, code, since, until } = self;
        job.iter().try_for_each(|job| caller.check_scope(job))?;
        let mut filter = MessageFilter::default();
        filter.job = job;
        filter.state = state;
        filter.scope = caller.scope.clone();
        filter.id = id.map(|id| id.parse()).transpose()?;
        filter.text = text;
        filter.source = source;
        filter.code = code;
        filter.since = parse_time("since", since)?;
        filter.until = parse_time("until", until)?;
        Ok(filter)
    }
}

impl Filter {
    fn filter(self, caller: &Caller) -> Result<MessageFilter> {
        let Self { job, state, before, limit, text, source, code, since, until } = self;
        let mut filter =
            Conditions { id: None, job, state, text, source, code, since, until }.filter(caller)?;
        filter.limit = limit.map(|limit| limit.min(1000) as usize);
        filter.before = before.map(|id| id.parse()).transpose()?;
        Ok(filter)
    }
}

/// List messages
#[utoipa::path(get, path = "/v1/messages", params(Filter), responses((status = 200, body = Page)))]
pub(crate) async fn list_messages(caller: Caller, Query(query): Query<Filter>) -> ApiResult<Page> {
    Ok(Json(Page { messages: caller.runtime.messages(query.filter(&caller)?).await? }))
}

/// Search the messages for up to 10 seconds, and say where to go on
#[utoipa::path(get, path = "/v1/messages/search", params(Filter), responses((status = 200, body = Found)))]
pub(crate) async fn search_messages(
    caller: Caller,
    Query(query): Query<Filter>,
) -> ApiResult<Found> {
    Ok(Json(caller.runtime.search(query.filter(&caller)?).await?))
}

/// Count the dead messages, by job and problem code
#[utoipa::path(get, path = "/v1/messages/causes", params(Filter), responses((status = 200, body = Causes)))]
pub(crate) async fn count_causes(caller: Caller, Query(query): Query<Filter>) -> ApiResult<Causes> {
    Ok(Json(Causes { causes: caller.runtime.causes(query.filter(&caller)?).await? }))
}

/// Make test cases for a plugin of an application's messages, with what the version in use gives
#[utoipa::path(
    get, path = "/v1/applications/{application}/plugins/{plugin}/cases",
    params(UsedPlugin, Filter), responses((status = 200, body = ExportedCases)),
)]
pub(crate) async fn export_cases(
    caller: Caller,
    path: Path<UsedPlugin>,
    Query(query): Query<Filter>,
) -> ApiResult<ExportedCases> {
    let mut filter = query.filter(&caller)?;
    // A case has its application's variables, so the caller's scope must cover all of that.
    filter.scope = Scope::new([&path.application])?;
    Ok(Json(caller.runtime.export_cases(filter, Some(&path.plugin)).await?))
}

/// Make the dead messages that pass a filter pending again
#[utoipa::path(
    post, path = "/v1/messages/retry", params(Retrying),
    request_body = Option<Conditions>, responses((status = 200, body = MessageCount)),
)]
pub(crate) async fn retry_messages(
    caller: Caller,
    Query(Retrying { dry_run, overwrite, to }): Query<Retrying>,
    Object(request): Object<Conditions>,
) -> ApiResult<MessageCount> {
    let filter = request.filter(&caller)?;
    // A caller may move messages only to a delivery that it could post them to.
    to.iter().try_for_each(|delivery| caller.check_scope(delivery))?;
    let retry = caller.runtime.retrying().to(to.as_deref()).overwrite(overwrite).dry_run(dry_run);
    let Retried { count, superseded, refused, warnings, .. } = retry.matching(filter).await?;
    let [superseded, refused] = [superseded, refused].map(NonZero::new);
    Ok(Json(MessageCount { superseded, refused, warnings, ..count.into() }))
}

/// Remove the messages that pass a filter, for good
#[utoipa::path(
    post, path = "/v1/messages/discard", params(Discarding),
    request_body = Conditions, responses((status = 200, body = MessageCount)),
)]
pub(crate) async fn discard_messages(
    caller: Caller,
    Query(Discarding { dry_run, mark }): Query<Discarding>,
    Object(mut request): Object<Conditions>,
) -> ApiResult<MessageCount> {
    request.text.take_if(|text| text.is_empty());
    if request == Conditions::default() {
        return Err(problem!("request_invalid-unfiltered").into());
    }
    let filter = request.filter(&caller)?;
    if dry_run {
        return Ok(Json(caller.runtime.count(filter.or_dead()).await?.into()));
    }
    let Discarded { count, marked, collected_again, .. } =
        caller.runtime.discarding().mark(mark).matching(filter).await?;
    let [marked, collected_again] = [marked, collected_again].map(NonZero::new);
    Ok(Json(MessageCount { marked, collected_again, ..count.into() }))
}
