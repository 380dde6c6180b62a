#include "fuse/overlay/workers.h"

#include <assert.h>
#include <errno.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/busy_poll.h"
#include "common/lock.h"
#include "common/log.h"
#include "common/util.h"
#include "fuse/overlay/io_priority.h"
#include "fuse/overlay/relief.h"

#define KEPT_IDLE_THREADS 3
#define IDLE_TIMEOUT_MS 10000

/* With more threads than this, each gives back the pages of its buffer before it sleeps. */
#define MAX_KEPT_BUFFERS 32
#define STACK_SIZE (512 * KIB)

/* Sleeping and being woken costs about this long, so waiting awake for longer cannot pay. */
#define POLL_US ((uint64_t)40)
#define MAX_LONG_PAUSES 8

struct workers {
    struct kernel *kernel;
    struct parking *parking;
    struct inbox *inbox;
    bool follows_io_priority;
    /* Reports /dev/fuse once each time that it is armed, each wake and timer once, and `exit_fd`
     * always. */
    int epoll_fd;
    int exit_fd;
    _Atomic bool has_listener, may_be_armed;
    struct relief relief;
    _Atomic bool stopping;
    _Atomic unsigned idle_threads;

    _Atomic bool intake_is_open;
    _Atomic unsigned awaiting;   /* see workers_begin_awaiting_requests() */
    _Atomic unsigned unanswered; /* with those, and with the one that is about to be read */

    /* The listener's. */
    uint64_t quiet_since_us; /* 0 while requests are waiting */
    unsigned long_pauses;
    struct busy_poll busy_poll;
    bool served_parked; /* last, so that a new request is next */

    pthread_mutex_t lock; /* for starting and ending threads */
    pthread_cond_t all_ended;
    _Atomic unsigned threads;
};

enum request_state {
    STATE_UNCOUNTED, /* it is of the free class, or has not had to block */
    STATE_COUNTED,   /* this thread is one of those that its class may have */
    STATE_PARKED,
};

struct worker {
    struct workers *workers;
    void *buffer;
    bool listening;
    bool defers_relief;            /* during this request */
    struct parked_request request; /* the one being served */
    enum request_state state;
};

static __thread struct worker *self;

static void *run_worker(void *argument);

static void set_armed(struct workers *workers, bool armed)
{
    struct epoll_event event = {.events = EPOLLONESHOT | (armed ? EPOLLIN : 0)};
    epoll_ctl(workers->epoll_fd, EPOLL_CTL_MOD, workers->kernel->fd, &event);
}

static int add_thread(struct workers *workers)
{
    LOCKED(&workers->lock);
    if (workers->threads == WORKERS_MAX_THREADS)
        return -EAGAIN;
    /* Mapped, so that only the pages that requests reach take memory, and only while it lives. */
    void *buffer =
        mmap(NULL, KERNEL_BUFFER_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (buffer == MAP_FAILED)
        return -errno;
    struct worker *worker = g_new(struct worker, 1);
    *worker = (struct worker){.workers = workers, .buffer = buffer};

    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    pthread_t thread;
    workers->idle_threads++;
    int failure = pthread_create(&thread, &attributes, run_worker, worker);
    pthread_attr_destroy(&attributes);
    if (failure) {
        workers->idle_threads--;
        munmap(buffer, KERNEL_BUFFER_SIZE);
        g_free(worker);
    }
    workers->threads += !failure;
    return -failure;
}

static bool become_listener(struct worker *worker)
{
    worker->listening = !atomic_exchange(&worker->workers->has_listener, true);
    return worker->listening;
}

static bool takes_new_requests(const struct workers *workers)
{
    return workers->intake_is_open || workers->awaiting > 0;
}

/* For whoever has just made that true. A listener sees it by itself. */
static void call_listener(struct workers *workers)
{
    workers->may_be_armed = true;
    set_armed(workers, true);
}

void workers_set_intake(struct workers *workers, bool open)
{
    workers->intake_is_open = open;
    if (open)
        call_listener(workers);
}

bool workers_have_answered_all(const struct workers *workers)
{
    return workers->unanswered == 0;
}

void workers_begin_awaiting_requests(struct workers *workers)
{
    workers->unanswered++;
    workers->awaiting++;
    /* With the intake closed since, the last listener may have left nobody to be woken. */
    if (!workers->intake_is_open)
        call_listener(workers);
}

void workers_end_awaiting_requests(struct workers *workers)
{
    workers->awaiting--;
    workers->unanswered--;
}

/* In this order: a thread that is woken while there is a listener goes back to sleep. */
static void stop_listening(struct worker *worker)
{
    struct workers *workers = worker->workers;
    worker->listening = false;
    if (!worker->defers_relief)
        workers->may_be_armed = true;
    workers->has_listener = false;
    if (worker->defers_relief)
        relief_defer(&workers->relief);
    else if (takes_new_requests(workers))
        set_armed(workers, true);
    if (parking_is_awake(workers->parking))
        eventfd_write(parking_wake_fd(workers->parking), 1);
}

bool workers_is_listener(void)
{
    return self && self->listening;
}

void workers_step_aside(void)
{
    if (!workers_is_listener())
        return;
    if (self->workers->idle_threads == 0)
        add_thread(self->workers);
    stop_listening(self);
}

void workers_step_back(void)
{
    if (self && !self->listening && become_listener(self) &&
        atomic_exchange(&self->workers->may_be_armed, false))
        set_armed(self->workers, false);
}

void workers_announce_exit(struct workers *workers)
{
    workers->stopping = true;
    eventfd_write(workers->exit_fd, 1);
}

/* Returns whether to look again. After some long pauses in a row, not until a short one. */
static bool stay_awake(struct workers *workers)
{
    workers->quiet_since_us = workers->quiet_since_us ?: now_us();
    return workers->long_pauses < MAX_LONG_PAUSES &&
           busy_poll_yield(&workers->busy_poll, workers->quiet_since_us + POLL_US);
}

static void note_arrival(struct workers *workers)
{
    if (workers->quiet_since_us == 0)
        return;
    /* Twice the time, since a pause that was slept through includes the waking. */
    bool was_short = now_us() - workers->quiet_since_us < 2 * POLL_US;
    workers->long_pauses = was_short ? 0 : MIN(workers->long_pauses + 1, MAX_LONG_PAUSES);
    workers->quiet_since_us = 0;
}

static void set_state(struct worker *worker, enum request_state state)
{
    if (worker->state == STATE_COUNTED)
        parking_leave(worker->workers->parking, worker->request.kind);
    worker->state = state;
}

static bool enter_class(struct worker *worker)
{
    assert(worker->state == STATE_UNCOUNTED);
    bool entered = parking_enter(worker->workers->parking, worker->request.kind);
    worker->state = entered ? STATE_COUNTED : STATE_PARKED;
    return entered;
}

/* fuse_reply_none() makes libfuse forget a request, and tells the kernel nothing. */
bool workers_begin_blocking(fuse_req_t request)
{
    if (!enter_class(self)) {
        fuse_reply_none(request);
        return false;
    }
    workers_step_aside();
    return true;
}

void workers_park(fuse_req_t request, struct condition condition)
{
    set_state(self, STATE_PARKED);
    self->request.condition = condition;
    fuse_reply_none(request);
}

bool workers_would_park_as_pipe(void)
{
    return self->request.kept.pipe_fd >= 0;
}

void workers_protect_if_parked(const char *bytes)
{
    self->request.kept.protected_at = bytes - (const char *)kernel_request_in(self->buffer);
}

/* Serves or parks the request in the worker's buffer. */
static void serve(struct worker *worker)
{
    struct workers *workers = worker->workers;
    struct parked_request *request = &worker->request;
    const struct fuse_in_header *header = kernel_request_in(worker->buffer);
    request->kind = request_class_of(header);
    request->condition = (struct condition){0};
    worker->defers_relief = relief_note_request(&workers->relief, header);
    if (workers->follows_io_priority)
        io_priority_follow_caller(header);
    bool asks_if_it_blocks = header->opcode == FUSE_WRITE || request->kind == REQUEST_FORGET;
    if (request->kind == REQUEST_FREE || asks_if_it_blocks || enter_class(worker))
        kernel_process(workers->kernel, worker->buffer, request->kept.length);

    if (worker->state == STATE_PARKED) {
        log_debug("overlay: request %ju (%s) is parked", (uintmax_t)header->unique,
                  request_limits[request->kind].name);
        inbox_keep(workers->inbox, worker->buffer, &request->kept);
        parking_add(workers->parking, request);
    } else {
        inbox_discard(workers->inbox, &request->kept);
        workers->unanswered--;
    }
    set_state(worker, STATE_UNCOUNTED);
    worker->defers_relief = false;
}

static bool resume_parked(struct worker *worker)
{
    struct workers *workers = worker->workers;
    if (!parking_is_awake(workers->parking) || !parking_take(workers->parking, &worker->request))
        return false;
    inbox_restore(workers->inbox, worker->buffer, &worker->request.kept);
    log_debug("overlay: request %ju goes on",
              (uintmax_t)((struct fuse_in_header *)kernel_request_in(worker->buffer))->unique);
    return true;
}

/* Counted first, so that whoever closes the intake and then finds none knows that none will come.
 */
static ssize_t receive_new(struct worker *worker)
{
    struct workers *workers = worker->workers;
    workers->unanswered++;
    ssize_t length = takes_new_requests(workers)
                         ? inbox_receive(workers->inbox, worker->buffer, &worker->request.kept)
                         : -EAGAIN;
    if (length < 0)
        workers->unanswered--;
    return length;
}

/* Parked and new requests take turns, so that a thaw does not hold up reads. */
static int next_request(struct worker *worker)
{
    struct workers *workers = worker->workers;
    workers->served_parked = !workers->served_parked && resume_parked(worker);
    if (workers->served_parked)
        return 0;
    worker->request.arrival = 0;
    ssize_t length = receive_new(worker);
    if (length == -EAGAIN && (workers->served_parked = resume_parked(worker)))
        return 0;
    return (int)MIN(length, 0);
}

/* Returns when requests have stopped coming, or when another thread has taken over. */
static void listen_for_requests(struct worker *worker)
{
    struct workers *workers = worker->workers;
    while (worker->listening && !workers->stopping) {
        int result = next_request(worker);
        if (result == 0) {
            note_arrival(workers);
            serve(worker);
            workers_step_back();
        } else if (result == -ENODEV) {
            workers_announce_exit(workers);
        } else if (!stay_awake(workers)) {
            stop_listening(worker);
        }
    }
}

/* Returns false if the thread is to end. Either way it no longer counts as idle. */
static bool wait_for_turn(struct worker *worker)
{
    struct workers *workers = worker->workers;
    for (;;) {
        struct epoll_event event;
        int timeout_ms = workers->idle_threads > KEPT_IDLE_THREADS ? IDLE_TIMEOUT_MS : -1;
        int ready = epoll_wait(workers->epoll_fd, &event, 1, timeout_ms);
        bool is_called = ready > 0 && (event.data.ptr != &workers->relief ||
                                       relief_is_overdue(&workers->relief));
        if (workers->stopping || (is_called && become_listener(worker))) {
            workers->idle_threads--;
            return !workers->stopping;
        }
        unsigned idle = workers->idle_threads;
        if (ready == 0 && idle > KEPT_IDLE_THREADS &&
            atomic_compare_exchange_strong(&workers->idle_threads, &idle, idle - 1))
            return false;
    }
}

static void *run_worker(void *argument)
{
    self = argument;
    struct workers *workers = self->workers;
    pthread_setname_np(pthread_self(), "bass-overlay");
    while (wait_for_turn(self)) {
        listen_for_requests(self);
        if (workers->threads > MAX_KEPT_BUFFERS)
            madvise(self->buffer, KERNEL_BUFFER_SIZE, MADV_DONTNEED);
        workers->idle_threads++;
    }
    munmap(self->buffer, KERNEL_BUFFER_SIZE);
    g_free(g_steal_pointer(&self));

    LOCKED(&workers->lock);
    if (--workers->threads == 0)
        pthread_cond_signal(&workers->all_ended);
    return NULL;
}

static int start_first_thread(struct workers *workers)
{
    struct epoll_event request = {.events = EPOLLIN | EPOLLONESHOT}, end = {.events = EPOLLIN};
    struct epoll_event wake = {.events = EPOLLIN | EPOLLET};
    struct epoll_event timer = {.events = EPOLLIN | EPOLLET, .data.ptr = &workers->relief};
    if (relief_init(&workers->relief) < 0 ||
        (workers->epoll_fd = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
        (workers->exit_fd = eventfd(0, EFD_CLOEXEC)) < 0 ||
        epoll_ctl(workers->epoll_fd, EPOLL_CTL_ADD, workers->kernel->fd, &request) < 0 ||
        epoll_ctl(workers->epoll_fd, EPOLL_CTL_ADD, parking_wake_fd(workers->parking), &wake) < 0 ||
        epoll_ctl(workers->epoll_fd, EPOLL_CTL_ADD, workers->relief.timer_fd, &timer) < 0 ||
        epoll_ctl(workers->epoll_fd, EPOLL_CTL_ADD, workers->exit_fd, &end) < 0)
        return -errno;
    return add_thread(workers);
}

int workers_start(struct kernel *kernel, struct parking *parking, bool follows_io_priority,
                  struct workers **started)
{
    struct workers *workers = g_new0(struct workers, 1);
    workers->kernel = kernel;
    workers->parking = parking;
    workers->follows_io_priority = follows_io_priority;
    workers->inbox = inbox_new(kernel);
    workers->epoll_fd = workers->exit_fd = -1;
    pthread_mutex_init(&workers->lock, NULL);
    pthread_cond_init(&workers->all_ended, NULL);

    int result = start_first_thread(workers);
    if (result < 0)
        workers_stop(workers);
    else
        *started = workers;
    return result;
}

int workers_exit_fd(const struct workers *workers)
{
    return workers->exit_fd;
}

void workers_stop(struct workers *workers)
{
    if (!workers)
        return;
    workers_announce_exit(workers);
    pthread_mutex_lock(&workers->lock);
    while (workers->threads > 0)
        pthread_cond_wait(&workers->all_ended, &workers->lock);
    pthread_mutex_unlock(&workers->lock);

    /* Like those that we never read, they fail when the connection ends. */
    for (struct parked_request request; parking_take_any(workers->parking, &request);)
        inbox_discard(workers->inbox, &request.kept);
    inbox_free(workers->inbox);
    relief_clear(&workers->relief);
    close_fd(&workers->epoll_fd);
    close_fd(&workers->exit_fd);
    g_free(workers);
}
