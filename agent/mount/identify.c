#include "agent/mount/identify.h"

#include <blkid.h>
#include <errno.h>
#include <glib.h>
#include <stdio.h>
#include <string.h>

#include "common/util.h"

/* libblkid counts partitions in these, whatever the sector size. */
#define BLKID_UNIT 512
#define BLKID_AMBIVALENT (-2)
#define EXT4_UUID_OFFSET (1024 + 0x68)
#define EXT4_FEATURES_OFFSET (1024 + 0x5c)
#define EXT4_FAST_COMMIT 0x400
#define XFS_UUID_OFFSET 32
#define BOOT_MAGIC_OFFSET 510 /* of an MBR, and so of a GPT too */
#define HEAD_SIZE 4096
#define SEVERAL_SIGNATURES "several"

G_DEFINE_AUTO_CLEANUP_FREE_FUNC(blkid_probe, blkid_free_probe, NULL)

static blkid_probe probe_new(const struct lun_file *lun, const struct region *region)
{
    g_auto(blkid_probe) probe = blkid_new_probe();
    if (!probe || blkid_probe_set_device(probe, lun->fd, (blkid_loff_t)region->offset,
                                         (blkid_loff_t)(region->size ?: lun->size)) != 0)
        return NULL;
    blkid_probe_set_sectorsize(probe, lun->sector_size);
    return g_steal_pointer(&probe);
}

static int read_contents(const struct lun_file *lun, struct region *region, struct error *error)
{
    g_auto(blkid_probe) probe = probe_new(lun, region);
    int result = probe ? blkid_do_safeprobe(probe) : -1;
    if (result < 0 && result != BLKID_AMBIVALENT)
        return fail(error, -EIO, "cannot read the LUN to find its file system");

    const char *type = result == BLKID_AMBIVALENT ? SEVERAL_SIGNATURES : "", *uuid = "";
    if (result == 0) {
        blkid_probe_lookup_value(probe, "TYPE", &type, NULL);
        blkid_probe_lookup_value(probe, "UUID", &uuid, NULL);
    }
    if (strcmp(type, "ext2") == 0 || strcmp(type, "ext3") == 0)
        type = "ext4";
    g_strlcpy(region->type, type, sizeof region->type);
    g_strlcpy(region->uuid, uuid, sizeof region->uuid);

    uint32_t features = 0;
    if (strcmp(type, "ext4") == 0 &&
        pread_all(lun->fd, &features, sizeof features, region->offset + EXT4_FEATURES_OFFSET) < 0)
        return fail(error, -EIO, "cannot read the LUN's ext4 superblock");
    region->has_fast_commit = GUINT32_FROM_LE(features) & EXT4_FAST_COMMIT;
    return 0;
}

static int read_partitions(const struct lun_file *lun, GArray *regions, struct error *error)
{
    g_auto(blkid_probe) probe = probe_new(lun, &(struct region){0});
    if (!probe)
        return fail(error, -EIO, "cannot read the LUN's partition table");
    blkid_partlist list = blkid_probe_get_partitions(probe);
    for (int i = 0; list && i < blkid_partlist_numof_partitions(list); i++) {
        blkid_partition partition = blkid_partlist_get_partition(list, i);
        struct region region = {
            .partition = blkid_partition_get_partno(partition),
            .offset = blkid_partition_get_start(partition) * BLKID_UNIT,
            .size = blkid_partition_get_size(partition) * BLKID_UNIT,
        };
        if (blkid_partition_is_extended(partition) || region.size == 0)
            continue;
        if (region.offset > lun->size || region.size > lun->size - region.offset)
            return fail(error, -EINVAL, "partition %u reaches past the end of the LUN",
                        region.partition);
        int result = read_contents(lun, &region, error);
        if (result < 0)
            return result;
        g_array_append_val(regions, region);
    }
    return 0;
}

int identify_all(const struct lun_file *lun, GArray **regions, struct error *error)
{
    struct region whole = {0};
    g_autoptr(GArray) found = g_array_new(FALSE, FALSE, sizeof(struct region));
    int result = read_contents(lun, &whole, error) ?: read_partitions(lun, found, error);
    if (result < 0)
        return result;
    if (*whole.type || found->len == 0)
        g_array_prepend_val(found, whole);
    *regions = g_steal_pointer(&found);
    return 0;
}

int identify_partition(const struct lun_file *lun, unsigned number, struct region *region,
                       struct error *error)
{
    g_autoptr(GArray) regions = g_array_new(FALSE, FALSE, sizeof(struct region));
    int result = read_partitions(lun, regions, error);
    if (result < 0)
        return result;
    for (unsigned i = 0; i < regions->len; i++) {
        if (g_array_index(regions, struct region, i).partition == number) {
            *region = g_array_index(regions, struct region, i);
            return 0;
        }
    }
    return fail(error, -ENOENT, "the LUN has no partition %u%s", number,
                regions->len ? "" : ": it has no partitions at all, so leave partition= out");
}

static bool is_supported(const struct region *region)
{
    return strcmp(region->type, "ext4") == 0 || strcmp(region->type, "xfs") == 0;
}

static int refuse_contents(const struct region *region, struct error *error)
{
    char place[32] = "the LUN";
    if (region->partition)
        snprintf(place, sizeof place, "partition %u", region->partition);
    const char *type = region->type;
    if (!*type)
        return fail(error, -EMEDIUMTYPE,
                    "%s has no file system: make one with 'bassctl add --mkfs', or with 'bassctl "
                    "attach', mkfs.ext4 or mkfs.xfs, and 'bassctl detach'",
                    place);
    if (strcmp(type, SEVERAL_SIGNATURES) == 0)
        return fail(error, -EMEDIUMTYPE,
                    "%s has the signatures of several file systems: look at them with 'bassctl "
                    "attach' and wipefs",
                    place);

    const char *layer = g_str_has_prefix(type, "LVM")            ? "an LVM physical volume"
                        : strcmp(type, "crypto_LUKS") == 0       ? "a LUKS encrypted volume"
                        : g_str_has_suffix(type, "_raid_member") ? "a RAID member"
                                                                 : NULL;
    if (layer)
        return fail(error, -EMEDIUMTYPE,
                    "%s holds %s: attach it with device=NAME in place of a mount point, mount the "
                    "file system inside as usual, and give BASS that directory as a second source",
                    place, layer);
    return fail(error, -EMEDIUMTYPE, "%s holds %s, and BASS mounts only ext4 and XFS", place, type);
}

static int accept_region(const struct region *found, const char *uuid, struct region *region,
                         struct error *error)
{
    if (!is_supported(found))
        return refuse_contents(found, error);
    if (*uuid && strcmp(uuid, found->uuid) != 0)
        return fail(error, -ENOENT, "the file system's UUID is %s, not %s: is this the right LUN?",
                    found->uuid, uuid);
    *region = *found;
    return 0;
}

static int choose_partition(const GArray *regions, const char *uuid, struct region *region,
                            struct error *error)
{
    g_autoptr(GString) listing = g_string_new(NULL);
    const struct region *match = NULL, *used = &g_array_index(regions, struct region, 0);
    unsigned matches = 0;
    for (unsigned i = 0; i < regions->len; i++) {
        const struct region *each = &g_array_index(regions, struct region, i);
        g_string_append_printf(listing, "%s%u: %s", i ? ", " : "", each->partition,
                               *each->type ? each->type : "empty");
        if (*each->type)
            used = each;
        if (*uuid ? strcmp(uuid, each->uuid) == 0 : is_supported(each)) {
            match = each;
            matches++;
        }
    }
    if (matches > 1)
        return fail(error, -ENOTUNIQ,
                    "the LUN has several file systems: choose one with partition=N (%s)",
                    listing->str);
    if (!match && *uuid)
        return fail(error, -ENOENT, "no partition has a file system with the UUID %s (%s)", uuid,
                    listing->str);
    return accept_region(match ?: used, uuid, region, error);
}

int identify_file_system(const struct lun_file *lun, const struct options *options,
                         struct region *region, struct error *error)
{
    struct region found = {0};
    if (options->partition) {
        int result = identify_partition(lun, options->partition, &found, error);
        return result < 0 ? result : accept_region(&found, options->uuid, region, error);
    }

    g_autoptr(GArray) regions = g_array_new(FALSE, FALSE, sizeof(struct region));
    int result = read_contents(lun, &found, error);
    if (result == 0)
        result = read_partitions(lun, regions, error);
    if (result < 0)
        return result;
    if (regions->len == 0)
        return accept_region(&found, options->uuid, region, error);
    /* One of the two is stale, and mounting the wrong one would write over the other. */
    if (is_supported(&found))
        return fail(error, -ENOTUNIQ,
                    "the LUN has both partitions and the signature of %s: choose with partition=N, "
                    "or remove the stale one with 'bassctl attach' and wipefs",
                    found.type);
    return choose_partition(regions, options->uuid, region, error);
}

static int find_by_uuid(const struct lun_file *lun, const struct options *options,
                        struct region *region, struct error *error)
{
    g_autoptr(GArray) regions = NULL;
    int result = identify_all(lun, &regions, error);
    if (result < 0)
        return result;
    const struct region *match = NULL;
    for (unsigned i = 0; i < regions->len; i++) {
        const struct region *each = &g_array_index(regions, struct region, i);
        if (strcmp(each->uuid, options->uuid) != 0 ||
            (options->partition && each->partition != options->partition))
            continue;
        if (match)
            return fail(error, -ENOTUNIQ, "several partitions have that UUID: add partition=N");
        match = each;
    }
    if (!match)
        return fail(error, -ENOENT, "nothing there has the UUID %s: is this the right LUN?",
                    options->uuid);
    *region = *match;
    return 0;
}

int identify_anything(const struct lun_file *lun, const struct options *options,
                      struct region *region, struct error *error)
{
    if (*options->uuid)
        return find_by_uuid(lun, options, region, error);
    if (options->partition)
        return identify_partition(lun, options->partition, region, error);
    *region = (struct region){0};
    return read_contents(lun, region, error);
}

uint64_t region_uuid_offset(const struct region *region)
{
    return region->offset + (strcmp(region->type, "xfs") == 0 ? XFS_UUID_OFFSET : EXT4_UUID_OFFSET);
}

static const struct signature {
    const char *magic;
    uint32_t magic_offset, uuid_offset;
} signatures[] = {
    {"LUKS\xba\xbe", 0, 168},
    {"XFSB", 0, XFS_UUID_OFFSET},
    {"LABELONE", 512, 512 + 32}, /* an LVM physical volume */
    {"\x53\xef", 1024 + 0x38, EXT4_UUID_OFFSET},
};

/* With plain dm-crypt or a detached header there is no signature, and any ciphertext will do. */
static uint32_t find_uuid(const uint8_t *head)
{
    for (size_t i = 0; i < G_N_ELEMENTS(signatures); i++) {
        const struct signature *each = &signatures[i];
        if (memcmp(head + each->magic_offset, each->magic, strlen(each->magic)) == 0)
            return each->uuid_offset;
    }
    return 0;
}

/* Not in a partition table, which the storage host may change when it grows the LUN. */
int identify_uuid_offset(const struct lun_file *lun, const struct region *region, uint64_t *offset)
{
    _Alignas(HEAD_SIZE) uint8_t head[HEAD_SIZE];
    uint64_t start = region->offset;
    int result = pread_all(lun->fd, head, sizeof head, start);
    if (result < 0)
        return result;

    g_autoptr(GArray) partitions = g_array_new(FALSE, FALSE, sizeof(struct region));
    struct error ignored;
    if (!region->partition && memcmp(head + BOOT_MAGIC_OFFSET, "\x55\xaa", 2) == 0 &&
        read_partitions(lun, partitions, &ignored) == 0 && partitions->len > 0)
        return identify_uuid_offset(lun, &g_array_index(partitions, struct region, 0), offset);
    *offset = start + find_uuid(head);
    return 0;
}
