//! The tests of the other modules that hold for a container just as they are written.

macro_rules! also_in_a_container {
    ($with:ident: $($module:ident::$test:ident)*) => {$(
        #[test]
        fn $test() {
            super::$with(crate::$module::$test);
        }
    )*};
}

also_in_a_container! {
    with_engine:
    behaviour::scripts_are_copied_in_with_their_arguments
    behaviour::signals_reach_the_command
    behaviour::a_daemon_dies_with_the_run_however_that_ends
    files::a_host_file_is_unreadable_by_any_route_until_it_is_granted
    files::the_nearest_grant_decides_and_a_link_leads_no_further
    files::standard_input_cannot_be_reopened_to_change_its_source
    identity::no_set_user_id_file_can_be_left_on_the_host
    identity::there_are_no_capabilities_and_none_can_be_gained
    identity::no_descriptor_is_inherited
    identity::host_processes_and_their_shared_memory_are_out_of_reach
    limits::the_clock_runs_while_nobody_reads_the_output
    limits::output_is_cut_at_its_limit_and_the_outcome_says_so
    network::no_client_reaches_a_host_server
    network::a_server_inside_is_reachable_only_from_inside
    profiles::a_denylist_binds_the_whole_tree_down_to_a_calls_arguments
    profiles::a_profile_cannot_allow_what_the_built_in_filter_forbids
    files::a_link_that_an_earlier_run_left_does_not_redirect_a_grant
    files::a_read_grant_cannot_be_moved_aside_by_the_folder_that_holds_it
    syscalls::the_hosts_core_handler_stays_off
    syscalls::no_lease_can_hold_up_the_hosts_opens
    syscalls::what_any_user_may_do_outside_is_refused_inside
    identity::files_written_to_a_grant_get_its_owner
    network::no_datagram_leaves
    syscalls::what_root_may_do_outside_is_refused_inside
    report::a_report_has_the_outcome_the_evidence_and_both_ends_of_the_output
    report::output_and_file_names_stay_text
}

also_in_a_container! {
    with_cgroups:
    // A waiver is announced on standard error, which this test fills.
    lost_data::output_that_cannot_be_relayed_fails_the_run
    limits::memory_is_limited_however_it_is_held
    limits::socket_buffers_count_as_memory
    limits::a_fork_flood_stops_at_the_task_limit_and_is_explained
    limits::cpu_time_is_counted_over_the_whole_tree
    limits::a_cpu_share_stretches_the_work
    limits::memory_that_no_process_is_charged_with_is_limited
    limits::an_unreadable_program_or_an_unlinked_mapping_hides_no_memory
}

also_in_a_container! {
    without_root:
    files::the_command_cannot_forge_its_receipt_or_aim_it_at_another_file
}
