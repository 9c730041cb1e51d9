//! Which of an agent's values are secret.

use super::settings::{McpTransport, Settings};

/// A variable or header with one of these words in its name holds a secret.
const SECRET_WORDS: [&str; 7] = ["KEY", "APIKEY", "TOKEN", "SECRET", "PASSWORD", "AUTHORIZATION", "COOKIE"];

pub(crate) fn secrets(settings: &Settings) -> Vec<String> {
    let mut named =
        Vec::from_iter(settings.env.iter().filter_map(|(name, value)| Some((&**name, value.to_str()?))));
    for server in settings.mcp_servers.values() {
        named.extend(server.values.iter().map(|(name, value)| (&**name, &**value)));
        if let McpTransport::Http(url) = &server.transport {
            named.push(("url", url));
        }
    }
    let key = settings.model_api.as_ref().and_then(|api| settings.env.get(api.key_env.as_ref()?)?.to_str());
    named.extend(key.map(|key| ("key", key)));
    let secret = |(name, value): (&str, &str)| {
        let is_secret =
            name.split(['_', '-']).any(|word| SECRET_WORDS.iter().any(|it| it.eq_ignore_ascii_case(word)));
        let is_secret = is_secret || ["PASSWORD", "TOKEN", "SECRET"].iter().any(|end| name.ends_with(end));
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
    use crate::protocol::McpServer;

    #[test]
    fn secrets_are_known_by_their_names_and_places() {
        let mut settings = Settings::new("claude");
        settings.env =
            [("DB", "postgres://u:a@h/db"), ("PGPASSWORD", "b"), ("GIT_AUTHOR_NAME", "x"), ("MONKEY", "x")]
                .map(|(name, value)| (name.into(), value.into()))
                .into();
        let headers = [("Authorization".into(), "Bearer c".into())];
        settings.mcp_servers.insert("s".into(), McpServer::http("https://u:d@example.com/", headers));
        assert_eq!(secrets(&settings), ["a", "b", "c", "d"]);
    }
}
