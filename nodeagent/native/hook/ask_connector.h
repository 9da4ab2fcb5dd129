/* What the wrappers of socket functions share: a way to ask the job's other hosts. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#include "hook.h"
#include "network.h"

/* None of these changes errno. */

enum role hook_role(void);

/* An option of SOL_SOCKET, or 0. */
uint64_t socket_option(int fd, int name);

/* Starts `connector VERB SUBJECT` (connector/main.c) with `fd`, if any, as its stdin, and waits for
 * its answer. It leaves the caller no child, descriptor or signal. */
bool ask_connector(const char *verb, const char *subject, int fd, void *answer, size_t size);

/* The same for the verbs that look for a clash. If there is one, this says so, and unlike the others
 * sets errno. The connector has failed the job by then. `agreement` may be NULL. */
bool finds_clash(const char *verb, const char *subject, char *agreement);

/* The same for the verbs that take an address, and answer with a number (network.h). */
int ask_about(const char *verb, const struct address *address, int fd);
