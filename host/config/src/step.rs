//! One plugin's part in a job: as the job's main plugin, as a transformer, as its schema, or to shape
//! its requests.

use eclusa_core::{Problem, Result, Role, problem};
use serde_json::{Map, Value, json};

use crate::job::check_collection;
use crate::table::check_keys;
use crate::{Table, Under, Webhook};

/// The built-in plugins that a short form stands for.
const JQ: &str = "jq";
const JSON_SCHEMA: &str = "json-schema";
const WEBHOOK_REQUEST: &str = "webhook-request";

/// Each step costs a call for every batch.
const MAX_STEPS: usize = 32;

#[derive(Clone, Debug)]
pub struct Step {
    pub role: Role,
    pub plugin: String,
    /// The job's keys that belong to the plugin.
    pub settings: Map<String, Value>,
    /// Where the job has this step, such as `transformer.1`. It is empty for the main step.
    pub key: String,
    /// What its state is kept under: its plugin's name, with a number from that plugin's second step on.
    pub name: String,
    form: Form,
}

/// How the step is written.
#[derive(Clone, Debug)]
enum Form {
    /// Among the host's keys, which are listed to suggest a correction for a misspelt key.
    Main(Vec<&'static str>),
    Table,
    Jq,
    Schema,
    /// As the placeholders of a webhook.
    Request,
}

impl Step {
    pub(crate) fn main(role: Role, plugin: &str, settings: Map<String, Value>) -> Self {
        Self { role, ..Self::new(plugin, settings, Form::Main(Vec::new())) }
    }

    fn new(plugin: &str, settings: Map<String, Value>, form: Form) -> Self {
        let (role, name) = (Role::Transformer, plugin.to_owned());
        Self { role, plugin: name.clone(), settings, key: String::new(), name, form }
    }

    /// Reads the job's remaining keys. Returns the job's collection and the step.
    pub(crate) fn read(
        mut table: Table,
        role: Role,
        default_plugin: &str,
    ) -> Result<(String, Self)> {
        let plugin = table.text("plugin")?.unwrap_or(default_plugin);
        let collection = table.text("collection")?;
        let collection = table.required("collection", collection)?.to_owned();
        check_collection(&collection).under("collection")?;
        let form = Form::Main(table.known().to_vec());
        Ok((collection, Self { role, ..Self::new(plugin, table.rest(), form) }))
    }

    /// Reads the one transformer, or the list of them, at `key`.
    pub(crate) fn transformers(definition: Option<&Value>, key: &str) -> Result<Vec<Self>> {
        // An export writes a structure that holds a null as JSON text.
        let text = definition
            .and_then(Value::as_str)
            .filter(|text| text.trim_start().starts_with(['[', '{']));
        let parsed = text.and_then(|text| serde_json::from_str(text).ok());
        let definitions = match parsed.as_ref().or(definition) {
            None => Vec::new(),
            Some(Value::Array(all)) if all.len() > MAX_STEPS => {
                return Err(problem!("limit_exceeded-steps", count = MAX_STEPS).under(key));
            }
            Some(Value::Array(all)) => {
                all.iter().enumerate().map(|(at, one)| (format!("{key}.{at}"), one)).collect()
            }
            Some(one) => vec![(key.to_owned(), one)],
        };
        let mut steps = Vec::<Self>::new();
        for (key, definition) in definitions {
            let mut step = Self { key: key.clone(), ..Self::transformer(definition).under(&key)? };
            if let earlier @ 1.. = steps.iter().filter(|other| other.plugin == step.plugin).count()
            {
                step.name = format!("{}#{}", step.plugin, earlier + 1);
            }
            steps.push(step);
        }
        Ok(steps)
    }

    /// Reads `{plugin, settings}`, `{jq}`, or a plugin's name alone.
    fn transformer(definition: &Value) -> Result<Self> {
        if let Some(plugin) = definition.as_str() {
            return Ok(Self::new(plugin.trim(), Map::new(), Form::Table));
        }
        let mut table = Table::of(definition)?;
        let plugin = table.text("plugin")?;
        let settings = table.table("settings")?;
        // The program keeps its white space, since its errors name lines and columns.
        // A blank one is kept too, so that its plugin can say what is missing.
        let program = table.get(JQ).or(definition.get(JQ).filter(|_| plugin.is_none()));
        table.finish()?;
        match program {
            Some(_) if plugin.is_some() || settings.is_some() => {
                Err(problem!("config_invalid-jq_alone").under(JQ))
            }
            Some(program) => {
                Ok(Self::new(JQ, Map::from_iter([("program".into(), program.clone())]), Form::Jq))
            }
            None => {
                let plugin = table.required("plugin", plugin)?;
                Ok(Self::new(plugin, settings.cloned().unwrap_or_default(), Form::Table))
            }
        }
    }

    pub(crate) fn schema(schema: &Value) -> Self {
        let settings = Map::from_iter([("schema".into(), schema.clone())]);
        Self { key: "host.schema".into(), ..Self::new(JSON_SCHEMA, settings, Form::Schema) }
    }

    /// The step that gives the values of a webhook's placeholders, if it has any.
    pub(crate) fn request(Webhook { placeholders, batch, .. }: &Webhook) -> Option<Self> {
        placeholders.iter().next()?;
        let settings = Map::from_iter([
            ("url".into(), placeholders.url.iter().cloned().collect()),
            ("headers".into(), placeholders.headers.iter().cloned().collect()),
            ("batch".into(), batch.is_some().into()),
        ]);
        Some(Self { key: "url".into(), ..Self::new(WEBHOOK_REQUEST, settings, Form::Request) })
    }

    /// The value that [`key`](Self::key) would have for this step.
    pub fn definition(&self) -> Value {
        match self.form {
            Form::Main(_) | Form::Request => self.settings.clone().into(),
            Form::Table => json!({ "plugin": self.plugin, "settings": self.settings }),
            Form::Jq => json!({ JQ: self.settings.get("program") }),
            Form::Schema => json!(self.settings.get("schema")),
        }
    }

    /// Makes the field of a problem in this step's settings relative to the job.
    pub fn blame(&self, problem: Problem) -> Problem {
        match (&self.form, problem.field()) {
            (Form::Main(_) | Form::Request, _) => problem,
            (Form::Table, Some(_)) => problem.under("settings").under(&self.key),
            (Form::Table, None) => problem.under(&self.key),
            (Form::Jq, _) => problem.without_field().under(JQ).under(&self.key),
            (Form::Schema, _) => problem.without_field().under(&self.key),
        }
    }

    /// Refuses a key that neither the host nor the plugin's schema knows.
    pub fn check_keys(&self, schema: &Value) -> Result<()> {
        if schema["additionalProperties"] != false {
            return Ok(());
        }
        let host_keys = if let Form::Main(keys) = &self.form { &keys[..] } else { &[] };
        let properties = schema["properties"].as_object().into_iter().flatten();
        let known: Vec<_> =
            properties.map(|(key, _)| key.as_str()).chain(host_keys.iter().copied()).collect();
        check_keys(&self.settings, &known)
    }
}
