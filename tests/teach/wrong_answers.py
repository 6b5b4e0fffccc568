"""For each lab, plausible wrong answers: words of the hint that fits, and the text of each gap."""

SUM = """for (int gap = 32; gap > 0; gap /= 2) {{
    {} if (me < gap) {{ {} part[me] += part[me + gap]; }}
}}"""
BARRIER = "barrier(CLK_LOCAL_MEM_FENCE);"
CHANGE = (
    'return float(ctx.reduction("const float *x, const float *y", "{}", "{}", "0", "f4")(new, old))'
)
STAGING = """for n, row in enumerate(rows):
    staging[:] = 2 * row
    queue.copy(memory[n * size : (n + 1) * size], staging){}
queue.copy(result, memory){}"""
EVENTS = """first = up.copy(memory, data){}
second = twice(memory, global_size=data.size, queue=compute, after=[{}]){}
return down.copy(result, memory, after=[{}])"""
OVERLAP = """up, compute, down = (ctx.device.new_queue() for _ in range(3))
for n, chunk in enumerate(chunks):
    first = up.copy(memories[n % 2], chunk)
    second = square(memories[n % 2], global_size=chunk.size, queue=compute, after=[first])
    down.copy(results[n], memories[n % 2], after=[second]){}"""
PEERS = "first.enable_peer_access(second)"
DOWN = "queue.copy(lower[:ROW], upper[(ROWS - 1) * ROW : ROWS * ROW])"
UP = "queue.copy(upper[ROWS * ROW :], lower[ROW : 2 * ROW])"
BY_HOST = """row = np.zeros(WIDTH, np.float32)
queue.copy(row, lower[ROW : 2 * ROW]).wait()
queue.copy(upper[ROWS * ROW :], row).wait()"""
TAKE = "if not self.idle:\n    return self.allocate(), []\nblock, last_use = self.idle.pop()\n"
TILES = """for (int start = 0; start < {}; start += TILE) {{
    a_tile[y][x] = a[row * n + start + x];
    b_tile[y][x] = b[(start + y) * n + column];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int k = 0; k < TILE; k++) total += a_tile[y][k] * b_tile[k][x];
    {}
}}"""

WRONG = {
    "first-index": [
        ("starts again", "int i = get_local_id(0);"),
        ("start at 0", "int i = get_global_id(0) + 1;"),
    ],
    "guard": [
        ("Just one work-item", "if (i <= n) data[i] += 1;"),
        ("last element is left out", "if (i < n - 1) data[i] += 1;"),
        ("from n on", "if (i < 1000) data[i] += 1;"),
    ],
    "two-axes": [
        ("to width - 1", "out[y * width + x] = in[y * width + width - x];"),
        ("upside down", "out[y * width + x] = in[(height - 1 - y) * width + x];"),
        ("the same index", "out[y * height + x] = in[y * height + width - 1 - x];"),
    ],
    "histogram": [
        ("barrier is no help", "barrier(CLK_GLOBAL_MEM_FENCE); counts[bin]++;"),
        ("address of the counter", "atomic_inc(counts[bin]);"),
        ("bin's number", "atomic_add(counts + bin, bin);"),
    ],
    "group-sum": [
        ("inside the `if`", SUM.format("", BARRIER)),
        ("Each round needs one", BARRIER + SUM.format("", "")),
        ("flag must be", SUM.format("barrier(CLK_GLOBAL_MEM_FENCE);", "")),
    ],
    "crop": [
        (
            "whole rows",
            "rows = image[top : top + size]\nbrighten(rows)\n"
            "return rows.numpy()[:, left : left + size]",
        ),
        (
            "row comes first",
            "part = image[left : left + size, top : top + size]\n"
            "brighten(part)\nreturn part.numpy()",
        ),
        ("takes a Buffer", "brighten(image.numpy()[top : top + size, left : left + size])"),
    ],
    "promises": [
        ("source comes back", "kernel(simgpu.out(target), source, global_size=4096)"),
        ("cannot be simgpu.read", "kernel(simgpu.read(target), source, global_size=4096)"),
        (
            "cannot be simgpu.out",
            "kernel(simgpu.out(target), simgpu.out(source), global_size=4096)",
        ),
    ],
    "converge": [
        ("falls has changed", CHANGE.format("x[i] - y[i]", "fmax(a, b)")),
        ("rises has changed", CHANGE.format("y[i] - x[i]", "fmax(a, b)")),
        ("sum of the changes", CHANGE.format("fabs(x[i] - y[i])", "a + b")),
    ],
    "wait": [
        ("Wait for that one too", STAGING.format(".wait()", "")),
        ("Wait in every turn", STAGING.format("", ".wait()")),
    ],
    "events": [
        ("kernel's event", EVENTS.format("", "first", "", "first")),
        ("upload must be over", EVENTS.format("", "", "", "second")),
        ("stop the host", EVENTS.format(".wait()", "", ".wait()", "")),
    ],
    "map": [
        (
            "inside a second map",
            'with queue.map(memory, "w", np.int32) as array:\n    array[:] = values\n'
            "twice(memory, global_size=64).wait()\nreturn lent.copy()",
        ),
        (
            "Leave the `with` block",
            'with queue.map(memory, "rw", np.int32) as array:\n    array[:] = values\n'
            "    twice(memory, global_size=64).wait()\n    return array.copy()",
        ),
    ],
    "overlap": [
        ("chunk before last", OVERLAP.format("")),
        ("While the host waits", OVERLAP.format(".wait()")),
    ],
    "halos": [
        ("that device needs access", "second.enable_peer_access(first)", f"{UP}\n{DOWN}"),
        ("lower half's is still stale", PEERS, UP),
        ("nearest row of its own", PEERS, f"{DOWN}\nqueue.copy(upper[ROWS * ROW :], lower[:ROW])"),
        ("through the host", PEERS, f"{DOWN}\n{BY_HOST}"),
    ],
    "cache": [
        ("event of its last use", f"{TAKE}return block, []"),
        ("let the device wait", f"{TAKE}last_use.wait()\nreturn block, []"),
        ("off the idle list", f"{TAKE.replace('.pop()', '[-1]')}return block, [last_use]"),
    ],
    "coalescing": [
        ("read twice", "for (int t = 0; t < 32; t++) total += in[t * 32 + me];"),
        ("read neighbours", "for (int t = 0; t < 32; t++) total += in[me * 32 + 31 - t];"),
        ("last index", "for (int t = 0; t < 64; t++) total += in[t * 64 + me];"),
    ],
    "branches": [
        ("starts again", "int i = me < n / 2 ? 2 * me : 2 * me + 1;"),
        ("same element", "int i = 2 * me % n;"),
        ("need an even i", "int i = n - 1 - me;"),
    ],
    "banks": [
        ("length of a row decides", "__local float tile[33][32];"),
        ("even length", "__local float tile[32][34];"),
    ],
    "tiling": [
        ("two barriers", TILES.format("n", "")),
        ("first pair of tiles", TILES.format("TILE", BARRIER)),
    ],
}
