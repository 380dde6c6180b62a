#include "tests/unit/unit.h"

#include <errno.h>
#include <semaphore.h>

#include "agent/files/shared_sync.h"
#include "common/lock.h"

/* Each of its syncs waits to be let go. The second fails. */
struct disk {
    struct shared_sync shared;
    sem_t begun, let_go;
    int syncs;
    bool was_data_only[2];
};

struct caller {
    struct disk *disk;
    bool data_only, was_shared;
    int result;
    pthread_t thread;
};

static int sync_disk(void *context, bool data_only)
{
    struct disk *disk = context;
    int number = disk->syncs++;
    disk->was_data_only[number % 2] = data_only;
    sem_post(&disk->begun);
    sem_wait(&disk->let_go);
    return number == 1 ? -EIO : 0;
}

static void *call(void *argument)
{
    struct caller *caller = argument;
    caller->result = shared_sync_run(&caller->disk->shared, caller->data_only, sync_disk,
                                     caller->disk, &caller->was_shared);
    return NULL;
}

static const struct sync_waiter *newest_waiter(struct shared_sync *shared)
{
    LOCKED(&shared->lock);
    return shared->waiters;
}

/* Callers 1 to 3 arrive while caller 0's sync runs. That one may have missed their writes. */
static void those_who_wait_share_the_next_sync_and_its_error(void **state)
{
    (void)state;
    struct disk disk = {0};
    shared_sync_init(&disk.shared);
    sem_init(&disk.begun, 0, 0);
    sem_init(&disk.let_go, 0, 0);
    struct caller callers[4];
    for (int i = 0; i < 4; i++) {
        const struct sync_waiter *before = newest_waiter(&disk.shared);
        callers[i] = (struct caller){.disk = &disk, .data_only = i != 2};
        pthread_create(&callers[i].thread, NULL, call, &callers[i]);
        if (i == 0)
            sem_wait(&disk.begun);
        while (i > 0 && newest_waiter(&disk.shared) == before)
            g_usleep(100);
    }
    int shared = 0;
    for (int i = 0; i < 4; i++)
        sem_post(&disk.let_go);
    for (int i = 0; i < 4; i++) {
        pthread_join(callers[i].thread, NULL);
        assert_int_equal(callers[i].result, i == 0 ? 0 : -EIO);
        shared += callers[i].was_shared;
    }
    assert_int_equal(disk.syncs, 2);
    assert_int_equal(shared, 2);
    assert_true(disk.was_data_only[0]);
    assert_false(disk.was_data_only[1]);
    shared_sync_clear(&disk.shared);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(those_who_wait_share_the_next_sync_and_its_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
