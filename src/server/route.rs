//! A route is declared once, and gives both its handler, behind its guard, and its part of the OpenAPI document.

use axum::{
    Router,
    extract::{FromRequestParts, Request, State},
    handler::Handler,
    http::{
        HeaderValue, Method, StatusCode,
        header::{
            ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_MAX_AGE, CACHE_CONTROL,
            X_CONTENT_TYPE_OPTIONS,
        },
    },
    response::{IntoResponse, Response},
    routing::{MethodFilter, MethodRouter, on, options},
};

use super::{
    App,
    access::Access,
    extract::{Empty, Query},
    openapi::{Documented, Operation},
    problem::Problem,
};

pub(super) struct Route {
    pub method: Method,
    pub path: &'static str,
    pub access: Access,
    /// The name that generated clients give it.
    pub name: &'static str,
    pub summary: &'static str,
    /// The refusals that are its own, by status.
    pub refusals: Vec<(u16, &'static str)>,
    pub document: fn(&mut Operation<'_>),
    guarded: Box<dyn FnOnce(MethodFilter, Access) -> MethodRouter<App>>,
}

impl Route {
    /// A route that only the API token opens. `line` is like `GET /v1/tree`.
    pub(super) fn new<H, T, A>(
        line: &'static str,
        name: &'static str,
        summary: &'static str,
        handler: H,
    ) -> Self
    where
        H: Handler<T, App> + Signature<A>,
        T: 'static,
    {
        let (method, path) = line.split_once(' ').expect("a method and a path");
        let guarded = move |filter, access| {
            on(filter, move |State(app): State<App>, request: Request| {
                guard(access, H::READS_QUERY, handler, app, request)
            })
        };
        let (method, access) = (method.parse().expect("a method"), Access::Nobody);
        Self {
            method,
            path,
            access,
            name,
            summary,
            refusals: Vec::new(),
            document: H::document,
            guarded: Box::new(guarded),
        }
    }

    pub(super) fn admits(self, access: Access) -> Self {
        Self { access, ..self }
    }

    pub(super) fn refuses(mut self, status: u16, when: &'static str) -> Self {
        self.refusals.push((status, when));
        self
    }
}

pub(super) fn router(routes: Vec<Route>) -> Router<App> {
    let mut router = Router::new();
    for Route { method, path, access, guarded, .. } in routes {
        router = router.route(path, guarded(method.try_into().expect("a standard method"), access));
        if access == Access::Reader {
            router = router.route(path, options(preflight));
        }
    }
    let refuse = |status, code, detail: &'static str| {
        move |State(app): State<App>, request: Request| {
            guard(
                Access::Nobody,
                true,
                move || async move { Problem::new(status, code, detail) },
                app,
                request,
            )
        }
    };
    let no_route = "there is no such route; see /openapi.json, and percent-encode a `/` in an id as %2F";
    router.fallback(refuse(StatusCode::NOT_FOUND, "no_route", no_route)).method_not_allowed_fallback(refuse(
        StatusCode::METHOD_NOT_ALLOWED,
        "method_not_allowed",
        "this path does not take that method; the header `Allow` lists those that it does",
    ))
}

async fn guard<T>(
    access: Access,
    reads_query: bool,
    handler: impl Handler<T, App>,
    app: App,
    request: Request,
) -> Response {
    let (mut head, body) = request.into_parts();
    let mut admitted = access.admit(&mut head, &app).await;
    if admitted.is_ok() && !reads_query && access != Access::Anybody {
        admitted = Query::<Empty>::from_request_parts(&mut head, &app).await.map(drop);
    }
    let mut response = match admitted {
        Ok(()) => handler.call(Request::from_parts(head, body), app).await,
        Err(problem) => problem.into_response(),
    };
    let headers = response.headers_mut();
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    // No cookie is ever honoured, so another origin gets only what its own token allows.
    headers.extend(
        (access == Access::Reader).then(|| (ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"))),
    );
    response
}

/// A browser asks this, with no token, before it sends one. It names no method, so only reads follow.
async fn preflight() -> impl IntoResponse {
    let headers = [
        (ACCESS_CONTROL_ALLOW_ORIGIN, "*"),
        (ACCESS_CONTROL_ALLOW_HEADERS, "authorization, last-event-id, cache-control"),
        (ACCESS_CONTROL_MAX_AGE, "7200"),
    ];
    (StatusCode::NO_CONTENT, headers)
}

/// A handler whose arguments `A` and whose answer can each document themselves.
pub(super) trait Signature<A> {
    const READS_QUERY: bool;

    fn document(operation: &mut Operation<'_>);
}

macro_rules! signature {
    ($($argument:ident),*) => {
        impl<F, R, $($argument: Documented),*> Signature<($($argument,)*)> for F
        where
            F: FnOnce($($argument),*) -> R,
            R: Future<Output: Documented>,
        {
            const READS_QUERY: bool = false $(|| $argument::READS_QUERY)*;

            fn document(operation: &mut Operation<'_>) {
                $($argument::document(operation);)*
                R::Output::document(operation);
            }
        }
    };
}

signature!();
signature!(A);
signature!(A, B);
signature!(A, B, C);
signature!(A, B, C, D);
