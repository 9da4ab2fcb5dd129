/* A job's template. Its values are only kept here; the spooler reads them at the submission. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "library.h"

static const struct attribute {
    const char *name;
    bool vector;
    const char *usual, *other; /* The two values of a switch. */
} attributes[] = {
    {.name = DRMAA_REMOTE_COMMAND},
    {.name = DRMAA_WD},
    {.name = DRMAA_JOB_CATEGORY},
    {.name = DRMAA_NATIVE_SPECIFICATION},
    {.name = DRMAA_START_TIME},
    {.name = DRMAA_JOB_NAME},
    {.name = DRMAA_INPUT_PATH},
    {.name = DRMAA_OUTPUT_PATH},
    {.name = DRMAA_ERROR_PATH},
    {.name = DRMAA_WCT_HLIMIT},
    {.name = DRMAA_WCT_SLIMIT},
    {.name = DRMAA_DURATION_HLIMIT},
    {.name = DRMAA_DURATION_SLIMIT},
    {DRMAA_JS_STATE, .usual = DRMAA_SUBMISSION_STATE_ACTIVE, .other = DRMAA_SUBMISSION_STATE_HOLD},
    {DRMAA_BLOCK_EMAIL, .usual = "0", .other = "1"},
    {DRMAA_JOIN_FILES, .usual = "n", .other = "y"},
    {DRMAA_V_ARGV, .vector = true},
    {DRMAA_V_ENV, .vector = true},
    {DRMAA_V_EMAIL, .vector = true},
};
enum { ATTRIBUTES = sizeof attributes / sizeof *attributes };

struct drmaa_template {
    struct drmaa_list values[ATTRIBUTES];
};

int drmaa_allocate_job_template(drmaa_job_template_t **job, DRMAA_ERROR) {
    if (!job) return missing_argument(ERROR);
    return (*job = calloc(1, sizeof **job)) ? DRMAA_ERRNO_SUCCESS : out_of_memory(ERROR);
}

int drmaa_delete_job_template(drmaa_job_template_t *job, DRMAA_ERROR) {
    if (!job) return missing_argument(ERROR);
    for (int i = 0; i < ATTRIBUTES; i++) list_clear(&job->values[i]);
    free(job);
    return DRMAA_ERRNO_SUCCESS;
}

/* -1 if there is none, or if the call lacks an argument. */
static int find(const char *name, bool vector, bool has_arguments, DRMAA_ERROR) {
    if (!name || !has_arguments) return missing_argument(ERROR), -1;
    for (int i = 0; i < ATTRIBUTES; i++)
        if (attributes[i].vector == vector && strcmp(attributes[i].name, name) == 0) return i;
    return fail(-1, ERROR, "the %sattribute %s is not supported; leave it out",
                vector ? "vector " : "", name);
}

static int store(struct drmaa_list *into, const char *const values[], DRMAA_ERROR) {
    struct drmaa_list list = {0};
    while (*values) list_add(&list, "%s", *values++);
    if (list.incomplete) return list_clear(&list), out_of_memory(ERROR);
    list_clear(into);
    *into = list;
    return DRMAA_ERRNO_SUCCESS;
}

int drmaa_set_attribute(drmaa_job_template_t *job, const char *name, const char *value,
                        DRMAA_ERROR) {
    int i = find(name, false, job && value, ERROR);
    if (i < 0) return DRMAA_ERRNO_INVALID_ARGUMENT;
    const char *usual = attributes[i].usual, *other = attributes[i].other;
    if (usual && strcmp(value, usual) != 0 && strcmp(value, other) != 0)
        return fail(DRMAA_ERRNO_INVALID_ATTRIBUTE_VALUE, ERROR, "%s cannot be \"%s\"; give %s or %s",
                    name, value, usual, other);
    return store(&job->values[i], (const char *[]){value, NULL}, ERROR);
}

int drmaa_set_vector_attribute(drmaa_job_template_t *job, const char *name, const char *values[],
                               DRMAA_ERROR) {
    int i = find(name, true, job && values, ERROR);
    return i < 0 ? DRMAA_ERRNO_INVALID_ARGUMENT : store(&job->values[i], values, ERROR);
}

int drmaa_get_attribute(drmaa_job_template_t *job, const char *name, char *value, size_t size,
                        DRMAA_ERROR) {
    int i = find(name, false, job && value, ERROR);
    if (i < 0) return DRMAA_ERRNO_INVALID_ARGUMENT;
    snprintf(value, size, "%s", job->values[i].bytes ?: attributes[i].usual ?: "");
    return DRMAA_ERRNO_SUCCESS;
}

int drmaa_get_vector_attribute(drmaa_job_template_t *job, const char *name,
                               drmaa_attr_values_t **values, DRMAA_ERROR) {
    int i = find(name, true, job, ERROR);
    if (i < 0) return DRMAA_ERRNO_INVALID_ARGUMENT;
    struct drmaa_list copy = {0};
    list_add_bytes(&copy, job->values[i].bytes, job->values[i].size);
    return list_hand_over(&copy, values, ERROR);
}

static int list_names(bool vector, drmaa_attr_names_t **names, DRMAA_ERROR) {
    struct drmaa_list list = {0};
    for (int i = 0; i < ATTRIBUTES; i++)
        if (attributes[i].vector == vector) list_add(&list, "%s", attributes[i].name);
    return list_hand_over(&list, names, ERROR);
}

int drmaa_get_attribute_names(drmaa_attr_names_t **names, DRMAA_ERROR) {
    return list_names(false, names, ERROR);
}

int drmaa_get_vector_attribute_names(drmaa_attr_names_t **names, DRMAA_ERROR) {
    return list_names(true, names, ERROR);
}

void template_add_to(struct drmaa_list *request, const drmaa_job_template_t *job) {
    for (int i = 0; i < ATTRIBUTES; i++) {
        struct drmaa_list values = job->values[i];
        for (const char *value; (value = list_next(&values));)
            list_add(request, "%s=%s", attributes[i].name, value);
    }
}
