// What lets a kernel run as a function of chain.cl: a work-group becomes three loops.

// In the table, each is followed by the `nbytes` of its arguments.
typedef struct { i64 number, nbytes, groups[3], group[3]; } Link;

#define TASKS(link) (link->groups[0] * link->groups[1] * link->groups[2])
#define ARGUMENT(T, offset) (*(T global const*)((global const char*)(link + 1) + (offset)))
#define NEXT(link) (&ARGUMENT(Link, link->nbytes))

// What the work-item functions would answer.
typedef struct { i64 group_id[3], global_id[3], global_size[3]; } WorkItem;

FUNCTION WorkItem group_of(global const Link* link, u64 task) {
    WorkItem item;
    for (int d = 0; d < 3; d++) {
        item.group_id[d] = task % link->groups[d];
        item.global_size[d] = link->groups[d] * link->group[d];
        task /= link->groups[d];
    }
    return item;
}

#define ALONG(d)                                                                \
    for (i64 at = item.group_id[d] * link->group[d], end = at + link->group[d]; \
         item.global_id[d] = at, at < end; at++)
#define EACH_WORK_ITEM                    \
    WorkItem item = group_of(link, task); \
    ALONG(2) ALONG(1) ALONG(0)
