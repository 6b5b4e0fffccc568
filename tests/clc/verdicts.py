"""Small programs that a driver accepts or rejects, one rule of the language each.

A line is the body of a kernel, or, before ` @ `, what stands above it and then the body.
"""

_TEMPLATE = """{top}
__kernel void {name}(__global int *g, __global float *f, __constant int *c, __local int *l,
                read_only image2d_t in, write_only image2d_t out, sampler_t smp) {{
  int i = g[0]; uint u = g[1]; float x = f[0]; float4 v = x; int4 n = i; {{ g[2] = 0; }}
  {body}
}}
"""
TOP_LINE, BODY_LINE = 1, 5


def source_of(case, name="k"):
    top, _, body = case.rpartition("@")
    return _TEMPLATE.format(name=name, top=top.strip(), body=body.strip())


ACCEPTED = r"""
f[0] = pow(x, 2) + clamp(x, 0.0f, 1.0f) + fmax(x, 0) + ldexp(x, 2) + mix(x, 1, 0.5f);
v = pow(v, 2.0f) + fmax(v, 0) + clamp(v, 0, 1) + step(0.5f, v) + mix(v, v, 0.5f) + ldexp(v, 1);
v = fmax(1.0f, v) + pow(2.0f, v) + fma(v, 2.0f, 1.0f) + select(v, v, n);
char a = 1; short b = 2; i = max(a, a) + abs(a) + mul24(a, b);
x = select(x, 1.0f, i > 0) + native_sin(i) + half_sqrt(2.0) + pown(x, 2.0f);
i = any(n) + all(n > 0) + any(i) + isnan(x) + get_global_id(0.0f);
atomic_add(g, 1u); atomic_inc(l); atom_add(g, 1); atomic_xchg(f, x); atomic_max(g, 1.0f);
v = vload4(0, f); vstore4(v, 1, f); n = vload4(0, c); vstore_half(x, 0, (__global half *)f);
v = read_imagef(in, smp, (int2)(0)); write_imagef(out, (int2)(0, 1), x);
v = read_imagef(in, CLK_FILTER_NEAREST | CLK_ADDRESS_CLAMP, (float2)(0));
sampler_t own = smp; const sampler_t fixed = CLK_FILTER_LINEAR; v = read_imagef(in, own, v.xy);
event_t e = async_work_group_copy(l, g, 4, 0); wait_group_events(1, &e);
v = v * 2 + 1.0f; v = 2.0; n = 1.5f; uint4 w = (uint4)(1) + i; v = v * 2L;
n = n << 1L; n = n >> (char4)(1); n = !v; n = v && v; n = n || 1; n++; n = -~n;
v = n ? v : 0; v = n ? 1.0f : 2.0f; v = i ? v : 1.0f; v = i ? x : v;
v.xy = v.zw; v.s01 = v.hi; x = v.lo.hi; float8 w = v.xxyyzzww; x = w.s7 + w.x + v[i];
float3 t = v.xyz; float2 h = t.hi; v = (float4)(t, 1); v = (float4)(h, h).wzyx;
v = (float4)(float)i; v = (float4)x;
float4 w = {1, 2, 3, 4}, z = {v.xy, v.zw}; float4 a[2] = {1, 2};
n = as_int4(v); float3 t = as_float3(v); long both = as_long(n.xy); i = as_int(i);
const int size = 4; int a[size]; a[0] = 1;
__constant int size = 4; @ int a[size * 2]; switch (i) { case size: break; }
int a[] = {1, 2, [5] = 3}; int b[sizeof a / sizeof *a == 6 ? 1 : -1]; char s[] = "ab";
int a[2][2] = {1, 2, 3, 4}; int (*row)[2] = a; i = row[1][1] + 1[g];
int a[2] = {1, 2, 3}; int b = {1};
typedef struct { int a; struct { int b; }; union { float e; }; } S; @ S s = {.b = 1}; s.e = 1;
struct S { int a; }; struct S make(void) { return (struct S){1}; } @ i = make().a;
struct S; struct T { __global struct S *next; }; @ struct T t = {0};
struct S { int a; }; @ struct S { float a; } s; s.a = 1.5f;
enum E { A, B = 5, C, }; typedef enum { D = -1 } F; @ enum E e = C; F d = D; i = e + d;
typedef unsigned int uint; typedef int T; typedef int T; @ { int T = 1; T++; } T t;
int uchar4 = 1; unsigned long int a; signed char b; long unsigned d; short int e;
__constant char *__constant names[] = {"a", "b"}; @ i = names[i][0];
__constant int a[] = {1, 2}; __constant int *__constant p = &a[1]; @ i = *p;
__constant float4 w = (float4)(1, 2, 3, 4) * 2; __constant float y = M_PI_F / 2; @ v = w * y;
__constant float big = INFINITY; static __constant int z = sizeof(int); @ x = big;
extern __constant int a[]; __constant int a[2] = {1, 2}; @ i = a[1];
__constant int table[2] = {1, 2}; __local float tile[4][4]; __local int one;
__global int *p = 0; p = NULL; p = (__global int *)f; p = f; i = p == 0 || !p || p < g;
__global void *p = g; p += 4; g = p; i = g - g; u = (size_t)g; g = (__global int *)(size_t)g;
const __global int *p = g; g = p; __global int *const restrict q = g; q[0] = 1;
int get(int a[4]); int get(int *a) { return a[0]; } static inline void no() {} @ get(&i); no();
int never(int); @ i = 0;
void set(void); void set(void) { return; } void twice(void) { return set(); } @ twice();
__kernel void other(__global int *p) { p[0] = 1; } @ other(g);
typedef struct { float a; } S; float dot(S p, S q) { return p.a * q.a; } @ S s = {1}; x = dot(s, s);
typedef struct { float a; } S; float dot(S p, S q) { return p.a * q.a; } @ x = dot(v, v);
goto end; { int a; end: a = 1; } again: if (i--) goto again;
switch (u) { int a; case 1: case 'a': a = 1; default: ; } switch (i) ; for (;;) break;
for (int a = 0, b = 1; a < b; a++, b--) { int a = 2; } do i--; while (i); while (x) x = 0;
__attribute__((opencl_unroll_hint)) for (i = 0; i < 2; i++) {} int a __attribute__((aligned(8)));
__kernel __attribute__((reqd_work_group_size(1, 2, 1), vec_type_hint(int))) void o() {} @
printf("%d %v4hlf %s\n", i, v, "a" "b"); bool b = g; b = x; b++; i = true;
i = vec_step(v) + vec_step(float3) + sizeof(i++) + sizeof(float[3]) + 0x1p3f + 010 + '\x41';
(void)i; i ? (void)0 : barrier(0); i = (i, 2); !x; ; {}
struct S { half h; float d[]; }; @ x = ((__global struct S *)g)->d[1]; struct E { } e;
float length = 1; int min = 1, step = 3; int size_t = 1; int a[2] = {}; float4 w = {};
int clamp(int a) { return a; } @ i = clamp(i); x = clamp(x, 0.f, 1.f);
short4 q = 0; q = q ? (short)1 : (short)0; q = q << 1; n = v && 1; g = i ? NULL : g;
const one = 1; int $a = 1; int a<:2:> = <%1, 2%>;
""".strip().splitlines()

REJECTED = r"""
x = sqrt(i);
x = max(x, i);
x = max(x, 1.0);
i = min(i, u);
i = min(get_global_id(0), i);
x = pow(x, 2.0);
x = abs(x);
x = sin(x, x);
v = sin(n);
x = dot(v, v.xy);
v = cross(v.xy, v.xy);
v = select(v, v, v);
i = any(u);
n = convert_int4(x);
n = convert_int4(v.xy);
v = convert_float4_sat(n);
i = as_int(v);
atomic_add(&i, 1);
atomic_add(c, 1);
vstore4(n, 0, c);
v = read_imagef(out, smp, (int2)(0));
write_imagef(in, (int2)(0), v);
v = read_imagef(in, i, (int2)(0));
v = read_imagef(in, smp, (int4)(0));
barrier();
atomic_add((__global long *)g, 1L);
int a = {};
short4 q = 0; q = q ? 1 : 0;
int min = 1; i = min(i, i);
int min(int a, int b) { return a; } @
__constant float step = 1; @
struct S { size_t a; }; __kernel void o(struct S s) {} @
struct S { float d[]; int n; }; @
missing(1);
i = missing;
missing a;
i(1);
v = v * 2.0;
n = n * 2.0f;
n = n + u;
char4 w = 0; w = w + 1;
v = v + n;
v = n;
v = (float4)n;
v = v + v.xy;
x = v;
x += v;
v = v % v;
v++;
i = i << n;
n = n << n.xy;
x = x << 1;
x = ~x;
x = x % 2;
i = x ? 1 : 2;
v = n.xy ? v : v;
v = (long4)(0) ? v : v;
if (n) i = 1;
v = (float4)(1, 2, 3);
v = (float4)(n.xy, 1, 2);
float4 w = {1};
v.xx = v.xy;
x = v.s4;
x = v.xs0;
float2 w = 0; x = w.z;
float8 w = v.xxxxx;
float *p = &v.x;
x = x.x;
c[0] = 1;
const int a = 1; a = 2;
const __global int *p = g; *p = 1;
struct S { const int a; }; @ struct S s = {1}; s.a = 2;
int a[2], b[2]; a = b;
1 = i;
(int)i = 1;
i++ = 1;
(i, u) = 1;
int *p = &(i + 1);
g = l;
int *p = g;
int *p = (int *)g;
i = g == l;
g = i;
i = g;
x = (float)g;
i = *i;
i = g[x];
i = g + g;
i = g - f;
char *s = "abc";
int a[i];
int a[-1];
int a[];
int a[2] = 1;
void a;
int i;
half h;
half4 h;
x = *(__global half *)f;
static int a;
register int a;
__global int a;
__local int a = 1;
{ __local int a; }
__constant int a;
__constant int a = i;
__global __local int *p;
int (*p)(int);
image2d_t copy = in;
in = in;
smp = smp;
sampler_t *p;
read_only int a;
int local = 1;
int half = 1;
unsigned float a;
short long a;
break;
continue;
case 1: ;
switch (x) { }
switch (i) { case 1: case 1: ; }
switch (i) { default: default: ; }
switch (i) { case u: ; }
goto nowhere;
a: a: ;
a: int b;
if (i) int a;
else i = 1;
return 1;
i = 08;
i = 1f;
i = 0x;
i = 1.0ff;
x = clamp(x, 0, 1);
char a = 1; short b = 2; i = max(a, b);
i = '';
i = "abc;
i = 1 `;
i = ;
i = (1;
i = 1 2;
printf(i);
struct S s;
struct S { int a; }; @ struct S s; s.b = 1;
struct S { int a; }; @ struct S s; s->a = 1;
struct S { int a; }; @ struct S s; i = s == s;
struct S { int a; }; struct T { int a; }; @ struct S s; struct T t = s;
struct S { int a; }; @ struct S s = {.b = 1};
int a[2] = {[2] = 1};
int one(int a) { return a; } @ one();
void none(void) {} @ i = none();
int never(int); @ g[0] = never(i);
int a; @
const int a = 1; @
__global int a = 1; @
__local int a; @
sampler_t s = 0; @
__constant int a = get_global_id(0); @
struct S { int a : 3; }; @
struct S { int a; int a; }; @
struct S { int a; }; struct S { int a; }; @
struct S { struct S s; }; @
struct S { image2d_t a; }; @
struct S { __global int a; }; @
enum E { A, A }; @
typedef int T; typedef float T; @
typedef int uint; @
void h(void) { __local int a; } @
int h(void) { return; } @
void h(void) {} void h(void) {} @
void h(int); void h(float a) {} @
void h(int a, ...) {} @
void h(int a, int a) {} @
void h(__global int a) {} @
void h(half a) {} @
void main(void) {} @
__kernel int o(void) { return 1; } @
static __kernel void o(void) {} @
__kernel void o(int *p) {} @
__kernel void o(__global int *__global *p) {} @
__kernel void o(bool b) {} @
__kernel void o(size_t s) {} @
__kernel void o(event_t e) {} @
struct S { __global int *p; }; __kernel void o(struct S s) {} @
struct S { bool b; }; __kernel void o(struct S s) {} @
__kernel __attribute__((reqd_work_group_size(0, 1, 1))) void o(void) {} @
__attribute__((reqd_work_group_size(1, 1, 1))) void h(void) {} @
struct __attribute__((aligned(3))) S { int a; }; @
#error stop @
#frobnicate @
#if @
#if 1 @
#endif @
#define 1 2 @
#define F(a, a) a @
#define F(a) #b @
#define F(a) a ## @
#include "no such file.h" @
#define F(a) a @ i = F(1, 2);
#define F(a, b) a ## b @ i = F(+, 1);
""".strip().splitlines()
