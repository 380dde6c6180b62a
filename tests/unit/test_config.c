#include "tests/unit/unit.h"

#include <glib.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>

#include "agent/config/directories.h"
#include "agent/config/file.h"
#include "agent/config/keys.h"
#include "agent/config/parse.h"
#include "agent/config/source.h"
#include "agent/config/values.h"
#include "agent/mount/fs_options.h"
#include "common/util.h"

#define URL "iscsi://host:3260/iqn.2016-10.com.example:data/1"
#define HEAD "[volume]\nsource = " URL "\nmountpoint = /srv/my data\n"
#define END(table) ((table) + G_N_ELEMENTS(table))

struct refusal {
    const char *text, *words;
};

static void assert_refused(int result, const struct error *error, const struct refusal *refusal)
{
    if (result >= 0 || !strstr(error->text, refusal->words) || strstr(error->text, "hunter2")) {
        print_error("'%s' gave '%s'\n", refusal->text, result < 0 ? error->text : "no error");
        assert_true(false);
    }
}

static void sizes_and_times_are_read_as_meant(void **state)
{
    (void)state;
    static const char *const sizes[] = {"64M",    "64 MiB",   "64\u00a0mb",
                                        "65536k", "0.0625 G", "67108864"};
    static const char *const times[] = {"90", "90s", "1.5 min", "90000ms", "90 Seconds", ".025h"};
    static const char *const neither[] = {"",       "-1",  "+5",   "1,5",
                                          "1,024M", "1e3", "0x10", "5..",
                                          "5 5",    "nan", "M",    "99999999999999999999"};
    uint64_t value;
    for (const char *const *text = sizes; text < END(sizes); text++)
        assert_true(parse_size(*text, &value) && value == 64 * MIB);
    for (const char *const *text = times; text < END(times); text++)
        assert_true(parse_duration_us(*text, &value) && value == 90 * US_PER_SECOND);
    for (const char *const *text = neither; text < END(neither); text++)
        assert_false(parse_size(*text, &value) || parse_duration_us(*text, &value));
}

static void urls_get_one_canonical_form(void **state)
{
    (void)state;
    static const char *const pairs[][2] = {
        {"ISCSI://Host/iqn.2016-10.com.example:data/01/", URL},
        {"iscsi://10.0.0.1:860/eui.02004567A425678D/0", NULL},
        {"iscsi://[::1]/t/16383", "iscsi://[::1]:3260/t/16383"},
        {"iscsi://[FE80::1%enP1]:99/t/2", "iscsi://[fe80::1%enP1]:99/t/2"},
        {"iscsi://host:3260,1/iqn.2016-10.com.example%3Adata/1", URL},
        {"iscsi://host,1/iqn.2016-10.com.example%3adata/1", URL},
        {"iscsi://[::1]:3260,257/t/16641", "iscsi://[::1]:3260/t/16641"},
        {"RBD://Pool/image/", "rbd://Pool/image"},
        {"rbd://pool/space/image@monday", NULL},
        {"rbd://pool/a b%3d%41", "rbd://pool/a%20b%3DA"},
        {"/srv/odd://name", NULL},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(pairs); i++) {
        struct source source;
        struct error error;
        assert_int_equal(source_parse(pairs[i][0], &source, &error), 0);
        assert_string_equal(source.text, pairs[i][1] ?: pairs[i][0]);
        assert_int_equal(source.kind == SOURCE_DIRECTORY, source.text[0] == '/');
    }
}

static void bad_urls_are_explained_without_their_secrets(void **state)
{
    (void)state;
    static const struct refusal refusals[] = {
        {"iscsi://me%hunter2@host/t/1", "credentials=FILE"},
        {"iscsi://host/t/1?target_password=hunter2", "credentials=FILE"},
        {"iscsi://me%hunter2/t/1", "host name"},
        {"iscsi://me:hunter2/t/1", "port"},
        {"iscsi:/host/t/1", "must be iscsi://"},
        {"nbd://host/t/1", "must be iscsi://"},
        {"iscsi://", "needs a host"},
        {"iscsi://host/t", "needs a host"},
        {"iscsi://host/t/1/2", "needs a host"},
        {"iscsi:///t/1", "host name"},
        {"iscsi://::1/t/1", "brackets"},
        {"iscsi://[::g]/t/1", "host name"},
        {"iscsi://host:65536/t/1", "port"},
        {"iscsi://host//1", "target name"},
        {"iscsi://host/t/-1", "LUN"},
        {"iscsi://host/t/32768", "LUN"},
        {"iscsi://host,other/t/1", "host name"},
        {"iscsi://host/t%2F1/1", "target name"},
        {"iscsi://host/t%00/1", "target name"},
        {"iscsi://host/t%3/1", "target name"},
        {"rbd:pool/image", "write an RBD image as rbd://"},
        {"rbd:pool/image:key=hunter2==", "no key"},
        {"rbd://admin:hunter2@pool/image", "each name"},
        {"rbd://image", "needs a pool and an image"},
        {"rbd://monitor/pool/space/image", "no host"},
        {"rbd://pool//image", "each name"},
        {"rbd://pool/image@", "each name"},
        {"rbd://pool/image@a@b", "each name"},
        {"rbd://pool/space%2Fimage", "each name"},
        {"rbd://pool/image%40monday", "each name"},
        {"rbd://pool/two%0Alines", "each name"},
    };
    for (const struct refusal *refusal = refusals; refusal < END(refusals); refusal++) {
        struct source source;
        struct error error;
        assert_refused(source_parse(refusal->text, &source, &error), &error, refusal);
    }
}

static int parse_list(const char *source, const char *list, struct options *options,
                      struct error *error)
{
    options_init(options);
    assert_int_equal(options_set(options, "source", source, error), 0);
    return options_parse_list(list, options, error) ?: options_validate(options, error);
}

static void a_list_sets_each_option(void **state)
{
    (void)state;
    struct options options;
    struct error error;
    const char *list = "defaults,_netdev,x-systemd.requires=a.service,nosuid, Mailbox=7,,bpf=NO,"
                       "absorb=*.wsp:mail/*,max_age=0.25,timeout=infinity,memory=1G,takeover,ro,rw,"
                       "fs-options=noatime,commit=9,partition=2,context=\"a,b\",compress=off,"
                       "barriers=off";
    assert_int_equal(parse_list(URL, list, &options, &error), 0);
    assert_int_equal(options.mailbox, 7);
    assert_int_equal(options.absorb, ABSORB_GLOBS);
    assert_string_equal(options.absorb_globs, "*.wsp:mail/*");
    assert_int_equal(options.max_age_us, 250000);
    assert_true(options.timeout_us == TIMEOUT_INFINITE && options.memory_bytes == 1024 * MIB);
    assert_true(options.takeover && options.diff && options.overlay);
    assert_false(options.bpf || options.compress || options.barriers || options.read_only);
    assert_int_equal(options.partition, 2);
    assert_string_equal(options.fs_options, "nosuid,noatime,commit=9,context=\"a,b\"");

    assert_int_equal(parse_list(URL, "fs-options=\"ro,noload\"", &options, &error), 0);
    assert_true(options.read_only);
}

static void overlaid_directories_are_read_as_meant(void **state)
{
    (void)state;
    static const char *const pairs[][2] = {
        {"overlay=mail", "mail"},
        {"overlay= /mail/ : ./var//lib/./rrd/ :", "mail|var/lib/rrd"},
        {"overlay=mail/new:/mail:mail/:mailbox:mail/cur", "mail|mailbox"},
        {"overlay=my mail", "my mail"},
        {"overlay=./on", "on"},
        {"overlay=off/", "off"},
        {"overlay=no:se", "no|se"},
        {"overlay=/srv/data/mail/:srv/data/x:/srv/database", "mail|srv/data/x|srv/database"},
        {"overlay=off,overlay=a,overlay=b", "b"},
        {"overlay=mail,overlay", ""},
        {"overlay=mail,overlay=YES", ""},
        {"overlay=/", ""},
        {"overlay=mail:.", ""},
        {"overlay=mail:/srv/data/", ""},
    };
    struct options options;
    struct error error;
    for (size_t i = 0; i < G_N_ELEMENTS(pairs); i++) {
        assert_int_equal(parse_list(URL, pairs[i][0], &options, &error), 0);
        overlay_option_strip(&options, "/srv/data");
        g_auto(GStrv) directories = overlay_option_directories(&options);
        g_autofree char *found = g_strjoinv("|", directories);
        assert_string_equal(found, pairs[i][1]);
        assert_true(options.overlay && options_have_scope(&options) == (*found != '\0'));
    }
    assert_int_equal(parse_list(URL, "overlay=mail,overlay=off", &options, &error), 0);
    assert_false(options.overlay || options_have_scope(&options));

    g_autofree char *name = g_strnfill(NAME_MAX, 'n');
    g_autofree char *long_name = g_strconcat(name, "n", NULL);
    g_autofree char *long_list = g_strjoin(":", name, name, name, name, "a", NULL);
    assert_int_not_equal(options_set(&options, "overlay", long_name, &error), 0);
    assert_int_not_equal(options_set(&options, "overlay", long_list, &error), 0);
}

static void the_cache_options_are_read_as_meant(void **state)
{
    (void)state;
    static const struct {
        const char *list, *directory;
        uint64_t size_bytes;
        bool cache, dedup;
    } cases[] = {
        {"defaults", "", 0, true, true},
        {"cache=OFF,dedup=no", "", 0, false, false},
        {"cache=off,cache", "", 0, true, true},
        {"cache=off,cache=/my cache", "/my cache", 0, true, true},
        {"Cache_Size=1.5 GiB,cache=\"/a,b\"", "/a,b", 1536 * MIB, true, true},
        {"cache-size=1M,cache=on,cache=./off", "./off", MIB, true, true},
        {"cache=/c,cache-size=1G,cache=off", "", 0, false, true},
        {"cache=/c,cache-size=1G,cache=on", "", 0, true, true},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        struct options options;
        struct error error;
        assert_int_equal(parse_list(URL, cases[i].list, &options, &error), 0);
        assert_string_equal(options.cache_directory, cases[i].directory);
        assert_int_equal(options.cache_size_bytes, cases[i].size_bytes);
        assert_true(options.cache == cases[i].cache && options.dedup == cases[i].dedup);
    }
}

/* Whether the options fit once `key` has the value that the message names, plus `change_mib`. */
static bool fits_as_advised(struct options options, const struct error *advice, const char *key,
                            int change_mib)
{
    g_autofree char *start = g_strconcat(key, "=", NULL);
    const char *named = strstr(advice->text, start);
    assert_non_null(named);
    long value_mib = strtol(named + strlen(start), NULL, 10);
    g_autofree char *value = g_strdup_printf("%ldM", value_mib + change_mib);
    struct error error;
    assert_int_equal(options_set(&options, key, value, &error), 0);
    return options_check_memory(&options, &error) == 0;
}

static void a_cache_too_large_for_memory_is_refused_with_values_that_just_fit(void **state)
{
    (void)state;
    static const char *const lists[] = {
        "cache=/c,cache-size=100G",
        "cache=/c,cache-size=100G,overlay=off",
        "cache=/c,cache-size=3T,mailbox=off,memory=1.1G",
        "cache=/c,cache-size=777777777,ro,memory=8M",
    };
    struct options options;
    struct error error;
    for (const char *const *list = lists; list < END(lists); list++) {
        assert_int_equal(parse_list(URL, *list, &options, &error), 0);
        assert_true(options_check_memory(&options, &error) < 0);
        assert_true(fits_as_advised(options, &error, "memory", 0));
        assert_false(fits_as_advised(options, &error, "memory", -1));
        assert_true(fits_as_advised(options, &error, "cache-size", 0));
        assert_false(fits_as_advised(options, &error, "cache-size", 1));
    }

    assert_int_equal(parse_list(URL, "cache=/c,cache-size=9999T", &options, &error), 0);
    assert_true(options_check_memory(&options, &error) < 0);
    assert_null(strstr(error.text, "memory="));
    assert_true(fits_as_advised(options, &error, "cache-size", 0));
}

static void a_list_from_an_ext4_line_is_taken(void **state)
{
    (void)state;
    static const char *const lists[] = {
        "defaults,_netdev,errors=remount-ro,discard,noatime,nofail,X-mount.mkdir,memory=1G",
        "memory=1G,fs-options=errors=remount-ro,discard,noatime",
    };
    struct options options;
    struct error error;
    for (const char *const *list = lists; list < END(lists); list++) {
        assert_int_equal(parse_list(URL, *list, &options, &error), 0);
        assert_string_equal(options.fs_options, "errors=remount-ro,discard,noatime");
        assert_true(options.memory_bytes == 1024 * MIB);
    }

    g_auto(FsOptions) fs = {0};
    const char *pasted = "defaults,_netdev,nofail,x-systemd.automount,users,exec,discard";
    assert_int_equal(fs_options_parse(pasted, 0, &fs, &error), 0);
    assert_true(g_strv_equal((const char *const *)fs.words, (const char *[]){"discard", NULL}));
    assert_int_equal(fs.attributes, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV);
}

static void bad_lists_are_explained(void **state)
{
    (void)state;
    static const struct refusal of_lun[] = {
        {"memroy=1G", "did you mean 'memory'"},
        {"discard,max-aeg=1", "did you mean 'max-age'"},
        {"nobarrier", "durable"},
        {"turbo", "unknown option 'turbo'"},
        {"memory", "memory needs a value"},
        {"memory=256", "from 8M"},
        {"max-age=0", "above zero"},
        {"absorb=allways", "'allways' for absorb"},
        {"absorb=\"*.a,*.b\"", "colons"},
        {"bpf=maybe", "on or off"},
        {"overlay=mail/../etc", "without '..'"},
        {"overlay=..", "without '..'"},
        {"overlay= : ", "colons"},
        {"overlay=\"mail, metrics\"", "colons"},
        {"overlay=Auto", "put ./ before it"},
        {"overlay=", "needs a value"},
        {"cache=20G", "goes in cache-size"},
        {"cache=", "needs a value"},
        {"cache=/c,cache-size=1023K", "1M or more"},
        {"cache=/c,cache-size=50%", "1M or more"},
        {"cache-size=1G", "cache=DIR"},
        {"cache=off,cache-size=1G", "cache=DIR"},
        {"cachesize=1G", "did you mean 'cache-size'"},
        {"dedup=maybe", "on or off"},
        {"uuid=1234", "UUID"},
        {"mailbox=1", "names the data LUN"},
        {"password=hunter2", "credentials=FILE"},
        {"source=/other", "argument"},
        {"fs-options=\"a", "quote"},
        {"fs-options=nobarrier", "durable"},
        {"fs-options=noatime,barrier=00", "durable"},
        {"fs-options=norecovery", "only safe with ro"},
    };
    static const struct refusal of_directory[] = {
        {"partition=1", "not to a directory"},
        {"overlay=off", "not to a directory"},
        {"cache=/c", "cache=DIR applies to an iscsi"},
        {"cache-size=1G", "cache-size applies to an iscsi"},
        {"overlay=mail", "give that part"},
        {"fs-options=discard", "'discard'"},
    };
    struct options options;
    struct error error;
    for (const struct refusal *refusal = of_lun; refusal < END(of_lun); refusal++)
        assert_refused(parse_list(URL, refusal->text, &options, &error), &error, refusal);
    for (const struct refusal *refusal = of_directory; refusal < END(of_directory); refusal++)
        assert_refused(parse_list("/data", refusal->text, &options, &error), &error, refusal);
}

static void assert_reads_as_clean(const char *data, size_t size)
{
    struct options options;
    struct error error = {""};
    config_parse("f", data, size, &options, &error);
    assert_string_equal(error.text, "");
    assert_string_equal(options.source.text, URL);
    assert_string_equal(options.mountpoint, "/srv/my data");
    assert_true(options.memory_bytes == 64 * MIB && options.read_only);
}

static void files_are_read_however_they_were_typed(void **state)
{
    (void)state;
    static const char *const files[] = {
        HEAD "memory = 64M\nro = yes\n",
        "\ufeff[volume]\r\nsource=" URL "\r\nmountpoint=/srv/my data\r\nmemory=64M\r\nro\r\n\x1a",
        "source: " URL "\rmountpoint: /srv/my data\rmemory: 64 MiB\rro: 1",
        "# c\n [ VOLUME ] ; c\n\tSource = \"" URL "\"\n    MOUNTPOINT = '/srv/my data' # c\n"
        "  Memory = 64M\t; c\n  RO # c\n",
        HEAD "memory\u00a0=\u00a0\u201c64M\u201d\u00a0\nro = True\u200b\n",
    };
    for (const char *const *text = files; text < END(files); text++)
        assert_reads_as_clean(*text, strlen(*text));

    static const char *const encodings[] = {"UTF-16LE", "UTF-16BE"};
    for (const char *const *encoding = encodings; encoding < END(encodings); encoding++) {
        gsize size;
        g_autofree char *data = g_convert(files[1], -1, *encoding, "UTF-8", NULL, &size, NULL);
        assert_reads_as_clean(data, size);
    }
}

static void bad_files_are_explained_by_line(void **state)
{
    (void)state;
    static const struct refusal refusals[] = {
        {HEAD "\r\n\r\nmemory = 1,5G", "f:6: bad value '1,5G' for memory"},
        {HEAD "turbo = on", "f:4: unknown option 'turbo'"},
        {HEAD "cache = 20 GB", "f:4: bad value '20 GB' for cache"},
        {HEAD "errors = remount-ro", "f:4: 'errors' is the file system's option"},
        {HEAD "[other]", "f:4: unknown section"},
        {HEAD "[volume", "f:4: expected a section"},
        {HEAD "= 5", "f:4: expected KEY"},
        {HEAD "memory = # none", "f:4: memory needs a value"},
        {HEAD "absorb = \"*.db", "f:4: the quote"},
        {HEAD "absorb = '*.a' '*.b'", "f:4: there is text"},
        {HEAD "Source = /b", "f:4: source is already set on line 2"},
        {HEAD "fs-options = nobarrier", "f:4: 'nobarrier'"},
        {HEAD "password = hunter2", "f:4: CHAP"},
        {HEAD "iscsi://me%hunter2@host/t/1", "f:4: unknown option"},
        {"mountpoint = data", "f:1: the mountpoint must be an absolute path"},
        {"source = /a", "f: [volume] has no mountpoint"},
    };
    for (const struct refusal *refusal = refusals; refusal < END(refusals); refusal++) {
        struct options options;
        struct error error;
        assert_refused(config_parse("f", refusal->text, strlen(refusal->text), &options, &error),
                       &error, refusal);
    }
}

static void credentials_are_kept_whole_and_never_quoted(void **state)
{
    (void)state;
    struct credentials credentials;
    struct error error;
    const char *text = "node.session.auth.username = a\npassword = x=y;z#\n"
                       "Target_Username = t\npassword_in = \" b #c \"\n";
    assert_int_equal(credentials_parse("f", text, strlen(text), &credentials, &error), 0);
    assert_string_equal(credentials.session.username, "a");
    assert_string_equal(credentials.session.password, "x=y;z#");
    assert_string_equal(credentials.session.target_username, "t");
    assert_string_equal(credentials.session.target_password, " b #c ");

    static const struct refusal refusals[] = {
        {"hunter2", "f:1: expected username"},
        {"node.session.auth.pasword = hunter2", "f:1: expected username"},
        {"node.session.auth.authmethod = None", "f:1: authmethod is not CHAP"},
        {"node.session.auth.password = ********", "--show"},
        {"discovery.sendtargets.auth.password = hunter2", "both a username and a password"},
        {"hunter2:hunter2", "f:1: expected username"},
        {"username=a\npassword=hunter2 #1", "f:2: the # or ;"},
        {"username=a\npassword=\"hunter2", "f:2: the quote"},
        {"password=hunter2", "both a username and a password"},
        {"password=hunter2\npassword=hunter2", "twice"},
        {"username=a\npassword=b\ntarget-password=hunter2", "mutual"},
    };
    for (const struct refusal *refusal = refusals; refusal < END(refusals); refusal++)
        assert_refused(
            credentials_parse("f", refusal->text, strlen(refusal->text), &credentials, &error),
            &error, refusal);
}

static void open_iscsis_settings_serve_as_credentials(void **state)
{
    (void)state;
    const char *text = "node.startup = manual\n"
                       "node.session.auth.authmethod = CHAP\n"
                       "node.session.auth.chap_algs = SHA3-256,SHA256,SHA1,MD5\n"
                       "node.session.auth.username = a\n"
                       "node.session.auth.password = b\n"
                       "node.session.auth.username_in = <empty>\n"
                       "#node.session.auth.password_in = password_in\n"
                       "discovery.sendtargets.auth.authmethod = CHAP\n"
                       "discovery.sendtargets.auth.username = c\n"
                       "discovery.sendtargets.auth.password = d\n"
                       "node.conn[0].timeo.login_timeout = 15\n";
    struct credentials credentials, wanted = {{"a", "b", "", ""}, {"c", "d", "", ""}};
    struct error error;
    assert_int_equal(credentials_parse("f", text, strlen(text), &credentials, &error), 0);
    assert_memory_equal(&credentials, &wanted, sizeof wanted);
}

static void portals_add_up_however_they_were_pasted(void **state)
{
    (void)state;
    struct options listed, filed;
    struct error error;
    assert_int_equal(parse_list(URL,
                                "portal=old,portal=none,portal=Host,portal=10.0.0.2:3260,1,"
                                "portal=[::1]:99,portal=10.0.0.2",
                                &listed, &error),
                     0);
    assert_int_equal(options_path_count(&listed), 3);
    assert_string_equal(options_path_portal(&listed, 0), "host:3260");
    assert_string_equal(options_path_portal(&listed, 1), "10.0.0.2:3260");
    assert_string_equal(options_path_portal(&listed, 2), "[::1]:99");

    const char *text = HEAD "portal = 10.0.0.2:3260,1\nportal = [::1]:99\n";
    assert_int_equal(config_parse("f", text, strlen(text), &filed, &error), 0);
    assert_memory_equal(filed.portals, listed.portals, sizeof listed.portals);
}

static void bad_portals_are_explained(void **state)
{
    (void)state;
    static const struct refusal refusals[] = {
        {"portal", "HOST[:PORT]"},
        {"portal=::1", "[IPV6-ADDRESS]"},
        {"portal=a:0", "HOST[:PORT]"},
        {"portal=iscsi://me%hunter2@host/t/1", "only HOST[:PORT]"},
        {"portal=a,portal=b,portal=c,portal=d,portal=e,portal=f,portal=g,portal=h", "at most 8"},
    };
    struct options options;
    struct error error;
    for (const struct refusal *refusal = refusals; refusal < END(refusals); refusal++)
        assert_refused(parse_list(URL, refusal->text, &options, &error), &error, refusal);
    assert_refused(parse_list("/srv", "portal=a", &options, &error), &error,
                   &(struct refusal){"portal=a", "not to a directory"});
}

static void cephs_options_are_read_as_meant_and_keep_to_their_source(void **state)
{
    (void)state;
    static const struct refusal refusals[] = {
        {"key=hunter2==", "keyring"},         {"keyring=/etc/ceph/keyring", "ceph-conf=FILE"},
        {"ceph-user=hunter2==", "keyring"},   {"ceph-user=client.", "NAME"},
        {"portal=a", "not to an RBD image"},  {"credentials=/etc/c", "not to an RBD image"},
        {"mailbox=2", "not to an RBD image"},
    };
    struct options options;
    struct error error;
    for (const struct refusal *refusal = refusals; refusal < END(refusals); refusal++)
        assert_refused(parse_list("rbd://p/i", refusal->text, &options, &error), &error, refusal);
    assert_refused(parse_list(URL, "ceph-user=a", &options, &error), &error,
                   &(struct refusal){"ceph-user=a", "only to an rbd:// source"});

    assert_int_equal(parse_list("rbd://p/n/i@s", "Ceph_User=client.db1", &options, &error), 0);
    assert_string_equal(options.ceph_user, "db1");
    assert_string_equal(options.source.image.namespace, "n");
    assert_string_equal(options.source.image.image, "i");
    assert_true(options.read_only);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_and_times_are_read_as_meant),
        cmocka_unit_test(urls_get_one_canonical_form),
        cmocka_unit_test(bad_urls_are_explained_without_their_secrets),
        cmocka_unit_test(a_list_sets_each_option),
        cmocka_unit_test(overlaid_directories_are_read_as_meant),
        cmocka_unit_test(the_cache_options_are_read_as_meant),
        cmocka_unit_test(a_cache_too_large_for_memory_is_refused_with_values_that_just_fit),
        cmocka_unit_test(a_list_from_an_ext4_line_is_taken),
        cmocka_unit_test(bad_lists_are_explained),
        cmocka_unit_test(portals_add_up_however_they_were_pasted),
        cmocka_unit_test(bad_portals_are_explained),
        cmocka_unit_test(cephs_options_are_read_as_meant_and_keep_to_their_source),
        cmocka_unit_test(files_are_read_however_they_were_typed),
        cmocka_unit_test(bad_files_are_explained_by_line),
        cmocka_unit_test(credentials_are_kept_whole_and_never_quoted),
        cmocka_unit_test(open_iscsis_settings_serve_as_credentials),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
