/* The C interface of DRMAA 1.0 (OGF GFD.133), as libdrmaa.so offers it. docs/reference/drmaa.md
   describes it.

   A function that returns int gives one of the codes below. If that is not DRMAA_ERRNO_SUCCESS,
   it also writes the cause to `error`, which may be NULL. */
#pragma once
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

#define DRMAA_ATTR_BUFFER 1024
#define DRMAA_CONTACT_BUFFER 1024
#define DRMAA_DRM_SYSTEM_BUFFER 1024
#define DRMAA_DRMAA_IMPLEMENTATION_BUFFER 1024
#define DRMAA_ERROR_STRING_BUFFER 1024
#define DRMAA_JOBNAME_BUFFER 1024
#define DRMAA_SIGNAL_BUFFER 32

#define DRMAA_TIMEOUT_WAIT_FOREVER (-1)
#define DRMAA_TIMEOUT_NO_WAIT 0
#define DRMAA_JOB_IDS_SESSION_ANY "DRMAA_JOB_IDS_SESSION_ANY"
#define DRMAA_JOB_IDS_SESSION_ALL "DRMAA_JOB_IDS_SESSION_ALL"
#define DRMAA_SUBMISSION_STATE_ACTIVE "drmaa_active"
#define DRMAA_SUBMISSION_STATE_HOLD "drmaa_hold"
#define DRMAA_PLACEHOLDER_INCR "$drmaa_incr_ph$"
#define DRMAA_PLACEHOLDER_HD "$drmaa_hd_ph$"
#define DRMAA_PLACEHOLDER_WD "$drmaa_wd_ph$"

#define DRMAA_REMOTE_COMMAND "drmaa_remote_command"
#define DRMAA_JS_STATE "drmaa_js_state"
#define DRMAA_WD "drmaa_wd"
#define DRMAA_JOB_CATEGORY "drmaa_job_category"
#define DRMAA_NATIVE_SPECIFICATION "drmaa_native_specification"
#define DRMAA_BLOCK_EMAIL "drmaa_block_email"
#define DRMAA_START_TIME "drmaa_start_time"
#define DRMAA_JOB_NAME "drmaa_job_name"
#define DRMAA_INPUT_PATH "drmaa_input_path"
#define DRMAA_OUTPUT_PATH "drmaa_output_path"
#define DRMAA_ERROR_PATH "drmaa_error_path"
#define DRMAA_JOIN_FILES "drmaa_join_files"
#define DRMAA_TRANSFER_FILES "drmaa_transfer_files"
#define DRMAA_DEADLINE_TIME "drmaa_deadline_time"
#define DRMAA_WCT_HLIMIT "drmaa_wct_hlimit"
#define DRMAA_WCT_SLIMIT "drmaa_wct_slimit"
#define DRMAA_DURATION_HLIMIT "drmaa_duration_hlimit"
#define DRMAA_DURATION_SLIMIT "drmaa_duration_slimit"
#define DRMAA_V_ARGV "drmaa_v_argv"
#define DRMAA_V_ENV "drmaa_v_env"
#define DRMAA_V_EMAIL "drmaa_v_email"

enum {
    DRMAA_ERRNO_SUCCESS,
    DRMAA_ERRNO_INTERNAL_ERROR,
    DRMAA_ERRNO_DRM_COMMUNICATION_FAILURE,
    DRMAA_ERRNO_AUTH_FAILURE,
    DRMAA_ERRNO_INVALID_ARGUMENT,
    DRMAA_ERRNO_NO_ACTIVE_SESSION,
    DRMAA_ERRNO_NO_MEMORY,
    DRMAA_ERRNO_INVALID_CONTACT_STRING,
    DRMAA_ERRNO_DEFAULT_CONTACT_STRING_ERROR,
    DRMAA_ERRNO_NO_DEFAULT_CONTACT_STRING_SELECTED,
    DRMAA_ERRNO_DRMS_INIT_FAILED,
    DRMAA_ERRNO_ALREADY_ACTIVE_SESSION,
    DRMAA_ERRNO_DRMS_EXIT_ERROR,
    DRMAA_ERRNO_INVALID_ATTRIBUTE_FORMAT,
    DRMAA_ERRNO_INVALID_ATTRIBUTE_VALUE,
    DRMAA_ERRNO_CONFLICTING_ATTRIBUTE_VALUES,
    DRMAA_ERRNO_TRY_LATER,
    DRMAA_ERRNO_DENIED_BY_DRM,
    DRMAA_ERRNO_INVALID_JOB,
    DRMAA_ERRNO_RESUME_INCONSISTENT_STATE,
    DRMAA_ERRNO_SUSPEND_INCONSISTENT_STATE,
    DRMAA_ERRNO_HOLD_INCONSISTENT_STATE,
    DRMAA_ERRNO_RELEASE_INCONSISTENT_STATE,
    DRMAA_ERRNO_EXIT_TIMEOUT,
    DRMAA_ERRNO_NO_RUSAGE,
    DRMAA_ERRNO_NO_MORE_ELEMENTS,
};

enum {
    DRMAA_PS_UNDETERMINED = 0x00,
    DRMAA_PS_QUEUED_ACTIVE = 0x10,
    DRMAA_PS_SYSTEM_ON_HOLD,
    DRMAA_PS_USER_ON_HOLD,
    DRMAA_PS_USER_SYSTEM_ON_HOLD,
    DRMAA_PS_RUNNING = 0x20,
    DRMAA_PS_SYSTEM_SUSPENDED,
    DRMAA_PS_USER_SUSPENDED,
    DRMAA_PS_USER_SYSTEM_SUSPENDED,
    DRMAA_PS_DONE = 0x30,
    DRMAA_PS_FAILED = 0x40,
};

enum {
    DRMAA_CONTROL_SUSPEND,
    DRMAA_CONTROL_RESUME,
    DRMAA_CONTROL_HOLD,
    DRMAA_CONTROL_RELEASE,
    DRMAA_CONTROL_TERMINATE,
};

typedef struct drmaa_template drmaa_job_template_t;
typedef struct drmaa_list drmaa_attr_names_t, drmaa_attr_values_t, drmaa_job_ids_t;

#define DRMAA_ERROR char *error, size_t error_size

int drmaa_init(const char *contact, DRMAA_ERROR);
int drmaa_exit(DRMAA_ERROR);
int drmaa_version(unsigned *major, unsigned *minor, DRMAA_ERROR);
int drmaa_get_contact(char *text, size_t size, DRMAA_ERROR);
int drmaa_get_DRM_system(char *text, size_t size, DRMAA_ERROR);
int drmaa_get_DRMAA_implementation(char *text, size_t size, DRMAA_ERROR);
const char *drmaa_strerror(int code);

int drmaa_allocate_job_template(drmaa_job_template_t **job, DRMAA_ERROR);
int drmaa_delete_job_template(drmaa_job_template_t *job, DRMAA_ERROR);
int drmaa_set_attribute(drmaa_job_template_t *job, const char *name, const char *value,
                        DRMAA_ERROR);
int drmaa_get_attribute(drmaa_job_template_t *job, const char *name, char *value, size_t size,
                        DRMAA_ERROR);
int drmaa_set_vector_attribute(drmaa_job_template_t *job, const char *name, const char *values[],
                               DRMAA_ERROR);
int drmaa_get_vector_attribute(drmaa_job_template_t *job, const char *name,
                               drmaa_attr_values_t **values, DRMAA_ERROR);
int drmaa_get_attribute_names(drmaa_attr_names_t **names, DRMAA_ERROR);
int drmaa_get_vector_attribute_names(drmaa_attr_names_t **names, DRMAA_ERROR);

int drmaa_run_job(char *id, size_t size, const drmaa_job_template_t *job, DRMAA_ERROR);
int drmaa_run_bulk_jobs(drmaa_job_ids_t **ids, const drmaa_job_template_t *job, int first, int last,
                        int step, DRMAA_ERROR);
int drmaa_control(const char *id, int action, DRMAA_ERROR);
int drmaa_job_ps(const char *id, int *state, DRMAA_ERROR);
int drmaa_synchronize(const char *ids[], long timeout, int dispose, DRMAA_ERROR);
int drmaa_wait(const char *id, char *ended, size_t size, int *status, long timeout,
               drmaa_attr_values_t **usage, DRMAA_ERROR);

int drmaa_wifexited(int *exited, int status, DRMAA_ERROR);
int drmaa_wexitstatus(int *exit_status, int status, DRMAA_ERROR);
int drmaa_wifsignaled(int *signalled, int status, DRMAA_ERROR);
int drmaa_wtermsig(char *name, size_t size, int status, DRMAA_ERROR);
int drmaa_wcoredump(int *dumped, int status, DRMAA_ERROR);
int drmaa_wifaborted(int *aborted, int status, DRMAA_ERROR);

int drmaa_get_next_attr_name(drmaa_attr_names_t *names, char *name, size_t size);
int drmaa_get_next_attr_value(drmaa_attr_values_t *values, char *value, size_t size);
int drmaa_get_next_job_id(drmaa_job_ids_t *ids, char *id, size_t size);
int drmaa_get_num_attr_names(drmaa_attr_names_t *names, int *count);
int drmaa_get_num_attr_values(drmaa_attr_values_t *values, int *count);
int drmaa_get_num_job_ids(drmaa_job_ids_t *ids, int *count);
void drmaa_release_attr_names(drmaa_attr_names_t *names);
void drmaa_release_attr_values(drmaa_attr_values_t *values);
void drmaa_release_job_ids(drmaa_job_ids_t *ids);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
