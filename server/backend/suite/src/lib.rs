//! The tests that every device must pass. A back end stamps them out with [`suite!`].

pub mod attention;
pub mod company;
pub mod contract;
pub mod conversations;
mod digest;
pub mod drawing;
pub mod encoders;
pub mod experts;
pub mod families;
pub mod history;
pub mod operations;
pub mod parity;
pub mod pictures;
pub mod recurrence;
pub mod rowwise;
mod serving;
pub mod states;
mod subject;
mod tables;
pub mod towers;
pub mod vision_families;
pub mod windows;

// The CPU's own tests share these, and must not wait for the engine to compile.
#[path = "../../cpu/tests/cpu/encoder_twin.rs"]
mod encoder_twin;
#[path = "../../cpu/tests/cpu/fixtures.rs"]
pub mod fixtures;
#[path = "../../cpu/tests/cpu/hybrid.rs"]
pub mod hybrid;
#[path = "../../cpu/tests/cpu/samples.rs"]
pub mod samples;
#[path = "../../cpu/tests/cpu/sequences.rs"]
pub mod sequences;
#[path = "../../cpu/tests/cpu/tower_fixtures.rs"]
pub mod tower_fixtures;
#[path = "../../cpu/tests/cpu/twin/mod.rs"]
mod twin;

pub use subject::{Loaded, Subject, Tolerance, assert_near};

/// Defines each test for the [`Subject`] that the expression makes. Any attributes after it go on each.
#[macro_export]
macro_rules! suite {
    ($subject:expr $(, #[$attribute:meta])*) => {
        $crate::basic_suite!($subject $(, #[$attribute])*);
        $crate::basic_suite!(@each [$(#[$attribute])*] $subject;
            attention::a_latent_equals_the_twin,
            attention::caps_sinks_and_position_scales_equal_the_twin,
            attention::shared_layers_of_several_shapes_equal_the_twin,
            attention::the_widest_heads_equal_the_twin,
            company::a_hybrid_gets_the_same_logits_in_any_company,
            company::adapters_and_control_vectors_keep_their_places_before_a_cap,
            experts::every_router_equals_the_twin,
            experts::experts_with_biases_or_no_gate_equal_the_twin,
            families::latent_and_windowed_families_match_transformers,
            families::recurrent_families_match_transformers,
            pictures::an_embedded_row_takes_a_control_vector_but_no_adapters_embedding,
            pictures::bad_embeddings_or_places_are_refused,
            pictures::embeddings_and_places_equal_the_twin_in_any_chunks,
            pictures::whole_pictures_equal_the_twin_wherever_a_chunk_starts,
            recurrence::a_whole_hybrid_equals_the_twin,
            recurrence::convolutions_equal_the_twin,
            recurrence::delta_scans_equal_the_twin,
            recurrence::mamba_scans_equal_the_twin,
            rowwise::every_activation_and_function_equals_the_twin,
            rowwise::products_by_head_equal_the_twin,
            rowwise::zeros_factors_and_gathers_equal_the_twin,
            states::a_bad_use_of_states_or_windows_is_refused,
            states::a_state_saved_within_a_chunk_continues_from_there,
            states::an_exported_hybrid_continues_on_another_back_end,
            states::demands_count_both_pools_and_the_states,
            towers::a_bad_run_is_refused_and_a_lane_lets_go_of_its_patches,
            towers::a_run_gets_the_same_bits_in_any_slices_and_beside_any_other,
            towers::a_towers_demands_grow_with_its_limits_in_the_decoders_memories,
            towers::towers_equal_the_twin,
            windows::a_copied_window_block_continues_as_its_source_would,
            windows::the_window_pool_changes_no_result_whatever_unseen_blocks_hold,
        );
    };
}

/// Likewise for a device that runs plain attention, feed-forward layers and softmax routers, and
/// refuses the other operations.
#[macro_export]
macro_rules! basic_suite {
    ($subject:expr $(, #[$attribute:meta])*) => {
        $crate::basic_suite!(@each [$(#[$attribute])*] $subject;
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
        $($crate::basic_suite!(@one $attributes $subject; $module::$test);)*
    };
    (@one [$($attribute:tt)*] $subject:expr; $module:ident::$test:ident) => {
        #[test]
        $($attribute)*
        fn $test() {
            $crate::$module::$test(&$subject);
        }
    };
}
