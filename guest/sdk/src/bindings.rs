//! The generated bindings, and the macro that exports a plugin through them.
//!
//! Each role has a world of its own here, so that a component exports only the
//! roles that it has.

#![allow(missing_docs, clippy::undocumented_unsafe_blocks, reason = "generated code")]

pub use self::eclusa::connector::mongodb::{Reader, Writer};
pub use self::eclusa::connector::runtime::Run;
pub use self::eclusa::connector::types;
pub use crate::collector::{collect, validate as validate_collector};
pub use crate::delivery::{deliver, validate as validate_delivery};
pub use crate::transformer::{transform, validate as validate_transformer};

pub type Answer<T> = Result<T, types::Problem>;

wit_bindgen::generate!({
    path: "wit",
    inline: "
        package eclusa:sdk;
        world base {
            include eclusa:connector/imports@1.2.0;
            export eclusa:connector/plugin@1.2.0;
        }
    ",
    generate_all,
    pub_export_macro: true,
    export_macro_name: "export_plugin",
});

pub mod collector {
    wit_bindgen::generate!({
        path: "wit",
        inline: "
            package eclusa:sdk-collector;
            world collector-role { export eclusa:connector/collector@1.2.0; }
        ",
        with: {
            "eclusa:connector/types@1.2.0": crate::bindings::eclusa::connector::types,
            "eclusa:connector/mongodb@1.2.0": crate::bindings::eclusa::connector::mongodb,
            "eclusa:connector/runtime@1.2.0": crate::bindings::eclusa::connector::runtime,
            "eclusa:connector/collector@1.2.0": generate,
        },
        pub_export_macro: true,
        export_macro_name: "export_collector",
    });
}

pub mod delivery {
    wit_bindgen::generate!({
        path: "wit",
        inline: "
            package eclusa:sdk-delivery;
            world delivery-role { export eclusa:connector/delivery@1.2.0; }
        ",
        with: {
            "eclusa:connector/types@1.2.0": crate::bindings::eclusa::connector::types,
            "eclusa:connector/mongodb@1.2.0": crate::bindings::eclusa::connector::mongodb,
            "eclusa:connector/delivery@1.2.0": generate,
        },
        pub_export_macro: true,
        export_macro_name: "export_delivery",
    });
}

pub mod transformer {
    wit_bindgen::generate!({
        path: "wit",
        inline: "
            package eclusa:sdk-transformer;
            world transformer-role { export eclusa:connector/transformer@1.2.0; }
        ",
        with: {
            "eclusa:connector/types@1.2.0": crate::bindings::eclusa::connector::types,
            "eclusa:connector/transformer@1.2.0": generate,
        },
        pub_export_macro: true,
        export_macro_name: "export_transformer",
    });
}

/// Exports a plugin: its [`Manifest`](crate::Manifest), then any of `collector = Type`,
/// `delivery = Type` and `transformer = Type`, in that order.
///
/// On other targets than WebAssembly it exports nothing, so the crate still builds for its unit
/// tests.
#[macro_export]
macro_rules! plugin {
    ($manifest:expr $(, collector = $collector:ty)? $(, delivery = $delivery:ty)? $(, transformer = $transformer:ty)? $(,)?) => {
        const _: () = {
            // The caller's types are named in here, so nothing may shadow them.
            use $crate::bindings as __sdk;
            struct __Exports;
            // Where nothing is exported, this keeps the plugin from being dead code.
            const _: fn() -> String = <__Exports as __sdk::exports::eclusa::connector::plugin::Guest>::describe;
            $(const _: fn(&str) -> __sdk::Answer<__sdk::types::Verdict> = __sdk::validate_collector::<$collector>;)?
            $(const _: fn(&str) -> __sdk::Answer<__sdk::types::Verdict> = __sdk::validate_delivery::<$delivery>;)?
            $(const _: fn(&str) -> __sdk::Answer<__sdk::types::Verdict> = __sdk::validate_transformer::<$transformer>;)?

            impl __sdk::exports::eclusa::connector::plugin::Guest for __Exports {
                fn describe() -> String {
                    $crate::Manifest::to_string(&$manifest)
                }
            }
            #[cfg(target_family = "wasm")]
            __sdk::export_plugin!(__Exports with_types_in __sdk);

            $(
                impl __sdk::collector::exports::eclusa::connector::collector::Guest for __Exports {
                    fn validate(job: String) -> __sdk::Answer<__sdk::types::Verdict> {
                        __sdk::validate_collector::<$collector>(&job)
                    }
                    fn collect(job: String, reader: &__sdk::Reader, run: &__sdk::Run) -> __sdk::Answer<()> {
                        __sdk::collect::<$collector>(&job, reader, run)
                    }
                }
                #[cfg(target_family = "wasm")]
                __sdk::collector::export_collector!(__Exports with_types_in __sdk::collector);
            )?

            $(
                impl __sdk::delivery::exports::eclusa::connector::delivery::Guest for __Exports {
                    fn validate(job: String) -> __sdk::Answer<__sdk::types::Verdict> {
                        __sdk::validate_delivery::<$delivery>(&job)
                    }
                    fn deliver(job: String, lines: String, now: i64, writer: &__sdk::Writer) -> __sdk::Answer<()> {
                        __sdk::deliver::<$delivery>(&job, &lines, now, writer)
                    }
                }
                #[cfg(target_family = "wasm")]
                __sdk::delivery::export_delivery!(__Exports with_types_in __sdk::delivery);
            )?

            $(
                impl __sdk::transformer::exports::eclusa::connector::transformer::Guest for __Exports {
                    fn validate(job: String) -> __sdk::Answer<__sdk::types::Verdict> {
                        __sdk::validate_transformer::<$transformer>(&job)
                    }
                    fn transform(job: String, lines: String) -> __sdk::Answer<Vec<__sdk::Answer<String>>> {
                        __sdk::transform::<$transformer>(&job, &lines)
                    }
                }
                #[cfg(target_family = "wasm")]
                __sdk::transformer::export_transformer!(__Exports with_types_in __sdk::transformer);
            )?
        };
    };
}
