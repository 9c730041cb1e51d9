//! Accepting connections, within a bound.

use std::time::Duration;

use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::sleep,
};
use tokio_util::task::AbortOnDropHandle;

pub(crate) const MAX_CONNECTIONS: usize = 1_024;

/// Dropping it closes the listener and every connection.
pub(crate) type Listening = AbortOnDropHandle<()>;

pub(crate) fn listen<F>(listener: TcpListener, attend: impl Fn(TcpStream) -> F + Send + 'static) -> Listening
where
    F: Future<Output: Send> + Send + 'static,
{
    AbortOnDropHandle::new(tokio::spawn(async move {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                Some(_) = connections.join_next() => {}
                accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                    Ok((socket, _)) => {
                        let _ = socket.set_nodelay(true);
                        connections.spawn(attend(socket));
                    }
                    Err(_) => sleep(Duration::from_millis(100)).await,
                },
            }
        }
    }))
}
