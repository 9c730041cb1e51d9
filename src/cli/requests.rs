//! Puts approvals and questions to the person at the terminal, one at a time.

use std::{
    collections::{HashSet, VecDeque},
    io::{self, IsTerminal},
};

use steerage::{Approval, Decision, Event, EventKind, Inquiry, MessageId, Question, RequestId};

use crate::{
    error::CliError,
    host::Host,
    terminal::{BOLD, Lines, NOTICE},
    view::View,
};

pub(crate) struct Requests<'a> {
    host: &'a Host,
    /// Those that have no outcome yet.
    own_messages: HashSet<MessageId>,
    is_own_turn: bool,
    has_terminal: bool,
    /// The first is the one on the screen.
    pending: VecDeque<Request>,
}

enum Request {
    Approval(Approval),
    /// With the answers to its first parts.
    Question(Question, Vec<String>),
}

impl Request {
    fn all((approvals, questions): (Vec<Approval>, Vec<Question>)) -> impl Iterator<Item = Self> {
        let questions = questions.into_iter().map(|question| Self::Question(question, Vec::new()));
        approvals.into_iter().map(Self::Approval).chain(questions)
    }

    fn id(&self) -> &RequestId {
        match self {
            Self::Approval(Approval { id, .. }) | Self::Question(Question { id, .. }, _) => id,
        }
    }
}

impl<'a> Requests<'a> {
    /// Begins with what an earlier run left unanswered.
    pub(crate) async fn of(host: &'a Host, may_read_stdin: bool) -> Result<Self, CliError> {
        // Nobody could see what they were asked if stderr went elsewhere.
        let has_terminal = may_read_stdin && io::stdin().is_terminal() && io::stderr().is_terminal();
        let pending = Request::all(host.pending().await?).collect();
        Ok(Self { host, has_terminal, pending, own_messages: HashSet::new(), is_own_turn: false })
    }

    /// Notes a message that was sent from here.
    pub(crate) fn own(&mut self, message: &MessageId) {
        self.own_messages.insert(message.clone());
    }

    pub(crate) fn is_asking(&self) -> bool {
        !self.pending.is_empty()
    }

    pub(crate) async fn observe(
        &mut self,
        event: &Event,
        view: &mut View,
        lines: &mut Lines,
    ) -> Result<(), CliError> {
        let shown = self.pending.front().map(|request| request.id().clone());
        match &event.kind {
            EventKind::ApprovalRequested { approvals, .. } => {
                approvals.iter().for_each(|approval| self.add(Request::Approval(approval.clone())));
            }
            EventKind::QuestionAsked { request, .. } => {
                self.add(Request::Question(request.clone(), Vec::new()))
            }
            EventKind::RequestSettled { request_id, .. } => self.pending.retain(|it| it.id() != request_id),
            EventKind::TurnStarted { message_ids, .. } => {
                self.is_own_turn = message_ids.iter().any(|id| self.own_messages.contains(id));
            }
            other => other.settles().iter().for_each(|id| _ = self.own_messages.remove(id)),
        }
        if self.pending.front().map(Request::id) == shown.as_ref() {
            Ok(())
        } else {
            self.ask(view, lines).await
        }
    }

    /// Takes up what the session's descendants ask, which its own events do not show.
    pub(crate) async fn look_below(&mut self, view: &mut View, lines: &mut Lines) -> Result<(), CliError> {
        if self.is_asking() {
            return Ok(());
        }
        self.pending.extend(Request::all(self.host.pending_below().await?).take(1));
        self.ask(view, lines).await
    }

    /// Takes a line as the answer, if it is one, and says whether it was.
    pub(crate) async fn answer(&mut self, line: &str, view: &mut View) -> Result<bool, CliError> {
        view.took_input();
        let line = line.trim();
        let (word, rest) = line.split_once(':').unwrap_or((line, ""));
        let decision = match (self.pending.front_mut(), word.to_lowercase().as_str(), rest.trim()) {
            (Some(Request::Approval(_)), "y" | "yes", "") => Decision::allow(),
            (Some(Request::Approval(_)), "n" | "no", "") => Decision::deny(),
            (Some(Request::Approval(_)), "n" | "no", reason) => Decision::deny().reason(reason),
            (Some(Request::Question(question, answers)), ..) if !line.is_empty() => {
                answers.push(labels(line, &question.questions[answers.len()]).unwrap_or_else(|| line.into()));
                if answers.len() < question.questions.len() {
                    return Ok(true);
                }
                Decision::answer(answers.clone())
            }
            _ => return Ok(false),
        };
        self.decide(decision.by("terminal")).await.map(|()| true)
    }

    pub(crate) async fn lose_terminal(&mut self, view: &mut View, lines: &mut Lines) -> Result<(), CliError> {
        self.has_terminal = false;
        self.ask(view, lines).await
    }

    /// Shows the first request, or with no terminal denies them all.
    pub(crate) async fn ask(&mut self, view: &mut View, lines: &mut Lines) -> Result<(), CliError> {
        while let Some(request) = self.pending.front().filter(|_| !self.has_terminal) {
            // In a server, what another client's turn asks is for others to answer.
            if self.host.is_shared() && !self.is_own_turn {
                view.line(NOTICE, &format!("‖ an earlier turn waits for an answer to {}", request.id()));
                self.pending.pop_front();
                continue;
            }
            let refusal = match request {
                Request::Approval(it) => {
                    format!("denied {}: there is no terminal to ask at; see `allow`", it.name)
                }
                Request::Question(..) => "declined a question: there is no terminal to ask at".into(),
            };
            view.line(NOTICE, &refusal);
            self.decide(Decision::deny().reason("it needs a person, and nobody is there")).await?;
        }
        let Some(request) = self.pending.front() else { return Ok(()) };
        // What was typed before the request was shown is no answer to it.
        lines.discard_typed();
        match request {
            Request::Approval(Approval { name, input, .. }) => {
                view.line(NOTICE, &format!("The agent asks to use {name} with {input:#}"));
                view.prompt(BOLD, "Allow it? [y, n, or n: REASON] ");
            }
            Request::Question(question, answers) => {
                let part = &question.questions[answers.len()];
                view.line(NOTICE, &part.question);
                for (number, option) in (1..).zip(&part.options) {
                    view.line(NOTICE, &format!("  {number}. {}: {}", option.label, option.description));
                }
                view.prompt(
                    BOLD,
                    if part.multi_select { "Your answers, with commas: " } else { "Your answer: " },
                );
            }
        }
        Ok(())
    }

    fn add(&mut self, request: Request) {
        if self.pending.iter().all(|known| known.id() != request.id()) {
            self.pending.push_back(request);
        }
    }

    async fn decide(&mut self, decision: Decision) -> Result<(), CliError> {
        let Some(request) = self.pending.pop_front() else { return Ok(()) };
        match self.host.decide(request.id(), matches!(request, Request::Question(..)), decision).await {
            Err(error) if error.code() == Some("request_settled") => Ok(()),
            decided => decided,
        }
    }
}

/// The options that the line names, if it holds only their numbers.
fn labels(line: &str, part: &Inquiry) -> Option<String> {
    let label =
        |number: &str| Some(&*part.options.get(number.trim().parse::<usize>().ok()?.checked_sub(1)?)?.label);
    Some(line.split(',').map(label).collect::<Option<Vec<_>>>()?.join(", "))
}
