//! What an agent's settings come to on one machine. A confined one gets no credential, and no path of the host's.

use std::{io, net::SocketAddr};

use super::Profile;
use crate::{
    machine::{Mount, Workspace, listener::Listening},
    protocol::{Failure, FailureCode, settings::Settings},
};

/// Where it listens. Dropping it closes it.
pub(crate) type Relay = Option<(SocketAddr, Listening)>;

impl Profile {
    /// For a process that calls no model.
    pub(super) fn settings_without_key(&self, workspace: &Workspace) -> Settings {
        let (mut settings, credentials) =
            (self.settings_on(workspace), self.harness.credentials(&self.settings));
        settings.env.retain(|name, _| !credentials.contains(&name.as_str()));
        if let Some((url_env, _)) = self.harness.model_url(&self.settings).filter(|_| workspace.is_confined) {
            settings.env.remove(url_env);
        }
        settings
    }

    pub(crate) async fn settings_with_relay(
        &self,
        workspace: &Workspace,
    ) -> Result<(Settings, Relay), Failure> {
        let (mut settings, credentials) =
            (self.settings_on(workspace), self.harness.credentials(&self.settings));
        let Some((url_env, url)) = self.harness.model_url(&self.settings).filter(|_| workspace.is_confined)
        else {
            return Ok((settings, None));
        };
        if !credentials.iter().any(|name| settings.env.contains_key(*name)) {
            let error = format!("a sandbox cannot use a login; set {}", credentials.join(" or "));
            return Err(Failure::permanent(FailureCode::Auth, error));
        }
        let unopened =
            |error| Failure::permanent(FailureCode::StartFailed, format!("cannot open the relay: {error}"));
        let (address, relay) =
            open_relay(&mut settings, url_env, url, &credentials).await.map_err(unopened)?;
        // An ACP harness would put this one back.
        settings.model_api.iter_mut().for_each(|api| api.url = None);
        Ok((settings, Some((address, relay))))
    }

    fn settings_on(&self, workspace: &Workspace) -> Settings {
        let mut settings = self.settings.clone();
        if workspace.is_confined {
            let url_env = self.harness.model_url(&self.settings).map(|(name, _)| name);
            let of_host = self.harness.host_variables(&self.settings);
            settings
                .env
                .retain(|name, _| Some(name.as_str()) == url_env || !of_host.contains(&name.as_str()));
            settings.env.insert("HOME".into(), workspace.machine.path(Mount::Home).into());
        }
        settings.env.extend(workspace.variables());
        settings
    }
}

#[cfg(feature = "sandbox")]
async fn open_relay(
    settings: &mut Settings,
    url_env: &str,
    url: &str,
    credentials: &[&str],
) -> io::Result<(SocketAddr, Listening)> {
    if let Some(stated) = settings.model_api.as_ref().and_then(|api| api.url.as_ref()) {
        settings.env.insert(url_env.into(), stated.into());
    }
    crate::machine::relay::open(&mut settings.env, url_env, url, credentials).await
}

#[cfg(not(feature = "sandbox"))]
async fn open_relay(_: &mut Settings, _: &str, _: &str, _: &[&str]) -> io::Result<(SocketAddr, Listening)> {
    Err(io::Error::other("a confined machine needs the crate's feature `sandbox`"))
}
