//! Fluent catalogues: the host's own, and one for each plugin.

use std::sync::{LazyLock, OnceLock};

use eclusa_guard::{CATALOGUE_EN, CATALOGUE_PT_BR};
use fluent_bundle::concurrent::FluentBundle;
use fluent_bundle::{FluentArgs, FluentResource};
use serde_json::{Map, Value};

use super::{Language, Text};

type Bundle = FluentBundle<FluentResource>;

/// A catalogue is parsed when a problem first needs it. Most runs never need it.
pub struct Catalogue {
    sources: [String; Language::ALL.len()],
    bundles: OnceLock<[Bundle; Language::ALL.len()]>,
}

impl Catalogue {
    pub fn new(source: impl FnMut(Language) -> String) -> Self {
        Self { sources: Language::ALL.map(source), bundles: OnceLock::new() }
    }

    pub(crate) fn host() -> &'static Self {
        static HOST: LazyLock<Catalogue> = LazyLock::new(|| {
            Catalogue::new(|language| match language {
                Language::English => [CATALOGUE_EN, include_str!("../../locales/en.ftl")].concat(),
                Language::Portuguese => {
                    [CATALOGUE_PT_BR, include_str!("../../locales/pt-BR.ftl")].concat()
                }
            })
        });
        &HOST
    }

    /// An entry in `language`, or else in English.
    pub(super) fn text(
        &self,
        language: Language,
        entry: &str,
        details: &Map<String, Value>,
    ) -> Option<Text> {
        let choices = [language, Language::English].map(|language| self.bundle(language));
        let (bundle, message) = choices.iter().find_map(|b| Some((b, b.get_message(entry)?)))?;

        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let arguments: FluentArgs =
            details.iter().map(|(name, value)| (name, text(value))).collect();
        // A missing variable is shown as its name, which is better than no message.
        let format = |pattern| {
            bundle.format_pattern(pattern, Some(&arguments), &mut Vec::new()).into_owned()
        };
        let hint = message.get_attribute("hint").map(|hint| format(hint.value()));
        Some(Text { message: format(message.value()?), hint })
    }

    pub(super) fn has(&self, entry: &str) -> bool {
        self.bundle(Language::English).has_message(entry)
    }

    fn bundle(&self, language: Language) -> &Bundle {
        &self.bundles.get_or_init(|| Language::ALL.map(|each| self.parse(each)))[language as usize]
    }

    fn parse(&self, language: Language) -> Bundle {
        let mut bundle = Bundle::new_concurrent(language.tag().parse().into_iter().collect());
        bundle.set_use_isolating(false);
        // A broken entry is skipped, and the other entries still work.
        let resource = FluentResource::try_new(self.sources[language as usize].clone());
        bundle.add_resource_overriding(resource.unwrap_or_else(|(partial, _)| partial));
        bundle
    }
}
