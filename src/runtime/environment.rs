//! Which of the host's variables an agent gets, and which values are secret.

use crate::{
    harness::Harness,
    protocol::{
        launch::Variables,
        settings::{McpTransport, Settings},
    },
};

const INHERITED: [&str; 10] = [
    "PATH",
    "HOME",
    "LANG",
    "LANGUAGE",
    "TZ",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
];
/// Programs read these in either case.
const PROXIES: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"];
/// A variable or header with one of these words in its name holds a secret.
const SECRET_WORDS: [&str; 7] = ["KEY", "APIKEY", "TOKEN", "SECRET", "PASSWORD", "AUTHORIZATION", "COOKIE"];

pub(super) fn of_this_process() -> Variables {
    std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value))).collect()
}

pub(super) fn of_agent(
    own: Variables,
    pass_env: &[String],
    harness: &dyn Harness,
    host: &Variables,
) -> Variables {
    let is_credential = |name: &str| harness.credentials().contains(&name);
    // Or a credential of the host's could win over the one that the agent was given.
    let has_credential = own.keys().any(|name| is_credential(name));
    let is_inherited = |name: &str| {
        INHERITED.contains(&name)
            || name.starts_with("LC_")
            || PROXIES.iter().any(|proxy| proxy.eq_ignore_ascii_case(name))
            || harness.host_variables().contains(&name)
            || is_credential(name) && !has_credential
            || pass_env.iter().any(|passed| passed == name)
    };
    let inherited =
        host.iter().filter(|(name, _)| is_inherited(name)).map(|(name, value)| (name.clone(), value.clone()));
    inherited.chain(own).filter(|(name, value)| !(is_credential(name) && value.is_empty())).collect()
}

pub(super) fn secrets(settings: &Settings) -> Vec<String> {
    let mut named =
        Vec::from_iter(settings.env.iter().filter_map(|(name, value)| Some((&**name, value.to_str()?))));
    for server in settings.mcp_servers.values() {
        named.extend(server.values.iter().map(|(name, value)| (&**name, &**value)));
        if let McpTransport::Http(url) = &server.transport {
            named.push(("url", url));
        }
    }
    let secret = |(name, value): (&str, &str)| {
        let is_secret =
            name.split(['_', '-']).any(|word| SECRET_WORDS.iter().any(|it| it.eq_ignore_ascii_case(word)));
        let secret =
            if is_secret { value.strip_prefix("Bearer ").unwrap_or(value) } else { url_password(value)? };
        Some(secret.trim().to_owned())
    };
    named.into_iter().filter_map(secret).collect()
}

fn url_password(url: &str) -> Option<&str> {
    let authority = url.split_once("://")?.1.split('/').next()?;
    Some(authority.rsplit_once('@')?.0.split_once(':')?.1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{harness::Claude, protocol::McpServer};

    fn variables(pairs: &[(&str, &str)]) -> Variables {
        pairs.iter().map(|(name, value)| (name.to_string(), value.into())).collect()
    }

    #[test]
    fn only_listed_variables_are_inherited() {
        let names =
            ["PATH", "LC_ALL", "https_proxy", "ANTHROPIC_API_KEY", "AWS_SECRET", "NODE_OPTIONS", "WANTED"];
        let host = variables(&names.map(|name| (name, "host")));
        let env =
            |own| Vec::from_iter(of_agent(variables(own), &["WANTED".into()], &Claude, &host).into_keys());
        assert_eq!(env(&[]), ["ANTHROPIC_API_KEY", "LC_ALL", "PATH", "WANTED", "https_proxy"]);
        assert_eq!(
            env(&[("ANTHROPIC_AUTH_TOKEN", "own")]),
            ["ANTHROPIC_AUTH_TOKEN", "LC_ALL", "PATH", "WANTED", "https_proxy"]
        );
    }

    #[test]
    fn secrets_are_known_by_their_names_and_places() {
        let mut settings = Settings::new("claude");
        settings.env = variables(&[
            ("DB", "postgres://u:a@h/db"),
            ("GH_TOKEN", "b"),
            ("GIT_AUTHOR_NAME", "x"),
            ("MONKEY", "x"),
        ]);
        let headers = [("Authorization".into(), "Bearer c".into())];
        settings.mcp_servers.insert("s".into(), McpServer::http("https://u:d@example.com/", headers));
        assert_eq!(secrets(&settings), ["a", "b", "c", "d"]);
    }
}
