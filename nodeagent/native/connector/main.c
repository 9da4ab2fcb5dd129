/* The connector: makes a connection, or looks a name or a port up, on another host of the job.

       program --- near connector --- ghost === keeper --- far connector --- server

   The hook starts the near one (hook/ask_connector.h), and reads the answer from its stdout. That
   starts far ones through `ghost --on HOST --service`. So they run as the job's owner, and the
   bytes are encrypted and outlast a broken link like any program's streams.

       near                               far, on the master          far, on a node
       connect ADDRESS <SOCKET            far-connect ADDRESS DIR     far-connect ADDRESS DIR
       look ADDRESS, claim ADDRESS        far-look, far-claim ADDRESS ASKER     far-tcp ADDRESS MARK
       find-receiver ADDRESS              far-find-receiver ADDRESS MARK        far-udp ADDRESS
       resolve NAME                       far-resolve NAME
       find-memory SUBJECT                far-find-memory SUBJECT ASKER         far-has-memory SUBJECT MARK
       find-file SUBJECT                  far-find-file SUBJECT ASKER
       report LINE                        far-report LINE
       claim-file SUBJECT                 far-claim-file SUBJECT NODE

   ADDRESS is a struct sockaddr in hexadecimal. All signals are blocked from the start. */
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "connector.h"
#include "hook_environment.h"

const char *agent, *attempt;
enum role role;

int answer(int outcome) { return write(STDOUT_FILENO, &outcome, sizeof outcome) < 0; }

/* Holding on to the program's files or its directory would keep others waiting for them. */
static void leave_program(void) {
    char programs[PATH_MAX];
    prctl(PR_SET_NAME, CONNECTOR_TITLE);
    setsid();
    DIR *listing = opendir("/proc/self/fd");
    for (struct dirent *entry; listing && (entry = readdir(listing));)
        if (atoi(entry->d_name) > STDOUT_FILENO && atoi(entry->d_name) != dirfd(listing))
            close(atoi(entry->d_name));
    if (!listing || closedir(listing) < 0 || chdir("/") < 0)
        exit(1);
    int null = open("/dev/null", O_WRONLY);
    if (null != STDERR_FILENO)
        exit(1);
    snprintf(programs, sizeof programs, "%s/bin", agent);
    setenv("PATH", programs, true); /* The far keeper turns it into its own agent's. */
}

/* A static program cannot load the modules of nsswitch.conf, so getent does the looking. */
static int far_resolve(const char *name) {
    setenv("PATH", "/usr/bin:/bin:/run/current-system/sw/bin", true);
    execlp("getent", "getent", "ahosts", "--", name, NULL);
    return 127;
}

static int usage(void) {
    fputs("connector: this is a part of bpspool, which starts it inside a job\n", stderr);
    return 2;
}

static int run_near(const char *verb, const char *word) {
    char directory[PATH_MAX];
    struct subject subject = {.hex = word, .directory = "/"};
    if (getcwd(directory, sizeof directory))
        subject.directory = directory;
    leave_program();
    if (!strcmp(verb, "resolve"))
        return near_resolve(word);
    if (!strcmp(verb, "find-memory"))
        return near_find_memory(word);
    if (!strcmp(verb, "find-file"))
        return near_find_file(word);
    if (!strcmp(verb, "claim-file"))
        return near_claim_file(word);
    if (!strcmp(verb, "report"))
        return near_report(word);
    if (!address_from_hex(&subject.address, word))
        return usage();
    if (!strcmp(verb, "connect"))
        return near_connect(&subject);
    if (!strcmp(verb, "look") || !strcmp(verb, "claim"))
        return near_check_port(&subject, verb);
    return strcmp(verb, "find-receiver") ? usage() : near_find_receiver(&subject);
}

static int run_far(const char *verb, const char *word, const char *more) {
    struct subject subject = {.hex = word, .directory = more};
    if (!strcmp(verb, "resolve"))
        return far_resolve(word);
    if (!strcmp(verb, "find-memory"))
        return far_find_memory(word, more);
    if (!strcmp(verb, "find-file"))
        return far_find_file(word, more);
    if (!strcmp(verb, "claim-file"))
        return far_claim_file(word, more);
    if (!strcmp(verb, "report"))
        return answer_clash("%s", word);
    if (!strcmp(verb, "has-memory"))
        return far_has_memory(word, more);
    if (!address_from_hex(&subject.address, word))
        return usage();
    if (!strcmp(verb, "connect"))
        return far_connect(&subject);
    if (!strcmp(verb, "look") || !strcmp(verb, "claim"))
        return answer(hosts_check_port(&subject, more, *verb == 'c'));
    if (!strcmp(verb, "tcp") || !strcmp(verb, "udp"))
        return far_probe(&subject, *verb == 't' ? IPPROTO_TCP : IPPROTO_UDP, more);
    return strcmp(verb, "find-receiver") ? usage() : far_find_receiver(&subject, more);
}

int main(int argc, char **argv) {
    agent = getenv("BPSPOOL_AGENT");
    attempt = getenv("BPSPOOL_ATTEMPT");
    if (!agent || !attempt || argc < 3 || strlen(agent) + strlen(attempt) + 32 > HOOK_PATH_MAX)
        return usage();
    role = network_role(agent, attempt);
    if (strncmp(argv[1], "far-", 4) != 0)
        return run_near(argv[1], argv[2]);
    return run_far(argv[1] + 4, argv[2], argc > 3 ? argv[3] : "");
}
