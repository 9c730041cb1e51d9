//! What turns wait for: approvals, answers and the results of deferred calls.

use axum::{Extension, Json, extract::State};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Access, Limit, Route};
use crate::{
    Approval, Decision, Pending, Question, RequestId,
    server::{
        App,
        extract::{Body, Id, Query},
        problem::{Problem, Result},
        reply::{Effect, effect},
        token::Claim,
        url_tool::CallAnswer,
    },
};

pub(super) fn routes() -> Vec<Route> {
    let settled = "It is no longer pending; the first answer wins";
    vec![
        Route::new(
            "GET /v1/approvals",
            "listApprovals",
            "Lists the calls that wait for approval, oldest first",
            approvals,
        ),
        Route::new("POST /v1/approvals/{id}", "decideApproval", "Allows or denies a call", decide)
            .refuses(409, settled),
        Route::new(
            "GET /v1/questions",
            "listQuestions",
            "Lists the questions that wait, oldest first",
            questions,
        ),
        Route::new("POST /v1/questions/{id}", "answerQuestion", "Answers or declines a question", answer)
            .refuses(409, settled),
        Route::new(
            "POST /v1/calls/{callId}/result",
            "completeCall",
            "Gives the result of a call that got a 202",
            complete,
        )
        .admits(Access::Caller)
        .refuses(409, "The call waits for no result"),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Filter {
    /// Only those of this session.
    session: Option<String>,
    /// The `next` of the page before.
    after: Option<String>,
    /// The most to give.
    #[serde(default)]
    limit: Limit,
}

impl Filter {
    async fn page<T: 'static>(
        self,
        all: Pending<T>,
        id: fn(&T) -> RequestId,
    ) -> Result<(Vec<T>, Option<RequestId>)> {
        let listing = self.session.into_iter().fold(all, Pending::session);
        let mut found =
            self.after.into_iter().fold(listing, Pending::after).limit(self.limit.get() + 1).await?;
        let next = self.limit.cut(&mut found, id);
        Ok((found, next))
    }
}

#[derive(Serialize, JsonSchema)]
struct ApprovalPage {
    approvals: Vec<Approval>,
    /// Pass it as `after` for more. It is null on the last page.
    next: Option<RequestId>,
}

async fn approvals(State(app): State<App>, Query(filter): Query<Filter>) -> Result<Json<ApprovalPage>> {
    let (approvals, next) = filter.page(app.runtime.approvals(), |approval| approval.id.clone()).await?;
    Ok(Json(ApprovalPage { approvals, next }))
}

#[derive(Serialize, JsonSchema)]
struct QuestionPage {
    questions: Vec<Question>,
    /// Pass it as `after` for more. It is null on the last page.
    next: Option<RequestId>,
}

async fn questions(State(app): State<App>, Query(filter): Query<Filter>) -> Result<Json<QuestionPage>> {
    let (questions, next) = filter.page(app.runtime.questions(), |question| question.id.clone()).await?;
    Ok(Json(QuestionPage { questions, next }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Verdict {
    /// Whether the call may run.
    allow: bool,
    /// Who decided, for the log.
    by: Option<String>,
    /// Why. The agent is told the reason for a denial.
    reason: Option<String>,
}

async fn decide(State(app): State<App>, Id(id): Id, Body(verdict): Body<Verdict>) -> Result<Json<Effect>> {
    let decision = if verdict.allow { Decision::allow() } else { Decision::deny() };
    settle(&app, id, decision, verdict.by, verdict.reason).await
}

/// Give `answers`, or else `allow: false` to decline.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Answer {
    /// One text for each part of the question, in order.
    answers: Option<Vec<String>>,
    /// False declines the question.
    allow: Option<bool>,
    /// Who answered, for the log.
    by: Option<String>,
    /// Why it is declined. The agent is told.
    reason: Option<String>,
}

async fn answer(State(app): State<App>, Id(id): Id, Body(answer): Body<Answer>) -> Result<Json<Effect>> {
    let decision = match (answer.answers, answer.allow) {
        (Some(answers), None | Some(true)) => Decision::answer(answers),
        (None, Some(false)) => Decision::deny(),
        _ => {
            return Err(Problem::bad_request(
                "invalid_body",
                "give either `answers`, or `allow: false` to decline",
            ));
        }
    };
    settle(&app, id, decision, answer.by, answer.reason).await
}

async fn settle(
    app: &App,
    id: String,
    decision: Decision,
    by: Option<String>,
    reason: Option<String>,
) -> Result<Json<Effect>> {
    let decision = reason.into_iter().fold(by.into_iter().fold(decision, Decision::by), Decision::reason);
    app.runtime.decide(id, decision).await?;
    effect(true)
}

async fn complete(
    State(app): State<App>,
    Extension(claim): Extension<Claim>,
    Id(id): Id,
    Body(answer): Body<CallAnswer>,
) -> Result<Json<Effect>> {
    let result = answer
        .into_result()
        .ok_or_else(|| Problem::bad_request("invalid_body", "give either `output` or `error`"))?;
    match claim {
        Claim::Complete(session, _) => app.runtime.session(session)?.complete_call(id, result).await?,
        _ => app.runtime.complete_call(id, result).await?,
    }
    effect(true)
}
