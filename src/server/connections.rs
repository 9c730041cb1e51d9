//! Takes connections, cuts off clients that dawdle, and ends the rest in order.

use std::{pin::pin, time::Duration};

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{self, AsyncReadExt},
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_io_timeout::TimeoutWriter;

use super::App;

/// Further clients wait in the kernel's backlog.
const MAX_CONNECTIONS: usize = 20_000;
/// What one connection may hold of a request's head, and of answers that its client has not read.
const BUFFER_BYTES: usize = 64 << 10;
/// How long clients get to read the ends of their answers once the runtime has shut down.
const FAREWELL: Duration = Duration::from_secs(2);
const LINGER: Duration = Duration::from_secs(2);
const MAX_LINGER_BYTES: u64 = 256 << 20;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub(super) async fn serve(listener: TcpListener, router: Router, app: &App) {
    let (mut connections, mut closed) = (JoinSet::new(), pin!(app.runtime.closed()));
    loop {
        tokio::select! {
            () = &mut closed => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((socket, _)) => _ = connections.spawn(attend(socket, router.clone(), app.clone())),
                Err(error) => {
                    tracing::warn!("cannot take a connection: {error}");
                    sleep(ACCEPT_RETRY).await;
                }
            },
        }
    }
    drop(listener);
    let _ = timeout(FAREWELL, async { while connections.join_next().await.is_some() {} }).await;
}

async fn attend(mut socket: TcpStream, router: Router, app: App) {
    // Or a delta could wait for the acknowledgement of the one before.
    let _ = socket.set_nodelay(true);
    let (is_orderly, is_closing) = {
        let mut guarded = pin!(TimeoutWriter::new(&mut socket));
        guarded.as_mut().set_timeout_pinned(Some(app.client_timeout));
        let mut connection = pin!(
            http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(app.client_timeout)
                .max_buf_size(BUFFER_BYTES)
                .serve_connection(TokioIo::new(guarded), TowerToHyperService::new(router))
        );
        tokio::select! {
            ended = connection.as_mut() => (ended.is_ok(), false),
            () = app.runtime.closed() => {
                connection.as_mut().graceful_shutdown();
                (connection.await.is_ok(), true)
            }
        }
    };
    // Closing on a body that is still coming would reset the connection, and the client would not see its refusal.
    if is_orderly && !is_closing {
        let _ = timeout(LINGER, io::copy(&mut socket.take(MAX_LINGER_BYTES), &mut io::sink())).await;
    }
}
