#include "tests/unit/unit.h"

#include <errno.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "agent/handover/parcel.h"
#include "common/util.h"

static int exchange(struct parcel *sent, struct parcel **received, struct error *error)
{
    int ends[2];
    assert_int_equal(parcel_socket_pair(ends, error), 0);
    AUTO_CLOSE int sender = ends[0], receiver = ends[1];
    assert_int_equal(parcel_send(sender, sent, 0, error), 0);
    return parcel_receive(receiver, "test", 0, received, error);
}

static void more_descriptors_than_one_message_takes_keep_their_places(void **state)
{
    (void)state;
    enum {
        COUNT = 400
    };
    g_autoptr(Parcel) sent = parcel_new("test");
    g_autoptr(Parcel) received = NULL;
    int fds[COUNT];
    int32_t places[COUNT];
    for (int i = 0; i < COUNT; i++)
        places[i] = parcel_add_fd(sent, fds[i] = eventfd(i + 1, 0));
    parcel_put_fd(sent, "none", -1);
    struct error error;
    assert_int_equal(exchange(sent, &received, &error), 0);

    for (int i = 0; i < COUNT; i++) {
        close(fds[i]);
        AUTO_CLOSE int fd = parcel_take_fd_at(received, places[i]);
        eventfd_t value = 0;
        eventfd_read(fd, &value);
        assert_int_equal(value, i + 1);
    }
    assert_int_equal(parcel_take_fd(received, "none"), -1);
    assert_int_equal(parcel_check(received, &error), 0);
}

static void rows_may_grow_between_releases(void **state)
{
    (void)state;
    static const uint32_t pairs[][2] = {{1, 2}, {3, 4}};
    g_autoptr(Parcel) sent = parcel_new("test");
    g_autoptr(Parcel) received = NULL;
    parcel_put_rows(sent, "rows", pairs, 2, sizeof *pairs);
    assert_int_equal(exchange(sent, &received, &(struct error){0}), 0);

    g_autoptr(GArray) older = parcel_table(received, "rows", sizeof(uint32_t));
    g_autoptr(GArray) newer = parcel_table(received, "rows", 3 * sizeof(uint32_t));
    assert_true(older->len == 2 && newer->len == 2);
    assert_memory_equal(older->data, ((uint32_t[]){1, 3}), 8);
    assert_memory_equal(newer->data, ((uint32_t[]){1, 2, 0, 3, 4, 0}), 24);
}

static void what_is_missing_is_named(void **state)
{
    (void)state;
    g_autoptr(Parcel) sent = parcel_new("test");
    g_autoptr(Parcel) received = NULL;
    parcel_put_text(sent, "path", "not UTF-8: \xff");
    uint32_t place = parcel_add_text(sent, "a name");
    struct error error;
    assert_int_equal(exchange(sent, &received, &error), 0);
    assert_string_equal(parcel_text(received, "path"), "not UTF-8: \xff");
    assert_string_equal(parcel_text_at(received, place), "a name");
    assert_int_equal(parcel_check(received, &error), 0);

    assert_int_equal(parcel_number(received, "size"), 0);
    assert_string_equal(parcel_text_at(received, place + 1), "");
    assert_int_equal(parcel_check(received, &error), -EBADMSG);
    assert_non_null(strstr(error.text, "lacks size"));
}

static void another_format_is_refused(void **state)
{
    (void)state;
    g_autoptr(Parcel) sent = parcel_new("test");
    parcel_put_number(sent, "format", PARCEL_FORMAT + 1);
    struct error error;
    assert_int_equal(exchange(sent, NULL, &error), -EPROTO);
}

static void a_refusal_is_heard_from_one_that_has_left_a_parcel_unread(void **state)
{
    (void)state;
    int ends[2];
    struct error error;
    assert_int_equal(parcel_socket_pair(ends, &error), 0);
    assert_int_equal(parcel_receive(ends[0], NULL, 0, NULL, &error), -ETIMEDOUT);
    assert_true(parcel_say(ends[0], "unread"));
    parcel_refuse(ends[1], &(struct error){"the reason"});
    close(ends[1]);
    assert_int_equal(parcel_receive(ends[0], NULL, 0, NULL, &error), -EREMOTEIO);
    assert_string_equal(error.text, "the reason");
    assert_int_equal(parcel_receive(ends[0], NULL, 0, NULL, &error), -ECONNRESET);
    close(ends[0]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(more_descriptors_than_one_message_takes_keep_their_places),
        cmocka_unit_test(rows_may_grow_between_releases),
        cmocka_unit_test(what_is_missing_is_named),
        cmocka_unit_test(another_format_is_refused),
        cmocka_unit_test(a_refusal_is_heard_from_one_that_has_left_a_parcel_unread),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
