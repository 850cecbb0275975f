/* The statement sensor: it times each request that a watched thread serves, and decides nothing.
 *
 * A request begins at the wake-up that leads to a read from a client, and ends with the last write
 * to it. No byte that passes through a socket is read. Operations are summed in `histogram`, and
 * only those that pass a mark of CPU time, and a sample of the rest, become events.
 *
 * The scheduler's hooks run under its locks, so they use only maps that never allocate.
 * requests.py has the other side of each struct.
 */
#include "kernel.h"

#define MARKS 8
#define ADOPTEES 8
#define HEAD_BYTES 4096
#define TAIL_BYTES 1024
#define MOST_CHUNKS 64 /* Of HEAD_BYTES each: how far the end of a statement is looked for. */
#define SAMPLE_EVERY_NS 100000000
#define FULL_BUFFER 16384 /* MySQL streams a result in writes of this size. */
#define TICK_NS 250000 /* A shorter stretch on a CPU is looked at when it ends. */
#define LONG_WAIT_NS 4000000
#define ABANDONED_NS 1000000000 /* A longer wait for the client is not the server's latency. */

/* PostgreSQL 14 to 18: offsets in PgBackendStatus and PGPROC, and the classes of wait events. */
enum { STATEMENT_AT = 32, APPLICATION = 240, QUERY_ID = 424, XID = 52 };
enum { LWLOCK = 1, LOCK = 3, CLIENT = 6, TIMEOUT = 9 };
struct status { u32 changes, pid; u64 kind, started_at, transaction_at, statement_at; };

enum { PLAIN, POSTGRESQL, MYSQL };
enum { RECEIVE = 1, SEND };
enum { RUNNING, RUNNABLE, ASLEEP };
enum { MARK, END, LOCK_WAIT, ANSWER };
enum { UNANSWERED, ANSWERED, RESUMED };
enum { SAMPLED = 1, HAS_XID = 2, WORKER = 4, COMMITTED = 8, EXITED = 16, OVERDUE = 32,
       ADOPTED = 64 };

struct node {
	u64 lost_events, lost_operations;
	u32 pid_namespace;
	u8 direction[256]; /* By the number of a system call. */
};

struct container {
	u64 kind;
	u64 end_code; /* Tells PostgreSQL's processes from the others. */
	u64 statement, status, process, wait_event, worker_number, holdoffs; /* Its variables. */
	u64 marks_ns[MARKS];
	u64 sample_at;
	u64 lwlock_wait_at; /* When one of the present waits of an undemoted thread began, or 0. */
	u32 adoptees[ADOPTEES];
	u32 id;
	u32 lock_kinds; /* A bit for each kind of lock: the next wait for one of them is told of. */
};

/* A thread's own time, in nanoseconds. It stands still while its client wants it to wait. */
struct clock { u64 elapsed, cpu, run_queue, locked; };

struct thread {
	struct clock now, woke, sent, arrived, began;
	u64 since, statement_cpu, counted_at;
	u64 statement, status; /* As in its container, which saves a lookup. 0 in other servers. */
	u64 own_status; /* What `status` points to. */
	struct sock *client;
	u32 container, tid, own_pid, descriptor, wait_class;
	u8 kind, state, serving, replied, idle, in_transaction, waits_for_lock, holds_lwlock;
	u8 next_mark, statement_told, transaction_told, ever_told, xid_told, answer;
};

struct bucket { u32 container, tid, index; };
struct sums { u64 operations; struct clock time; };
struct lock_wait { u64 since; u32 container, tid, wait_event, padding; };

struct event {
	u32 kind, flags, container, tid;
	u64 at, thread_cpu, statement_at, statement_cpu, statement_age;
	struct clock transaction;
};

struct statement {
	struct event event;
	u64 query_id;
	char application[64], text[HEAD_BYTES + TAIL_BYTES], scratch[HEAD_BYTES];
};

MAP(node, ARRAY, u32, struct node, 1, 0);
MAP(containers, HASH, u64, struct container, 1024, 0); /* By the id of a cgroup. */
MAP(threads, HASH, u32, struct thread, 16384, 0);
MAP(lock_waits, HASH, u32, struct lock_wait, 4096, 0);
MAP(holders, HASH, u32, struct lock_wait, 4096, 0); /* Demoted, and off their CPUs. */
MAP(histogram, HASH, struct bucket, struct sums, 65536, NO_PREALLOC);
MAP(draft, PERCPU_ARRAY, u32, struct statement, 1, 0);
struct { int (*type)[RINGBUF], (*max_entries)[1 << 20]; } events SECTION(".maps");

static const u32 only = 0;
static const struct thread blank;
static const struct sums nothing;

INLINE u64 word_at(u64 address)
{
	u64 word = 0;
	read_user(&word, sizeof word, address);
	return word;
}

INLINE struct container *container_of(struct task_struct *task)
{
	u64 cgroup = task->sched_task_group->css.cgroup->kn->id;
	struct container *container = lookup(&containers, &cgroup);
	if (container && container->end_code && container->end_code != task->mm->end_code)
		return 0;
	return container;
}

INLINE struct thread *thread_of(struct task_struct *task)
{
	u32 key = task->pid;
	return lookup(&threads, &key);
}

/* The agent may itself be in a PID namespace, as it is where a node is a container. */
INLINE u32 tid_for_agent(struct task_struct *task, struct node *here)
{
	struct pid *pid = task->thread_pid;
	u32 deepest = pid->level;
	struct upid *numbers = (void *)(long)READ(task->thread_pid) +
			       __builtin_preserve_field_info(pid->numbers, 0);
	for (u64 level = 0; OPAQUE(level) < 8 && OPAQUE(level) <= deepest; level++, numbers++) {
		struct pid_namespace *namespace = READ(numbers->ns);
		if (READ(namespace->ns.inum) == here->pid_namespace)
			return READ(numbers->nr);
	}
	return 0;
}

/* `thread` is what the map has for the task: perhaps nothing, or one from an earlier watch. */
INLINE struct thread *enrol(struct task_struct *task, struct thread *thread,
			    struct container *container)
{
	if (thread && thread->container == container->id)
		return thread;
	struct node *here = lookup(&node, &only);
	u32 key = task->pid;
	if (!here)
		return 0;
	if (update(&threads, &key, &blank, 0) || !(thread = thread_of(task))) {
		here->lost_operations++;
		return 0;
	}
	thread->container = container->id;
	thread->kind = container->kind;
	thread->statement = container->statement;
	thread->status = container->status;
	thread->tid = tid_for_agent(task, here);
	thread->since = monotonic_ns();
	return thread;
}

INLINE void advance(struct thread *thread, u8 state, u64 now)
{
	u64 span = now > thread->since ? now - thread->since : 0;
	if (thread->state == RUNNING)
		thread->now.cpu += span;
	else if (thread->state == RUNNABLE)
		thread->now.run_queue += span;
	else if (thread->waits_for_lock)
		thread->now.locked += span;
	else if (thread->wait_class == TIMEOUT || (thread->wait_class == CLIENT && span > ABANDONED_NS))
		span = 1;
	thread->now.elapsed += span;
	thread->since = now;
	thread->state = state;
}

INLINE void emit(struct event *event, u64 size, struct thread *thread, u32 kind)
{
	struct node *here = lookup(&node, &only);
	event->kind = kind;
	event->container = thread->container;
	event->tid = thread->tid;
	event->at = thread->since;
	event->thread_cpu = current_task()->se.sum_exec_runtime;
	event->statement_cpu = thread->now.cpu - thread->statement_cpu;
	event->statement_age = thread->now.elapsed - thread->arrived.elapsed;
	if (ring_output(&events, event, size, event->flags & SAMPLED ? NO_WAKEUP : FORCE_WAKEUP) && here)
		here->lost_events++;
}

/* Eight buckets to each doubling, from a unit of 1,024 ns. */
INLINE u32 bucket_of(u64 ns)
{
	u64 units = ns >> 10;
	u32 shift = 0;
	for (u32 step = 32; step; step /= 2)
		if (units >> shift >> step >= 8)
			shift += step;
	return 8 * shift + (units >> shift);
}

INLINE void count(struct thread *thread, struct clock *time)
{
	struct bucket bucket = {thread->container, thread->tid, bucket_of(time->elapsed)};
	struct sums *sums = lookup(&histogram, &bucket);
	if (!sums && (update(&histogram, &bucket, &nothing, 0) || !(sums = lookup(&histogram, &bucket)))) {
		struct node *here = lookup(&node, &only);
		if (here)
			here->lost_operations++;
		return;
	}
	sums->operations++;
	sums->time.elapsed += time->elapsed;
	sums->time.cpu += time->cpu;
	sums->time.run_queue += time->run_queue;
	sums->time.locked += time->locked;
}

/* A request has had its last write. Unless a transaction goes on, an operation ends with it. */
INLINE void finish(struct thread *thread, int commits)
{
	if (!thread->in_transaction)
		thread->began = thread->arrived;
	struct clock *from = &thread->began, *to = &thread->sent;
	struct event event = {
		.flags = (commits ? COMMITTED : 0) | (thread->next_mark ? 0 : SAMPLED),
		.statement_at = thread->counted_at,
		.transaction = {to->elapsed - from->elapsed, to->cpu - from->cpu,
				to->run_queue - from->run_queue, to->locked - from->locked},
	};
	if (thread->statement_told || (commits && thread->transaction_told))
		emit(&event, sizeof event, thread, END);
	else if (commits)
		count(thread, &event.transaction);
	thread->in_transaction = !commits;
	thread->transaction_told &= !commits;
	thread->next_mark = thread->statement_told = thread->answer = 0;
}

/* MySQL has closed the connection, and its thread cache will give the thread another. */
INLINE void hung_up(struct thread *thread)
{
	if (!thread->replied)
		thread->sent = thread->now;
	if (thread->replied || thread->statement_told)
		finish(thread, 1);
	thread->serving = thread->replied = 0;
}

/* The first HEAD_BYTES of a statement, and of a longer one the last TAIL_BYTES too. */
INLINE u64 copy_text(struct statement *statement, u64 text)
{
	long length = read_user_string(statement->text, HEAD_BYTES, text);
	if (length < HEAD_BYTES)
		return length > 0 ? length : 0;
	for (int chunk = 1; chunk < MOST_CHUNKS; chunk++) {
		text += HEAD_BYTES - 1;
		length = read_user_string(statement->scratch, HEAD_BYTES, text);
		if (length < HEAD_BYTES)
			break;
	}
	read_user(statement->text + HEAD_BYTES, TAIL_BYTES, text + length - TAIL_BYTES);
	return HEAD_BYTES + TAIL_BYTES;
}

INLINE u8 has_xid(struct container *container)
{
	return (u32)word_at(word_at(container->process) + XID) != 0;
}

INLINE int passed_mark(struct thread *thread, struct container *container)
{
	u64 cpu = thread->now.cpu - thread->statement_cpu, mark = thread->next_mark;
	int passed = mark < MARKS && cpu > container->marks_ns[mark];
	return passed && (!mark || current_task()->policy == SCHED_NORMAL); /* Or it yields already. */
}

INLINE void note_told(struct thread *thread, struct container *container)
{
	u64 cpu = thread->now.cpu - thread->statement_cpu, mark = thread->next_mark;
	for (u64 each = 0; OPAQUE(each) < MARKS; each++)
		if (each >= mark && cpu > container->marks_ns[each])
			mark = each + 1;
	thread->next_mark = mark;
	thread->statement_told = thread->transaction_told = thread->ever_told = 1;
}

/* Tell of the running statement if it has passed a mark, or goes on after what seemed its answer.
 * Nothing in MySQL's memory is at a known place, so the agent asks the server what it is. */
INLINE void inspect_mysql(struct thread *thread, struct container *container)
{
	int resumed = thread->answer == ANSWERED &&
		      thread->now.cpu - thread->sent.cpu > container->marks_ns[0];
	if (!thread->serving || !(thread->answer == ANSWERED ? resumed : passed_mark(thread, container)))
		return;
	struct event event = {.flags = thread->client ? 0 : ADOPTED, .statement_at = thread->counted_at};
	if (resumed)
		thread->answer = RESUMED;
	note_told(thread, container);
	emit(&event, sizeof event, thread, MARK);
}

/* Tell of the running statement if it has passed a mark or begun to write, or a sample is due. */
INLINE void inspect_postgresql(struct thread *thread, struct container *container, int may_sample)
{
	int passed = passed_mark(thread, container);
	passed |= thread->next_mark && !thread->xid_told && has_xid(container);
	int sampled = may_sample && !thread->statement_told && thread->since > container->sample_at;
	if (!(passed || sampled))
		return;
	u64 text = word_at(container->statement), status = word_at(container->status);
	struct statement *statement = lookup(&draft, &only);
	if (!text || !statement)
		return;
	if (!passed)
		container->sample_at = thread->since + SAMPLE_EVERY_NS;
	note_told(thread, container);
	thread->xid_told = has_xid(container);
	statement->event.flags = (passed ? 0 : SAMPLED) | (thread->xid_told ? HAS_XID : 0) |
				 ((int)word_at(container->worker_number) >= 0 ? WORKER : 0);
	statement->event.statement_at = word_at(status + STATEMENT_AT);
	statement->query_id = word_at(status + QUERY_ID);
	read_user(statement->application, sizeof statement->application, word_at(status + APPLICATION));
	u64 size = __builtin_offsetof(struct statement, text) + copy_text(statement, text);
	emit(&statement->event, size, thread, MARK);
}

INLINE void inspect(struct thread *thread, struct container *container, int may_sample)
{
	if (container->kind == POSTGRESQL)
		inspect_postgresql(thread, container, may_sample);
	else if (container->kind == MYSQL)
		inspect_mysql(thread, container);
}

/* A socket that a listener gave the thread, and not one on which it is itself a client. */
INLINE int is_accepted(struct sock *socket, int typed)
{
	if (LOAD(typed, socket->__sk_common.skc_family) == AF_UNIX)
		return LOAD(typed, socket->sk_type) == SOCK_STREAM &&
		       READ(((struct unix_sock *)socket)->addr);
	return LOAD(typed, socket->sk_max_ack_backlog);
}

INLINE void received(struct thread *thread, struct sock *socket, long size)
{
	if (thread->replied) {
		finish(thread, 1);
		thread->serving = thread->replied = 0;
	}
	thread->idle = size < 0;
	if (thread->kind == MYSQL && size == 0)
		hung_up(thread);
	/* Some of MySQL's commands have no answer, such as closing a prepared statement. */
	if (thread->kind == MYSQL && size < 0 && !thread->statement_told)
		thread->serving = 0;
	if (size == 0 || (size > 0 && socket != thread->client))
		thread->serving = 0;
	if (size <= 0 || thread->serving)
		return;
	/* If it has not slept since its last answer, this request came while it waited for a CPU. */
	thread->arrived = thread->woke.elapsed > thread->sent.elapsed ? thread->woke : thread->sent;
	thread->client = socket;
	thread->serving = 1;
	if (thread->kind == MYSQL) {
		thread->statement_cpu = thread->arrived.cpu;
		thread->counted_at++;
	}
}

/* A demoted thread that is preempted by its own answer would not reach the next read for long. */
INLINE void sent_mysql(struct thread *thread, struct sock *socket, long size)
{
	struct event event = {.statement_at = thread->counted_at};
	if (thread->serving && thread->client && socket != thread->client) {
		hung_up(thread);
	} else if (thread->statement_told && thread->answer == UNANSWERED && size < FULL_BUFFER) {
		thread->answer = ANSWERED;
		emit(&event, sizeof event, thread, ANSWER);
	}
}

INLINE void sent(struct thread *thread, struct sock *socket, long size)
{
	if (thread->statement && word_at(thread->statement))
		return; /* It streams its result. */
	advance(thread, RUNNING, monotonic_ns());
	if (thread->kind == MYSQL)
		sent_mysql(thread, socket, size);
	thread->sent = thread->now;
	if (!thread->statement) {
		thread->replied = thread->serving;
		return;
	}
	struct status status = {};
	thread->own_status = thread->own_status ?: word_at(thread->status);
	read_user(&status, sizeof status, thread->own_status);
	thread->own_pid = thread->own_pid ?: status.pid;
	int is_own = status.pid && status.pid == thread->own_pid; /* An exit leaves it to another. */
	/* A notification leaves the last statement's time as it was. A login or an exit has none. */
	int is_new = thread->client && status.statement_at && status.statement_at != thread->counted_at;
	int commits = !status.transaction_at;
	thread->counted_at = status.statement_at;
	if (is_own && (is_new || thread->statement_told || (thread->in_transaction && commits)))
		finish(thread, commits);
	thread->statement_cpu = thread->now.cpu;
	thread->serving = 0;
}

/* Of a known thread, only the arrival of bytes asks whether its container is still watched. */
INLINE struct thread *transferred(struct thread *thread, int direction, struct sock *socket, long size)
{
	if (!thread || (direction == RECEIVE && size > 0)) {
		struct task_struct *task = current_task();
		struct container *container = container_of(task);
		u32 key = task->pid;
		if (thread && !container)
			delete(&threads, &key);
		thread = container ? enrol(task, thread, container) : 0;
	}
	if (thread && direction == RECEIVE)
		received(thread, socket, size);
	else if (thread && size > 0)
		sent(thread, socket, size);
	return thread;
}

INLINE int on_socket(int direction, struct sock *socket, int size)
{
	if (is_accepted(socket, 1))
		transferred(thread_of(current_task()), direction, socket, size);
	return 0;
}

SECTION("tp_btf/sock_recv_length") int on_receive(u64 *arguments)
{
	return on_socket(RECEIVE, (void *)arguments[0], arguments[1]);
}

SECTION("tp_btf/sock_send_length") int on_send(u64 *arguments)
{
	return on_socket(SEND, (void *)arguments[0], arguments[1]);
}

INLINE struct sock *accepted_socket(struct task_struct *task, u32 descriptor)
{
	struct fdtable *table = task->files->fdt;
	if (descriptor >= table->max_fds)
		return 0;
	struct file **files = READ(table->fd), *file = READ(files[descriptor]);
	struct inode *inode = READ(file->f_inode);
	if ((READ(inode->i_mode) & S_IFMT) != S_IFSOCK)
		return 0;
	struct socket *opened = READ(file->private_data);
	struct sock *socket = READ(opened->sk);
	return is_accepted(socket, 0) ? socket : 0;
}

/* In the place of those two, before Linux 6.3. */
SECTION("tp_btf/sys_exit") int on_system_call(u64 *arguments)
{
	struct pt_regs___amd64 *amd64 = (void *)arguments[0];
	struct pt_regs___arm64 *arm64 = (void *)arguments[0];
	u64 number = HAS(amd64->orig_ax) ? amd64->orig_ax : arm64->syscallno;
	struct node *here = lookup(&node, &only);
	if (!here || number >= sizeof here->direction || !here->direction[number])
		return 0;
	struct task_struct *task = current_task();
	struct thread *thread = thread_of(task);
	if (!thread && !container_of(task))
		return 0;
	u32 descriptor = HAS(amd64->orig_ax) ? amd64->di : arm64->orig_x0;
	/* A PostgreSQL process has one client for all its life. */
	int is_known = thread && thread->statement && thread->client && thread->descriptor == descriptor;
	struct sock *socket = is_known ? thread->client : accepted_socket(task, descriptor);
	if (!socket)
		return 0;
	thread = transferred(thread, here->direction[number], socket, arguments[1]);
	if (thread && thread->client == socket)
		thread->descriptor = descriptor;
	return 0;
}

INLINE void woken(struct thread *thread, struct task_struct *task, u64 now)
{
	u32 key = task->pid;
	struct container *container = thread->wait_class == LWLOCK ? container_of(task) : 0;
	if (container && container->lwlock_wait_at == thread->since)
		container->lwlock_wait_at = 0;
	advance(thread, RUNNABLE, now);
	thread->woke = thread->now;
	if (thread->waits_for_lock)
		delete(&lock_waits, &key);
	thread->waits_for_lock = 0;
}

/* MySQL does not say what it waits for. Short of the disk and the client, it may be any lock. */
INLINE u32 mysql_wait_class(struct thread *thread)
{
	struct sock *client = thread->client;
	if (thread->serving && client && !READ(client->sk_socket))
		hung_up(thread);
	if (!thread->serving || thread->replied)
		return CLIENT;
	return current_task()->__state & TASK_INTERRUPTIBLE ? LWLOCK : 0;
}

INLINE void falls_asleep(struct thread *thread, struct container *container, u32 key)
{
	u32 event = 0;
	if (container->kind == POSTGRESQL && !thread->idle)
		event = word_at(word_at(container->wait_event));
	else if (container->kind == MYSQL && !thread->idle)
		event = mysql_wait_class(thread) << 24;
	thread->wait_class = thread->idle ? CLIENT : event >> 24;
	u32 class = thread->wait_class;
	if (class != LOCK && class != LWLOCK)
		return;
	struct lock_wait wait = {thread->since, thread->container, thread->tid, event};
	struct event news = {};
	thread->waits_for_lock = 1;
	update(&lock_waits, &key, &wait, 0);
	if (class == LWLOCK && !container->lwlock_wait_at && current_task()->policy == SCHED_NORMAL)
		container->lwlock_wait_at = thread->since;
	if (class == LOCK && container->lock_kinds >> (event & 31) & 1) {
		container->lock_kinds = 0;
		emit(&news, sizeof news, thread, LOCK_WAIT);
	}
}

/* It is demoted, or has been lifted and may still have the lock for which it was. */
INLINE int may_hold_up(struct thread *thread)
{
	return current_task()->policy != SCHED_NORMAL || thread->holds_lwlock;
}

/* PostgreSQL holds off interrupts from when it asks for a lightweight lock until it lets go. */
INLINE void note_lwlock(struct thread *thread, struct container *container, u32 key)
{
	if (container->kind != POSTGRESQL || !may_hold_up(thread))
		return;
	struct lock_wait hold = {thread->since, thread->container, thread->tid};
	thread->holds_lwlock = (u32)word_at(container->holdoffs) != 0;
	if (thread->holds_lwlock)
		update(&holders, &key, &hold, 0);
}

INLINE void takes_cpu(struct thread *thread, struct task_struct *task, u64 now)
{
	u32 key = task->pid;
	if (thread->state == ASLEEP)
		woken(thread, task, now);
	if (thread->holds_lwlock)
		delete(&holders, &key);
	advance(thread, RUNNING, now);
}

INLINE void leaves_cpu(struct thread *thread, struct task_struct *task, int sleeps, u64 now)
{
	u32 key = task->pid;
	advance(thread, sleeps ? ASLEEP : RUNNABLE, now);
	/* Most switches are of a thread that waits for its next request, with nothing to look at. */
	if (sleeps && thread->idle && !thread->serving && !may_hold_up(thread)) {
		thread->wait_class = CLIENT;
		return;
	}
	struct container *container = container_of(task);
	if (!container || container->id != thread->container) {
		delete(&threads, &key);
		return;
	}
	if (sleeps)
		falls_asleep(thread, container, key);
	note_lwlock(thread, container, key);
	inspect(thread, container, 0);
}

SECTION("tp_btf/sched_wakeup") int on_wake_up(u64 *arguments)
{
	struct task_struct *task = (void *)arguments[0];
	struct thread *thread = thread_of(task);
	if (thread && thread->state == ASLEEP)
		woken(thread, task, monotonic_ns());
	return 0;
}

SECTION("tp_btf/sched_switch") int on_switch(u64 *arguments)
{
	struct task_struct *previous = (void *)arguments[1], *next = (void *)arguments[2];
	struct thread *leaving = thread_of(previous), *coming = thread_of(next);
	/* Not `leaving || coming`: that compiles to an OR of two pointers, which Linux 6.1 refuses. */
	u64 now = coming ? monotonic_ns() : 0;
	if (coming)
		takes_cpu(coming, next, now);
	if (leaving)
		leaves_cpu(leaving, previous, !(u8)arguments[0] && previous->__state,
			   now ?: monotonic_ns());
	return 0;
}

INLINE int is_adoptee(struct task_struct *task, struct container *container)
{
	struct node *here = lookup(&node, &only);
	if (!here || !container->adoptees[0])
		return 0;
	u32 tid = tid_for_agent(task, here);
	for (u64 each = 0; OPAQUE(each) < ADOPTEES; each++)
		if (tid && container->adoptees[each] == tid)
			return 1;
	return 0;
}

/* This also finds parallel workers, and statements that were running when the agent came. */
SECTION("tp_btf/sched_stat_runtime") int on_tick(u64 *arguments)
{
	struct task_struct *task = (void *)arguments[0];
	if (arguments[1] < TICK_NS || task->pid != current_task()->pid)
		return 0;
	struct container *container = container_of(task);
	if (!container || container->kind == PLAIN)
		return 0;
	struct thread *thread = thread_of(task);
	int has_read = thread && thread->container == container->id && (thread->client || thread->ever_told);
	int adopts = container->kind == MYSQL && !has_read;
	if ((adopts && !is_adoptee(task, container)) || !(thread = enrol(task, thread, container)))
		return 0;
	thread->serving |= adopts;
	advance(thread, thread->state, monotonic_ns());
	inspect(thread, container, 1);
	/* Short waits for lightweight locks are too many to tell of, so a tick looks for a long one. */
	u64 wait_at = container->lwlock_wait_at;
	if (wait_at && thread->since > wait_at + LONG_WAIT_NS && container->lock_kinds) {
		struct event news = {.flags = OVERDUE};
		container->lwlock_wait_at = container->lock_kinds = 0;
		emit(&news, sizeof news, thread, LOCK_WAIT);
	}
	return 0;
}

SECTION("tp_btf/sched_process_exit") int on_exit(u64 *arguments)
{
	struct task_struct *task = (void *)arguments[0];
	struct thread *thread = thread_of(task);
	struct event event = {.flags = EXITED};
	u32 key = task->pid;
	if (!thread)
		return 0;
	advance(thread, RUNNING, monotonic_ns());
	if (thread->replied)
		finish(thread, 1);
	if (thread->ever_told)
		emit(&event, sizeof event, thread, END);
	delete(&threads, &key);
	return 0;
}

/* The kernel lets only a program under a licence like its own read the memory of tasks. */
char licence[] SECTION("license") = "Dual BSD/GPL";
