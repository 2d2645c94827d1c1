//! The tests of the other modules, without namespaces.

macro_rules! also_without_namespaces {
    ($($($module:ident)::+ : $test:ident)*) => {$(
        #[test]
        fn $test() {
            super::without_namespaces(crate::$($module::)+$test);
        }
    )*};
}

also_without_namespaces! {
    behaviour: exit_statuses_pass_through_and_a_quiet_run_says_nothing
    behaviour: scripts_are_copied_in_with_their_arguments
    behaviour: pipes_stream_whole_and_in_order
    behaviour: input_that_the_command_does_not_read_is_left_for_the_next
    behaviour: signals_reach_the_command
    behaviour: a_daemon_dies_with_the_run_however_that_ends
    behaviour: no_cgroup_or_mount_stays_and_a_killed_runs_cgroup_is_swept
    behaviour: doctor_runs_a_sandbox_and_names_what_is_missing
    explain: a_denied_write_is_counted_and_its_fix_allows_just_that
    explain: explain_adds_reads_and_calls_but_not_an_interpreters_probing
    explain: the_log_takes_concurrent_runs_and_floods_and_is_out_of_reach
    explain: learn_proposes_a_policy_that_works_and_leaves_credentials_off
    explain: imported_srt_settings_hold_when_run
    files: a_host_file_is_unreadable_by_any_route_until_it_is_granted
    files: only_the_scratch_and_write_grants_are_writable
    files: the_nearest_grant_decides_and_a_link_leads_no_further
    files: standard_input_cannot_be_reopened_to_change_its_source
    files: the_command_cannot_forge_its_receipt_or_aim_it_at_another_file
    identity: files_written_to_a_grant_get_its_owner
    identity: no_set_user_id_file_can_be_left_on_the_host
    identity: there_are_no_capabilities_and_none_can_be_gained
    identity: no_descriptor_is_inherited
    identity: the_environment_holds_only_what_was_asked_for_even_in_init
    identity: host_processes_and_their_shared_memory_are_out_of_reach
    limits: memory_is_limited_however_it_is_held
    limits: the_receipt_says_how_memory_is_limited_and_what_that_misses
    limits: memory_that_no_process_is_charged_with_is_limited
    limits: an_unreadable_program_or_an_unlinked_mapping_hides_no_memory
    limits: socket_buffers_count_as_memory
    limits: a_fork_flood_stops_at_the_task_limit_and_is_explained
    limits: cpu_time_is_counted_over_the_whole_tree
    limits: a_cpu_share_stretches_the_work
    limits: the_clock_runs_while_nobody_reads_the_output
    limits: the_scratch_and_each_file_have_a_size
    limits: output_is_cut_at_its_limit_and_the_outcome_says_so
    lost_data: output_that_cannot_be_relayed_fails_the_run
    network: no_client_reaches_a_host_server
    network: no_datagram_leaves
    network: host_unix_sockets_are_unreachable_by_path_or_abstract_name
    network: a_server_inside_is_reachable_only_from_inside
    profiles: a_denylist_binds_the_whole_tree_down_to_a_calls_arguments
    profiles: a_profile_cannot_allow_what_the_built_in_filter_forbids
    profiles: an_allowlist_from_a_policy_file_allows_only_what_it_names
    profiles: a_profile_that_stops_the_command_from_starting_is_told_which_call
    rules: no_route_leads_to_a_protected_or_hidden_file
    rules: what_is_allowed_comes_out_as_it_would_without_the_guard
    rules: racing_threads_cannot_swap_a_path_a_link_or_a_descriptor
    rules: patterns_are_the_callers_to_add_and_to_lift
    rules: what_only_looks_like_a_secret_stays_readable
    rules: a_host_socket_or_a_closed_folder_in_the_workspace_is_hidden
    rules: enforcing_leaves_nothing_on_the_host
    software: python_runs_threads_asyncio_and_multiprocessing
    software: native_only_node_java_make_and_gcc_run
    software: a_virtualenv_works_read_only_without_the_project_around_it
    software: each_managers_layout_runs_without_the_credentials_beside_it
    software: other_folders_on_path_show_only_the_program_that_was_named
    syscalls: what_any_user_may_do_outside_is_refused_inside
    syscalls: what_root_may_do_outside_is_refused_inside
    files: a_read_grant_cannot_be_moved_aside_by_the_folder_that_holds_it
    syscalls: the_hosts_core_handler_stays_off
    syscalls: a_callers_own_limit_on_core_dumps_does_not_turn_the_handler_on
    syscalls: no_lease_can_hold_up_the_hosts_opens
    terminal: a_shell_inside_has_its_own_terminal_with_resize_and_job_control
    terminal: a_repl_can_be_interrupted_suspended_and_resumed
    terminal: a_pipeline_and_a_background_job_leave_the_terminal_alone
    workspace: everyday_git_works_in_a_repository_and_in_its_worktree
    workspace: a_tracked_file_that_is_hidden_does_not_look_changed
    workspace: repositories_can_be_made_in_the_scratch
    workspace: whatever_gits_settings_and_submodules_lead_to_is_protected
    workspace: a_forged_git_file_opens_no_other_repository
    workspace: caches_are_private_and_last_only_when_asked_to
    workspace: native_only_make_pip_and_npm_work_without_a_denial
    egress::clients: native_only_pip_installs
    egress::clients: native_only_learn_finds_the_hosts_of_an_install_and_the_log_has_them
    egress::clients: native_only_npm_installs
    egress::clients: native_only_cargo_fetches
    egress::clients: native_only_git_clones_over_https_and_ssh
    egress::clients: native_only_node_and_python_fetch
    egress::clients: native_only_static_go_and_musl_programs_connect
    egress::connections: a_server_may_speak_first_and_answer_after_a_half_close
    egress::connections: what_is_sent_just_before_the_exit_arrives
    egress::connections: a_closed_port_and_a_reset_are_passed_on_and_are_no_denials
    egress::connections: the_sandboxs_own_server_on_the_same_port_is_kept_apart
    egress::connections: native_only_a_thousand_connections_are_open_at_once_and_the_limit_holds
    egress::connections: nothing_passes_while_the_gate_is_stopped_and_all_ends_when_it_dies
    egress::connections: without_network_in_the_policy_no_gate_starts
    egress::ports: a_host_port_reaches_that_port_of_the_hosts_loopback_and_no_other
    egress::ports: a_published_port_is_on_the_hosts_loopback_alone_and_only_during_the_run
    egress::ports: a_policy_can_allow_one_unix_socket
    egress::proxy: the_gate_uses_the_hosts_proxy_and_the_sandbox_never_sees_its_password
    egress::proxy: no_proxy_goes_direct_and_the_rules_hold_behind_a_proxy
    egress::proxy: a_proxys_refusal_is_explained_without_its_password
    egress::proxy: the_hosts_authorities_are_trusted_without_the_keys_beside_them
    egress::rules: an_allowed_name_is_reached_and_no_other_is_even_looked_up
    egress::rules: wildcards_ports_groups_and_denials_decide_together
    egress::rules: names_resolve_as_on_the_host_but_for_its_search_domains
    egress::rules: a_raw_address_of_either_version_is_refused_at_once_unless_it_is_allowed
    egress::rules: either_ip_version_inside_reaches_either_outside
    egress::rules: a_tls_server_name_must_be_allowed_whatever_was_dialled
    egress::rules: no_name_leads_to_the_host_itself
    egress::rules: a_private_address_needs_an_exact_name_or_a_range
    egress::rules: datagrams_are_refused_even_when_the_network_is_open
    egress::rules: a_flood_of_denied_names_is_bounded_and_stays_text
}
