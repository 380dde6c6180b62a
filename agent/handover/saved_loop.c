#include "agent/handover/saved_loop.h"

struct loop_row {
    uint64_t sequence, device;
    uint32_t number, usual_request_kib, path;
    int32_t fd;
};

void saved_loop_put(struct parcel *parcel, const char *name, const struct loop *loop)
{
    struct loop_row row = {
        .sequence = loop->id.sequence,
        .device = loop->device,
        .number = loop->id.number,
        .usual_request_kib = loop->usual_request_kib,
        .path = parcel_add_text(parcel, loop->path),
        .fd = parcel_add_fd(parcel, loop->fd),
    };
    parcel_put_rows(parcel, name, &row, 1, sizeof row);
}

struct loop saved_loop_take(struct parcel *parcel, const char *name)
{
    struct loop_row row = {.fd = -1};
    parcel_copy_rows(parcel, name, &row, 1, sizeof row);
    struct loop loop = {
        .fd = parcel_take_fd_at(parcel, row.fd),
        .id = {row.number, row.sequence},
        .device = row.device,
        .usual_request_kib = row.usual_request_kib,
    };
    g_strlcpy(loop.path, parcel_text_at(parcel, row.path), sizeof loop.path);
    return loop;
}
