/*
 * A slow, breakable network on loopback: network ADDRESS PORT TARGET_PORT [TARGET_NAMESPACE]
 *
 * It obeys one command a line on standard input, answers each with the bytes forwarded to the
 * target and from it, and exits when the input ends. tests/lab/network.py describes the commands.
 */
#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <inttypes.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/util.h"

#define MAX_CONNECTIONS 64
#define READ_BYTES (256 * KIB)
#define WINDOW_BYTES (4 * MIB)
#define MAX_LATENESS_US 100
#define NEVER UINT64_MAX

enum direction {
    TO_TARGET,
    FROM_TARGET,
    DIRECTIONS,
};

struct chunk {
    uint64_t due_us;
    size_t length; /* 0: the sender has closed */
    size_t sent;
    char bytes[];
};

/* One direction of a connection. `fd` is the sender's socket. */
struct flow {
    int fd;
    GQueue chunks;
    size_t queued_bytes;
    bool ended, receiver_full;
};

struct connection {
    bool open;
    struct flow flows[DIRECTIONS];
};

struct network {
    int listener;
    bool refusing;
    struct addrinfo *target;
    uint64_t round_trip_us, bytes_per_second;
    double lateness_us; /* how late timers fire on average; they are set that much earlier */
    bool stalled[DIRECTIONS];
    double busy_until_us[DIRECTIONS];
    uint64_t forwarded[DIRECTIONS];
    struct connection connections[MAX_CONNECTIONS];
};

static void require(bool condition, const char *what)
{
    if (!condition) {
        fprintf(stderr, "network: %s: %s\n", what, strerror(errno));
        exit(1);
    }
}

static struct addrinfo *resolve(const char *address, const char *port)
{
    struct addrinfo hints = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
    struct addrinfo *result;
    require(getaddrinfo(address, port, &hints, &result) == 0, address);
    return result;
}

static void enable(int fd, int level, int option)
{
    setsockopt(fd, level, option, &(int){1}, sizeof(int));
}

static void close_connection(struct connection *connection, bool reset)
{
    struct linger linger = {.l_onoff = reset};

    for (int way = 0; connection->open && way < DIRECTIONS; way++) {
        struct flow *flow = &connection->flows[way];
        setsockopt(flow->fd, SOL_SOCKET, SO_LINGER, &linger, sizeof(linger));
        close_fd(&flow->fd);
        g_queue_clear_full(&flow->chunks, g_free);
    }
    *connection = (struct connection){0};
}

static void accept_connection(struct network *network)
{
    AUTO_CLOSE int initiator = accept(network->listener, NULL, NULL);
    AUTO_CLOSE int target = socket(network->target->ai_family, SOCK_STREAM, 0);

    if (initiator < 0 || target < 0 ||
        connect(target, network->target->ai_addr, network->target->ai_addrlen) < 0)
        return;
    enable(initiator, IPPROTO_TCP, TCP_NODELAY);
    enable(target, IPPROTO_TCP, TCP_NODELAY);
    for (int i = 0; i < MAX_CONNECTIONS; i++) {
        struct connection *connection = &network->connections[i];
        if (!connection->open) {
            connection->open = true;
            connection->flows[TO_TARGET].fd = take_fd(&initiator);
            connection->flows[FROM_TARGET].fd = take_fd(&target);
            return;
        }
    }
}

/* Replies bear the whole round trip: the ends cannot tell, and one timer errs less than two. */
static uint64_t arrival_us(struct network *network, enum direction way, size_t length)
{
    double sent_us = (double)now_us();

    if (network->bytes_per_second) {
        sent_us = MAX(sent_us, network->busy_until_us[way]) +
                  (double)length * US_PER_SECOND / (double)network->bytes_per_second;
        network->busy_until_us[way] = sent_us;
    }
    return (uint64_t)sent_us + (way == FROM_TARGET ? network->round_trip_us : 0);
}

static void receive(struct network *network, struct flow *flow, enum direction way)
{
    static char buffer[READ_BYTES];
    ssize_t got = recv(flow->fd, buffer, sizeof(buffer), MSG_DONTWAIT);

    if (got < 0 && errno == EAGAIN)
        return;
    size_t length = got < 0 ? 0 : got;
    struct chunk *chunk = g_malloc(sizeof(*chunk) + length);
    *chunk = (struct chunk){.due_us = arrival_us(network, way, length), .length = length};
    memcpy(chunk->bytes, buffer, length);
    g_queue_push_tail(&flow->chunks, chunk);
    flow->queued_bytes += length;
    flow->ended = length == 0;
}

/* Sends what is due, and returns when to come back. */
static uint64_t deliver(struct network *network, struct connection *connection, enum direction way)
{
    struct flow *flow = &connection->flows[way];
    struct chunk *chunk;

    flow->receiver_full = false;
    while (!network->stalled[way] && (chunk = g_queue_peek_head(&flow->chunks))) {
        uint64_t wake_us = chunk->due_us - (uint64_t)network->lateness_us;
        if (wake_us > now_us())
            return wake_us;

        ssize_t sent = send(connection->flows[!way].fd, chunk->bytes + chunk->sent,
                            chunk->length - chunk->sent, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (sent <= 0) {
            flow->receiver_full = sent < 0 && errno == EAGAIN;
            if (!flow->receiver_full)
                close_connection(connection, false);
            break;
        }
        network->forwarded[way] += sent;
        flow->queued_bytes -= sent;
        chunk->sent += sent;
        if (chunk->sent == chunk->length)
            g_free(g_queue_pop_head(&flow->chunks));
    }
    return NEVER;
}

static void set_refusing(struct network *network, bool refusing)
{
    /* The socket stays bound, so that nobody else takes the port. */
    if (refusing)
        shutdown(network->listener, SHUT_RD);
    else
        require(listen(network->listener, MAX_CONNECTIONS) == 0, "listen");
    network->refusing = refusing;
}

static bool obey_command(struct network *network)
{
    char line[128], name[16];
    uint64_t first, second;

    if (!fgets(line, sizeof(line), stdin))
        return false;
    errno = EINVAL;
    require(sscanf(line, "%15s %" SCNu64 " %" SCNu64, name, &first, &second) == 3, line);

    if (strcmp(name, "shape") == 0) {
        network->round_trip_us = first;
        network->bytes_per_second = second;
    } else if (strcmp(name, "stall") == 0) {
        network->stalled[TO_TARGET] = first;
        network->stalled[FROM_TARGET] = second;
    } else if (strcmp(name, "refuse") == 0) {
        set_refusing(network, first);
    } else if (strcmp(name, "cut") == 0) {
        for (int i = 0; i < MAX_CONNECTIONS; i++)
            close_connection(&network->connections[i], true);
    } else {
        require(strcmp(name, "count") == 0, line);
    }
    printf("%" PRIu64 " %" PRIu64 "\n", network->forwarded[TO_TARGET],
           network->forwarded[FROM_TARGET]);
    return fflush(stdout) == 0;
}

static void wait_for_events(struct network *network, struct pollfd *fds, nfds_t count,
                            uint64_t wake_us)
{
    uint64_t now = now_us();
    uint64_t wait_us = wake_us > now ? wake_us - now : 0;
    struct timespec timeout = {wait_us / US_PER_SECOND, wait_us % US_PER_SECOND * 1000};

    if (ppoll(fds, count, wake_us == NEVER ? NULL : &timeout, NULL) == 0 && wait_us > 0) {
        uint64_t late_us = now_us() - wake_us;
        network->lateness_us += ((double)MIN(late_us, MAX_LATENESS_US) - network->lateness_us) / 32;
    }
}

static struct pollfd interest(const struct connection *connection, enum direction way)
{
    const struct flow *flow = &connection->flows[way];
    short events = (!flow->ended && flow->queued_bytes < WINDOW_BYTES ? POLLIN : 0) |
                   (connection->flows[!way].receiver_full ? POLLOUT : 0);
    return (struct pollfd){.fd = connection->open && events ? flow->fd : -1, .events = events};
}

static bool serve_once(struct network *network)
{
    struct pollfd fds[2 + DIRECTIONS * MAX_CONNECTIONS] = {
        {.fd = STDIN_FILENO, .events = POLLIN},
        {.fd = network->refusing ? -1 : network->listener, .events = POLLIN},
    };
    struct pollfd *sockets = fds + 2;
    uint64_t wake_us = NEVER;
    int count = 0;

    for (int i = 0; i < MAX_CONNECTIONS; i++) {
        struct connection *connection = &network->connections[i];
        for (int way = 0; way < DIRECTIONS; way++) {
            uint64_t next_us = deliver(network, connection, way);
            wake_us = MIN(wake_us, next_us);
        }
        for (int way = 0; way < DIRECTIONS; way++)
            sockets[DIRECTIONS * i + way] = interest(connection, way);
        if (connection->open)
            count = DIRECTIONS * (i + 1);
    }
    wait_for_events(network, fds, 2 + count, wake_us);

    for (int i = 0; i < count; i++)
        if ((sockets[i].events & POLLIN) && (sockets[i].revents & ~POLLOUT))
            receive(network, &network->connections[i / DIRECTIONS].flows[i % DIRECTIONS],
                    i % DIRECTIONS);
    if (fds[1].revents)
        accept_connection(network);
    return !fds[0].revents || obey_command(network);
}

int main(int argc, char **argv)
{
    static struct network network;

    if (argc != 4 && argc != 5) {
        fputs("usage: network ADDRESS PORT TARGET_PORT [TARGET_NAMESPACE]\n", stderr);
        return 2;
    }
    prctl(PR_SET_TIMERSLACK, 1);
    setvbuf(stdin, NULL, _IONBF, 0);

    struct addrinfo *address = resolve(argv[1], argv[2]);
    network.target = resolve(argv[1], argv[3]);
    network.listener = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK, 0);
    require(network.listener >= 0, "socket");
    enable(network.listener, SOL_SOCKET, SO_REUSEADDR);
    require(bind(network.listener, address->ai_addr, address->ai_addrlen) == 0, "bind");
    freeaddrinfo(address);
    set_refusing(&network, false);
    if (argc == 5)
        require(setns(open(argv[4], O_RDONLY), CLONE_NEWNET) == 0, argv[4]);

    while (serve_once(&network))
        continue;
    return 0;
}
