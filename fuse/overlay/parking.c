#include "fuse/overlay/parking.h"

#include <assert.h>
#include <errno.h>
#include <sys/eventfd.h>

#include "common/lock.h"
#include "common/util.h"

struct parking {
    struct stats *stats;
    int wake_fd;
    _Atomic unsigned count;
    _Atomic bool awake;

    pthread_mutex_t lock; /* guards the rest. The locks of conditions nest inside it */
    bool frozen;
    uint64_t arrivals;
    unsigned threads[PARKED_CLASSES];
    GQueue queues[PARKED_CLASSES]; /* oldest first */
};

int parking_new(struct stats *stats, struct parking **created)
{
    int wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (wake_fd < 0)
        return -errno;
    struct parking *parking = g_new0(struct parking, 1);
    parking->stats = stats;
    parking->wake_fd = wake_fd;
    pthread_mutex_init(&parking->lock, NULL);
    *created = parking;
    return 0;
}

void parking_free(struct parking *parking)
{
    if (!parking)
        return;
    assert(parking->count == 0);
    close_fd(&parking->wake_fd);
    pthread_mutex_destroy(&parking->lock);
    g_free(parking);
}

/* No wake is lost: whoever parks a request counts it first, and then wakes the parking itself. */
void parking_wake(struct parking *parking)
{
    if (parking->count > 0 && !atomic_exchange(&parking->awake, true))
        eventfd_write(parking->wake_fd, 1);
}

bool parking_is_awake(const struct parking *parking)
{
    return parking->awake;
}

int parking_wake_fd(const struct parking *parking)
{
    return parking->wake_fd;
}

void parking_set_frozen(struct parking *parking, bool frozen)
{
    LOCKED(&parking->lock);
    parking->frozen = frozen;
    parking_wake(parking);
}

static bool is_open(const struct parking *parking, enum request_class kind)
{
    const struct request_limits *limits = &request_limits[kind];
    return !(parking->frozen && limits->waits_for_thaw) &&
           parking->threads[kind] < limits->max_threads;
}

bool parking_enter(struct parking *parking, enum request_class kind)
{
    assert(kind < PARKED_CLASSES);
    LOCKED(&parking->lock);
    bool open = is_open(parking, kind);
    parking->threads[kind] += open;
    return open;
}

void parking_leave(struct parking *parking, enum request_class kind)
{
    LOCKED(&parking->lock);
    assert(parking->threads[kind] > 0);
    if (parking->threads[kind]-- == request_limits[kind].max_threads)
        parking_wake(parking);
}

static struct parked_request *request_at(GList *link)
{
    return link ? link->data : NULL;
}

void parking_add(struct parking *parking, const struct parked_request *request)
{
    assert(request->kind < PARKED_CLASSES);
    struct parked_request *parked = g_memdup2(request, sizeof *request);
    parked->link = (GList){.data = parked};
    GQueue *queue = &parking->queues[parked->kind];

    LOCKED(&parking->lock);
    GList *younger = NULL;
    if (parked->arrival == 0) {
        parked->arrival = ++parking->arrivals;
    } else {
        for (younger = queue->head; younger && request_at(younger)->arrival < parked->arrival;)
            younger = younger->next;
    }
    g_queue_insert_before_link(queue, younger, &parked->link);
    stats_set(&parking->stats->parked_requests, ++parking->count);
    parking_wake(parking);
}

static bool remove_request(struct parking *parking, struct parked_request *parked,
                           struct parked_request *request)
{
    if (!parked)
        return false;
    g_queue_unlink(&parking->queues[parked->kind], &parked->link);
    stats_set(&parking->stats->parked_requests, --parking->count);
    *request = *parked;
    g_free(parked);
    return true;
}

/* A request whose condition is not met does not hold up those behind it. */
static struct parked_request *first_ready(const struct parking *parking, enum request_class kind)
{
    if (!is_open(parking, kind))
        return NULL;
    for (GList *link = parking->queues[kind].head; link; link = link->next) {
        const struct condition *condition = &request_at(link)->condition;
        if (!condition->is_met || condition->is_met(condition->object))
            return request_at(link);
    }
    return NULL;
}

bool parking_take(struct parking *parking, struct parked_request *request)
{
    LOCKED(&parking->lock);
    /* Before the look, so that a condition which is met meanwhile wakes the parking again. */
    parking->awake = false;
    struct parked_request *oldest = NULL;
    for (enum request_class kind = 0; kind < PARKED_CLASSES; kind++) {
        struct parked_request *ready = first_ready(parking, kind);
        if (ready && (!oldest || ready->arrival < oldest->arrival))
            oldest = ready;
    }
    if (!remove_request(parking, oldest, request))
        return false;
    parking_wake(parking);
    return true;
}

bool parking_take_any(struct parking *parking, struct parked_request *request)
{
    LOCKED(&parking->lock);
    struct parked_request *any = NULL;
    for (size_t i = 0; i < PARKED_CLASSES && !any; i++)
        any = request_at(parking->queues[i].head);
    return remove_request(parking, any, request);
}
