/* The results file: one JSON object on each line, on the disk before the next thing is tried.
 * A device's profile comes first, and holds for the lines after it. The file is also how a later run resumes. */
#include "runner.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define SEAL_LENGTH 16

typedef struct {
    char seal[SEAL_LENGTH + 1];
    record state;
} entry;

static FILE *journal;
static const char *path;
static entry *entries; /* one for each seal of this folder, sorted */
static size_t entry_count;

/* ---- What is known ---- */

static int by_seal(const void *one, const void *other) { return strcmp(one, other); }

static void list_seals(void) {
    size_t most = CLPICK_LAYERS;
    for (size_t layer = 0; layer < CLPICK_LAYERS; layer++) most += clpick_layers[layer].plan_count;
    if (!(entries = calloc(most, sizeof *entries))) die("out of memory");
    for (size_t layer = 0; layer < CLPICK_LAYERS; layer++) {
        memcpy(entries[entry_count++].seal, contests[layer].seal, SEAL_LENGTH);
        for (size_t plan = 0; plan < clpick_layers[layer].plan_count; plan++)
            memcpy(entries[entry_count++].seal, contests[layer].trials[plan].seal, SEAL_LENGTH);
    }
    qsort(entries, entry_count, sizeof *entries, by_seal);
}

static entry *entry_for(const char *seal) { return bsearch(seal, entries, entry_count, sizeof *entries, by_seal); }

record recorded(const char *seal) { return entry_for(seal)->state; }

static void remember(const char *seal, const char *status, double seconds) {
    entry *found = entry_for(seal);
    if (!found) return; /* from another folder */
    if (!strcmp(status, "started"))
        found->state.unfinished_starts++;
    else
        found->state = (record){.finished = strcmp(status, "withdrawn") != 0, .seconds = seconds};
}

/* ---- Writing ---- */

static void commit(void) {
    if (fflush(journal) || ferror(journal)) die("%s: %s", path, strerror(errno));
    fsync(fileno(journal));
}

static void begin_line(const char *seal, const char *status, double fastest) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    fprintf(journal, "{\"seal\":\"%s\",\"status\":\"%s\",", seal, status);
    if (fastest > 0) fprintf(journal, "\"fastest\":%.6e,", fastest);
    fprintf(journal, "\"time\":%lld", (long long)now.tv_sec * 1000000 + now.tv_nsec / 1000);
    remember(seal, status, fastest);
}

static void end_line(void) {
    fputs("}\n", journal);
    commit();
}

static void write_seconds(const double *seconds, size_t count) {
    fputs(",\"seconds\":", journal);
    for (size_t at = 0; at < count; at++) fprintf(journal, "%c%.6e", at ? ',' : '[', seconds[at]);
    fputc(']', journal);
}

void note(const char *seal, const char *status) {
    begin_line(seal, status, 0);
    end_line();
}

void note_trial(const trial *tried, const outcome *result) {
    bool ok = !strcmp(result->status, "ok");
    double fastest = ok ? INFINITY : 0;
    for (size_t at = 0; ok && at < result->rounds; at++) fastest = fmin(fastest, result->seconds[0][at]);
    begin_line(tried->seal, result->status, fastest);
    if (ok) {
        write_seconds(result->seconds[0], result->rounds);
        fprintf(journal, ",\"error\":%.6e", result->error);
    } else {
        fputs(",\"message\":", journal);
        write_quoted(journal, result->message);
    }
    fputs(",\"label\":", journal);
    for (const char *const *piece = tried->label; *piece; piece++) fputs(*piece, journal);
    end_line();
}

void note_comparison(const char *seal, const trial *const *finalists, size_t count, const outcome *result) {
    begin_line(seal, "compared", 0);
    fputs(",\"finalists\":", journal);
    for (size_t at = 0; at < count; at++) {
        fprintf(journal, "%c{\"seal\":\"%s\"", at ? ',' : '[', finalists[at]->seal);
        write_seconds(result->seconds[at], result->rounds);
        fputc('}', journal);
    }
    fputc(']', journal);
    end_line();
}

/* ---- Opening ---- */

void require_our_file(FILE *file, const char *name) {
    char start[sizeof START_OF_PROFILE - 1];
    rewind(file);
    size_t length = fread(start, 1, sizeof start, file);
    if (memcmp(start, START_OF_PROFILE, length))
        die("%s was not written by this runner and is left untouched. Name another file for the results.", name);
}

void open_journal(const char *file) {
    struct flock whole = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
    path = file;
    if (!(journal = fopen(path, "a+"))) die("%s: %s", path, strerror(errno));
    if (fcntl(fileno(journal), F_SETLK, &whole) && (errno == EACCES || errno == EAGAIN))
        die("%s: another runner is writing to it", path);
    require_our_file(journal, path);
    list_seals();
}

static char *read_profile(const char *name, size_t *identity_length) {
    FILE *file = fopen(name, "r");
    char *line = NULL;
    size_t capacity = 0;
    const char *end = file && getline(&line, &capacity, file) > 0 ? strstr(line, END_OF_IDENTITY) : NULL;
    if (!end) die("%s cannot be read", name);
    *identity_length = (size_t)(end - line) + 1;
    fclose(file);
    return line;
}

/* Results from another device or driver stay in the file, but do not count as done. */
void resume_journal(const char *profile_file) {
    size_t identity_length, capacity = 0;
    char *profile = read_profile(profile_file, &identity_length), *line = NULL;
    off_t complete = 0;
    bool this_device = false;
    rewind(journal);
    for (ssize_t length; (length = getline(&line, &capacity, journal)) > 0 && line[length - 1] == '\n';) {
        char seal[SEAL_LENGTH + 1], status[32];
        double seconds = 0;
        complete += length;
        if (!strncmp(line, START_OF_PROFILE, strlen(START_OF_PROFILE)))
            this_device = !strncmp(line, profile, identity_length);
        else if (this_device && sscanf(line, "{\"seal\":\"%16[^\"]\",\"status\":\"%31[^\"]\",\"fastest\":%lf", seal,
                                       status, &seconds) >= 2)
            remember(seal, status, seconds);
    }
    /* A last line that a power cut left unfinished goes. */
    if (ferror(journal) || ftruncate(fileno(journal), complete) || fseek(journal, 0, SEEK_END))
        die("%s: %s", path, strerror(errno));
    if (!this_device) fputs(profile, journal);
    commit();
    free(line);
    free(profile);
}
