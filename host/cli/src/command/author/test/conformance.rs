//! Checks that every plugin must pass. Each check returns its first failure.

use eclusa::{Rehearsal, Role};
use serde_json::{Value, json};

use super::{Check, TestPlugin};

/// The most settings to test with unusual values. Each setting takes four calls.
const MAX_KEYS: usize = 30;

impl TestPlugin<'_> {
    /// `cases` come from the author, so the plugin should accept their settings.
    pub(super) async fn conform(
        &self,
        role: Role,
        schema: &Value,
        cases: Vec<&Rehearsal>,
    ) -> Vec<Check> {
        let bare: Rehearsal =
            serde_json::from_value(json!({ "role": role })).expect("a role is all that it needs");
        let cases = if cases.is_empty() { vec![&bare] } else { cases };
        let check = |rule, failure| Check::new(format!("{}: {rule}", role.as_str()), failure);

        let settings = self.crash(&bare).await.or(self.odd_settings(schema, &cases).await);
        let input = self.odd_input(role, &cases).await;
        let mut checks = vec![
            check("odd settings are refused or accepted, without a crash", settings),
            check("odd or no input gives an answer, without a crash", input),
        ];
        if role != Role::Collector {
            let alone = self.batch_dependence(&cases).await;
            checks.push(check("a message gives the same when it is sent again alone", alone));
        }
        checks
    }

    async fn odd_settings(&self, schema: &Value, cases: &[&Rehearsal]) -> Option<String> {
        let described = schema["properties"].as_object().into_iter().flatten();
        let used = cases.iter().flat_map(|case| &case.settings);
        for (key, _) in described.chain(used).take(MAX_KEYS) {
            for value in [json!(null), json!(-1), json!("?"), json!([{}])] {
                let mut odd = with_input(cases[0], Vec::new());
                odd.settings.insert(key.clone(), value.clone());
                if let Some(crash) = self.crash(&odd).await {
                    return Some(format!("with {key} = {value}: {crash}"));
                }
            }
        }
        None
    }

    async fn odd_input(&self, role: Role, cases: &[&Rehearsal]) -> Option<String> {
        let payloads = match role {
            Role::Collector => json!([{ "_id": 1 }]),
            _ => json!([null, 0, "ação\n", [], [null], {}, { "": { "$date": [] } }]),
        };
        let alone = payloads.as_array()?.chunks(1);
        for input in alone.chain([&[][..]]) {
            for case in cases {
                if let Some(crash) = self.crash(&with_input(case, input.into())).await {
                    return Some(format!("with the input {}: {crash}", json!(input)));
                }
            }
        }
        None
    }

    async fn batch_dependence(&self, cases: &[&Rehearsal]) -> Option<String> {
        for case in cases {
            let mut singly = (*case).clone();
            singly.one_at_a_time = true;
            if self.rehearse(case).await != self.rehearse(&singly).await {
                return Some(format!("with the input {}", json!(case.input)));
            }
        }
        None
    }

    /// Describes the trap, if the call trapped. A problem that the guest returns is not a crash.
    async fn crash(&self, rehearsal: &Rehearsal) -> Option<String> {
        let problem = self.rehearse(rehearsal).await.err()?;
        problem.details().contains_key("trapped").then(|| self.explain(&problem))
    }
}

fn with_input(case: &Rehearsal, input: Vec<Value>) -> Rehearsal {
    let mut changed = case.clone();
    changed.input = input;
    changed
}
