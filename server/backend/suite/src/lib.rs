//! The tests that every device must pass. A back end stamps them out with [`suite!`].

pub mod company;
pub mod contract;
mod digest;
pub mod drawing;
pub mod encoders;
pub mod families;
pub mod history;
pub mod operations;
pub mod parity;
mod serving;
mod subject;

// The CPU's own tests share these, and must not wait for the engine to compile.
#[path = "../../cpu/tests/cpu/encoder_twin.rs"]
mod encoder_twin;
#[path = "../../cpu/tests/cpu/fixtures.rs"]
pub mod fixtures;
#[path = "../../cpu/tests/cpu/twin.rs"]
mod twin;

pub use subject::{Loaded, Subject, Tolerance, assert_near};

/// Defines each test for the [`Subject`] that the expression makes. Any attributes after it go on each.
#[macro_export]
macro_rules! suite {
    ($subject:expr $(, #[$attribute:meta])*) => {
        $crate::suite!(@each [$(#[$attribute])*] $subject;
            company::a_row_gets_the_same_logits_in_any_company,
            company::adapters_change_only_the_rows_that_take_them,
            company::adapters_reach_the_embedding_and_the_output_matrix,
            contract::a_bad_step_is_refused_and_the_back_end_goes_on,
            contract::a_copied_block_continues_as_its_source_would,
            contract::a_step_can_take_its_input_from_one_that_nobody_has_read,
            contract::exported_keys_and_values_continue_on_another_back_end,
            contract::hidden_states_and_logits_share_a_step,
            contract::only_rows_that_want_an_output_get_one,
            contract::the_top_is_exact_with_ties_by_id_and_nan_first,
            drawing::a_broken_logit_is_noticed_under_any_edit,
            drawing::a_draw_that_does_not_fit_is_refused,
            drawing::random_chains_draw_the_hosts_token_on_both_sides_of_a_near_tie,
            encoders::an_encoder_equals_the_twin_in_any_company,
            encoders::an_encoder_refuses_part_of_a_sequence_and_one_that_is_too_long,
            encoders::two_way_attention_takes_groups_rotations_a_window_and_a_bias,
            families::each_family_matches_transformers,
            history::every_loop_draws_against_the_whole_history,
            operations::attention_equals_the_twin,
            operations::every_type_of_embedding_equals_the_twin,
            operations::every_type_of_product_equals_the_twin,
            operations::experts_equal_the_twin,
            operations::norms_gates_and_sums_equal_the_twin,
            operations::whole_decoders_equal_the_twin,
            parity::a_crowd_goes_ahead_and_gets_the_hosts_tokens_even_from_a_device_that_errs,
            parity::a_top_from_the_device_gives_the_tokens_that_all_logits_give,
        );
    };
    (@each $attributes:tt $subject:expr; $($module:ident::$test:ident,)*) => {
        $($crate::suite!(@one $attributes $subject; $module::$test);)*
    };
    (@one [$($attribute:tt)*] $subject:expr; $module:ident::$test:ident) => {
        #[test]
        $($attribute)*
        fn $test() {
            $crate::$module::$test(&$subject);
        }
    };
}
