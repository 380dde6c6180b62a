#include "tests/sim/host.h"

#include <assert.h>
#include <stddef.h>
#include <string.h>

#include "common/log.h"

#define MAX_STRAY_DELAY_US (2 * US_PER_SECOND)

/* A command on its way there, or its answer on its way back. */
struct flight {
    struct command *command; /* NULL once its connection has ended */
    enum command_kind kind;
    struct extent extent; /* with its own copy of the data */
    uint64_t due_us;
    bool meets_change, takes_error, is_answer;
    enum command_result result;
};

static struct host *host_of(struct transport *transport)
{
    return (struct host *)transport;
}

static uint64_t after_delay(const struct host *host)
{
    return world_now_us + random_scale(host->max_delay_us);
}

static void end(struct host *host, struct command *command, enum command_result result)
{
    command->result = fail(&command->problem, result, "a simulated fault");
    g_queue_push_tail(&host->ended, command);
}

static void land(struct host *host, GList *link)
{
    struct flight *flight = link->data;
    g_queue_delete_link(&host->flights, link);
    g_free(flight->extent.data);
    g_free(flight);
}

static uint32_t unit_of(const struct capabilities *lun, enum command_kind kind)
{
    return kind == COMMAND_MESSAGE ? SECTOR : lun->writes_any_bytes ? 1 : lun->write_unit;
}

static void start(struct transport *transport, struct command *command)
{
    struct host *host = host_of(transport);
    world_record(command->kind ^ command->offset << 8 ^ command->length << 32);
    if (!host->is_connected && command->kind != COMMAND_CONNECT) {
        end(host, command, RESULT_LOST);
        return;
    }
    uint64_t length = command->length - command->done;
    if (command->kind != COMMAND_MESSAGE)
        length = MIN(length, transport->capabilities.max_write);
    if ((command->offset | length) % unit_of(&transport->capabilities, command->kind) != 0 ||
        command->offset + command->length >
            (command->kind == COMMAND_MESSAGE ? WIRE_MAX_MESSAGE : LUN_SIZE))
        world_fail("a command is not in whole sectors, or is out of bounds");

    struct flight *flight = g_new(struct flight, 1);
    *flight = (struct flight){
        .command = command,
        .kind = command->kind,
        .extent = {command->offset + command->done, length, g_malloc0(length)},
        .due_us = after_delay(host),
        .meets_change = host->has_changed,
    };
    uint8_t *to = flight->extent.data;
    for (int i = 0; i < command->vector_count; i++)
        to = mempcpy(to, command->vectors[i].iov_base, command->vectors[i].iov_len);
    if (!command->vectors && (command->kind == COMMAND_WRITE || command->kind == COMMAND_MESSAGE))
        memcpy(to, (uint8_t *)command->data + command->done, length);
    g_queue_push_tail(&host->flights, flight);
}

static enum command_result result_of(int code)
{
    return code < 0 ? RESULT_FAILED : RESULT_DONE;
}

static enum command_result deliver_message(struct host *host, const struct extent *message)
{
    struct wire_header header;
    if (host->receiver && wire_get_header(message->data, message->length, &header) &&
        header.instance == host->instances && header.version > host->newest_version)
        world_fail("a message has a version that bass-target has not offered");
    if (host->messages_to_garble > 0 && host->messages_to_garble--)
        message->data[random_below(WIRE_HEADER_SIZE)] ^= 1;
    bool done = host->receiver &&
                receiver_take(host->receiver, message->data, message->length) == WIRE_DONE;
    return done ? RESULT_DONE : RESULT_FAILED;
}

static struct wire_status status_page(const struct host *host)
{
    struct wire_status status = receiver_status(host->receiver);
    status.newest_version = host->newest_version;
    return status;
}

static struct mailbox_finding find_mailbox(struct host *host, const struct mailbox_history *history)
{
    struct mailbox_finding finding = {
        .presence = MAILBOX_NOT_FOUND,
        .reason = {"there is no mailbox"},
        .name = "the simulated LUN",
        .message_unit = SECTOR,
        .max_message = one_in(2) ? WIRE_MAX_MESSAGE : 16 * KIB,
    };
    if (!host->receiver)
        return finding;
    finding.status = status_page(host);
    if (finding.status.instance == history->opened) {
        uint8_t message[WIRE_HEADER_SIZE];
        wire_put_open_message(message, history->opened, ++finding.status.epoch, NULL);
        receiver_take(host->receiver, message, sizeof message);
    }
    for (int i = 0; i < MAILBOX_MAX_REJECTED; i++)
        if (history->rejected[i] == finding.status.instance)
            return finding;
    finding.presence = MAILBOX_FOUND;
    return finding;
}

struct mailbox_finding host_first_mailbox(struct host *host)
{
    return find_mailbox(host, &(struct mailbox_history){0});
}

static enum command_result write_lun(struct host *host, const struct extent *extent)
{
    int code = disk_write(host->under_lun, extent, WRITER_LUN);
    if (host->transport.capabilities.writes_are_durable)
        disk_write_through(host->under_lun, extent);
    return result_of(code);
}

/* Only commands that change the disk outlive their connection. */
static enum command_result search_for_mailbox(struct host *host, const struct command *command)
{
    assert(command);
    struct mailbox_search *search = command->data;
    if (command->kind == COMMAND_FENCE && !search->history.opened)
        search->finding.presence = MAILBOX_NOT_SOUGHT;
    else
        search->finding = find_mailbox(host, &search->history);
    return RESULT_DONE;
}

static enum command_result read_status(const struct host *host, const struct command *command)
{
    assert(command);
    if (!host->receiver)
        return RESULT_FAILED;
    *(struct wire_status *)command->data = status_page(host);
    return RESULT_DONE;
}

static enum command_result log_in(struct host *host, const struct command *command)
{
    assert(command);
    host->portals.in_use = command->route.path;
    const struct portal *portal = host_portal(host);
    enum path_state state = portal_state(portal);
    if (world_now_us < host->unreachable_until_us || state == PATH_DOWN || state == PATH_STANDBY)
        return RESULT_LOST;
    if (command->route.needs_reservation && (!host->is_reserved || portal->has_clone))
        return RESULT_LOST;
    host->is_connected = true;
    host->has_changed = false;
    return host->is_taken_over ? RESULT_OUSTED : RESULT_DONE;
}

static enum command_result carry_out(struct host *host, struct flight *flight)
{
    switch (flight->kind) {
    case COMMAND_CONNECT:
        return log_in(host, flight->command);
    case COMMAND_RESERVE:
        if (host_portal(host)->has_clone)
            world_fail("a clone behind another portal is reserved");
        host->is_reserved = true;
        return RESULT_DONE;
    case COMMAND_FENCE:
    case COMMAND_FIND_MAILBOX:
        return search_for_mailbox(host, flight->command);
    case COMMAND_READ:
        return result_of(disk_read(host->under_lun, &flight->extent));
    case COMMAND_WRITE:
        return write_lun(host, &flight->extent);
    case COMMAND_DISCARD:
        return result_of(disk_write(host->under_lun, &flight->extent, WRITER_LUN));
    case COMMAND_FLUSH:
        return result_of(disk_sync(host->under_lun));
    case COMMAND_MESSAGE:
        return deliver_message(host, &flight->extent);
    case COMMAND_MAILBOX_STATUS:
        return read_status(host, flight->command);
    default:
        return RESULT_DONE;
    }
}

static bool is_to_mailbox(enum command_kind kind)
{
    return kind >= COMMAND_FIND_MAILBOX || kind == COMMAND_FENCE;
}

static bool changes_the_disk(enum command_kind kind)
{
    return kind == COMMAND_WRITE || kind == COMMAND_DISCARD || kind == COMMAND_FLUSH ||
           kind == COMMAND_MESSAGE;
}

/* When the command can be carried out at the earliest. The two fences wait as a LUN reset does. */
static uint64_t earliest_us(const struct host *host, const struct flight *flight)
{
    uint64_t due_us = is_to_mailbox(flight->kind) ? host->mailbox_hung_until_us : 0;
    if (flight->kind != COMMAND_RESERVE && flight->kind != COMMAND_FENCE)
        return due_us;
    for (const GList *link = host->flights.head; link; link = link->next) {
        const struct flight *stray = link->data;
        if (!stray->command && is_to_mailbox(stray->kind) == is_to_mailbox(flight->kind))
            due_us = MAX(due_us, MAX(stray->due_us, world_now_us) + 1);
    }
    return due_us;
}

static bool is_turned_down(struct host *host, const struct flight *flight)
{
    /* The transport sees to it that the others never are. */
    bool is_one_command = flight->kind >= COMMAND_POLL && flight->kind != COMMAND_FIND_MAILBOX;
    bool is_in_transition = portal_state(host_portal(host)) == PATH_TRANSITIONING;
    return flight->command && is_one_command &&
           (flight->meets_change || is_in_transition ||
            (host->commands_to_refuse > 0 && host->commands_to_refuse--));
}

/*
 * tgt without a cache syncs its whole store after each write, and only one sync gets an error.
 * bass-target has a descriptor of its own, so nobody can take an error from it.
 */
static void pass_error_on(struct host *host, struct flight *failed)
{
    for (GList *link = host->flights.tail; link; link = link->prev) {
        struct flight *other = link->data;
        if (other != failed && other->command && other->kind == COMMAND_WRITE) {
            other->takes_error = true;
            other->due_us += host->max_delay_us;
            failed->result = RESULT_DONE;
            return;
        }
    }
}

static void arrive(struct host *host, GList *link)
{
    struct flight *flight = link->data;
    if (world_now_us < earliest_us(host, flight)) {
        flight->due_us = earliest_us(host, flight);
        return;
    }
    flight->result = is_turned_down(host, flight) ? RESULT_BUSY : carry_out(host, flight);
    if (flight->kind == COMMAND_WRITE && flight->result == RESULT_FAILED &&
        host->transport.capabilities.writes_are_durable &&
        !host->transport.capabilities.writes_any_bytes && !host->receiver)
        pass_error_on(host, flight);
    flight->is_answer = true;
    flight->due_us = after_delay(host);
    if (!flight->command)
        land(host, link);
}

static void answer(struct host *host, GList *link)
{
    const struct flight *flight = link->data;
    struct command *command = flight->command;
    enum command_result result = flight->takes_error ? RESULT_FAILED : flight->result;
    if (result == RESULT_DONE && flight->kind == COMMAND_READ)
        memcpy((uint8_t *)command->data + command->done, flight->extent.data,
               flight->extent.length);
    if (result == RESULT_DONE && (command->done += flight->extent.length) < command->length)
        result = RESULT_PARTLY_DONE;
    end(host, command, result);
    land(host, link);
}

static bool has_unanswered_flush(const struct host *host)
{
    for (const GList *link = host->flights.head; link; link = link->next) {
        const struct flight *flight = link->data;
        struct wire_header header;
        if (flight->is_answer && flight->kind == COMMAND_MESSAGE &&
            wire_get_header(flight->extent.data, flight->extent.length, &header) &&
            header.flags & WIRE_FLUSH)
            return true;
    }
    return false;
}

/* Nothing of the connection gets through, in either direction. A login gives up by itself. */
static bool is_held_up(struct host *host, const struct flight *flight)
{
    return flight->command && flight->kind != COMMAND_CONNECT &&
           portal_is_silent(host_portal(host));
}

static uint64_t due_us_of(struct host *host, const struct flight *flight)
{
    return MAX(flight->due_us, is_held_up(host, flight) ? host_portal(host)->silent_until_us : 0);
}

void host_advance(struct host *host)
{
    for (GList *link = host->flights.head, *next; link; link = next) {
        const struct flight *flight = link->data;
        next = link->next;
        if (due_us_of(host, flight) <= world_now_us)
            (flight->is_answer ? answer : arrive)(host, link);
    }
    if (host->loses_next_answer && has_unanswered_flush(host)) {
        host->loses_next_answer = false;
        host_cut_connection(host);
    }
}

static void end_connection(struct host *host, bool leaves_strays)
{
    host->is_connected = false;
    for (GList *link = host->flights.head, *next; link; link = next) {
        struct flight *flight = link->data;
        next = link->next;
        if (flight->command) {
            end(host, g_steal_pointer(&flight->command), RESULT_LOST);
            flight->due_us = world_now_us + random_scale(MAX_STRAY_DELAY_US);
        }
        if (!leaves_strays || flight->is_answer || !changes_the_disk(flight->kind) || one_in(3))
            land(host, link);
    }
}

void host_cut_connection(struct host *host)
{
    end_connection(host, true);
}

void host_cut_power(struct host *host)
{
    end_connection(host, false);
    host->is_reserved = false;
    disk_lose_cache(&host->disk);
    if (host->receiver)
        host_start_mailbox(host);
}

void host_kill_mailbox(struct host *host)
{
    g_clear_pointer(&host->receiver, receiver_free);
    disk_lose_writes_of(&host->disk, WRITER_MAILBOX);
}

void host_start_mailbox(struct host *host)
{
    host_kill_mailbox(host);
    host->receiver = receiver_new(&host->mailbox_store, ++host->instances);
    host->newest_version = one_in(5) ? WIRE_OLDEST_VERSION : WIRE_NEWEST_VERSION;
}

void host_announce_change(struct host *host)
{
    host->has_changed = true;
}

bool host_is_idle(const struct host *host)
{
    return !host->flights.head && !host->ended.head;
}

static void prepare_wait(struct transport *transport, struct pollfd watched[TRANSPORT_POLL_FDS],
                         uint64_t *deadline_us)
{
    (void)watched;
    struct host *host = host_of(transport);
    for (const GList *link = host->flights.head; link; link = link->next)
        *deadline_us = MIN(*deadline_us, due_us_of(host, link->data));
    *deadline_us = MIN(*deadline_us, portals_next_us(&host->portals));
    if (host->ended.head)
        *deadline_us = 0;
}

static struct transport_news service(struct transport *transport,
                                     const struct pollfd watched[TRANSPORT_POLL_FDS])
{
    (void)watched;
    struct host *host = host_of(transport);
    const struct portal *portal = host_portal(host);
    struct transport_news news = {
        .loss = host->is_connected ? NULL : "the connection was cut",
        .heard_us = portal_is_silent(portal) ? portal->silent_since_us : world_now_us,
    };
    for (const GList *link = host->ended.head; link && host->has_changed; link = link->next)
        news.changed |= ((const struct command *)link->data)->result == RESULT_BUSY;
    host->has_changed &= !news.changed;
    return news;
}

static struct command *next_ended(struct transport *transport)
{
    return g_queue_pop_head(&host_of(transport)->ended);
}

static void check_path(struct transport *transport, unsigned path, bool is_foreign)
{
    (void)is_foreign;
    struct host *host = host_of(transport);
    portals_start_check(&host->portals, path, after_delay(host));
}

static bool next_finding(struct transport *transport, struct path_finding *finding)
{
    struct host *host = host_of(transport);
    return portals_next_finding(&host->portals, world_now_us >= host->unreachable_until_us,
                                host->is_reserved, finding);
}

static void disconnect(struct transport *transport, const char *reason)
{
    log_debug("host: the volume hangs up: %s", reason);
    host_cut_connection(host_of(transport));
}

static void release(struct transport *transport)
{
    if (disk_is_dirty(&host_of(transport)->disk))
        world_fail("the LUN was given up with writes in its cache");
}

static const struct transport_operations operations = {
    .start = start,
    .prepare_wait = prepare_wait,
    .service = service,
    .next_ended = next_ended,
    .check_path = check_path,
    .next_finding = next_finding,
    .disconnect = disconnect,
    .release = release,
};

static struct store *mailbox_disk(struct store *store)
{
    return &((struct host *)((char *)store - offsetof(struct host, mailbox_store)))
                ->under_mailbox->store;
}

static int pass_read(struct store *store, const struct extent *extents, size_t count)
{
    return mailbox_disk(store)->read(mailbox_disk(store), extents, count);
}

static int pass_write(struct store *store, const struct extent *extents, size_t count)
{
    return mailbox_disk(store)->write(mailbox_disk(store), extents, count);
}

static int pass_sync(struct store *store)
{
    return mailbox_disk(store)->sync(mailbox_disk(store));
}

void host_init(struct host *host, const uint8_t *content, struct capabilities capabilities,
               unsigned path_count)
{
    memset(host, 0, sizeof *host);
    host->transport = (struct transport){&operations, capabilities, path_count,
                                         random_below(path_count), "ask the simulator"};
    host->portals = (struct portals){.count = path_count, .in_use = host->transport.first_path};
    if (path_count > 1 && one_in(4))
        host->portals.each[(host->portals.in_use + 1) % path_count].has_clone = true;
    disk_init(&host->disk, content);
    host->under_lun = host->under_mailbox = &host->disk;
    host->mailbox_store =
        (struct store){pass_read, pass_write, pass_sync, host->disk.store.size, NULL};
    host->is_connected = host->is_reserved = true;
}

void host_clear(struct host *host)
{
    end_connection(host, false);
    receiver_free(host->receiver);
}
