//! `steerage init`: a config to begin with.

use std::{
    fs::File,
    io::{ErrorKind, Write},
    path::Path,
};

use crate::{
    config::DEFAULT_FILE,
    error::{CliError, Exit},
    terminal::{plain, print},
};

pub(crate) fn write(named: Option<&Path>) -> Exit {
    let path = named.unwrap_or(Path::new(DEFAULT_FILE));
    let written = File::create_new(path).and_then(|mut file| file.write_all(include_bytes!("init.toml")));
    written.map_err(|error| CliError::Config {
        place: path.display().to_string(),
        problem: match error.kind() {
            ErrorKind::AlreadyExists => "it exists already, and is left as it is".into(),
            _ => format!("cannot write it: {error}"),
        },
    })?;
    print(&plain(&format!(
        "wrote {}; check it with `steerage doctor`, then run `steerage serve`",
        path.display()
    )))?;
    Ok(0)
}
