/* Lists of texts. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "library.h"

void list_add_bytes(struct drmaa_list *list, const char *bytes, size_t size) {
    if (list->size + size >= list->room) {
        size_t room = 2 * (list->size + size) + 64;
        char *grown = realloc(list->bytes, room);
        if (!grown) {
            list->incomplete = true;
            return;
        }
        list->bytes = grown, list->room = room;
    }
    for (size_t i = 0; i < size; i++) list->count += !(list->bytes[list->size++] = bytes[i]);
    list->bytes[list->size] = '\0'; /* So that an answer which was cut off still ends. */
}

void list_add(struct drmaa_list *list, const char *format, ...) {
    char *text;
    va_list values;
    va_start(values, format);
    int size = vasprintf(&text, format, values);
    va_end(values);
    if (size < 0) {
        list->incomplete = true;
        return;
    }
    list_add_bytes(list, text, size + 1);
    free(text);
}

const char *list_next(struct drmaa_list *list) {
    if (list->read >= list->size) return NULL;
    const char *text = list->bytes + list->read;
    list->read += strlen(text) + 1;
    return text;
}

long list_next_number(struct drmaa_list *list) { return atol(list_next(list) ?: "0"); }

void list_clear(struct drmaa_list *list) {
    free(list->bytes);
    *list = (struct drmaa_list){0};
}

int list_hand_over(struct drmaa_list *list, struct drmaa_list **into, DRMAA_ERROR) {
    if (!into || list->incomplete || !(*into = malloc(sizeof **into))) {
        list_clear(list);
        return into ? out_of_memory(ERROR) : missing_argument(ERROR);
    }
    **into = *list;
    return DRMAA_ERRNO_SUCCESS;
}

int drmaa_get_next_job_id(struct drmaa_list *list, char *text, size_t size) {
    if (!list || !text) return DRMAA_ERRNO_INVALID_ARGUMENT;
    const char *next = list_next(list);
    snprintf(text, size, "%s", next ?: "");
    return next ? DRMAA_ERRNO_SUCCESS : DRMAA_ERRNO_NO_MORE_ELEMENTS;
}

int drmaa_get_num_job_ids(struct drmaa_list *list, int *count) {
    if (!list || !count) return DRMAA_ERRNO_INVALID_ARGUMENT;
    *count = list->count;
    return DRMAA_ERRNO_SUCCESS;
}

void drmaa_release_job_ids(struct drmaa_list *list) {
    if (list) list_clear(list);
    free(list);
}

#define SAME_AS(original, name) __typeof__(original) name __attribute__((alias(#original)))
SAME_AS(drmaa_get_next_job_id, drmaa_get_next_attr_name);
SAME_AS(drmaa_get_next_job_id, drmaa_get_next_attr_value);
SAME_AS(drmaa_get_num_job_ids, drmaa_get_num_attr_names);
SAME_AS(drmaa_get_num_job_ids, drmaa_get_num_attr_values);
SAME_AS(drmaa_release_job_ids, drmaa_release_attr_names);
SAME_AS(drmaa_release_job_ids, drmaa_release_attr_values);
