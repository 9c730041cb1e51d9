//! Random commands, timers, agent faults and crashes, checked against the promises.
//!
//! It is seeded. `PROPTEST_CASES=100000` makes it long, and `SEED=n` makes it different.

mod agent;
mod promises;
mod world;

use proptest::{
    collection::vec,
    prelude::*,
    test_runner::{Config, RngSeed},
};

use self::{agent::Move, world::World};
use crate::protocol::Mode;

#[derive(Debug, Clone)]
enum Action {
    Send(Mode),
    StrictSteer,
    /// These pick by the remainder of their number.
    SendAgain(usize),
    Withdraw(usize),
    Decide(usize, bool),
    Interrupt,
    Cancel,
    SetPaused(bool),
    SetBudget(Option<f64>),
    Reseed,
    SlotWanted(bool),
    /// The pool, the store and the pipes each do what they have to do next, this many times.
    Flow(u8),
    Store,
    AgentReads,
    SessionReads,
    Agent(Move),
    /// Well, or not.
    JobEnds(bool),
    ToolEnds,
    ToolDefers,
    /// For one of the calls that have run, which may or may not want it.
    ResultComes(usize),
    /// To the next deadline or wake-up.
    JumpInTime,
    PassSeconds(u8),
    LoseMachine,
    /// The commit that is under way may or may not land.
    Crash(bool),
    Shutdown,
}

fn action() -> impl Strategy<Value = Action> {
    let moves = prop_oneof![
        4 => Just(Move::Answer),
        2 => Just(Move::Speak),
        6 => (any::<bool>(), prop::sample::select(vec!["tool", "tool", "again"])).prop_map(|(asks, tool)| Move::Call(asks, tool)),
        2 => Just(Move::Absorb),
        1 => prop::sample::select(vec![
            Move::Fail, Move::RateLimit, Move::Unprompted, Move::DropPrompt, Move::Freeze, Move::Die, Move::ForgetTranscript,
        ]),
    ];
    prop_oneof![
            8 => prop::sample::select(vec![Mode::Queue, Mode::Queue, Mode::Steer, Mode::Steer, Mode::Interrupt]).prop_map(Action::Send),
            2 => Just(Action::StrictSteer),
            1 => any::<usize>().prop_map(Action::SendAgain),
            1 => any::<usize>().prop_map(Action::Withdraw),
            4 => (any::<usize>(), prop::bool::weighted(0.8)).prop_map(|(nth, allow)| Action::Decide(nth, allow)),
            2 => prop::sample::select(vec![Action::Interrupt, Action::Interrupt, Action::Cancel, Action::Reseed]),
            2 => prop::bool::weighted(0.3).prop_map(Action::SetPaused),
            1 => prop::option::weighted(0.3, 0.0..8.0).prop_map(Action::SetBudget),
            1 => any::<bool>().prop_map(Action::SlotWanted),
            30 => (1..8_u8).prop_map(Action::Flow),
            9 => prop::sample::select(vec![Action::Store, Action::AgentReads, Action::SessionReads]),
            24 => moves.prop_map(Action::Agent),
            2 => prop::bool::weighted(0.7).prop_map(Action::JobEnds),
            4 => Just(Action::ToolEnds),
    3 => Just(Action::ToolDefers),
    3 => any::<usize>().prop_map(Action::ResultComes),
            3 => Just(Action::JumpInTime),
            2 => any::<u8>().prop_map(Action::PassSeconds),
            3 => prop::sample::select(vec![Action::LoseMachine, Action::Crash(false), Action::Crash(true), Action::Shutdown]),
        ]
}

fn config() -> Config {
    let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    let cases = if std::env::var_os("PROPTEST_CASES").is_some() { Config::default().cases } else { 400 };
    Config { cases, rng_seed: RngSeed::Fixed(seed), failure_persistence: None, ..Config::default() }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn the_promises_hold_whatever_happens(actions in vec(action(), 1..250), has_files in any::<bool>()) {
        let mut world = World::new(has_files);
        actions.into_iter().for_each(|action| world.act(action));
        world.finish();
        promises::check(&world.disk, &world.tool_runs);
    }
}
