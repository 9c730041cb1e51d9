//! `steerage doctor`: what is wrong with the set-up, and how to mend it.

use std::{path::Path, time::Duration};

use reqwest::Url;
use serde_json::{Value, json};
use steerage::{Finding, Health, server::Token};
use tokio::{net::TcpStream, time::timeout};

use crate::{
    address,
    client::Client,
    config::Config,
    error::{CliError, Exit, UNANSWERED},
    terminal::{print, print_table},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) async fn examine(config: Option<&Path>, args: &Args) -> Exit {
    let broken = |error: CliError| vec![Finding::new("config", Health::Broken, error.to_string())];
    let findings = findings(config).await.unwrap_or_else(broken);
    if args.json {
        print(&json!({"findings": findings}).to_string())?;
    } else {
        let word = |health| json!(health).as_str().unwrap_or_default().to_owned();
        print_table(findings.iter().map(|it| [word(it.health), it.subject.clone(), it.text.clone()]))?;
    }
    Ok(if findings.iter().any(|finding| finding.health == Health::Broken) { UNANSWERED } else { 0 })
}

async fn findings(path: Option<&Path>) -> Result<Vec<Finding>, CliError> {
    let config = Config::load(path)?;
    // No call is made, so any token will do, and none is stored.
    let builder = config.builder(Some(&Token::new("unused")?))?;
    let mut findings = vec![Finding::new("config", Health::Ok, config.origin())];
    findings.extend(builder.diagnose().await.map_err(|error| config.explain(error))?);
    findings.extend(config.warnings());
    for (name, url) in config.tool_urls() {
        let (health, text) = reach(&url).await;
        findings.push(Finding::new(format!("tool {name}"), health, text));
    }
    let (health, text) = server(&config).await?;
    findings.push(Finding::new("server", health, text));
    Ok(findings)
}

/// It only connects, since a request could have an effect.
async fn reach(url: &Url) -> (Health, String) {
    let place =
        format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default());
    match timeout(CONNECT_TIMEOUT, TcpStream::connect(&place))
        .await
        .unwrap_or_else(|elapsed| Err(elapsed.into()))
    {
        Ok(_) => (Health::Ok, format!("{place} takes connections")),
        Err(error) => {
            (Health::Warning, format!("cannot connect to {place}: {error}; start it, or mend `url`"))
        }
    }
}

async fn server(config: &Config) -> Result<(Health, String), CliError> {
    let data_dir = config.data_dir()?;
    let Some(url) = address::find(&data_dir) else {
        let listen = config.listen();
        return Ok(match std::net::TcpListener::bind(listen) {
            Ok(_) => (Health::Ok, format!("none is running, and `steerage serve` can listen on {listen}")),
            Err(error) => (Health::Warning, CliError::Listen(listen, error).to_string()),
        });
    };
    let asked =
        async { Client::of_owner(data_dir)?.get::<Value>(&["sessions"], &vec![("limit", "1".into())]).await };
    Ok(match asked.await {
        Ok(_) => (Health::Ok, format!("{url} answers, and takes the token")),
        Err(error) => (Health::Broken, format!("{url}: {error}")),
    })
}
