// The little of CUDA's header that the kernels use. The conversions are in threads.cpp.

struct __half { unsigned short bits; };
extern "C" __half __float2half_rn(float);
extern "C" float __half2float(__half);
inline unsigned short __half_as_ushort(__half x) { return x.bits; }
inline __half __ushort_as_half(unsigned short bits) { return {bits}; }
