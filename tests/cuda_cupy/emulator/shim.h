// What NVRTC gives every program, for a C++ compiler on the CPU. It includes nothing, for speed.

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static  // blocks run one after another
#define memcpy __builtin_memcpy

struct Position { unsigned x; };

#define UNARY(name) float name##f(float) noexcept; double name(double) noexcept;
#define BINARY(name) float name##f(float, float) noexcept; double name(double, double) noexcept;
extern "C" {
extern Position threadIdx, blockIdx, gridDim;
void __syncthreads();
unsigned long long shuffle(unsigned long long bits, unsigned distance);
unsigned short half_of(float);  // the prelude has these two in PTX
float float_of(unsigned short);
UNARY(floor) UNARY(rint) UNARY(fabs) UNARY(sqrt) UNARY(exp) UNARY(expm1) UNARY(log) UNARY(log1p)
UNARY(sin) UNARY(cos) UNARY(tanh) UNARY(erf) UNARY(erfc) BINARY(fmod) BINARY(pow) BINARY(atan2)
}

inline unsigned __umulhi(unsigned x, unsigned y) { return (unsigned long long)x * y >> 32; }

// Only for the types that CUDA has them for.
#define SHUFFLE(T)                                                  \
  inline T __shfl_xor_sync(unsigned mask, T x, unsigned distance) { \
    if (mask != 0xFFFFFFFF) __builtin_trap();                       \
    unsigned long long bits = 0;                                    \
    memcpy(&bits, &x, sizeof x);                                    \
    bits = shuffle(bits, distance);                                 \
    memcpy(&x, &bits, sizeof x);                                    \
    return x;                                                       \
  }
#define ADD(T) inline T atomicAdd(T* at, T x) { T old = *at; *at += x; return old; }
#define SWAP(T) \
  inline T atomicCAS(T* at, T expected, T x) { T old = *at; if (old == expected) *at = x; return old; }
SHUFFLE(int) SHUFFLE(long long) SHUFFLE(float) SHUFFLE(double)
ADD(unsigned) ADD(unsigned long long) ADD(float) ADD(double)
SWAP(unsigned) SWAP(unsigned long long)

// A kernel's entry takes its arguments packed, each on a multiple of 8 bytes. Its signature gives
// the width of each, negated for floats, so that a launch can be checked.
template <class T> T unpack(const char*& packed) {
  packed += (sizeof(T) + 7) / 8 * 8;
  return *(const T*)(packed - (sizeof(T) + 7) / 8 * 8);
}
template <class T> constexpr int width = sizeof(T);
template <> constexpr int width<float> = -4;
template <> constexpr int width<double> = -8;

template <class... A> void enter(void (*kernel)(A...), const char* packed) {
  struct InOrder { InOrder(void (*kernel)(A...), A... arguments) { kernel(arguments...); } };
  InOrder{kernel, unpack<A>(packed)...};
}
template <class... A> const int* describe(void (*)(A...)) {
  static const int widths[] = {width<A>..., 0};
  return widths;
}
#define ENTRY                                                          \
  extern "C" void entry(const char* packed) { enter(kernel, packed); } \
  extern "C" const int* signature() { return describe(kernel); }
