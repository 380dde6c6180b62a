#include "agent/transport/rbd/client.h"

#include <errno.h>
#include <inttypes.h>

void client_init(struct client *client, const struct transport_config *config, int completion_fd)
{
    *client = (struct client){
        .config = *config,
        .image = {.options = config->options,
                  .is_for_reading = config->inspecting || config->options->read_only,
                  .completion_fd = completion_fd},
        .ownership = {.config = &client->config, .image = &client->image, .local = lun_lock_new()},
        .quiesce = {.fd = config->quiesce_fd, .mutex = PTHREAD_MUTEX_INITIALIZER},
    };
}

void client_explain_ousting(const struct client *client, struct error *error)
{
    const char *source = client->config.options->source.text;
    if (client->image.is_for_reading)
        error_set(error,
                  "%s has been mounted for writing, so what is read may be wrong; unmount it",
                  source);
    else
        error_set(error, "another host has taken over %s, or its lock was removed; unmount it here",
                  source);
}

static int open_image(struct client *client, struct error *error)
{
    struct image *image = &client->image;
    int result = image_connect(image, error) ?: image_open(image, error);
    if (result == 0 && !image->is_for_reading)
        result = quiesce_watch(&client->quiesce, image, error);
    if (result == 0)
        result = image_identify(image, error);
    if (result == 0 && !client->config.options->read_only)
        result = image_check_fit_for_writing(image, error);
    return result;
}

int client_close(struct client *client, struct error *error)
{
    quiesce_unwatch(&client->quiesce);
    return image_close(&client->image, error);
}

static int close_on_failure(struct client *client, int result)
{
    if (result < 0)
        client_close(client, &(struct error){0});
    return result;
}

int client_begin(struct client *client, struct error *error)
{
    struct ownership *ownership = &client->ownership;
    int result = open_image(client, error) ?: image_size(&client->image, &client->size, error);
    if (result == 0)
        result =
            (client->config.inspecting ? ownership_inspect : ownership_begin)(ownership, error);
    if (result == 0)
        quiesce_set_answer(&client->quiesce, QUIESCE_ASK);
    return close_on_failure(client, result);
}

int client_begin_inherited(struct client *client, struct error *error)
{
    quiesce_set_answer(&client->quiesce, QUIESCE_REFUSE);
    return close_on_failure(client, open_image(client, error) ?: client_check(client, error));
}

int client_check(struct client *client, struct error *error)
{
    const char *source = client->config.options->source.text;
    int result = ownership_check(&client->ownership, error);
    if (result == 0)
        result = image_check_snapshot(&client->image, error)
                     ?: image_size(&client->image, &client->found_size, error);
    if (result == OUSTED)
        client_explain_ousting(client, error);
    if (result == -ENOENT)
        return fail(error, OUSTED,
                    "%s has been removed, and what was read in the last second may be wrong",
                    source);
    if (result == 0 && client->found_size < client->size)
        return fail(error, OUSTED,
                    "%s has been shrunk to %" PRIu64 " bytes while mounted, and has lost the rest",
                    source, client->found_size);
    return result;
}

int client_reserve(struct client *client, struct error *error)
{
    int result = ownership_resume(&client->ownership, error);
    if (result == 0)
        quiesce_set_answer(&client->quiesce, QUIESCE_ASK);
    return result;
}

int client_resize(struct client *client, struct error *error)
{
    int result = client_check(client, error);
    if (result == 0)
        client->size = client->found_size;
    return result;
}

/* The image stays open, so that there is always a client to refuse a snapshot. */
int client_hand_over(struct client *client, struct error *error)
{
    quiesce_set_answer(&client->quiesce, QUIESCE_REFUSE);
    return ownership_hand_over(&client->ownership, error);
}

int client_release(struct client *client, struct error *error)
{
    quiesce_set_answer(&client->quiesce, QUIESCE_REFUSE);
    return ownership_end(&client->ownership, error);
}

void client_save(const struct client *client, struct parcel *state)
{
    parcel_put_text(state, "rbd.id", client->image.id);
    parcel_put_text(state, "rbd.identity", client->image.identity);
    parcel_put_number(state, "rbd.size", client->size);
    ownership_save(&client->ownership, state);
}

void client_inherit(struct client *client, struct parcel *state)
{
    struct image *image = &client->image;
    g_strlcpy(image->id, parcel_text(state, "rbd.id"), sizeof image->id);
    g_strlcpy(image->identity, parcel_text(state, "rbd.identity"), sizeof image->identity);
    client->size = parcel_number(state, "rbd.size");
    ownership_inherit(&client->ownership, state);
}
