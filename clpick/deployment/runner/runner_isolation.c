/* Work in a child process that may crash or hang. The parent never loads the driver, so forking is safe. */
#include "runner.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/prctl.h>
#endif

#define LONGEST_WAIT_MS 2e9
#define WAIT_FOR_EXIT_MS 5000

static const int STOP_SIGNALS[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE};
static volatile sig_atomic_t interrupted;

static struct {
    outcome result;
    const char *doing;
} * shared; /* between parent and child, in which constant strings have the same addresses */
static int heartbeat;

static void interrupt(int number) { interrupted = number; }

void catch_interrupts(void) {
    struct sigaction action = {.sa_handler = interrupt}, before;
    for (size_t at = 0; at < sizeof STOP_SIGNALS / sizeof *STOP_SIGNALS; at++) {
        sigaction(STOP_SIGNALS[at], NULL, &before);
        if (before.sa_handler != SIG_IGN) sigaction(STOP_SIGNALS[at], &action, NULL); /* nohup keeps its meaning */
    }
}

void next_step(const char *doing) {
    shared->doing = doing;
    if (write(heartbeat, "", 1) < 0) _exit(1);
}

void give_up(const char *status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(shared->result.message, sizeof shared->result.message, format, arguments);
    va_end(arguments);
    shared->result.status = status;
    _exit(0);
}

static void be_the_child(work *task, const void *job) {
#ifdef __linux__
    prctl(PR_SET_PDEATHSIG, SIGKILL);
#endif
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    fcntl(heartbeat, F_SETFD, FD_CLOEXEC); /* a driver may start a compiler, which must not keep the pipe open */
    task(job, &shared->result);
    shared->result.status = "ok";
    _exit(0); /* which frees all that the work allocated */
}

/* False if a step took too long. */
static bool follow(int pipe_end, double patience) {
    struct pollfd watched = {.fd = pipe_end, .events = POLLIN};
    char beats[64];
    while (!interrupted) {
        int ready = poll(&watched, 1, (int)fmin(1000 * patience, LONGEST_WAIT_MS));
        if (ready == 0) return false;
        if (ready > 0 && read(pipe_end, beats, sizeof beats) == 0) break;
    }
    return true;
}

/* A child that is stuck inside the driver may never end, even when killed. */
static int reap(pid_t child) {
    int ending = 0;
    kill(child, SIGKILL);
    for (int waited = 0; waited < WAIT_FOR_EXIT_MS && waitpid(child, &ending, WNOHANG) <= 0; waited++) poll(NULL, 0, 1);
    return ending;
}

outcome isolated(work *task, const void *job, double patience) {
    int ends[2];
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED || pipe(ends)) die("cannot set up a process: %s", strerror(errno));
    shared->doing = "opening the device";
    heartbeat = ends[1];
    fflush(NULL);
    pid_t child = fork();
    if (child < 0) die("cannot start a process: %s", strerror(errno));
    if (child == 0) be_the_child(task, job);
    close(ends[1]);
    bool in_time = follow(ends[0], patience);
    int ending = reap(child);
    close(ends[0]);

    outcome result = shared->result;
    if (interrupted) {
        result.status = "interrupted";
    } else if (!result.status && !in_time) {
        result.status = "timeout";
        snprintf(result.message, sizeof result.message, "%s took over %.3g s", shared->doing, patience);
    } else if (!result.status) {
        result.status = "crashed";
        snprintf(result.message, sizeof result.message, "the process died while %s: %s", shared->doing,
                 WIFSIGNALED(ending) ? strsignal(WTERMSIG(ending)) : "the driver ended it");
    }
    munmap(shared, sizeof *shared);
    return result;
}
