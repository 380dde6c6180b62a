#include "tests/unit/unit.h"

#include <glib.h>
#include <string.h>

#include "agent/config/keys.h"
#include "agent/config/parse.h"
#include "agent/config/settings.h"

#define LUN "iscsi://[2001:db8::7]/iqn.2016-10.com.example:data/1"

static void fill(struct options *options, const char *source, const char *list)
{
    struct error error;
    memset(options, 0, sizeof *options);
    options_init(options);
    assert_int_equal(options_set(options, "source", source, &error), 0);
    assert_int_equal(options_parse_list(list, options, &error), 0);
    if (!*options->device_name)
        assert_int_equal(options_set(options, "mountpoint", "/srv/my data, =1", &error), 0);
}

/* The bytes are compared, so an option that the list has and settings.c lacks shows here. */
static void assert_comes_back(const char *source, const char *list)
{
    static struct options given, parsed;
    fill(&given, source, list);
    g_auto(GStrv) settings = settings_of(&given);
    memset(&parsed, 0, sizeof parsed);
    assert_int_equal(settings_parse((const char *const *)settings, &parsed, &(struct error){0}), 0);
    assert_memory_equal(&parsed, &given, sizeof given);
}

static void every_option_comes_back(void **state)
{
    (void)state;
    assert_comes_back(LUN, "");
    assert_comes_back("rbd://pool/space/a%20b@now", "ceph-conf=/etc/my ceph.conf,ceph-user=db1");
    assert_comes_back("/srv/a b", "absorb=never");
    assert_comes_back(LUN, "device=data,overlay=off,mailbox=off,cache=off,timeout=infinity");
    assert_comes_back(
        LUN, "portal=a.example:1,portal=[::1],mailbox=0,absorb=*.wsp:mail/a b,overlay=./on,idmap,"
             "barriers=off,prefetch=off,bpf=off,diff=off,compress=off,dedup=off,memory=1234567890,"
             "cache=/var/my cache,cache-size=1.5G,max-age=0.001001,timeout=1h,credentials=/etc/c,"
             "initiator-name=iqn.2016-10.com.example:host,partition=3,ro,takeover,log-level=debug,"
             "uuid=0b6d2f0e-6f0b-4a55-9f4b-3c1f3b0f7a11,noatime,discard");
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_option_comes_back)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
