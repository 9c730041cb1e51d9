//! What every agent must do, whatever its harness.
//!
//! [`conformance_suite!`](crate::conformance_suite) makes a test of each check. It needs Linux, Tokio's `macros`, and
//! an agent that is a process. Each check starts a [`MockModel`](super::MockModel) and points the agent at it, with
//! a throwaway home directory and nothing of the environment but `PATH`.
//!
//! ```
//! mod my_agent {
//!     steerage::conformance_suite!(steerage::Agent::acp(["opencode", "acp"]));
//! }
//! ```

#[doc(hidden)]
pub mod checks;
pub mod machine;
mod rig;

/// Makes a test of each [conformance](crate::testing::conformance) check, for this [`Agent`](crate::Agent).
#[macro_export]
macro_rules! conformance_suite {
    ($agent:expr) => {
        $crate::conformance_suite!(
            $agent,
            a_reply_streams_and_completes,
            it_remembers_across_turns_and_restarts,
            queued_messages_run_in_order,
            a_steer_during_a_call_joins_the_turn,
            a_steer_during_the_final_text_joins_the_turn,
            a_steer_that_races_the_end_gets_its_own_answer_or_misses,
            an_interrupt_keeps_the_text_and_the_conversation,
            an_interrupt_during_start_up_costs_the_next_message_nothing,
            a_steer_that_an_interrupt_overtakes_runs_next,
            a_host_tool_is_called_once_and_logged_once,
            a_shell_command_asks_by_default,
            a_denied_call_does_not_run_and_the_turn_goes_on,
            a_turn_parks_for_approval_and_goes_on,
            a_stalled_turn_fails_and_the_queue_moves_on,
            a_turn_outlives_its_agent,
            a_turn_outlives_a_killed_host,
            no_process_is_left
        );
    };
    ($agent:expr, $($check:ident),+) => {$(
        #[tokio::test]
        async fn $check() {
            $crate::testing::conformance::checks::$check($agent).await;
        }
    )+};
}
