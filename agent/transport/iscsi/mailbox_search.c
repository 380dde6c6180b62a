#include "agent/transport/iscsi/mailbox_search.h"

#include <errno.h>
#include <stdio.h>

#include "agent/config/options.h"
#include "agent/transport/iscsi/mailbox.h"

struct progress {
    const struct search_scope *scope;
    struct mailbox_search *search;
    struct lun found;
    bool has_met_last;
    struct error
        doubt; /* has a text if a question failed, so that a mailbox may have been missed */
};

static bool is_rejected(const struct mailbox_history *history, uint64_t instance)
{
    for (int i = 0; i < MAILBOX_MAX_REJECTED; i++)
        if (history->rejected[i] == instance)
            return true;
    return false;
}

static bool has_our_head(const struct search_scope *scope, const struct mailbox *mailbox)
{
    return mailbox_has_head_of(scope->session, mailbox, scope->lun);
}

static bool may_have_old_batches(const struct progress *progress, const struct mailbox *mailbox)
{
    const struct search_scope *scope = progress->scope;
    bool plausible = mailbox_has_size_of(mailbox, scope->lun);
    return mailbox->status.instance == progress->search->history.opened ||
           (plausible && scope->predecessor == PREDECESSOR_OUSTED) ||
           (plausible && scope->predecessor == PREDECESSOR_DEAD && has_our_head(scope, mailbox));
}

static void consider(struct progress *progress, const struct mailbox *mailbox)
{
    struct mailbox_finding *finding = &progress->search->finding;
    int number = mailbox->lun.number;
    if (is_rejected(&progress->search->history, mailbox->status.instance)) {
        error_set(&finding->reason, "the mailbox at LUN %d does not reach this LUN's storage",
                  number);
    } else if (!mailbox_has_size_of(mailbox, progress->scope->lun) ||
               !has_our_head(progress->scope, mailbox)) {
        error_set(&finding->reason, "the mailbox at LUN %d belongs to another volume", number);
    } else {
        *finding = (struct mailbox_finding){
            .presence = MAILBOX_FOUND,
            .status = mailbox->status,
            .message_unit = mailbox->lun.sector_size,
            .max_message = mailbox->lun.max_transfer,
        };
        snprintf(finding->name, sizeof finding->name, "LUN %d", number);
        progress->found = mailbox->lun;
    }
}

static int visit(struct progress *progress, int number, struct error *error)
{
    const struct search_scope *scope = progress->scope;
    struct mailbox_finding *finding = &progress->search->finding;
    if (number < 0 || number == scope->lun->number)
        return 0;

    /* A named mailbox must have the product ID too: nothing else may be written to on trust. */
    struct error problem;
    int is_mailbox = lun_is_mailbox(scope->session, number, &problem);
    if (is_mailbox == -EIO)
        progress->doubt = problem;
    if (is_mailbox <= 0)
        return 0;

    bool is_candidate = finding->presence != MAILBOX_FOUND &&
                        (scope->wanted == MAILBOX_AUTO || scope->wanted == number);
    struct mailbox mailbox;
    if (mailbox_describe(scope->session, number, &mailbox, &problem) < 0) {
        progress->doubt = problem;
        if (is_candidate) {
            finding->presence = MAILBOX_UNUSABLE;
            finding->reason = problem;
        }
        return 0;
    }
    int result = may_have_old_batches(progress, &mailbox)
                     ? mailbox_open(scope->session, &mailbox, error)
                     : 0;
    progress->has_met_last |= mailbox.status.instance == progress->search->history.opened;
    if (result == 0 && is_candidate)
        consider(progress, &mailbox);
    return result;
}

/* A predecessor may have used any mailbox, whatever our options say. */
static bool goes_on(const struct progress *progress)
{
    const struct search_scope *scope = progress->scope;
    return scope->predecessor != PREDECESSOR_NONE ||
           (scope->wanted == MAILBOX_AUTO && progress->search->finding.presence != MAILBOX_FOUND);
}

int mailbox_search(const struct search_scope *scope, struct mailbox_search *search,
                   struct lun *mailbox, struct error *error)
{
    struct progress progress = {.scope = scope, .search = search, .found = *mailbox};
    struct mailbox_finding *finding = &search->finding;
    *finding = (struct mailbox_finding){MAILBOX_NOT_FOUND, .reason = {"the target has no mailbox"}};
    if (scope->wanted >= 0)
        error_set(&finding->reason, "LUN %d lacks the product ID " WIRE_PRODUCT_ID, scope->wanted);

    if (!session_luns(scope->session))
        lun_scan(scope->session, &progress.doubt);

    /* The one that we had comes first: its old batches must be shut out. */
    int first = search->history.opened ? scope->last_number : scope->wanted;
    int result = visit(&progress, first, error);
    for (int number = -1; result == 0 && goes_on(&progress) &&
                          (number = lun_table_next(session_luns(scope->session), number)) >= 0;)
        if (number != first)
            result = visit(&progress, number, error);
    if (result < 0)
        return result;

    const char *loss = session_loss(scope->session);
    if (loss)
        return fail(error, -ENOTCONN, "cannot look for a mailbox: %s", loss);
    if (progress.doubt.text[0] && scope->must_shut_out)
        return fail(error, -EBUSY,
                    "cannot shut the last host out of the mailbox: %s; repair that, or stop "
                    "exporting the mailbox, and use takeover again",
                    progress.doubt.text);
    if (scope->must_reach_last && !progress.has_met_last && finding->presence != MAILBOX_FOUND)
        return fail(error, -EBUSY,
                    "a batch may still arrive by the old path, and the mailbox cannot be told to "
                    "refuse it: %s. Export the mailbox on every port, and keep bass-target running",
                    finding->reason.text);
    *mailbox = progress.found;
    return 0;
}
