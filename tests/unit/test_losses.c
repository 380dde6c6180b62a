#include "tests/unit/unit.h"

#include <errno.h>

#include "agent/files/losses.h"

/* In place of the volume, whose client is therefore not linked. */
struct volume_client {
    uint64_t owners[8], count;
};

bool volume_next_lost_patch(const struct volume_client *client, uint64_t *cursor, uint64_t *owner)
{
    if (*cursor == client->count)
        return false;
    *owner = client->owners[(*cursor)++];
    return true;
}

static const struct file_id first = {11, 1}, second = {12, 1}, third = {13, 1};
static struct volume_client volume;
static struct stats stats;

static int set_up(void **state)
{
    volume.count = 0;
    stats.drain_errors = 0;
    *state = losses_new(&volume, &stats);
    return 0;
}

static int tear_down(void **state)
{
    losses_free(*state);
    return 0;
}

static void patch(struct losses *losses, struct file_id file)
{
    losses_begin_patches(losses, file);
    losses_end_patches(losses, file);
}

static void lose(uint64_t owner)
{
    volume.owners[volume.count++] = owner;
}

static void a_loss_is_its_owners_alone_and_outlasts_flushes(void **state)
{
    struct losses *losses = *state;
    patch(losses, first);
    patch(losses, second);
    assert_false(losses_are_untaken(losses));
    lose(first.inode);
    losses_after_flush(losses, losses_before_flush(losses));

    assert_false(losses_take(losses, second));
    assert_true(losses_are_untaken(losses));
    assert_true(losses_take(losses, first));
    assert_false(losses_take(losses, first));
    assert_int_equal(stats.drain_errors, 1);
}

static void each_observer_of_the_mount_hears_once(void **state)
{
    _Atomic uint64_t one = 0, other = 0;
    assert_int_equal(losses_check_all(*state, &one), 0);
    patch(*state, first);
    lose(first.inode);
    assert_int_equal(losses_check_all(*state, &one), -EIO);
    assert_int_equal(losses_check_all(*state, &one), 0);
    assert_int_equal(losses_check_all(*state, &other), -EIO);
    assert_true(losses_take(*state, first));
}

static void a_new_file_does_not_inherit_a_deleted_ones_loss(void **state)
{
    patch(*state, first);
    lose(first.inode);
    assert_false(losses_take(*state, (struct file_id){first.inode, first.generation + 1}));
    assert_false(losses_are_untaken(*state));
}

static void an_overflow_blames_all_that_no_flush_has_covered(void **state)
{
    struct losses *losses = *state;
    patch(losses, first);
    losses_begin_patches(losses, second);
    uint64_t before = losses_before_flush(losses);
    patch(losses, third);
    losses_after_flush(losses, before);
    lose(VOLUME_ANY_OWNER);
    assert_true(losses_are_untaken(losses));
    losses_end_patches(losses, second);

    assert_false(losses_take(losses, first));
    assert_true(losses_take(losses, second));
    assert_true(losses_take(losses, third));
}

static void a_flush_is_asked_for_before_the_files_are_too_many(void **state)
{
    uint64_t inode = 0;
    while (!losses_need_flush(*state) && inode < 100000)
        patch(*state, (struct file_id){++inode, 1});
    assert_in_range(inode, 1000, 99999);
    losses_after_flush(*state, losses_before_flush(*state));
    assert_false(losses_need_flush(*state));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_loss_is_its_owners_alone_and_outlasts_flushes),
        TEST(each_observer_of_the_mount_hears_once),
        TEST(a_new_file_does_not_inherit_a_deleted_ones_loss),
        TEST(an_overflow_blames_all_that_no_flush_has_covered),
        TEST(a_flush_is_asked_for_before_the_files_are_too_many),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
