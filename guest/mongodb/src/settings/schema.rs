//! Makes each role's schema from its struct and from `locales/settings.pt-BR.json`, and holds the
//! reference to it. This is a test so that the plugin carries only the result.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs;

use eclusa_sdk::serde_json::{self, Map, Value, json};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use super::{Count, Json};
use crate::{collector, delivery};

/// The keywords that a setting's schema keeps, in their order.
const KEYWORDS: &str =
    "type items contentMediaType enum minimum maximum default title description x-labels x-pt-BR";

impl<const MAX: u64> JsonSchema for Count<MAX> {
    fn schema_name() -> Cow<'static, str> {
        format!("Count{MAX}").into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "integer", "minimum": 1, "maximum": MAX })
    }
}

impl JsonSchema for Json {
    fn schema_name() -> Cow<'static, str> {
        "Json".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["string", "object"], "contentMediaType": "application/json" })
    }
}

/// The schema of each setting, by its key.
fn properties<T: JsonSchema>(role: &str) -> Map<String, Value> {
    let portuguese: Value =
        serde_json::from_str(include_str!("../../locales/settings.pt-BR.json")).unwrap();
    let options = SchemaSettings::default().with(|options| options.inline_subschemas = true);
    let schema = options.into_generator().into_root_schema_for::<T>().to_value();
    let mut properties = schema["properties"].as_object().unwrap().clone();
    for (key, property) in &mut properties {
        *property = for_console(property.take(), &portuguese[role][key]);
        for words in ["title", "description", "x-labels"] {
            let names = |words: &Value| words.as_object().map(|all| all.keys().cloned().collect());
            let [english, portuguese]: [Option<Option<Vec<_>>>; 2] =
                [&*property, &property["x-pt-BR"]].map(|language| language.get(words).map(names));
            assert_eq!(english, portuguese, "the {words} of {key}, in English and in Portuguese");
        }
    }
    properties
}

/// The console takes a flat `enum` with labels, and shows null as a blank field.
fn for_console(mut property: Value, portuguese: &Value) -> Value {
    if let Some(variants) =
        property["anyOf"][0]["oneOf"].as_array().or(property["oneOf"].as_array())
    {
        let label = |variant: &Value| {
            (variant["const"].as_str().unwrap().to_owned(), variant["description"].clone())
        };
        let labels: Map<_, _> = variants.iter().map(label).collect();
        property["enum"] = labels.keys().cloned().collect();
        property["x-labels"] = labels.into();
    }
    if let Some(mut types) = property["type"].as_array().cloned() {
        types.retain(|name| name != "null");
        property["type"] = if types.len() == 1 { types.remove(0) } else { types.into() };
    }
    property["description"] =
        property["description"].as_str().map(|text| text.replace('\n', " ")).into();
    property["x-pt-BR"] = portuguese.clone();
    let keywords = KEYWORDS.split(' ').map(|keyword| (keyword, property[keyword].take()));
    keywords.filter(|(_, value)| !value.is_null()).collect()
}

fn check_schema(role: &str, properties: &Map<String, Value>) {
    let schema =
        json!({ "type": "object", "additionalProperties": false, "properties": properties });
    let (path, text) = (format!("schemas/{role}.json"), format!("{schema:#}\n"));
    if fs::read_to_string(&path).unwrap() != text {
        fs::write(&path, text).unwrap();
        panic!("{path} was stale, and has been written again; commit it");
    }
}

/// The reference must list exactly the plugin's keys, each with its default, choices and maximum.
fn check_reference(first_key: &str, properties: &Map<String, Value>) {
    let page = fs::read_to_string("../../docs/configuration.md").unwrap();
    let first_row = format!("| `{first_key}` |");
    let lines = page.lines().skip_while(|line| !line.starts_with(&first_row));
    let mut rows = BTreeMap::new();
    for row in lines.map_while(|line| line.strip_prefix('|')?.split_once('|')) {
        rows.extend(row.0.split(',').map(|key| (key.trim_matches([' ', '`']), row.1)));
    }
    for (key, property) in properties {
        let row = rows.remove(key.as_str()).unwrap_or_else(|| panic!("{key} has no row"));
        let code = |value: &Value| format!("`{}`", value.to_string().trim_matches('"'));
        let default = property.get("default").map(code).unwrap_or_default();
        assert!(row.trim_start().starts_with(&default), "the default of {key} is {default}");
        let choices = property["enum"].as_array().into_iter().flatten().map(code);
        for fact in choices.chain(property.get("maximum").map(|most| format!("up to {most} "))) {
            assert!(row.replace(',', "").contains(&fact), "the row of {key} lacks {fact}");
        }
    }
    assert!(rows.is_empty(), "these are not settings: {:?}", rows.keys());
}

#[test]
fn the_schema_and_the_reference_of_a_collector_follow_its_settings() {
    let properties = properties::<collector::settings::Settings>("collector");
    check_schema("collector", &properties);
    check_reference("operation", &properties);
}

#[test]
fn the_schema_and_the_reference_of_a_delivery_follow_its_settings() {
    let properties = properties::<delivery::settings::Settings>("delivery");
    check_schema("delivery", &properties);
    check_reference("mode", &properties);
}
