//! A mirror's first copy, and its verification.

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::Bench;
use crate::data::{MANY, SMALL};
use crate::measure::figure;
use crate::memory::watch;

pub(crate) async fn mirror() -> Result<()> {
    let bench = Bench::on_replica_set().await;
    for shape in [SMALL, MANY] {
        shape.seed(&bench).await?;
        let jobs = format!(
            "deliveries.copy = {{ collection = 'copy', mode = 'mirror', host.allow_delete = true }}
            [applications.app.collectors.{name}]
            collection = '{name}'
            operation = 'watch'
            copy_existing = true
            format = 'ejson'
            limit = 100000
            deliver_to = 'copy'",
            name = shape.name
        );
        bench.configure(&bench.eclusa, &jobs);
        let mut copying = 0.0;
        for _ in 0..=shape.count / 100_000 {
            copying += watch(
                &bench.eclusa,
                &format!("eclusa collect app/{} > totals 2> warnings", shape.name),
            )?
            .1;
        }
        let (peak, verifying) =
            watch(&bench.eclusa, &format!("eclusa verify app/{} --json > report", shape.name))?;
        let report: Value = serde_json::from_slice(&std::fs::read(bench.eclusa.path("report"))?)?;
        ensure!(report["checked"] == shape.count && report["state"] == "agrees", "{report}");

        let times = format!("{copying:.1} s; {verifying:.1} s");
        let what = format!("A mirror of {} documents: its first copy; `verify`", shape.count);
        figure(&what, times, "No slower than the copy", verifying <= copying);
        figure("Peak memory of `verify`", format!("{peak:.0} MB"), "Under 150 MB", peak < 150.0);
        bench.clear("copy").await?;
        bench.clear(shape.name).await?;
    }
    Ok(())
}
