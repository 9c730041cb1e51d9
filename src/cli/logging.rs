//! Where logs and spans go.

use std::io::{self, IsTerminal};

use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::{EnvFilter, Layer, fmt, fmt::format::FmtSpan, prelude::*};

use crate::error::CliError;

/// Past this many unwritten lines, more are dropped: a reader of stderr that stalls must not stop the server.
const MAX_UNWRITTEN_LINES: usize = 4_096;

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Format {
    /// Lines for people, with only what went wrong
    Text,
    /// One object a line, also for each turn and tool call as it ends
    Json,
}

/// Dropping it writes out what is left.
#[derive(Default)]
pub(crate) struct Logging {
    #[cfg(feature = "otlp")]
    _exporter: Option<otlp::Exporter>,
    _writer: Option<WorkerGuard>,
}

impl Logging {
    pub(crate) fn for_terminal() -> Self {
        fmt()
            .with_env_filter(filter("steerage=error"))
            .with_ansi(has_colour())
            .with_writer(io::stderr)
            .init();
        Self::default()
    }

    pub(crate) fn for_server(format: Format) -> Result<Self, CliError> {
        let (writer, guard) =
            NonBlockingBuilder::default().buffered_lines_limit(MAX_UNWRITTEN_LINES).finish(io::stderr());
        let lines = fmt::layer().with_writer(writer).with_span_events(FmtSpan::CLOSE);
        let lines = match format {
            Format::Text => lines
                .with_ansi(has_colour())
                .with_filter(filter("steerage=warn,steerage::serve=info"))
                .boxed(),
            Format::Json => lines.json().flatten_event(true).with_filter(filter("steerage=info")).boxed(),
        };
        let subscriber = tracing_subscriber::registry().with(lines);
        #[cfg(feature = "otlp")]
        let exporter = otlp::Exporter::from_env()?;
        #[cfg(feature = "otlp")]
        let subscriber = subscriber.with(exporter.as_ref().map(otlp::Exporter::layer));
        subscriber.init();
        Ok(Self {
            #[cfg(feature = "otlp")]
            _exporter: exporter,
            _writer: Some(guard),
        })
    }
}

fn filter(default: &str) -> EnvFilter {
    EnvFilter::try_from_env("STEERAGE_LOG").unwrap_or_else(|_| EnvFilter::new(default))
}

fn has_colour() -> bool {
    io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none()
}

#[cfg(feature = "otlp")]
mod otlp {
    use std::{env, io};

    use opentelemetry::trace::TracerProvider;
    use opentelemetry_sdk::{Resource, trace::SdkTracerProvider};
    use tracing::Subscriber;
    use tracing_subscriber::{EnvFilter, Layer, registry::LookupSpan};

    use crate::error::CliError;

    const ENDPOINTS: [&str; 2] = ["OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"];

    pub(super) struct Exporter(SdkTracerProvider);

    impl Exporter {
        /// Nothing leaves the machine unless a collector is named.
        pub(super) fn from_env() -> Result<Option<Self>, CliError> {
            if ENDPOINTS.iter().all(|name| env::var_os(name).is_none()) {
                return Ok(None);
            }
            #[expect(
                deprecated,
                reason = "the other provider is a large C library, which would double the build"
            )]
            let _ = rustls::crypto::ring::default_provider().install_default();
            let exporter = opentelemetry_otlp::SpanExporter::builder().with_http().build();
            let exporter = exporter.map_err(io::Error::other).map_err(CliError::io("export spans"))?;
            let name = env::var("OTEL_SERVICE_NAME").unwrap_or_else(|_| "steerage".into());
            let provider = SdkTracerProvider::builder()
                .with_resource(Resource::builder().with_service_name(name).build());
            Ok(Some(Self(provider.with_batch_exporter(exporter).build())))
        }

        pub(super) fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(&self) -> impl Layer<S> + use<S> {
            tracing_opentelemetry::layer()
                .with_tracer(self.0.tracer("steerage"))
                .with_filter(EnvFilter::new("steerage=info"))
        }
    }

    impl Drop for Exporter {
        fn drop(&mut self) {
            let _ = self.0.shutdown();
        }
    }
}
