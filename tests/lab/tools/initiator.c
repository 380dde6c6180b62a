/*
 * The benchmarks' baseline, a plain iSCSI initiator: initiator URL FILE
 *
 * It serves the LUN as FILE, for a loop device. Each request is one SCSI command, many are in
 * flight, and nothing is cached. It has the tuning that BASS's volume has, so that what is
 * compared is what the two do and not how well they are plumbed.
 */
#include <errno.h>
#include <glib.h>
#include <iscsi/iscsi.h>
#include <iscsi/scsi-lowlevel.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/lab/disk_file.h"

struct initiator {
    struct disk_file file; /* first: see disk_file.h */
    struct iscsi_context *iscsi;
    int lun;
    uint32_t block_size;
    unsigned queued_sends; /* headers and payloads since the socket was last served */
};

struct command {
    fuse_req_t request;
    struct scsi_iovec data; /* libiscsi moves it straight to or from the socket */
    char bytes[];
};

static void require_iscsi(struct initiator *initiator, bool condition, const char *what)
{
    require(condition, what, condition ? "" : iscsi_get_error(initiator->iscsi));
}

static struct command *new_command(fuse_req_t request, size_t length)
{
    struct command *command = g_malloc(sizeof *command + length);
    *command = (struct command){request, {command->bytes, length}};
    return command;
}

static void on_answer(struct iscsi_context *iscsi, int status, void *answered, void *context)
{
    (void)iscsi;
    struct scsi_task *task = answered;
    struct command *command = context;

    if (status != SCSI_STATUS_GOOD || task->residual_status != SCSI_RESIDUAL_NO_RESIDUAL)
        fuse_reply_err(command->request, EIO);
    else if (task->xfer_dir == SCSI_XFER_READ)
        fuse_reply_buf(command->request, command->bytes, command->data.iov_len);
    else if (task->xfer_dir == SCSI_XFER_WRITE)
        fuse_reply_write(command->request, command->data.iov_len);
    else
        fuse_reply_err(command->request, 0);
    scsi_free_scsi_task(task);
    g_free(command);
}

/* Answers the request itself unless it is for whole blocks of the LUN. */
static bool accept_range(fuse_req_t request, size_t size, off_t offset)
{
    const struct initiator *initiator = fuse_req_userdata(request);
    if ((size | offset) % initiator->block_size == 0 && offset + size <= initiator->file.size)
        return true;
    fuse_reply_err(request, EINVAL);
    return false;
}

static void on_read(fuse_req_t request, fuse_ino_t inode, size_t size, off_t offset,
                    struct fuse_file_info *info)
{
    (void)inode, (void)info;
    struct initiator *initiator = fuse_req_userdata(request);
    if (!accept_range(request, size, offset))
        return;
    struct command *command = new_command(request, size);
    struct scsi_task *task = iscsi_read16_iov_task(
        initiator->iscsi, initiator->lun, offset / initiator->block_size, size,
        initiator->block_size, 0, 0, 0, 0, 0, on_answer, command, &command->data, 1);
    require_iscsi(initiator, task, "READ");
    initiator->queued_sends++;
}

static void on_write(fuse_req_t request, fuse_ino_t inode, const char *data, size_t size,
                     off_t offset, struct fuse_file_info *info)
{
    (void)inode, (void)info;
    struct initiator *initiator = fuse_req_userdata(request);
    if (!accept_range(request, size, offset))
        return;
    /* The next request overwrites `data`, perhaps before this one has been sent. */
    struct command *command = new_command(request, size);
    memcpy(command->bytes, data, size);
    struct scsi_task *task = iscsi_write16_iov_task(
        initiator->iscsi, initiator->lun, offset / initiator->block_size, NULL, size,
        initiator->block_size, 0, 0, 0, 0, 0, on_answer, command, &command->data, 1);
    require_iscsi(initiator, task, "WRITE");
    initiator->queued_sends += 2;
}

static void on_fsync(fuse_req_t request, fuse_ino_t inode, int data_only,
                     struct fuse_file_info *info)
{
    (void)inode, (void)data_only, (void)info;
    struct initiator *initiator = fuse_req_userdata(request);
    struct scsi_task *task = iscsi_synchronizecache16_task(
        initiator->iscsi, initiator->lun, 0, 0, 0, 0, on_answer, new_command(request, 0));
    require_iscsi(initiator, task, "SYNCHRONIZE CACHE");
    initiator->queued_sends++;
}

static void log_in(struct initiator *initiator, const char *location)
{
    struct iscsi_context *iscsi = iscsi_create_context("iqn.2016-10.example.bass:plain");
    require(iscsi, "libiscsi", strerror(ENOMEM));
    initiator->iscsi = iscsi;
    struct iscsi_url *url = iscsi_parse_full_url(iscsi, location);
    require_iscsi(initiator, url, location);
    initiator->lun = url->lun;
    iscsi_set_session_type(iscsi, ISCSI_SESSION_NORMAL);
    iscsi_set_noautoreconnect(iscsi, 1);
    require_iscsi(initiator, iscsi_full_connect_sync(iscsi, url->portal, url->lun) == 0, location);
    iscsi_destroy_url(url);

    struct scsi_task *task = iscsi_readcapacity16_sync(iscsi, initiator->lun);
    require_iscsi(initiator, task && task->status == SCSI_STATUS_GOOD, "READ CAPACITY");
    const struct scsi_readcapacity16 *capacity = scsi_datain_unmarshall(task);
    require(capacity, "READ CAPACITY", "the answer is too short");
    initiator->block_size = capacity->block_length;
    initiator->file.size = (capacity->returned_lba + 1) * capacity->block_length;
    scsi_free_scsi_task(task);
}

static void service(struct initiator *initiator, int events)
{
    require_iscsi(initiator, iscsi_service(initiator->iscsi, events) == 0, "the connection");
}

/* libiscsi sends each header and each payload by itself; corked, they share segments. */
static void send_queued(struct initiator *initiator)
{
    int fd = iscsi_get_fd(initiator->iscsi);
    bool corked = initiator->queued_sends > 1;
    if (corked)
        setsockopt(fd, IPPROTO_TCP, TCP_CORK, &(int){1}, sizeof(int));
    if (iscsi_which_events(initiator->iscsi) & POLLOUT)
        service(initiator, POLLOUT);
    if (corked)
        setsockopt(fd, IPPROTO_TCP, TCP_CORK, &(int){0}, sizeof(int));
    initiator->queued_sends = 0;
}

int main(int argc, char **argv)
{
    static struct initiator initiator;
    static struct fuse_session *session;

    if (argc != 3) {
        fputs("usage: initiator URL FILE\n", stderr);
        return 2;
    }
    log_in(&initiator, argv[1]);
    session = disk_file_mount(
        &initiator.file,
        (struct fuse_lowlevel_ops){.read = on_read, .write = on_write, .fsync = on_fsync}, argv[2]);

    while (!fuse_session_exited(session)) {
        struct pollfd watched[] = {
            {iscsi_get_fd(initiator.iscsi), iscsi_which_events(initiator.iscsi), 0},
            {fuse_session_fd(session), POLLIN, 0},
        };
        disk_file_await(&initiator.file, watched, G_N_ELEMENTS(watched));
        if (watched[0].revents)
            service(&initiator, watched[0].revents);
        if (watched[1].revents)
            disk_file_serve(session);
        send_queued(&initiator);
    }
    return EXIT_SUCCESS;
}
