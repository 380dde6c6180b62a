#include "agent/handover/parcel.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "agent/handover/descriptors.h"
#include "common/util.h"

#define REFUSAL "refusal"
#define TABLE_TYPE "(uay)" /* the size of a row, and the rows */

struct parcel {
    GVariantDict *values;
    GArray *fds; /* the first is kept for the file with the values */
    bool owns_fds;
    GByteArray *pool; /* each entry is its length in 32 bits, and its bytes */
    char missing[64];
};

static struct parcel *parcel_of(GVariant *values)
{
    struct parcel *parcel = g_new0(struct parcel, 1);
    parcel->values = g_variant_dict_new(values);
    parcel->fds = g_array_new(false, false, sizeof(int));
    parcel->pool = g_byte_array_new();
    return parcel;
}

struct parcel *parcel_new(const char *subject)
{
    struct parcel *parcel = parcel_of(NULL);
    g_array_append_val(parcel->fds, (int){-1});
    parcel_put_number(parcel, "format", PARCEL_FORMAT);
    parcel_put_text(parcel, "subject", subject);
    return parcel;
}

void parcel_free(struct parcel *parcel)
{
    if (!parcel)
        return;
    if (parcel->owns_fds)
        descriptors_close(parcel->fds);
    g_variant_dict_unref(parcel->values);
    g_array_unref(parcel->fds);
    g_byte_array_unref(parcel->pool);
    g_free(parcel);
}

void parcel_put_number(struct parcel *parcel, const char *name, uint64_t number)
{
    g_variant_dict_insert_value(parcel->values, name, g_variant_new_uint64(number));
}

void parcel_put_text(struct parcel *parcel, const char *name, const char *text)
{
    g_variant_dict_insert_value(parcel->values, name, g_variant_new_bytestring(text));
}

void parcel_put_texts(struct parcel *parcel, const char *name, const char *const *texts)
{
    g_variant_dict_insert_value(parcel->values, name, g_variant_new_bytestring_array(texts, -1));
}

void parcel_put_rows(struct parcel *parcel, const char *name, const void *rows, size_t count,
                     size_t row_size)
{
    g_variant_dict_insert(
        parcel->values, name, "(u@ay)", (uint32_t)row_size,
        g_variant_new_fixed_array(G_VARIANT_TYPE_BYTE, count ? rows : "", count * row_size, 1));
}

void parcel_put_table(struct parcel *parcel, const char *name, GArray *rows)
{
    parcel_put_rows(parcel, name, rows->data, rows->len, g_array_get_element_size(rows));
}

int32_t parcel_add_fd(struct parcel *parcel, int fd)
{
    return fd < 0 ? -1 : (int32_t)g_array_append_val(parcel->fds, fd)->len - 1;
}

void parcel_put_fd(struct parcel *parcel, const char *name, int fd)
{
    g_variant_dict_insert_value(parcel->values, name,
                                g_variant_new_handle(parcel_add_fd(parcel, fd)));
}

uint32_t parcel_add_bytes(struct parcel *parcel, const void *bytes, size_t length)
{
    uint32_t place = parcel->pool->len, prefix = length;
    g_byte_array_append(parcel->pool, (const uint8_t *)&prefix, sizeof prefix);
    g_byte_array_append(parcel->pool, bytes, length);
    return place;
}

uint32_t parcel_add_text(struct parcel *parcel, const char *text)
{
    return parcel_add_bytes(parcel, text, strlen(text) + 1);
}

static void note_missing(struct parcel *parcel, const char *name)
{
    if (!*parcel->missing)
        g_strlcpy(parcel->missing, name, sizeof parcel->missing);
}

/* Borrowed from the parcel. NULL if there is none of that type. */
static GVariant *find(struct parcel *parcel, const char *name, const char *type)
{
    g_autoptr(GVariant) value =
        g_variant_dict_lookup_value(parcel->values, name, G_VARIANT_TYPE(type));
    if (!value)
        note_missing(parcel, name);
    return value;
}

bool parcel_has(const struct parcel *parcel, const char *name)
{
    return g_variant_dict_contains(parcel->values, name);
}

uint64_t parcel_number(struct parcel *parcel, const char *name)
{
    GVariant *value = find(parcel, name, "t");
    return value ? g_variant_get_uint64(value) : 0;
}

const char *parcel_text(struct parcel *parcel, const char *name)
{
    GVariant *value = find(parcel, name, "ay");
    return value ? g_variant_get_bytestring(value) : "";
}

const char **parcel_texts(struct parcel *parcel, const char *name)
{
    GVariant *value = find(parcel, name, "aay");
    return value ? g_variant_get_bytestring_array(value, NULL) : g_new0(const char *, 1);
}

GArray *parcel_table(struct parcel *parcel, const char *name, size_t row_size)
{
    GArray *rows = g_array_new(false, true, row_size);
    GVariant *value = find(parcel, name, TABLE_TYPE);
    g_autoptr(GVariant) bytes = NULL;
    uint32_t sent_size = 0;
    if (value)
        g_variant_get(value, "(u@ay)", &sent_size, &bytes);
    if (sent_size == 0)
        return rows;
    const char *sent = g_variant_get_data(bytes);
    g_array_set_size(rows, g_variant_get_size(bytes) / sent_size);
    for (size_t i = 0; i < rows->len; i++)
        memcpy(rows->data + i * row_size, sent + i * sent_size, MIN(row_size, sent_size));
    return rows;
}

void parcel_copy_rows(struct parcel *parcel, const char *name, void *rows, size_t count,
                      size_t row_size)
{
    g_autoptr(GArray) table = parcel_table(parcel, name, row_size);
    if (table->len > 0)
        memcpy(rows, table->data, MIN(count, table->len) * row_size);
}

int parcel_take_fd_at(struct parcel *parcel, int32_t place)
{
    if (place < 0)
        return -1;
    int fd =
        (uint32_t)place < parcel->fds->len ? take_fd(&g_array_index(parcel->fds, int, place)) : -1;
    if (fd < 0)
        note_missing(parcel, "a descriptor");
    return fd;
}

int parcel_take_fd(struct parcel *parcel, const char *name)
{
    GVariant *value = find(parcel, name, "h");
    return value ? parcel_take_fd_at(parcel, g_variant_get_handle(value)) : -1;
}

const void *parcel_bytes_at(struct parcel *parcel, uint32_t place, size_t *length)
{
    const GByteArray *pool = parcel->pool;
    uint64_t start = (uint64_t)place + sizeof(uint32_t);
    uint32_t prefix = UINT32_MAX;
    if (start <= pool->len)
        memcpy(&prefix, pool->data + place, sizeof prefix);
    bool is_there = start + prefix <= pool->len;
    if (!is_there)
        note_missing(parcel, "the bytes of a row");
    *length = is_there ? prefix : 0;
    return is_there ? (const void *)(pool->data + start) : "";
}

const char *parcel_text_at(struct parcel *parcel, uint32_t place)
{
    size_t length;
    const char *text = parcel_bytes_at(parcel, place, &length);
    if (length > 0 && text[length - 1] == '\0')
        return text;
    note_missing(parcel, "the text of a row");
    return "";
}

int parcel_check(const struct parcel *parcel, struct error *error)
{
    if (*parcel->missing)
        return fail(error, -EBADMSG, "what the other bassd has handed over lacks %s",
                    parcel->missing);
    return 0;
}

bool parcel_is(struct parcel *parcel, const char *subject)
{
    return strcmp(parcel_text(parcel, "subject"), subject) == 0;
}

int parcel_socket_pair(int ends[2], struct error *error)
{
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(error, "cannot make a socket");
    return 0;
}

int parcel_send(int socket_fd, struct parcel *parcel, uint64_t deadline_us, struct error *error)
{
    parcel_put_rows(parcel, "pool", parcel->pool->data, parcel->pool->len, 1);
    g_autoptr(GVariant) values = g_variant_ref_sink(g_variant_dict_end(parcel->values));
    AUTO_CLOSE int file = memfd_create("bass-parcel", MFD_CLOEXEC);
    int result = file < 0
                     ? -errno
                     : pwrite_all(file, g_variant_get_data(values), g_variant_get_size(values), 0);
    g_array_index(parcel->fds, int, 0) = file;
    if (result == 0)
        result = descriptors_send(socket_fd, parcel->fds, deadline_us);
    return result < 0
               ? fail(error, result, "cannot send to the other process: %s", g_strerror(-result))
               : 0;
}

/* Takes over the descriptors. */
static struct parcel *unpack(GArray *fds)
{
    AUTO_CLOSE int file = take_fd(&g_array_index(fds, int, 0));
    g_autoptr(GMappedFile) mapping = g_mapped_file_new_from_fd(file, false, NULL);
    g_autoptr(GBytes) bytes = mapping ? g_mapped_file_get_bytes(mapping) : g_bytes_new(NULL, 0);
    g_autoptr(GVariant) values =
        g_variant_ref_sink(g_variant_new_from_bytes(G_VARIANT_TYPE_VARDICT, bytes, false));
    struct parcel *parcel = parcel_of(values);
    g_array_append_vals(parcel->fds, fds->data, fds->len);
    parcel->owns_fds = true;

    GVariant *pool = find(parcel, "pool", TABLE_TYPE);
    g_autoptr(GVariant) entries = pool ? g_variant_get_child_value(pool, 1) : NULL;
    if (entries)
        g_byte_array_append(parcel->pool, g_variant_get_data(entries), g_variant_get_size(entries));
    return parcel;
}

static int check_subject(struct parcel *parcel, const char *subject, struct error *error)
{
    /* Whatever its format: it may well say that ours is too old. */
    if (parcel_is(parcel, REFUSAL))
        return fail(error, -EREMOTEIO, "%s", parcel_text(parcel, "reason"));
    uint64_t format = parcel_number(parcel, "format");
    if (format != PARCEL_FORMAT)
        return fail(error, -EPROTO,
                    "bassd " BASS_VERSION
                    " cannot take over in format %ju: unmount, and mount again",
                    (uintmax_t)format);
    if (subject && !parcel_is(parcel, subject))
        return fail(error, -EPROTO, "the other process says '%s' in place of '%s'",
                    parcel_text(parcel, "subject"), subject);
    return 0;
}

int parcel_receive(int socket_fd, const char *subject, uint64_t deadline_us,
                   struct parcel **received, struct error *error)
{
    g_autoptr(GArray) fds = g_array_new(false, false, sizeof(int));
    int result = descriptors_receive(socket_fd, fds, deadline_us);
    if (result < 0)
        return fail(error, result, "cannot receive from the other process: %s",
                    g_strerror(-result));
    struct parcel *parcel = unpack(fds);
    result = check_subject(parcel, subject, error);
    if (result == 0 && received)
        *received = parcel;
    else
        parcel_free(parcel);
    return result;
}

static bool send_and_free(int socket_fd, struct parcel *parcel)
{
    bool sent = parcel_send(socket_fd, parcel, 0, &(struct error){0}) == 0;
    parcel_free(parcel);
    return sent;
}

bool parcel_say(int socket_fd, const char *subject)
{
    return send_and_free(socket_fd, parcel_new(subject));
}

void parcel_refuse(int socket_fd, const struct error *error)
{
    struct parcel *parcel = parcel_new(REFUSAL);
    parcel_put_text(parcel, "reason", error->text);
    send_and_free(socket_fd, parcel);
}
