/* As much of the kernel as requests.c uses, so that it compiles with no header of the system's.
 * libbpf finds each field by its name when it loads the program, on any release and machine. */

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#define SECTION(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline))
/* Older verifiers lose track of the counter of a loop that the compiler has rearranged. */
#define OPAQUE(counter) ({ asm volatile("" : "+r"(counter)); counter; })
#define HAS(field) __builtin_preserve_field_info(field, 2)
#define READ(field) ({ typeof(field) value = 0; read_kernel(&value, sizeof value, &(field)); value; })
/* A pointer whose type the verifier knows can be followed without a call. */
#define LOAD(typed, field) ((typed) ? (field) : READ(field))

enum { HASH = 1, ARRAY = 2, PERCPU_ARRAY = 6, RINGBUF = 27 };
enum { NO_PREALLOC = 1, NO_WAKEUP = 1, FORCE_WAKEUP = 2 };
enum { SCHED_NORMAL = 0, TASK_INTERRUPTIBLE = 1 };
enum { AF_UNIX = 1, SOCK_STREAM = 1, S_IFMT = 0170000, S_IFSOCK = 0140000 };

#define MAP(name, kind, key_type, value_type, entries, flags) \
	struct { \
		int (*type)[kind], (*max_entries)[entries], (*map_flags)[flags]; \
		key_type *key; \
		value_type *value; \
	} name SECTION(".maps")

static void *(*const lookup)(void *map, const void *key) = (void *)1;
static long (*const update)(void *map, const void *key, const void *value, u64 flags) = (void *)2;
static long (*const delete)(void *map, const void *key) = (void *)3;
static u64 (*const monotonic_ns)(void) = (void *)5;
static long (*const read_user)(void *to, u32 size, u64 from) = (void *)112;
static long (*const read_kernel)(void *to, u32 size, const void *from) = (void *)113;
static long (*const read_user_string)(void *to, u32 size, u64 from) = (void *)114;
static long (*const ring_output)(void *ring, void *data, u64 size, u64 flags) = (void *)130;
static struct task_struct *(*const current_task)(void) = (void *)158;

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct kernfs_node { u64 id; };
struct cgroup { struct kernfs_node *kn; };
struct cgroup_subsys_state { struct cgroup *cgroup; };
struct task_group { struct cgroup_subsys_state css; };
struct mm_struct { unsigned long end_code; };
struct ns_common { unsigned int inum; };
struct pid_namespace { struct ns_common ns; };
struct upid { int nr; struct pid_namespace *ns; };
struct pid { unsigned int level; struct upid numbers[]; };
struct inode { unsigned short i_mode; };
struct file { struct inode *f_inode; void *private_data; };
struct fdtable { unsigned int max_fds; struct file **fd; };
struct files_struct { struct fdtable *fdt; };
struct sock_common { unsigned short skc_family; };
struct sock { struct sock_common __sk_common; u16 sk_type; u32 sk_max_ack_backlog;
	      struct socket *sk_socket; };
struct unix_sock { struct unix_address *addr; };
struct socket { struct sock *sk; };
struct pt_regs___amd64 { unsigned long orig_ax, di; };
struct pt_regs___arm64 { int syscallno; u64 orig_x0; };
struct sched_entity { u64 sum_exec_runtime; };
struct task_struct {
	unsigned int __state;
	unsigned int policy;
	struct sched_entity se;
	int pid;
	struct pid *thread_pid;
	struct task_group *sched_task_group;
	struct mm_struct *mm;
	struct files_struct *files;
};
#pragma clang attribute pop
