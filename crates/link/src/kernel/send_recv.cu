// Sends and receives. Each block is a channel, and each task has a group of its warps.
//
// A connection leads one way, and has a ring of SLOTS slots in the receiver's memory for each
// channel. Both ends count their steps, for as long as the connection lives. A step takes the next
// slot. The receiver tells the sender how many it has emptied, which is the head.
//
// - Simple: the sender fills a slot, fences, and tells how many it has filled, which is the tail.
// - LL: each half of a 16-byte line is 4 bytes of data and the step's flag. The receiver reads a
//   line until both flags are right, so there is no fence and no tail.
// - Direct: the receiver says that its buffer is free, and the sender fills that.
//
// `mod.rs` has the same structs for the host.

#include "vendor.h"
#include "copy.h"

using rankscope::Probe;
using rankscope::Span;

enum { THREADS = 512, SLOTS = 8 };
enum Protocol { LL, SIMPLE, DIRECT, LOCAL };
enum { SEND, RECV, WAIT_PEER, COPY, LOCAL_COPY };

// One end of one channel, in that end's memory.
struct alignas(128) Gate {
    u64 peers_steps, own_steps;
};

struct Task {
    const char *from;
    char *to;
    // Each channel takes `share` of the bytes, `chunk` at a step. A local copy has `share` chunks.
    u64 bytes, share;
    char *rings;
    Gate *own_gates, *peers_gates;
    unsigned chunk, channels, protocol, is_send, peer, first_thread, threads;
};

struct Watchdog {
    // The first wait that timed out. Once there is one, every other gives up.
    u64 *fault;
    u64 timeout_ns;
    unsigned nanoseconds_a_tick;
};

struct Batch {
    Watchdog watchdog;
    rankscope::ProbeBuffer probes;
    // For each task that is a local copy. They are 0 between launches.
    unsigned *tickets;
    unsigned count;
    Task tasks[MOST_GROUPS];
};

static_assert(sizeof(Task) == 88 && sizeof(Batch) == 776, "the host's differ");

// One group's end of one channel.
struct End {
    const Task task;
    const Watchdog watchdog;
    Group &group;
    Probe &probe;
    u64 step, peers_steps;
    // Time in copies, where the probe is on.
    u64 busy = 0;

    __device__ End(const Task task, const Watchdog watchdog, Group &group, Probe &probe)
        : task(task), watchdog(watchdog), group(group), probe(probe) {
        load_pair(&task.own_gates[blockIdx.x].peers_steps, peers_steps, step);
        // What a receiver has seen must have been acquired.
        peers_steps = task.is_send ? peers_steps : 0;
    }

    // A barrier must lie between this and the making of any other `End` that is used.
    __device__ void close() {
        if (group.thread == 0)
            task.own_gates[blockIdx.x].own_steps = step;
    }

    // A warp waits as one. Where its threads left such a loop one by one, an H100 was seen to let
    // some through the next barrier without the rest, which then hung there.
    template <class IsReady> __device__ bool spin(IsReady is_ready) const {
        for (u64 deadline = 0;;) {
#pragma unroll 1
            for (unsigned spins = 0; spins < 1024; spins++)
                if (whole_warp(group, is_ready()))
                    return true;
            u64 now = rankscope::device_time(watchdog.nanoseconds_a_tick);
            deadline = deadline ? deadline : now + watchdog.timeout_ns;
            if (now > deadline)
                atomicCAS(watchdog.fault, 0ull, (u64)task.peer << 32 | blockIdx.x << 2 | task.is_send << 1 | 1);
            if (!whole_warp(group, !load_relaxed(watchdog.fault)))
                return false;
        }
    }

    // Until the peer has taken all but `lead` of the steps up to this one.
    __device__ bool await_peer(u64 lead) {
        if (whole_warp(group, peers_steps + lead > step))
            return true;
        Span span(probe, WAIT_PEER);
        const u64 *word = &task.own_gates[blockIdx.x].peers_steps;
        return spin([&] { return (peers_steps = lead ? load_relaxed(word) : load_acquire(word)) + lead > step; });
    }

    __device__ u64 *word_at_peer() const { return &task.peers_gates[blockIdx.x].peers_steps; }

    __device__ char *slot(unsigned bytes) const { return task.rings + (blockIdx.x * (u64)SLOTS + step % SLOTS) * bytes; }

    // Calls `take(offset, bytes)` for each chunk of this channel's share, and once for none.
    template <class Take> __device__ bool in_chunks(Take take) {
        u64 at = blockIdx.x * task.share, end = task.bytes - at < task.share ? task.bytes : at + task.share;
        do {
            if (!take(at, end - at < task.chunk ? (unsigned)(end - at) : task.chunk))
                return false;
        } while ((at += task.chunk) < end);
        return true;
    }
};

__device__ inline bool simple(End &end) {
    const Task &task = end.task;
    Group &group = end.group;
    // A sender's fence is slow. A warp that does nothing else takes it, while the rest go on.
    unsigned copiers = group.threads - (task.is_send && group.threads > 2 * warpSize ? warpSize : 0);
    return end.in_chunks([&](u64 at, unsigned bytes) {
        bool copies = group.thread < copiers, is_well = !copies || end.await_peer(task.is_send ? SLOTS : 0);
        Span span(end.probe, COPY, bytes);
        char *slot = end.slot(task.chunk);
        if (copies && is_well)
            copy(task.is_send ? slot : task.to + at, task.is_send ? task.from + at : slot, bytes, group.thread, copiers);
        if (!agree(group, is_well))
            return false;
        end.step++;
        if (group.thread == group.threads - 1)
            task.is_send ? store_release(end.word_at_peer(), end.step) : store_relaxed(end.word_at_peer(), end.step);
        end.busy += span.end();
        return true;
    });
}

__device__ inline bool direct(End &end) {
    const Task &task = end.task;
    Group &group = end.group;
    if (!task.is_send && group.thread == 0)
        store_relaxed(end.word_at_peer(), end.step + 1);
    if (!agree(group, end.await_peer(0)))
        return false;
    end.step++;
    if (!task.is_send)
        return true;
    Span span(end.probe, COPY);
    end.in_chunks([&](u64 at, unsigned bytes) {
        copy(task.to + at, task.from + at, bytes, group.thread, group.threads);
        return span.size += bytes, true;
    });
    agree(group, true);
    if (group.thread == 0)
        store_release(end.word_at_peer(), end.step);
    end.busy += span.end();
    return true;
}

// A line carries 8 bytes. Even an empty chunk takes one.
__device__ inline unsigned lines_for(unsigned bytes) { return bytes ? (bytes + 7) / 8 : 1; }

__device__ inline u64 read_bytes(const char *from, unsigned at, unsigned end) {
    if (at + 8 <= end && (u64)from % 8 == 0)
        return *(const u64 *)(from + at);
    u64 data = 0;
#pragma unroll 1
    for (unsigned byte = 0; byte < 8 && at + byte < end; byte++)
        data |= (u64)(unsigned char)from[at + byte] << 8 * byte;
    return data;
}

__device__ inline void write_bytes(char *to, unsigned at, unsigned end, u64 data) {
    if (at + 8 <= end && (u64)to % 8 == 0)
        *(u64 *)(to + at) = data;
    else
#pragma unroll 1
        for (unsigned byte = 0; byte < 8 && at + byte < end; byte++)
            to[at + byte] = (char)(data >> 8 * byte);
}

// Flags are 32 bits, so a line that went unused for 2^32 steps would pass for new. Twice in that
// time, SLOTS steps in a row write all of their lines.
__device__ inline bool is_cleaning(u64 step) { return (step & 0x7ffffff8) == 0x7ffffff8; }

__device__ inline bool send_lines(End &end) {
    const Task &task = end.task;
    return end.in_chunks([&](u64 at, unsigned bytes) {
        if (!end.await_peer(SLOTS))
            return false;
        Span span(end.probe, COPY, bytes);
        u64 *slot = (u64 *)end.slot(2 * task.chunk), flag = (end.step + 1) << 32;
        unsigned lines = lines_for(is_cleaning(end.step) ? task.chunk : bytes);
        for (unsigned line = end.group.thread; line < lines; line += end.group.threads) {
            u64 data = read_bytes(task.from + at, 8 * line, bytes);
            store_pair(slot + 2 * line, flag | (unsigned)data, flag | data >> 32);
        }
        end.step++, end.busy += span.end();
        return true;
    });
}

__device__ inline bool receive_lines(End &end) {
    const Task &task = end.task;
    return end.in_chunks([&](u64 at, unsigned bytes) {
        const u64 *slot = (const u64 *)end.slot(2 * task.chunk);
        unsigned flag = (unsigned)(end.step + 1), lines = lines_for(bytes), line = end.group.thread;
        u64 low = 0, high = 0;
        auto has_come = [&] {
            return line >= lines || (load_pair(slot + 2 * line, low, high), low >> 32 == flag && high >> 32 == flag);
        };

        Span wait(end.probe, WAIT_PEER);
        bool is_well = end.spin(has_come);
        wait.end();
        Span span(end.probe, COPY, bytes);
        for (unsigned taken = 0; taken < lines && is_well; taken += end.group.threads) {
            if (line < lines)
                write_bytes(task.to + at, 8 * line, bytes, high << 32 | (unsigned)low);
            line += end.group.threads;
            is_well = end.spin(has_come);
        }
        if (!agree(end.group, is_well))
            return false;
        end.step++;
        if (end.group.thread == 0)
            store_relaxed(end.word_at_peer(), end.step);
        end.busy += span.end();
        return true;
    });
}

// A message of one line is one thread's, with no chunks and no barrier. That halves its latency.
struct Line {
    u64 *place;
    unsigned flag;
};

__device__ inline Line next_line(const End &end) { return Line{(u64 *)end.slot(2 * end.task.chunk), (unsigned)end.step + 1}; }

// The slot must be free.
__device__ inline void put_line(End &end, Line line, u64 data) {
    u64 flag = (u64)line.flag << 32;
    store_pair(line.place, flag | (unsigned)data, flag | data >> 32);
    if (is_cleaning(end.step++))
#pragma unroll 1
        for (unsigned unused = 1; unused < lines_for(end.task.chunk); unused++)
            store_pair(line.place + 2 * unused, flag, flag);
}

__device__ inline bool await_line(const End &end, Line line, u64 &data) {
    return end.spin([&] {
        u64 low, high;
        load_pair(line.place, low, high);
        data = high << 32 | (unsigned)low;
        return ((unsigned)(low >> 32) == line.flag) & ((unsigned)(high >> 32) == line.flag);
    });
}

__device__ inline void take_line(End &end, u64 data) {
    write_bytes(end.task.to, 0, (unsigned)end.task.bytes, data);
    store_relaxed(end.word_at_peer(), ++end.step);
}

__device__ inline void one_line(End &end) {
    const Task &task = end.task;
    u64 data = task.is_send ? read_bytes(task.from, 0, (unsigned)task.bytes) : 0;
    if (task.is_send) {
        if (!end.await_peer(SLOTS))
            return;
    } else if (Span wait(end.probe, WAIT_PEER); !await_line(end, next_line(end), data)) {
        return;
    }
    Span span(end.probe, COPY, task.bytes);
    task.is_send ? put_line(end, next_line(end), data) : take_line(end, data);
    end.busy += span.end();
}

// Blocks draw tickets for their next chunk. With fixed shares the last to finish costs 6%.
__device__ inline void copy_locally(const Task task, unsigned *tickets, Group &group, Probe &probe) {
    __shared__ unsigned drawn[MOST_GROUPS][2];
    Span span(probe, LOCAL_COPY);
    unsigned chunks = (unsigned)task.share, chunk = blockIdx.x;
    for (unsigned turn = 0; chunk < chunks; turn ^= 1) {
        // One is drawn for each chunk, so the count wraps round to 0 with the last.
        unsigned ticket = chunks > task.channels && group.thread == 0 ? atomicInc(tickets, chunks - 1) : 0;
        u64 at = (u64)chunk * task.chunk;
        unsigned bytes = task.bytes - at < task.chunk ? (unsigned)(task.bytes - at) : task.chunk;
        copy(task.to + at, task.from + at, bytes, group.thread, group.threads);
        span.size += bytes;
        if (chunks <= task.channels)
            return;
        if (group.thread == 0)
            drawn[group.number][turn] = ticket;
        agree(group, true);
        chunk = drawn[group.number][turn] + task.channels;
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) send_recv(const Batch batch) {
    unsigned number = 0;
    while (number + 1 < batch.count && threadIdx.x >= batch.tasks[number + 1].first_thread)
        number++;
    const Task task = batch.tasks[number];
    Group group = join_group(number, threadIdx.x - task.first_thread, task.threads);
    if (blockIdx.x >= task.channels)
        return;
    Probe probe(batch.probes, number, group.thread == 0);
    if (task.protocol == LOCAL)
        return copy_locally(task, batch.tickets + number, group, probe);

    u64 rest = task.bytes - blockIdx.x * task.share;
    Span span(probe, task.is_send ? SEND : RECV, rest < task.share ? rest : task.share);
    End end(task, batch.watchdog, group, probe);
    if (task.protocol == LL && task.bytes <= 8) {
        group.threads = 1;
        if (group.thread == 0)
            one_line(end);
    } else if (task.protocol == LL)
        task.is_send ? agree(group, send_lines(end)) : receive_lines(end);
    else
        task.protocol == SIMPLE ? simple(end) : direct(end);
    end.close();
    span.value = end.busy;
}

struct PingPong {
    Watchdog watchdog;
    Task out, back;
    u64 *nanoseconds;
    unsigned round_trips, is_first;
};

static_assert(sizeof(PingPong) == 216, "the host's differs");

// A thread on each rank passes one line to and fro, without leaving the kernel.
extern "C" __global__ void ping_pong(const PingPong test) {
    Group group = join_group(0, 0, 1);
    Probe probe(rankscope::ProbeBuffer{}, 0, false);
    End out(test.out, test.watchdog, group, probe), back(test.back, test.watchdog, group, probe);
    u64 own = read_bytes(out.task.from, 0, (unsigned)out.task.bytes), start = 0;
    if (test.is_first && out.await_peer(SLOTS))
        put_line(out, next_line(out), own);
    // The first trip waits for the peer's kernel to start, and is not timed.
    for (unsigned trip = 0; trip <= test.round_trips; trip++) {
        // The reply is got ready while the line is on its way.
        Line reply = next_line(out);
        bool replies = !test.is_first || trip < test.round_trips;
        u64 data;
        if (!out.await_peer(SLOTS) || !await_line(back, next_line(back), data))
            break;
        if (replies)
            put_line(out, reply, own);
        take_line(back, data);
        if (trip == 0)
            start = rankscope::device_time(test.watchdog.nanoseconds_a_tick);
    }
    out.close(), back.close();
    *test.nanoseconds = rankscope::device_time(test.watchdog.nanoseconds_a_tick) - start;
}

#include "payload.h"
