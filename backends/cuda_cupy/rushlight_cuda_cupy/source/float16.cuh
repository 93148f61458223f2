
// float16 is apart from the prelude, since its header takes longer to compile than most kernels.
#include <cuda_fp16.h>

struct float16 {
  unsigned short bits;
  float16() = default;
  DEVICE explicit float16(float x) : bits(__half_as_ushort(__float2half_rn(x))) {}
};

DEVICE float widen(float16 x) { return __half2float(__ushort_as_half(x.bits)); }
