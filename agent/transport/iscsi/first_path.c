#include "agent/transport/iscsi/first_path.h"

#include <errno.h>

#define SOURCE 0

static enum path_state state_of(const struct first_path_evidence *evidence, unsigned path)
{
    return evidence->sightings[path].access.state;
}

static bool has_pending_look(const struct first_path_evidence *evidence)
{
    for (unsigned path = 0; path < evidence->count; path++)
        if (state_of(evidence, path) == PATH_UNCHECKED)
            return true;
    return false;
}

static bool is_remembered(const struct path_record *record, unsigned path)
{
    return record->marks[path] == MARK_OURS || (path == SOURCE && record->marks[path] == MARK_NONE);
}

/* It is void once every portal that led to its LUN leads to another: that has been made anew. */
static bool record_holds(const struct first_path_evidence *evidence)
{
    const struct path_record *record = &evidence->record;
    unsigned remembered = 0, changed = 0;
    for (unsigned path = 0; path < evidence->count; path++) {
        const struct sighting *seen = &evidence->sightings[path];
        remembered += is_remembered(record, path);
        changed += is_remembered(record, path) && sighting_has_lun(seen) &&
                   seen->name_hash != record->name_hash;
    }
    return record->exists && (remembered == 0 || changed < remembered);
}

static bool shows_dead_mount(const struct first_path_evidence *evidence, unsigned path)
{
    uint64_t holder = evidence->sightings[path].holder;
    return holder && (holder == evidence->dead_keys[0] || holder == evidence->dead_keys[1]);
}

static bool is_dead_mount_shown(const struct first_path_evidence *evidence)
{
    for (unsigned path = 0; path < evidence->count; path++)
        if (shows_dead_mount(evidence, path))
            return true;
    return false;
}

/* A source that refuses us is a mistake to be put right, and no outage. */
static bool is_undisputed(const struct first_path_evidence *evidence, unsigned path)
{
    const struct sighting *source = &evidence->sightings[SOURCE];
    if (has_pending_look(evidence) || source->code == -ENXIO || source->code == -EACCES)
        return false;
    for (unsigned other = 0; other < evidence->count; other++) {
        const struct sighting *seen = &evidence->sightings[other];
        bool has_a_say = other == SOURCE || !sighting_has_lun(source);
        if (has_a_say && sighting_has_lun(seen) &&
            seen->name_hash != evidence->sightings[path].name_hash)
            return false;
    }
    return true;
}

static bool is_entitled(const struct first_path_evidence *evidence, unsigned path)
{
    const struct sighting *seen = &evidence->sightings[path];
    if (!sighting_has_lun(seen))
        return false;
    /* Where the last mount's reservation still stands, that is its LUN, whatever else is known. */
    if (is_dead_mount_shown(evidence) && seen->knows_holder)
        return shows_dead_mount(evidence, path);
    if (record_holds(evidence))
        return is_remembered(&evidence->record, path) &&
               seen->name_hash == evidence->record.name_hash;
    return path == SOURCE || is_undisputed(evidence, path);
}

/* The source even if it is not optimised: the mount moves on once it can prove another path. */
static int find_best(const struct first_path_evidence *evidence, enum path_state state)
{
    int best = -1;
    for (unsigned path = 0; path < evidence->count; path++) {
        if (state_of(evidence, path) != state || !is_entitled(evidence, path))
            continue;
        if (path == SOURCE ||
            evidence->sightings[path].access.preference != PREFERENCE_NOT_OPTIMIZED)
            return (int)path;
        best = best < 0 ? (int)path : best;
    }
    return best;
}

static struct first_path with_witnesses(const struct first_path_evidence *evidence, unsigned path)
{
    struct first_path choice = {.verdict = FIRST_PATH_CHOSEN, .path = path};
    if (path == SOURCE || shows_dead_mount(evidence, path))
        return choice;
    if (is_entitled(evidence, SOURCE))
        choice.witnesses[SOURCE] = true;
    else if (!record_holds(evidence))
        for (unsigned other = 0; other < evidence->count; other++)
            choice.witnesses[other] =
                other != path && sighting_has_lun(&evidence->sightings[other]);
    return choice;
}

struct first_path first_path_choose(const struct first_path_evidence *evidence)
{
    int best = find_best(evidence, PATH_READY);
    bool is_beyond_doubt =
        best == SOURCE && (!evidence->dead_keys[0] || shows_dead_mount(evidence, SOURCE));
    /* The portal that has yet to answer may be the one with the LUN that was last written. */
    bool may_hurry =
        evidence->is_hurried && (!evidence->dead_keys[0] || is_dead_mount_shown(evidence));
    if (has_pending_look(evidence) && (best < 0 || !(is_beyond_doubt || may_hurry)))
        return (struct first_path){.verdict = FIRST_PATH_UNDECIDED};
    if (best >= 0)
        return with_witnesses(evidence, (unsigned)best);
    bool is_on_its_way = find_best(evidence, PATH_TRANSITIONING) >= 0;
    return (struct first_path){.verdict =
                                   is_on_its_way ? FIRST_PATH_IN_TRANSITION : FIRST_PATH_NONE};
}

static const char *objection(const struct first_path_evidence *evidence, unsigned path)
{
    const struct sighting *seen = &evidence->sightings[path];
    if (seen->access.state != PATH_READY)
        return seen->problem.text;
    if (is_dead_mount_shown(evidence))
        return "it lacks the last mount's reservation, which another portal shows";
    if (!record_holds(evidence))
        return "it answers, but the other portals do not confirm its LUN";
    if (seen->name_hash != evidence->record.name_hash ||
        evidence->record.marks[path] == MARK_FOREIGN)
        return "it leads to another LUN than the last mount's, or to a clone";
    return "it answers, but has never been seen to lead to this LUN";
}

void first_path_explain(const struct first_path_evidence *evidence, const struct options *options,
                        struct error *error)
{
    g_autoptr(GString) text = g_string_new("no portal can be used");
    for (unsigned path = 0; path < evidence->count; path++) {
        if (state_of(evidence, path) == PATH_READY) {
            g_string_append(text, "; if one that answers has the LUN you mean, mount it once as "
                                  "the source, without portal=");
            break;
        }
    }
    for (unsigned path = 0; path < evidence->count; path++)
        g_string_append_printf(text, ". %s: %s", options_path_portal(options, path),
                               objection(evidence, path));
    error_set(error, "%s", text->str);
}
