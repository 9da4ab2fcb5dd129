#include "abstract_names.h"

#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* UDIAG_SHOW_UID and UNIX_DIAG_UID, which came with Linux 5.3. */
enum { SHOW_UID = 0x40, ATTRIBUTE_UID = 7 };

static bool is_foreign_listener(struct nlmsghdr *header, const struct address *address) {
    struct unix_diag_msg *socket = NLMSG_DATA(header);
    size_t length = address->length - sizeof(sa_family_t);
    int left = (int)(header->nlmsg_len - NLMSG_LENGTH(sizeof *socket));
    bool has_name = false, is_others = false;
    for (struct rtattr *at = (void *)(socket + 1); RTA_OK(at, left); at = RTA_NEXT(at, left)) {
        if (at->rta_type == UNIX_DIAG_NAME)
            has_name = RTA_PAYLOAD(at) == length && !memcmp(RTA_DATA(at), address->local.sun_path, length);
        if (at->rta_type == ATTRIBUTE_UID) is_others = *(uid_t *)RTA_DATA(at) != (uid_t)syscall(SYS_geteuid);
    }
    return has_name && is_others && socket->udiag_type == SOCK_STREAM;
}

bool abstract_name_is_foreign(const struct address *address) {
    struct {
        struct nlmsghdr header;
        struct unix_diag_req body;
    } request = {{sizeof request, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST | NLM_F_DUMP, 0, 0},
                 {.sdiag_family = AF_UNIX, .udiag_states = 1 << TCP_LISTEN,
                  .udiag_show = UDIAG_SHOW_NAME | SHOW_UID}};
    char replies[8192] __attribute__((aligned));
    int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    bool found = false, has_more = write(fd, &request, sizeof request) > 0;
    for (ssize_t left; has_more && !found && (left = read(fd, replies, sizeof replies)) > 0;)
        for (struct nlmsghdr *at = (void *)replies; has_more && NLMSG_OK(at, left); at = NLMSG_NEXT(at, left))
            found |= (has_more = at->nlmsg_type == SOCK_DIAG_BY_FAMILY) && is_foreign_listener(at, address);
    close(fd);
    return found;
}
