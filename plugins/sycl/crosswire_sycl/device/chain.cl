// Several kernels of a CPU in one launch. chain.py defines LINKS, and lays out the table.
//
// A task is one work-group of one link. Work-items take tasks in order, and start one when all
// those of earlier links are done. Whatever is waited for has been taken by a running thread, so
// any number of threads will do.
#include "common/loops.cl"

// Each counter has a cache line.
typedef struct { atomic_int taken, _[15], done, __[15]; i64 tasks, ___; Link first; } Table;

SCALAR_KERNEL chain(global Table* table) {
    global const Link* link = &table->first;
    i64 before = 0, task;
    while ((task = atomic_fetch_add(&table->taken, 1)) < table->tasks) {
        for (; task >= before + TASKS(link); link = NEXT(link)) before += TASKS(link);
        while (atomic_load(&table->done) < before) {}
        switch (link->number) { LINKS(link, task - before) }
        atomic_fetch_add(&table->done, 1);
    }
    // The last work-item to leave makes the table ready for the next launch.
    if (task == table->tasks + get_global_size(0) - 1) {
        atomic_store(&table->taken, 0);
        atomic_store(&table->done, 0);
    }
}
