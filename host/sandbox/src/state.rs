//! The interface `state`. A call's changes stay here until its next commit.

use std::collections::HashMap;
use std::sync::Arc;

use eclusa_core::keyed_state::{Pair, StateChange, StateQuery};
use eclusa_core::{Result, problem};
use futures_util::future::BoxFuture;
use wasmtime::component::Resource;

use crate::call::Call;
use crate::failure_cause::Interruption;
use crate::run::{Event, Run};
use crate::wit;

const KEY_BYTES: usize = 256;
const VALUE_BYTES: usize = 4 << 20;

/// The most keys in one request. The host holds all their values at once.
const MAX_KEYS: usize = 32;

/// The host's approximate overhead in bytes for each change.
const CHANGE_COST: usize = 96;

/// Reads a transformer's state as it was before the call.
pub type StateReader =
    Arc<dyn Fn(StateQuery) -> BoxFuture<'static, Result<Vec<Pair>>> + Send + Sync>;

pub(crate) struct StepState {
    pub(crate) before: StateReader,
    pub(crate) change: StateChange,
}

impl Call {
    fn run(&mut self) -> wasmtime::Result<&mut Run> {
        let run = self.run.ok_or_else(|| problem!("plugin_denied-state"))?;
        Ok(self.table.get_mut(&Resource::new_borrow(run))?)
    }

    async fn read_state(&mut self, query: StateQuery) -> wasmtime::Result<Vec<Pair>> {
        if let Some(StepState { before, change }) = &self.step_state {
            let _waiting = self.meter.waits.begin();
            return Ok(change.read(query, &**before).await.map_err(Interruption::LookupFailed)?);
        }
        let run = &*self.run()?;
        run.state.read(query, |query| run.request(|reply| Event::State { query, reply })).await
    }

    /// The changes of the call, to which another is about to be added.
    fn state_change(&mut self) -> wasmtime::Result<&mut StateChange> {
        if self.step_state.is_none() {
            let run = self.run()?;
            run.is_uncommitted = true;
            return Ok(&mut run.state);
        }
        let state = self.step_state.as_mut().ok_or_else(|| problem!("plugin_denied-state"))?;
        Ok(&mut state.change)
    }
}

impl wit::state::Host for Call {
    async fn get(&mut self, keys: Vec<Vec<u8>>) -> wasmtime::Result<Vec<Option<Vec<u8>>>> {
        keys.iter().try_for_each(|key| expect_within(key, KEY_BYTES))?;
        let mut values = Vec::new();
        let mut bytes = 0;
        for keys in keys.chunks(MAX_KEYS) {
            let found = self.read_state(StateQuery::Get(keys.into())).await?;
            let found = HashMap::<_, _>::from_iter(found);
            let chunk = Vec::from_iter(keys.iter().map(|key| found.get(key).cloned()));
            let size = chunk.iter().flatten().map(Vec::len).sum();
            self.meter.hold(size).await?;
            bytes += size;
            values.extend(chunk);
        }
        self.meter.release(bytes);
        Ok(values)
    }

    async fn scan(&mut self, first: Vec<u8>, most: u32) -> wasmtime::Result<Vec<Pair>> {
        // The key that follows a key of maximum length is one byte longer.
        expect_within(&first, KEY_BYTES + 1)?;
        let most = (most as usize).clamp(1, MAX_KEYS);
        self.read_state(StateQuery::Scan { first, most }).await
    }

    async fn put(&mut self, key: Vec<u8>, value: Option<Vec<u8>>) -> wasmtime::Result<()> {
        expect_within(&key, KEY_BYTES)?;
        value.iter().try_for_each(|value| expect_within(value, VALUE_BYTES))?;
        let fixed = CHANGE_COST + key.len();
        let cost = |value: &Option<Vec<u8>>| fixed + value.as_ref().map_or(0, Vec::len);
        let added = cost(&value);
        self.meter.hold(added).await?;
        let freed = self.state_change()?.writes.insert(key, value).as_ref().map_or(0, cost);
        if self.run.is_some() {
            let run = self.run()?;
            run.held_bytes = run.held_bytes + added - freed;
        }
        self.meter.release(freed);
        Ok(())
    }

    async fn clear(&mut self) -> wasmtime::Result<()> {
        *self.state_change()? = StateChange { clears: true, ..StateChange::default() };
        Ok(())
    }
}

fn expect_within(bytes: &[u8], limit: usize) -> Result<()> {
    if bytes.len() <= limit {
        Ok(())
    } else {
        Err(problem!("limit_exceeded-state_entry", bytes = limit))
    }
}
