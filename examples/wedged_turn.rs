//! A turn wedges, its supervisor ends it, and the message behind it is answered.
//!
//! `cargo run --example wedged_turn` needs no key.

use std::time::Duration;

use steerage::{
    Agent, Runtime,
    testing::{Script, Step},
};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let script = Script::new().on("first", [Step::Freeze]).on("second", [Step::Recall]);
    let agent =
        Agent::fake(script).stall_timeout(Duration::from_secs(1)).kill_grace(Duration::from_millis(200));
    let data_dir = tempfile::tempdir()?;
    let runtime = Runtime::builder(data_dir.path()).agent("bot", agent).start().await?;

    let session = runtime.session("example")?;
    let (first, second) = (session.send("first").await?, session.send("second").await?);
    println!("{}\n", runtime.tree());
    println!("first: {:?}", first.outcome().await?);
    println!("second, asked what it has been told: {}", second.reply().await?.output);
    Ok(runtime.shutdown().await?)
}
