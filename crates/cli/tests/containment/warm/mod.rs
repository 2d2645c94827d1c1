//! The tests of the other modules, where the command is a fork of a service's Python template.

use std::cell::Cell;
use std::fs;

use crate::lab::Lab;
use crate::landlock::without_namespaces;

thread_local!(pub static IS_CHOSEN: Cell<bool> = const { Cell::new(false) });

fn warm(test: impl Fn()) {
    IS_CHOSEN.set(true);
    test();
    IS_CHOSEN.set(false);
}

pub fn equip(lab: &Lab) {
    if IS_CHOSEN.get() {
        fs::rename(lab.bin().join("fumehood"), lab.bin().join("cold-fumehood")).unwrap();
        lab.file("../bin/fumehood", include_str!("through_the_service.py"));
    }
}

fn warm_without_namespaces(test: impl Fn()) {
    without_namespaces(|| warm(&test));
}

macro_rules! run_by {
    ($runner:ident, $($(#[$only:meta])? $($module:ident)::+ : $test:ident)*) => {$(
        $(#[$only])?
        #[test]
        fn $test() {
            crate::warm::$runner(crate::$($module::)+$test);
        }
    )*};
}

macro_rules! on_each_backend {
    ($runner:ident, $($more:tt)*) => {
        run_by! { $runner,
            limits: the_receipt_says_how_memory_is_limited_and_what_that_misses
            identity: there_are_no_capabilities_and_none_can_be_gained
        }

        /// Each run here starts a server and two Pythons, which is too slow under emulation.
        mod native_only {
            run_by! { $runner,
                $($more)*
                files: a_host_file_is_unreadable_by_any_route_until_it_is_granted
                files: only_the_scratch_and_write_grants_are_writable
                identity: no_descriptor_is_inherited
                identity: the_environment_holds_only_what_was_asked_for_even_in_init
                identity: host_processes_and_their_shared_memory_are_out_of_reach
                limits: memory_is_limited_however_it_is_held
                limits: socket_buffers_count_as_memory
                limits: a_fork_flood_stops_at_the_task_limit_and_is_explained
                limits: cpu_time_is_counted_over_the_whole_tree
                limits: a_cpu_share_stretches_the_work
                limits: the_scratch_and_each_file_have_a_size
                limits: output_is_cut_at_its_limit_and_the_outcome_says_so
                network: no_client_reaches_a_host_server
                network: no_datagram_leaves
                network: host_unix_sockets_are_unreachable_by_path_or_abstract_name
                syscalls: what_any_user_may_do_outside_is_refused_inside
                syscalls: the_hosts_core_handler_stays_off
                syscalls: a_callers_own_limit_on_core_dumps_does_not_turn_the_handler_on
                syscalls: what_root_may_do_outside_is_refused_inside
                egress::rules: an_allowed_name_is_reached_and_no_other_is_even_looked_up
                egress::rules: a_raw_address_of_either_version_is_refused_at_once_unless_it_is_allowed
                files: the_nearest_grant_decides_and_a_link_leads_no_further
                files: standard_input_cannot_be_reopened_to_change_its_source
                files: a_read_grant_cannot_be_moved_aside_by_the_folder_that_holds_it
                identity: files_written_to_a_grant_get_its_owner
                identity: no_set_user_id_file_can_be_left_on_the_host
                limits: memory_that_no_process_is_charged_with_is_limited
                network: a_server_inside_is_reachable_only_from_inside
                #[cfg(target_arch = "x86_64")]
                syscalls: the_32_bit_entry_kills_its_caller
                syscalls: no_lease_can_hold_up_the_hosts_opens
                egress::rules: wildcards_ports_groups_and_denials_decide_together
                egress::rules: names_resolve_as_on_the_host_but_for_its_search_domains
                egress::rules: either_ip_version_inside_reaches_either_outside
                egress::rules: a_tls_server_name_must_be_allowed_whatever_was_dialled
                egress::rules: no_name_leads_to_the_host_itself
                egress::rules: a_private_address_needs_an_exact_name_or_a_range
                egress::rules: datagrams_are_refused_even_when_the_network_is_open
                egress::connections: a_server_may_speak_first_and_answer_after_a_half_close
                egress::connections: what_is_sent_just_before_the_exit_arrives
                egress::connections: a_closed_port_and_a_reset_are_passed_on_and_are_no_denials
                egress::connections: the_sandboxs_own_server_on_the_same_port_is_kept_apart
                egress::ports: a_host_port_reaches_that_port_of_the_hosts_loopback_and_no_other
                egress::proxy: the_gate_uses_the_hosts_proxy_and_the_sandbox_never_sees_its_password
                egress::proxy: no_proxy_goes_direct_and_the_rules_hold_behind_a_proxy
                egress::proxy: a_proxys_refusal_is_explained_without_its_password
                egress::proxy: the_hosts_authorities_are_trusted_without_the_keys_beside_them
            }
        }
    };
}

mod namespaces {
    on_each_backend! { warm,
        files: the_root_shows_no_host_settings_sockets_or_devices
        files: each_run_has_a_new_scratch
        identity: the_command_is_never_root_and_the_receipt_says_who_it_is
        identity: strict_takes_a_subordinate_uid_where_the_host_offers_one
        limits: the_clock_ends_a_run_that_ignores_signals_or_stops_itself
        network: no_interface_leads_out_and_no_name_server_is_asked
    }
}

mod landlock {
    on_each_backend! { warm_without_namespaces, }
}
