#include "agent/handover/descriptors.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/util.h"

/* The kernel's SCM_MAX_FD. */
#define FDS_PER_MESSAGE 253

/* A message's data is one number: how many descriptors later messages bring. */
struct message {
    uint32_t following;
    struct iovec data;
    struct msghdr header;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(FDS_PER_MESSAGE * sizeof(int))];
};

static void message_init(struct message *message, size_t count)
{
    *message = (struct message){.data = {&message->following, sizeof message->following}};
    message->header = (struct msghdr){.msg_iov = &message->data,
                                      .msg_iovlen = 1,
                                      .msg_control = message->control,
                                      .msg_controllen = CMSG_SPACE(count * sizeof(int))};
}

static int await(int socket_fd, short event, uint64_t deadline_us)
{
    while (poll_until(&(struct pollfd){socket_fd, event, 0}, 1, deadline_us) <= 0)
        if (now_us() >= deadline_us)
            return -ETIMEDOUT;
    return 0;
}

int descriptors_send(int socket_fd, const GArray *fds, uint64_t deadline_us)
{
    for (unsigned sent = 0, count; sent < fds->len; sent += count) {
        count = MIN(fds->len - sent, FDS_PER_MESSAGE);
        struct message message;
        message_init(&message, count);
        message.following = fds->len - sent - count;
        struct cmsghdr *rights = CMSG_FIRSTHDR(&message.header);
        *rights = (struct cmsghdr){.cmsg_len = CMSG_LEN(count * sizeof(int)),
                                   .cmsg_level = SOL_SOCKET,
                                   .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(rights), &g_array_index(fds, int, sent), count * sizeof(int));
        int result = await(socket_fd, POLLOUT, deadline_us);
        if (result < 0)
            return result;
        if (sendmsg(socket_fd, &message.header, MSG_NOSIGNAL | MSG_DONTWAIT) < 0)
            return errno == EPIPE ? -ECONNRESET : -errno;
    }
    return 0;
}

/* Returns how many are still to come. */
static int64_t receive_some(int socket_fd, GArray *fds, uint64_t deadline_us)
{
    struct message message;
    message_init(&message, FDS_PER_MESSAGE);
    int result = await(socket_fd, POLLIN, deadline_us);
    if (result < 0)
        return result;
    ssize_t length = recvmsg(socket_fd, &message.header, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
    /* A peer that ends with messages unread leaves this error, ahead of its own last words. */
    if (length < 0 && errno == ECONNRESET)
        length = recvmsg(socket_fd, &message.header, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
    if (length <= 0)
        return length < 0 ? -errno : -ECONNRESET;

    const struct cmsghdr *rights = CMSG_FIRSTHDR(&message.header);
    if (rights)
        g_array_append_vals(fds, CMSG_DATA(rights), (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int));
    if (message.header.msg_flags & MSG_CTRUNC)
        return -EMFILE;
    return rights && length == sizeof message.following ? (int64_t)message.following : -EBADMSG;
}

int descriptors_receive(int socket_fd, GArray *fds, uint64_t deadline_us)
{
    int64_t following;
    while ((following = receive_some(socket_fd, fds, deadline_us)) > 0)
        continue;
    if (following < 0)
        descriptors_close(fds);
    return (int)following;
}

void descriptors_close(GArray *fds)
{
    for (unsigned i = 0; i < fds->len; i++)
        close_fd(&g_array_index(fds, int, i));
}

void descriptors_expect(unsigned count)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    AUTO_CLOSE int far = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, (int)MIN(count, limit.rlim_cur - 1));
}
