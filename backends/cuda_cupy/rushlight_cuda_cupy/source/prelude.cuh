// What every kernel is built from. It includes nothing, since NVRTC has no standard headers.

typedef signed char int8;
typedef unsigned char uint8;
typedef short int16;
typedef int int32;
typedef unsigned int uint32;
typedef long long int64;
typedef unsigned long long uint64;
typedef float float32;
typedef double float64;

#define DEVICE __device__ __forceinline__
constexpr int THREADS = 256, WARP = 32;

template <class To, class From> DEVICE To bitcast(From x) {
  static_assert(sizeof(To) == sizeof(From), "a bitcast keeps the size");
  To result;
  memcpy(&result, &x, sizeof(To));
  return result;
}

// One instruction each. CUDA's header for them takes longer to compile than most kernels do.
#ifdef __CUDA_ARCH__
DEVICE unsigned short half_of(float x) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}
DEVICE float float_of(unsigned short bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}
#endif

// Elements. These three are only ever stored: `widen` gives the type to compute in.

struct boolean {
  uint8 bits;
  boolean() = default;
  template <class T> DEVICE explicit boolean(T x) : bits(x != 0) {}
};

struct float16 {
  unsigned short bits;
  float16() = default;
  DEVICE explicit float16(float x) : bits(half_of(x)) {}
};

struct bfloat16 {
  unsigned short bits;
  bfloat16() = default;
  DEVICE explicit bfloat16(float x) {
    const uint32 whole = bitcast<uint32>(x);
    bits = x != x ? whole >> 16 | 0x40 : (whole + 0x7FFF + (whole >> 16 & 1)) >> 16;
  }
};

template <class T> DEVICE T widen(T x) { return x; }
DEVICE int32 widen(boolean x) { return x.bits != 0; }
DEVICE float widen(float16 x) { return float_of(x.bits); }
DEVICE float widen(bfloat16 x) { return bitcast<float>(uint32(x.bits) << 16); }

// A float that an integer cannot hold gives the least one, as it does on the CPU.
template <class Integer, class Float> DEVICE Integer truncated(Float x) {
  const Float limit = Float(1ULL << (8 * sizeof(Integer) - 1));
  return Integer(x >= -limit && x < limit ? x : -limit);
}

// Signed overflow is undefined in C++, so integers wrap by way of the unsigned types.
template <class T> DEVICE uint32 modular(T x) { return x; }
DEVICE uint64 modular(int64 x) { return x; }
DEVICE float modular(float x) { return x; }
DEVICE double modular(double x) { return x; }

template <class T> DEVICE T floor_divide(T x, T y) {
  if (y == 0 || (y < 1 && y + 1 == 0)) return T(0 - modular(x));
  return x / y - (x % y != 0 && (x < 1) != (y < 1));
}

// The ways to combine. NaN passes through all of them.

struct Add {
  template <class T> DEVICE T operator()(T x, T y) const { return T(modular(x) + modular(y)); }
};
struct Mul {
  template <class T> DEVICE T operator()(T x, T y) const { return T(modular(x) * modular(y)); }
};
struct Maximum {
  template <class T> DEVICE T operator()(T x, T y) const { return x > y || x != x ? x : y; }
};
struct Minimum {
  template <class T> DEVICE T operator()(T x, T y) const { return x < y || x != x ? x : y; }
};

// One thread's part of a reduction.
template <class T, class How> struct Total {
  T value;
  DEVICE explicit Total(T identity) : value(identity) {}
  DEVICE void take(T x) { value = How()(x, value); }
  DEVICE T result() const { return value; }
};

// A sum of floats goes by blocks into a double, so its error does not grow with the length.
template <> struct Total<float, Add> {
  float block = 0;
  double earlier = 0;
  int terms = 0;
  DEVICE explicit Total(float) {}
  DEVICE void take(float x) {
    block += x;
    if (++terms % 64 == 0) earlier += block, block = 0;
  }
  DEVICE float result() const { return terms < 64 ? block : float(earlier + block); }
};

// Some dimensions, from the innermost out, and each operand's strides in them. They are walked in
// steps, each of which covers a few lanes: neighbours in the innermost dimension.
template <class Index, int RANK, int OPERANDS> struct Walk {
  struct Place { Index of[OPERANDS]; };
  struct Dimension { Index size, multiplier, shift; Place stride; };
  Index steps, length, rank;
  Place lane;
  Dimension dimension[RANK];

  // Move to a step, and tell how many of its lanes exist.
  template <int LANES> DEVICE int go(Index step, Place& at) const {
    if (step >= steps) return 0;
    Index left = length;
#pragma unroll
    for (int d = 0; d < RANK; ++d) {
      if (d == rank) break;
      const Dimension& here = dimension[d];
      Index outer = 0;
      if (d + 1 < rank)
        outer = sizeof(Index) == 8
            ? step / here.size
            : (__umulhi(uint32(step), uint32(here.multiplier)) + step) >> here.shift;
      const Index coordinate = step - outer * here.size;
#pragma unroll
      for (int each = 0; each < OPERANDS; ++each) at.of[each] += coordinate * here.stride.of[each];
      if (d == 0) left -= coordinate * LANES;
      step = outer;
    }
    return left < LANES ? int(left) : LANES;
  }
};

// One array's elements for the lanes of a step. They move in words of up to 16 bytes if they can.
template <class T, int LANES> struct alignas(sizeof(T) * LANES < 16 ? sizeof(T) * LANES : 16) Pack {
  T at[LANES];

  template <class Index> DEVICE static bool is_whole(const T* first, Index stride, int count) {
    return LANES > 1 && stride == 1 && count == LANES && uint64(first) % alignof(Pack) == 0;
  }
  template <class Index> DEVICE void load(const T* first, Index stride, int count) {
    if (is_whole(first, stride, count)) {
      *this = *reinterpret_cast<const Pack*>(first);
      return;
    }
#pragma unroll
    for (int lane = 0; lane < LANES; ++lane) at[lane] = lane < count ? first[lane * stride] : T();
  }
  template <class Index> DEVICE void store(T* first, Index stride, int count) const {
    if (is_whole(first, stride, count)) {
      *reinterpret_cast<Pack*>(first) = *this;
      return;
    }
#pragma unroll
    for (int lane = 0; lane < LANES; ++lane)
      if (lane < count) first[lane * stride] = at[lane];
  }
};

// The value of the thread whose number differs in one bit. The whole block must call it together.
template <class T> DEVICE T exchange(T x, uint32 bit) {
  if (bit < WARP) return __shfl_xor_sync(0xFFFFFFFF, x, bit);
  __shared__ T posted[THREADS];
  posted[threadIdx.x] = x;
  __syncthreads();  // all have posted
  x = posted[threadIdx.x ^ bit];
  __syncthreads();  // all have read, so the next call may post
  return x;
}

// The threads that share a row: `size` of them, each `spacing` after the last. Neighbours in a team
// read along a row together; teams that are neighbours read down several columns together.
struct Team {
  uint32 size, spacing;  // powers of two

  DEVICE uint32 per_block() const { return THREADS / size; }
  DEVICE uint32 member() const { return threadIdx.x / spacing % size; }
  DEVICE uint32 number() const { return spacing > 1 ? threadIdx.x % spacing : threadIdx.x / size; }

  // Every member gets the combination of all the members' values.
  template <class How, class T> DEVICE T reduce(T x) const {
    for (uint32 bit = spacing; bit < spacing * size; bit *= 2) x = How()(x, T(exchange(+x, bit)));
    return x;
  }

  // The combination of `carry` and the values up to this member's. `carry` then takes in them all.
  template <class How, class T> DEVICE T scan(T x, T& carry) const {
    T total = x;
    for (uint32 bit = spacing; bit < spacing * size; bit *= 2) {
      const T other = exchange(+total, bit);
      if (threadIdx.x & bit) x = How()(other, x);
      total = How()(other, total);
    }
    x = How()(carry, x);
    carry = How()(carry, total);
    return x;
  }
};

// Combine a value with one in memory, atomically: by swapping the whole word that holds it.
template <int BYTES> struct Bits { typedef uint64 Element, Word; };
template <> struct Bits<4> { typedef uint32 Element, Word; };
template <> struct Bits<2> { typedef unsigned short Element; typedef uint32 Word; };
template <> struct Bits<1> { typedef uint8 Element; typedef uint32 Word; };

template <class T, class How> DEVICE void accumulate(T* address, T x, How how) {
  typedef typename Bits<sizeof(T)>::Element Element;
  typedef typename Bits<sizeof(T)>::Word Word;
  const int within = uint64(address) % sizeof(Word), shift = 8 * within;
  Word* word = reinterpret_cast<Word*>(reinterpret_cast<char*>(address) - within);
  Word expected, seen = *word;
  do {
    expected = seen;
    const Element old = expected >> shift;
    const Element changed = old ^ bitcast<Element>(T(how(widen(x), widen(bitcast<T>(old)))));
    seen = atomicCAS(word, expected, expected ^ Word(changed) << shift);
  } while (seen != expected);
}

DEVICE void accumulate(float* address, float x, Add) { atomicAdd(address, x); }
DEVICE void accumulate(double* address, double x, Add) { atomicAdd(address, x); }
DEVICE void accumulate(int32* address, int32 x, Add) { atomicAdd((uint32*)address, uint32(x)); }
DEVICE void accumulate(int64* address, int64 x, Add) { atomicAdd((uint64*)address, uint64(x)); }

// Tell the host that a check failed, unless it has yet to hear of an earlier one.
DEVICE void report(volatile int64* failure, int64 code) {
  if (*failure == 0) *failure = code;
}
