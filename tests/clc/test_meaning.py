"""Each construct that the front end lowers or folds means what it does on a driver."""

from tests.clc.agreement import disagreements

TOP = """
#define OFFSET(type, member) ((size_t)&((type *)0)->member)
#define SUM4(v) ((v).x + 10L * (v).y + 100L * (v).z + 1000L * (v).w)
typedef struct { char c; float3 v; int i; } Padded;
typedef struct __attribute__((packed)) { char c; int i; short s; } Packed;
typedef struct { char c; int i __attribute__((aligned(32))); } Aligned;
typedef struct { char c; int i __attribute__((packed)); } __attribute__((aligned(8))) Mixed;
typedef union { int i; uchar b[4]; float f; } Word;
typedef struct { int a[2]; struct { short x, y; } p[2]; Word w; } Nest;
enum Up { A, B = 5, C };
enum Down { D = -1 };
__constant int TABLE[][3] = {{1, 2}, {[2] = 3}, 4, 5, 6};
__constant Nest NEST = {1, 2, {{3, 4}, 5}, .w.b = {6, 7}};
__constant float4 HALVES = (float4)(1, 2, 3.0f / 2, 4);
__constant char TEXT[] = "a\\n\\x41\\101" "bc";
__constant int *__constant ROWS[] = {TABLE[2], &TABLE[0][1]};
int bump(int *n) { return ++*n; }
Nest nest(int i) { Nest n = {{i, 2 * i}}; return n; }
"""

CONSTANTS = """
-7 / 2 * 100 + -7 % 2 * 10 + 7 % -2
(1 << 33) + (1L << 33) + (-8 >> 1) + (0x80000000 >> 31)
(-1 < 1u) + 2 * (-1 < 1L) + 4 * (-1L < 1u) + 8 * (-1 < 1UL) + 16 * ((uchar)1 - 2 < 0)
sizeof(2147483648) + 10 * sizeof(0x80000000) + 100 * sizeof('a') + 1000 * sizeof(1 < 2)
(char)200 + (uchar)-1 * 1000 + (short)70000 + '\\377' + 0777 + (bool)0.5f + (bool)256
(long)-2.9f + (long)(1e10 / 3) + (uint)3e9f + ~0u + -1u
as_int(0.1f + 0.2f) + (long)as_int((float)(0.1 + 0.2)) * 3 + as_int(1.0f / 3)
as_int((float)16777217) + (long)as_int((float)0x8000008000000001UL) + as_int(0x1.8p-140f)
as_int(1.00000005960464477539062500000001f) + 3L * as_int(1.000000059604644775390625f)
as_long(M_PI) ^ as_long(M_LOG2E) ^ as_long(M_2_SQRTPI) ^ as_long(M_SQRT1_2) ^ as_long(M_LN10)
as_long(M_1_PI) ^ as_long(M_2_PI) ^ as_long(M_LOG10E) ^ as_long(M_LN2) ^ as_long(DBL_EPSILON)
(long)as_int(M_PI_F) + as_int(M_E_F) + as_int(FLT_MAX) + as_int(FLT_MIN) + as_int(-INFINITY)
(NAN != NAN) + 2 * (INFINITY > FLT_MAX) + 4 * (0.1f == 0.1) + 8 * !-0.0f + (LONG_MIN >> 8)
SUM4((int4)(1, 2, 3, 4) > 2) + SUM4((uchar4)(1) << 9) + SUM4(-(int4)(1, 2, 3, 4).wzyx)
sizeof(Padded) + 100 * OFFSET(Padded, v) + 10000 * OFFSET(Padded, i)
sizeof(Packed) + 100 * OFFSET(Packed, s) + 10000 * sizeof(Aligned) + 1000000 * OFFSET(Aligned, i)
sizeof(Mixed) + 100 * OFFSET(Mixed, i) + 10000 * sizeof(Nest) + 1000000 * OFFSET(Nest, p[1].y)
C + 10 * ((enum Up)0 - 1 > 0) + 100 * ((enum Down)0 - 1 > 0) + 1000 * vec_step(float3)
sizeof TABLE + 100 * sizeof TEXT + 10000 * sizeof(float3[2]) + 1000000 * sizeof(i ? 'a' : 1.0)
TABLE[i % 3][i / 3 % 3] + 10 * TEXT[i % 7] + (long)(10000 * HALVES.z) + 100000 * ROWS[i % 2][1]
NEST.a[i % 2] + 10 * NEST.p[i % 2].x + 100 * NEST.p[i % 2].y + 1000 * NEST.w.i
""".strip().splitlines()

EFFECTS = """
int a = i++; int b = --i; return a + 100 * b + 10000 * i;
int a, b; a = b = i + 1; char c; int d = (c = 100 * i); return a + b + 100 * d;
int a[3] = {0}, n = 0; a[n++] += i; a[n++]--; a[n] = 7; return a[0] + 100 * a[1] + a[2] * n;
int a[2] = {1, 0}; int old = a[a[1]]++; int now = (a[a[1]] = 5 + i); return old + 10 * now;
int n = 0; int r = (i > 3 && bump(&n)) + (i > 9 || bump(&n)); return r + 10 * n;
int n = 0; int r = i % 2 ? bump(&n) : i % 3 ? n-- : (n += 5, n * 2); return r + 100 * n;
int n = 0; 0 && bump(&n); 1 || n++; 1 ? n++ : n--; int s = sizeof(n++); return n + s;
int n = 0; i > 4 ? (void)bump(&n) : (void)(n = 7); (void)n++; (n++, n++); return n;
int n = 0, s = 0; while (bump(&n) < i) { if (n % 3) continue; s += n; } return s + 100 * n;
int n = 0, s = 0; do { if (n == 2) continue; s += n; } while (bump(&n) < i); return s;
int s = 0; for (int n = 0; n < i; bump(&n)) { do { if (n & 1) break; s++; } while (0); } return s;
uchar u = 250; u += i; short s = 1; s <<= i; int t = i; t *= 1.5f; t /= -2; return u + s * t;
bool b = i; b++; bool c = i & 2; c += c; uchar u = 0; u--; return b + 2 * c + 4 * u;
int4 v = i; v.xz += (int2)(1, 2); v.wzyx.xy = v.xy; v.hi.x++; --v; return SUM4(v);
int4 v = (int4)(0, 1, i, -i); return SUM4(!v) + 3 * SUM4(v && v.wzyx) + 7 * SUM4(v ? 2 : 3);
uchar4 v = (uchar4)(i, 2, 3, 200); v = (v << (uchar4)(1, 9, 2, 1)) + (uchar)1; return SUM4(v);
Nest n = {.p[1].y = i, 9, .a = {[1] = i + 1}}; return n.a[0] + n.a[1] + 20 * n.p[1].y + 400 * n.w.i;
int a[4] = {i, i, [0] = 3}, b[2][2] = {{1, 2}, [0] = {i}}; return a[0] + a[1] + a[3] + 9 * b[0][1];
Nest a = nest(i), b = i & 1 ? a : nest(7); a.a[0]++; return b.a[0] + 100 * nest(i).a[i & 1];
int s = 0; for (int n = 0; n < 3; n++) { int a[2] = {n}; s += a[1]; a[1] = i; } return s;
Word w = {.f = i}; char s[6] = "ab"; return w.b[3] + 1000 * s[i % 6] + ((Word){i}).b[0];
int a[4] = {1, 2, 3, 4}, *p = a + 3; p -= i % 3u; int was = *p--; return was + 10 * (p - a);
Packed p = {1, i, 3}; p.i *= 1000; return p.c + p.i + p.s;
switch (i) { case 1: i++; case 2: { i += 20; break; } default: i *= 4; case 3: i++; } return i;
int s = 0; switch (i % 3) { case 0: do { s++; case 2: s += 100; } while (--i > 0); } return s;
""".strip().splitlines()


def test_constants_and_layout_agree_with_the_driver():
    assert disagreements(TOP, [f"return {expression};" for expression in CONSTANTS]) == []


def test_side_effects_and_initialisers_agree_with_the_driver():
    assert disagreements(TOP, [*EFFECTS, "return i" + " + i * 3 - 1" * 100 + ";"]) == []
