#include "fuse/overlay/workers.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "agent/files/lock.h"
#include "common/busy_poll.h"
#include "common/util.h"

#define KEPT_IDLE_THREADS 3
#define IDLE_TIMEOUT_MS 10000
#define STACK_SIZE (512 * KIB)

/* Sleeping and being woken costs about this long, so waiting awake for longer cannot pay. */
#define POLL_US ((uint64_t)40)
#define MAX_LONG_PAUSES 8

struct workers {
    struct kernel *kernel;
    int epoll_fd; /* reports /dev/fuse once each time that it is armed, and `exit_fd` always */
    int exit_fd;
    _Atomic bool has_listener;
    _Atomic bool stopping;
    _Atomic unsigned idle_threads;

    /* The listener's. */
    uint64_t quiet_since_us; /* 0 while requests are waiting */
    unsigned long_pauses;
    struct busy_poll busy_poll;

    pthread_mutex_t lock; /* for starting and ending threads */
    pthread_cond_t all_ended;
    unsigned threads;
};

struct worker {
    struct workers *workers;
    void *buffer;
    bool listening;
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

/* In this order: a thread that is woken while there is a listener goes back to sleep. */
static void stop_listening(struct worker *worker)
{
    worker->listening = false;
    worker->workers->has_listener = false;
    set_armed(worker->workers, true);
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
    if (self && !self->listening && become_listener(self))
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

/* Returns when requests have stopped coming, or when another thread has taken over. */
static void listen_for_requests(struct worker *worker)
{
    struct workers *workers = worker->workers;
    while (worker->listening && !workers->stopping) {
        ssize_t length = kernel_receive(workers->kernel, worker->buffer);
        if (length >= 0) {
            note_arrival(workers);
            kernel_process(workers->kernel, worker->buffer, length);
            workers_step_back();
        } else if (length == -ENODEV) {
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
        if (workers->stopping || (ready > 0 && become_listener(worker))) {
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
    if ((workers->epoll_fd = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
        (workers->exit_fd = eventfd(0, EFD_CLOEXEC)) < 0 ||
        epoll_ctl(workers->epoll_fd, EPOLL_CTL_ADD, workers->kernel->fd, &request) < 0 ||
        epoll_ctl(workers->epoll_fd, EPOLL_CTL_ADD, workers->exit_fd, &end) < 0)
        return -errno;
    return add_thread(workers);
}

int workers_start(struct kernel *kernel, struct workers **started)
{
    struct workers *workers = g_new0(struct workers, 1);
    workers->kernel = kernel;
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
    close_fd(&workers->epoll_fd);
    close_fd(&workers->exit_fd);
    g_free(workers);
}
