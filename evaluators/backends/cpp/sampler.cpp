// Records the call stack of one OpenMP thread at each tick of a timer.
//
// The sandbox denies timer_create and perf_event_open, and ITIMER_PROF ticks no faster than the scheduler. So the timer
// is the process's ITIMER_REAL, and all threads but one block its signal. Passing the signal on to the others would
// sample them late, while the first stands still, and they would seem to wait for it.
#include <errno.h>
#include <omp.h>
#include <pthread.h>
#include <signal.h>
#include <sys/time.h>
#include <unwind.h>

#include <atomic>

namespace {

// A row: the thread's number, whether it is in a parallel region, and DEPTH addresses from the innermost on.
long* rows;
long capacity;
std::atomic<long> count;
const long* ranges;  // Pairs of start and end: the code whose unwind tables can be relied on.
long range_count;
std::atomic<bool> is_on;
pthread_t sampled;
int sampled_number;

struct Walk {
    long* addresses;
    int depth;
};

_Unwind_Reason_Code step(_Unwind_Context* context, void* argument) {
    Walk& walk = *static_cast<Walk*>(argument);
    int was_interrupted = 0;
    long address = _Unwind_GetIPInfo(context, &was_interrupted);
    if (!walk.depth && !was_interrupted) return _URC_NO_REASON;  // A frame of the handler.
    walk.addresses[walk.depth++] = address - !was_interrupted;   // A return address lies past its call.
    for (long i = 0; i < range_count && walk.depth < DEPTH; i++)
        if (ranges[2 * i] <= address && address < ranges[2 * i + 1]) return _URC_NO_REASON;
    return _URC_END_OF_STACK;
}

void on_tick(int) {
    if (!is_on || !pthread_equal(pthread_self(), sampled) || count == capacity) return;
    int error = errno;
    long* row = rows + count++ * (DEPTH + 2);
    row[0] = sampled_number;
    row[1] = omp_in_parallel();
    Walk walk{row + 2, 0};
    _Unwind_Backtrace(step, &walk);
    errno = error;
}

void set_timer(long microseconds) {
    itimerval timer{{0, microseconds}, {0, microseconds}};
    setitimer(ITIMER_REAL, &timer, nullptr);
}

}  // namespace

// Gives the number of threads. `zeros` takes the rows.
extern "C" int install(long* zeros, long row_count, const long* safe_ranges, long safe_range_count) {
    rows = zeros, capacity = row_count, count = 0, ranges = safe_ranges, range_count = safe_range_count;
    Walk walk{nullptr, 0};
    _Unwind_Backtrace(step, &walk);  // The first walk allocates and takes locks, which a handler may not.
    struct sigaction action {};
    action.sa_handler = on_tick;
    action.sa_flags = SA_RESTART;
    sigaction(SIGALRM, &action, nullptr);
    return omp_get_max_threads();
}

extern "C" void start(int thread, long microseconds) {
    sigset_t alarm;
    sigemptyset(&alarm);
    sigaddset(&alarm, SIGALRM);
#pragma omp parallel
    {
        bool is_sampled = omp_get_thread_num() == thread;
        pthread_sigmask(is_sampled ? SIG_UNBLOCK : SIG_BLOCK, &alarm, nullptr);
        if (is_sampled) sampled = pthread_self(), sampled_number = thread;
    }
    is_on = true;
    set_timer(microseconds);
}

// Gives the number of rows so far.
extern "C" long stop() {
    is_on = false;
    set_timer(0);
    return count;
}
