"""The commands of a submit file: those that are honoured, and those that are refused, with why."""

# Each command, with its other names.
HONOURED: dict[str, tuple[str, ...]] = {
    "accounting_group": (),
    "accounting_group_user": (),
    "allowed_execute_duration": ("allowed_job_duration",),
    "arguments": ("args",),
    "batch_name": ("jobbatchname",),
    "concurrency_limits": (),
    "dagman_log": (),
    "deferral_time": (),
    "description": (),
    "environment": ("env",),
    "error": ("stderr",),
    "executable": (),
    "getenv": (),
    "hold": (),
    "hold_kill_sig": (),
    "initialdir": ("initial_dir", "iwd", "job_iwd"),
    "input": ("stdin",),
    "job_max_vacate_time": ("kill_sig_timeout",),
    "kill_sig": (),
    "leave_in_queue": (),
    "log": ("userlog",),
    "machine_count": ("node_count",),
    "max_materialize": (),
    "max_retries": (),
    "nice_user": (),
    "notification": (),
    "notify_user": (),
    "on_exit_hold": (),
    "on_exit_hold_reason": (),
    "on_exit_hold_subcode": (),
    "on_exit_remove": (),
    "output": ("stdout",),
    "periodic_hold": (),
    "periodic_hold_reason": (),
    "periodic_hold_subcode": (),
    "periodic_release": (),
    "periodic_remove": (),
    "preserve_relative_paths": (),
    "priority": ("prio",),
    "rank": ("preferences",),
    "remove_kill_sig": (),
    "request_cpus": ("requestcpus",),
    "request_disk": ("requestdisk",),
    "request_gpus": ("requestgpus",),
    "request_memory": ("requestmemory",),
    "requirements": (),
    "retry_until": (),
    "should_transfer_files": ("shouldtransferfiles",),
    "submit_event_notes": (),
    "success_exit_code": (),
    "transfer_executable": (),
    "transfer_input_files": ("transferinputfiles",),
    "transfer_output_files": ("transferoutputfiles",),
    "transfer_output_remaps": (),
    "universe": (),
    "when_to_transfer_output": ("whentotransferoutput",),
}

# These change no result: outputs stream, nothing is spooled, and idle procs cost nothing.
ALWAYS_MET = frozenset(
    [
        "copy_to_spool",
        "image_size",
        "job_lease_duration",
        "job_machine_attrs_history_length",
        "job_set_name",
        "keep_claim_idle",
        "load_profile",
        "match_list_length",
        "materialize_max_idle",
        "max_idle",
        "run_as_owner",
        "skip_filechecks",
        "stream_error",
        "stream_input",
        "stream_output",
        "want_graceful_removal",
    ]
)

# Refused unless they are false.
_UNSUPPORTED = {
    "run the container from the job's script": (
        "container_image container_service_names container_target_dir docker_image "
        "docker_network_type docker_pull_policy transfer_container"
    ),
    "jobs run on this cluster alone": (
        "grid_resource globus_rsl batch_queue batch_project batch_runtime remote_initialdir "
        "batch_extra_submit_args use_oauth_services use_scitokens scitokens_file x509userproxy "
        "use_x509userproxy output_destination transfer_plugins public_input_files "
        "aws_access_key_id_file aws_secret_access_key_file"
    ),
    "start java or the machine from a script": (
        "jar_files java_vm_args vm_type vm_memory vm_disk vm_networking vm_checkpoint"
    ),
    "let the job save and find its own state": (
        "checkpoint_exit_code transfer_checkpoint_files checkpoint_destination "
        "erase_output_and_error_on_restart"
    ),
    "use deferral_time, or submit from cron": (
        "cron_minute cron_hour cron_day_of_month cron_month cron_day_of_week cron_prep_time "
        "cron_window deferral_window deferral_prep_time next_job_start_delay"
    ),
    "write requirements on GpuModel": (
        "require_gpus gpus_minimum_capability gpus_maximum_capability gpus_minimum_memory "
        "gpus_minimum_runtime cuda_version"
    ),
    "use ulimit in the job's script": "coresize core_size stack_size",
    "use NOOP in a DAG": "noop_job noop_job_exit_code noop_job_exit_signal",
    "remove the line": (
        "log_xml job_ad_information_attrs job_machine_attrs "
        "email_attributes encrypt_execute_directory encrypt_input_files encrypt_output_files "
        "dont_encrypt_input_files dont_encrypt_output_files max_transfer_input_mb "
        "max_transfer_output_mb max_job_retirement_time want_io_proxy "
        "concurrency_limits_expr manifest manifest_dir "
        "periodic_vacate retry_request_memory retry_request_disk transfer_input transfer_output "
        "transfer_error rendezvousdir ulog_execute_attrs"
    ),
}
REFUSED = {name: cure for cure, names in _UNSUPPORTED.items() for name in names.split()}
KNOWN = frozenset({*HONOURED, *ALWAYS_MET, *REFUSED}.union(*HONOURED.values()))
