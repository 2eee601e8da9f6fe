// Several kernels of a CPU in one launch. chain.py defines LINKS, and lays out the table.
//
// Work-items take numbered tasks in order, and start one when all those of earlier links are done.
// Whatever is waited for has been taken by a running thread, so any number of threads will do.
#include "common/loops.cl"

// Each counter has a cache line. A link is its kernel's number, its tasks, its words, and then those.
typedef struct { atomic_int taken, _[15], done, __[15]; i64 tasks, links[]; } Table;

SCALAR_KERNEL chain(global Table* table) {
    global const i64* link = table->links;
    i64 first = 0, task;
    while ((task = atomic_fetch_add(&table->taken, 1)) < table->tasks) {
        for (; task >= first + link[1]; link += 3 + link[2]) first += link[1];
        while (atomic_load(&table->done) < first) {}
        switch (link[0]) { LINKS(task - first, link[1], link + 3) }
        atomic_fetch_add(&table->done, 1);
    }
    // The last work-item to leave makes the table ready for the next launch.
    if (task == table->tasks + get_global_size(0) - 1) {
        atomic_store(&table->taken, 0);
        atomic_store(&table->done, 0);
    }
}
