//! Shows readings leave one collection and land in another, through the `eclusa` command.

use anyhow::{Result, ensure};
use bson::{DateTime, Document, doc};
use eclusa_tests::{Eclusa, Server};
use futures_util::TryStreamExt;
use mongodb::Database;

const TAGS: [(&str, f64); 3] = [("TT101", 71.5), ("PT202", 4.25), ("FT303", 118.0)];

#[tokio::main]
async fn main() -> Result<()> {
    let server = Server::start(&[]);
    let eclusa = Eclusa::default();
    let plant = server.client().await.database("plant");
    let start = DateTime::now().timestamp_millis() / 1000 * 1000 - 60_000;
    let configuration = include_str!("../../../examples/plant.toml")
        .replace("mongodb://127.0.0.1:27017", &server.uri());
    eclusa.write("plant.toml", configuration);
    let show = |command: &str| {
        println!("$ eclusa {command}");
        let ended = eclusa.command(&command.split(' ').collect::<Vec<_>>()).status()?;
        ensure!(ended.success(), "eclusa {command} failed");
        Ok(())
    };

    step("A throwaway mongod holds 6 readings of 3 tags. Save examples/plant.toml, and test it.");
    plant.collection("readings").insert_many((0..6).map(|n| reading(start, n))).await?;
    show("apply plant.toml")?;
    show("connection test plant-db")?;

    step("A dry run shows what the collector would hand over, and moves nothing.");
    show("collect plant/readings --dry-run")?;

    step("A real run routes the readings to a delivery, which upserts each tag's state.");
    show("collect plant/readings")?;
    print_state(&plant).await?;

    step("Two more readings arrive. The second run brings only those, and the third none.");
    plant.collection("readings").insert_many((6..8).map(|n| reading(start, n))).await?;
    show("collect plant/readings")?;
    show("collect plant/readings")?;
    print_state(&plant).await?;

    step("A gateway uploads two readings that are six hours old. The next run brings both.");
    let mut late = [0, 1].map(|n| reading(start - 6 * 3_600_000, n));
    late[1].insert("tag", "LT404");
    plant.collection("readings").insert_many(late).await?;
    show("collect plant/readings --dry-run")?;
    show("collect plant/readings")?;
    println!("TT101 keeps its newer reading, and LT404 has no other.");
    print_state(&plant).await?;

    step("Each message has a receipt of what the server did.");
    show("message list")?;
    let newest = eclusa.run(&["message", "list", "--json"]).json();
    show(&format!("message show {}", newest[0]["id"].as_str().unwrap_or_default()))?;

    step(
        "The query, the watermark, the template and the upserts all came from one WebAssembly component.",
    );
    show("plugin list")?;
    if std::env::args().any(|argument| argument == "--serve") {
        serve(&eclusa, &plant).await
    } else {
        Ok(())
    }
}

/// Opens the console, and feeds it readings until Ctrl-C.
async fn serve(eclusa: &Eclusa, plant: &Database) -> Result<()> {
    let mut command = eclusa.command(&["serve"]);
    command.env_remove("ECLUSA_TOKEN");
    let service = eclusa.serve_with(command);
    let token = eclusa.path("data/token");
    let address = format!("http://127.0.0.1:{}", service.port);
    step(&format!(
        "The console is at {address}, and its token in {}. Ctrl-C ends the demo.",
        token.display()
    ));
    // A page in the private folder signs the browser in, so the token is on no command line.
    let signed_in = format!("{address}/#token={}", std::fs::read_to_string(token)?.trim());
    eclusa.write(
        "data/open.html",
        format!(r#"<meta http-equiv="refresh" content="0; url={signed_in}">"#),
    );
    let opener = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
    tokio::process::Command::new(opener).arg(eclusa.path("data/open.html")).spawn().ok();

    let feed = async {
        for tick in 0_usize.. {
            let now = DateTime::now().timestamp_millis();
            let count = 14.0 + 10.0 * (tick as f64 / 25.0).sin();
            let fresh = (0..count as usize).map(|n| reading(now - n as i64 * 1000, n));
            plant.collection("readings").insert_many(fresh).await?;
            tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        }
        Ok(())
    };
    tokio::select! {
        fed = feed => fed,
        interrupted = tokio::signal::ctrl_c() => Ok(interrupted?),
    }
}

fn reading(start: i64, n: usize) -> Document {
    let (tag, value) = TAGS[n % TAGS.len()];
    doc! {
        "tag": tag,
        "value": value + n as f64 / 4.0,
        "at": DateTime::from_millis(start + n as i64 * 1000),
    }
}

fn step(text: &str) {
    println!("\n# {text}");
}

async fn print_state(plant: &Database) -> Result<()> {
    println!("The collection \"state\" now holds:");
    let mut states =
        plant.collection::<Document>("state").find(doc! {}).sort(doc! { "tag": 1 }).await?;
    while let Some(state) = states.try_next().await? {
        let at = state.get_datetime("at")?.try_to_rfc3339_string()?;
        println!("  {}  {:>7.2}  at {at}", state.get_str("tag")?, state.get_f64("value")?);
    }
    Ok(())
}
