//! Which of the host's variables an agent gets.

use crate::{
    harness::Harness,
    protocol::{launch::Variables, settings::Settings},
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

pub(crate) fn of_this_process() -> Variables {
    std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value))).collect()
}

pub(crate) fn of_agent(
    settings: &Settings,
    pass_env: &[String],
    harness: &dyn Harness,
    host: &Variables,
) -> Variables {
    let (own, credentials, others) =
        (settings.env.clone(), harness.credentials(settings), harness.host_variables(settings));
    let is_credential = |name: &str| credentials.contains(&name);
    // Or a credential of the host's could win over the one that the agent was given.
    let has_credential = own.keys().any(|name| is_credential(name));
    let is_inherited = |name: &str| {
        INHERITED.contains(&name)
            || name.starts_with("LC_")
            || PROXIES.iter().any(|proxy| proxy.eq_ignore_ascii_case(name))
            || others.contains(&name)
            || is_credential(name) && !has_credential
            || pass_env.iter().any(|passed| passed == name)
    };
    let inherited =
        host.iter().filter(|(name, _)| is_inherited(name)).map(|(name, value)| (name.clone(), value.clone()));
    let mut env = Variables::from_iter(inherited.chain(own));
    env.retain(|name, value| !(is_credential(name) && value.is_empty()));
    if !env.keys().any(|name| is_credential(name)) {
        let stored = harness.stored_key(&env, &|path| std::fs::read(path).ok());
        env.extend(stored.map(|(name, key)| (name.into(), key.into())));
    }
    env
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::harness::Claude;

    fn variables(pairs: &[(&str, &str)]) -> Variables {
        pairs.iter().map(|(name, value)| (name.to_string(), value.into())).collect()
    }

    #[test]
    fn only_listed_variables_are_inherited() {
        let names =
            ["PATH", "LC_ALL", "https_proxy", "ANTHROPIC_API_KEY", "AWS_SECRET", "NODE_OPTIONS", "WANTED"];
        let host = variables(&names.map(|name| (name, "host")));
        let env = |own| {
            Vec::from_iter(
                of_agent(
                    &Settings { env: variables(own), ..Settings::new("claude") },
                    &["WANTED".into()],
                    &Claude,
                    &host,
                )
                .into_keys(),
            )
        };
        assert_eq!(env(&[]), ["ANTHROPIC_API_KEY", "LC_ALL", "PATH", "WANTED", "https_proxy"]);
        assert_eq!(
            env(&[("ANTHROPIC_AUTH_TOKEN", "own")]),
            ["ANTHROPIC_AUTH_TOKEN", "LC_ALL", "PATH", "WANTED", "https_proxy"]
        );
    }
}
