/* Asks and answers whether two hosts of the job use one name for what each has its own of. */
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "connector.h"
#include "scoreboard.h"

static int answer_with(const struct clash *found) { return write(STDOUT_FILENO, found, sizeof *found) < 0; }

int answer_agreement(char agreement) { return answer_with(&(struct clash){{agreement}}); }

int answer_clash(const char *format, ...) {
    char scoreboard[PATH_MAX];
    struct clash found = {0};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(found.line, sizeof found.line, format, arguments);
    va_end(arguments);
    for (char *at = found.line; *at; at++)
        *at = *at < ' ' || *at > '~' ? '?' : *at;
    snprintf(scoreboard, sizeof scoreboard, "%s/scoreboards/%s", agent, attempt);
    scoreboard_fail_job(scoreboard, FAILURE_OUTPUT, found.line);
    return answer_with(&found);
}

int ask_master_for_clash(const char *verb, const char *subject, char *asker) {
    char link[PATH_MAX];
    snprintf(link, sizeof link, "%s/network/node", agent);
    if (readlink(link, strchr(asker, 0), HOST_NAME_SIZE - 1) < 0)
        return 1;
    struct clash found = {0};
    struct far_end far = far_start(MASTER, verb, subject, asker);
    snprintf(found.line, sizeof found.line, "%s", far_rest(&far));
    far_finish(&far, true);
    return answer_with(&found);
}

int near_report(const char *line) {
    if (role == ROLE_MASTER)
        return answer_clash("%s", line);
    return ask_master_for_clash("far-report", line, (char[HOST_NAME_SIZE]){0});
}

/* For hook/pid_files.c. The subject is "HASH PATH", and the first claim counts. */
int far_claim_file(const char *subject, const char *node) {
    char hash[17] = "";
    int path_at = 0;
    sscanf(subject, "%16s %n", hash, &path_at);
    const char *first = hosts_claim_for_good(hash, node);
    if (strcmp(first, node) == 0)
        return answer_agreement(0);
    return answer_clash("%.200s is named by a pid that both %.64s and %.64s have given out, since they can "
                        "make no pid namespace; name it with mktemp, or see `bpspool doctor`",
                        subject + path_at, first, node);
}

int near_claim_file(const char *subject) {
    return ask_master_for_clash("far-claim-file", subject, (char[HOST_NAME_SIZE]){0});
}
