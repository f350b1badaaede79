//! A small CMS that embeds Eclusa. It stores three orders, takes them back from a scheduled
//! collector that marks each as sent, and acknowledges them.
//!
//! `cargo run -p cms -- mongodb://127.0.0.1:27017 DATABASE DATA_FOLDER`

use std::error::Error;
use std::time::Duration;

use eclusa::{Configuration, Payloads, Runtime};
use serde_json::json;

const TIMEOUT: Duration = Duration::from_secs(30);

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let [_, uri, database, folder] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("give a URI, a database and a data folder".into());
    };
    let runtime = Runtime::open(folder).await?;
    let configuration = json!({
        "connections": { "erp": { "uri": uri, "database": database } },
        "applications": { "orders": {
            "connection": "erp",
            "keep_alive": "30s",
            "deliveries": { "store": { "collection": "orders" } },
            "collectors": { "unsent": {
                "collection": "orders",
                "every": "1s",
                "filter": { "sent": { "$ne": true } },
                "projection": { "_id": 0 },
                "post_collect": { "$set": { "sent": true } },
            } },
        } },
    });
    runtime.apply(&Configuration::parse(&configuration.to_string())?).await?;

    // The schedules and the outbox run for as long as the product's own work does.
    let mut outcome = Ok(());
    runtime.serve(async { outcome = exchange(&runtime).await }).await;
    runtime.close().await;
    outcome
}

async fn exchange(runtime: &Runtime) -> Result<(), Box<dyn Error>> {
    let orders = Payloads::JsonLines(r#"{"order": 1} {"order": 2} {"order": 3}"#);
    let ids = runtime.send("orders/store", orders, None).await?;
    for receipt in runtime.receipts("orders/store", &ids, TIMEOUT).await? {
        println!("stored: {}", json!(receipt.ok_or("the database is not taking messages")?));
    }

    let mut taken = 0;
    while taken < ids.len() {
        let messages = runtime.receive("orders/unsent", 100, TIMEOUT, None).await?;
        if messages.is_empty() {
            return Err(json!(runtime.status("orders").await?).to_string().into());
        }
        for message in messages {
            println!("collected: {}", message.payload);
            // Only once it is safe here. Until then it would come again.
            taken += runtime.acknowledge("orders/unsent", &[message.id]).await? as usize;
        }
    }
    Ok(())
}
